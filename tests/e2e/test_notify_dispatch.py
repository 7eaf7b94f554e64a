"""From samples to messages: the jobs, the policy and the notifier, with mocks on loopback."""

import json

import pytest

from harness import at, fill, nanos, rows, run, run_json
from made_up import timing
from notify_support import Rounds, WebService, stay_on_loopback
from report_support import MailServer, counter, machine
from vdiscope.config.folder import DataFolder
from vdiscope.periods import now
from vdiscope.reports.kinds import build_report

OPS, DAY = "ops@example.com", 24 * 60
URGENT = f'[reports.urgent]\nkind = "incident"\nto = "{OPS}"\n'


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    stay_on_loopback(monkeypatch)


@pytest.fixture
def mail(tmp_path):
    server = MailServer(tmp_path).start()
    yield server
    server.stop()


@pytest.fixture
def web(tmp_path):
    service = WebService(tmp_path)
    yield service
    service.stop()


@pytest.fixture
def hooked(web, data):
    """Sets a webhook up, with any further settings, a minute before the data begins."""

    def set_up(settings=""):
        channel = web.channel(data, "webhook")
        (data / "vdiscope.toml").write_text(channel + settings)
        sent_at = Rounds(data, web.received)
        sent_at(at(-1))
        return sent_at

    return set_up


def feed(data, start=0, **cpu_by_host):
    fill(data, "\n".join(machine(host, cpu, at(start)) for host, cpu in cpu_by_host.items()))


def reasons(web, name="webhook"):
    return [each["reason"] for each in web.of(name)]


def test_an_outage_behind_a_standing_incident_is_notified(data):
    lines = [counter("rds1", at(n), "Memory", "Percent_Committed_Bytes_In_Use", 92) for n in range(330)]
    lines += [timing("rds1", at(n), "logon", "logon", 30_000, ok=False) for n in range(300, 330)]
    fill(data, "\n".join(lines))
    commit, logons = rows(data, "FROM notifications ORDER BY time")
    assert (commit["rule"], commit["reason"], commit["time"]) == ("memory_commit", "new", at(10))
    assert (logons["rule"], logons["reason"]) == ("logon_failing", "new")
    assert at(300) < logons["time"] <= at(305)


def test_a_trouble_is_mailed_once_though_it_grows_and_moves_and_so_is_its_end(mail, data):
    mail.configure(data, URGENT)
    sent_at = Rounds(data, mail.received)
    sent_at(at())
    feed(data, 5, rds01=[85] * 12)
    assert sent_at(at(17)) == 0, "a warning waits for the morning"
    feed(data, 17, rds01=[100] * 13)
    assert sent_at(at(30)) == 1
    # Late data: rds02 had it first, which changes the incident's id and the thread's.
    feed(data, 2, rds02=[100] * 28)
    assert sent_at(at(31)) == 0
    feed(data, 30, rds01=[20] * 15, rds02=[20] * 15)
    assert [sent_at(at(45)), sent_at(at(46))] == [1, 0]
    assert mail.subjects == ["Critical incident: CPU saturated on rds01", "Resolved: CPU saturated on rds01"]


def test_a_message_names_the_cause_the_culprit_and_the_people(web, data, hooked):
    sent_at, lines = hooked(), [machine("rds01", [20] * 40 + [100] * 15, users=2)]
    for minute in range(55):
        time = at(minute)
        lines += [counter("rds01", time, "Processor", "Percent_Processor_Time", 50, core) for core in "0123"]
        for number, (user, cpu) in enumerate(
            {"anna": 40 if minute < 40 else 360, "ben": 40}.items(), start=2
        ):
            session = f'session_id={number},station=RDP-Tcp#{number} user="{user}",state="active"'
            lines.append(f"vdi_session,host=rds01,{session} {nanos(time)}")
            name = f"RDP-Tcp\\ {number}"
            lines.append(
                counter("rds01", time, "Terminal Services Session", "Percent_Processor_Time", cpu, name)
            )
    fill(data, "\n".join(lines))
    assert sent_at(at(55)) == 1
    facts = dict(line.split(": ", 1) for line in web.of("webhook")[0]["text"].splitlines()[1:])
    assert facts["Cause"].startswith("CPU saturated") and facts["People"] == "anna, ben"
    assert "anna" in facts["Culprit"] and "ben" not in facts["Culprit"]


def test_recurring_trouble_is_one_line_in_the_health_report_and_a_weekly_reminder(web, data, hooked):
    sent_at = hooked()
    (data / "rules.toml").write_text("[silence]\nenabled = false\n")
    for day in (4, 5, 6):
        feed(data, day * DAY, rds01=[100] * 20 + [20] * 15)
        sent_at(at(day * DAY + 35))
    sections = {
        each.title: each
        for each in build_report(DataFolder.at(data), "health", end=at(6 * DAY + 35)).sections
    }
    assert not sections["Ended incidents"]
    (row,) = sections["Recurring trouble"].tables[0].rows
    assert (row["place"], row["pattern"]) == (
        "rds01",
        "3 times in 3 days, mostly at about 10:00, for about 20 min",
    )
    feed(data, 7 * DAY, rds01=[20] * 5)
    assert [sent_at(at(7 * DAY + 5)), sent_at(at(7 * DAY + 6))] == [1, 0]
    assert reasons(web) == ["new", "reminder"]
    assert row["pattern"] in web.of("webhook")[-1]["text"]


