"""Reading and replacing periods of a derived table, in Polars."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import groupby, pairwise

import numpy as np
import polars as pl

from vdiscope.config import durable
from vdiscope.periods import ALL_TIME, DAY, HOUR, Period, floor
from vdiscope.store.table import Columns, ColumnType, Table, TableFile

TIME = pl.Datetime("us", "UTC")
_DAY_OF = pl.col("time").dt.truncate("1d")
_TYPES: Mapping[ColumnType, pl.DataType] = {
    "timestamp": TIME,
    "string": pl.String(),
    "double": pl.Float64(),
    "long": pl.Int64(),
    "boolean": pl.Boolean(),
}
# Fewer rows than this are written again with a change beside them, so that small files do not pile up.
_FEW_ROWS = 20_000
# The most that a change leaves in one file on either side of it, and that an unfinished day is merged into.
_ROWS_IN_A_PIECE = 200_000
_ROWS_IN_A_DAY_FILE = 2_000_000
_ROWS_IN_A_GROUP = 50_000


def schema_of(columns: Columns) -> pl.Schema:
    return _schema(tuple(columns.items()))


@lru_cache
def _schema(columns: tuple[tuple[str, ColumnType], ...]) -> pl.Schema:
    return pl.Schema({name: _TYPES[kind] for name, kind in columns})


def conformed(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """`frame` with exactly these columns. One that it lacks is NULL."""
    given = {series.name: series for series in frame.iter_columns()}
    # Made of series and not of expressions, which for a wide table take several times as long.
    return pl.DataFrame(
        [
            given[name].cast(_TYPES[kind]) if name in given else _nulls(kind, frame.height).alias(name)
            for name, kind in columns.items()
        ]
    )


@lru_cache(maxsize=len(_TYPES))
def _nulls(kind: ColumnType, count: int) -> pl.Series:
    return pl.Series(dtype=_TYPES[kind]).clear(count)


@lru_cache
def during(period: Period) -> pl.Expr:
    return pl.col("time").is_between(period.start, period.end, closed="left")


def read(
    table: Table, period: Period, columns: Sequence[str] | None = None, *, where: pl.Expr | bool = True
) -> pl.DataFrame:
    rows = scan(table, table.files_in(period)).filter(during(period), where)
    return rows.select(columns or pl.all()).collect()


def replace(table: Table, period: Period, rows: pl.DataFrame, *, only: pl.Expr | None = None) -> None:
    """Makes `rows` the content of `period`, or of its rows that match `only`. Unchanged days stay."""
    if rows.is_empty() and not table.files_in(period):
        return
    replaced = during(period) if only is None else during(period) & only
    new, files = _filled(rows, table.columns).filter(during(period)), table.files_in(period)
    old = _filled(scan(table, files).filter(replaced).collect(), table.columns) if files else new.clear()
    if not (days := _days_that_differ(old, new)):
        return
    touched = [
        file
        for day in _by_day(table.files())
        if floor(day[0].period.start, DAY) in days
        for file in _in_and_beside(day, period)
    ]
    stored = scan(table, touched)
    # Set apart, they are not written again by the next change, however long the day grows.
    pieces = list(_pieces_outside(stored, period)) if _rows(touched) >= _FEW_ROWS else []
    held = _columns_in(table, touched)
    kept = stored.filter(~replaced, *(~during(piece) for piece in pieces)).select(held).collect()
    rows = _in_order(pl.concat([kept, new.filter(_DAY_OF.is_in(list(days)))], how="diagonal"))
    sizes = rows.select(_DAY_OF.rle().struct.field("len")).to_series()
    parts = [rows.slice(end - size, size) for size, end in zip(sizes, sizes.cum_sum(), strict=True)]
    outside = (stored.filter(during(piece)).select(held) for piece in pieces)
    table.commit(_write(table, [*parts, *outside]), touched)


def drop_before(table: Table, cutoff: datetime) -> None:
    """A finding is filed under its start, so it stays for as long as its incident reaches past `cutoff`."""
    old = Period(ALL_TIME.start, cutoff)
    if "incident_until" in table.columns:
        replace(table, old, pl.DataFrame(), only=pl.col("incident_until") < cutoff)
    elif expired := table.files_in(old):
        table.commit([], expired)


def merge_settled(table: Table, now: datetime) -> None:
    for day in _by_day(table.files()):
        finished = day[-1].period.aligned(DAY).end + HOUR < now
        settled = [file for file in day if file.period.end + HOUR < now]
        for run in _runs(settled, _ROWS_IN_A_DAY_FILE if finished else _ROWS_IN_A_PIECE):
            if len(run) > 1:
                table.commit(
                    _write(table, [scan(table, run).select(_columns_in(table, run))]), run, data_change=False
                )


def _filled(frame: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Without the columns that are all NULL. Most are, in most estates, and a file need not have them."""
    nulls = frame.null_count().row(0, named=True) if frame.width else {}
    kept = {
        name: kind
        for name, kind in columns.items()
        if name == "time" or nulls.get(name, frame.height) < frame.height
    }
    return conformed(frame.select(name for name in kept if name in nulls), kept)


