"""What every row shares: its result, the clocks, and the cache of prepared inputs."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil


@dataclass
class Result:
    """A line of the table. The target bounds `measured / peer`, or without a peer `measured` itself."""

    work: str
    unit: str
    measured: float
    peer: float | None = None
    peer_name: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        return self.measured / self.peer if self.peer else None

    @property
    def met(self):
        judged = self.ratio if self.peer else self.measured
        if self.at_least is not None:
            return judged >= self.at_least
        return None if self.at_most is None else judged <= self.at_most


def say(text):
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr, flush=True)


def cpu_of(finish):
    """The whole life's CPU seconds of the processes that `finish` waits for, and of their children.

    The system adds a child's time to its parent's account only at that moment.
    """
    before = os.times()
    finish()
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def seconds_of(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_seconds(*works, repeats):
    """The median time of each. They take turns, so that a disturbance meets them alike."""
    rounds = [[seconds_of(work) for work in works] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def timed_command(command):
    """Its seconds, and its peak memory in GB."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, process.memory_info().rss)
        time.sleep(0.01)
    assert process.returncode == 0, command
    return time.perf_counter() - began, peak / 2**30


def python(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def prepared(options, name, make):
    """The folder `name` of the cache, which `make` fills if no earlier run finished doing so."""
    folder = options.work / name
    if not (folder / "complete").exists():
        say(f"Preparing {name}")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "complete").touch()
    return folder


def _copy(source, target):
    """Parquet files never change, so a copy can share them."""
    (os.link if source.endswith(".parquet") else shutil.copy2)(source, target)


@contextmanager
def scratch(options, copy_of=None):
    """A path for one run's data. It is on the cache's disk, since a sync in memory would cost nothing."""
    folder = options.work / f"scratch-{os.getpid()}-{time.monotonic_ns()}"
    shutil.copytree(copy_of, folder, copy_function=_copy) if copy_of else folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)
