"""How a derived table is declared. The engine takes order, dirtiness, batching and retention from this alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.periods import MINUTE, Period
from vdiscope.store import derived
from vdiscope.store.kept import with_kept_rows
from vdiscope.store.samples import Samples
from vdiscope.store.table import Columns, ColumnType, Table, estimated_rows

SAMPLES = "samples"
# Every derived row has the `version` of the job that made it in this column.
LOGIC = "logic"
NO_TIME = timedelta(0)
_ROWS_IN_A_SHARE = 400_000

TablesByName = Mapping[str, Table]


def columns(**names_by_type: str | Iterable[str]) -> dict[str, ColumnType]:
    """Columns from their names, grouped as times, texts, numbers, counts and flags."""
    kinds: dict[str, ColumnType] = {
        "times": "timestamp",
        "texts": "string",
        "numbers": "double",
        "counts": "long",
        "flags": "boolean",
    }
    return {
        name: kinds[kind]
        for kind, names in names_by_type.items()
        for name in (names.split() if isinstance(names, str) else names)
    }


def share_count(rows: float) -> int:
    return max(int(rows / _ROWS_IN_A_SHARE), 1)


@dataclass(frozen=True)
class Reach:
    """A changed input row can change the job's rows so far before and after its own time."""

    before: timedelta = NO_TIME
    after: timedelta = NO_TIME


@dataclass(frozen=True)
class Output:
    name: str
    columns: Columns
    # The oldest time to keep, given the time at which the site's retention ends.
    keep_from: Callable[[TablesByName, datetime], datetime] = lambda tables, cutoff: cutoff
    # Its readers are done for all the time that `Work.invalidate` names, also where they have no input.
    exact_changes: bool = False


@dataclass(frozen=True)
class Job:
    """A pure function of its inputs in a period and a bounded time around it, so any period can be done again."""

    name: str
    run: Callable[["Work"], None]
    outputs: Sequence[Output]
    # The first input's size decides how long a window is, or else that of the first table that it looks up.
    inputs: Mapping[str, Reach]
    # Windows start and end on multiples of this.
    cadence: timedelta = MINUTE
    # Tables that it reads, but that make it run only where their job calls `Work.invalidate`.
    looks_up: Sequence[str] = ()
    # The most rows that a window may hold of some of those.
    most_looked_up: Mapping[str, int] = field(default_factory=dict)
    # How far the effect of its own earlier rows goes, if it reads them.
    look_back: timedelta = NO_TIME
    # A period of up to this length is never cut into windows.
    shortest: timedelta = NO_TIME
    # What it reads of `samples`, by object or measurement in lower case. None stands for all counters.
    counters: Mapping[str, set[str] | None] = field(default_factory=dict)
    # The most rows that a period can give, if they are wide and sparse samples could give too many for memory.
    most_rows: Callable[[TablesByName, Period], float] | None = None
    # Raise it with any change to the results. An upgrade then works the stored rows out again.
    version: int = 1
    # False if it writes outside its window or keeps watermarks, so that days cannot be done side by side.
    by_day: bool = True
    # Whether it also runs, for that minute, while no data comes in.
    on_silence: bool = False


@dataclass(frozen=True)
class Work:
    """One window of one job."""

    job: Job
    tables: TablesByName
    site: Site
    period: Period
    # Times that jobs remember between runs.
    watermarks: dict[str, datetime] = field(default_factory=dict)
    # No live data has come in up to this time, although it could have.
    silent_until: datetime | None = None
    # Has the readers of a table done again for these periods. It is durable when it returns.
    invalidate: Callable[[str, Sequence[Period]], None] = lambda table, periods: None
    # Machines that keep their domain whoever was measured first.
    namesakes: frozenset[str] = frozenset()

    @property
    def samples(self) -> Samples:
        samples = self.tables[SAMPLES]
        assert isinstance(samples, Samples)
        return samples

    def split(self, step: timedelta) -> Iterator["Work"]:
        return (replace(self, period=part) for part in self.period.split(step))

    def read(
        self,
        table: str,
        period: Period | None = None,
        names: Sequence[str] | None = None,
        *,
        where: pl.Expr | bool = True,
    ) -> pl.DataFrame:
        return derived.read(self.tables[table], period or self.period, names, where=where)

    def replace(
        self, name: str, rows: pl.DataFrame, period: Period | None = None, *, only: pl.Expr | None = None
    ) -> None:
        """Makes `rows` the content of the window, or of its rows that match `only`. Rows outside it are dropped."""
        table, period = self.tables[name], period or self.period
        rows = rows.with_columns(pl.lit(self.job.version).alias(LOGIC)).head(rows.height)
        if SAMPLES in self.job.inputs:
            rows = with_kept_rows(table, period, rows, True if only is None else only)
        derived.replace(table, period, rows, only=only)

    def shares(self, table: str, period: Period | None = None) -> list[pl.Expr | bool]:
        """An hour cannot be cut in time, so that of a large estate is done for some machines at a time."""
        count = share_count(estimated_rows(self.tables[table], period or self.period))
        return [pl.col("host").hash() % count == share for share in range(count)] if count > 1 else [True]
