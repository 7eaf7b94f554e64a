"""`kill -9` of the collector and the jobs at random moments, while agents send and retry."""

import itertools
import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import psutil
import pytest
import urllib3

from faults import LONG, cpu, post, stored, tokens  # noqa: F401
from harness import rows, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.periods import DAY, HOUR, floor, now
from vdiscope.server import collector_process, jobs_process

ROUNDS = {"collector": 160, "jobs": 40} if LONG else {"collector": 6, "jobs": 2}
HOSTS = 50
# Every part is always at work, and every start of the jobs has expired samples to delete.
BUSY = "[server]\nflush_seconds = 0.1\njob_seconds = 0.01\n[retention]\nraw_days = 3\n"


def work(name, root, address, pipe):
    # The jobs would lower their priority, and on a busy machine a round would then take minutes.
    psutil.Process.nice = lambda *_: None
    stop = threading.Event()
    threading.Thread(target=lambda: (pipe.poll(None), stop.set()), daemon=True).start()
    {"collector": collector_process, "jobs": jobs_process}[name].run(
        DataFolder.at(root), address, stop, pipe.send
    )


class Part:
    """Forked with its libraries loaded where the system can, which makes a round cheap."""

    def __init__(self, name, root):
        self.name, self.root, self.address = name, root, "127.0.0.1:0"
        self.start()

    def start(self):
        forks = "forkserver" in multiprocessing.get_all_start_methods()
        context = multiprocessing.get_context("forkserver" if forks else "spawn")
        context.set_forkserver_preload([jobs_process.__name__, "vdiscope.query.views", "pytest", "urllib3"])
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=work, args=(self.name, self.root, self.address, theirs))
        self.process.start()
        theirs.close()
        self.address = self.pipe.recv()

    def kill_after(self, cpu_seconds):
        """By its own clock, so that a busy machine does not move every kill to the start of a cycle."""
        process = psutil.Process(self.process.pid)
        end = sum(process.cpu_times()[:2]) + cpu_seconds
        while sum(process.cpu_times()[:2]) < end:
            assert self.process.is_alive()
            time.sleep(0.01)
        self.process.kill()
        self.process.join()

    def stop(self):
        self.pipe.close()
        self.process.join()
        return self.process.exitcode


@pytest.mark.usefixtures("tokens")
def test_no_acknowledged_value_is_lost_or_doubled_and_the_figures_are_right(data):
    folder = DataFolder.at(data).create()
    folder.config_file.write_text(BUSY)
    start, stop, numbers = floor(now() - DAY, HOUR), threading.Event(), itertools.count()
    parts = {name: Part(name, data) for name in ROUNDS}

    def deliver(body):
        with suppress(urllib3.exceptions.HTTPError):
            return post(parts["collector"].address, body).status == 204

    def send():
        while not stop.wait(0.1):
            second = next(numbers)
            lines = [cpu(start + timedelta(seconds=second), second % 60, f"h{host}") for host in range(HOSTS)]
            wait_for(lambda: deliver("\n".join([*lines, cpu(start - 9 * DAY, -1)])))  # noqa: B023

    def keep_killing(name, longest):
        chance = random.Random(name)
        for _ in range(ROUNDS[name]):
            parts[name].kill_after(chance.uniform(0, longest))
            # Now, since compaction would hide a double by the end.
            assert stored(
                folder, "FROM samples SELECT host, time GROUP BY ALL HAVING count(*) > 1"
            ).is_empty()
            parts[name].start()

    with ThreadPoolExecutor(4) as pool:
        senders = [pool.submit(send) for _ in range(2)]
        try:
            list(pool.map(keep_killing, ("collector", "jobs"), (0.1, 1.5)))
        finally:
            stop.set()
            failures = [sender.exception() for sender in senders]
            statuses = [part.stop() for part in parts.values()]
    assert (failures, statuses) == ([None, None], [0, 0])

    seconds, recent = next(numbers), f"time >= '{start}'"
    expected = {(f"h{host}", second, second % 60) for host in range(HOSTS) for second in range(seconds)}
    found = stored(
        folder, f"SELECT host, epoch(time) - {start.timestamp()}, value FROM samples WHERE {recent}"
    ).rows()
    print(f"{ROUNDS} rounds, {len(expected)} values acknowledged, {len(expected - set(found))} lost")
    assert (len(found), len(expected - set(found))) == (len(expected), 0)
    # The mean of 0 to n - 1 is (n - 1) / 2.
    means = [(min(60, seconds - first) - 1) / 2 for first in range(0, seconds, 60) for _ in range(HOSTS)]
    minutes = rows(data, f"SELECT cpu_pct FROM host_minutes WHERE {recent} ORDER BY time")
    assert [row["cpu_pct"] for row in minutes] == pytest.approx(means)
    assert not folder.damaged.exists()
