"""When mail is sent. The mailer is given the time, and delivers to a real SMTP server."""

import json
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Served, at, fill, rows, run, wait_for
from made_up import timing
from notify_support import Rounds
from report_support import MailServer, machine
from vdiscope.notify.schedule import next_run
from vdiscope.periods import DAY, HOUR, MINUTE, now, time_zone

OPS, BOSS = "ops@example.com", "boss@example.com"
URGENT = f'[reports.urgent]\nkind = "incident"\nto = "{OPS}"\n'


def morning(cron="0 7 * * mon-fri", to=(OPS,)):
    return (
        f'[reports.morning]\nkind = "health"\ncron = "{cron}"\ntimezone = "Europe/Berlin"\nto = {list(to)}\n'
    )


def utc(text):
    return datetime.fromisoformat(f"2026-{text}Z")


@pytest.fixture
def server(tmp_path):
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


def test_one_mail_for_an_incident_that_grows_moves_and_merges(server, data, sent_at):
    def incidents():
        return [row["incident_id"] for row in rows(data, "FROM incidents")]

    server.configure(data, URGENT)
    sent_at(at())
    fill(data, machine("rds01", [85] * 12, at(5)))
    assert sent_at(at(17)) == 0, "a warning waits for the morning"
    fill(data, machine("rds01", [100] * 13, at(17)))
    assert sent_at(at(30)) == 1
    assert server.subjects == ["Critical incident: CPU saturated on rds01"]
    first = incidents()
    fill(data, "\n".join([machine("rds01", [100] * 30, at(30)), machine("rds02", [20] * 30 + [100] * 30)]))
    assert (len(incidents()), sent_at(at(60))) == (2, 1)
    # Late data: rds01 began earlier, and rds02 with it.
    fill(data, "\n".join([machine("rds01", [100] * 4, at(1)), machine("rds02", [100] * 28, at(2))]))
    assert len(incidents()) == 1 and incidents() != first
    assert sent_at(at(61)) == 0
    fill(
        data,
        "\n".join([machine("rds01", [20] * 40 + [100] * 15, at(60)), machine("rds02", [20] * 55, at(60))]),
    )
    assert sent_at(at(115)) == 1, "the same fault again is a new incident"


def test_an_incident_that_ends_while_the_server_is_down_is_still_mailed(server, data, sent_at):
    server.configure(data, URGENT)
    sent_at(at())
    fill(data, machine("rds01", [100] * 15 + [20] * 5))
    server.stop()
    assert (sent_at(at(20)), sent_at.failing) == (0, 1)
    server.start()
    assert [sent_at(at(minutes)) for minutes in (300, 330)] == [1, 0]


def test_no_mail_for_incidents_from_before_the_first_start_or_from_a_backlog(server, data, sent_at):
    server.configure(data, URGENT)
    fill(data, machine("rds01", [100] * 20))
    assert [sent_at(at(20)), sent_at(at(21))] == [0, 0]
    fill(data, machine("rds01", [20] * 40 + [100] * 20 + [20] * 100, at(20)))
    assert (len(rows(data, "FROM incidents")), sent_at(at(180))) == (2, 0)


def test_no_mail_for_an_imported_file_however_recent(server, data, sent_at, tmp_path):
    server.configure(data, URGENT)
    sent_at(at(-1))
    (tmp_path / "test.lp").write_text(machine("lab", [100] * 20))
    run("import", tmp_path / "test.lp", "--data", data)
    fill(data, machine("rds01", [100] * 20))
    sent_at(at(20))
    assert server.subjects == ["Critical incident: CPU saturated on rds01"]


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


def test_a_corrected_address_gets_the_mail_that_was_refused(server, data, sent_at):
    server.configure(data, URGENT.replace(OPS, "typo@example.com"))
    server.answers["typo@example.com"] = "550 No such user"
    sent_at(at())
    fill(data, machine("rds01", [100] * 20))
    assert sent_at(at(20)) == 0
    server.configure(data, URGENT)
    assert [sent_at(at(25)), sent_at(at(26))] == [1, 0]
    assert [recipients for recipients, _ in server.received] == [[OPS]]


def test_an_outage_just_after_one_that_a_backlog_took_back_is_mailed(server, data, sent_at):
    server.configure(data, URGENT)
    sent_at(at())
    fill(data, "\n".join([machine("rds01", [20] * 10), machine("rds02", [20] * 30)]))
    assert sent_at(at(30)) == 1
    fill(data, "\n".join([machine("rds01", [20] * 22, at(10)), machine("rds02", [20] * 20, at(30))]))
    assert sent_at(at(50)) == 1


def test_an_incident_is_not_mailed_again_when_its_machine_gets_its_domain(server, data, sent_at):
    server.configure(data, URGENT)
    sent_at(at())
    fill(data, machine("rds01.corp.example", [100] * 20))
    assert sent_at(at(20)) == 1
    fill(data, machine("rds01.lab.example", [20] * 20))
    assert sent_at(at(21)) == 0


@pytest.mark.parametrize("live", [True, False])
def test_a_probes_incident_is_mailed_unless_its_own_timings_were_imported(
    server, data, sent_at, tmp_path, live
):
    server.configure(data, URGENT)
    sent_at(at(-1))
    failures = "".join(timing("store", at(minute), "http", "web", 20, ok=False) for minute in range(20))
    (tmp_path / "test.lp").write_text(machine("lab", [20] * 20) + "\n" + ("" if live else failures))
    run("import", tmp_path / "test.lp", "--data", data)
    if live:
        fill(data, failures)
    assert (len(rows(data, "FROM incidents")), sent_at(at(20))) == (1, live)


def test_a_standing_warning_is_mailed_each_time_that_it_turns_critical(server, data, sent_at):
    def after(cpu, start):
        fill(data, machine("rds01", cpu, at(start)))
        [incident] = rows(data, "FROM incidents")
        return incident["latest_severity"], sent_at(at(start + len(cpu)))

    server.configure(data, URGENT)
    assert after([85] * 20, 0) == ("warning", 0)
    assert after([85] * 5 + [100] * 15, 20) == ("critical", 1)
    assert after([85] * 20 + [100] * 200, 40) == ("critical", 0), (
        "the same spell, though nobody looked for hours"
    )
    assert after([85] * 40, 260) == ("warning", 0)
    assert after([100] * 11, 300) == ("critical", 1)
    assert after([85] * 37 + [100] * 11, 311) == ("critical", 1), "two spells in one hour"
