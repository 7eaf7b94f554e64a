"""Posts an event to Teams, Slack, PagerDuty or a plain webhook."""

import logging
import re
from dataclasses import dataclass
from datetime import timedelta
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import Channel
from vdiscope.errors import VdiscopeError
from vdiscope.notify import payloads
from vdiscope.notify.outbox import Event
from vdiscope.notify.secrets import connection_failure, read_secret, without

_TIMEOUT_SECONDS = 10
_ANSWER_BYTES = 4096
# These fault the message. Any other answer may change, if only because someone mends the secret.
_FINAL = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
# Its warnings quote the whole address.
logging.getLogger("urllib3").setLevel(logging.ERROR)


@dataclass(frozen=True)
class Refusal:
    reason: str
    final: bool = False
    retry_after: timedelta = timedelta(0)


def secret_of(folder: DataFolder, name: str, channel: Channel) -> str:
    """The webhook's address, or PagerDuty's integration key."""
    variable = f"VDISCOPE_CHANNEL_{re.sub('[^A-Z0-9]', '_', name.upper())}"
    if not (secret := read_secret(folder, variable, channel.secret_file).strip()):
        raise VdiscopeError(f"[channels.{name}] has no secret. Set {variable}, or secret_file.")
    if channel.kind == "pagerduty":
        wanted, pattern = "an integration key of 32 characters", r"\w{32}"
    else:
        scheme = "https?" if channel.kind == "webhook" else "https"
        wanted, pattern = "one address that starts with https://", rf"{scheme}://[^\s/?#]+\S*"
    if not re.fullmatch(pattern, secret):
        raise VdiscopeError(f"The secret of [channels.{name}] must be {wanted}.")
    if channel.ca_file and not (folder.root / channel.ca_file).is_file():
        raise VdiscopeError(f"The ca_file of [channels.{name}], {folder.root / channel.ca_file}, is missing.")
    return secret


def post(folder: DataFolder, name: str, channel: Channel, event: Event) -> Refusal | None:
    try:
        secret = secret_of(folder, name, channel)
    except VdiscopeError as error:
        return Refusal(str(error))
    if channel.kind == "pagerduty":
        url, payload = channel.events_url, payloads.pagerduty(event, secret)
    else:
        shape = {"teams": payloads.teams, "slack": payloads.slack, "webhook": payloads.webhook}
        url, payload = secret, shape[channel.kind](event)
    host = "The service"
    try:
        host = urlsplit(url).hostname or host
        with requests.post(
            url,
            json=payload,
            timeout=_TIMEOUT_SECONDS,
            verify=str(folder.root / channel.ca_file) if channel.ca_file else True,
            # A redirect turns the POST into a GET, whose success would hide that nothing arrived.
            allow_redirects=False,
            stream=True,
        ) as response:
            if HTTPStatus.OK <= response.status_code < HTTPStatus.MULTIPLE_CHOICES:
                return None
            answer = next(response.iter_content(_ANSWER_BYTES), b"").decode(errors="replace")
    except (OSError, ValueError) as error:
        return Refusal(f"{host}: {connection_failure(error)}.")
    parts = [
        part for form in (secret, unquote(secret)) for part in re.split(r"[/?&=:@]", form) if len(part) > 5
    ]
    return Refusal(
        f"{host} answered: {response.status_code} {without([secret, *parts], answer)}".strip(),
        response.status_code in _FINAL,
        _retry_after(response.headers.get("Retry-After", "0")),
    )


def _retry_after(header: str) -> timedelta:
    try:
        return timedelta(seconds=min(Retry().parse_retry_after(header), 3600))
    except (InvalidHeader, ValueError, OverflowError):
        return timedelta(0)
