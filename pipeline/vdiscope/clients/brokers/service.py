"""A broker's web service: one request at a time, with its certificate checked, and patience that has an end."""

import json
import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from spnego.exceptions import SpnegoError

from vdiscope.config.brokers import Broker
from vdiscope.config.folder import DataFolder
from vdiscope.config.text import read_text
from vdiscope.errors import VdiscopeError
from vdiscope.notify.secrets import connection_failure, without

Row = dict[str, Any]

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_MOST_BYTES = 128 << 20
_RETRY_PAUSES_SECONDS = (0.25, 1.5)
_LONGEST_THROTTLE_SECONDS = 120
_USUAL_THROTTLE_SECONDS = 5
# Longer than the time for which Active Directory usually counts wrong passwords towards a lockout.
_REFUSAL_SECONDS = 35 * 60


class Stopped(Exception):
    """The poller was told to stop."""


class BrokerError(VdiscopeError):
    """Nothing more can be read from the broker in this poll."""


class QueryError(BrokerError):
    """One query failed, and others may work. `status` is None if no whole answer came."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    # None unless it is JSON.
    body: Any


class _SystemTrust(HTTPAdapter):
    """A company's own authority is in the system's store, which requests does not read by itself."""

    def __init__(self) -> None:
        super().__init__()
        self._context = ssl.create_default_context()

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._context}


class Service:
    """A subclass knows how to log in."""

    def __init__(self, folder: DataFolder, settings: Broker, stop: threading.Event) -> None:
        self.settings, self._folder, self._stop = settings, folder, stop
        self.active_at = time.monotonic()
        self._secret, self._tokens = "", list[str]()
        self._logged_in = False
        # The secret that was last refused, and when it was, each time in a row.
        self._refused, self._refused_at = "", list[float]()
        self._session = requests.Session()
        # No proxy and no account from the environment.
        self._session.trust_env = False
        self._session.headers.update({"Accept": "application/json", "User-Agent": "vdiscope"})
        if settings.proxy:
            self._session.proxies = {"http": settings.proxy, "https": settings.proxy}
        if settings.ca_file:
            self._session.verify = str(folder.root / settings.ca_file)
        elif settings.url.startswith("https"):
            self._session.mount("https://", _SystemTrust())

    def get(self, path: str, query: str = "") -> Reply:
        if not self._logged_in:
            self._start_session()
        reply = self._send("GET", path, params=query)
        if reply.status == HTTPStatus.UNAUTHORIZED and self._tokens:
            self._start_session()
            reply = self._send("GET", path, params=query)
        if reply.status == HTTPStatus.UNAUTHORIZED:
            raise self._refusal(reply)
        self._refused_at.clear()
        if reply.status != HTTPStatus.OK:
            raise QueryError(f"{path} {self._answer(reply)}", reply.status)
        return reply

    def close(self) -> None:
        self._session.close()

    def _log_in(self) -> None:
        raise NotImplementedError

    def _start_session(self) -> None:
        """The secret is read anew, so a changed file needs no restart."""
        self._logged_in = False
        path = self._folder.root / (self.settings.password_file or self.settings.secret_file or "")
        try:
            self._secret = read_text(path).rstrip("\r\n")
        except VdiscopeError as error:
            raise BrokerError(str(error)) from None
        if not self._secret:
            raise BrokerError(f"{path} is empty.")
        if self._secret != self._refused:
            self._refused_at.clear()
        # One refusal may be a domain controller's passing fault.
        if len(self._refused_at) > 1 and time.monotonic() - self._refused_at[-1] < _REFUSAL_SECONDS:
            raise BrokerError(
                f"{self.settings.url} refused the account. So as not to lock it, the same secret is tried "
                f"only every {_REFUSAL_SECONDS // 60} minutes. A new one in {path} is tried at once."
            )
        self._log_in()
        self._logged_in = True

    def _token(self, reply: Reply, name: str) -> str:
        if reply.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise self._refusal(reply)
        token = reply.body.get(name) if isinstance(reply.body, dict) else None
        if not (isinstance(token, str) and token.isascii() and token.isprintable()):
            answer = "gave no token" if reply.status == HTTPStatus.OK else self._answer(reply)
            raise BrokerError(f"The login at {self.settings.url} {answer}. Check url and kind.")
        self._tokens.append(token)
        return token

    def _refusal(self, reply: Reply) -> BrokerError:
        self._logged_in, self._refused = False, self._secret
        self._refused_at.append(time.monotonic())
        keys = "username and password_file"
        if self.settings.secret_file:
            keys = "customer_id, client_id and secret_file"
        return BrokerError(f"{self.settings.url} refused the account ({reply.status}). Check {keys}.")

    def _answer(self, reply: Reply) -> str:
        """Only JSON is quoted: an error page says nothing more than its status."""
        says_more = reply.body is not None and reply.status != HTTPStatus.NOT_FOUND
        text = json.dumps(reply.body, ensure_ascii=False) if says_more else ""
        secrets = [self._secret, json.dumps(self._secret, ensure_ascii=False)[1:-1], *self._tokens]
        return f"answered {reply.status} {without(secrets, text)}".strip()

    def _send(self, method: str, path: str, **options: Any) -> Reply:
        """Waits out a 429, and tries again after a fault that may pass."""
        pauses, throttled = iter(_RETRY_PAUSES_SECONDS), 0.0
        while not self._stop.is_set():
            self.active_at = time.monotonic()
            try:
                reply = self._once(method, path, **options)
                if reply.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise QueryError(f"{path} {self._answer(reply)}", reply.status)
            except (QueryError, ConnectionError) as error:
                if (pause := next(pauses, None)) is None:
                    raise (error if isinstance(error, QueryError) else BrokerError(str(error))) from None
            else:
                if reply.status != HTTPStatus.TOO_MANY_REQUESTS:
                    return reply
                throttled += (pause := _asked_pause(reply))
                if throttled > _LONGEST_THROTTLE_SECONDS:
                    raise BrokerError(f"{self.settings.url} is too busy: it keeps answering 429.")
            self._stop.wait(pause)
        raise Stopped

    def _once(self, method: str, path: str, **options: Any) -> Reply:
        url, content = self.settings.url, bytearray()
        deadline = time.monotonic() + 2 * _ANSWER_SECONDS
        options = {"timeout": (_CONNECT_SECONDS, _ANSWER_SECONDS)} | options
        try:
            # A redirect could lead the login to another server.
            with self._session.request(
                method, url + path, allow_redirects=False, stream=True, **options
            ) as got:
                for chunk in got.iter_content(1 << 16):
                    content += chunk
                    if len(content) > _MOST_BYTES or time.monotonic() > deadline:
                        raise BrokerError(f"{url}{path} gave an answer that does not end.")
        except requests.exceptions.SSLError as error:
            raise BrokerError(f"{url}: {connection_failure(error)}.") from None
        except (requests.ReadTimeout, requests.exceptions.ChunkedEncodingError):
            raise QueryError(f"{path} gave no whole answer in time") from None
        except requests.RequestException as error:
            raise ConnectionError(f"{url}: {connection_failure(error)}.") from None
        except (SpnegoError, KeyError, PermissionError):
            raise BrokerError(f"{url} does not take Windows authentication with NTLM.") from None
        except OSError as error:
            raise BrokerError(f"{url}: {error}") from None
        body = None
        with suppress(ValueError):
            body = json.loads(content)
        if method == "GET" and got.status_code == HTTPStatus.OK and body is None:
            raise QueryError(f"{path} gave an answer that is cut short, or is not JSON")
        return Reply(got.status_code, got.headers, body)


def rows_in(listed: object, path: str) -> list[Row]:
    if not (isinstance(listed, list) and all(isinstance(row, dict) for row in listed)):
        raise QueryError(f"{path} gave something other than a list of rows")
    return listed


def _asked_pause(reply: Reply) -> float:
    """Horizon names it in a header of its own, Citrix Cloud in the body, and a proxy in the standard header."""
    asked = reply.headers.get("X-Rate-Limit-Retry-After-Seconds") or reply.headers.get("Retry-After")
    with suppress(KeyError, TypeError):
        asked = {each["name"]: each["value"] for each in reply.body["parameters"]}["retryDelay"]
    with suppress(ValueError):
        return max(0.5, float(str(asked)))
    return _USUAL_THROTTLE_SECONDS
