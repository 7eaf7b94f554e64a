"""When mail is sent. The mailer is given the time, and delivers to a real SMTP server."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Served, rows, wait_for
from notify_support import Rounds, stay_on_loopback
from report_support import MailServer
from vdiscope.notify.schedule import next_run
from vdiscope.periods import DAY, HOUR, MINUTE, now, time_zone

OPS, BOSS = "ops@example.com", "boss@example.com"


def morning(cron="0 7 * * mon-fri", to=(OPS,)):
    return (
        f'[reports.morning]\nkind = "health"\ncron = "{cron}"\ntimezone = "Europe/Berlin"\nto = {list(to)}\n'
    )


def utc(text):
    return datetime.fromisoformat(f"2026-{text}Z")


@pytest.fixture
def server(tmp_path, monkeypatch):
    stay_on_loopback(monkeypatch)
    started = MailServer(tmp_path).start()
    yield started
    started.stop()


@pytest.fixture
def sent_at(server, data):
    return Rounds(data, server.received)


def period_of(message):
    return message.get_body(["plain"]).get_content().splitlines()[1]


def test_each_run_is_sent_once_across_restarts(server, data, sent_at):
    server.configure(data, morning())
    # Thursday 5 March, when Berlin is an hour ahead of UTC.
    times = ["03-05T09:00", "03-06T05:59", "03-06T06:00", "03-06T06:00:30", "03-07T06:00", "03-09T06:00"]
    assert [sent_at(utc(time)) for time in times] == [0, 0, 1, 0, 0, 1]
    assert (
        period_of(server.received[-1][1]) == "Fri 6 Mar 2026, 07:00 to Mon 9 Mar 2026, 07:00 (Europe/Berlin)"
    )
    assert server.subjects == ["Estate health: No data in this period"] * 2


def test_a_schedule_follows_the_sites_zone_unless_it_names_one(server, data, sent_at):
    server.configure(data, morning().replace('timezone = "Europe/Berlin"\n', ""))
    settings = data / "vdiscope.toml"
    settings.write_text(f'timezone = "America/New_York"\n{settings.read_text()}')
    # New York is 5 hours behind UTC.
    assert [sent_at(utc(time)) for time in ("03-02T05:00", "03-02T11:59", "03-02T12:00")] == [0, 0, 1]
    assert period_of(server.received[0][1]).endswith("07:00 (America/New_York)")


def test_missed_runs_are_sent_once_late(server, data, sent_at):
    server.configure(data, morning())
    times = ["03-02T05:00", "03-05T13:00", "03-05T13:01", "03-06T06:00"]
    assert [sent_at(utc(time)) for time in times] == [0, 1, 0, 1]


def test_a_changed_schedule_owes_nothing_from_before(server, data, sent_at):
    server.configure(data, morning("0 12 * * *"))
    sent_at(utc("03-02T05:00"))
    server.configure(data, morning("0 8 * * *"))
    assert [sent_at(utc(time)) for time in ("03-02T09:00", "03-03T07:00")] == [0, 1]


@pytest.mark.parametrize(
    ("day", "cron", "expected"),
    [
        # At 01:00 UTC Berlin goes from 02:00 to 03:00 in March, and from 03:00 to 02:00 in October.
        ("03-29", "30 2 * * *", "01:00"),
        ("03-29", "0 7 * * *", "05:00"),
        ("10-25", "30 2 * * *", "00:30"),
        ("10-25", "0 7 * * *", "06:00"),
    ],
)
def test_one_mail_on_the_days_that_the_clocks_change(server, data, day, cron, expected):
    server.configure(data, morning(cron))
    sent_at, sent = Rounds(data, server.received), []
    for step in range(-6, 48):
        time = utc(f"{day}T00:00") + step * 10 * MINUTE
        sent_at(time)
        sent += [f"{time:%H:%M}"] * (len(server.received) - len(sent))
    assert sent == [expected]


@given(
    st.sampled_from(["03-29", "10-25"]),
    st.integers(-7200, 3 * 3600),
    st.sampled_from(["30 2 * * *", "0,45 1-3 * * *", "*/20 * * * *", "0 * * * *"]),
)
def test_the_next_run_is_always_ahead(day, seconds, cron):
    after = utc(f"{day}T00:00") + timedelta(seconds=seconds)
    assert after < next_run(cron, time_zone("Europe/Berlin"), after) <= after + DAY + HOUR


def test_a_server_that_is_down_is_tried_again(server, data, sent_at):
    server.configure(data, morning())
    sent_at(utc("03-02T05:00"))
    server.stop()
    assert (sent_at(utc("03-02T06:00")), sent_at.failing) == (0, 1)
    assert (sent_at(utc("03-03T06:00")), sent_at.failing) == (0, 1)
    server.start()
    assert [sent_at(utc(time)) for time in ("03-03T06:00:30", "03-03T06:01", "03-03T07:00")] == [0, 1, 0]
    assert sent_at.failing == 0
    assert period_of(server.received[0][1]).startswith("Sun 1 Mar 2026, 07:00 to Tue 3 Mar")


def test_a_retry_goes_only_to_those_who_lack_it(server, data, sent_at):
    server.configure(data, morning(to=[OPS, BOSS]))
    sent_at(utc("03-02T05:00"))
    server.answers[BOSS] = "452 Mailbox full"
    assert (sent_at(utc("03-02T06:00")), sent_at.failing) == (1, 1)
    server.answers.clear()
    sent_at(utc("03-02T06:05"))
    assert [recipients for recipients, _ in server.received] == [[OPS], [BOSS]]


def test_serve_sends_a_missed_run_and_shows_a_failure_in_its_health(server, data, sent_at):
    def latest(metric):
        return rows(data, f"SELECT arg_max(value, time) AS value FROM health WHERE metric = '{metric}'")[0][
            "value"
        ]

    server.configure(data, morning("0 0 1 1 *", [OPS, BOSS]) + "[server]\njob_seconds = 0.5\n")
    server.answers[BOSS] = "452 Mailbox full"
    sent_at(now() - 400 * DAY)
    with Served(data, "--only", "jobs", "--only", "mail") as served:
        wait_for(lambda: latest("mail_failing") == 1 and latest("mail_sent_total") == 1)
    assert "452 Mailbox full" in "".join(served.log)
    assert [recipients for recipients, _ in server.received] == [[OPS]]
    (waiting,) = json.loads((data / "state" / "outbox.json").read_text())["queue"]
    assert waiting["content"]["recipients"] == [BOSS]
