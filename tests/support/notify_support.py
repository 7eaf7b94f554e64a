"""Runs the notifier at a given time, against mocks on loopback."""

import json
import os
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.notify.notifier import Notifier

SECRET = "s3cr3t0123456789abcdef0123456789"


def stay_on_loopback(monkeypatch):
    """From here on, this process can resolve no other address, and uses no proxy and no secret of the user's."""
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host == "127.0.0.1", f"a test must not reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    # smtplib would look up this machine's own name for its greeting.
    monkeypatch.setattr(socket, "getfqdn", lambda name="": "test.invalid")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("VDISCOPE_CHANNEL_", "VDISCOPE_SMTP_")):
            monkeypatch.delenv(name)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


class Rounds:
    """Each call runs a newly started notifier once, and gives the number of messages that arrive."""

    def __init__(self, data, received):
        self.data, self.received, self.failing = data, received, 0

    def __call__(self, time):
        before, folder = len(self.received), DataFolder.at(self.data).create()
        notifier = Notifier(folder, threading.Event())
        notifier.round(load_site(folder), time)
        self.failing = notifier.figures["mail_failing"]
        return len(self.received) - before


class WebService:
    """An HTTPS mock. `answers` holds the next replies, as (status, headers, body), and `pages` fixed ones by path."""

    def __init__(self, folder):
        self.received, self.requests, self.answers, self.pages = [], [], [], {}
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.ca_file = folder / "web-ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        service = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                status, headers, body = service._answer(
                    self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
                )
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body.encode())}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body.encode())

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def channel(self, data, kind, name=None):
        """The settings of a channel that leads here, and nowhere else whatever its kind."""
        name = name or kind
        data.mkdir(exist_ok=True)
        address = f"{self.url}/{name}"
        (data / f"{name}.secret").write_text(SECRET if kind == "pagerduty" else f"{address}?sig={SECRET}\n")
        return (
            f'[channels.{name}]\nkind = "{kind}"\nsecret_file = "{name}.secret"\n'
            f'ca_file = "{self.ca_file.as_posix()}"\n' + f'events_url = "{address}"\n' * (kind == "pagerduty")
        )

    def of(self, name):
        return [payload for channel, payload in self.received if channel == name]

    def _answer(self, path, body):
        self.requests.append((path, body))
        if self.answers:
            return self.answers.pop(0)
        if path in self.pages:
            return 200, {}, json.dumps(self.pages[path])
        self.received.append((path.partition("?")[0].strip("/"), json.loads(body)))
        return 202, {}, ""
