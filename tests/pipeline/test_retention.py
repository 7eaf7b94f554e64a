"""Deleting old data changes nothing that is kept."""

from datetime import timedelta

import pytest

from faults import cpu
from harness import derive, fill, nanos, rows, run, store_live
from made_up import windows
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import DAY, HOUR, MINUTE, floor, now


def days_ago(days):
    return floor(now(), DAY) - days * DAY


def minutes(start, count, step=1):
    return [start + minute * MINUTE for minute in range(0, count, step)]


def retain(data, **days):
    """Sets the retention, applies it, and runs the cycle after that."""
    settings = "".join(f"{name}_days = {count}\n" for name, count in days.items())
    (data / "vdiscope.toml").write_text(f"[retention]\n{settings}")
    jobs = Jobs(DataFolder.at(data))
    jobs.tidy()
    jobs.derive()


def test_nothing_is_deleted_without_a_retention(data):
    fill(data, cpu(days_ago(4000), 30))
    run("rebuild", "--data", data)
    assert rows(data, "SELECT count(*) AS n FROM samples") == [{"n": 1}]


def test_derived_history_outlives_raw_and_is_frozen(data):
    ancient, old, recent = map(days_ago, (100, 20, 2))
    store_live(data, "\n".join([cpu(ancient, 5), cpu(old, 10), cpu(recent, 20)]))
    retain(data, raw=7, derived=50)
    assert [row["value"] for row in rows(data, "FROM samples")] == [20]
    fill(data, cpu(old + timedelta(seconds=5), 90))
    run("rebuild", "--data", data)
    for view in ("host_minutes", "host_hours"):
        assert [row["cpu_pct"] for row in rows(data, f"FROM {view} ORDER BY time")] == [10, 20]


def test_only_the_time_of_deleted_samples_is_frozen(data, tmp_path):
    store_live(data, "\n".join([cpu(days_ago(30), 5), cpu(days_ago(1), 20)]))
    retain(data, raw=3)
    retain(data, raw=20)
    (tmp_path / "old.lp").write_text(cpu(days_ago(10), 10))
    run("import", tmp_path / "old.lp", "--data", data)
    assert [row["cpu_pct"] for row in rows(data, "FROM host_minutes ORDER BY time")] == [5, 10, 20]


def test_deleting_samples_derives_no_kept_minute_again(data):
    lines = [cpu(time, 10) for time in minutes(days_ago(3) - HOUR, 180)]
    fill(data, "\n".join(lines), "host,pool\na,old\n")
    (data / "inventory.csv").write_text("host,pool\na,new\n")
    retain(data, raw=3)
    assert rows(data, "SELECT pool, count(*) AS n FROM host_minutes GROUP BY 1") == [
        {"pool": "old", "n": 180}
    ]


def test_a_timing_that_began_in_deleted_samples_keeps_its_length(data):
    events = {19001: days_ago(3) - timedelta(seconds=20), 19002: days_ago(3) + timedelta(seconds=20)}
    line = 'win_eventlog,host=a,Source=Microsoft-AppV-Client,EventID={} Message="x" {}'
    fill(data, "\n".join(line.format(event, nanos(time)) for event, time in events.items()))
    retain(data, raw=3)
    derive(data, everything=True)
    assert rows(data, "SELECT ms FROM timings") == [{"ms": 40_000}]


def test_a_kept_finding_outlives_the_hours_that_it_was_held_against(data):
    lines = [
        windows(host, time, users=20, cpu=60 if day == 3 and 8 <= time.hour < 20 else 40)
        for day in range(9, 0, -1)
        for time in minutes(days_ago(day), 1440, 10)
        for host in ("rds1", "rds2")
    ]
    fill(data, "".join(lines))
    retain(data, raw=4, derived=4)
    derive(data, everything=True)
    assert rows(data, "SELECT min(time) AS first FROM host_hours") == [{"first": days_ago(4)}]
    found = rows(data, "SELECT rule, started_at FROM findings")
    assert found == [{"rule": "cpu_above_usual", "started_at": days_ago(3) + 8 * HOUR}]


def test_an_incident_that_outlasts_the_retention_stays_whole_and_brings_no_other_back(data):
    lines = [cpu(time, 99 if time < days_ago(5) else 85) for time in minutes(days_ago(6), 5 * 1440, 10)]
    # Its agent falls silent for longer than the retention, too.
    lines += [cpu(time, 10, "lost") for time in minutes(days_ago(5), 30)]
    lines += [cpu(time, 90 if time.hour == 9 else 10, "brief") for time in minutes(days_ago(6), 5 * 1440, 5)]
    fill(data, "\n".join(lines))
    kept = f"FROM incidents WHERE last_seen_at >= '{days_ago(2)}' ORDER BY started_at"
    before = rows(data, kept)
    assert [(row["host"], row["rule"], row["severity"]) for row in before] == [
        ("a", "cpu_high", "critical"),
        ("lost", "silence", "warning"),
        ("brief", "cpu_high", "warning"),
    ]
    retain(data, raw=2, derived=2)
    derive(data, everything=True)
    assert rows(data, "FROM incidents ORDER BY started_at") == before


@pytest.mark.parametrize(("age", "warned"), [(3, True), (2, False)])
def test_undoing_an_import_says_if_frozen_figures_stay(data, tmp_path, age, warned):
    (tmp_path / "wrong.lp").write_text("\n".join(cpu(time, 9) for time in minutes(days_ago(age) - HOUR, 180)))
    run("import", tmp_path / "wrong.lp", "--data", data)
    retain(data, raw=3)
    assert ("stay, since" in run("import", "--undo", "wrong.lp", "--data", data).stderr) == warned
    assert rows(data, "SELECT count(*) AS n FROM host_minutes") == [{"n": 120 * warned}]
