"""What a mail holds, and how it reaches a real SMTP server."""

import csv
import email
import email.policy
import io
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import at, fill, run
from report_support import FORMULA, PASSWORD, SCRIPT, TWO_LINES, MailServer, machine
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.errors import VdiscopeError
from vdiscope.notify.smtp import deliver
from vdiscope.reports.document import Card, Report, Section, Table, Verdict
from vdiscope.reports.mail import compose

MORNING = '[reports.morning]\nkind = "health"\nto = ["ops@example.com", "boss@example.com"]\n'
OPS = "ops@example.com"


@pytest.fixture
def server(tmp_path, request):
    started = MailServer(tmp_path, *getattr(request, "param", ())).start()
    yield started
    started.stop()


def refusal(data):
    folder = DataFolder.at(data)
    return deliver(folder, load_config(folder).smtp, [OPS], b"Subject: hello\r\n\r\nhello\r\n").get(OPS)


def attached(message, name):
    part = next(each for each in message.iter_attachments() if each.get_filename() == name)
    content = part.get_payload(decode=True)
    assert content.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_send_delivers_html_text_charts_and_csv(server, data):
    fill(data, "\n".join([machine(SCRIPT, [20] * 20 + [100] * 20), machine(FORMULA, [20] * 40)]))
    server.configure(data, MORNING, password_file=None)
    run(
        "report",
        "--data",
        data,
        "--send",
        "morning",
        "--to",
        at(40).isoformat(),
        env={"VDISCOPE_SMTP_PASSWORD": PASSWORD},
    )
    ((recipients, message),) = server.received
    assert recipients == [OPS, "boss@example.com"]
    assert message["Subject"] == "Estate health: 1 critical incident open"
    assert f"[critical] CPU saturated on {SCRIPT}" in message.get_body(["plain"]).get_content()
    html = message.get_body(["html"]).get_content()
    assert "CPU saturated on &lt;script&gt;x&lt;/script&gt;" in html
    assert not re.search("<script|<style|<svg|class=|https?:", html)
    images = {part["Content-ID"]: part.get_content()[:4] for part in message.walk() if part["Content-ID"]}
    assert images and images == {f"<{name}>": b"\x89PNG" for name in re.findall('src="cid:([^"]+)"', html)}
    assert {row["host"]: row["cpu_pct"] for row in attached(message, "machines.csv")} == {
        SCRIPT: "60.0",
        "'=1+1": "20.0",
    }


def test_send_fails_with_the_servers_own_words(server, data):
    server.configure(data, MORNING)
    server.answers["boss@example.com"] = "550 5.1.1 The boss has left"
    done = run("report", "--data", data, "--send", "morning", check=False)
    assert done.returncode == 1
    assert "Not delivered to boss@example.com" in done.stderr and "550 5.1.1 The boss has left" in done.stderr
    assert [recipients for recipients, _ in server.received] == [[OPS]]
    assert "It has: morning." in run("report", "--data", data, "--send", "evening", check=False).stderr


@pytest.mark.parametrize("server", [["starttls"], ["tls"]], indirect=True)
def test_the_certificate_is_checked(server, data):
    server.configure(data, "")
    assert refusal(data) is None
    server.configure(data, "", ca_file=None)
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(data)
    assert server.subjects == ["hello"]


@pytest.mark.parametrize("server", [["starttls", "other.example.com"]], indirect=True)
def test_a_certificate_for_another_name_is_refused(server, data):
    server.configure(data, "")
    assert "mismatch" in refusal(data)


@pytest.mark.parametrize("server", [["none"]], indirect=True)
def test_plain_text_is_used_only_when_asked_for(server, data):
    server.configure(data, "", security=None)
    assert "STARTTLS extension not supported" in refusal(data)
    server.configure(data, "", username=None, password_file=None)
    assert refusal(data) is None


@pytest.mark.parametrize(
    ("password", "cause"), [("wrong", "answered: 535"), ("", "no password"), ("süß", "ASCII")]
)
def test_a_bad_password_is_named(server, data, password, cause):
    server.configure(data, "")
    (data / "password").write_text(password, encoding="utf-8")
    assert cause in refusal(data)