def test_routes_go_by_pool_severity_and_hours(web, data, hooked):
    channels = "".join(
        web.channel(data, kind, name) for kind, name in [("pagerduty", "pager"), ("webhook", "late")]
    )
    sent_at = hooked(
        channels + '[[routes]]\nto = "pager"\npools = "fin*"\n'
        '[[routes]]\nto = "webhook"\nseverity = "warning"\nrecoveries = false\n'
        '[[routes]]\nto = "late"\nhours = "mon 10:30-18:00"\n'
    )
    (data / "inventory.csv").write_text("host,pool\nfin1,Finance\nhr1,HR\nlab1,Lab\n")
    feed(data, fin1=[100] * 15, hr1=[100] * 15, lab1=[85] * 15)
    sent_at(at(15))
    feed(data, 15, fin1=[20] * 15, hr1=[100] * 15, lab1=[85] * 15)
    sent_at(at(30))
    trigger, resolve = web.of("pager")
    assert (trigger["payload"]["source"], resolve["event_action"]) == ("fin1", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"]
    assert sorted((each["source"], each["severity"], each["reason"]) for each in web.of("webhook")) == [
        ("fin1", "critical", "new"),
        ("hr1", "critical", "new"),
        ("lab1", "warning", "new"),
    ]
    assert [each["source"] for each in web.of("late")] == ["hr1"]


def test_a_mute_holds_trouble_back_until_it_ends(web, data, hooked):
    sent_at = hooked()
    window = ["--from", at(-5).isoformat(), "--cron", "0 10 * * *", "--for", "30m"]
    assert 'is called "rds*"' in run("mute", "--data", data, "--host", "rds*", *window).stderr
    feed(data, rds01=[100] * 25)
    assert (sent_at(at(25)), rows(data, "SELECT state FROM alerts")) == (0, [{"state": "muted"}])
    feed(data, 25, rds01=[100] * 10)
    assert (sent_at(at(35)), rows(data, "SELECT time FROM notifications")) == (1, [{"time": at(30)}])
    run("mute", "--data", data, "--remove", 1)
    assert now() > at(35) and run_json("mute", "--data", data) == []
    assert "either --for or --to" in run("mute", "--data", data, "--pool", "x", check=False).stderr


def test_a_silence_that_a_backlog_takes_back_is_closed(web, data, hooked):
    sent_at = hooked()
    feed(data, rds01=[20] * 10, rds02=[20] * 30)
    assert sent_at(at(30)) == 1
    feed(data, 10, rds01=[20] * 20)
    assert [sent_at(at(minute)) for minute in (31, 33, 35)] == [0, 1, 0]
    first, last = web.of("webhook")
    assert (last["reason"], last["key"], last["title"][:7]) == ("resolved", first["key"], "Closed:")


def test_nothing_is_sent_from_before_the_channel_from_a_backlog_or_from_a_file(web, data, hooked, tmp_path):
    feed(data, -30, old=[100] * 30)
    sent_at = hooked()
    feed(data, old=[100] * 180, late=[100] * 20 + [20] * 160, live=[20] * 160 + [100] * 20)
    (tmp_path / "test.lp").write_text(machine("lab", [100] * 20, at(160)))
    run("import", tmp_path / "test.lp", "--data", data)
    sent_at(at(180))
    assert [each["source"] for each in web.of("webhook")] == ["live"]


@pytest.mark.parametrize("live", [True, False])
def test_a_probes_trouble_is_sent_unless_its_own_timings_were_imported(data, hooked, tmp_path, live):
    sent_at = hooked()
    failures = "".join(timing("store", at(minute), "http", "web", 20, ok=False) for minute in range(20))
    (tmp_path / "test.lp").write_text(machine("lab", [20] * 20) + "\n" + ("" if live else failures))
    run("import", tmp_path / "test.lp", "--data", data)
    if live:
        fill(data, failures)
    assert sent_at(at(20)) == live


def test_a_corrected_address_gets_the_mail_that_was_refused(mail, data):
    mail.configure(data, URGENT.replace(OPS, "typo@example.com"))
    mail.answers["typo@example.com"] = "550 No such user"
    sent_at = Rounds(data, mail.received)
    sent_at(at())
    feed(data, rds01=[100] * 20)
    assert sent_at(at(20)) == 0
    mail.configure(data, URGENT)
    assert [sent_at(at(25)), sent_at(at(26))] == [1, 0]
    assert [recipients for recipients, _ in mail.received] == [[OPS]]


def test_an_outbox_of_format_1_is_delivered_and_repeats_nothing(mail, data):
    mail.configure(data, URGENT)
    DataFolder.at(data).create()
    times = {minute: at(minute).isoformat() for minute in (-1, 0, 20)}
    letter = {
        "report": "urgent",
        "recipients": [OPS],
        "addressed": [OPS],
        "message": "Subject: Waiting\r\n\r\n",
    }
    letter |= {"queued_at": times[20], "unread_from": None, "failures": 1, "retry_at": times[20]}
    told = {'["cpu_high", "rds01", null]': [[times[0], times[20]]]}
    progress = {"schedule": "incident", "since": times[-1], "last_run": None, "told": told}
    (data / "state" / "outbox.json").write_text(
        json.dumps({"reports": {"urgent": progress}, "letters": [letter]})
    )
    sent_at = Rounds(data, mail.received)
    # After an upgrade, it can be minutes until the tables are worked out again.
    assert [sent_at(at(50)), sent_at(at(55))] == [1, 0]
    feed(data, rds01=[100] * 60, web01=[20] * 40 + [100] * 20)
    assert [sent_at(at(60)), sent_at(at(63))] == [1, 0]
    assert mail.subjects == ["Waiting", "Critical incident: CPU saturated on web01"]
