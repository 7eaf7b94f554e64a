"""How a pool's peaks grow, and when they reach what fits."""

import math
from datetime import date, timedelta

import scipy

from vdiscope.studies.capacity_results import Growth
from vdiscope.studies.pools import Pool

DAYS_FOR_TREND = 5
_HORIZON_DAYS = 730


def growth(pool: Pool) -> Growth:
    """Theil and Sen's line through the daily peaks, if it surely rises."""
    peaks = (
        pool.load.filter("busy")
        .sort("users")
        .group_by("day")
        .last()
        .sort("day")
        .select("day", "users")
        .rows()
    )
    if len(peaks) < DAYS_FOR_TREND:
        return Growth(pool.name, peaks, [])
    days = [(day - peaks[0][0]).days for day, _ in peaks]
    line = scipy.stats.theilslopes([users for _, users in peaks], days)
    ends = [(peaks[end][0], float(line.intercept + line.slope * days[end])) for end in (0, -1)]
    return Growth(pool.name, peaks, ends if line.low_slope > 0 else [])


def runs_out_on(grown: Growth, fitting: int) -> date | None:
    """The last busy day if the peak is already past it. None with no sure growth, or beyond two years."""
    last = grown.peaks[-1][0]
    if grown.peak > fitting:
        return last
    if not grown.users_a_week:
        return None
    days = max(math.ceil(7 * (fitting - grown.trend[-1][1]) / grown.users_a_week), 0)
    return last + timedelta(days=days) if days <= _HORIZON_DAYS else None
