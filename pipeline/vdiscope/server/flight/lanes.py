"""Which query gets which worker, so that heavy queries cannot keep a cheap one waiting.

Nothing tells a query's cost beforehand. So one that finds every worker busy gets a short trial on one more, the
express worker. If that is not enough, it waits for an ordinary one, and has not lost its place.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar

from vdiscope.server.flight.refusal import Refusal

_Worker = TypeVar("_Worker")
_POLL_SECONDS = 0.25


@dataclass(eq=False)
class Place:
    sql: str
    deadline: float
    waiting: bool = True
    heavy: bool = False


class Lanes(Generic[_Worker]):
    def __init__(self, ordinary: Sequence[_Worker], express: _Worker) -> None:
        self.express = express
        self._idle = list(ordinary)
        self._express_is_idle = True
        self._places: list[Place] = []
        self._changed = threading.Condition()

    @contextmanager
    def place(self, sql: str, most_seconds: float) -> Iterator[Place]:
        place = Place(sql, time.monotonic() + most_seconds)
        with self._changed:
            self._places.append(place)
        try:
            yield place
        finally:
            with self._changed:
                self._places.remove(place)
                self._changed.notify_all()

    @contextmanager
    def worker(self, place: Place, cancelled: Callable[[], bool]) -> Iterator[_Worker]:
        with self._changed:
            place.waiting = True
            while True:
                if cancelled():
                    raise Refusal("cancelled", "The query was cancelled.")
                if (worker := self._take(place)) is not None:
                    break
                if time.monotonic() > place.deadline:
                    busy = "The query server is too busy (concurrent_queries under [query]). Try again."
                    raise Refusal("unavailable", busy)
                self._changed.wait(_POLL_SECONDS)
            place.waiting = False
            self._changed.notify_all()
        try:
            yield worker
        finally:
            self.give_back(worker)

    def take_express(self) -> bool:
        """True if it was idle, and is now the caller's to give back."""
        with self._changed:
            was_idle, self._express_is_idle = self._express_is_idle, False
            return was_idle

    def give_back(self, worker: _Worker) -> None:
        with self._changed:
            if worker is self.express:
                self._express_is_idle = True
            else:
                self._idle.append(worker)
            self._changed.notify_all()

    def mark_heavy(self, sql: str) -> None:
        """Viewers of one dashboard send the same query, and one trial tells for all."""
        with self._changed:
            for place in self._places:
                place.heavy |= place.sql == sql

    def _take(self, place: Place) -> _Worker | None:
        waiting = [each for each in self._places if each.waiting]
        if place in waiting[: len(self._idle)]:
            # The one used last is used next, so a quiet server keeps one warm process.
            return self._idle.pop()
        # The newest is tried first, or it would wait for the trial of every heavy query before it.
        untried = [each for each in waiting if not each.heavy]
        return self.express if untried[-1:] == [place] and self.take_express() else None
