"""What `probe` times: a URL, a Citrix XML broker or a command. No label or message holds a secret."""

import csv
import os
import re
import shlex
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

import psutil
import urllib3

from vdiscope.clients.remote import trusting, web_address
from vdiscope.config.text import read_text
from vdiscope.errors import VdiscopeError

_KEPT_BYTES = 64 << 10
_SECRETS = re.compile(r"VDISCOPE_\w*(TOKEN|PASSWORD)")
_ACCOUNT_ERRORS = re.compile(r"credentials|account|password")
_ENUMERATION = """<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE NFuseProtocol SYSTEM "NFuse.dtd">
<NFuseProtocol version="5.4"><RequestAppData><Scope traverse="subtree"/>\
<DesiredDetails>permissions</DesiredDetails><ServerType>all</ServerType>\
<ClientType>ica30</ClientType><ClientType>content</ClientType>\
{credentials}<ClientName>vdiscope</ClientName></RequestAppData></NFuseProtocol>"""


class AttemptError(Exception):
    """The attempt failed, and the message says how."""


class AccountError(AttemptError):
    """More attempts could lock the account."""


@dataclass(frozen=True)
class Target:
    host: str
    kind: str
    name: str
    attempt: Callable[[], None]


class Web:
    """Follows no redirect, ignores proxies in the environment, and connects anew for each request."""

    def __init__(self, timeout: float, ca: Path | None, proxy: str | None, clients: int = 1) -> None:
        self._timeout = timeout
        # Made once, since loading certificates takes longer than many a request.
        context = trusting(ca)
        # urllib3 warns whenever more connections end together than a pool has places.
        self._pools = (
            urllib3.ProxyManager(
                web_address(proxy, "--proxy").url, ssl_context=context, num_pools=1000, maxsize=clients
            )
            if proxy
            else urllib3.PoolManager(ssl_context=context, num_pools=1000, maxsize=clients)
        )

    def fetch(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> bytes:
        """Waits for the whole answer, and returns its start."""
        deadline, start = time.monotonic() + self._timeout, bytearray()
        try:
            response = self._pools.urlopen(
                "POST" if body else "GET",
                url,
                body=body,
                headers={"Connection": "close", "User-Agent": "vdiscope-probe", **headers},
                timeout=urllib3.Timeout(total=self._timeout),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            with response:
                while time.monotonic() < deadline and (chunk := response.read1(_KEPT_BYTES)):
                    start += chunk[: _KEPT_BYTES - len(start)]
        except (urllib3.exceptions.HTTPError, OSError) as error:
            if time.monotonic() < deadline:
                raise AttemptError(_network_cause(error)) from None
        if time.monotonic() >= deadline:
            raise AttemptError("timed out")
        if response.status == 401 and "authorization" in headers:
            raise AccountError("status 401")
        if response.status >= 300:
            # A redirect comes quickly however slow the page behind it is.
            raise AttemptError(f"status {response.status}" + ", a redirect" * (response.status < 400))
        return bytes(start)


def _network_cause(error: BaseException) -> str:
    """The system's words, since urllib3's own may repeat the URL with its query."""
    for cause in (error, error.__cause__, *error.args):
        if isinstance(cause, OSError):
            return cause.strerror or str(cause)
    return type(error).__name__


def url_target(text: str, web: Web) -> Target:
    url = web_address(text, "A target")
    headers = {}
    if account := _account("HTTP"):
        headers = urllib3.make_headers(basic_auth=":".join(account))

    def attempt() -> None:
        web.fetch(url.url, headers)

    # A query often holds a key.
    return Target(str(url.host).strip("[]"), "http", url._replace(query=None, fragment=None).url, attempt)


def broker_targets(path: Path, web: Web) -> list[Target]:
    body = _ENUMERATION.format(credentials=_broker_credentials()).encode()

    def target(farm: str, url: urllib3.util.Url) -> Target:
        def attempt() -> None:
            _check_enumeration(web.fetch(f"{url.url}/scripts/wpnbr.dll", {"Content-Type": "text/xml"}, body))

        return Target(str(url.host).strip("[]"), "broker", farm or url.netloc or "", attempt)

    return [target(farm, url) for farm, url in _read_brokers(path)]


def _read_brokers(path: Path) -> list[tuple[str, urllib3.util.Url]]:
    brokers = []
    header: list[str] = []
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if not header:
            separator = max(",;\t|", key=line.count)
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
        names = [cell.lower() for cell in cells]
        if "broker" in names and names == (header or names):
            header = names
        elif header and any(cells) and not cells[0].startswith("#"):
            row, place = dict(zip(header, cells, strict=False)), f"{path}, line {number}"
            port = row.get("port") or "80"
            scheme = (row.get("scheme") or ("https" if port == "443" else "http")).lower()
            if any(cells[len(header) :]) or not re.fullmatch(r"[\w.-]+|\[[\w:]+\]", row.get("broker", "")):
                raise VdiscopeError(
                    f"{place}: expected a cell for each column, and a host's name under Broker."
                )
            if not (
                port.isascii() and port.isdigit() and 0 < int(port) < 2**16 and scheme in ("http", "https")
            ):
                raise VdiscopeError(
                    f"{place}: Port is a number from 1 to 65535, and Scheme is http or https."
                )
            brokers.append((row.get("farm", ""), web_address(f"{scheme}://{row['broker']}:{port}", place)))
    if not brokers:
        raise VdiscopeError(
            f"{path} lists no broker. It needs the header Farm,Broker,Port and a line for each."
        )
    return brokers


def _account(purpose: str) -> tuple[str, str] | None:
    names = f"VDISCOPE_{purpose}_USER", f"VDISCOPE_{purpose}_PASSWORD"
    user, password = (os.environ.get(name) for name in names)
    if bool(user) != bool(password):
        raise VdiscopeError(f"Set both {' and '.join(names)}, or neither.")
    return (user, password) if user and password else None


def _broker_credentials() -> str:
    account = _account("BROKER")
    if account is None:
        return ""
    domain, _, user = account[0].rpartition("\\")
    if not domain:
        raise VdiscopeError("Write VDISCOPE_BROKER_USER as DOMAIN\\name.")
    return (
        f'<Credentials><UserName>{escape(user)}</UserName><Password encoding="ctx1">{ctx1(account[1])}</Password>'
        f'<Domain type="NT">{escape(domain)}</Domain></Credentials>'
    )


def ctx1(password: str) -> str:
    """Citrix's spelling of a password. Anyone can reverse it: only TLS keeps it secret."""
    letters, previous = "", 0
    for byte in password.encode("utf-16-le"):
        previous ^= byte ^ 0xA5
        letters += chr(ord("A") + (previous >> 4)) + chr(ord("A") + (previous & 15))
    return letters


def _check_enumeration(answer: bytes) -> None:
    """A broker reports errors with status 200, and quickly."""
    if error := re.search(rb"<ErrorId>\s*([\w-]{1,80})", answer):
        name = error[1].decode()
        raise (AccountError if _ACCOUNT_ERRORS.search(name) else AttemptError)(f"the broker answered {name}")
    if b"<ResponseAppData" not in answer:
        raise AttemptError("the answer is not a list of applications")


def command_target(command: str, timeout: float) -> Target:
    try:
        words = shlex.split(command, posix=os.name != "nt")
    except ValueError as error:
        raise VdiscopeError(f"--command cannot be read: {error}.") from None
    if not words:
        raise VdiscopeError("--command is empty.")
    environment = {name: value for name, value in os.environ.items() if not _SECRETS.fullmatch(name)}
    # Its arguments may hold a password.
    program = Path(words[0].strip('"')).name

    def attempt() -> None:
        nowhere = subprocess.DEVNULL
        try:
            process = psutil.Popen(
                command if os.name == "nt" else words,
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                env=environment,
            )
        except OSError as error:
            raise VdiscopeError(f"--command cannot be started: {error.strerror}.") from None
        # Waiting with a timeout polls, which would add up to 50 ms to the time.
        timer = threading.Timer(timeout, _end, [process])
        timer.daemon = True
        # Before the timer starts, so that a command which it ends has always run its time.
        began = time.monotonic()
        timer.start()
        status = process.wait()
        timer.cancel()
        if status:
            timed_out = time.monotonic() - began >= 0.99 * timeout
            raise AttemptError("timed out" if timed_out else f"exit status {int(status)}")

    return Target(socket.gethostname(), "command", program, attempt)


def _end(process: psutil.Process) -> None:
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                each.kill()
