"""A vdiscope server, as `ship` and `probe` write to it."""

import hashlib
import logging
import ssl
import threading
from functools import partial
from pathlib import Path

import urllib3
from influxdb_client import InfluxDBClient  # type: ignore[attr-defined]
from influxdb_client.client.write_api import SYNCHRONOUS
from influxdb_client.rest import ApiException

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.config.tokens import from_environment
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

_TIMEOUT_MS = 30_000
_CHECK_TIMEOUT_MS = 3000
_LONGEST_PAUSE_SECONDS = 15
_ERRORS = (ApiException, urllib3.exceptions.HTTPError, OSError)


def web_address(text: str, what: str) -> urllib3.util.Url:
    """Errors do not repeat `text`, which may hold a secret."""
    try:
        url = urllib3.util.parse_url(text.strip())
    except urllib3.exceptions.LocationParseError:
        url = urllib3.util.Url()
    if url.scheme not in ("http", "https") or not url.host:
        raise VdiscopeError(f"{what} is not a URL. Write it as https://HOST:PORT.")
    if url.auth:
        raise VdiscopeError(f"{what} has a user name or password in it. Give secrets in the environment.")
    return url


def trusting(ca: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise VdiscopeError(f"{ca} cannot be used as a PEM file of certificates: {error}") from None


class Remote:
    """The client's own batching drops what it cannot send in three minutes, so each write here is synchronous."""

    def __init__(self, url: str, ca: Path | None, folder: DataFolder) -> None:
        self.url = web_address(url, "--url")._replace(query=None, fragment=None).url.rstrip("/")
        token = from_environment("write")
        if not token:
            raise VdiscopeError(
                "Set VDISCOPE_WRITE_TOKEN to the server's write token. There, `vdiscope token write` prints it."
            )
        # Each server has its own, so that nothing meant for one is sent to another.
        self.state = folder.state / f"outbox-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}"
        self.refused_batches = 0
        # Without retries, urllib3 also follows no redirect.
        client = partial(
            InfluxDBClient,
            self.url,
            token,
            org="-",
            enable_gzip=True,
            ssl_context=trusting(ca),
            retries=False,
        )
        with client(timeout=_CHECK_TIMEOUT_MS) as impatient:
            self._check(impatient)
        self._client = client(timeout=_TIMEOUT_MS)
        self._writer = self._client.write_api(SYNCHRONOUS)
        durable.make_folder(self.state)

    def _check(self, client: InfluxDBClient) -> None:
        """A wrong setting is told at once. A server that is down may come back."""
        try:
            client.write_api(SYNCHRONOUS).write("vdiscope", record=b"\n")
        except _ERRORS as error:
            wrong_answer = isinstance(error, ApiException) and 0 < error.status < 500 and error.status != 429
            if wrong_answer or "CERTIFICATE_VERIFY_FAILED" in str(error) or "WRONG_VERSION" in str(error):
                raise VdiscopeError(
                    f"{self.url} takes no writes: {_cause(error)}. Check --url, --ca and VDISCOPE_WRITE_TOKEN."
                ) from None

    def deliver(self, body: bytes, stop: threading.Event) -> bool:
        """Tries until the server has it, or else until `stop` is set. A batch sent twice is stored once."""
        pause, told = 0.25, None
        while True:
            try:
                self._writer.write("vdiscope", record=body)
                break
            except _ERRORS as error:
                if isinstance(error, ApiException) and "partial write" in (error.message or ""):
                    # The good lines are stored, and the bad ones would never be.
                    self.refused_batches += 1
                    log.error("%s refused some lines: %s", self.url, error.message)
                    break
                if told != (told := _cause(error)):
                    log.warning("Cannot write to %s, and will keep trying: %s", self.url, told)
            if stop.wait(pause):
                return False
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if told:
            log.info("%s takes writes again.", self.url)
        return True


def _cause(error: Exception) -> str:
    if isinstance(error, ApiException):
        return f"{error.status or ''} {error.reason}".strip()
    return str(error.__cause__ or error)
