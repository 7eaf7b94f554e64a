"""How far each set has been read. A cursor is saved only after the server has acknowledged the lines before it."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pydantic import AwareDatetime, BaseModel, ValidationError

from vdiscope.clients.brokers.service import BrokerError, QueryError
from vdiscope.config import durable
from vdiscope.display import counted
from vdiscope.periods import from_micros, to_micros

log = logging.getLogger(__name__)

# Returns once the lines are acknowledged.
Deliver = Callable[[bytes], None]
State = TypeVar("State", bound=BaseModel)

_BATCH_LINES = 10_000
_BATCH_SECONDS = 5
_PROGRESS_SECONDS = 10


@dataclass
class Poll:
    """One poll of one broker: where it writes and keeps its cursors, and what it has done."""

    broker: str
    start: datetime
    state: Path
    deliver: Deliver
    written: int = 0
    # Sets that could not be read. They make the poll a failed one.
    failures: list[str] = field(default_factory=list)
    # Sets that this release lacks, or that no figure needs.
    passed_over: list[str] = field(default_factory=list)
    _told_at: float = field(default_factory=time.monotonic)

    def write(self, lines: Iterable[str]) -> None:
        remaining = iter(lines)
        while batch := list(islice(remaining, _BATCH_LINES)):
            self.deliver("\n".join(batch).encode(errors="replace"))
            self.written += len(batch)

    def load(self, name: str, kind: type[State]) -> State:
        path = self.state / f"{name}.json"
        try:
            return kind.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return kind()
        except ValidationError:
            log.warning("%s is damaged, so %s is read again from the start.", path, name)
            return kind()

    def save(self, name: str, state: BaseModel) -> None:
        durable.write_text(self.state / f"{name}.json", state.model_dump_json())

    def tell(self, name: str, reached: datetime) -> None:
        if time.monotonic() - self._told_at > _PROGRESS_SECONDS:
            self._told_at, rows = time.monotonic(), counted(self.written, "row")
            log.info(
                "%s: %s so far. Reading %s, at %s UTC.", self.broker, rows, name, f"{reached:%Y-%m-%d %H:%M}"
            )

    @contextmanager
    def attempt(self, *, absent: tuple[int, ...] = (404,), needed: bool = True) -> Iterator[None]:
        """A set that fails does not stop the others."""
        try:
            yield
        except QueryError as error:
            (self.failures if needed and error.status not in absent else self.passed_over).append(str(error))


class Unfinished(BaseModel):
    began: AwareDatetime
    position: AwareDatetime
    newest: AwareDatetime | None = None
    written: dict[int, int] = {}


class Cursor(BaseModel):
    # When the newest row that was read reached the broker, by the broker's own clock.
    newest: AwareDatetime | None = None
    # The digests of the rows in the overlap, each with its arrival in microseconds.
    written: dict[int, int] = {}
    unfinished: Unfinished | None = None


class Sweep:
    """One pass over the rows that reached the broker since the last, less an overlap. It may take several polls."""

    def __init__(self, poll: Poll, name: str, overlap: timedelta) -> None:
        self._poll, self._name, self._overlap = poll, name, overlap
        self._cursor = cursor = poll.load(name, Cursor)
        left = cursor.unfinished
        self.since = cursor.newest - overlap if cursor.newest else None
        self.began = left.began if left else poll.start
        # Where an unfinished sweep goes on.
        self.position = left.position if left else None
        newest = (left.newest if left else None) or cursor.newest
        self._newest = to_micros(newest) if newest else 0
        self._written = left.written if left else {}
        self._lines: list[str] = []
        self._saved_at = time.monotonic()

    def add(self, key: object, arrival: int, series: str, rest: str) -> None:
        """`rest` is the fields and the timestamp. A row that was already written with these is not written again."""
        digest = int.from_bytes(blake2b(f"{key} {rest}".encode(errors="replace"), digest_size=7).digest())
        if digest not in self._cursor.written and digest not in self._written:
            self._lines.append(f"{series} {rest}")
        self._written[digest] = arrival
        if arrival > self._newest:
            self._newest = arrival

    def reach(self, position: datetime | None) -> None:
        """Every row before `position` has been added. None says nothing new."""
        self.position = position or self.position
        if len(self._lines) >= _BATCH_LINES or time.monotonic() - self._saved_at > _BATCH_SECONDS:
            self._save(finished=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except BrokerError:
            self._save(finished=False)
            raise
        self._save(finished=True)

    def _save(self, *, finished: bool) -> None:
        self._poll.write(self._lines)
        self._lines, self._saved_at = [], time.monotonic()
        # Rows that came while this sweep ran may lie behind it, so the next starts no later than this one began.
        newest = min(from_micros(self._newest), self.began) if self._newest else None
        if newest:
            horizon = to_micros((newest - self._overlap).replace(microsecond=0))
            self._written = {digest: at for digest, at in self._written.items() if at >= horizon}
        if finished:
            self._poll.save(self._name, Cursor.model_construct(newest=newest, written=self._written))
        elif self.position:
            self._cursor.unfinished = Unfinished.model_construct(
                began=self.began, position=self.position, newest=newest, written=self._written
            )
            self._poll.save(self._name, self._cursor)
            self._poll.tell(self._name, self.position)
