"""Long work goes in slices, newest first, and live data does not wait for it."""

from dataclasses import replace

from harness import at, fill, rows, store_live
from made_up import windows
from vdiscope.config.folder import DataFolder
from vdiscope.engine import batching, cycle
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.derive import Deriver
from vdiscope.engine.ledger import Ledger
from vdiscope.periods import DAY, MINUTE, Period, floor, now, without

FOUND = "SELECT host FROM findings WHERE rule = 'cpu_high'"


def overloaded_until_now():
    return "".join(windows("live", floor(now(), MINUTE) - back * MINUTE, cpu=99) for back in range(15))


def days_of(values):
    return "".join(
        windows("a", at(minute) + day * DAY, cpu=cpu) for day, cpu in enumerate(values) for minute in range(4)
    )


def test_a_rebuild_goes_newest_first_and_lets_live_data_pass(data, monkeypatch):
    fill(data, days_of([10, 20, 30]))
    (data / "inventory.csv").write_text("host,cpu_cores\na,4\n")
    monkeypatch.setattr(batching, "LONGEST_WINDOW", DAY)
    jobs, seen = Jobs(DataFolder.at(data)), []
    assert jobs.derive(everything=True, seconds=0)
    while len(seen) < 1 or not seen[-1]:
        jobs.derive(seconds=1e-9)
        seen.append(
            [
                row["cpu_pct"]
                for row in rows(data, "SELECT DISTINCT cpu_pct FROM host_minutes WHERE vcpus = 4")
            ]
        )
    assert seen[-1] == [30]
    store_live(data, overloaded_until_now())
    assert jobs.derive(seconds=0)
    assert rows(data, FOUND) == [{"host": "live"}]
    assert not jobs.derive()
    assert rows(data, "SELECT count(*) AS hours FROM host_hours WHERE vcpus = 4") == [{"hours": 3}]


def test_a_command_that_rebuilds_takes_in_live_data_itself(data, monkeypatch):
    fill(data, days_of([10]))
    monkeypatch.setattr(cycle, "_SHORTEST_CYCLE_SECONDS", 0)
    monkeypatch.setattr(cycle, "_PAUSE_SECONDS", 0)
    (data / "vdiscope.toml").write_text("[server]\njob_seconds = 0.001\n")
    found = []

    def after_a_slice(share):
        found.append(rows(data, FOUND))
        if len(found) == 1:
            store_live(data, overloaded_until_now())

    Jobs(DataFolder.at(data)).derive(everything=True, progress=after_a_slice)
    assert found[:2] == [[], [{"host": "live"}]]


def test_samples_scattered_over_years_are_put_off_and_change_no_day_between(data):
    scattered = "".join(windows("wild", at() - 50 * day * DAY, cpu=1) for day in range(1, 100))
    store_live(data, scattered + overloaded_until_now())
    assert Jobs(DataFolder.at(data)).derive(seconds=0)
    assert rows(data, FOUND) == [{"host": "live"}]
    [backlog] = Ledger.load(DataFolder.at(data)).backlogs
    assert {period.end - period.start for period in backlog.periods["host_minutes"]} == {MINUTE}


def test_a_job_of_a_later_version_makes_its_rows_again(data):
    fill(data, days_of([10, 20]))
    jobs = Jobs(DataFolder.at(data))
    jobs.tables.jobs = [
        replace(job, version=job.version + 100 * (job.name == "host_hours")) for job in jobs.tables.jobs
    ]
    jobs.derive()
    for table, again in {"host_hours": True, "host_minutes": False}.items():
        assert rows(data, f"SELECT DISTINCT logic > 100 AS again FROM stored.{table}") == [{"again": again}]


def test_a_day_that_was_done_first_looks_back_on_one_that_ends_before_midnight(data, monkeypatch):
    monkeypatch.setattr(batching, "LONGEST_WINDOW", DAY)
    midnight = floor(at(), DAY)
    for minutes in ([-12, -7, -2], [3, 8]):
        store_live(data, "".join(windows("a", midnight + each * MINUTE, cpu=10) for each in minutes))
    jobs = Jobs(DataFolder.at(data))
    monkeypatch.setattr(Deriver, "_at_once", lambda deriver, dirty: [])
    jobs.derive()
    seconds = rows(data, "SELECT seconds FROM stored.host_minutes ORDER BY time")
    assert [row["seconds"] for row in seconds[1:]] == [300] * 4


def test_sparse_samples_are_done_in_steps_that_give_the_same_rows(tmp_path, monkeypatch):
    lines = "".join(windows(host, at(-700 + 5 * step), cpu=step) for host in "ab" for step in range(40))
    whole = fill(tmp_path / "whole", lines)
    monkeypatch.setattr(batching, "_WIDE_ROWS_AT_ONCE", 100)
    stepped = fill(tmp_path / "stepped", lines)
    query = "SELECT time, host, cpu_pct, seconds FROM stored.host_minutes ORDER BY ALL"
    assert len(rows(whole, query)) == 80 and rows(stepped, query) == rows(whole, query)


def test_a_day_that_starts_quietly_is_not_begun_again_and_again(data, monkeypatch):
    # The day before is still owed when the quiet hours are done, and they are too few to keep the two apart.
    minutes = [-700, 0, *range(600, 640)]
    store_live(data, "".join(windows("a", at(minute), cpu=5) for minute in minutes[:2]))
    store_live(data, "".join(windows("a", at(minute), cpu=5) for minute in minutes[2:]))
    monkeypatch.setattr(batching, "_RAW_ROWS_AT_ONCE", 10)
    jobs = Jobs(DataFolder.at(data))
    batcher = batching.Batcher(
        jobs.tables, next(job for job in jobs.tables.jobs if job.name == "host_minutes")
    )
    left = [Period(at(-700), at(640))]
    while left:
        window = batcher.next_window(left)
        assert window.within(left)
        left = without(left, [window])
