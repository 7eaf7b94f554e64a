"""When a child process counts as hung, with the default of 60 s and a look each second."""

import pytest

from vdiscope.config.settings import Server
from vdiscope.server.faults import faults
from vdiscope.server.watchdog import Usage, Watchdog


def hung_after(watchdog, cpu_share, calls_a_second):
    return next(
        second
        for second in range(1, 10_000)
        if watchdog.has_hung(1, Usage(cpu_share * second, calls_a_second * second))
    )


@pytest.mark.parametrize(
    ("cpu_share", "calls_a_second", "seconds"),
    [(0, 0, 61), (0.002, 1, 61), (1, 0, 106), (8, 0, 106), (0.5, 0, 211), (1, 50, 601)],
    ids=[
        "blocked",
        "only its threads tick",
        "spinning",
        "on 8 cores",
        "on a crowded machine",
        "merging files",
    ],
)
def test_the_time_without_a_heartbeat_depends_on_what_it_does(cpu_share, calls_a_second, seconds):
    assert hung_after(Watchdog(60), cpu_share, calls_a_second) == seconds


def test_a_long_step_gets_twice_the_time_after_it_was_ended_and_a_block_does_not():
    watchdog, times = Watchdog(60), []
    for cpu_share in (1, 1, 0, 1):
        times.append(hung_after(watchdog, cpu_share, 0))
        watchdog.beat()
    assert times == [106, 211, 61, 421]


def test_a_machine_that_was_paused_has_not_hung():
    assert not Watchdog(60).has_hung(3600, Usage())


@pytest.mark.parametrize(
    ("served_since", "noted_at", "lag", "job_seconds", "stale"),
    [
        (1, 990, 30, 30, False),
        (1, 600, 0, 30, True),
        (1, 990, 400, 30, True),
        (900, 5, 0, 30, False),
        (1, 600, 0, 600, False),
    ],
)
def test_findings_are_stale_after_five_minutes_of_serving(served_since, noted_at, lag, job_seconds, stale):
    status = {
        "jobs_served_since_seconds": served_since,
        "jobs_noted_at_seconds": noted_at,
        "job_lag_seconds": lag,
    }
    assert [each.key for each in faults(status, Server(job_seconds=job_seconds), 1000)] == ["jobs"] * stale
