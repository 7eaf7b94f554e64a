"""Sends perfmon and esxtop rows to a server, so that `samples` gets the rows that `import` would give it."""

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal

from vdiscope._collector import InputError, is_binary_log, read_binary_rows, read_rows
from vdiscope.clients.lines import escaped, series_key
from vdiscope.clients.outbox import BATCH_CHARACTERS
from vdiscope.clients.remote import Remote
from vdiscope.config import durable
from vdiscope.definitions.names import is_nameless
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

# Well inside the server's limits on a line.
_FIELDS_IN_A_LINE = 500
_NANOSECONDS_IN_A_MICROSECOND = 1000
# A file's size, and when it was last changed.
Stamp = tuple[int, int]


@dataclass(frozen=True)
class ReadOptions:
    timezone: str | None = None
    host: str | None = None
    date_order: Literal["mdy", "dmy"] | None = None
    encoding: str | None = None
    site_timezone: str | None = None


class _RowsToLines:
    """Without `emit` it only checks the rows."""

    def __init__(self, source: str, emit: Callable[[str], None] | None) -> None:
        self.rows = 0
        self._source, self._emit = source, emit
        self._lines: list[tuple[str, list[tuple[int, str]]]] = []

    def header(self, measurement: str, paths: list[tuple[str, str, str | None, str]]) -> None:
        if any(is_nameless(host) for host, *_ in paths):
            raise InputError(
                "its machine is called localhost, as many are, and one's values would replace another's. "
                "Name it with --host"
            )
        fields = defaultdict(list)
        for column, (host, name, instance, counter) in enumerate(paths):
            key = series_key(measurement, {"instance": instance, "objectname": name, "source": host})
            fields[key].append((column, escaped(counter)))
        self._lines = [
            (key, columns[start : start + _FIELDS_IN_A_LINE])
            for key, columns in fields.items()
            for start in range(0, len(columns), _FIELDS_IN_A_LINE)
        ]

    def row(self, time: int, tie: int, values: list[float | None], digits: list[tuple[int, str]]) -> None:
        # The rank among rows of equal time travels as nanoseconds, which the server keeps as `tie`.
        if tie >= _NANOSECONDS_IN_A_MICROSECOND:
            raise InputError("more than 1,000 rows have the same time, which only `import` can keep apart")
        self.rows += 1
        if self._emit:
            cells: list[float | str | None] = list(values)
            for column, whole in digits:
                if -(2**63) <= int(whole) < 2**64:
                    cells[column] = whole + ("i" if whole.startswith("-") else "u")
            stamp = time * _NANOSECONDS_IN_A_MICROSECOND + tie
            for key, columns in self._lines:
                if fields := [f"{name}={cells[at]}" for at, name in columns if cells[at] is not None]:
                    self._emit(f"{key} {','.join(fields)} {stamp}")

    def remark(self, text: str) -> None:
        if self._emit:
            log.warning("%s: %s", self._source, text)


def ship_stream(
    source: str, read: Callable[[int], bytes], options: ReadOptions, emit: Callable[[str], None] | None
) -> str:
    """Gives `emit` the lines of each row as soon as the row ends. Returns how many were read, in words."""
    return _ship(source, emit, lambda receiver: read_rows(read, receiver, **asdict(options)))


def _ship_file(source: str, path: Path, options: ReadOptions, emit: Callable[[str], None] | None) -> str:
    if is_binary_log(path):
        return _ship(
            source, emit, lambda to: read_binary_rows(path, to, timezone=options.timezone, host=options.host)
        )
    with path.open("rb") as file:
        return ship_stream(source, file.read, options, emit)


def _ship(source: str, emit: Callable[[str], None] | None, read: Callable[[_RowsToLines], int]) -> str:
    receiver = _RowsToLines(source, emit)
    try:
        bad_rows = read(receiver)
    except InputError as error:
        raise VdiscopeError(f"{source}: {error}") from None
    if not receiver.rows:
        raise VdiscopeError(f"{source}: it has a header, but no row that can be read")
    return counted(receiver.rows, "row") + (f", and {bad_rows:,} had faults" if bad_rows else "")


class WatchedFolder:
    """A file counts as sent once the server has all of it. One that changes after that is sent again."""

    def __init__(self, root: Path, remote: Remote, options: ReadOptions) -> None:
        if not root.is_dir():
            raise VdiscopeError(f"{root} is not a folder.")
        self._root, self._remote, self._options = root.resolve(), remote, options
        self._memory = remote.state / f"sent-{sha256(bytes(self._root)).hexdigest()[:12]}.json"
        remembered = json.loads(self._memory.read_bytes()) if self._memory.exists() else {}
        self._sent: dict[str, Stamp] = {name: tuple(stamp) for name, stamp in remembered.items()}
        # Not remembered between runs, since the next may have the option that was missing.
        self.unreadable: dict[str, Stamp] = {}
        self._last_look: dict[str, Stamp] = {}

    def send_new(self, *, only_unchanged: bool) -> None:
        """With `only_unchanged`, a file waits until it is as it was at the last call."""
        before, self._last_look = self._last_look, dict(self._files())
        for name, stamp in sorted(self._last_look.items()):
            done = stamp in (self._sent.get(name), self.unreadable.get(name))
            if done or (only_unchanged and stamp != before.get(name)):
                continue
            try:
                log.info("%s: sent %s.", name, self._send(name))
            except VdiscopeError as error:
                log.error("%s", error)
                self.unreadable[name] = stamp
            except OSError as error:
                # Windows locks a log while it is written, so this one is tried again.
                log.error("%s: %s", name, error)
                self.unreadable[name] = (-1, -1)
            else:
                self._sent = {known: each for known, each in self._sent.items() if known in self._last_look}
                self._sent[name] = stamp
                durable.write_text(self._memory, json.dumps(self._sent))

    def _files(self) -> Iterator[tuple[str, Stamp]]:
        for path in self._root.rglob("*"):
            name = path.relative_to(self._root)
            # Copying tools hide their unfinished files, and the data folder may lie in the watched one.
            if any(part.startswith(".") for part in name.parts) or self._remote.state.parent in path.parents:
                continue
            try:
                if path.is_file():
                    status = path.stat()
                    yield name.as_posix(), (status.st_size, status.st_mtime_ns)
            except OSError as error:
                log.error("%s: %s", name, error)

    def _send(self, name: str) -> str:
        batch = bytearray()

        def deliver() -> None:
            self._remote.deliver(bytes(batch), threading.Event())
            batch.clear()

        def add(line: str) -> None:
            batch.extend(f"{line}\n".encode())
            if len(batch) >= BATCH_CHARACTERS:
                deliver()

        # As with `import`, nothing is stored of a file that turns out to be damaged.
        _ship_file(name, self._root / name, self._options, None)
        outcome = _ship_file(name, self._root / name, self._options, add)
        if batch:
            deliver()
        return outcome
