"""`vdiscope import` of a wide esxtop file, whole process, against scripts that only make Parquet of it."""

import statistics
import subprocess
import sys
from contextlib import suppress
from datetime import timedelta
from itertools import count, islice

import duckdb
import numpy as np
from load import START
from measuring import Result, prepared, say, scratch, seconds_of, timed_command
from pytest import approx

from harness import VDISCOPE, rows

COLUMNS, ROWS, LONGER, REPEATS = 17_000, 1440, 10, 3
CPU_TIMES = [
    "% Used",
    "% Run",
    "% System",
    "% Wait",
    "% VmWait",
    "% Ready",
    "% Idle",
    "% Overlap",
    "% CoStop",
]
CPU_TIMES += ["% Max Limited", "% Swap Wait", "Switches/sec", "Migrations/sec", "Wakeups/sec"]
MEMORY = [
    "Memory Size MBytes",
    "Memory Granted Size MBytes",
    "Touched MBytes",
    "Memctl MBytes",
    "Swapped MBytes",
]
DISK = ["Commands/sec", "Reads/sec", "Writes/sec", "Average MilliSec/Read", "Average MilliSec/Write"]
NETWORK = ["MBits Transmitted/sec", "MBits Received/sec", "% Outbound Packets Dropped"]

# What `vdiscope import` does before it works out figures.
STORE = """
import sys
from pathlib import Path
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.store.imports import ImportOptions
import_file(DataFolder.at(sys.argv[2]).create(), Path(sys.argv[1]), ImportOptions())
"""
POLARS = """
import sys, polars as pl
with open(sys.argv[1]) as file:
    time, *paths = file.readline().strip().strip(",").replace('"', "").split(",")
wide = pl.read_csv(sys.argv[1], schema={time: pl.String, **dict.fromkeys(paths, pl.Float64)})
wide = wide.with_columns(pl.col(time).str.to_datetime("%m/%d/%Y %H:%M:%S"))
wide.unpivot(index=time).write_parquet(sys.argv[2])
"""
# It splits whole lines, so that DuckDB need not plan for 17,000 columns.
DUCKDB = """
import sys, duckdb
with open(sys.argv[1]) as file:
    paths = file.readline().strip().strip('"').split('","')[1:]
duckdb.execute("SET enable_progress_bar = false")
duckdb.execute('''COPY (
    SELECT strptime(cells[1], '%m/%d/%Y %H:%M:%S') AS time, unnest($paths) AS path, unnest(cells[2:])::DOUBLE AS value
    FROM (SELECT string_split(line[2:-2], '","') AS cells
          FROM read_csv($file, columns = {line: 'VARCHAR'}, delim = '|', quote = '', skip = 1, auto_detect = false))
) TO $out (FORMAT parquet)''', {"paths": paths, "file": sys.argv[1], "out": sys.argv[2]})
"""


def _paths():
    for cpu in [*range(48), "_Total"]:
        yield from (f"Physical Cpu({cpu})\\% {name} Time" for name in ("Processor", "Util", "Core Util"))
    yield from (f"Memory\\{name} MBytes" for name in ("Machine", "Kernel", "NonKernel", "Free"))
    for number in count(1):
        vm, group = f"VM{number:03}", f"{1000 + number}:VM{number:03}"
        worlds = ["vmx", "vmx-mks", "vmx-svga", *(f"vmx-vcpu-{vcpu}" for vcpu in range(4))]
        objects = {f"Vcpu({group}:{number}{place}:{world})": CPU_TIMES for place, world in enumerate(worlds)}
        objects |= {f"Group Cpu({group})": CPU_TIMES, f"Group Memory({group})": MEMORY}
        objects |= {f"Virtual Disk({vm})": DISK, f"Network Port(vSwitch0:{number}:{vm})": NETWORK}
        yield from (f"{name}\\{counter}" for name, counters in objects.items() for counter in counters)


