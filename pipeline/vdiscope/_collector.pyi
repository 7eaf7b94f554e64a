"""The Rust collector: outside bytes in, sorted Parquet files of the `samples` table out.

Every file it returns is synced, with its folder, has a name never used before, and holds no two rows of one
identity. Times are microseconds since 1970 UTC. Calls that block release the GIL. Failures of the disk
raise OSError.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, final

class InputError(Exception):
    """The input cannot be read. The message names the place, the cause and the fix."""

class UnrecognisedError(InputError):
    """The file is of no format that is read here."""

class UnsupportedError(InputError):
    """A binary log that gave no value, and that Windows' own tools may yet read."""

@final
class WrittenFile:
    name: str
    rows: int
    size: int
    min_time: int
    max_time: int
    min_arrival: int
    max_arrival: int
    # Rows without a host count as "".
    min_host: str
    max_host: str

@final
class Flush:
    """One log segment as files, one for each UTC hour in it. `segment` is the `arrival` of its rows."""

    segment: int
    files: list[WrittenFile]

@final
class Collector:
    """InfluxDB's write API, served from background threads.

    Segments in `wal_dir` up to `committed_segment` are dropped, and later ones are flushed first.
    The first of `tokens` is the current one, and any others are old ones that are still taken.
    """

    def __init__(
        self,
        *,
        listen: str,
        tokens: list[str],
        wal_dir: Path,
        out_dir: Path,
        committed_segment: int,
        flush_seconds: float,
        tls: tuple[Path, Path] | None = None,
    ) -> None: ...
    @property
    def address(self) -> str:
        """The bound `host:port`."""

    def next_flush(self, timeout_seconds: float) -> Flush | None:
        """The oldest segment that is due and not released. The same one comes again until it is released."""

    def release(self, segment: int) -> None:
        """Drops a segment from the log. Call it only once its files are committed durably."""

    def stop(self) -> None:
        """Answers the requests in flight and closes the port. All that is left is then due at once."""

    def counters(self) -> dict[str, int]:
        """pending_values now, and totals since the start.

        They are requests, values, refused_lines, refused_requests and old_token_requests.
        """

    def refuse_writes(self, reason: str | None) -> None:
        """Writes get 503 with this reason, until it is None again."""

    def set_faults(self, faults: list[str]) -> None:
        """`/ready` fails with these, beside any fault of the writes."""

    def write_fault(self) -> str | None:
        """Why a good write would get 503 now."""

    def log_busy_seconds(self) -> float:
        """How long the log has been working on the same writes. It grows while the disk does not answer."""

    def set_metrics(self, page: str) -> None:
        """Sets what `/metrics` answers."""

def merge(inputs: list[Path], out_dir: Path) -> WrittenFile:
    """Merges sorted files into one, in bounded memory. Of rows with one identity the latest arrival stays."""

def copy_without(path: Path, erased: list[tuple[int, int]], out_dir: Path) -> WrittenFile:
    """A copy that lacks the rows from each start to before its end. They count from 0, and are in order."""

@final
class Series:
    """Arrow, with a row for each series and origin: its labels, `text`, and lists of `time`, `tie` and `value`.

    Samples without a host are left out, and the others show once, as after `merge`.
    """

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...

def most_rows(path: Path, counters: Mapping[str, set[str] | None]) -> int | None:
    """No fewer than the file's rows of `counters`, which are as for `read_numbers`. None if it cannot be read."""

def read_numbers(
    inputs: list[Path], period: tuple[int, int], scratch: Path, counters: Mapping[str, set[str]], least: float
) -> Series:
    """`counters` are by object, or else measurement, all in lower case. Numbers below `least` are left out.

    A name also matches after a prefix that ends in `_`, `.` or `-`: `cpu` takes `site1_cpu`, and `win_cpu` too.
    """

def read_texts(
    inputs: list[Path], period: tuple[int, int], scratch: Path, group: str, counters: Sequence[str]
) -> Series:
    """All series of an object or measurement, matched as for `read_numbers`. `value` is empty.

    Those of `counters` have their content in `text`, and a new row wherever it changes.
    """

@final
class ReadFile:
    format: Literal["perfmon", "esxtop", "line-protocol"]
    # None of them spans two UTC days.
    files: list[WrittenFile]
    rows: int
    bad_rows: int
    # Readings and blocks of a binary log that are of no known kind. `notes` names them.
    unread: int
    # The first bad rows and cells, each with its line and cause.
    problems: list[str]
    # What the user should know about how the file was read.
    notes: list[str]

def read_file(
    path: Path,
    out_dir: Path,
    *,
    origin: str,
    arrival: int,
    timezone: str | None,
    host: str | None,
    date_order: Literal["mdy", "dmy"] | None,
    encoding: str | None,
    progress: Callable[[int], None],
    site_timezone: str | None = None,
) -> ReadFile:
    """Streams a counter file in bounded memory. `progress` gets the bytes of `path` read so far.

    `site_timezone` is for a file that names no zone, if `timezone` is not given.
    """

def is_binary_log(path: Path) -> bool:
    """Whether `read_file` would read it as Performance Monitor's binary log."""

class _RowReceiver(Protocol):
    def header(self, measurement: str, paths: list[tuple[str, str, str | None, str]], /) -> None:
        """The host, object, instance and counter of each column of the rows that follow."""

    def row(self, time: int, tie: int, values: list[float | None], digits: list[tuple[int, str]], /) -> None:
        """`digits` are those of the whole numbers beyond 2^53, by column."""

    def remark(self, text: str, /) -> None:
        """A bad row, or a note on how the stream is read."""

def read_rows(
    read: Callable[[int], bytes],
    receiver: _RowReceiver,
    *,
    timezone: str | None,
    host: str | None,
    date_order: Literal["mdy", "dmy"] | None,
    encoding: str | None,
    site_timezone: str | None = None,
) -> int:
    """Passes on each row of a perfmon or esxtop stream as soon as it ends. Returns the count of bad rows.

    `read` gives at most so many bytes, and none at the end. The GIL is held between its calls.
    """

def read_binary_rows(path: Path, receiver: _RowReceiver, *, timezone: str | None, host: str | None) -> int:
    """As `read_rows`, for a binary log. A header comes whenever the columns change, and remarks come last."""

def read_text(path: Path) -> str:
    """A small text file, decoded as counter files are, with every line ending in a plain newline."""
