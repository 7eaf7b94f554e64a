"""One row for each machine and hour."""

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.model.expressions import HOUR_OF, reduced
from vdiscope.model.rollup import LABELS, extremes, rollup_sql, weight_column, weighted


def host_hours(minutes: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """`minutes` are in order of time."""
    figures = [name for name in catalog.figures if minutes[name].null_count() < minutes.height]
    kept = {column: figure for column, figure in extremes(catalog).items() if figure in figures}
    costs = [weight_column(each.per_user) for each in catalog.public if each.per_user]
    return (
        minutes.with_columns(**kept)
        .group_by("host", HOUR_OF)
        .agg(
            pl.col(*LABELS, "counts_users").drop_nulls().last(),
            *(pl.sql_expr(rollup_sql(catalog, name)).alias(name) for name in (*figures, *kept)),
            *(reduced(pl.col(weight_column(name)), "sum") for name in weighted(catalog) if name in figures),
            pl.col("minutes").sum().clip(upper_bound=60),
            first_minute=pl.col("time").min(),
            last_minute=pl.col("time").max(),
            cost_weight=(pl.max_horizontal(costs).sum() / 60).replace(0, None),
        )
    )


def with_presence(hours: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """`times` are those of all machines' minutes, so an hour at the edge of the data counts as a shorter one."""
    seen = times.group_by(HOUR_OF).agg(seen=pl.col("time").n_unique())
    span = pl.max_horizontal("seen", pl.col("minutes").max().over("time"))
    return hours.join(seen, on="time", how="left").with_columns(presence=pl.col("minutes") / span)
