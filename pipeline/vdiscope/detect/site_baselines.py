"""The site's own baseline: what a user of each pool usually costs, at like load and hour.

Medians are used throughout, so one sick host or a past incident moves nothing. The reference stops some days
short of the day that is judged, so a change is not learnt as normal while it is being found.
"""

from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.model.expressions import POOL_OR_STEM
from vdiscope.periods import DAY, Period
from vdiscope.store.derived import during

SITE_METRICS = ("cpu_pct", "mem_used_gb", "iops", "net_kbps")
REFERENCE = timedelta(days=28)
_SET_ASIDE = timedelta(days=7)
_MIN_REFERENCE_DAYS = 5
# Fewer are a machine's start or end, and say little of its hour.
_MIN_MINUTES = 4
_MIN_POOL_USERS = 10
_MIN_LIKE_HOURS = 3
_KEY = ("pool", "role", "metric")
Numbers = NDArray[np.float64]


def pool_hours(hours: pl.DataFrame) -> pl.DataFrame:
    """The typical host in use, for each pool, role, metric and hour."""
    return (
        hours.filter(pl.col("minutes") >= _MIN_MINUTES, pl.col("users") >= 1)
        .with_columns(pool=POOL_OR_STEM)
        .unpivot(SITE_METRICS, index=["time", "pool", "role", "users"], variable_name="metric")
        .drop_nulls("value")
        .group_by("time", *_KEY)
        .agg(
            hosts=pl.len(),
            users=pl.col("users").sum(),
            users_per_host=pl.col("users").median(),
            per_host=(pl.col("value") / pl.col("users")).median() * pl.col("users").median(),
        )
    )


def site_baselines(pools: pl.DataFrame, period: Period) -> pl.DataFrame:
    """The busy hours of `period`, each with its usual figure. `pools` starts `REFERENCE` before its day."""
    time = pl.col("time")
    pools = pools.filter(pl.col("users") >= _MIN_POOL_USERS).sort("time")
    pools = pools.with_columns(hour=time.dt.hour(), weekday=time.dt.weekday())
    judged = []
    for _, rows in pools.group_by(_KEY):
        for day in period.split(DAY):
            today = rows.filter(during(day))
            if today.height and (reference := _reference(rows, day.aligned(DAY))) is not None:
                judged.append(_judged(today, reference))
    return pl.concat(judged) if judged else pl.DataFrame()


def _reference(rows: pl.DataFrame, day: Period) -> pl.DataFrame | None:
    """The busy hours up to a week ago, or in a young store those of its first days."""
    past = rows.filter(during(Period(day.start - REFERENCE, day.start)))
    days = past["time"].dt.truncate("1d").unique().sort()
    if len(days) < _MIN_REFERENCE_DAYS:
        return None
    past = past.filter(pl.col("time") < max(day.start - _SET_ASIDE, days[_MIN_REFERENCE_DAYS - 1] + DAY))
    return past.filter(pl.col("users_per_host") >= pl.col("users_per_host").quantile(0.9) / 4)


def _judged(today: pl.DataFrame, reference: pl.DataFrame) -> pl.DataFrame:
    load, cost = reference["users_per_host"].to_numpy(), reference["per_host"].to_numpy()
    idle, per_user = _resistant_line(load, cost)
    today = today.filter(pl.col("users_per_host").is_between(load.min() * 0.9, load.max() * 1.3))
    with np.errstate(divide="ignore", invalid="ignore"):
        residual = cost / (idle + per_user * load)
    hours, weekdays = reference["hour"].to_numpy(), reference["weekday"].to_numpy()
    factors = []
    for hour, weekday in today.select("hour", "weekday").iter_rows():
        # The same hour of the week, or until there are enough of those, the same hour of any day.
        choices = ((hours == hour) & (weekdays == weekday), hours == hour)
        like = next((residual[chosen] for chosen in choices if chosen.sum() >= _MIN_LIKE_HOURS), None)
        factors.append(np.nan if like is None else np.median(like))
    users = pl.col("users_per_host")
    # Most of a hypervisor's idle cost is its VMs', and moves with them when one is out of use.
    crowding = pl.when(pl.col("role").is_in(HYPERVISORS)).then(reference["hosts"].median() / pl.col("hosts"))
    moved = max(idle, 0) * (crowding - 1).clip(0).fill_null(0)
    return today.select(
        "time",
        *_KEY,
        "users",
        value=pl.col("per_host") / users,
        expected=(idle + moved + per_user * users) / users * pl.Series(factors, dtype=pl.Float64),
        reference_hours=pl.lit(len(load)),
    ).filter(pl.col("expected").is_finite(), pl.col("expected") > 0)


def _resistant_line(load: Numbers, cost: Numbers) -> tuple[float, float]:
    """Idle cost and cost for each user, through the medians of the lightest and the heaviest third."""
    low, high = load <= np.quantile(load, 1 / 3), load >= np.quantile(load, 2 / 3)
    spread = np.median(load[high]) - np.median(load[low])
    if spread < 0.1 * np.median(load):
        return 0.0, float(np.median(cost / load))
    slope = max(float((np.median(cost[high]) - np.median(cost[low])) / spread), 0.0)
    return float(np.median(cost - slope * load)), slope
