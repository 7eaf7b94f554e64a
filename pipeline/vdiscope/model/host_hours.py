"""One row for each machine and hour."""

import polars as pl

from vdiscope.definitions.catalog import Metric
from vdiscope.definitions.site import Site
from vdiscope.model.expressions import HOUR_OF, finite, reduced


def host_hours(minutes: pl.DataFrame, site: Site) -> pl.DataFrame:
    """`minutes` are in order of time."""
    labels = pl.col("role", "pool", "parent_host", "baseline", "cpu_basis").drop_nulls().last()
    figures = [figure for metric in site.catalog.public for figure in _over_time(metric, minutes)]
    length = pl.col("minutes").fill_null(1)
    costed = pl.any_horizontal(
        pl.col(each.per_user).is_not_null() for each in site.catalog.public if each.per_user
    )
    return minutes.group_by("host", HOUR_OF).agg(
        labels,
        *figures,
        length.sum().clip(upper_bound=60),
        cost_weight=reduced(pl.when(costed).then(pl.col("users") * length), "sum"),
    )


def with_presence(hours: pl.DataFrame, times: pl.DataFrame) -> pl.DataFrame:
    """`times` are those of all machines' minutes, so an hour at the edge of the data counts as a shorter one."""
    seen = times.group_by(HOUR_OF).agg(seen=pl.col("time").n_unique())
    span = pl.max_horizontal("seen", pl.col("minutes").max().over("time"))
    return hours.join(seen, on="time", how="left").with_columns(presence=pl.col("minutes") / span)


def _over_time(metric: Metric, minutes: pl.DataFrame) -> list[pl.Expr]:
    if minutes[metric.name].is_null().all():
        return []
    value, users = pl.col(metric.name), pl.col("users")
    figures = [reduced(value, metric.over_time)]
    if metric.weight:
        weight = pl.when(value.is_not_null()).then(metric.weight)
        figures = [
            pl.coalesce(finite((value * weight).sum() / weight.sum()), value.mean()).alias(metric.name)
        ]
    if metric.peak:
        figures.append(value.max().alias(f"{metric.name}_peak"))
    if metric.per_user:
        # A ratio of sums, over the minutes with enough users for a figure. The macro `per_user` does the same.
        figured = pl.col(metric.per_user).is_not_null()
        ratio = pl.when(figured).then(value).sum() / pl.when(figured).then(users).sum()
        figures.append(finite(ratio).alias(metric.per_user))
    return figures
