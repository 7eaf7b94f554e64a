"""A server that has been running for two hours, at a chosen minute, without waiting for that.

The last minutes are real samples. The minutes before them are copies of one minute's figures, which cost a
cycle as much as real ones do. The server's clock and the agents' are set ahead to where the store ends.
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from ingest import collect_and_compact
from load import bodies, start_live
from measuring import prepared, scratch
from realtime import busy_line

from harness import Served, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.derive import Deriver
from vdiscope.engine.ledger import Ledger
from vdiscope.engine.tables import Tables
from vdiscope.periods import HOUR, MINUTE, Period
from vdiscope.store import derived
from vdiscope.store.declaration import SAMPLES

# A Monday. It lies ahead, since machines that send the past are taken to have slow clocks.
_HOUR = datetime(2046, 3, 5, 10, tzinfo=UTC)
_SAMPLED = 5 * MINUTE
_COPIED = ("host_minutes", "instance_minutes", "user_minutes")
_SECONDS_TO_START = 5


@dataclass
class Running:
    server: Served
    # Of the server's clock.
    ahead: int


@dataclass
class Fleet:
    agents: int
    interval: int
    minute: int

    @property
    def end(self):
        return _HOUR + self.minute * MINUTE

    def store(self, options):
        name = f"store-{options.seed}-{options.seats}-{self.agents}-{self.interval}-{self.minute}"
        start = self.end - _SAMPLED

        def collect(folder):
            sent = bodies(
                options, hosts=self.agents, start=start, seconds=_SAMPLED.seconds, interval=self.interval
            )
            collect_and_compact(folder / "data", sent)
            seconds = range(int(start.timestamp()), int(self.end.timestamp()), 10)
            store_live(folder / "data", "".join(map(busy_line, seconds)))

        def derive(data, *arguments):
            environment = _clock(int(self.end.timestamp() - time.time()))
            environment["PYTHONPATH"] += os.pathsep + os.pathsep.join(sys.path)
            subprocess.run(
                [sys.executable, __file__, data, *arguments], env=os.environ | environment, check=True
            )

        def fill(folder):
            derive(shutil.copytree(samples, folder / "data"), start.isoformat())

        samples = prepared(options, f"{name}-samples", collect) / "data"
        data = prepared(options, f"{name}-{_logic(samples)}", fill) / "data"
        # Other jobs may have changed since, and their backlog is no part of a measurement.
        derive(data)
        return data

    @contextmanager
    def served(self, options):
        with scratch(options, self.store(options)) as data:
            first = (int(time.time()) + _SECONDS_TO_START) // self.interval * self.interval + self.interval
            ahead = int(self.end.timestamp()) - first
            with Served(data, env=_clock(ahead)) as server:
                yield Running(server, ahead)

    def start(self, options, running, seconds):
        flags = {"interval": self.interval, "ahead": running.ahead, "start": int(self.end.timestamp())}
        return start_live(options, running.server.url, hosts=self.agents, seconds=seconds, **flags)


def _clock(ahead):
    return {"PYTHONPATH": str(Path(__file__).parent / "clock"), "BENCH_SECONDS_AHEAD": str(ahead)}


def _logic(data):
    """A job of another version would work its rows out again, and find no samples for the copies."""
    folder = DataFolder.at(data)
    versions = {job.name: job.version for job in Tables(folder, load_site(folder)).jobs}
    return f"v{versions['host_minutes']}.{versions['user_minutes']}"


def _fill(jobs, sampled_from):
    model = sampled_from + 2 * MINUTE
    for table in (jobs.tables[name] for name in _COPIED):
        rows = derived.read(table, Period(model, model + MINUTE))
        times = pl.selectors.datetime() - pl.selectors.matches("logon_time")
        for minute in Period(_HOUR - HOUR, sampled_from).split(MINUTE):
            derived.replace(table, minute, rows.with_columns(times.as_expr() + (minute.start - model)))
    deriver = Deriver(jobs.tables, jobs.site, Ledger.load(jobs.folder))
    reads_samples = [job for job in jobs.tables.jobs if SAMPLES in job.inputs]
    deriver.redo_all(job for job in jobs.tables.jobs if job not in reads_samples)
    deriver.save()
    jobs.derive()
    jobs.tidy()


if __name__ == "__main__":
    jobs = Jobs(DataFolder.at(sys.argv[1]))
    jobs.derive()
    if sys.argv[2:]:
        _fill(jobs, datetime.fromisoformat(sys.argv[2]))
