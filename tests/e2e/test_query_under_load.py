"""Viewers get right answers and no error while data arrives and files are merged."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from flight_client import ask
from harness import Served, at, nanos, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs

HOSTS, STEPS = 5, 12
COUNTS = "SELECT count(*), count(DISTINCT (host, time)) FROM samples"
PANELS = [
    "SELECT date_bin(interval '300 second', time, timestamp '1970-01-01T00:00:00Z') AS time, host, avg(cpu_pct) "
    "FROM host_minutes GROUP BY 1, 2 ORDER BY 1",
    "SELECT host, max(cpu_pct) FROM host_hours GROUP BY 1",
    "SELECT started_at, summary FROM incidents",
    "SELECT metric, arg_max(value, time) FROM health GROUP BY 1",
]


def reading(step):
    return "\n".join(
        f"win_cpu,host=rds{host},objectname=Processor,instance=_Total Percent_Processor_Time=40 {nanos(at(step))}"
        for host in range(HOSTS)
    )


def view_until(stop, server):
    refreshes = seen = 0
    while not stop.wait(0.5 if refreshes else 0):
        for panel in PANELS:
            ask(server, panel)
        [counted] = ask(server, COUNTS).to_pylist()
        rows, distinct = counted.values()
        assert seen <= rows == distinct
        seen, refreshes = rows, refreshes + 1
    return refreshes


def test_twenty_viewers_during_ingest_and_compaction(data):
    data.mkdir()
    (data / "vdiscope.toml").write_text("[server]\nflush_seconds = 0.05\n")
    stop = threading.Event()
    with Served(data, "--only", "collector", "--only", "query") as server, ThreadPoolExecutor(20) as pool:
        # The jobs run here, where they can be told to merge without waiting for a quiet hour.
        jobs = Jobs(DataFolder.at(data))
        samples = jobs.tables.samples
        viewers = [pool.submit(view_until, stop, server) for _ in range(20)]
        try:
            for step in range(STEPS):
                stored = samples.files()
                # Each write repeats the one before, as after a retry, so that files overlap.
                assert server.write(f"{reading(step)}\n{reading(step + 1)}").status == 204
                wait_for(lambda stored=stored: samples.files() != stored)
                if step % 2:
                    jobs.derive()
                    jobs.compact(settle=True)
                    jobs.tidy()
                    assert len(samples.files()) == 1
        finally:
            stop.set()
        assert all(viewer.result() for viewer in viewers)
        assert ask(server, "FROM samples").num_rows == HOSTS * (STEPS + 1)


@pytest.mark.skipif(not psutil.LINUX, reason="psutil sets limits only on Linux and FreeBSD")
def test_the_collector_may_open_as_many_connections_as_the_system_allows(data):
    this = psutil.Process()
    usual, ceiling = this.rlimit(psutil.RLIMIT_NOFILE)
    this.rlimit(psutil.RLIMIT_NOFILE, (min(1024, ceiling - 1), ceiling))
    try:
        with Served(data, "--only", "collector") as server:
            assert server.part("collector").rlimit(psutil.RLIMIT_NOFILE) == (ceiling, ceiling)
    finally:
        this.rlimit(psutil.RLIMIT_NOFILE, (usual, ceiling))
