"""Has a job done as Ray tasks, one for each day. Only this needs the `ray` extra.

A task works on drafts of the tables, and stores files that no commit names. So it can die or run twice.
The process that holds the jobs' lock commits what the tasks return.
"""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.engine.batching import Batcher
from vdiscope.engine.derive import Runner
from vdiscope.engine.tables import Tables
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, Period, floor, overlap
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Work
from vdiscope.store.table import TableFile

_WAIT_SECONDS = 10
FilesByTable = dict[str, list[TableFile]]


@dataclass(frozen=True)
class _Order:
    """All that a task needs. It reads no site file and no Delta log."""

    release: str
    folder: DataFolder
    store_url: str | None
    site: Site
    files: FilesByTable
    job: str
    periods: Sequence[Period]


@dataclass(frozen=True)
class _Outcome:
    days: Period
    # All the files that each of the job's tables is to have in `days`.
    files: FilesByTable


@contextmanager
def cluster(address: str) -> Iterator[Runner]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise VdiscopeError(f"Cannot join the Ray cluster at {address}: {error}") from None
    try:
        yield _run
    finally:
        ray.shutdown()


def _run(
    tables: Tables, site: Site, job: Job, periods: Sequence[Period], waiting: Callable[[], None]
) -> None:
    folder = tables.samples.folder
    files = {name: table.files() for name, table in tables.items()}
    order = ray.put(_Order(version("vdiscope"), folder, folder.store_url, site, files, job.name, periods))
    task = ray.remote(_work)
    running = [task.remote(order, days) for days in reversed(_partitions(files[SAMPLES], periods))]
    while running:
        finished, running = ray.wait(running, timeout=_WAIT_SECONDS)
        for outcome in map(_outcome_of, finished):
            for name, made in outcome.files.items():
                old, new = set(tables[name].files_in(outcome.days)), set(made)
                if old != new:
                    tables[name].record(list(new - old), list(old - new))
        waiting()


def _outcome_of(finished: "ray.ObjectRef[_Outcome]") -> _Outcome:
    try:
        return ray.get(finished)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise VdiscopeError(f"Ray gave up on a task. Run the command again. {error}") from None


def _partitions(samples: Sequence[TableFile], periods: Sequence[Period]) -> list[Period]:
    """The days of `periods`, cut at midnights. No file of a derived table crosses one, so tasks share none."""
    whole = Period(periods[0].start, periods[-1].end).aligned(DAY)
    days = {floor(file.period.start, DAY) for file in samples if whole.start < file.period.start < whole.end}
    parts = (Period(*edges) for edges in pairwise(sorted({whole.start, *days, whole.end})))
    return [part for part in parts if overlap([part], periods)]


def _work(order: _Order, days: Period) -> _Outcome:
    if order.release != version("vdiscope"):
        raise VdiscopeError(f"A Ray node has vdiscope {version('vdiscope')}, and not {order.release}.")
    if not order.store_url and not order.folder.exists():
        raise VdiscopeError(
            f"A Ray node cannot see {order.folder.root}. Mount it there, or use a store on S3."
        )
    with tempfile.TemporaryDirectory(prefix="vdiscope-") as scratch:
        folder = DataFolder.with_store(Path(scratch), order.store_url) if order.store_url else order.folder
        tables = Tables(folder, order.site)
        for name, table in tables.items():
            table.pin(order.files[name])
        job = next(each for each in tables.jobs if each.name == order.job)
        # The rows just before `days` are another task's. They are worked out here too, and then left out.
        for window in Batcher(tables, job).windows(
            days.widened(job.look_back, NO_TIME).within(order.periods)
        ):
            for step in Batcher(tables, job).in_steps(window):
                job.run(Work(job, tables, order.site, step))
        return _Outcome(days, {each.name: tables[each.name].files_in(days) for each in job.outputs})
