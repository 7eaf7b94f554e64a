"""Saved perfmon, esxtop and line protocol files become rows of `samples`.

A case is a folder in cases/files. It holds `input.*`, a `case.toml` with the options and the expected
`format`, `problems`, `notes` or `error`, and an `expected.csv` with every row, in the columns that matter.
"""

import bz2
import codecs
import csv
import gzip
import lzma
import signal
import tomllib
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest

from vdiscope._collector import InputError, read_file

CASES = Path(__file__).parents[1] / "cases" / "files"
CELL_TYPES = {
    "time": lambda cell: datetime.fromisoformat(cell).replace(tzinfo=UTC),
    "value": float,
    "tie": int,
}
START = datetime(2026, 3, 14, tzinfo=UTC)
DAY = 86_400_000_000


@pytest.fixture
def out_dir(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def read(tmp_path, out_dir):
    def read(content, **options):
        path = tmp_path / "no-extension"
        path.write_bytes(content)
        unset = dict.fromkeys(["timezone", "host", "date_order", "encoding"])
        options = unset | {"progress": lambda _: None} | options
        return read_file(path, out_dir, origin="test", arrival=7, **options)

    return read


def stored(result, out_dir):
    return pl.read_parquet([out_dir / file.name for file in result.files])


def assert_rows(table, expected_csv):
    with expected_csv.open(encoding="utf-8", newline="") as file:
        columns, *rows = csv.reader(file)
    types = [CELL_TYPES.get(column, str) for column in columns]
    expected = [
        tuple(to(cell) if cell else None for to, cell in zip(types, row, strict=True)) for row in rows
    ]
    assert Counter(table.select(columns).rows()) == Counter(expected)


def assert_says(messages, parts):
    assert len(messages) == len(parts), messages
    for message, part in zip(messages, parts, strict=True):
        assert part in message


def capture(columns, seconds):
    """An esxtop file with a row at each of `seconds` after START, whose every value is 1."""
    paths = "".join(f',"\\\\esx1\\Vcpu({column})\\% Used"' for column in range(columns))
    cells = ',"1"' * columns
    rows = (f'"{START + timedelta(seconds=second):%m/%d/%Y %H:%M:%S}"{cells}\n' for second in seconds)
    return f'"(PDH-CSV 4.0) (UTC)(0)"{paths}\n{"".join(rows)}'.encode()


@pytest.mark.parametrize("name", sorted(path.parent.name for path in CASES.glob("*/case.toml")))
def test_case(name, read, out_dir):
    case = tomllib.loads((CASES / name / "case.toml").read_text(encoding="utf-8"))
    (source,) = (CASES / name).glob("input.*")
    if "error" in case:
        with pytest.raises(InputError) as raised:
            read(source.read_bytes(), **case.get("options", {}))
        assert case["error"] in str(raised.value)
        assert not list(out_dir.iterdir())
        return
    result = read(source.read_bytes(), **case.get("options", {}))
    table = stored(result, out_dir)
    assert_rows(table, CASES / name / "expected.csv")
    assert_says(result.problems, case.get("problems", []))
    assert_says(result.notes, case.get("notes", []))
    assert (result.format, result.rows, result.bad_rows) == (case["format"], len(table), len(result.problems))


FOR_EVERY_FORMAT = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "empty rows": lambda text: text.replace("\n", "\n\n  \n").encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}
FOR_TABLES = {
    "title": lambda text: f"Farm baseline, week 9\n\n{text}".encode(),
    "title that names the format": lambda text: f"Saved as (PDH-CSV 4.0), by hand\n{text}".encode(),
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "no quotes": lambda text: text.replace('"', "").encode(),
    "stray spaces": lambda text: text.replace(",", " , ").encode(),
    "rows of separators": lambda text: f"{text},,\n,,\n".encode(),
    "other letter case": lambda text: text.replace("PDH-CSV", "pdh-csv").replace("e-005", "E-005").encode(),
}


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, way) for name in ("perfmon-unedited", "line-protocol-units") for way in FOR_EVERY_FORMAT]
    + [("perfmon-unedited", way) for way in FOR_TABLES],
)
def test_a_file_saved_another_way_gives_the_same_rows(name, way, read, out_dir):
    (source,) = (CASES / name).glob("input.*")
    result = read((FOR_EVERY_FORMAT | FOR_TABLES)[way](source.read_text(encoding="utf-8")))
    assert_rows(stored(result, out_dir), CASES / name / "expected.csv")
    assert result.bad_rows == 0


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, lambda text: b"7z\xbc\xaf\x27\x1c\0\4" + text])
def test_an_archive_of_another_kind_is_called_one(pack, read):
    with pytest.raises(InputError, match="it is an archive, and not zip or tar"):
        read(pack(capture(1, [0])))


