"""A worker's process: a locked DuckDB that runs one query at a time."""

import multiprocessing
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import duckdb
import psutil
import pyarrow as pa

from vdiscope.config.folder import DataFolder
from vdiscope.config.query import Query
from vdiscope.query.latest import Snapshot
from vdiscope.server.flight import wire
from vdiscope.server.flight.database import Database
from vdiscope.server.flight.refusal import Refusal
from vdiscope.server.signals import leave_the_console_to_the_supervisor

# How Grafana writes `$__timeFrom` and `$__timeTo`. DuckDB would drop the offset, and shift the range by hours.
_TIME_WITH_OFFSET = re.compile(r"cast\('(\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d)' as timestamp\)")
# In CPU time, which does not depend on how many other queries are running.
_TRIAL_SECONDS = 0.5
_INTERRUPT_SECONDS = 1
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Task:
    """`changes` bring the views up to date before `sql` runs."""

    changes: Snapshot
    sql: str
    parameters: Mapping[str, object]
    is_trial: bool = False


class TooHeavy(Exception):
    """The query needs more than a trial allows."""


def serve(pipe: Connection, folder: DataFolder, limits: Query) -> None:
    """Answers each `Task` with a `Result`, a `Refusal` or `TooHeavy`."""
    leave_the_console_to_the_supervisor()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(psutil.Error):
        # As low as the jobs, so that writes come first and findings are not starved.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
    database = Database(folder, limits)
    with suppress(EOFError, ConnectionError):
        pipe.send(b"")
        while True:
            pipe.send(_answer(database, pipe.recv(), limits))


def too_much_memory(limits: Query) -> Refusal:
    return Refusal(
        "invalid",
        f"The query needs more than the limit of {limits.max_memory_mb:,} MB of memory "
        "(max_memory_mb under [query]). Ask for a shorter period or fewer hosts.",
    )


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _answer(database: Database, task: Task, limits: Query) -> wire.Result | Refusal | TooHeavy:
    try:
        database.update(task.changes)
    except Refusal as refusal:
        return refusal
    sql = _TIME_WITH_OFFSET.sub(r"cast(cast('\1' as timestamptz) as timestamp)", task.sql)
    if not task.is_trial:
        return _run(database, sql, task.parameters, limits)
    with _interrupted_if_heavy(database.connection) as interrupted:
        answer = _run(database, sql, task.parameters, limits)
    return TooHeavy() if interrupted.is_set() and isinstance(answer, Refusal) else answer


@contextmanager
def _interrupted_if_heavy(connection: duckdb.DuckDBPyConnection) -> Iterator[threading.Event]:
    done, interrupted, deadline = threading.Event(), threading.Event(), time.process_time() + _TRIAL_SECONDS

    def watch() -> None:
        while not done.wait(_POLL_SECONDS):
            if time.process_time() > deadline + _INTERRUPT_SECONDS:
                # An interrupt waits for the running function to return.
                os._exit(0)
            if time.process_time() > deadline:
                interrupted.set()
                connection.interrupt()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield interrupted
    finally:
        done.set()
        watcher.join()


def _run(
    database: Database, sql: str, parameters: Mapping[str, object], limits: Query
) -> wire.Result | Refusal:
    try:
        return wire.result_of(database.relation(sql, parameters), limits)
    except Refusal as refusal:
        return refusal
    except (duckdb.FatalException, duckdb.InternalException) as error:
        return Refusal("unavailable", str(error))
    except duckdb.PermissionException:
        return Refusal("forbidden", "The query server reads only the views, and no file.")
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        # An error after the first rows comes through Arrow, with DuckDB's text but not its class.
        return (
            too_much_memory(limits) if "Out of Memory Error" in str(error) else Refusal("invalid", str(error))
        )
