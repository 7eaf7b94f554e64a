"""Figures at the pace of their samples, for a ramp that is too quick for minutes.

Time is slowed until one sample fills a minute, and the model does the rest. So a figure means here what it does there.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import timedelta

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.engine.tables import Tables
from vdiscope.model import formulas
from vdiscope.model.host_minutes import host_minutes
from vdiscope.model.machine_jobs import estate_of, matched, stated_users
from vdiscope.model.sources import Matched
from vdiscope.periods import DAY, MICROSECOND, MINUTE, Period, floor
from vdiscope.store.declaration import Work
from vdiscope.store.table import estimated_rows

# All machines' samples of the period are read, so beyond this many the minutes must do.
_MOST_SAMPLES = 20_000_000
# The slowed time must stay within the day whose machines it is about.
_MOST_STEPS = DAY // MINUTE - 1


def by_sample(
    tables: Tables, site: Site, period: Period, hosts: Collection[str], names: Sequence[str]
) -> pl.DataFrame | None:
    """host, time and `names`, as often as the last of them was sampled. None if minutes say as much."""
    if not 0 < estimated_rows(tables.samples, period) <= _MOST_SAMPLES:
        return None
    work = Work(next(job for job in tables.jobs if job.name == "host_minutes"), tables, site, period)
    found = _of_hosts(matched(work, site.catalog.metrics), hosts)
    step = max(_pace(found, names[-1]), (period.end - period.start) / _MOST_STEPS)
    if 2 * step > MINUTE:
        return None
    midnight, slower = floor(period.start, DAY), MINUTE / step

    def scaled(length: pl.Expr, times: float) -> pl.Expr:
        return pl.duration(microseconds=(length.dt.total_microseconds() * times).round())

    slowed = pl.col("time").list.eval(midnight + scaled(pl.element() - period.start, slower))
    readings = {
        key: replace(each, series=each.series.with_columns(slowed)) for key, each in found.readings.items()
    }
    nothing = Period(period.start, period.start + MICROSECOND)
    earlier = formulas.read_earlier(tables["host_minutes"], nothing, site.catalog).clear()
    rows = host_minutes(
        replace(found, readings=readings), estate_of(work), earlier, site, stated_users(work.samples)
    )
    if rows.hosts.is_empty():
        return None
    time = period.start + scaled(pl.col("last_at") - midnight, 1 / slower)
    return rows.hosts.filter(pl.col("host").is_in(hosts)).select("host", *dict.fromkeys(names), time=time)


def _of_hosts(found: Matched, hosts: Collection[str]) -> Matched:
    """With their VMs, over which a hypervisor's users are added up."""
    vms = {
        vm
        for each in found.readings.values()
        for vm in each.series.filter(pl.col("parent").cast(pl.String).is_in(hosts))["machine"]
    }
    own = pl.col("machine").cast(pl.String).is_in([*hosts, *vms])
    readings = {key: replace(each, series=each.series.filter(own)) for key, each in found.readings.items()}
    return replace(found, readings={key: each for key, each in readings.items() if each.series.height})


def _pace(found: Matched, name: str) -> timedelta:
    """The usual time between a figure's samples. One that is a formula goes by all of the machine's."""
    own = [each for (metric, _), each in found.readings.items() if metric == name] or found.readings.values()
    steps = [each.series["time"].list.diff().explode().drop_nulls() for each in own]
    usual = pl.concat(steps).median() if steps else None
    return usual if isinstance(usual, timedelta) else MINUTE
