"""Cuts work into windows that fit in memory, and no smaller, since each has a fixed cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil

from vdiscope._collector import most_rows
from vdiscope.periods import DAY, MICROSECOND, Period, floor
from vdiscope.store.declaration import SAMPLES, Job, TablesByName
from vdiscope.store.memo import FileMemo
from vdiscope.store.samples import LIVE, origin_of
from vdiscope.store.table import TableFile, estimated_rows

_RAW_ROWS_AT_ONCE = 4_000_000
_DERIVED_ROWS_AT_ONCE = 600_000
_WIDE_ROWS_AT_ONCE = 400_000
# Below this, a separate pass costs more than reading the rows between two periods.
_FEW_ROWS = 200_000
# Each day is a file to write and sync, however few rows it has.
LONGEST_WINDOW = 64 * DAY
_counted = defaultdict[str, FileMemo[int]](FileMemo)


class Batcher:
    def __init__(self, tables: TablesByName, job: Job) -> None:
        self._job, self._tables, self._table = job, tables, tables[next(iter(job.inputs or job.looks_up))]
        self._looked_up = [(tables[name], most) for name, most in job.most_looked_up.items()]
        self._most = _RAW_ROWS_AT_ONCE if self._table.name == SAMPLES else _DERIVED_ROWS_AT_ONCE

    def windows(self, periods: Sequence[Period]) -> Iterator[Period]:
        """All of `periods`, oldest first. They are in order, and in whole steps of the job's cadence."""
        joined: list[Period] = []
        for period in periods:
            if joined and self._worth_joining(joined[-1], period):
                joined[-1] = Period(joined[-1].start, period.end)
            else:
                joined.append(period)
        for period in joined:
            yield from self._split(period)

    def next_window(self, periods: Sequence[Period]) -> Period:
        """The newest days that fit. A day that does not fit is begun at its start, since rows look back."""
        *earlier, run = periods
        while earlier and self._worth_joining(earlier[-1], run):
            run = Period(earlier.pop().start, run.end)
        last_day = floor(run.end - MICROSECOND, DAY)
        days = min(LONGEST_WINDOW // DAY, (last_day - floor(run.start, DAY)) // DAY + 1)
        while True:
            # It starts with time that is owed. A part that is done would otherwise be chosen again for ever.
            owed = Period(max(run.start, last_day - (days - 1) * DAY), run.end).within(periods)
            window = Period(owed[0].start, run.end)
            if days == 1 or (parts := self.parts(window)) <= 1:
                return next(self._split(window))
            days = max(min(days - 1, int(days / parts)), 1)

    def in_steps(self, window: Period) -> Iterator[Period]:
        """Oldest first. Sparse samples fit in a window many times as long as the rows that they give do."""
        start = window.start
        while start < window.end:
            step = Period(start, window.end)
            while (parts := self._output_parts(step)) > 1 and step.end - start > self._job.cadence:
                end = start + max((step.end - start) / parts // self._job.cadence, 1) * self._job.cadence
                step = Period(start, floor(end, DAY) if floor(end, DAY) > start else end)
            yield step
            start = step.end

    def parts(self, period: Period) -> float:
        """Its size, in windows."""
        rows = estimated_rows(self._table, period)
        # Files on S3 are not fetched just to be counted.
        if rows > self._most and self._job.counters and not self._table.storage.shared:
            rows = estimated_rows(self._table, period, self._rows_to_read)
        return max(
            [rows / self._most, *(estimated_rows(each, period) / most for each, most in self._looked_up)]
        )

    def _output_parts(self, period: Period) -> float:
        if not self._job.most_rows or (rows := estimated_rows(self._table, period)) <= _WIDE_ROWS_AT_ONCE:
            return 0
        return min(rows, self._job.most_rows(self._tables, period)) / _WIDE_ROWS_AT_ONCE

    def _worth_joining(self, first: Period, second: Period) -> bool:
        between = Period(first.end, second.start)
        return second.end - first.start <= LONGEST_WINDOW and estimated_rows(self._table, between) < _FEW_ROWS

    def _split(self, period: Period) -> Iterator[Period]:
        step, start = self._job.cadence, period.start
        while start < period.end:
            window = Period(start, period.end)
            while (parts := self._pieces(window)) > 1:
                window = Period(start, start + max((window.end - start) // step // parts, 1) * step)
            yield window
            start = window.end

    def _pieces(self, period: Period) -> int:
        shortest = max(self._job.cadence, self._job.shortest)
        return min(ceil((period.end - period.start) / shortest), ceil(self.parts(period)))

    def _rows_to_read(self, file: TableFile) -> int:
        """A job reads under half of what agents send, and far less of an esxtop log."""
        if origin_of(file) == LIVE and file.rows < _FEW_ROWS:
            return file.rows
        [rows] = _counted[self._job.name].of(self._table, [file], self._count, self._job)
        return rows

    def _count(self, file: TableFile) -> int:
        rows = most_rows(self._table.root / file.path, self._job.counters)
        return file.rows if rows is None else rows
