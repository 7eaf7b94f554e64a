"""What a user costs on each machine, and how many users reach the warning level.

A machine's line runs through two points: its quietest hours and the pool's busy hours. Both are medians, so a
nightly backup or one bad day does not tilt it. The hours between them show whether it bends. Arrays have a column
for each machine. Their row 0 is the estimate, and the other rows come from resampled days.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.periods import DAY, HOUR
from vdiscope.studies.intervals import Array

# A line needs the quiet load to be this much below the busy one.
LEAST_RANGE = 0.15
ROWS = 201
# Too few hosts cost more than too many, so no estimate is above that of this resample, counted from the lowest.
_CAUTIOUS = ROWS // 3
# A figure that all the users together raise by less than this share is flat, and its slope is noise.
_LEAST_RISE = 0.01
# The share of resamples in which a rise or a bend must show.
_SURE = 0.95
_LEAST_BEND = 0.05
_USERS = pl.col("users")


@dataclass(frozen=True)
class Gauge:
    """A figure that fills with users, and the rule whose warning level ends it."""

    resource: str
    metric: str
    title: str
    rule: str | None = None
    # The size of the machine that it is relative to.
    size: str | None = None
    # A symptom is a wait for something that is shared. It limits only where it was seen to rise with the users.
    symptom: bool = False
    rises: bool = True


GAUGES = (
    Gauge("cpu", "cpu_pct", "CPU in use", "cpu_high", "cpus"),
    Gauge("cpu", "cpu_ready_pct", "CPU ready time", "cpu_ready", symptom=True),
    Gauge("memory", "mem_used_gb", "Memory in use", "memory_low"),
    Gauge("memory", "mem_available_gb", "Available memory", "memory_exhausted", "mem_total_gb", rises=False),
    Gauge("memory", "mem_commit_pct", "Committed memory", "memory_commit", "mem_total_gb"),
    Gauge("storage", "iops", "Disk operations"),
    Gauge("storage", "disk_latency_ms", "Disk latency", "disk_latency", symptom=True),
    Gauge("network", "net_kbps", "Network traffic"),
    Gauge("network", "net_busy_pct", "Network link in use", "net_busy"),
)


@dataclass(frozen=True)
class Lines:
    """One gauge on each machine: `idle + per_user * users` reaches `limit`."""

    gauge: Gauge
    idle: Array
    per_user: Array
    limit: Array
    # Infinite where the level is never reached, and NaN where that is not known.
    users: Array
    # Whether later users cost more than the first. `per_user` is then the mean up to the level.
    bends: bool

    def users_at(self, size: Array | float) -> Array:
        """On machines that are `size` times as large."""
        with np.errstate(divide="ignore", invalid="ignore"):
            room = self.limit * size - self.idle
            resized = np.where(np.isinf(self.users) & (room > 0), np.inf, np.maximum(room / self.per_user, 0))
        return np.where(np.isclose(size, 1) | np.isnan(self.users), self.users, resized)


def median(values: Array, axis: int = -1) -> Array:
    """NaN where there is no value. NumPy's `nanmedian` is ten times slower on many short rows."""
    ordered = np.sort(np.moveaxis(values, axis, -1))
    count = (~np.isnan(ordered)).sum(axis=-1, keepdims=True)
    low, high = (
        np.take_along_axis(ordered, at, -1)[..., 0] for at in (np.maximum(count - 1, 0) // 2, count // 2)
    )
    return np.asarray((low + high) / 2)


def present_size(column: str) -> pl.Expr:
    """Of one machine. It is the largest of its last day, since dynamic memory shrinks at night."""
    time = pl.when(pl.col(column).is_not_null()).then("time")
    return pl.col(column).filter(time > time.max() - DAY).max()


def fit(hours: pl.DataFrame, machines: Sequence[str], days: Sequence[date], site: Site) -> Iterator[Lines]:
    """`hours` are rows of `host_hours` with `day` and `busy`. The same `days` are always resampled alike."""
    hours = hours.filter(pl.col("host").is_in(machines)).sort("time")
    hours = hours.with_columns(
        waiting=_waiting().over("host"),
        total_gb=present_size("mem_total_gb").over("host"),
        row=pl.col("day").replace_strict(days, range(len(days)), return_dtype=pl.Int64),
        column=pl.col("host").replace_strict(machines, range(len(machines)), return_dtype=pl.Int64),
    )
    draws = np.random.default_rng(0).integers(len(days), size=(ROWS, len(days)))
    draws[0] = np.arange(len(days))
    for gauge in GAUGES:
        if hours[gauge.metric].null_count() < hours.height:
            points = _daily_points(hours, gauge, (len(days), len(machines)))
            lines = _lines(gauge, points, draws, _limit(gauge, points["total_gb"], site))
            if not np.isnan(lines.per_user[0]).all():
                yield lines


def _daily_points(hours: pl.DataFrame, gauge: Gauge, shape: tuple[int, int]) -> dict[str, Array]:
    """Medians with a row for each day, such as `quiet users` and `busy use`."""
    known = pl.col(gauge.metric).is_not_null()
    if gauge.size:
        resized = (pl.col(gauge.size) / present_size(gauge.size).over("host") - 1).abs() > 0.05
        known &= ~resized.fill_null(False)
    full = _USERS.filter("busy").median()
    values = {"users": _USERS, "use": pl.col(gauge.metric), "waiting": pl.col("waiting")}
    medians = (
        hours.lazy()
        .select(
            "time", "host", "row", "column", "busy", "users", "waiting", "total_gb", gauge.metric, known=known
        )
        .filter("known")
        .with_columns(quiet=_quiet().over("host"), middle=(_USERS / full.over("host")).is_between(0.3, 0.75))
        .group_by("row", "column")
        .agg(
            pl.col("total_gb").first(),
            **{
                f"{when} {name}": pl.when(pl.col(when)).then(value).median()
                for when in ("quiet", "middle", "busy")
                for name, value in values.items()
            },
        )
        .collect()
    )
    points = {name: np.full(shape, np.nan) for name in medians.columns[2:]}
    for name, grid in points.items():
        grid[medians["row"], medians["column"]] = medians[name].cast(pl.Float64)
    return points


def _quiet() -> pl.Expr:
    """A machine's emptiest hours. Where it is off at night they include the first logons, which cost more than work."""
    low = _USERS.quantile(0.2, "lower") >= _USERS
    before = pl.when(pl.col("time").diff() > HOUR).then(0).otherwise(_USERS.shift())
    calm = low & (1.2 * before >= _USERS).fill_null(True)
    return pl.when(calm.any()).then(calm).otherwise(low)


def _waiting() -> pl.Expr:
    """What holds a user's memory with nobody at it: disconnected sessions, or a hypervisor's empty desktops."""
    runs_desktops = _USERS.max() <= pl.col("vms").max()
    return pl.when(runs_desktops).then(pl.col("vms") - _USERS).otherwise("disconnected_sessions")


def level(site: Site, rule: str | None) -> float:
    """NaN for a rule that is switched off."""
    return site.rules[rule].raise_level if rule and rule in site.rules else np.nan


def _limit(gauge: Gauge, total_gb: Array, site: Site) -> Array:
    total_gb, raised = median(total_gb, 0), level(site, gauge.rule)
    return total_gb * (1 - raised / 100) if gauge.metric == "mem_used_gb" else np.full_like(total_gb, raised)


@np.errstate(divide="ignore", invalid="ignore")
def _lines(gauge: Gauge, points: dict[str, Array], draws: np.ndarray, limit: Array) -> Lines:
    waiting = np.fmax(median(points["quiet waiting"], 0) - median(points["busy waiting"], 0), 0)
    waiting *= gauge.resource == "memory"
    low_users, low_use = (
        median((points["quiet users"] + waiting)[draws], 1),
        median(points["quiet use"][draws], 1),
    )

    def slope(when: str) -> Array:
        users, use = points[f"{when} users"][draws], points[f"{when} use"][draws]
        more = users - low_users[:, None]
        return median((use - low_use[:, None]) / np.where(more > LEAST_RANGE * users, more, np.nan), 1)

    busy_users, per_user = median(points["busy users"], 0), slope("busy")
    idle = low_use - per_user * low_users
    whole_cost = median((points["busy use"] / points["busy users"])[draws], 1)
    if gauge.rises:
        # A waiting session may hold less than a user does. At worst, all that is in use is the users'.
        bounded = (waiting > LEAST_RANGE * busy_users) & ~(idle >= 0)
        idle, per_user = np.where(bounded, 0, idle), np.where(bounded, whole_cost, per_user)
    filling = per_user * busy_users > _LEAST_RISE * np.abs(idle) if gauge.rises else per_user < 0
    if gauge.symptom:
        filling &= (filling.mean(axis=0) >= _SURE) & (idle[0] < limit)
    users = (limit - idle) / per_user

    # Memory does not queue, and is let go later than it is taken.
    ratio = median(slope("middle") / per_user) if gauge.resource != "memory" else np.ones(1)
    if bends := bool((ratio < 1 - _LEAST_BEND).mean() >= _SURE):
        spans = median(points["middle users"], 0) - low_users, busy_users - low_users
        reach = _bent(gauge, ratio[:, None].clip(1e-6, 1), per_user, spans, low_use, limit - low_use)
        users = np.fmin(users, low_users + reach)
    if gauge.rises:
        # No machine uses less than nothing. Through zero, the line must not allow more users than it did.
        below_zero = idle < 0
        bends |= bool(median(idle[0] / (whole_cost[0] * busy_users)) < -_LEAST_BEND)
        users = np.where(below_zero, np.fmin(users, limit / whole_cost), users)
        idle, per_user = np.where(below_zero, 0, idle), np.where(below_zero, whole_cost, per_user)
    users = np.where(np.isnan(limit + per_user), np.nan, np.where(filling, np.maximum(users, 0), np.inf))
    users[0] = np.where(np.isfinite(users[0]), np.fmin(users[0], np.sort(users, axis=0)[_CAUTIOUS]), users[0])
    per_user = np.where(np.isfinite(users) & (users > 0), (limit - idle) / users, per_user)
    return Lines(gauge, idle, per_user, limit, users, bends)


def _bent(
    gauge: Gauge, ratio: Array, slope: Array, spans: tuple[Array, Array], quiet: Array, room: Array
) -> Array:
    """The users beyond the quiet load that use up `room`.

    Up to the middle load, which is `spans[0]` beyond it, the slope is only `ratio` of that up to the busy one.
    """
    middle, busy = spans
    if not gauge.symptom:
        upper = slope * (busy - ratio * middle) / (busy - middle)
        return np.asarray(busy + (room - slope * busy) / upper)
    # A queue's wait is a hyperbola. It bends most if all of the quiet latency is time in service.
    bend = np.fmin((1 / ratio - 1) / slope / (busy - middle), 1 / quiet)
    return np.asarray((1 / slope + bend * busy) / (1 / room + bend))
