"""Cuts work into pieces that fit in memory, and no smaller, since each has a fixed cost."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import cached_property, partial
from itertools import pairwise
from math import ceil
from operator import attrgetter

import polars as pl

from vdiscope._collector import most_rows
from vdiscope.definitions.catalog import Catalog
from vdiscope.engine.window import wanted_counters
from vdiscope.periods import DAY, Period
from vdiscope.store.samples import LIVE, Samples, origin_of
from vdiscope.store.table import Table, TableFile

_RAW_ROWS_AT_ONCE = 7_000_000
_DERIVED_ROWS_AT_ONCE = 600_000
_DERIVED_ROWS_IN_A_SHARE = 400_000
# Below this, a separate pass costs more than reading the rows between two periods.
_FEW_ROWS = 200_000


class Batcher:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._counted: dict[TableFile, int] = {}

    def pieces(
        self, table: Table, periods: Iterable[Period], step: timedelta, shortest: timedelta
    ) -> Iterator[Period]:
        """`periods` are in order, and in whole steps."""
        joined: list[Period] = []
        for period in periods:
            hull = Period(joined[-1].start, period.end) if joined else None
            if hull and hull.end - hull.start <= 400 * DAY and _estimated_rows(table, hull) < _FEW_ROWS:
                joined[-1] = hull
            else:
                joined.append(period)
        for period in joined:
            yield from self._split(table, period, step, shortest)

    def _split(self, table: Table, period: Period, step: timedelta, shortest: timedelta) -> Iterator[Period]:
        most = _RAW_ROWS_AT_ONCE if isinstance(table, Samples) else _DERIVED_ROWS_AT_ONCE
        rows = _estimated_rows(table, period)
        # Files on S3 are not fetched just to be counted.
        if rows > most and isinstance(table, Samples) and not table.storage.shared:
            rows = _estimated_rows(table, period, partial(self._rows_to_read, table))
        parts = min(ceil((period.end - period.start) / shortest), ceil(rows / most))
        if parts <= 1:
            yield period
            return
        # A derived day is one file, which is written anew for each window that touches it.
        days = period.aligned(DAY)
        whole, unit = (days, DAY) if days.end - days.start > DAY else (period, step)
        units = ceil((whole.end - whole.start) / unit)
        parts = min(parts, units)
        edges = (whole.start + units * part // parts * unit for part in range(1, parts))
        for start, end in pairwise([period.start, *edges, period.end]):
            yield from self._split(table, Period(start, end), step, shortest)

    @cached_property
    def _wanted(self) -> dict[str, set[str] | None]:
        return wanted_counters(self._catalog)

    def _rows_to_read(self, table: Samples, file: TableFile) -> int:
        """Agents send what the catalog knows, but most of an esxtop log is counters that no job reads."""
        if origin_of(file) == LIVE:
            return file.rows
        if file not in self._counted:
            rows = most_rows(table.root / file.path, self._wanted)
            self._counted[file] = file.rows if rows is None else rows
        return self._counted[file]


def shares_of_machines(table: Table, period: Period) -> list[pl.Expr | bool]:
    """An hour cannot be cut in time, so that of a large estate is done for some machines at a time."""
    count = int(_estimated_rows(table, period) / _DERIVED_ROWS_IN_A_SHARE)
    return [pl.col("host").hash() % count == share for share in range(count)] if count > 1 else [True]


def _estimated_rows(
    table: Table, period: Period, rows: Callable[[TableFile], int] = attrgetter("rows")
) -> float:
    return sum(
        rows(file) * ((part.end - part.start) / (file.period.end - file.period.start))
        for file in table.files_in(period)
        for part in file.period.within([period])
    )
