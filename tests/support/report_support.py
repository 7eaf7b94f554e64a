"""Small estates for the report tests, and a real SMTP server on loopback."""

import email
import email.policy
import html
import re
import socket
import ssl

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from harness import T0, nanos
from vdiscope.periods import MINUTE

USER, PASSWORD = "reports", "open sesame"
# Keeps Chromium off the network.
QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
SCRIPT, FORMULA, TWO_LINES = "<script>x</script>", "=1+1", "two\nbcc: lines"


def tag(text):
    return re.sub(r"([,= ])", r"\\\1", text)


def counter(host, time, obj, field, value, instance="_Total"):
    return f"win_perf_counters,host={tag(host)},objectname={tag(obj)},instance={instance} {field}={value} {nanos(time)}"


def machine(host, cpu, start=T0, users=10):
    """One minute for each figure in `cpu`, with enough other counters for most checks."""
    lines = []
    for minute, busy in enumerate(cpu):
        time = start + minute * MINUTE
        lines += [
            counter(host, time, "Processor", "Percent_Processor_Time", busy),
            counter(host, time, "Terminal Services", "Active_Sessions", users),
            counter(host, time, "Memory", "Available_MBytes", 8000),
            counter(host, time, "Memory", "Percent_Committed_Bytes_In_Use", 40),
        ]
    return "\n".join(lines)


def text_of(page):
    """What a reader sees."""
    return " ".join(html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", page)).split())


class MailServer:
    """Takes mail only after a login over TLS. `answers` holds what it says to a recipient instead of OK."""

    def __init__(self, folder, security="starttls", name="127.0.0.1"):
        self.received, self.answers, self.security = [], {}, security
        authority = trustme.CA()
        self.ca_file = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca_file)
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(self._context)
        # aiosmtpd cannot be told to choose a port itself.
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self._controller = None

    def start(self):
        options = {
            "starttls": {"tls_context": self._context, "require_starttls": True, "auth_required": True},
            "tls": {"ssl_context": self._context, "auth_require_tls": False},
            "none": {},
        }[self.security]
        self._controller = Controller(
            self, "127.0.0.1", self.port, authenticator=self._check, ready_timeout=60, **options
        )
        self._controller.start()
        return self

    def stop(self):
        if self._controller:
            self._controller.stop()
        self._controller = None

    def configure(self, data, reports, **changes):
        settings = {
            "host": "127.0.0.1",
            "port": self.port,
            "security": self.security,
            "sender": "vdiscope <vdiscope@example.com>",
            "username": USER,
            "password_file": "password",
            "ca_file": self.ca_file.as_posix(),
        }
        lines = [f"{key} = {value!r}" for key, value in (settings | changes).items() if value is not None]
        data.mkdir(exist_ok=True)
        (data / "password").write_text(f"{PASSWORD}\n")
        (data / "vdiscope.toml").write_text("\n".join(["[smtp]", *lines, reports]))

    @property
    def subjects(self):
        return [message["Subject"] for _, message in self.received]

    def _check(self, server, session, envelope, mechanism, login):
        return AuthResult(
            success=(login.login, login.password) == (USER.encode(), PASSWORD.encode()), handled=False
        )

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return "250 OK"
