"""Reads the lines of a broker's rows. A field that its release lacks is NULL."""

import math
from collections.abc import Iterable, Iterator, Mapping

import polars as pl

from vdiscope._collector import read_numbers
from vdiscope.model.lines import as_number, read_lines
from vdiscope.model.series import read_with
from vdiscope.store.declaration import Work
from vdiscope.store.derived import TIME

LABELS = ("broker", "pool", "role")
# A row that has no machine is sent under the broker's own name, since the jobs read only samples with a host.
_MACHINE = pl.when(pl.col("host") != pl.col("broker")).then("host")
# Rows, with the name of the table that they go in.
Rows = Iterator[tuple[str, pl.DataFrame]]


def rows_of(work: Work, measurement: str, fields: Iterable[str]) -> pl.DataFrame:
    """Each line's time, host, `LABELS` and `user_name`, with `fields` as text."""
    lines = read_lines(work.samples, work.period, measurement.lower(), [*LABELS, "user", *fields])
    return lines.explode("time", "tie").rename({"user": "user_name"}).with_columns(_MACHINE)


def numbers_of(work: Work, measurement: str, fields: Mapping[str, str]) -> pl.DataFrame:
    """As `rows_of`, for many lines of numbers. `fields` has the column that each goes in."""
    wanted = {measurement.lower(): {name.lower() for name in fields}}
    series = read_with(read_numbers, work.samples, work.period, wanted, -math.inf)
    labels = pl.col("tags").str.json_decode(pl.Struct(dict.fromkeys(LABELS, pl.String))).struct.unnest()
    return (
        series.lazy()
        .select("host", "counter", "time", "value", labels, session="instance")
        .explode("time", "value")
        .group_by("broker", "host", "session", "time")
        .agg(
            pl.col("pool", "role").max(),
            **{
                name: pl.when(pl.col("counter") == field).then("value").max()
                for field, name in fields.items()
            },
        )
        .with_columns(_MACHINE)
        .collect()
    )


def as_date(name: str) -> pl.Expr:
    """OData's form, in UTC. .NET's earliest date stands for none."""
    text = pl.col(name).str.strip_suffix("Z").str.strip_suffix("+00:00")
    date = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us", time_zone="UTC", strict=False)
    return pl.when(date.dt.year() >= 2000).then(date)


def as_epoch_ms(name: str) -> pl.Expr:
    millis = as_number(name)
    return pl.when(millis.is_between(1, 2**42)).then(millis.cast(pl.Int64, strict=False) * 1000).cast(TIME)


def records(rows: pl.DataFrame, kind: str, *kept: str, **more: pl.Expr | str) -> pl.DataFrame:
    """A record for each of `rows` that has a `start`."""
    chosen = rows.select("time", "host", "user_name", "key", *LABELS, *kept, kind=pl.lit(kind), **more)
    return chosen.head(rows.height).drop_nulls("start")
