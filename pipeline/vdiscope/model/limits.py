"""Keeps readings that cannot be true out of the figures, and lists them."""

import math

import polars as pl

_VALUE = pl.col("value")
_IMPOSSIBLE = _VALUE.lt(pl.col("least")) | _VALUE.gt(pl.col("most"))
# esxtop writes -1 and -3 for "not set", which is no glitch.
_NOT_SET = (pl.col("measurement") == "esxtop") & (_VALUE < 0)
SUSPECT = (pl.col("lowest") < 0) | (pl.col("highest") > pl.col("most"))
_SAMPLE = ("time", "tie", "value")


def screened(series: pl.DataFrame) -> pl.DataFrame:
    """`series`, with NaN in place of each impossible reading."""
    if not ((series["lowest"] < 0) | (series["highest"] > series["most"])).any():
        return series
    value = pl.when(_IMPOSSIBLE).then(math.nan).otherwise(_VALUE.clip(0))
    suspects = series.filter(SUSPECT).with_row_index("row")
    samples = (
        suspects.select("row", "measurement", "least", "most", *_SAMPLE)
        .explode(*_SAMPLE)
        .filter(~_NOT_SET)
        .group_by("row")
        .agg("time", "tie", value=value)
    )
    mended = suspects.drop(_SAMPLE).join(samples, on="row").select(series.columns)
    return pl.concat([series.filter(~SUSPECT.fill_null(False)), mended])


def rejected(series: pl.DataFrame) -> pl.DataFrame:
    """The rows of `rejected_samples`."""
    most = pl.col("most").map_batches(
        lambda values: pl.Series([f"{each:,.0f}" for each in values], dtype=pl.String), pl.String
    )
    return (
        series.filter(SUSPECT)
        .with_columns(too_high=pl.format("Over {}, which is more than {} can be.", most, "quantity"))
        .explode(*_SAMPLE)
        .filter(_IMPOSSIBLE, ~_NOT_SET)
        .select(
            "time",
            "instance",
            "counter",
            "value",
            host=pl.col("machine").cast(pl.String),
            object=pl.coalesce("object", "measurement"),
            reason=pl.when(_VALUE < 0).then(pl.lit("It cannot be negative.")).otherwise("too_high"),
        )
    )
