"""How messages reach each service. The services are mocks on loopback, shaped after their documentation."""

import json
import logging
import threading
import time
from urllib.parse import parse_qs

import pytest
from aiosmtpd.smtp import AuthResult

from harness import Served, at, wait_for
from notify_support import SECRET, Rounds, WebService, stay_on_loopback
from report_support import MailServer
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.notify.notifier import Notifier
from vdiscope.notify.outbox import Outbox, post_notice

KINDS = ["teams", "slack", "pagerduty", "webhook"]
NAME = "<!channel> <at>all</at> [x](https://x.invalid) *b* & co"
OPS = "ops@example.com"


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    stay_on_loopback(monkeypatch)


@pytest.fixture
def web(tmp_path):
    service = WebService(tmp_path)
    yield service
    service.stop()


class TokenMailServer(MailServer):
    async def auth_XOAUTH2(self, server, arguments):
        login = await server.challenge_auth("")
        return AuthResult(success=login == self.expected, handled=False)


@pytest.fixture
def mail(tmp_path):
    server = TokenMailServer(tmp_path).start()
    yield server
    server.stop()


def configure(data, settings):
    (data / "vdiscope.toml").write_text(settings)
    return DataFolder.at(data).create()


def test_each_service_gets_its_own_shape_and_names_stay_text(web, data):
    folder = configure(data, "".join(web.channel(data, kind) for kind in KINDS))
    post_notice(folder, "disk", NAME, NAME)
    assert Rounds(data, web.received)(at()) == 4
    (teams,), (slack,), (page,), (plain,) = map(web.of, KINDS)

    (attachment,) = teams["attachments"]
    assert (teams["type"], attachment["contentType"]) == (
        "message",
        "application/vnd.microsoft.card.adaptive",
    )
    assert {block["type"] for block in attachment["content"]["body"]} == {"RichTextBlock"}
    assert attachment["content"]["body"][1]["inlines"] == [{"type": "TextRun", "text": NAME}]

    assert "<" not in json.dumps(slack) and slack["mrkdwn"] is False
    assert {block["text"]["type"] for block in slack["blocks"]} == {"plain_text"}
    assert slack["blocks"][1]["text"]["text"].startswith("&lt;!channel&gt;")

    assert (page["routing_key"], page["event_action"]) == (SECRET, "trigger")
    assert page["payload"]["summary"].endswith(NAME) and page["payload"]["severity"] == "critical"
    assert (plain["reason"], plain["text"], plain["key"]) == ("notice", NAME, page["dedup_key"])


def test_a_busy_service_is_tried_again_when_it_says_and_in_order(web, data):
    folder, sent_at = configure(data, web.channel(data, "webhook")), Rounds(data, web.received)
    for name in ("first", "second"):
        post_notice(folder, name, name, name)
    web.answers += [(429, {"Retry-After": "300"}, ""), (503, {}, "")]
    # The first pause is the service's 5 minutes, and the second our own 2.
    assert [sent_at(at(minutes)) for minutes in (0, 4, 5, 6)] == [0, 0, 0, 0]
    assert (len(web.requests), sent_at.failing) == (2, 1)
    assert [sent_at(at(7)), sent_at(at(8)), sent_at.failing] == [2, 0, 0]
    assert [each["text"] for each in web.of("webhook")] == ["first", "second"]


def test_a_message_that_is_refused_for_good_does_not_hold_up_the_next(web, data):
    folder, sent_at = configure(data, web.channel(data, "webhook")), Rounds(data, web.received)
    post_notice(folder, "first", "first", "")
    web.answers.append((400, {}, "invalid_payload"))
    assert (sent_at(at()), sent_at.failing) == (0, 1)
    post_notice(folder, "second", "second", "")
    assert (sent_at(at(1)), len(web.requests)) == (1, 2)


def test_slack_gets_one_message_a_second(web, data, monkeypatch):
    folder, pauses = configure(data, web.channel(data, "slack")), []
    monkeypatch.setattr(time, "monotonic", lambda: sum(pauses))
    monkeypatch.setattr(time, "sleep", pauses.append)
    for number in range(3):
        post_notice(folder, str(number), "full", "")
    assert (Rounds(data, web.received)(at()), pauses) == (3, [1, 1])


@pytest.mark.parametrize("fault", ["echo", "redirect", "down", "untrusted", "malformed"])
def test_a_failure_is_logged_without_the_secret(web, data, caplog, fault):
    settings = web.channel(data, "teams")
    if fault == "untrusted":
        settings = settings[: settings.index("ca_file")]
    elif fault == "malformed":
        (data / "teams.secret").write_text(f"127.0.0.1/?sig={SECRET}")
    elif fault == "down":
        web.stop()
    status = {"redirect": 302}.get(fault, 401)
    web.answers.append((status, {"Location": f"{web.url}/login"}, f"No such flow: /teams?sig={SECRET}"))
    post_notice(configure(data, settings), "disk", "full", "")
    with caplog.at_level(logging.INFO):
        sent_at = Rounds(data, web.received)
        assert (sent_at(at()), sent_at.failing) == (0, 1)
    words = {"down": "connection failed", "untrusted": "TLS failed", "malformed": "starts with https://"}
    assert words.get(fault, f"answered: {status}") in caplog.text
    assert SECRET not in caplog.text + (data / "state" / "outbox.json").read_text()


