"""What a user costs on each host, and how many users reach the warning level.

A host's line runs through two points: its quietest hours and the pool's busy hours. Both are medians, so a
nightly backup or one bad day does not tilt it. Arrays have a row a day and a column a host.
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vdiscope.definitions.site import Site
from vdiscope.periods import DAY, HOUR
from vdiscope.studies.intervals import Array

# A line needs the quiet load to be this much below the busy one.
LEAST_RANGE = 0.15
_RESAMPLES = 200
# A figure that all the users together raise by less than this share is flat, and its slope is noise.
_LEAST_RISE = 0.01
_USERS = pl.col("users")


@dataclass(frozen=True)
class Gauge:
    """A figure that fills with users, and the rule whose warning level ends it."""

    resource: str
    metric: str
    rule: str | None = None
    # The size of the host that it is relative to.
    size: str | None = None
    # A symptom has no cost for each user. It limits only where it was seen to rise with them.
    symptom: bool = False
    rises: bool = True


GAUGES = (
    Gauge("cpu", "cpu_pct", "cpu_high", "cpu_cores"),
    Gauge("memory", "mem_used_gb", "memory_low"),
    Gauge("memory", "mem_available_gb", "memory_exhausted", "mem_total_gb", rises=False),
    Gauge("memory", "mem_commit_pct", "memory_commit", "mem_total_gb"),
    Gauge("storage", "iops"),
    Gauge("storage", "disk_latency_ms", "disk_latency", symptom=True),
    Gauge("network", "net_kbps"),
    Gauge("network", "net_busy_pct", "net_busy"),
)


@dataclass(frozen=True)
class Lines:
    """One gauge on each host. Row 0 is the estimate, and the other rows come from resampled days."""

    gauge: Gauge
    idle: Array
    per_user: Array
    limit: Array
    # Infinite where the level is never reached, and NaN where that is not known.
    users: Array


def median(values: Array, axis: int | None = None) -> Array:
    """NaN where there is no value."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmedian(values, axis=axis))


def fit(hours: pl.DataFrame, hosts: list[str], site: Site) -> Iterator[Lines]:
    """`hours` are rows of `host_hours` with `day` and `busy`."""
    hours = hours.sort("time").with_columns(quiet=_quiet().over("host"), waiting=_waiting().over("host"))
    days = hours["day"].unique().sort()
    grid = days.to_frame().join(pl.DataFrame({"host": hosts}), how="cross", maintain_order="left_right")
    draws = np.random.default_rng(0).integers(len(days), size=(1 + _RESAMPLES, len(days)))
    draws[0] = np.arange(len(days))

    def daily(value: pl.Expr, when: pl.Expr) -> Array:
        medians = hours.filter(when).group_by("day", "host").agg(value=value.median())
        values = grid.join(medians, on=["day", "host"], how="left", maintain_order="left")["value"]
        return values.cast(pl.Float64).to_numpy().reshape(len(days), len(hosts))

    def usual(value: pl.Expr, when: str) -> Array:
        return median(daily(value, pl.col(when)), axis=0)

    sizes = dict(hours.group_by("host").agg(present_size("mem_total_gb")).iter_rows())
    total_gb = np.array([sizes[host] for host in hosts], dtype=np.float64)
    busy_users = usual(_USERS, "busy")
    waiting = np.fmax(usual(pl.col("waiting"), "quiet") - usual(pl.col("waiting"), "busy"), 0)
    for gauge in GAUGES:
        use = pl.col(gauge.metric)
        known = use.is_not_null()
        if gauge.size:
            resized = (pl.col(gauge.size) / present_size(gauge.size).over("host") - 1).abs() > 0.05
            known &= ~resized.fill_null(False)
        if gauge.metric == "mem_available_gb":
            # The installed memory gives the better level.
            known &= pl.col("mem_used_gb").is_null()
        points = [daily(value, known & pl.col(when)) for when in ("quiet", "busy") for value in (_USERS, use)]
        idle, per_user = _through(points, draws, waiting * (gauge.resource == "memory"), gauge.rises)
        if np.isnan(per_user[0]).all():
            continue
        rule = site.rules.get(gauge.rule or "")
        limit = np.full(len(hosts), rule.raise_level if rule else np.nan)
        if gauge.metric == "mem_used_gb":
            limit = total_gb * (1 - limit / 100)
        filling = per_user * busy_users > _LEAST_RISE * np.abs(idle) if gauge.rises else per_user < 0
        with np.errstate(divide="ignore", invalid="ignore"):
            fitting = np.where(filling, np.maximum((limit - idle) / per_user, 0), np.inf)
        if gauge.symptom:
            fitting[:, (filling.mean(axis=0) < 0.95) | (idle[0] >= limit)] = np.inf
        yield Lines(gauge, idle, per_user, limit, np.where(np.isnan(limit + per_user), np.nan, fitting))


def present_size(column: str) -> pl.Expr:
    """Of one host. It is the largest of its last day, since dynamic memory shrinks at night."""
    time = pl.when(pl.col(column).is_not_null()).then("time")
    return pl.col(column).filter(time > time.max() - DAY).max()


def _quiet() -> pl.Expr:
    """A host's emptiest hours. Where it is off at night they include the first logons, which cost more than work."""
    low = _USERS.quantile(0.2, "lower") >= _USERS
    before = pl.when(pl.col("time").diff() > HOUR).then(0).otherwise(_USERS.shift())
    calm = low & (1.2 * before >= _USERS).fill_null(True)
    return pl.when(calm.any()).then(calm).otherwise(low)


def _waiting() -> pl.Expr:
    """What holds a user's memory with nobody at it: disconnected sessions, or a hypervisor's empty desktops."""
    runs_desktops = _USERS.max() <= pl.col("vms").max()
    return pl.when(runs_desktops).then(pl.col("vms") - _USERS).otherwise("disconnected_sessions")


def _through(
    points: list[Array], draws: NDArray[np.int64], waiting: Array, rises: bool
) -> tuple[Array, Array]:
    """In the quiet hours, `waiting` more sessions than in the busy ones count as users."""
    quiet_users, quiet_use, busy_users, busy_use = (values[draws] for values in points)
    low_users, low_use = (median(values, axis=1)[:, None] for values in (quiet_users + waiting, quiet_use))
    more = busy_users - low_users
    per_user = median((busy_use - low_use) / np.where(more > LEAST_RANGE * busy_users, more, np.nan), axis=1)
    idle = low_use[:, 0] - per_user * low_users[:, 0]
    if rises:
        # A waiting session may hold less than a user does. At worst, all that is in use is the users'.
        with np.errstate(divide="ignore", invalid="ignore"):
            whole_cost = median(busy_use / busy_users, axis=1)
        bounded = (waiting > LEAST_RANGE * median(busy_users, axis=1)) & ~(idle >= 0)
        idle, per_user = np.where(bounded, 0, idle), np.where(bounded, whole_cost, per_user)
    return idle, per_user
