"""How much time each figure stands for: that since its counters' last sample, unless that was a gap."""

from collections.abc import Mapping

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.model.formulas import MAX_GAP
from vdiscope.model.rollup import weight_column, weighted
from vdiscope.periods import MINUTE

# A step this many times as long as the one before it is a gap, and not a slower pace.
_SLOWER_PACE = 5
# Minutes with no count of I/O decide a latency only where no minute has one.
_NO_COUNT = 1e-9
_MICROS = 1_000_000
_MINUTE_NUMBER = pl.col("number")


def with_weights(
    grid: pl.DataFrame, earlier: pl.DataFrame, sampled: Mapping[str, pl.Expr], catalog: Catalog
) -> pl.DataFrame:
    """Adds `seconds`, `minutes`, and a weight for each figure.

    `grid` has `first_at` and `last_at`, and is `fast` where a series has several samples in the minute.
    `sampled` says where a metric's counters had a sample. If that gave no figure, as on an idle disk, the weight is 0.
    """
    flags = grid.select(flag.alias(name) for name, flag in sampled.items())
    names = [name for name in sampled if flags[name].any()]
    marks = [f"{name} sampled" for name in names]
    new = grid.select(
        "host",
        "time",
        "last_at",
        "first_at",
        "fast",
        pl.when("broker_only").then(pl.col("broker_seconds") * _MICROS).cast(pl.Int64).alias("stated"),
        *(flags[name].alias(mark) for name, mark in zip(names, marks, strict=True)),
    )
    old = earlier.select(
        "host",
        "time",
        "last_at",
        "seconds",
        *(
            pl.col(weight_column(name)).is_not_null().alias(mark)
            for name, mark in zip(names, marks, strict=True)
        ),
    )
    cells = (
        pl.concat([new, old], how="diagonal")
        .with_row_index()
        # Rows of two machines are then further apart than any gap.
        .with_columns(
            number=pl.col("host").rank("dense").cast(pl.Int64) * 2**32 + pl.col("time").dt.epoch("s") // 60
        )
        .sort("number")
    )
    follows = _follows(pl.lit(True)) & ((_MINUTE_NUMBER.diff() == 1) | ~pl.col("fast"))
    span = pl.coalesce(
        pl.when(follows).then(pl.col("last_at").diff()), pl.col("time") + MINUTE - pl.col("first_at")
    )
    since = pl.when(pl.col("host") == pl.col("host").shift()).then(pl.col("last_at").diff())
    stated = pl.col("stated")
    micros = pl.coalesce(
        (pl.col("seconds") * _MICROS).round().cast(pl.Int64),
        # A broker says how long its figure stands for, so its first one and those after a pause weigh rightly too.
        pl.when(stated.is_not_null()).then(pl.min_horizontal(stated, since.dt.total_microseconds())),
        span.dt.total_microseconds(),
    )
    cells = cells.with_columns(micros=micros).with_columns(elapsed=pl.col("micros").cum_sum())
    seconds = cells.select(
        "index",
        *(_seconds(cells[mark]).alias(f"{name} seconds") for name, mark in zip(names, marks, strict=True)),
        seconds=pl.col("micros") / _MICROS,
    )
    grid = grid.with_columns(seconds.filter(pl.col("index") < grid.height).sort("index").drop("index"))
    return grid.with_columns(
        *(weight for name in names for weight in weights_of(name, pl.col(f"{name} seconds"), catalog)),
        minutes=(pl.col("seconds") / 60).round().clip(1).cast(pl.Int64),
    )


def _before(value: pl.Expr, chosen: pl.Expr) -> pl.Expr:
    return pl.when(chosen).then(value).shift().forward_fill()


def _follows(chosen: pl.Expr) -> pl.Expr:
    step, longest = _MINUTE_NUMBER - _before(_MINUTE_NUMBER, chosen), MAX_GAP // MINUTE
    return ((step <= longest) & (step <= _SLOWER_PACE * _before(step, chosen).fill_null(longest))).fill_null(
        False
    )


def _seconds(sampled: pl.Series) -> pl.Expr:
    chosen, elapsed, own = pl.col(sampled.name), pl.col("elapsed"), pl.col("micros")
    if not sampled.all():
        own = pl.when(_follows(chosen)).then(elapsed - _before(elapsed, chosen)).otherwise(own)
    return pl.when(chosen).then(own / _MICROS)


def weights_of(name: str, seconds: pl.Expr, catalog: Catalog) -> list[pl.Expr]:
    """Of a metric that stands for `seconds`, and of its figure per user."""
    metric = catalog.metrics[name]
    factors = {name: pl.col(metric.weight).fill_null(0).clip(_NO_COUNT) if metric.weight else pl.lit(1.0)}
    if metric.per_user:
        factors[metric.per_user] = pl.col("users")
    return [
        (seconds * pl.when(pl.col(figure).is_null()).then(0).otherwise(factor)).alias(weight_column(figure))
        for figure, factor in factors.items()
        if figure in weighted(catalog)
    ]