def _columns_in(table: Table, files: Sequence[TableFile]) -> list[str]:
    held = {"time"}.union(*map(pl.read_parquet_schema, table.fetch(files)))
    return [name for name in table.columns if name in held]


def _in_order(rows: pl.DataFrame) -> pl.DataFrame:
    """Of time and host."""
    if "host" not in rows.columns:
        return rows.sort("time")
    # Numbers sort many times faster than names.
    hosts = rows["host"].cast(pl.Enum(rows["host"].unique().drop_nulls().sort())).to_physical()
    by_host = np.argsort(hosts.fill_null(0).to_numpy(), kind="stable")
    return rows[by_host[np.argsort(rows["time"].to_physical().to_numpy()[by_host], kind="stable")]]


def _in_and_beside(day: Sequence[TableFile], period: Period) -> list[TableFile]:
    before = [file for file in day if file.period.end <= period.start]
    after = [file for file in day if file.period.start >= period.end]
    beside = [file for file in before[-1:] + after[:1] if file.rows < _FEW_ROWS]
    return [file for file in day if file.period.overlaps(period) or file in beside]


def _pieces_outside(stored: pl.LazyFrame, period: Period) -> Iterator[Period]:
    for side in (Period(ALL_TIME.start, period.start), Period(period.end, ALL_TIME.end)):
        times = stored.filter(during(side)).select("time").collect()["time"]
        if len(times) >= _FEW_ROWS:
            starts = times.sort().gather_every(_ROWS_IN_A_PIECE).unique(maintain_order=True)
            yield from (Period(*edges) for edges in pairwise([*starts, side.end]))


def _runs(files: Sequence[TableFile], most_rows: int) -> list[list[TableFile]]:
    runs: list[list[TableFile]] = []
    for file in files:
        if not runs or _rows(runs[-1]) + file.rows > most_rows:
            runs.append([])
        runs[-1].append(file)
    return runs


def scan(table: Table, files: Sequence[TableFile]) -> pl.LazyFrame:
    schema = schema_of(table.columns)
    if not files:
        return pl.LazyFrame(schema=schema)
    paths = table.fetch(files)
    return pl.scan_parquet(paths, schema=schema, glob=False, missing_columns="insert", extra_columns="ignore")


def _write(table: Table, parts: Sequence[pl.DataFrame | pl.LazyFrame]) -> list[TableFile]:
    """A file for each part, which has rows of one day in order. A lazy one is streamed."""
    files = []
    for part in parts:
        path = durable.make_folder(table.root) / f"{uuid.uuid4().hex}.parquet"
        part.lazy().sink_parquet(path, compression_level=1, row_group_size=_ROWS_IN_A_GROUP)
        durable.sync_file(path)
        times = (
            part if isinstance(part, pl.DataFrame) else pl.read_parquet(path, columns=["time"], glob=False)
        )["time"]
        first, last = {"time": times.min()}, {"time": times.max()}
        files.append(TableFile(path.name, path.stat().st_size, len(times), first, last))
    if files:
        durable.sync_folder(table.root)
    return files


def _days_that_differ(old: pl.DataFrame, new: pl.DataFrame) -> set[datetime]:
    if old.is_empty() or new.is_empty():
        return set((new if old.is_empty() else old).select(_DAY_OF.unique()).to_series())
    both = pl.concat([old, new], how="diagonal")
    old, new = both[: old.height], both[old.height :]
    before, after = (
        set(rows.select("time", row=rows.hash_rows()).group_by(_DAY_OF).agg(pl.col("row").sum()).iter_rows())
        for rows in (old, new)
    )
    return {day for day, _ in before ^ after}


def _by_day(files: Sequence[TableFile]) -> list[list[TableFile]]:
    return [list(day) for _, day in groupby(files, key=lambda file: floor(file.period.start, DAY))]


def _rows(files: Sequence[TableFile]) -> int:
    return sum(file.rows for file in files)