def _write(path, seed, row_count):
    """Simulated. Half of the columns are always 0, a tenth are constant, and the rest vary in two decimals."""
    random = np.random.default_rng(seed)
    kind = random.random(COLUMNS)
    level, varies = random.integers(10, 5000, COLUMNS) * (kind > 0.5), kind > 0.6
    spelled = np.array([f'"{hundredths / 100:.2f}"' for hundredths in range(10_000)], dtype=object)
    with path.open("w", newline="\n") as file:
        headings = (f'"\\\\esx01.corp.example\\{name}"' for name in islice(_paths(), COLUMNS))
        print('"(PDH-CSV 4.0) (UTC)(0)"', *headings, sep=",", file=file)
        for row in range(row_count):
            values = (level * (1 + varies * random.uniform(-0.5, 0.5, COLUMNS))).astype(int)
            stamp = START + timedelta(seconds=10 * row)
            print(f'"{stamp:%m/%d/%Y %H:%M:%S}"', ",".join(spelled[values].tolist()), sep=",", file=file)


def esxtop_file(options, row_count):
    name = f"esxtop-{options.seed}-{row_count}"
    return (
        prepared(options, name, lambda folder: _write(folder / "esxtop.csv", options.seed, row_count))
        / "esxtop.csv"
    )


def prepare(options):
    row_count = round(ROWS * options.scale)
    return row_count, esxtop_file(options, row_count), esxtop_file(options, LONGER * row_count)


def _import(options, command):
    """Its seconds, its peak memory in GB, and the count and sum of what it stored."""
    with scratch(options) as data:
        seconds, peak = timed_command([*command, data])
        [stored] = rows(data, "SELECT count(*) AS n, sum(value) AS total FROM samples")
    return seconds, peak, tuple(stored.values())


def _script(options, code, file, expected, timeout=None):
    with scratch(options) as folder:
        command = [sys.executable, "-c", code, file, folder / "out.parquet"]
        seconds = seconds_of(lambda: subprocess.run(command, check=True, timeout=timeout))
        [written] = duckdb.read_parquet(str(command[-1])).aggregate("count(*), sum(value)").fetchall()
    assert written[0] == expected[0] and written[1] == approx(expected[1], rel=1e-9), (written, expected)
    return seconds


def measure(options):
    row_count, file, long_file = prepare(options)
    ways = [[sys.executable, "-c", STORE, file], [VDISCOPE, "import", file, "--data"]]
    rounds = []
    for _ in range(REPEATS):
        (storing, _, alone), (seconds, _, stored) = (_import(options, way) for way in ways)
        assert alone == approx(stored, rel=1e-9)
        rounds.append([storing, seconds, _script(options, POLARS, file, stored)])
    storing, seconds, polars = map(statistics.median, zip(*rounds, strict=True))
    peers = {"Polars": polars}
    # Only the faster one counts, so the second need not finish once it is behind.
    with suppress(subprocess.TimeoutExpired):
        peers["DuckDB"] = _script(options, DUCKDB, file, stored, timeout=peers["Polars"])
    say(f"vdiscope took {seconds:.2f} s, and the scripts {peers}")
    best, millions = min(peers, key=peers.get), stored[0] / 1e6
    name = f"Import, {COLUMNS:,} columns by {row_count:,} rows"
    peer = millions / peers[best], best
    yield Result(f"{name}: storing alone", "M values/s", millions / storing, *peer, at_least=2)
    yield Result(f"{name}: with figures and findings", "M values/s", millions / seconds, *peer, at_least=1.5)
    long_seconds, peak, stored = _import(options, [VDISCOPE, "import", long_file, "--data"])
    assert stored[0] == COLUMNS * LONGER * row_count
    yield Result(f"Import, {LONGER} times as long: peak memory", "GB", peak, at_most=1)
    yield Result(
        f"Import, {LONGER} times as long: time", "s", long_seconds, seconds, "as above", at_most=LONGER
    )
