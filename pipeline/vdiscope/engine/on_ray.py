"""Has the stages of `Deriver` done as Ray tasks, one for each day. Only this needs the `ray` extra.

A task works on drafts of the tables, and stores files that no commit names. So it can die or run twice.
The process that holds the jobs' lock commits what the tasks return.
"""

import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import ray
from ray.exceptions import RayError, RayTaskError

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.engine.derive import Deriver, Runner, Stage
from vdiscope.engine.ledger import Ledger
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, DAY, Period, floor, union
from vdiscope.store.table import TableFile
from vdiscope.store.tables import Tables

FilesByTable = dict[str, list[TableFile]]


@dataclass(frozen=True)
class _Order:
    """All that a task needs. It reads no site file and no Delta log."""

    release: str
    folder: DataFolder
    store_url: str | None
    site: Site
    ledger: Ledger
    files: FilesByTable
    stage: Stage
    periods: Sequence[Period]
    look_back: timedelta


@dataclass(frozen=True)
class _Outcome:
    days: Period
    # All the files that each derived table is to have in `days`.
    files: FilesByTable
    covered: list[Period]
    qualified_names: set[str]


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


def _run(deriver: Deriver, stage: Stage, periods: Sequence[Period], look_back: timedelta) -> list[Period]:
    tables, ledger = deriver.tables, deriver.ledger
    folder = tables.samples.folder
    files = {table.name: table.files() for table in (tables.samples, *tables.derived)}
    order = ray.put(
        _Order(
            version("vdiscope"),
            folder,
            folder.store_url,
            deriver.site,
            ledger,
            files,
            stage,
            periods,
            look_back,
        )
    )
    task, partitions = ray.remote(_work), _partitions(files[tables.samples.name])
    running = [task.remote(order, days) for days in partitions]
    covered = []
    while running:
        (finished,), running = ray.wait(running)
        outcome = _outcome_of(finished)
        for table in tables.derived:
            old, new = set(table.files_in(outcome.days)), set(outcome.files[table.name])
            if old != new:
                table.record(list(new - old), list(old - new))
        ledger.qualified_names |= outcome.qualified_names
        covered += outcome.covered
        if stage is Deriver.from_samples:
            deriver.progress(1 - len(running) / len(partitions))
    return union(covered)


def _outcome_of(finished: "ray.ObjectRef[_Outcome]") -> _Outcome:
    try:
        return ray.get(finished)
    except RayTaskError as error:
        raise error.cause from None
    except RayError as error:
        raise VdiscopeError(f"Ray gave up on a task. Run the command again. {error}") from None


def _partitions(samples: Sequence[TableFile]) -> list[Period]:
    """All of time, cut at midnights. No file of a derived table crosses one, so tasks share none."""
    days = sorted({floor(file.period.start, DAY) for file in samples})
    return [Period(*edges) for edges in pairwise([ALL_TIME.start, *days[1:], ALL_TIME.end])]


def _work(order: _Order, days: Period) -> _Outcome:
    if order.release != version("vdiscope"):
        raise VdiscopeError(f"A Ray node has vdiscope {version('vdiscope')}, and not {order.release}.")
    if not order.store_url and not order.folder.exists():
        raise VdiscopeError(
            f"A Ray node cannot see {order.folder.root}. Mount it there, or use a store on S3."
        )
    with tempfile.TemporaryDirectory(prefix="vdiscope-") as scratch:
        folder = DataFolder.with_store(Path(scratch), order.store_url) if order.store_url else order.folder
        tables = Tables(folder, order.site.catalog)
        for table in (tables.samples, *tables.derived):
            table.pin(order.files[table.name])
        # The rows just before `days` are another task's. They are worked out here too, and then left out.
        bounds = days.widened(order.look_back, timedelta(0))
        covered = order.stage(Deriver(tables, order.site, order.ledger, bounds=bounds), order.periods)
        files = {table.name: table.files_in(days) for table in tables.derived}
    return _Outcome(days, files, days.within(covered or []), order.ledger.qualified_names)
