"""Imports and rebuilds that are interrupted or have company, and agents whose clocks are wrong."""

import itertools
import threading
from datetime import UTC, datetime

import pytest

from faults import cpu
from harness import Served, at, derive, fill, rows, run
from test_importing import perfmon
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.ledger import Ledger
from vdiscope.ingest.importing import import_file, undo_import
from vdiscope.periods import DAY, MINUTE, floor, now
from vdiscope.store.imports import ImportOptions
from vdiscope.store.samples import Samples
from vdiscope.store.table import Table

QUICK = "[server]\nflush_seconds = 0.1\njob_seconds = 0.1\n"
COUNTS = "SELECT (SELECT count(*) FROM samples) AS samples, count(*) AS minutes FROM host_minutes"


def ctrl_c(*_):
    raise KeyboardInterrupt


def test_import_and_rebuild_work_beside_a_running_server(data, tmp_path):
    DataFolder.at(data).create().config_file.write_text(QUICK)
    stop, statuses = threading.Event(), []

    def send(server):
        while not stop.wait(0.3):
            statuses.append(server.write(cpu(at(len(statuses)), 1)).status)

    with Served(data, "--only", "collector", "--only", "jobs") as server:
        sender = threading.Thread(target=send, args=[server], daemon=True)
        sender.start()
        run("import", "--data", data, perfmon(tmp_path / "log.csv"))
        run("rebuild", "--data", data)
        stop.set()
        sender.join()
    assert (set(statuses), "Traceback" in "".join(server.log)) == ({204}, False)
    assert rows(data, COUNTS) == [{"samples": len(statuses) + 12 * 5, "minutes": len(statuses) + 12}]


@pytest.mark.parametrize("commits", range(3))
def test_ctrl_c_in_an_import_and_then_the_same_command(data, tmp_path, monkeypatch, commits):
    folder, path = DataFolder.at(data).create(), perfmon(tmp_path / "log.csv")
    commit, count = Table.commit, itertools.count()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            Table, "commit", lambda *a, **k: ctrl_c() if next(count) == commits else commit(*a, **k)
        )
        import_file(folder, path, ImportOptions())
        derive(data)
    import_file(folder, path, ImportOptions())
    derive(data)
    assert rows(data, f"{COUNTS}, incidents") == [{"samples": 12 * 5, "minutes": 12}]


def test_an_import_that_is_interrupted_and_undone_leaves_no_figures(data, tmp_path):
    folder, path = DataFolder.at(data).create(), perfmon(tmp_path / "log.csv")
    import_file(folder, path, ImportOptions())
    with pytest.raises(KeyboardInterrupt):
        derive(data, progress=ctrl_c)
    undo_import(folder, path)
    derive(data)
    assert rows(data, COUNTS) == [{"samples": 0, "minutes": 0}]


def test_an_interrupted_rebuild_is_finished_by_the_next_run(data):
    fill(data, cpu(at(), 1))
    (data / "inventory.csv").write_text("host,pool\na,office\n")
    with pytest.raises(KeyboardInterrupt):
        derive(data, everything=True, progress=ctrl_c)
    derive(data)
    assert rows(data, "SELECT pool FROM host_hours") == [{"pool": "office"}]


@pytest.mark.parametrize("step", ["save", "commit"])
def test_retention_that_stops_after_any_step_keeps_the_figures(data, monkeypatch, step):
    fill(data, cpu(now() - 9 * DAY, 10))
    (data / "vdiscope.toml").write_text("[retention]\nraw_days = 1\n")
    jobs, owner = Jobs(DataFolder.at(data)), {"save": Ledger, "commit": Table}[step]
    whole = getattr(owner, step)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, lambda *a, **k: ctrl_c(whole(*a, **k)))
        jobs.tidy()
    jobs.derive()
    jobs.tidy()
    assert rows(data, COUNTS) == [{"samples": 0, "minutes": 1}]


def test_a_file_from_before_the_retention_is_refused_and_changes_no_frozen_figure(data, tmp_path):
    folder = DataFolder.at(data).create()
    folder.config_file.write_text("[retention]\nraw_days = 1\n")
    Jobs(folder).tidy()
    (tmp_path / "old.lp").write_text(cpu(now() - 9 * DAY, 1))
    done = run("import", "--data", data, tmp_path / "old.lp", check=False)
    assert (done.returncode, "where the raw retention ends" in done.stderr) == (1, True)
    assert rows(data, COUNTS) == [{"samples": 0, "minutes": 0}]


def test_a_clock_that_jumps_about_hides_no_finding_and_spreads_no_other_file(data):
    start = floor(now(), MINUTE) - 30 * MINUTE
    # So many days in one log segment give files of 24 days each.
    wild = [datetime(year, 1, 1, tzinfo=UTC) + day * DAY for year in (1970, 2099) for day in range(100)]
    earlier = floor(start, 24 * DAY) - 24 * DAY
    fill(data, cpu(earlier, 5, "earlier"))
    (data / "vdiscope.toml").write_text(QUICK)
    with Served(data, "--only", "collector", "--only", "jobs") as server:
        lines = [cpu(time, 1, "wild") for time in (*wild, earlier, earlier + 20 * DAY)]
        lines += [cpu(start + minute * MINUTE, 99, "right") for minute in range(30)]
        assert server.write("\n".join(lines)).status == 204
    assert rows(data, "SELECT rule, ended_at FROM findings WHERE host = 'right'") == [
        {"rule": "cpu_high", "ended_at": None}
    ]
    # A stop has a time limit, and leaves the rest of a backlog for the next start.
    derive(data)
    assert rows(data, COUNTS) == [{"samples": len(lines) + 1, "minutes": len(lines) + 1}]
    starting = [
        file.period.end - earlier
        for file in Samples(DataFolder.at(data)).files()
        if file.period.start == earlier
    ]
    assert [span.days for span in starting] == [0, 20]
