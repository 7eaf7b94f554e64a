"""Files that are torn, damaged or gone."""

import shutil
import threading

import pytest
from deltalake import DeltaTable

from faults import cpu
from harness import Served, at, derive, fill, rows, run, store_live, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, HOUR, floor, now
from vdiscope.store.backup import back_up
from vdiscope.store.damage import losses
from vdiscope.store.samples import Samples


def flip(path):
    """A bit in the first page of times, which leaves the size and the footer as they are."""
    content = bytearray(path.read_bytes())
    content[40] ^= 1
    path.write_bytes(content)


HARMS = {
    "gone": lambda path: path.unlink(),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "flipped": flip,
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """Two days in a file each, which read 10 and 20 for three minutes."""
    lines = [cpu(at(minute) + day * DAY, 10 + 10 * day) for day in range(2) for minute in range(3)]
    return fill(tmp_path_factory.mktemp("sound") / "data", "\n".join(lines))


@pytest.fixture
def jobs(sound, data):
    return Jobs(DataFolder.at(shutil.copytree(sound, data)))


def first_file(table):
    return table.root / table.files()[0].path


def figures(data, view="host_minutes"):
    return [row["cpu_pct"] for row in rows(data, f"FROM {view} ORDER BY time, host")]


def values(data):
    return [row["value"] for row in rows(data, "FROM samples ORDER BY time")]


@pytest.mark.parametrize("harm", HARMS)
def test_damaged_samples_are_set_aside_and_named_and_their_figures_outlive_a_rebuild(
    jobs, data, harm, caplog
):
    HARMS[harm](first_file(jobs.tables.samples))
    jobs.derive(everything=True)
    assert "rows from 2026-03-02 10:00:00 to 2026-03-02 10:02:00 UTC" in caplog.text
    assert len(list(jobs.folder.damaged.glob("*.parquet"))) == (harm != "gone")
    assert values(data) == [20] * 3
    assert (figures(data), figures(data, "host_hours")) == ([10] * 3 + [20] * 3, [10, 20])


def test_late_data_in_a_lost_period_adds_figures_and_spoils_none(jobs, data):
    flip(first_file(jobs.tables.samples))
    fill(data, f"{cpu(at(1, 30), 90)}\n{cpu(at(1), 50, 'b')}")
    assert figures(data)[:4] == [10, 10, 50, 10]


def test_compaction_goes_on_without_a_damaged_file(jobs, data):
    flip(first_file(jobs.tables.samples))
    for minute in (30, 31):
        store_live(data, cpu(at(minute), 15))
    jobs.compact(settle=True)
    assert [file.rows for file in jobs.tables.samples.files()] == [2, 3]


def test_a_reader_serves_the_rest_and_doctor_names_the_period(jobs, data):
    first_file(jobs.tables.samples).unlink()
    assert values(data) == [20] * 3
    assert "2026-03-02 10:02:00" in run("doctor", "--data", data, "--format", "csv", check=False).stdout


def test_a_server_finds_damage_that_no_job_reads(jobs, data):
    flip(first_file(jobs.tables.samples))
    jobs.folder.config_file.write_text("[server]\njob_seconds = 0.1\n")
    with Served(data, "--only", "jobs"):
        wait_for(lambda: losses(jobs.folder))
    assert values(data) == [20] * 3


def test_a_copy_from_a_backup_is_taken_in_again(jobs, data, sound):
    path = first_file(jobs.tables.samples)
    flip(path)
    jobs.derive(everything=True)
    shutil.copy(sound / path.relative_to(data), path)
    jobs.derive()
    assert (values(data), list(jobs.folder.damaged.iterdir())) == ([10] * 3 + [20] * 3, [])


@pytest.mark.parametrize("name", ["host_minutes", "host_hours"])
def test_a_damaged_derived_file_is_worked_out_again(jobs, data, name):
    HARMS["zeroed"](first_file(jobs.tables[name]))
    jobs.scrub(0)
    jobs.derive()
    assert (figures(data), figures(data, "host_hours")) == ([10] * 3 + [20] * 3, [10, 20])


@pytest.mark.parametrize("harm", ["gone", "cut", "zeroed"])
def test_an_import_without_its_note_is_served_and_backed_up_and_can_be_imported_again(data, tmp_path, harm):
    path = tmp_path / "load.lp"
    path.write_text(cpu(at(0), 40))
    run("import", path, "--data", data, "--users", "8")
    HARMS[harm](next(data.glob("tables/samples/*/_import.json")))
    assert rows(data, "SELECT file, samples FROM imports") == [{"file": None, "samples": 1}]
    assert "import the file again" in run("doctor", "--data", data, "--format", "csv", check=False).stdout
    back_up(DataFolder.at(data), tmp_path / "backup")
    assert values(tmp_path / "backup") == [40]
    assert "replaced" in run("import", path, "--data", data, "--users", "8").stdout
    assert rows(data, "SELECT file, samples FROM imports") == [{"file": "load.lp", "samples": 1}]
    assert rows(data, "SELECT cpu_pct_per_user FROM host_minutes") == [{"cpu_pct_per_user": 5}]


@pytest.mark.parametrize("harm", ["gone", "cut"])
def test_without_its_ledger_a_folder_still_knows_what_is_frozen(data, harm):
    old, recent = (floor(now(), DAY) - days * DAY for days in (20, 2))
    store_live(data, f"{cpu(old, 10)}\n{cpu(recent, 20)}")
    (data / "vdiscope.toml").write_text("[retention]\nraw_days = 7\n")
    Jobs(DataFolder.at(data)).tidy()
    HARMS[harm](data / "state" / "ledger.json")
    fill(data, f"{cpu(old, 90)}\n{cpu(recent + HOUR, 30)}")
    assert figures(data) == [10, 20, 30]


def test_a_commit_that_is_cut_anywhere_counts_for_nothing(data):
    store_live(data, cpu(at(), 1))
    store_live(data, f"{cpu(at(1), 2)}\n{cpu(at() + DAY, 2)}")
    commit = data / "tables/samples/_delta_log/00000000000000000002.json"
    whole = commit.read_bytes()
    ends = [place + after for place, byte in enumerate(whole) if byte == ord("\n") for after in (0, 1, 2)]
    for torn in (b"", bytes(len(whole)), whole[:-1], *(whole[:end] for end in ends)):
        commit.write_bytes(torn)
        assert len(Samples(DataFolder.at(data)).files()) == 1


def short_lived_log(data):
    store_live(data, cpu(at(), 1))
    samples = Samples(DataFolder.at(data))
    DeltaTable(samples.root).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    return samples


def test_the_checkpoint_before_stands_in_for_a_damaged_one(data):
    samples = short_lived_log(data)
    for number in range(1, 41):
        samples.commit([], batch=("writer", number))
    assert not (samples.root / "_delta_log" / f"{1:020}.json").exists()
    HARMS["cut"](samples.root / "_delta_log" / f"{40:020}.checkpoint.parquet")
    again = Samples(samples.folder)
    assert (len(again.files()), again.last_batch("writer")) == (1, 40)


def test_a_log_that_cannot_be_mended_is_named_and_is_not_an_empty_table(jobs, data):
    store_live(data, cpu(at(9), 1))
    HARMS["cut"](jobs.tables.samples.root / "_delta_log" / f"{1:020}.json")
    with pytest.raises(VdiscopeError, match=r"samples._delta_log is damaged"):
        derive(data)


def test_a_reader_outlives_the_clean_up_of_the_log_under_it(data, monkeypatch):
    writer = short_lived_log(data)
    reading, once = DeltaTable.transaction_version, threading.Lock()

    def overtaken(delta, name):
        if once.acquire(blocking=False):
            for number in range(1, 41):
                writer.commit([], batch=("writer", number))
        return reading(delta, name)

    monkeypatch.setattr(DeltaTable, "transaction_version", overtaken)
    assert Samples(writer.folder).last_batch("writer") == 40
