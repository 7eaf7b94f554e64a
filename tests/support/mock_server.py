"""What the mock brokers share: a server on loopback with a clock, a log of requests and faults."""

import argparse
import contextlib
import json
import socket
import socketserver
import ssl
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from email.message import Message
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import trustme

from broker_site import simulated_site

DOMAIN, USERNAME, PASSWORD = "CORP", "monitor", "open sesame"


@dataclass
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    connection: dict  # lives as long as the TCP connection
    status: int | None = None  # stays None if the connection was dropped
    rows: int | None = None


@dataclass
class Reply:
    status: int
    body: bytes | dict | list = b""
    headers: list[tuple[str, str]] = field(default_factory=list)
    content_type: str = "application/json"


class RefusalError(Exception):
    def __init__(self, reply):
        self.reply = reply


class MockServer:
    """Each switch is an attribute that a test may change while the server runs.

    now              the broker's clock, which stands still at the site's end unless it is set
    tick             how far the clock moves after each query
    down             every connection is dropped with no answer
    delay            the seconds of real time that each query takes
    before_query     called with each query's request, to change something between two pages
    fail(n, status)  the n-th query from now gets that status, or with "cut" half of its body
    requests         every request, and `queries` those for data that had valid credentials
    """

    def __init__(self, site, *, tls=False, port=0):
        self.site, self.now, self.tick = site, site.end, timedelta(0)
        self.down, self.delay, self.before_query = False, 0, None
        self.requests, self.queries = [], []
        self.ca_file = None
        self._tls, self._port, self._context = tls, port, None
        self._failures, self._sockets, self._errors = {}, set(), []
        self._lock = threading.RLock()

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        if self._tls:
            authority, self.ca_file = trustme.CA(), self.folder / "ca.pem"
            authority.cert_pem.write_to_path(self.ca_file)
            self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(self._context)
        server = self._stack.enter_context(_Server(("127.0.0.1", self._port), _Handler))
        server.mock = self
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._stack.callback(self.drop_connections)
        self._stack.callback(server.shutdown)
        return self

    def __exit__(self, *_):
        self._stack.close()
        # A client would retry a 500 and so hide a bug in the mock.
        if self._errors:
            raise self._errors[0]

    def drop_connections(self):
        for open_socket in list(self._sockets):
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)

    def fail(self, nth=1, status=500, *, times=1):
        first = len(self.queries) + nth
        self._failures |= dict.fromkeys(range(first, first + times), status)

    def answer(self, request):
        raise NotImplementedError

    def failure(self, status):
        raise NotImplementedError

    def query(self, request, serve):
        """Answers a request for data with `serve(request)`, unless a fault is due."""
        with self._lock:
            self.queries.append(request)
            fault = self._failures.pop(len(self.queries), None)
        if self.before_query:
            self.before_query(request)
        time.sleep(self.delay)
        if fault == "cut":
            request.connection["cut"] = True
        elif fault:
            return self.failure(fault)
        with self._lock:
            reply = serve(request)
            self.now += self.tick
        return reply


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def finish_request(self, request, client_address):
        # Clients that are killed, or that refuse the certificate, are part of the tests.
        with contextlib.suppress(OSError):
            if self.mock._context:
                request = self.mock._context.wrap_socket(request, server_side=True)
            self.mock._sockets.add(request)
            try:
                super().finish_request(request, client_address)
            finally:
                self.mock._sockets.discard(request)
                if self.mock._context:
                    request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.state = {}

    def log_message(self, *_):
        pass

    def date_time_string(self, timestamp=None):
        return super().date_time_string(self.server.mock.now.timestamp())

    def do_GET(self):
        mock, url = self.server.mock, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        request = Request(self.command, unquote(url.path), query, self.headers, body, self.state)
        mock.requests.append(request)
        if mock.down:
            self.close_connection = True
            return
        try:
            reply = mock.answer(request)
        except RefusalError as refusal:
            reply = refusal.reply
        except Exception as error:
            traceback.print_exc()
            mock._errors.append(error)
            reply = Reply(500)
        request.status = reply.status
        body = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        for header in (("Content-Type", reply.content_type), ("Content-Length", len(body)), *reply.headers):
            self.send_header(*header)
        self.end_headers()
        if self.state.pop("cut", False):
            body, self.close_connection = body[: len(body) // 2], True
        self.wfile.write(body)

    def do_POST(self):
        self.do_GET()


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("machines", type=int, nargs="?", default=40)
    parser.add_argument("--end", type=datetime.fromisoformat, help="as 2026-03-11T11:20Z; the default is now")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the site for the next run")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--tls", action="store_true")
    return parser


def site_of(options):
    end = options.end or datetime.now(UTC)
    return simulated_site(options.machines, end, days=options.days, cache=options.cache)


def serve_until_interrupted(mock):
    with mock, contextlib.suppress(KeyboardInterrupt):
        facts = {"url": mock.url, "ca_file": mock.ca_file, **mock.credentials, "end": mock.now.isoformat()}
        print("\n".join(f'{name} = "{value}"' for name, value in facts.items() if value), flush=True)
        while True:  # with Polars' signal handler, Ctrl+C does not end a wait on a lock
            time.sleep(1)
