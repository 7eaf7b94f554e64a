"""Many agents at 10 s, in real time, against the whole server.

Six more machines are out of CPU throughout. Each sends once a minute, ten seconds after the one before.
Findings are as far behind as the oldest of those writes that `findings.last_seen_at` does not show yet.
"""

import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import psutil
from load import agents_program, check_sum, start_live
from measuring import Result, cpu_of, say, scratch

from flight_client import ask
from harness import Served, rows

WATCHED = 6
SHOWN = """SELECT host, epoch(max(last_seen_at)) AS seen FROM findings
    WHERE host LIKE 'busy%' AND kind = 'saturation' GROUP BY 1"""
POLL_SECONDS = 2


def prepare(options):
    agents_program()


def busy_line(second):
    key = f"win_cpu,host=busy{second // 10 % WATCHED},objectname=Processor,instance=_Total"
    return f"{key} Percent_Processor_Time=99 {second}000000000\n"


def _write_busy(server, first, ahead, stop):
    second = first
    while not stop.wait(max(second - ahead - time.time(), 0)):
        assert server.write(busy_line(second)).status == 204
        second += 10


def _lag(server, first, ahead):
    asked = time.time() + ahead
    seen = {row["host"]: row["seen"] for row in ask(server, SHOWN).to_pylist()}
    # `last_seen_at` is the end of a minute, so the first write that it does not show is in the next one.
    unseen = [max(seen.get(f"busy{each}", 0) + 10 * each, first) for each in range(WATCHED)]
    return max(asked - min(unseen), 0)


def parts(server):
    """Each process, with the name of the part that it belongs to."""
    supervisor = psutil.Process(server.process.pid)
    yield "supervisor", supervisor
    for part in supervisor.children():
        for process in (part, *part.children(recursive=True)):
            yield part.cmdline()[4], process


def _watch_memory(server, stop):
    peak = 0
    while not stop.wait(0.25):
        with suppress(psutil.Error, IndexError):
            peak = max(peak, sum(process.memory_info().rss for _, process in parts(server)))
    return peak


def _usage(server):
    memory, cpu = Counter(), Counter()
    for name, process in parts(server):
        with suppress(psutil.Error):
            memory[name] += process.memory_info().rss >> 20
            cpu[name] += sum(process.cpu_times()[:4])
    return ", ".join(f"{name} {cpu[name]:.0f} CPU-s {memory[name]} MB" for name in cpu)


@dataclass
class Watched:
    sent: dict
    peak_bytes: int
    lag: float

    def results(self, name, most_gb):
        yield Result(f"{name}: writes refused", "requests", self.sent["retries"], at_most=0)
        yield Result(f"{name}: p99 of answers", "s", self.sent["p99_seconds"], at_most=1)
        yield Result(f"{name}: peak memory, all processes", "GB", self.peak_bytes / 2**30, at_most=most_gb)
        yield Result(f"{name}: findings behind, at worst", "s", self.lag, at_most=90)


def watch(server, agents, first, ahead=0):
    """Until the agents end. The busy machines write from the second `first` on, by a clock that is `ahead`."""
    stop, lag, said = threading.Event(), 0, time.monotonic()
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(_write_busy, server, first, ahead, stop)
        memory = threads.submit(_watch_memory, server, stop)
        try:
            while psutil.Process(agents.pid).status() != psutil.STATUS_ZOMBIE:
                lag = max(lag, behind := _lag(server, first, ahead))
                if time.monotonic() - said > 30:
                    said = time.monotonic()
                    say(f"Findings are {behind:.0f} s behind, at worst {lag:.0f}; {_usage(server)}")
                time.sleep(POLL_SECONDS)
        finally:
            stop.set()
            agents_cpu = cpu_of(lambda: (agents.kill(), agents.wait()))
        writing.result()
    assert agents.returncode == 0, "the agents failed"
    sent = json.load(agents.stdout)
    say(f"The agents took {agents_cpu:.0f} CPU-s, and the longest answer {sent['longest_seconds']:.2f} s")
    return Watched(sent, memory.result(), lag)


def measure(options):
    with scratch(options) as data:
        with Served(data) as server:
            first = int(time.time()) // 10 * 10
            # A rule holds only after some minutes.
            server.write("".join(map(busy_line, range(first - 1800, first, 10))))
            agents = start_live(options, server.url, hosts=options.agents, seconds=options.minutes * 60)
            watched = watch(server, agents, first)
            server_cpu = cpu_of(server.stop)
        check_log(server)
        check_agents(data, watched.sent, options.agents, datetime.fromtimestamp(first, UTC))
    name = f"{options.agents:,} agents for {options.minutes:g} min"
    yield from watched.results(name, most_gb=2)
    yield Result(f"{name}: whole server", "M values/CPU-s", watched.sent["values"] / server_cpu / 1e6)


def check_log(server):
    trouble = [line for line in server.log if "Restarting" in line or "Could not" in line]
    assert not trouble, "".join(server.log)


def check_agents(data, sent, agents, since):
    """All that they sent from `since` on is stored, and has given each of them figures."""
    new = f"time >= TIMESTAMPTZ '{since}'"
    stored = f"FROM samples WHERE host < 'busy' AND {new}"
    checked = f"{stored} AND object = 'Processor' AND counter = 'Percent_Processor_Time'"
    check_sum(
        "vdiscope", sent, *rows(data, f"SELECT count(*) AS n, sum(value) AS total {checked}")[0].values()
    )
    assert rows(data, f"SELECT count(*) AS n {stored}") == [{"n": sent["values"]}]
    last = "time = (SELECT max(time) FROM host_minutes WHERE host NOT LIKE 'busy%')"
    for table, test in {"host_minutes": "iops_per_user > 0", "user_minutes": "cpu_pct > 0"}.items():
        derived = f"SELECT count(DISTINCT host) AS n FROM {table} WHERE {test} AND {new} AND {last}"
        # A host may have too few users for a figure of each.
        assert rows(data, derived)[0]["n"] >= 0.98 * agents, table
