"""The main figures of each pool's machines together, so that a trend of the whole fleet reads few rows."""

from functools import partial

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.model.expressions import reduced
from vdiscope.model.rollup import rollup_sql, weight_column, weighted
from vdiscope.periods import HOUR, MINUTE
from vdiscope.store.declaration import Job, Output, Reach, Work, columns

# Few, since each further column makes every file slower to open.
_FIGURES = (
    *(
        "users",
        "cpu_pct",
        "cpu_ready_pct",
        "mem_used_gb",
        "iops",
        "disk_latency_ms",
        "net_kbps",
        "input_delay_ms",
    ),
    *("cpu_mhz_per_user", "mem_gb_per_user", "iops_per_user", "net_kbps_per_user"),
)
_GROUP = ("time", "pool", "role", "counts_users")


def fleet_jobs(catalog: Catalog) -> list[Job]:
    """They only add rows up, so they can be done again also where the samples are gone."""

    def job(name: str, source: str, *more: str) -> Job:
        numbers = [*fleet_figures(catalog), *map(weight_column, fleet_figures(catalog)), *more]
        shape = columns(
            times="time", texts="pool role", flags="counts_users", counts="machines", numbers=numbers
        )
        cadence = HOUR if source == "host_hours" else MINUTE
        return Job(name, partial(_add_up, source), [Output(name, shape)], {source: Reach()}, cadence)

    return [job("fleet_minutes", "host_minutes"), job("fleet_hours", "host_hours", "total_users")]


def fleet_figures(catalog: Catalog) -> list[str]:
    return [name for name in _FIGURES if name in weighted(catalog)]


def _add_up(source: str, work: Work) -> None:
    catalog, figures = work.site.catalog, fleet_figures(work.site.catalog)
    weights = list(map(weight_column, figures))
    read = {*_GROUP, *figures, *weights}
    totals = [
        pl.len().alias("machines"),
        *(pl.sql_expr(rollup_sql(catalog, name)).alias(name) for name in figures),
        *(reduced(pl.col(weight), "sum") for weight in weights),
    ]
    if source == "host_hours":
        read |= {"users", "presence"}
        totals.append(reduced(pl.col("users") * pl.col("presence"), "sum").alias("total_users"))
    work.replace(work.job.name, work.read(source, names=sorted(read)).group_by(_GROUP).agg(totals))
