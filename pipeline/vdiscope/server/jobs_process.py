"""The jobs' process: a cycle at each interval, and a last one after the collector has stopped."""

import logging
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import polars as pl
import psutil

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Watched
from vdiscope.detect.silence import allowed_gap
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.ledger import Ledger
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MICROSECOND, MINUTE, Period, floor, now
from vdiscope.server.status import publish, status_by_folder
from vdiscope.store import derived
from vdiscope.store.owner import jobs_lock

log = logging.getLogger(__name__)

_TIDY_SECONDS = 600
# Long enough for an import that waits for the jobs' lock to get it, also when cycles run back to back.
_LEAST_PAUSE_SECONDS = 0.15
# Of each cycle, for reading stored files to find damage before a query does.
_SCRUB_SHARE = 0.005


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    with suppress(psutil.Error):
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    watched = Watched(folder, Jobs)
    jobs = watched.get()
    ready("")
    started_at = derived_at = now()
    next_tidy = 0.0
    while not stop.is_set():
        began, began_at = time.monotonic(), now()
        if jobs is not (jobs := watched.get()):
            log.info(
                "The configuration changed. It applies to new data; `vdiscope rebuild` applies it to history."
            )
        with _attempt("derive figures"):
            jobs.derive(
                silent_until=_silent_until(jobs, started_at),
                seconds=jobs.site.config.server.job_seconds * 0.8,
            )
            derived_at = began_at
        with _attempt("compact"):
            jobs.compact()
        if began >= next_tidy:
            next_tidy = began + _TIDY_SECONDS
            with _attempt("tidy the store"):
                jobs.tidy()
        with _attempt("look for damaged files"):
            jobs.scrub(jobs.site.config.server.job_seconds * _SCRUB_SHARE)
        with _attempt("note its own health"):
            _note_health(jobs, derived_at, time.monotonic() - began)
        stop.wait(max(jobs.site.config.server.job_seconds - (time.monotonic() - began), _LEAST_PAUSE_SECONDS))
    jobs = watched.get()
    jobs.derive()
    jobs.compact(settle=True)


@contextmanager
def _attempt(what: str) -> Iterator[None]:
    """A step that fails is tried again in the next cycle, and does not hold up the others."""
    try:
        yield
    except (VdiscopeError, ConnectionError) as error:
        log.error("Could not %s: %s", what, error)
    except Exception:
        log.exception("Could not %s.", what)


def _note_health(jobs: Jobs, derived_at: datetime, cycle_seconds: float) -> None:
    tables, present = jobs.tables, now()
    figures = {
        "job_lag_seconds": (present - derived_at).total_seconds(),
        "job_cycle_seconds": cycle_seconds,
        "jobs_noted_at_seconds": present.timestamp(),
        "store_bytes": sum(
            file.size for table in (tables.samples, *tables.derived) for file in table.files()
        ),
        "disk_free_bytes": shutil.disk_usage(jobs.folder.root).free,
    }
    if last_write := tables.samples.last_write():
        figures["last_write_age_seconds"] = (present - last_write).total_seconds()
    publish(jobs.folder, "jobs", figures)
    rows = pl.DataFrame(
        {"source": source, "metric": metric, "value": float(value)}
        for source, noted in status_by_folder(jobs.folder).items()
        for metric, value in noted.items()
    )
    with jobs_lock(jobs.folder):
        derived.replace(
            tables.health, Period(present, present + MICROSECOND), rows.with_columns(time=present)
        )


def _silent_until(jobs: Jobs, started_at: datetime) -> datetime | None:
    """The present, if no newer counters have come in for a while. Then no data shows who fell silent."""
    rule, heard_at = (
        jobs.site.rules.get("silence"),
        Ledger.load(jobs.folder).watermarks.get("newest_live_seen_at"),
    )
    if rule and heard_at and now() - max(started_at, heard_at) > allowed_gap(rule):
        return floor(now(), MINUTE)
    return None
