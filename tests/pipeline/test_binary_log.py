"""Binary Performance Monitor logs become rows of `samples`. The logs are simulated."""

import contextlib
import random
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import binary_logs as blg
from binary_logs import SECOND, Entry, Log, each, filetime, one, perf_object, whole
from vdiscope._collector import InputError, UnrecognisedError, UnsupportedError, read_binary_rows, read_file
from vdiscope.periods import to_micros

START = datetime(2026, 3, 14, 10, tzinfo=UTC)
NAMES = {230: "Process", 6: "% Processor Time", 784: "ID Process", 232: "Thread"}
THREADS = Entry("System", None, "Threads")


def at(seconds):
    return START + timedelta(seconds=seconds)


@pytest.fixture
def read(tmp_path):
    def read(log, name="capture", **options):
        out = Path(tempfile.mkdtemp(dir=tmp_path))
        (path := tmp_path / name).write_bytes(log.bytes() if isinstance(log, Log) else log)
        options = dict.fromkeys(["timezone", "host", "date_order", "encoding"]) | options
        result = read_file(path, out, origin="test", arrival=7, progress=lambda _: None, **options)
        return result, pl.read_parquet([out / file.name for file in result.files])

    return read


def values(table, *labels):
    """By the second after START, and by `labels`."""
    rows = table.select("time", "value", *labels).rows()
    return {((time - START).total_seconds(), *rest): value for time, value, *rest in rows}


# The type, the two readings as (count, base), and the second's value. The frequency is 1,000.
@pytest.mark.parametrize(
    ("counter_type", "first", "second", "value"),
    [
        (blg.COUNT, (5, 0), (7, 0), 7),
        (blg.RATE, (100, 5000), (400, 7000), 150),
        (blg.RATE, (400, 5000), (100, 7000), None),
        (blg.RATE, (100, 5000), (400, 5000), None),
        # Doubles are 512 apart at these times.
        (blg.TIMER, (0, 2**61 + 1), (25, 2**61 + 101), 25),
        (blg.INVERSE_TIMER, (0, 0), (25, 100), 75),
        (blg.INVERSE_TIMER, (0, 0), (101, 100), 0),
        (blg.INVERSE_TIMER, (0, 100), (25, 100), None),
        (blg.PRECISION_TIMER, (0, 0), (250, 100), 250),
        (blg.FRACTION, (1, 1), (1, 8), 12.5),
        (blg.FRACTION, (1, 1), (0, 0), None),
        (blg.AVERAGE_SECONDS, (0, 10), (500, 14), 0.125),
        (blg.AVERAGE_SECONDS, (500, 10), (500, 10), 0),
        (blg.ELAPSED, (1000, 2000), (1000, 61_000), 60),
        (0x00550500, (0, 0), (300, 200), 1.5),
        (0x40020500, (0, 1), (8192, 3), 4096),
        (0x00400400, (10, 0), (14, 0), 4),
    ],
)
def test_each_counter_type_gives_its_value(counter_type, first, second, value, read):
    log = Log().counters(THREADS, Entry("Disk", "0 C:", "It", counter_type, 1000))
    _, table = read(log.sample(at(0), one(1), one(*first)).sample(at(2), one(1), one(*second)))
    assert values(table, "counter").get((2, "It")) == value


@pytest.mark.parametrize("seed", range(8))
def test_a_log_gives_the_rows_of_its_text_twin_however_it_is_cut_up(seed, read):
    rng = random.Random(seed)
    log = Log(
        zone=blg.BERLIN,
        buffer_size=rng.choice([1024, 4096, 65536]),
        fragment=rng.randint(1, 800),
        pointer_size=rng.choice([4, 8]),
    )
    log.counters(
        Entry("Disco físico", "*", "Lecturas/s", blg.RATE, 1024),
        Entry("Memory", None, "Bytes", blg.LARGE_COUNT),
    )
    disks, totals = ["0 C:", "1 D:", "_Total"], [0, 0, 0]
    paths = [*(rf"Disco físico({disk})\Lecturas/s" for disk in disks), r"Memory\Bytes"]
    lines = [["(PDH-CSV 4.0) (W. Europe Standard Time)(-60)", *(rf"\\RDS01\{path}" for path in paths)]]
    for row in range(20):
        time, rates, size = at(4 * row + 0.123), [rng.randrange(9999) for _ in disks], rng.randrange(2**62)
        totals = [total + 4 * rate for total, rate in zip(totals, rates, strict=True)]
        readings = [(disk, total, 4096 * row) for disk, total in zip(disks, totals, strict=True)]
        log.sample(time, each(rng.sample(readings, 3)), one(size))
        lines.append([f"{time:%m/%d/%Y %H:%M:%S}.123", *(rates if row else "   "), size])
    result, table = read(log)
    _, twin = read("".join(",".join(f'"{cell}"' for cell in line) + "\n" for line in lines).encode())
    assert table.equals(twin)
    assert (result.format, result.rows, result.bad_rows, result.notes) == ("perfmon", 19 * 3 + 20, 0, [])


