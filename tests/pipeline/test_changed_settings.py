"""A rule, a name or the inventory changes while data flows."""

import pytest

from faults import cpu
from harness import at, derive, fill, rows, run
from made_up import windows
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.ingest.importing import add_inventory
from vdiscope.periods import DAY, MINUTE

OFF = "[silence]\nenabled = false\n"


def send(data, start, end, *hosts):
    return fill(data, "\n".join(cpu(at(minute), 10, host) for minute in range(start, end) for host in hosts))


def silences(data):
    found = rows(data, "FROM findings WHERE rule = 'silence' ORDER BY started_at")
    return [(row["host"], row["started_at"], row["ended_at"]) for row in found]


def test_silence_that_is_turned_off_and_on_blames_no_machine_that_kept_sending(data):
    send(data, 0, 30, "a")
    (data / "rules.toml").write_text(OFF)
    send(data, 30, 90, "a")
    (data / "rules.toml").unlink()
    assert silences(send(data, 90, 120, "a")) == []


@pytest.mark.parametrize("edit", [OFF, "[silence]\nraise_level = 30\nclear_level = 30\n"])
def test_a_past_silence_stands_until_a_rebuild(data, edit):
    send(data, 0, 200, "steady")
    send(data, 0, 10, "a")
    send(data, 30, 200, "a")
    (data / "rules.toml").write_text(edit)
    assert silences(send(data, 200, 201, "steady", "a")) == [("a", at(10), at(30))]
    derive(data, everything=True)
    assert silences(data) == []


def test_turning_silence_off_ends_the_alarm_of_one_that_lasts(data):
    send(data, 0, 10, "a")
    assert silences(send(data, 0, 100, "steady")) == [("a", at(10), None)]
    (data / "rules.toml").write_text(OFF)
    assert silences(send(data, 100, 101, "steady")) == []


def test_a_past_deviation_keeps_its_size_when_its_level_changes(data):
    data.mkdir()
    (data / "baselines.toml").write_text(
        '[pilot]\nyear = 2026\nsource = "Made up."\nusers = 20\ncpu_pct = 40\n'
    )
    lines = [windows("a", at(minute), users=20, cpu=60 if minute < 60 else 40) for minute in range(400)]
    fill(data, "".join(lines), "host,baseline\na,pilot\n")
    (data / "rules.toml").write_text("[cpu_above_baseline]\nraise_level = 2\n")
    [incident] = rows(send(data, 400, 401, "a"), "SELECT summary FROM incidents")
    assert incident["summary"].endswith("typically by 50%")


def test_keeping_domains_renames_history_so_nobody_looks_silent(data):
    send(data, 0, 100, "a.corp.example")
    (data / "vdiscope.toml").write_text("[analysis]\nkeep_domains = true\n")
    assert silences(send(data, 100, 120, "a.corp.example")) == []
    assert rows(data, "SELECT DISTINCT host FROM host_minutes") == [{"host": "a.corp.example"}]


def test_undoing_the_import_that_clashed_gives_a_machine_its_short_name_back(data, tmp_path):
    send(data, 0, 5, "a.corp.example")
    (tmp_path / "lab.lp").write_text(cpu(at() - 3 * DAY, 10, "a.lab.example"))
    run("import", tmp_path / "lab.lp", "--data", data)
    run("import", "--undo", "lab.lp", "--data", data)
    assert rows(data, "SELECT DISTINCT host FROM host_minutes") == [{"host": "a"}]


def test_an_interrupted_inventory_reaches_history_in_the_next_run(data, tmp_path, monkeypatch):
    send(data, 0, 5, "a")
    (tmp_path / "hosts.csv").write_text("host,pool\na,sales\n")
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(Jobs, "derive", None)
        add_inventory(DataFolder.at(data), tmp_path / "hosts.csv", print)
    derive(data)
    assert rows(data, "SELECT DISTINCT pool FROM host_minutes") == [{"pool": "sales"}]


def test_raising_the_level_for_a_slow_agent_invents_no_long_silence(data):
    def send_slowly(start, end):
        send(data, start, end, "steady")
        fill(data, "\n".join(cpu(at(minute), 10, "slow") for minute in range(start, end, 30)))

    send_slowly(0, 210)
    (data / "rules.toml").write_text("[silence]\nraise_level = 60\nclear_level = 60\n")
    for start in (210, 330):
        send_slowly(start, start + 120)
    assert {end - start for _, start, end in silences(data)} == {29 * MINUTE}
