"""DiskSpd, Iometer, WCAT and timer logs. A case is a folder with a made-up input and what it must give."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import derive, rows, run, run_json
from vdiscope import VdiscopeError
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.ingest.toolfiles.conversion import convert
from vdiscope.ingest.toolfiles.source import Source
from vdiscope.store.imports import ImportOptions

CASES = Path(__file__).parents[1] / "cases" / "tool-files"
INPUTS = sorted(CASES.glob("*/input.*"))
each_input = pytest.mark.parametrize("path", INPUTS, ids=lambda path: path.parent.name)


def converted(content, timezone="UTC", date_order=None):
    with tempfile.TemporaryDirectory() as scratch:
        source = Source(Path(scratch) / "input", timezone, date_order)
        source.path.write_bytes(content)
        convert(source, Path(scratch))
    return source.lines


@each_input
def test_a_file_gives_its_totals(path, data):
    expected = json.loads((path.parent / "expected.json").read_text())
    entry, _ = import_file(DataFolder.at(data).create(), path, ImportOptions(expected.get("timezone")))
    assert (entry.format, entry.bad_rows) == (expected["format"], expected.get("bad_rows", 0))
    derive(data)
    order = "ms" if expected["view"] == "timings" else "iops"
    found = rows(
        data, f"SELECT * REPLACE (strftime(time, '%c') AS time) FROM {expected['view']} ORDER BY {order}"
    )
    for row, wanted in zip(found, expected["rows"], strict=True):
        assert {name: row[name] for name in wanted} == pytest.approx(wanted)


@each_input
def test_powershells_redirection_changes_nothing(path):
    assert converted(path.read_text().replace("\n", "\r\n").encode("utf-16")) == converted(path.read_bytes())


@pytest.mark.parametrize("case", ["iometer-two-tests", "timer-log"])
def test_a_spreadsheets_semicolons_and_a_title_change_nothing(case):
    text = (CASES / case / "input.csv").read_text()
    saved = "Results;;;\n\n" + text.replace(",", ";").replace(".", ",")
    assert converted(saved.encode()) == converted(text.encode()) != []


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("11/26/2014 3:34:29 PM", {"timezone": None}, "--timezone"),
        ("11/26/2014 3:34:29 PM", {"timezone": "Mars/Olympus"}, "not known"),
        ("11/26/2014 3:34:29 PM", {"date_order": "dmy"}, "one order"),
        ("3/4/2014 3:34:29 PM", {}, "--date-order"),
    ],
)
def test_a_timer_logs_times_are_never_guessed(line, options, message):
    with pytest.raises(VdiscopeError, match=message):
        converted(f"{line},xml01,80,312.197\n".encode(), **options)


def test_results_are_renamed_replaced_and_taken_out_like_any_file(data):
    path = CASES / "diskspd-xml" / "input.xml"
    run("import", path, "--data", data, "--run", "first")
    (result,) = run_json("import", path, "--data", data, "--run", "second", "--host", "nas 1")
    assert result["status"] == "replaced"
    assert rows(data, "SELECT run, host FROM benchmarks") == [{"run": "second", "host": "nas 1"}]
    run("import", path, "--data", data, "--undo")
    assert rows(data, "FROM benchmarks") == []


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("NAS1.corp.example.", "nas1"),
        ("10.0.0.7", "10.0.0.7"),
        ("W10.1809", "w10.1809"),
        ("NAS 1.old", "nas 1.old"),
    ],
)
def test_a_benchmarks_machine_is_named_as_in_the_other_views(data, spelling, name):
    import_file(
        DataFolder.at(data).create(), CASES / "diskspd-xml" / "input.xml", ImportOptions(host=spelling)
    )
    derive(data)
    assert (
        rows(data, "SELECT host FROM benchmarks")
        == rows(data, "SELECT host FROM machines")
        == [{"host": name}]
    )
    (data / "vdiscope.toml").write_text("[analysis]\nkeep_domains = true\n")
    derive(data, everything=True)
    assert rows(data, "SELECT host FROM benchmarks") == [{"host": spelling.lower().rstrip(".")}]


@settings(max_examples=300)
@given(st.sampled_from(INPUTS), st.data())
def test_a_damaged_file_is_read_or_refused_with_a_message(path, draws):
    content = path.read_bytes()
    start = draws.draw(st.integers(0, len(content)))
    end = start + draws.draw(st.sampled_from([0, 1, 10, 100, len(content)]))
    with suppress(VdiscopeError):
        lines = converted(content[:start] + draws.draw(st.binary(max_size=4)) + content[end:])
        assert all(line.count("\n") == 1 for line in lines)


def test_durations_that_could_be_seconds_are_not_taken_for_milliseconds():
    text = "time,name,duration\n2026-03-02 10:00,Ledger,{}\n"
    assert "ms=9600.0" in converted(text.format(9600).encode())[0]
    with pytest.raises(VdiscopeError, match="duration_s or duration_ms"):
        converted(text.format(9.6).encode())


@pytest.mark.parametrize(
    ("separator", "ms"), [(",", '"196,000"'), (";", "196.000"), (";", "196 000,0"), ("\t", "196000")]
)
def test_a_spreadsheets_thousands_are_no_decimals(separator, ms):
    text = f"time|name|ms\n2026-03-02 10:00|Ledger|{ms}\n".replace("|", separator)
    assert "ms=196000.0" in converted(text.encode())[0]