def test_a_whole_object_takes_each_counters_own_clock_and_base(read):
    names = {2: "Disk", 4: "Reads/sec", 6: "% Time", 8: "sec/Read", 10: "% Free", 12: "Age", 14: "% Busy"}
    counters = [
        (4, blg.RATE),
        (6, blg.TIMER),
        (8, blg.AVERAGE_SECONDS),
        (8, blg.AVERAGE_BASE),
        (10, blg.FRACTION),
    ]
    counters += [
        (10, blg.FRACTION_BASE),
        (12, blg.ELAPSED),
        (14, blg.PRECISION_TIMER),
        (0, blg.TIMESTAMP_BASE),
    ]
    log = Log().names(names).counters(Entry("Disk", "*", "*"))
    for step in (0, 1):
        readings = [500 * step, 2 * SECOND * step, 250 * step, 2 * step, 3, 4, 100, step, 2 * step]
        disk = perf_object(2, counters, [(None, readings)], time=700, frequency=10)
        log.sample(at(10 * step), whole([disk], filetime(at(10 * step)), ticks=10_000 * step, frequency=1000))
    result, table = read(log)
    assert values(table, "instance", "counter") == {
        (0, None, "% Free"): 75,
        (0, None, "Age"): 60,
        (10, None, "% Free"): 75,
        (10, None, "Age"): 60,
        (10, None, "Reads/sec"): 50,
        (10, None, "% Time"): 20,
        (10, None, "sec/Read"): 0.125,
        (10, None, "% Busy"): 50,
    }
    assert result.unread == 0


# Name, id, and seconds of CPU so far. After the second sample the idle chrome ends and the busy one moves up.
PROCESSES = [
    [("chrome", 11, 0), ("chrome", 12, 100)],
    [("chrome", 11, 0), ("chrome", 12, 105), ("word", 13, 1)],
    [("chrome", 12, 110), ("word", 13, 3)],
    [("word", 13, 4), ("chrome", 12, 115)],
]
PROCESS_CPU = {
    (10, "chrome"): 0,
    (10, "chrome#1"): 50,
    (20, "chrome"): 50,
    (20, "word"): 20,
    (30, "chrome"): 50,
    (30, "word"): 10,
}


def process_log(form, **options):
    cpu, ids = Entry("Process", "*", "% Processor Time", blg.TIMER), Entry("Process", "*", "ID Process")
    entries = {"whole": [Entry("Process", "*", "*")], "with ids": [cpu, ids], "without ids": [cpu]}[form]
    log = Log(**options).names(NAMES).counters(*entries)
    for step, processes in enumerate(PROCESSES):
        time = at(10 * step)
        instances = [(name, [used * SECOND, pid]) for name, pid, used in processes]
        blocks = [each([(name, own[column], filetime(time)) for name, own in instances]) for column in (0, 1)]
        if form == "whole":
            blocks = [
                whole([perf_object(230, [(6, blg.TIMER), (784, blg.COUNT)], instances)], filetime(time))
            ]
        log.sample(time, *blocks[: len(entries)])
    return log


@pytest.mark.parametrize("form", ["whole", "with ids", "without ids"])
def test_a_process_is_never_given_the_time_of_its_namesake(form, read):
    _, table = read(process_log(form))
    unknown = [(20, "chrome")] if form == "without ids" else []
    expected = {key: value for key, value in PROCESS_CPU.items() if key not in unknown}
    assert values(table.filter(counter="% Processor Time"), "instance") == expected


