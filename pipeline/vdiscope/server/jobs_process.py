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

from vdiscope.config import reserve
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Watched
from vdiscope.detect.silence import allowed_gap
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.ledger import Ledger
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MICROSECOND, MINUTE, Period, floor, now
from vdiscope.server.disk_forecast import forecast, notify_of
from vdiscope.server.full_disk import make_room
from vdiscope.server.status import publish, status_by_folder
from vdiscope.store import derived
from vdiscope.store.owner import jobs_lock
from vdiscope.store.purge import purge

log = logging.getLogger(__name__)

_TIDY_SECONDS = 600
# Long enough for an import that waits for the jobs' lock to get it, also when cycles run back to back.
_LEAST_PAUSE_SECONDS = 0.15
# Of each cycle, for reading stored files to find damage before a query does.
_SCRUB_SHARE = 0.005
_BACKLOG_SHARE = 0.8
# What is left of the backlog is done after the next start.
_BACKLOG_SHARE_OF_A_STOP = 0.4


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    with suppress(psutil.Error):
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    watched = Watched(folder, Jobs, "jobs")
    jobs = watched.get()
    ready("")
    listening_since = derived_at = now()
    next_tidy = 0.0
    while not stop.is_set():
        began, began_at, before = time.monotonic(), now(), jobs
        if (jobs := watched.get()) is not before:
            log.info(
                "The configuration changed. It applies to new data; `vdiscope rebuild` applies it to history."
            )
        seconds = jobs.site.config.server.job_seconds
        if full := reserve.is_disk_full(folder):
            # Writes are being refused, so no machine is to blame for its silence.
            listening_since = now()
            with _attempt("make room"):
                make_room(jobs)
        with _attempt("derive figures"):
            jobs.derive(silent_until=_silent_until(jobs, listening_since), seconds=seconds * _BACKLOG_SHARE)
            derived_at = began_at
        if not full:
            with _attempt("compact"):
                jobs.compact()
            new_retention = jobs.site.config.retention != before.site.config.retention
            if new_retention or began >= next_tidy:
                next_tidy = began + _TIDY_SECONDS
                _tidy(jobs, at_once=new_retention)
        with _attempt("look for damaged files"):
            jobs.scrub(seconds * _SCRUB_SHARE)
        with _attempt("note its own health"):
            _note_health(jobs, derived_at, time.monotonic() - began)
        stop.wait(max(seconds - (time.monotonic() - began), _LEAST_PAUSE_SECONDS))
    jobs = watched.get()
    if not reserve.is_disk_full(folder):
        jobs.derive(seconds=jobs.site.config.server.stop_seconds * _BACKLOG_SHARE_OF_A_STOP)
        jobs.compact(settle=True)


def _tidy(jobs: Jobs, *, at_once: bool) -> None:
    with _attempt("tidy the store"):
        jobs.tidy()
        if at_once:
            purge(jobs.folder)
    with _attempt("forecast the disk"):
        notify_of(jobs.folder, forecast(jobs.tables.health, jobs.site.config.retention))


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


def _silent_until(jobs: Jobs, listening_since: datetime) -> datetime | None:
    """The present, if no newer counters have come in for a while. Then no data shows who fell silent."""
    rule, heard_at = (
        jobs.site.rules.get("silence"),
        Ledger.load(jobs.folder).watermarks.get("newest_live_seen_at"),
    )
    if rule and heard_at and now() - max(listening_since, heard_at) > allowed_gap(rule):
        return floor(now(), MINUTE)
    return None
