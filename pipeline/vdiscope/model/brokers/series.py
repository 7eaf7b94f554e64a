"""A broker's figures as series, so that the catalog reads them as it reads any counter."""

from collections.abc import Iterator

import polars as pl

from vdiscope.definitions.names import full_name
from vdiscope.model.brokers.tables import COUNTERS, FIGURES, STATES
from vdiscope.model.expressions import each_name
from vdiscope.model.formulas import MAX_GAP
from vdiscope.model.machines import Estate
from vdiscope.model.series import BROKER
from vdiscope.store.declaration import NO_TIME, Work
from vdiscope.store.samples import LIVE


def with_broker_series(work: Work, series: pl.DataFrame) -> pl.DataFrame:
    if not work.tables[FIGURES.name].files_in(work.period):
        return series
    rows = work.read(FIGURES.name).sort("time")
    found = [
        rows.drop_nulls(column)
        .group_by("host")
        .agg("time", tie=pl.repeat(0, pl.len()), value=column)
        .with_columns(
            measurement=pl.lit(BROKER), counter=pl.lit(counter), tags=pl.lit("{}"), origin=pl.lit(LIVE)
        )
        for column, counter in COUNTERS.items()
    ]
    return pl.concat([series, *found], how="diagonal_relaxed").cast(series.schema)


def broker_sightings(work: Work) -> Iterator[pl.LazyFrame]:
    """The machines that a broker knows, with their pool, and their role as a trait."""
    for table in (FIGURES.name, STATES.name):
        if work.tables[table].files_in(work.period):
            rows = work.read(table, names=["time", "host", "pool", "role"])
            named = rows.lazy().with_columns(host=each_name(rows["host"], full_name))
            yield named.select("time", "host", broker_pool="pool")
            yield named.drop_nulls("role").select("time", "host", trait="brokered " + pl.col("role"))


def placements(work: Work, estate: Estate) -> pl.DataFrame:
    """host, time and `parent_host`, in order of time. Each holds for up to `MAX_GAP`."""
    period = work.period.widened(MAX_GAP, NO_TIME)
    if not work.tables[STATES.name].files_in(period):
        return pl.DataFrame()
    rows = work.read(STATES.name, period, ["time", "host", "hypervisor"]).drop_nulls().sort("time")
    return rows.select("time", host=estate.hosts(rows["host"]), parent_host=estate.hosts(rows["hypervisor"]))