def test_a_child_is_named_with_its_parent(read):
    processes = perf_object(230, [(784, blg.COUNT)], [("Idle", [0]), ("word", [13])])
    threads = perf_object(232, [(784, blg.COUNT)], [((230, 1, "0"), [13]), ((230, 0, "0"), [0])])
    log = Log().names(NAMES).counters(Entry("Thread", "*", "*"))
    _, table = read(log.sample(at(0), whole([processes, threads], filetime(at(0)))))
    assert values(table, "object", "instance") == {(0, "Thread", "word/0"): 13, (0, "Thread", "Idle/0"): 0}


def test_a_path_that_is_listed_twice_is_stored_once(read):
    log = Log().counters(Entry("Disk", "*", "Queue"), Entry("Disk", "C:", "Queue"))
    _, table = read(log.sample(at(0), each([("C:", 3, 0)]), one(3)))
    assert table.select("instance", "value").rows() == [("C:", 3)]


def test_a_missing_reading_is_no_value_and_no_rate_spans_it(read):
    log = Log().counters(Entry("System", None, "Calls/sec", blg.RATE))
    for second, status in enumerate([0, 1, 0x800007D0, 0, 0]):
        log.sample(at(second), one(7 * second, second * SECOND, status))
    result, table = read(log)
    assert (values(table), result.bad_rows) == ({(1,): 7, (4,): 7}, 0)


def test_what_is_not_known_is_named_and_counted_and_gives_no_value(read):
    log = Log().names(NAMES)
    log.counters(
        THREADS, Entry("Queue", "*", "Busy", 0x22410500), Entry("Delay", "*", "*"), Entry("Process", "*", "*")
    )
    for second in range(3):
        nameless = whole([perf_object(230, [(9999, blg.COUNT)], [("word", [1])])], filetime(at(second)))
        log.sample(at(second), one(5), each([("a", 1, 1), ("b", 1, 1)]), blg.block(4, bytes(16)), nameless)
    result, table = read(log)
    assert (set(table["counter"]), result.unread) == ({"Threads"}, 3 * 4)
    assert sorted(result.notes) == [
        r'"Delay\*" is in a block of the unknown kind 4, and was left out 3 time(s)',
        r'"Queue\Busy" has the unknown counter type 0x22410500, and was left out 6 time(s)',
        'counter 9999 of "Process" has no name in the log, and was left out 3 time(s)',
    ]


@pytest.mark.parametrize("with_utc", [False, True])
@pytest.mark.parametrize(
    ("name", "zone", "change"),
    [
        ("Europe/Berlin", blg.BERLIN, "2026-03-29T01:00Z"),
        ("Europe/Berlin", blg.BERLIN, "2026-10-25T01:00Z"),
        ("Australia/Sydney", blg.SYDNEY, "2026-04-04T16:00Z"),
    ],
)
def test_a_log_across_a_clock_change_gives_the_true_times(name, zone, change, with_utc, read):
    times = [datetime.fromisoformat(change) + timedelta(minutes=20 * step) for step in range(-6, 6)]
    log = Log(zone=zone).counters(THREADS, Entry("Processor", "0", "% User Time", blg.TIMER))
    for time in times:
        log.sample(
            time.astimezone(ZoneInfo(name)), one(1), one(0, filetime(time), status=0 if with_utc else 2)
        )
    result, table = read(log)
    assert (table.filter(counter="Threads")["time"].to_list(), len(result.notes)) == (times, 1)


def test_a_log_that_was_rewritten_in_another_zone_keeps_its_own_times(read):
    log = Log(zone=blg.BERLIN).counters(Entry("Processor", "0", "% User Time", blg.TIMER))
    for second in (0, 10):
        log.sample(at(second).astimezone(ZoneInfo("Asia/Kolkata")), one(0, filetime(at(second))))
    result, table = read(log, timezone="Europe/Berlin")
    assert values(table) == {(10,): 0}
    assert "taken in UTC+05:30" in result.notes[0]
    assert "--timezone was not used" in result.notes[1]


def test_joined_logs_are_each_read_under_their_own_list(read):
    log = Log()
    for step in range(4):
        log.log_id = bytes([step % 2] * 16)
        if step < 2:
            log.counters(Entry("System", None, "Calls/sec", blg.RATE, host=f"RDS{step}"))
        log.sample(at(step), one(step * (10 if step % 2 else 20), step * SECOND))
    assert values(read(log)[1], "host") == {(2, "RDS0"): 20, (3, "RDS1"): 10}
    with pytest.raises(InputError, match="names several hosts"):
        read(log, host="one")


