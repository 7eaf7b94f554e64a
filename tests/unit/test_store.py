"""Duplicates, compaction, clean-up and the format version."""

import polars as pl
import pytest
from deltalake import DeltaTable
from hypothesis import given, settings
from hypothesis import strategies as st

import vdiscope
from faults import cpu, stored
from harness import age, at, fill, nanos, rows, run, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import DAY, HOUR, now
from vdiscope.store import table
from vdiscope.store.compaction import FAN_IN, compact
from vdiscope.store.samples import Samples

# Absent labels matter, since NULL does not equal NULL in a join.
points = st.tuples(
    st.sampled_from(["m", "m,host=a", "m,host=b,instance=i", "m,host=a,x=1"]),
    st.sampled_from([0, 1, 1000, 3600 * 10**9, 86400 * 10**9]),
    st.integers(0, 99),
)


@settings(max_examples=25)
@given(
    st.lists(st.one_of(st.just("compact"), st.lists(points, min_size=1, max_size=6)), min_size=1, max_size=7)
)
def test_no_duplicate_is_ever_visible_and_the_latest_wins(tmp_path_factory, steps):
    folder = DataFolder.at(tmp_path_factory.mktemp("data")).create()
    samples, model = Samples(folder), {}
    for number, step in enumerate(steps):
        if step == "compact":
            list(compact(samples, now(), settle=True))
        else:
            values = {(series, time): 100 * number + value for series, time, value in step}
            store_live(folder.root, "\n".join(f"{s} v={v} {nanos(at()) + t}" for (s, t), v in values.items()))
            model |= values
        assert sorted(stored(folder)["value"]) == sorted(model.values())


def test_a_busy_hour_merges_in_tiers_and_a_quiet_day_becomes_one_file(data):
    samples = Samples(DataFolder.at(data))
    for second in range(FAN_IN - 1):
        store_live(data, cpu(at(0, second), 1))
    assert list(compact(samples, now(), settle=False)) == []
    store_live(data, cpu(at(0, 0), 2))
    store_live(data, cpu(at(90), 3))
    list(compact(samples, now(), settle=False))
    assert [file.rows for file in samples.files()] == [FAN_IN - 1, 1]
    list(compact(samples, now() + HOUR, settle=False))
    assert [file.rows for file in samples.files()] == [FAN_IN]
    # Another Delta reader now sees what we see.
    assert pl.read_delta(str(samples.root))["value"].sum() == 2 + (FAN_IN - 2) + 3


def test_compaction_leaves_nothing_to_derive_again(data):
    fill(data, cpu(at(), 10))
    fill(data, cpu(at(1), 20))
    jobs, windows = Jobs(DataFolder.at(data)), []
    jobs.compact(settle=True)
    jobs.derive(progress=windows.append)
    assert (len(jobs.tables.samples.files()), windows) == (1, [])


def test_a_merge_before_the_jobs_leaves_only_the_new_period_dirty(data):
    fill(data, cpu(at(), 10))
    store_live(data, cpu(at(50), 20))
    (data / "inventory.csv").write_text("host,cpu_cores\na,4\n")
    jobs = Jobs(DataFolder.at(data))
    jobs.compact(settle=True)
    jobs.derive()
    assert rows(data, "SELECT cpu_pct, vcpus FROM host_minutes ORDER BY time") == [
        {"cpu_pct": 10, "vcpus": None},
        {"cpu_pct": 20, "vcpus": 4},
    ]


def test_a_snapshot_outlives_compaction_and_clean_up(data):
    fill(data, cpu(at(), 10))
    fill(data, cpu(at(1), 20))
    snapshot = vdiscope.connect(data)
    fill(data, cpu(at(2), 40))
    jobs = Jobs(DataFolder.at(data))
    jobs.compact(settle=True)
    jobs.tidy()
    assert snapshot.sql(
        "SELECT sum(value), (SELECT sum(cpu_pct) FROM host_minutes) FROM samples"
    ).fetchall() == [(30, 30)]


def test_the_log_is_cleaned_up_and_a_lagging_reader_catches_up(data):
    store_live(data, cpu(at(), 0))
    lagging = Samples(DataFolder.at(data))
    assert len(lagging.files()) == 1
    DeltaTable(lagging.root).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    for second in range(1, 45):
        store_live(data, cpu(at(0, second), 0))
    assert len(list((lagging.root / "_delta_log").glob("*.json"))) < 30
    assert len(lagging.files()) == 45


def test_late_data_of_any_age_is_derived(data):
    fill(data, cpu(at(), 10))
    fill(data, cpu(at() - 4000 * DAY, 30))
    assert [row["cpu_pct"] for row in rows(data, "FROM host_hours ORDER BY time")] == [30, 10]


def test_the_machine_measured_first_has_the_short_name_whenever_its_data_arrives(data):
    def hosts():
        return [row["host"] for row in rows(data, "FROM host_hours ORDER BY time")]

    fill(data, cpu(at(), 10, "app.north.example"))
    fill(data, cpu(at() + 30 * DAY, 20, "app.south.example"))
    assert hosts() == ["app", "app.south.example"]
    fill(data, cpu(at() - 20_000 * DAY, 20, "app.lost-its-clock.example"))
    assert hosts() == ["app.lost-its-clock.example", "app", "app.south.example"]
    fill(data, cpu(at() - 30 * DAY, 20, "app.west.example"))
    assert hosts()[1:] == ["app", "app.north.example", "app.south.example"]


def test_a_folder_name_may_hold_quotes_and_glob_characters(tmp_path):
    data = fill(tmp_path / "o'neil [x=1] 50%", cpu(at(), 10))
    assert rows(data, "SELECT cpu_pct, (SELECT count(*) FROM samples) AS n FROM host_minutes") == [
        {"cpu_pct": 10, "n": 1}
    ]


def test_a_newer_format_is_refused(data):
    fill(data, cpu(at(), 10))
    (data / "format-version").write_text("3\n")
    with pytest.raises(vdiscope.VdiscopeError, match=r"format 3.*Install a newer vdiscope"):
        vdiscope.connect(data)


def test_tidying_an_old_folder_deletes_only_what_nothing_needs(data, tmp_path, monkeypatch):
    monkeypatch.setitem(table._PROPERTIES, "delta.deletedFileRetentionDuration", "interval 0 seconds")
    fill(data, cpu(at(), 30, "live"))
    for name, value in (("kept", 10), ("undone", 20)):
        (tmp_path / f"{name}.lp").write_text(cpu(at(), value, name))
        run("import", tmp_path / f"{name}.lp", "--data", data)
    age(data)
    run("import", "--undo", "undone.lp", "--data", data)
    run("rebuild", "--data", data)
    assert rows(data, "SELECT file, samples FROM imports") == [{"file": "kept.lp", "samples": 1}]
    assert rows(data, "SELECT sum(cpu_pct) AS total FROM host_minutes") == [{"total": 40}]
    left = [path.suffix for path in (data / "tables" / "samples").glob("[!_]*/*")]
    assert sorted(left) == [".json", ".parquet", ".parquet"]