def test_a_server_that_hangs_up_among_the_recipients_has_delivered_to_none(server, data):
    server.configure(data, "")
    server.answers["b@example.com"] = "421 Going down"
    folder, everyone = DataFolder.at(data), ["a@example.com", "b@example.com", "c@example.com"]
    assert list(deliver(folder, load_config(folder).smtp, everyone, b"\r\n")) == everyone


def about(name, rows=1):
    table = Table(
        name,
        {"host": "Machine", "cpu_pct": "CPU %"},
        [{"host": name, "cpu_pct": -1.5}] * rows,
        name,
        "machines",
    )
    cards = [Card("a", "critical", name, [("Also", name)] * 4, name, None, table)] * rows
    return Report(
        "Estate health",
        name,
        Verdict("critical", name, name),
        [Section("Incidents", name, cards, tables=[table])],
    )


@settings(max_examples=40)
@given(
    st.lists(
        st.sampled_from(
            [SCRIPT, FORMULA, TWO_LINES, "\r\n", "\u2028", "=?utf-8?q?=0Ax?=", '";', "名", "\x00", " "]
        )
        | st.text(max_size=5),
        min_size=1,
        max_size=6,
    ).map("".join)
)
def test_any_name_stays_text(name):
    sent = compose(about(name), "v@example.com", [OPS]).as_bytes()
    message = email.message_from_bytes(sent, policy=email.policy.default)
    assert sent.isascii()
    assert sorted(message) == [
        "Auto-Submitted",
        "Content-Type",
        "Date",
        "From",
        "MIME-Version",
        "Message-ID",
        "Subject",
        "To",
    ]
    assert message["Subject"].isprintable()
    assert "<script" not in message.get_body(["html"]).get_content()
    guarded = f"'{name}" if name.startswith(tuple("=+-@\t\r")) else name
    assert attached(message, "machines.csv") == [{"host": guarded, "cpu_pct": "-1.5"}]


@pytest.mark.parametrize("name", ["rds01", "名<" * 500])
def test_html_stays_under_what_gmail_shows(name):
    report = about(name, rows=2000)
    message = compose(replace(report, sections=report.sections * 8), "v@example.com", [OPS])
    assert len(message.get_body(["html"]).as_bytes()) < 100_000
    assert len(attached(message, "machines.csv")) == 2000


SMTP = '[smtp]\nhost = "mail.example.com"\nsender = "v@example.com"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (MORNING, "line 1: reports: mailing a report needs an [smtp] table"),
        (SMTP + MORNING + 'cron = "0 7 * *"', "line 7: reports.morning.cron: "),
        (SMTP + MORNING + 'cron = "0 25 * * *"', "Bad hour"),
        (SMTP + MORNING + 'timezone = "Berlin"', '"Berlin" is not a time zone'),
        (SMTP + MORNING.replace("boss@", "x\\nBcc: boss@"), "is not one address"),
        (SMTP + MORNING.replace("health", "incident") + 'cron = "0 7 * * *"', "takes no cron"),
        (SMTP + 'security = "none"\nusername = "me"', "unencrypted"),
        (SMTP + 'password = "secret"', "line 4: smtp.password: unknown key"),
        (SMTP.replace("v@", "a\\nb <v@"), "is not one address"),
    ],
)
def test_a_mistake_in_the_settings_is_named(tmp_path, text, cause):
    (tmp_path / "vdiscope.toml").write_text(text)
    with pytest.raises(VdiscopeError, match=re.escape(cause)):
        load_config(DataFolder.at(tmp_path))


def test_the_example_in_the_manual_loads(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "reports.md").read_text(encoding="utf-8")
    configs = []
    for example in re.findall(r"(?s)```toml\n(.*?)```", manual):
        (tmp_path / "vdiscope.toml").write_text(example)
        configs.append(load_config(DataFolder.at(tmp_path)))
    config, with_oauth = configs
    assert config.reports and with_oauth.smtp.oauth
    assert (config.smtp.security, config.smtp.port_number) == ("starttls", 587)
