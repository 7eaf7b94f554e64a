"""Asks the server of a data folder whether it is ready, as a load balancer would."""

import json
import ssl
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from pathlib import Path

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.server.faults import faults
from vdiscope.server.status import read_status

_ANSWER_SECONDS = 20
_LOOPBACKS = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}


def note_url(folder: DataFolder, url: str) -> None:
    """The command line may name another address than the settings do."""
    with suppress(OSError):
        _note(folder).write_text(url, encoding="utf-8")


def withdraw_url(folder: DataFolder) -> None:
    with suppress(OSError):
        _note(folder).unlink(missing_ok=True)


def is_served(folder: DataFolder) -> bool:
    """Also true after a server was killed, since it should then be running."""
    return _note(folder).exists() or any(name.endswith("_up") for name in read_status(folder))


def why_not_ready(folder: DataFolder, config: Config) -> str | None:
    if not is_served(folder):
        return "no server is running on this data folder"
    try:
        noted = _note(folder).read_text(encoding="utf-8")
    except FileNotFoundError:
        # It runs without a collector.
        return (
            "; ".join(each.text for each in faults(read_status(folder), config.server, time.time())) or None
        )
    # On a full disk the note is empty.
    return _ask(noted or f"{'https' if config.tls else 'http'}://{config.server.listen}")


def collector_url(folder: DataFolder) -> str | None:
    """How this machine reaches the folder's collector."""
    with suppress(OSError):
        scheme, _, address = _note(folder).read_text(encoding="utf-8").partition("://")
        return f"{scheme}://{own_address(address)}" if address else None
    return None


def own_address(address: str) -> str:
    """How this machine reaches a port that it listens on."""
    host, _, port = address.rpartition(":")
    return f"{_LOOPBACKS.get(host, host)}:{port}"


def _ask(url: str) -> str | None:
    scheme, _, address = url.partition("://")
    address = own_address(address)
    if scheme == "https":
        # The certificate names the server as others see it, and nothing secret is sent.
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        connection: HTTPConnection = HTTPSConnection(address, timeout=_ANSWER_SECONDS, context=unchecked)
    else:
        connection = HTTPConnection(address, timeout=_ANSWER_SECONDS)
    try:
        connection.request("GET", "/ready")
        reply = connection.getresponse()
        return None if reply.status == 200 else str(json.loads(reply.read())["message"])
    except (OSError, HTTPException, ValueError, KeyError) as error:
        return f"the collector does not answer on {address} ({error})"
    finally:
        connection.close()


def _note(folder: DataFolder) -> Path:
    return folder.state / "status-url.txt"
