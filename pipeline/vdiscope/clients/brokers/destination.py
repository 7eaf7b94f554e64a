"""Where a poller writes: to the collector that runs on its own data folder, or to a server elsewhere."""

import logging
import ssl
import threading
import time
import warnings
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import urllib3

from vdiscope.clients.brokers.cursors import Deliver
from vdiscope.clients.brokers.service import Stopped
from vdiscope.config.folder import DataFolder
from vdiscope.config.tokens import load_tokens
from vdiscope.errors import VdiscopeError
from vdiscope.server.ready import collector_url

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 120
_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Destination:
    """Each has cursors of its own, in `state`, so each gets all of history."""

    deliver: Deliver
    state: Path


def own_folder(folder: DataFolder, stop: threading.Event) -> Destination:
    # The certificate names the server as others see it, and these requests never leave this machine.
    pool = urllib3.PoolManager(cert_reqs=ssl.CERT_NONE, retries=False, timeout=70)
    warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)

    def post(url: str, token: str, body: bytes) -> urllib3.BaseHTTPResponse:
        return pool.request(
            "POST", f"{url}/api/v2/write", body=body, headers={"Authorization": f"Token {token}"}
        )

    def fault_of(body: bytes) -> str | None:
        if (url := collector_url(folder)) is None:
            return "no collector is running"
        tokens = load_tokens(folder)
        try:
            reply = post(url, tokens.write, body)
            # After a rotation, the server takes only the old token until it is restarted.
            if reply.status == HTTPStatus.UNAUTHORIZED and tokens.old_write:
                reply = post(url, tokens.old_write, body)
        except urllib3.exceptions.HTTPError:
            return f"the collector does not answer on {url}"
        answer = reply.data.decode(errors="replace")[:500]
        if reply.status == HTTPStatus.UNAUTHORIZED:
            raise VdiscopeError(
                f"{url} refused the write token. Set VDISCOPE_WRITE_TOKEN as the server has it."
            )
        if reply.status == HTTPStatus.BAD_REQUEST and "partial write" in answer:
            # The good lines are stored, and the bad ones would never be.
            log.error("The collector refused some lines: %s", answer)
        elif reply.status != HTTPStatus.NO_CONTENT:
            return f"the collector answered {reply.status} {answer}"
        return None

    def deliver(body: bytes) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while fault := fault_of(body):
            if time.monotonic() > deadline:
                raise VdiscopeError(f"Cannot write to {folder.root}: {fault}.")
            if stop.wait(_PAUSE_SECONDS):
                raise Stopped

    return Destination(deliver, folder.state / "brokers")


def server_elsewhere(url: str, ca: Path | None, folder: DataFolder, stop: threading.Event) -> Destination:
    """It is waited for without limit, as `ship` does."""
    from vdiscope.clients.remote import Remote

    remote = Remote(url, ca, folder)

    def deliver(body: bytes) -> None:
        if not remote.deliver(body, stop):
            raise Stopped

    return Destination(deliver, remote.state.with_name(remote.state.name.replace("outbox", "brokers")))
