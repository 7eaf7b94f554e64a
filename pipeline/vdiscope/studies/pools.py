"""The one layer of machines that carries each pool, and the hours in which the pool is busy."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import duckdb
import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.periods import ALL_TIME, HOUR, Period
from vdiscope.studies.costs import GAUGES
from vdiscope.studies.days import with_days

NO_POOL = "(no pool)"
_DEFAULT_LENGTH = timedelta(days=30)
_USERS = pl.col("users")
_IS_HYPERVISOR = pl.col("role").is_in(HYPERVISORS).fill_null(False)
_CARRIER = pl.coalesce("parent_host", pl.when(_IS_HYPERVISOR).then("host"))


@dataclass(frozen=True)
class Pool:
    name: str
    on_hypervisors: bool
    # The carriers' rows of `host_hours`, with `day` and `busy`.
    hours: pl.DataFrame
    # The carriers that count: those that were there for it on the last two busy days.
    hosts: list[str]
    # The pool's own `users` at each `time`, with `day` and `busy`.
    load: pl.DataFrame
    # Its part of the carriers' users. Below 1 where other pools run on the same hypervisors.
    share: float
    # Its machines with users that run on no known hypervisor, though others do.
    elsewhere: list[str]


def read_pools(connection: duckdb.DuckDBPyConnection, period: Period) -> Iterator[Pool]:
    """Each pool that has had users. A period with no start is the last 30 days that have any."""
    if period.start == ALL_TIME.start:
        latest = connection.sql(f"SELECT max(time) FROM host_hours WHERE users > 0 AND {period.sql()}")
        if last := latest.fetchall()[0][0]:
            period = Period(last + HOUR - _DEFAULT_LENGTH, period.end)
    metrics = ", ".join(gauge.metric for gauge in GAUGES)
    hours = connection.sql(
        f"SELECT time, host, role, pool, parent_host, minutes, users, cpu_basis, cpu_cores, mem_total_gb, vms,"
        f" vcpus, disconnected_sessions, {metrics} FROM host_hours WHERE {period.sql()} ORDER BY time"
    ).pl()
    hours = hours.with_columns(pl.col("pool", "role").forward_fill().last().over("host"))
    hypervisors = hours.filter(_IS_HYPERVISOR)
    guests = hours.filter(~_IS_HYPERVISOR, _USERS.is_not_null())
    guests = guests.with_columns(cpu_cores=pl.coalesce("cpu_cores", "vcpus"))
    # A VM with no pool of its own is in that of its hypervisor.
    pool_of = dict(hypervisors.select("host", "pool").unique().iter_rows())
    inherited = pl.col("parent_host").replace_strict(pool_of, default=None, return_dtype=pl.String)
    guests = guests.with_columns(pool=pl.coalesce("pool", inherited.drop_nulls().last().over("host")))
    guests, hypervisors = (
        rows.with_columns(pl.col("pool").fill_null(NO_POOL)) for rows in (guests, hypervisors)
    )
    # A hypervisor whose users are stated, and not summed over VMs, stands for its pool itself.
    alone = hypervisors.filter(~pl.col("host").is_in(guests["parent_host"].drop_nulls().unique().to_list()))
    for name in sorted({*guests.filter(_USERS > 0)["pool"], *alone.filter(_USERS > 0)["pool"]}):
        own = pl.col("pool") == name
        # One without users is a spare, but only the inventory can say of which pool.
        members = alone.filter(own, (_USERS > 0).any().over("host") | (name != NO_POOL))
        yield _pool(name, guests.filter(own), members, hypervisors)


def _pool(name: str, guests: pl.DataFrame, members: pl.DataFrame, hypervisors: pl.DataFrame) -> Pool:
    measured = hypervisors.filter((_USERS.is_not_null() & pl.col("cpu_pct").is_not_null()).any().over("host"))
    on_known = pl.col("parent_host").is_in(measured["host"].unique().to_list()).fill_null(False)
    hosted = guests.filter(on_known.any().over("host"))
    # The layer is the one that has most of the users.
    on_vms, on_guests, stated = (float(rows["users"].sum()) for rows in (hosted, guests, members))
    on_hypervisors = on_vms + stated >= on_guests - on_vms
    if on_hypervisors:
        carriers = {*hosted.filter(on_known)["parent_host"], *members["host"]}
        hours, counted = hypervisors.filter(pl.col("host").is_in(carriers)), pl.concat([hosted, members])
    else:
        hours = counted = guests
    counted = counted.with_columns(users=_USERS * _presence(hours["minutes"].to_numpy().max()))
    load = _busy_hours(counted.group_by("time").agg(_USERS.sum()).sort("time"))
    hours, counted = (rows.join(load.drop("users"), on="time") for rows in (hours, counted))
    # Two, since the last may be unfinished, or have a host in maintenance.
    last = pl.col("busy") & pl.col("day").is_in(sorted(set(hours.filter("busy")["day"]))[-2:])
    hosts, share = set(hours.filter(last)["host"]), 1.0
    if on_hypervisors:
        # One that a VM only visited belongs to others, unless the inventory puts it in this pool.
        listed = hours.filter(pl.col("pool") == name, name != NO_POOL)["host"]
        hosts &= {*_regular_carriers(counted.filter(last)), *listed}
        share = _share(counted, hours, hosts)
    elsewhere = sorted({*guests.filter(_USERS > 0)["host"]} - {*counted["host"]})
    return Pool(name, on_hypervisors, hours, sorted(hosts), load, share, elsewhere)


def _regular_carriers(machines: pl.DataFrame) -> pl.Series:
    """Those that carried some of `machines` for half as long as any did on that day."""
    visits = machines.group_by("day", carrier=_CARRIER).agg(pl.col("time").n_unique()).drop_nulls("carrier")
    return visits.filter(2 * pl.col("time") >= pl.col("time").max().over("day"))["carrier"]


def _share(machines: pl.DataFrame, hypervisors: pl.DataFrame, hosts: set[str]) -> float:
    own, carried = (
        float(rows.filter("busy", host.is_in(hosts))["users"].sum())
        for rows, host in ((machines, _CARRIER), (hypervisors, pl.col("host")))
    )
    return own / carried if own < 0.98 * carried else 1


def _presence(carriers_minutes: int) -> pl.Expr:
    """The part of the hour that a desktop was on. It is powered off when empty, and its mean leaves that out."""
    is_desktop = pl.col("role").eq_missing("desktop") | (_USERS.max().over("host") <= 1)
    minutes = pl.when(is_desktop).then("minutes")
    return (minutes / minutes.max().over("host").clip(carriers_minutes)).fill_null(1)


def _busy_hours(load: pl.DataFrame) -> pl.DataFrame:
    """Busy is within a fifth of the day's peak, on a day that reaches half of the highest peak."""
    peak = _USERS.max().over("day")
    return with_days(load, _USERS.mean()).with_columns(
        busy=(0.8 * peak <= _USERS) & (peak >= 0.5 * _USERS.max())
    )
