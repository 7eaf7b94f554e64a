"""The notification policy, on made-up alerts. Times are in minutes from a Monday, 10:00 UTC."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import T0, at
from vdiscope.config.notify import Route
from vdiscope.detect.alerts import Alert, Rank
from vdiscope.detect.notifications import decide, reminders
from vdiscope.periods import HOUR, MINUTE, Period, time_zone
from vdiscope.reports.clock import Clock
from vdiscope.reports.recurring import pattern
from vdiscope.store.mutes import Mute

DAY, BERLIN = 24 * 60, time_zone("Europe/Berlin")
RULES = {
    "cpu": ("cpu", Rank.CRITICAL),
    "commit": ("memory", Rank.CRITICAL),
    "cache_filling": ("cache", Rank.FORECAST),
    "cache_full": ("cache", Rank.CRITICAL),
    "typing": ("experience", Rank.FELT),
    "logon_slow": ("logon", Rank.FELT),
    "logon_failing": ("logon", Rank.OUTAGE),
}


def alert(rule, start, end=None, host="rds1", incident=None, warning=False, **changes):
    """It is found 10 minutes after its start, and known to be over 10 minutes after its end."""
    resource, rank = RULES[rule]
    made = Alert(
        *(incident or "one", rule, rule, resource, host, "pool", None, "esx1"),
        rank=Rank.WARNING if warning else rank,
        felt=rank >= Rank.FELT,
        has_users=True,
        started_at=at(start),
        time=at(start + 10),
        last_seen_at=at(end or start + 1000),
        over_at=end and at(end + 10),
        cleared=bool(end),
    )
    return replace(made, **changes)


def told(*alerts, mutes=(), warnings=False):
    _, found = decide(alerts, [], mutes, warnings=warnings)
    return sorted(
        ((each.time - T0) // MINUTE, each.reason, each.lead.rule)
        for each in found
        if warnings or each.lead.severity == "critical"
    )


def nightly(days, rule="cpu", **changes):
    return [alert(rule, day * DAY, day * DAY + 30, incident=f"{day}", **changes) for day in days]


def test_a_new_kind_is_notified_whatever_is_open():
    assert told(alert("commit", 0), alert("cpu", 200, 250), alert("logon_failing", 300)) == [
        (10, "new", "commit"),
        (210, "new", "cpu"),
        (260, "resolved", "cpu"),
        (310, "new", "logon_failing"),
    ]


def test_what_begins_together_is_one_message_and_one_recovery():
    alerts = [
        alert("cpu", 0, 60),
        alert("typing", 3, 70),
        *(alert("cpu", n, 60, f"rds{n}") for n in range(2, 9)),
    ]
    assert told(*alerts) == [(10, "new", "cpu"), (80, "resolved", "cpu")]


def test_an_outage_is_never_folded_into_an_earlier_message():
    assert told(alert("cpu", 0), alert("logon_failing", 3)) == [
        (10, "new", "cpu"),
        (13, "new", "logon_failing"),
    ]


def test_worse_is_notified_once():
    assert told(alert("cpu", 0), alert("typing", 40), alert("logon_slow", 90))[1:] == [
        (50, "worse", "typing")
    ]
    assert told(alert("cache_filling", 0), alert("cache_full", 90))[1:] == [(100, "worse", "cache_full")]


def test_a_warning_that_turns_critical_is_worse_only_for_those_who_heard_of_it():
    alerts = [alert("cpu", 0, warning=True), alert("cpu", 5)]
    assert told(*alerts) == [(15, "new", "cpu")]
    assert told(*alerts, warnings=True) == [(10, "new", "cpu"), (15, "worse", "cpu")]


def test_three_times_as_wide_is_notified():
    spreading = [alert("cpu", 20 * n, host=f"rds{n}") for n in range(10)]
    # The third machine begins at 40, and the ninth at 160.
    assert told(*spreading) == [(10, "new", "cpu"), (50, "wider", "cpu"), (170, "wider", "cpu")]


def test_recurring_trouble_is_notified_once_and_again_after_fifteen_quiet_days():
    assert [time for time, reason, _ in told(*nightly([0, 1, 2, 9, 23, 39])) if reason == "new"] == [
        10,
        39 * DAY + 10,
    ]


@pytest.mark.parametrize("warning", [False, True])
def test_recurring_trouble_is_notified_each_time_that_users_feel_it(warning):
    felt = nightly([2, 3], "typing", warning=warning)
    assert [time // DAY for time, reason, _ in told(*nightly(range(5)), *felt) if reason != "resolved"] == [
        0,
        2,
        3,
    ]


def test_recurring_trouble_is_worse_once_it_has_lasted_three_times_as_long():
    assert told(*nightly([0, 1]), alert("cpu", 2 * DAY))[2:] == [(2 * DAY + 3 * 30, "worse", "cpu")]


def test_a_night_job_is_news_when_it_first_meets_users():
    alerts = [*nightly([0, 1], has_users=False), *nightly([2, 3])]
    assert [time // DAY for time, reason, _ in told(*alerts) if reason == "new"] == [0, 2]


def test_known_trouble_does_not_hide_a_quiet_machines():
    assert told(*nightly([0, 1]), alert("cpu", DAY + 5, host="rds2", incident="1"))[-1] == (
        DAY + 15,
        "new",
        "cpu",
    )


def test_known_troubles_that_come_all_at_once_are_wider():
    apart = [alert("cpu", 100 * n, 100 * n + 30, f"rds{n}", f"apart{n}") for n in range(3)]
    at_once = [alert("cpu", DAY + 20 * n, DAY + 80, f"rds{n}") for n in range(3)]
    assert told(*apart, *at_once)[6:] == [(DAY + 50, "wider", "cpu"), (DAY + 90, "resolved", "cpu")]


def test_desktops_wake_someone_only_in_numbers_or_with_their_hypervisor():
    def desktop(rule, number):
        return alert(rule, 5 * number, host=f"vd{number}", person=f"vd{number}")

    assert told(desktop("cpu", 0), desktop("typing", 0), desktop("cpu", 1)) == []
    assert told(*(desktop("cpu", number) for number in range(3))) == [(20, "new", "cpu")]
    hypervisor = alert("cpu", 0, host="esx1", warning=True)
    assert told(hypervisor, desktop("typing", 1)) == [(15, "new", "typing")]


@pytest.mark.parametrize("where", [{}, {"hosts": ["RDS*"]}, {"hosts": ["esx1"]}, {"pools": ["Pool"]}])
def test_a_mute_holds_back_only_what_ends_within_it(where):
    mutes = [Mute(number=1, start=at(0), end=at(60), **where)]
    assert told(alert("cpu", 0, 50), mutes=mutes) == []
    assert told(alert("cpu", 0), mutes=mutes) == [(60, "new", "cpu")]


def test_a_mute_of_another_machine_holds_nothing_back():
    mutes = [Mute(number=1, start=at(0), end=at(60), hosts=["rds10"], pools=["other"])]
    assert told(alert("cpu", 0), mutes=mutes) == [(10, "new", "cpu")]


def test_muted_trouble_is_news_when_it_first_comes_outside_its_window():
    mutes = [Mute(number=1, start=at(0), cron="0 11 * * *", length=HOUR, timezone="Europe/Berlin")]
    late = alert("cpu", 3 * DAY + 120, incident="late")
    assert told(*nightly(range(3)), late, mutes=mutes) == [(3 * DAY + 130, "new", "cpu")]


def test_a_scheduled_mute_follows_the_clocks():
    mute = Mute(number=1, start=at(0), cron="30 23 * * sat", length=4 * HOUR, timezone="Europe/Berlin")
    # Berlin is 1 hour ahead of UTC until 29 March, and then 2.
    for inside, end in [("03-22T01:00", "03-22T02:30"), ("04-05T01:00", "04-05T01:30")]:
        assert mute.holds_until(datetime.fromisoformat(f"2026-{inside}Z")) == datetime.fromisoformat(
            f"2026-{end}Z"
        )
    assert mute.holds_until(datetime(2026, 3, 23, 1, tzinfo=UTC)) is None


def test_each_monday_reminds_of_what_recurs_or_stands():
    once = alert("cpu", DAY, DAY + 30, "rds3", "once")
    alerts, _ = decide([*nightly(range(9)), alert("commit", 0, host="rds2"), once], [], [], warnings=False)
    found = reminders(alerts, Period(at(0), at(22 * DAY)), [], BERLIN)
    assert sorted((f"{each.time:%d %H:%M}", each.lead.host) for each in found) == [
        *[("09 08:00", "rds1"), ("09 08:00", "rds2")],
        *[("16 08:00", "rds1"), ("16 08:00", "rds2")],
        ("23 08:00", "rds2"),
    ]


@given(st.integers(0, 10**6))
def test_neither_order_nor_settling_nor_the_future_changes_the_result(seed):
    chance = random.Random(seed)
    alerts = [
        alert(
            rule, start := day * DAY + chance.randrange(90), start + 40, host, f"{day}", chance.random() < 0.3
        )
        for day in range(4)
        for host in ("rds1", "rds2", "rds3")
        for rule in chance.sample(sorted(RULES), chance.randrange(3))
    ]
    _, whole = decide(alerts, [], [], warnings=True)
    chance.shuffle(alerts)
    settled, early = decide([each for each in alerts if each.incident_id < "2"], [], [], warnings=True)
    _, late = decide([each for each in alerts if each.incident_id >= "2"], settled, [], warnings=True)
    assert set(whole) == {*early, *late}
    opened = {each.thread_id for each in whole if each.reason != "resolved"}
    assert sorted(opened) == sorted(each.thread_id for each in whole if each.reason == "resolved")


@pytest.mark.parametrize(
    ("hours", "open_at", "closed_at"),
    [
        ("mon-fri 08:00-18:00", ["02T08:00", "06T17:59"], ["02T07:59", "06T18:00", "07T12:00"]),
        ("sun 22:00-6:00", ["08T22:00", "02T05:59"], ["08T05:00", "02T22:00"]),
        (["Sat-Sun", "18:00-08:00"], ["07T12:00", "03T03:00"], ["03T12:00"]),
    ],
)
def test_a_routes_hours(hours, open_at, closed_at):
    route = Route(to="ops", hours=hours)
    found = [route.is_open(datetime.fromisoformat(f"2026-03-{each}")) for each in open_at + closed_at]
    assert found == [True] * len(open_at) + [False] * len(closed_at)


@pytest.mark.parametrize(
    ("starts", "words"),
    [
        (
            [day * DAY + 780 + late for day, late in enumerate([-5, 0, 10])],
            "3 times in 4 days, mostly at about 00:00",
        ),
        ([0, 7 * DAY, 14 * DAY], "3 times in 15 days, mostly on Mondays at about 11:00"),
        ([0, 300, 600], "3 times in 1 day"),
    ],
)
def test_the_pattern_of_recurring_trouble(starts, words):
    times = [Period(at(start), at(start + 40)) for start in starts]
    assert pattern(times, Clock(BERLIN)) == f"{words}, for about 40 min"
