"""What really happened in a brokered site, from the simulator's own figures."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import polars as pl

from broker_slices import (
    EMPTY_POOL,
    FAILING_POOL,
    HOUR,
    MINUTE,
    POOLS,
    SLOW_PHASE,
    SLOW_POOL,
    ms,
    slow_period,
)
from vdiscope.simulation.fleet import NOMINAL_MHZ, SIZES
from vdiscope.simulation.model import IDLE_GB, IDLE_MEMORY_SHARE, IDLE_MHZ_PER_CORE
from vdiscope.simulation.roster import ACCOUNT

SUMMARY_DELAY = 13 * MINUTE + 46_247  # from an hour's end until Citrix has its summary


@dataclass(frozen=True)
class PoolTruth:
    """Users are active users. Figures are over the summarised hours, and CPU is in percent of one machine."""

    role: str
    machines: int
    cores: int
    mem_gb: int
    mean_users: float  # of the whole pool
    mean_users_per_machine: float  # while it runs
    # Ratios of sums over every minute in which a machine runs.
    cpu_pct_per_user: float
    mem_gb_per_user: float
    # The same over the minutes in which it has a user.
    cpu_pct_per_user_in_use: float
    mem_gb_per_user_in_use: float
    # The simulator's settings. Its noise and logons add a few percent, and a disconnected user keeps memory.
    cpu_pct_of_one_more: float
    mem_gb_of_one_more: float
    idle_cpu_pct: float
    idle_mem_gb: float
    logons: int
    timed_logons: int


@dataclass(frozen=True)
class SlowPhase:
    pool: str
    phase: str
    start: datetime
    end: datetime
    logons: int
    mean_ms: float
    usual_ms: float


@dataclass(frozen=True)
class Failure:
    time: datetime
    user: str  # with no domain
    host: str | None
    pool: str | None  # Citrix shows it only through the host
    reason: str  # Citrix's name for it
    cause: str  # scattered, burst, licensing or empty_pool
    is_reconnect: bool


@dataclass(frozen=True)
class Truth:
    start: datetime
    end: datetime
    summarised_until: datetime
    machines: dict[str, tuple[str, str]]  # each host's pool and role
    pools: dict[str, PoolTruth]
    logons: int  # sessions begun from `start` to `end`
    timed_logons: int  # those that Citrix has timed by `end`
    earlier_logons: int  # sessions open at `start`, which the broker also has
    slow_phase: SlowPhase
    failures: tuple[Failure, ...]
    failing_pool: str
    empty_pool: str
    # The rest is at `end`. Each troubled host has the time at which its trouble began.
    active_users: int
    disconnected_users: int
    unregistered: dict[str, datetime]  # and running, with every machine of the empty pool
    in_maintenance: dict[str, datetime]
    off: dict[str, datetime]  # with the desktops that nobody is using


def moment(milliseconds):
    return datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=milliseconds)


def of(site):
    start, end = ms(site.start), ms(site.end)
    until = (end - SUMMARY_DELAY) // HOUR * HOUR
    logons = site.sessions.filter(pl.col("start").is_between(start, end))
    logons = logons.with_columns(pl.col("is_timed") & (pl.col("start") + pl.col("logon_ms") <= end))
    hours = site.hours.filter(pl.col("time") < until).join(site.machines, on="machine")
    machines = site.machines_at(end)
    failures = site.failures.join(site.machines.select("machine", "host"), on="machine", how="left").sort(
        "id"
    )
    failures = failures.select("time", ACCOUNT, "host", "pool", "reason", "cause", "is_reconnect")

    def since(rows, column):
        return {host: moment(time) for host, time in rows.select("host", column).iter_rows()}

    return Truth(
        start=site.start,
        end=site.end,
        summarised_until=moment(until),
        machines={host: (pool, role) for host, pool, role in machines["host", "pool", "role"].iter_rows()},
        pools={pool.name: _pool(pool, machines, hours, logons, until - start) for pool, _, _ in POOLS},
        logons=len(logons),
        timed_logons=logons["is_timed"].sum(),
        earlier_logons=(site.sessions["start"] < start).sum(),
        slow_phase=_slow_phase(logons, *slow_period(site.end)),
        failures=tuple(Failure(moment(time), *rest) for time, *rest in failures.iter_rows()),
        failing_pool=FAILING_POOL,
        empty_pool=EMPTY_POOL,
        active_users=machines["connected"].sum(),
        disconnected_users=machines["open"].sum() - machines["connected"].sum(),
        unregistered=since(machines.filter(outage="unregistered"), "outage_from"),
        in_maintenance=since(machines.filter(outage="maintenance"), "outage_from"),
        off=since(machines.filter(on=False), "power_at"),
    )


def _pool(pool, machines, hours, logons, length):
    total = hours.filter(pool=pool.name).select(pl.col("minutes", "^.*_sum$").sum()).row(0, named=True)
    cores, mem_gb, _ = SIZES[pool.role]
    logons = logons.filter(pool=pool.name)
    users = total["users_sum"] or float("nan")  # an office can be empty for a whole weekend
    return PoolTruth(
        role=pool.role,
        machines=len(machines.filter(pool=pool.name)),
        cores=cores,
        mem_gb=mem_gb,
        mean_users=total["users_sum"] / (length / MINUTE),
        mean_users_per_machine=total["users_sum"] / max(total["minutes"], 1),
        cpu_pct_per_user=total["cpu_sum"] / users,
        mem_gb_per_user=total["mem_sum"] / users,
        cpu_pct_per_user_in_use=total["used_cpu_sum"] / users,
        mem_gb_per_user_in_use=total["used_mem_sum"] / users,
        cpu_pct_of_one_more=100 * pool.cpu_mhz_per_user / (cores * NOMINAL_MHZ),
        mem_gb_of_one_more=pool.mem_gb_per_user,
        idle_cpu_pct=100 * IDLE_MHZ_PER_CORE / NOMINAL_MHZ,
        idle_mem_gb=IDLE_GB + IDLE_MEMORY_SHARE * mem_gb,
        logons=len(logons),
        timed_logons=logons["is_timed"].sum(),
    )


def _slow_phase(logons, start, end):
    timed = logons.filter("is_timed", pool=SLOW_POOL)
    # A session starts some seconds before the minute whose conditions it meets.
    during = pl.col("start").is_between(ms(start) - MINUTE, ms(end) - MINUTE, closed="left")
    slow, usual = (timed.filter(rows)[f"{SLOW_PHASE}_ms"] for rows in (during, ~during))
    return SlowPhase(SLOW_POOL, SLOW_PHASE, start, end, len(slow), slow.mean(), usual.mean())
