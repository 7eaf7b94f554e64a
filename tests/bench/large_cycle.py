"""A cycle of the jobs for very many agents, late in an hour and with the hours before it stored.

A cycle sums up and judges the whole of its hour, so this is the dearest one. `realtime` starts with no history.
"""

import statistics
import subprocess
import sys
from datetime import timedelta

from ingest import collect_and_compact
from load import START, bodies
from measuring import Result, prepared, scratch
from stores import settle

from harness import rows, store_live
from vdiscope.periods import MINUTE

END, CYCLES = START + timedelta(hours=2, minutes=55), 4
# It runs a cycle for each line that it reads, and prints the seconds and its peak memory so far.
JOBS = """
import resource, sys, time
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
jobs = Jobs(DataFolder.at(sys.argv[1]))
for _ in sys.stdin:
    began = time.perf_counter()
    jobs.derive()
    print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, flush=True)
"""


def prepare(options):
    def make(folder):
        seconds = (END - START).total_seconds()
        collect_and_compact(
            folder / "data", bodies(options, hosts=options.agents, seconds=seconds, interval=60)
        )
        settle(folder / "data")

    store = prepared(options, f"store-{options.seed}-{options.seats}-{options.agents}-agents", make) / "data"
    return store, [
        bodies(options, hosts=options.agents, start=END + cycle * MINUTE, seconds=60)
        for cycle in range(CYCLES)
    ]


def measure(options):
    store, minutes = prepare(options)
    with scratch(options, store) as data:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", JOBS, data], **pipes) as jobs:
            cycles = []
            for minute in minutes:
                store_live(data, minute.texts())
                print(file=jobs.stdin, flush=True)
                cycles.append([float(each) for each in jobs.stdout.readline().split()])
        new = f"SELECT count(*) AS n FROM host_minutes WHERE time >= TIMESTAMPTZ '{END}'"
        assert rows(data, new) == [{"n": CYCLES * options.agents}]
    name = f"{options.agents:,} agents, late in an hour"
    yield Result(f"{name}: a cycle with a new minute", "s", statistics.median(each for each, _ in cycles))
    yield Result(f"{name}: peak memory of the jobs", "GB", cycles[-1][1])
