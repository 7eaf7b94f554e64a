"""The site's own baseline: what a user of each pool usually costs, and waits for, at like load and hour.

Medians are used throughout, so one sick host or a past incident moves nothing. The reference stops some days
short of the day that is judged, so a change is not learnt as normal while it is being found.
"""

from datetime import date, timedelta, tzinfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.model.expressions import HOUR_OF
from vdiscope.periods import DAY, Period
from vdiscope.store.derived import during

SITE_METRICS = ("cpu_pct", "mem_used_gb", "iops", "net_kbps")
_KIND, _COLD = pl.col("kind"), pl.col("cold")
# The timings that have a baseline. Each phase and each application has its own.
WAITS = {
    "logon_ms": _KIND == "logon",
    "logon_phase_ms": _KIND == "logon_phase",
    "cold_launch_ms": (_KIND == "appv_launch") & _COLD.ne_missing(False),
    "warm_launch_ms": (_KIND == "appv_launch") & _COLD.eq_missing(False),
}
REFERENCE = timedelta(days=28)
_SET_ASIDE = timedelta(days=7)
_MIN_REFERENCE_DAYS = 5
# Fewer are a machine's start or end, and say little of its hour.
_MIN_MINUTES = 4
_MIN_POOL_USERS = 10
_MIN_LIKE_HOURS = 3
_MIN_WAITS = 3
_KEY = ("pool", "role", "metric", "name")
Numbers = NDArray[np.float64]


def pool_hours(hours: pl.DataFrame) -> pl.DataFrame:
    """The typical host in use, for each pool, role, metric and hour."""
    return (
        hours.filter(pl.col("minutes") >= _MIN_MINUTES, pl.col("users") >= 1)
        .unpivot(SITE_METRICS, index=["time", "pool", "role", "users"], variable_name="metric")
        .drop_nulls("value")
        .group_by("time", "pool", "role", "metric")
        .agg(
            hosts=pl.len(),
            users=pl.col("users").sum(),
            users_per_host=pl.col("users").median(),
            per_host=(pl.col("value") / pl.col("users")).median() * pl.col("users").median(),
        )
    )


def pool_waits(timings: pl.DataFrame) -> pl.DataFrame:
    """The median wait, as `per_host`, for each pool, kind of wait and hour. `users` counts the waits."""
    metric = pl.coalesce(pl.when(chosen).then(pl.lit(name)) for name, chosen in WAITS.items())
    return (
        timings.filter(pl.col("ok").ne_missing(False))
        .with_columns(metric=metric)
        .drop_nulls(["metric", "ms"])
        .group_by(HOUR_OF, "pool", "metric", "name")
        .agg(hosts=pl.col("host").n_unique(), users=pl.len(), per_host=pl.col("ms").median())
        .filter(pl.col("users") >= _MIN_WAITS)
    )


def site_baselines(pools: pl.DataFrame, period: Period, zone: tzinfo) -> pl.DataFrame:
    """The busy hours of `period`, each with its usual figure. `pools` starts `REFERENCE` and a day before it."""
    local, is_wait = pl.col("time").dt.convert_time_zone(str(zone)), pl.col("metric").is_in(list(WAITS))
    pools = pools.filter(is_wait | (pl.col("users") >= _MIN_POOL_USERS)).sort("time")
    pools = pools.with_columns(hour=local.dt.hour(), weekday=local.dt.weekday(), day=local.dt.date())
    judged = []
    for (_, _, metric, _), rows in pools.group_by(_KEY):
        for (day,), today in rows.filter(during(period)).group_by("day"):
            if (reference := _reference(rows, day)) is not None:
                judged.append((_usual_waits if metric in WAITS else _usual_costs)(today, reference))
    if not judged:
        return pl.DataFrame()
    return pl.concat(judged).filter(pl.col("expected").is_finite(), pl.col("expected") > 0)


def _reference(rows: pl.DataFrame, day: date) -> pl.DataFrame | None:
    """The hours up to a week ago, or in a young store those of its first days."""
    past = rows.filter(pl.col("day").is_between(day - REFERENCE, day, closed="left"))
    days = past["day"].unique().sort()
    if len(days) < _MIN_REFERENCE_DAYS:
        return None
    return past.filter(pl.col("day") < max(day - _SET_ASIDE, days[_MIN_REFERENCE_DAYS - 1] + DAY))


def _usual_waits(today: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    waits = reference["per_host"].to_numpy()
    # Logons are slower in the morning's rush. Outside it they are too few for each hour to have its own usual.
    expected = _at_like_hours(today, reference, waits).fill_nan(float(np.median(waits)))
    return today.select(
        "time", *_KEY, "users", value="per_host", expected=expected, reference_hours=pl.lit(len(waits))
    )


def _usual_costs(today: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    users = pl.col("users_per_host")
    reference = reference.filter(users >= users.quantile(0.9) / 4)
    load, cost = reference["users_per_host"].to_numpy(), reference["per_host"].to_numpy()
    idle, per_user = _resistant_line(load, cost)
    today = today.filter(users.is_between(load.min() * 0.9, load.max() * 1.3))
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = _at_like_hours(today, reference, cost / (idle + per_user * load))
    # Most of a hypervisor's idle cost is its VMs', and moves with them when one is out of use.
    crowding = pl.when(pl.col("role").is_in(HYPERVISORS)).then(reference["hosts"].median() / pl.col("hosts"))
    moved = max(idle, 0) * (crowding - 1).clip(0).fill_null(0)
    return today.select(
        "time",
        *_KEY,
        "users",
        value=pl.col("per_host") / users,
        expected=(idle + moved + per_user * users) / users * factors,
        reference_hours=pl.lit(len(load)),
    )


def _at_like_hours(today: pl.DataFrame, reference: pl.DataFrame, values: Numbers) -> pl.Series:
    """The median at the same hour of the week, or until there are enough of those, at the same hour of any day."""
    hours, weekdays = reference["hour"].to_numpy(), reference["weekday"].to_numpy()
    medians = []
    for hour, weekday in today.select("hour", "weekday").iter_rows():
        choices = ((hours == hour) & (weekdays == weekday), hours == hour)
        like = next((values[chosen] for chosen in choices if chosen.sum() >= _MIN_LIKE_HOURS), None)
        medians.append(np.nan if like is None else np.median(like))
    return pl.Series(medians, dtype=pl.Float64)


def _resistant_line(load: Numbers, cost: Numbers) -> tuple[float, float]:
    """Idle cost and cost for each user, through the medians of the lightest and the heaviest third."""
    low, high = load <= np.quantile(load, 1 / 3), load >= np.quantile(load, 2 / 3)
    spread = np.median(load[high]) - np.median(load[low])
    if spread < 0.1 * np.median(load):
        return 0.0, float(np.median(cost / load))
    slope = max(float((np.median(cost[high]) - np.median(cost[low])) / spread), 0.0)
    return float(np.median(cost - slope * load)), slope
