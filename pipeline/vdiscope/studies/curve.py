"""Finds the knee in readings of a response against a load."""

import math
from dataclasses import dataclass

import numpy as np
import scipy

from vdiscope.display import number_text
from vdiscope.studies.intervals import Array

LEAST_READINGS, LEAST_LOADS = 8, 4
# Fewer readings past a level may be a stray spike.
_LEAST_PAST = 3
_MOST_STEPS = 100
# Past a bend the response rises at least this many times as fast as before it.
_BEND = 3
# A rise of this many milliseconds, points or requests is more than rounding, whatever the rule's level.
_MOST_FLOOR = 10


@dataclass(frozen=True)
class Curve:
    """The median response at each step of load. `rising` is the nearest curve to it that never falls."""

    loads: Array
    medians: Array
    counts: Array
    rising: Array
    baseline: float
    noise: float


@dataclass(frozen=True)
class Turn:
    # None if too few readings lie past `level` to say.
    reached: bool | None
    # None if it was not reached, or was passed at the lowest load.
    knee: int | None
    level: float
    criterion: str


def curve_of(loads: Array, responses: Array) -> Curve:
    if len(np.unique(loads)) <= _MOST_STEPS:
        steps = loads
    else:
        steps = np.floor((loads - loads.min()) / np.ptp(loads) * _MOST_STEPS)
    members = [steps == step for step in np.unique(steps)]
    at, medians = (np.array([np.median(values[each]) for each in members]) for values in (loads, responses))
    counts = np.array([each.sum() for each in members], dtype=float)
    # The baseline is the lowest fifth of the steps.
    last = max(len(members) // 5 - 1, int(np.searchsorted(counts.cumsum(), _LEAST_PAST)))
    calm = responses[np.any(members[: last + 1], axis=0)]
    rising = scipy.optimize.isotonic_regression(medians, weights=counts).x
    noise = float(scipy.stats.median_abs_deviation(calm, scale="normal"))
    return Curve(at, medians, counts, rising, float(np.median(calm)), noise)


def past_limit(curve: Curve, limit: float, name: str = "the limit") -> Turn:
    """The knee is the highest whole load that stays within `limit`."""
    criterion = f"passes {name} of {number_text(limit)}"
    past = curve.rising > limit
    if not past.any():
        return Turn(False, None, limit, criterion)
    if curve.counts[past].sum() < _LEAST_PAST:
        return Turn(None, None, limit, criterion)
    return Turn(True, None if past[0] else math.floor(_crossing(curve, limit) + 1e-9), limit, criterion)


def off_baseline(curve: Curve, warning_level: float | None) -> Turn:
    """The knee is where the bend begins that takes the response clear of its baseline.

    A response that rises in a straight line has no bend, so its rule's warning level decides, if it has one.
    """
    # Near zero, half as much again is nothing, so the rule gives the scale.
    clear = max(0.5 * curve.baseline, 3 * curve.noise, min(0.25 * (warning_level or 0), _MOST_FLOOR))
    edge = curve.baseline + clear
    plain = past_limit(curve, edge)
    bend = _bend(curve, edge, clear) if plain.knee is not None else None
    if bend is None and warning_level and (plain.reached or curve.rising[-1] > warning_level):
        return past_limit(curve, warning_level, "the warning level")
    criterion = f"leaves its baseline of {number_text(curve.baseline)}"
    return Turn(plain.reached, plain.knee if bend is None else round(bend), edge, criterion)


def _crossing(curve: Curve, level: float) -> float:
    first = int(np.argmax(curve.rising > level))
    pair = slice(max(first - 1, 0), first + 1)
    return float(np.interp(level, curve.rising[pair], curve.loads[pair]))


def _bend(curve: Curve, edge: float, clear: float) -> float | None:
    """Where two straight lines meet that fit the curve up to a little past `edge`."""
    first = int(np.argmax(curve.rising > edge))
    end = max(first + 3, int(np.searchsorted(curve.rising, edge + 3 * clear)))
    loads, medians, weights = curve.loads[:end], curve.medians[:end], np.sqrt(curve.counts[:end])
    # It cannot begin while the response is still at its baseline.
    flat = curve.loads[curve.rising <= curve.baseline]
    earliest = max(flat.max(initial=0), curve.loads[1])
    fits = []
    for at in np.linspace(min(earliest, curve.loads[first]), curve.loads[first], 200):
        terms = np.column_stack([np.ones_like(loads), loads, np.maximum(loads - at, 0)]) * weights[:, None]
        slopes = np.linalg.lstsq(terms, medians * weights)[0]
        fits.append((float(((terms @ slopes - medians * weights) ** 2).sum()), float(at), *slopes[1:]))
    _, at, before, added = min(fits)
    return at if added > 0 and before + added > _BEND * before else None