def test_mail_logs_in_with_a_token(web, mail, data, tmp_path, caplog):
    token, tenant = "t" * 600, f"{web.url}/contoso"
    endpoints = {
        "token_endpoint": f"{tenant}/oauth2/v2.0/token",
        "authorization_endpoint": f"{tenant}/authorize",
    }
    web.pages["/contoso/v2.0/.well-known/openid-configuration"] = endpoints | {"issuer": tenant}
    (tmp_path / "both.pem").write_text(mail.ca_file.read_text() + web.ca_file.read_text())
    oauth = (
        f'[smtp.oauth]\ntenant = "contoso"\nclient_id = "app"\nsecret_file = "app"\nauthority = "{web.url}"\n'
    )
    channel = f'[channels.ops]\nkind = "mail"\nto = "{OPS}"\n'
    mail.configure(
        data, oauth + channel, username=None, password_file=None, ca_file=str(tmp_path / "both.pem")
    )
    (data / "app").write_text(f"{SECRET}\n")
    mail.expected = f"user=vdiscope@example.com\x01auth=Bearer {token}\x01\x01".encode()
    folder, sent_at = DataFolder.at(data).create(), Rounds(data, mail.received)

    web.pages["/contoso/oauth2/v2.0/token"] = {
        "error": "invalid_client",
        "error_description": f"Not {SECRET}",
    }
    post_notice(folder, "disk", "The disk is full", "")
    assert sent_at(at()) == 0
    assert "No token from" in caplog.text and SECRET not in caplog.text

    web.pages["/contoso/oauth2/v2.0/token"] = {"access_token": token, "expires_in": 3599}
    post_notice(folder, "jobs", "The jobs hang", "")
    assert sent_at(at(1)) == 2
    asked = [parse_qs(body.decode()) for path, body in web.requests if path.endswith("/token")]
    assert len(asked) == 2, "one that was refused, and one token for both mails"
    assert {name: asked[1][name] for name in ("grant_type", "client_id", "client_secret", "scope")} == {
        "grant_type": ["client_credentials"],
        "client_id": ["app"],
        "client_secret": [SECRET],
        "scope": ["https://outlook.office365.com/.default"],
    }


def test_a_notice_reaches_a_site_that_has_only_a_report_and_replaces_its_unsent_like(mail, data):
    mail.configure(data, f'[reports.morning]\nkind = "health"\nto = "{OPS}"\n')
    folder, sent_at = DataFolder.at(data).create(), Rounds(data, mail.received)
    mail.answers[OPS] = "452 Mailbox full"
    post_notice(folder, "disk", "Full in 7 days", "")
    assert sent_at(at()) == 0
    mail.answers.clear()
    post_notice(folder, "disk", "Full in 6 days", "")
    assert [sent_at(at(5)), sent_at(at(6))] == [1, 0]
    assert mail.subjects[0].endswith(": Full in 6 days")


def test_messages_go_out_once_though_the_outbox_cannot_be_written(web, data, monkeypatch):
    def full(self, folder):
        raise OSError(28, "No space left on device")

    folder = configure(data, web.channel(data, "webhook"))
    monkeypatch.setattr(Outbox, "save", full)
    notifier = Notifier(folder, threading.Event())
    post_notice(folder, "disk", "full", "")
    for minute in range(2):
        notifier.round(load_site(folder), at(minute))
    assert len(web.received) == 1


@pytest.mark.parametrize("content", ["{", "[]", "7", '{"letters": [{}], "reports": {}}'])
def test_a_damaged_outbox_is_set_aside_and_told_of(web, data, content):
    folder = configure(data, web.channel(data, "webhook"))
    (folder.state / "outbox.json").write_text(content)
    assert Rounds(data, web.received)(at()) == 1
    assert web.of("webhook")[0]["title"].endswith("The outbox was damaged")
    assert (folder.state / "outbox.damaged").read_text() == content


def test_a_channel_that_is_added_to_a_running_server_is_used(web, data):
    channel, quick = web.channel(data, "webhook"), "[server]\njob_seconds = 0.2\n"
    folder = configure(data, quick)
    with Served(data, "--only", "mail"):
        configure(data, quick + channel)
        wait_for(lambda: (folder.state / "outbox.json").exists())
        post_notice(folder, "disk", "full", "")
        wait_for(lambda: web.received)
    assert [each["reason"] for each in web.of("webhook")] == ["notice"]
