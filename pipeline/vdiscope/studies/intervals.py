"""How sure a change is. The spread comes from whole days, hosts or runs, never from the samples in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

Array = NDArray[np.float64]

CONFIDENCE = 0.95
SAME_WITHIN_PCT = 5
# One run shows nothing of how runs differ, so a wide standard deviation stands in.
ASSUMED_SPREAD = 0.15
# A day resembles the one before. A week is too short to measure by how much, so at least this is assumed.
_LEAST_CORRELATION, _MOST_CORRELATION = 0.25, 0.8
_DAYS_TO_MEASURE_CORRELATION = 14
# The units that follow each other in time.
_SERIAL = ("day", "batch")


@dataclass(frozen=True)
class Estimate:
    value: float
    variance: float
    # Degrees of freedom. Infinite where the spread is assumed.
    freedom: float
    # The figure of each day, host or run.
    units: dict[str, float]


@dataclass(frozen=True)
class Change:
    before: Estimate
    after: Estimate
    unit: str
    # None where `before` is zero, or cannot be told from zero.
    change_pct: float | None
    low_pct: float | None
    high_pct: float | None
    significant: bool
    margin: float

    @property
    def assumed(self) -> bool:
        return math.isinf(self.before.freedom) or math.isinf(self.after.freedom)

    def verdict(self, higher_is_better: bool | None) -> str:
        if self.before.value == self.after.value == 0:
            return "same"
        ends = (self.low_pct, self.high_pct)
        if all(end is not None and abs(end) <= SAME_WITHIN_PCT for end in ends):
            return "same"
        if not self.significant or higher_is_better is None:
            return "cannot_tell"
        return "better" if (self.after.value > self.before.value) == higher_is_better else "worse"


def change(rows: pl.DataFrame, units: Sequence[str], doubts: Sequence[float] = (0, 0)) -> Change:
    """From `side` 0 to `side` 1 of `rows`, whose figure is the sum of `amount` over the sum of `base`.

    Of the `units` that both sides have several of, the one with the widest interval counts. `doubts` are each
    side's further standard error, as a share of its figure.
    """
    changes = []
    for unit in units:
        sums = rows.group_by("side", unit).agg(pl.col("amount", "base").sum()).filter(pl.col("base") > 0)
        before, after = (
            _estimate(sums.filter(pl.col("side") == side).sort(unit), unit, doubts[side]) for side in (0, 1)
        )
        changes.append(_between(before, after, unit))
    return max([each for each in changes if not each.assumed] or changes[:1], key=lambda each: each.margin)


def critical_value(freedom: float) -> float:
    return float(scipy.stats.t.ppf((1 + CONFIDENCE) / 2, freedom))


def _estimate(sums: pl.DataFrame, unit: str, doubt: float) -> Estimate:
    """The jackknife, which lets a busy day weigh more than a quiet one."""
    amounts, bases = (sums[name].cast(pl.Float64).to_numpy() for name in ("amount", "base"))
    value, count = float(amounts.sum() / bases.sum()), len(bases)
    units = dict(zip(map(str, sums[unit]), map(float, amounts / bases), strict=True))
    # A day and the stub of another are not two days.
    worth = float(bases.sum() ** 2 / (bases**2).sum())
    if worth < 1.5:
        return Estimate(value, (ASSUMED_SPREAD**2 + doubt**2) * value**2, math.inf, units)
    left_out = (amounts.sum() - amounts) / (bases.sum() - bases)
    variance = float((count - 1) * left_out.var())
    if unit in _SERIAL:
        variance *= _inflation(left_out - left_out.mean(), sums[unit].cast(pl.Int64).to_numpy())
    return Estimate(value, variance + (doubt * value) ** 2, max(worth - 1, 1), units)


def _inflation(residuals: Array, positions: Array) -> float:
    """How much a first-order autocorrelation widens the variance of a mean."""
    count, correlation = len(residuals), _LEAST_CORRELATION
    if count >= _DAYS_TO_MEASURE_CORRELATION and residuals.any():
        measured = float(residuals[1:] @ residuals[:-1] / (residuals @ residuals))
        # The plain estimate is too low by about this much (Kendall, 1954).
        measured += (1 + 3 * measured) / count
        correlation = min(max(measured, _LEAST_CORRELATION), _MOST_CORRELATION)
    alike = float((correlation ** np.abs(positions[:, None] - positions)).sum() / count)
    return alike * (count - 1) / (count - alike)


def _between(before: Estimate, after: Estimate, unit: str) -> Change:
    """Welch's test, and Fieller's interval for the ratio, which holds down to an `after` of zero."""
    variance = before.variance + after.variance
    unsure = before.variance**2 / before.freedom + after.variance**2 / after.freedom
    t = critical_value(variance**2 / unsure if unsure else math.inf)
    margin = t * math.sqrt(variance)
    low = high = None
    if (scale := before.value**2 - t**2 * before.variance) > 0:
        half = t * math.sqrt(after.variance * scale + before.variance * after.value**2)
        low, high = (100 * (max(before.value * after.value + way * half, 0) / scale - 1) for way in (-1, 1))
    pct = 100 * (after.value / before.value - 1) if before.value else None
    return Change(before, after, unit, pct, low, high, abs(after.value - before.value) > margin, margin)
