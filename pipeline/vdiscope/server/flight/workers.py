"""Runs each query in one of a few worker processes.

DuckDB's memory limit is shared by all queries of a database and misses large strings and lists, and an interrupt
waits for the running function to return. A process can be measured and ended whatever it does, and takes no
other query with it.
"""

import multiprocessing
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import psutil
from deltalake.exceptions import DeltaError

from vdiscope.config.folder import DataFolder
from vdiscope.config.query import Query
from vdiscope.query.latest import Latest, Snapshot
from vdiscope.server.flight import engine
from vdiscope.server.flight.lanes import Lanes
from vdiscope.server.flight.refusal import Refusal
from vdiscope.server.flight.wire import Result

_POLL_SECONDS = 0.05
_START_SECONDS = 120
# Dashboards cancel often, and letting a quick query finish costs less than starting a new process.
_QUICK_SECONDS = 1
# What a process needs beside the memory that DuckDB counts and the copies of its result.
_OVERHEAD_MB = 256


class Worker:
    """Its process starts when it is first needed."""

    def __init__(self, folder: DataFolder, limits: Query, *, is_express: bool = False) -> None:
        self._folder, self._limits, self._is_express = folder, limits, is_express
        self._process: Any = None
        self._defined = Snapshot()

    @property
    def is_started(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        if self._process and self._process.is_alive():
            return
        self.end()
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        process = context.Process(target=engine.serve, args=(theirs, self._folder, self._limits))
        with theirs:
            process.start()
        self._process = process
        if not self._pipe.poll(_START_SECONDS):
            raise TimeoutError
        self._pipe.recv()

    def end(self) -> None:
        if self._process:
            self._process.kill()
            self._process.join()
            self._pipe.close()
        self._process, self._defined = None, Snapshot()

    def run(
        self,
        views: Snapshot,
        sql: str,
        parameters: Mapping[str, object],
        cancelled: Callable[[], bool],
    ) -> Result:
        try:
            self.start()
            self._pipe.send(engine.Task(views.since(self._defined), sql, parameters, self._is_express))
            self._defined = views
            self._watch(cancelled)
            answer: Result | Refusal | engine.TooHeavy = self._pipe.recv()
        except Refusal:
            self.end()
            raise
        except (EOFError, OSError, psutil.Error):
            self.end()
            if self._is_express:
                raise engine.TooHeavy from None
            raise Refusal("unavailable", "The process that ran this query ended without an answer.") from None
        if isinstance(answer, engine.TooHeavy):
            raise answer
        if isinstance(answer, Refusal):
            if answer.kind == "unavailable":
                self.end()
            raise answer
        return answer

    def _watch(self, cancelled: Callable[[], bool]) -> None:
        limits, began = self._limits, time.monotonic()
        most_mb = limits.max_memory_mb + 3 * limits.max_result_mb + _OVERHEAD_MB
        while not self._pipe.poll(_POLL_SECONDS):
            seconds = time.monotonic() - began
            if seconds > limits.max_seconds:
                raise Refusal(
                    "timed out",
                    f"The query was stopped at the limit of {limits.max_seconds:g} s (max_seconds under [query]).",
                )
            if seconds > _QUICK_SECONDS and cancelled():
                raise Refusal("cancelled", "The query was cancelled.")
            if psutil.Process(self._process.pid).memory_info().rss > most_mb * 2**20:
                raise engine.too_much_memory(limits)


class Workers:
    def __init__(self, folder: DataFolder, limits: Query) -> None:
        self._limits = limits
        self._latest = Latest(folder)
        ordinary = [Worker(folder, limits) for _ in range(limits.concurrent_queries)]
        self._lanes = Lanes(ordinary, Worker(folder, limits, is_express=True))
        self._all = [*ordinary, self._lanes.express]
        self._taken_at: dict[Worker, float] = {}

    def run(self, sql: str, parameters: Mapping[str, object], cancelled: Callable[[], bool]) -> Result:
        if self._taken_at and not self._lanes.express.is_started and self._lanes.take_express():
            # Queries have begun to overlap. Among heavy ones, starting a process takes many seconds.
            threading.Thread(target=self._warm_express, daemon=True).start()
        # Long enough for any query ahead to end.
        with self._lanes.place(sql, 2 * self._limits.max_seconds) as place:
            while True:
                with self._lanes.worker(place, cancelled) as worker:
                    try:
                        return self._run_on(worker, sql, parameters, cancelled)
                    except engine.TooHeavy:
                        self._lanes.mark_heavy(sql)

    def is_stuck(self) -> bool:
        """A query has held its worker for longer than it may run, so it waits where no limit reaches it."""
        oldest = min(self._taken_at.copy().values(), default=time.monotonic())
        return time.monotonic() - oldest > self._limits.max_seconds + _QUICK_SECONDS

    def close(self) -> None:
        for worker in self._all:
            worker.end()

    def _warm_express(self) -> None:
        try:
            with suppress(Refusal, engine.TooHeavy):
                self._run_on(self._lanes.express, "SELECT 1", {}, lambda: False)
        finally:
            self._lanes.give_back(self._lanes.express)

    def _run_on(
        self, worker: Worker, sql: str, parameters: Mapping[str, object], cancelled: Callable[[], bool]
    ) -> Result:
        self._taken_at[worker] = time.monotonic()
        try:
            views = self._latest.snapshot()
            try:
                return worker.run(views, sql, parameters, cancelled)
            except Refusal as refusal:
                # `forget` and a full disk delete replaced files at once, also from under a query.
                if "IO Error" not in refusal.message or (newer := self._latest.snapshot()) == views:
                    raise
            self._taken_at[worker] = time.monotonic()
            return worker.run(newer, sql, parameters, cancelled)
        except (DeltaError, OSError) as error:
            raise Refusal("unavailable", f"Cannot read the tables: {error}") from None
        finally:
            del self._taken_at[worker]