def test_a_cut_gzip_keeps_its_whole_lines(read):
    whole = gzip.compress(capture(3, range(100)), compresslevel=0)
    # Stored without compression, the last 8 bytes are the trailer and the 5 before them end the last row.
    result = read(whole[:-13])
    assert (result.rows, result.bad_rows) == (99 * 3, 1)
    assert_says(result.problems, ["line 101: the gzip file is cut short"])


def test_a_gzip_with_a_wrong_checksum_stores_nothing(read, out_dir):
    with pytest.raises(InputError, match="the gzip file is damaged"):
        read(gzip.compress(capture(3, range(100)), compresslevel=0).replace(b'"1"', b'"7"', 1))
    assert not list(out_dir.iterdir())


def test_all_bad_rows_are_counted_and_the_first_named(read):
    result = read(capture(1, [0]) + b'"03/14/2026 99:00:00","1"\n' * 500)
    assert (result.rows, result.bad_rows, len(result.problems)) == (1, 500, 20)


def test_files_are_sorted_and_hold_one_utc_day(read, out_dir):
    result = read(capture(12, [86_400, 5, 86_399, -1]))
    first_day = int(START.timestamp()) // 86_400 - 1
    days = [(file.min_time // DAY - first_day, file.max_time // DAY - first_day) for file in result.files]
    assert days == [(0, 0), (1, 1), (2, 2)]
    table = pl.read_parquet(out_dir / result.files[1].name)
    assert table.equals(table.sort("object", "counter", "host", "instance", "time"))
    assert table.select("origin", "arrival").unique().rows() == [("test", 7)]


@pytest.fixture(scope="module")
def long_capture():
    """Too long to be held at once, in runs of seven rows that share a time."""
    return capture(60_000, [row // 7 for row in range(130)])


def test_a_long_file_is_written_in_parts_that_share_no_time(long_capture, read):
    seen = []
    result = read(long_capture, progress=seen.append)
    assert result.rows == 60_000 * 130
    assert [file.min_arrival for file in result.files] == [7, 8]
    assert all(earlier.max_time < later.min_time for earlier, later in pairwise(result.files))
    assert len(seen) > 10
    assert seen == sorted(seen)
    assert seen[-1] == len(long_capture)


def test_ctrl_c_stops_the_reading_and_leaves_no_file(long_capture, read, out_dir):
    def interrupt_at_the_end(done):
        if done == len(long_capture):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        read(long_capture, progress=interrupt_at_the_end)
    assert not list(out_dir.iterdir())


def test_a_folder_that_cannot_be_written_is_the_disks_fault(read, out_dir):
    out_dir.rmdir()
    with pytest.raises(FileNotFoundError):
        read(capture(1, [0]))


def test_too_many_columns_are_refused(read):
    with pytest.raises(InputError, match="line 1: the header has more than the limit of 500000 columns"):
        read(capture(500_000, []))


def test_too_long_a_line_is_refused(read):
    with pytest.raises(InputError, match="line 3: the line is longer than the limit of 64 MiB"):
        read(gzip.compress(capture(1, [0])) + gzip.compress(b"1" * 2**20) * 65)