def counting_log(samples, **options):
    """A rate of n at second n, in records of three fragments."""
    log = Log(buffer_size=1024, fragment=20, **options).counters(Entry("System", None, "Calls/sec", blg.RATE))
    for second in range(samples):
        log.sample(at(second), one(sum(range(second + 1)), second * SECOND))
    return log


def test_a_circular_log_that_has_wrapped_is_read_oldest_first(read):
    log = counting_log(60, circular=True).counters(Entry("System", None, "Calls/sec", blg.RATE))
    log.flush()
    first, kept = log.buffers[0], log.buffers[-8:]
    result, table = read(b"".join([first, *kept[5:], *kept[:5]]))
    found = values(table)
    assert found == {(second,): second for second in range(60 - len(found), 60)}
    assert (len(found) > 20, result.bad_rows) == (True, 0)


def test_a_log_cut_anywhere_gives_no_wrong_value_and_says_so(read):
    whole_log = counting_log(12).bytes()
    for length in range(3072, 5120, 37):
        result, table = read(whole_log[:length])
        assert values(table) == {(second,): second for second in range(1, len(table) + 1)}
        is_in_an_event = whole_log[length : length + 8] != b"\xff" * 8 and length % 1024
        assert result.bad_rows or not is_in_an_event


def test_a_damaged_buffer_costs_only_its_own_samples(read):
    log = counting_log(30)
    log.buffers[4] = b"\x55" * 1024
    result, table = read(log.bytes() + bytes(2048))
    found = values(table)
    assert all(value == second for (second,), value in found.items())
    assert (len(found) >= 29 - 6, (29,) in found) == (True, True)
    assert "byte 4096: a buffer is damaged" in result.problems[0]


class Receiver:
    def __init__(self):
        self.cells = {}

    def header(self, measurement, paths):
        self._paths = paths

    def row(self, time, tie, values, digits):
        self.cells |= {(time, *path): value for path, value in zip(self._paths, values, strict=True)}

    def remark(self, text):
        pass


def test_ship_gets_the_rows_that_import_does(read, tmp_path):
    _, table = read(process_log("whole"))
    read_binary_rows(tmp_path / "capture", receiver := Receiver(), timezone=None, host=None)
    rows = table.select("time", "host", "object", "instance", "counter", "value").rows()
    assert receiver.cells == {(to_micros(time), *path): value for time, *path, value in rows}


def test_any_damage_is_read_past_or_refused(tmp_path):
    rng, path, survived = random.Random(1), tmp_path / "damaged", 0
    logs = [process_log(form, buffer_size=2048).bytes() for form in ("whole", "with ids")]
    for _ in range(1000):
        data = bytearray(rng.choice(logs))
        for _ in range(rng.randint(1, 5)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
        path.write_bytes(data)
        with contextlib.suppress(InputError):
            read_binary_rows(path, receiver := Receiver(), timezone=None, host=None)
            survived += bool(receiver.cells)
    assert survived > 500


def test_each_refusal_names_its_cause(read):
    log = counting_log(5).bytes()
    with pytest.raises(UnrecognisedError, match="an event trace, and not a log of counters"):
        read(log.replace(blg.GUID, bytes(16)))
    with pytest.raises(UnsupportedError, match="byte 1024: the binary log has compressed buffers"):
        read(log[: 1024 + 0x34] + b"\x40" + log[1024 + 0x35 :])
    with pytest.raises(UnsupportedError, match="no counter list"):
        read(Log().sample(at(0), one(1)))
    with pytest.raises(UnsupportedError, match="does not fit the counter list"):
        read(Log().counters(THREADS).sample(at(0), one(1), one(1)))
    with pytest.raises(InputError, match="rates need at least two samples"):
        read(counting_log(1))
    with pytest.raises(UnrecognisedError, match="not a perfmon"):
        read(b"This is BibTeX, Version 0.99d\n", name="thesis.blg")
    with pytest.raises(UnrecognisedError, match="it is binary"):
        read(b"\x00\x00\x01\x00" + bytes(999), name="favicon.ico")
