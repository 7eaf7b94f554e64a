"""Decides which readings are part of a finding.

A level is held when readings past it add up to the rule's duration, with at most half as much calm among them:
10 minutes of 15, or 3 logons of 4. A finding then lasts through readings past the clear level, until there is a
stretch of calm. Each verdict depends only on readings within `reach`, so any period can be worked out alone.
"""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from vdiscope.definitions.rules import Rule
from vdiscope.periods import HOUR, MINUTE

Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Positions = NDArray[np.int64]

# The calm that may lie among the readings past a level, as a share of them.
_CALM_SHARE = 0.5
CALM_THAT_ENDS = 10 * MINUTE
# Imported data with nothing else of the machine this near is a capture of its own.
CAPTURE_GAP = HOUR
MACHINES_THAT_SHOW_A_POOL = 3


@dataclass(frozen=True)
class Cadence:
    step: timedelta
    # Readings further apart than this are not in a row.
    gap: timedelta
    # Whether a reading stands for the minutes since the one before it. Otherwise readings are counted.
    continuous: bool = False

    @property
    def hold(self) -> timedelta:
        """How long readings between the clear and the raise level keep a finding open."""
        return 2 * self.gap


@dataclass(frozen=True)
class Readings:
    """In order of subject and time. Times are minutes since 1970."""

    subject: Positions
    time: Numbers
    # Higher is worse. NaN for a reading that the rule takes as fine.
    level: Numbers
    machine: Positions
    # The length of the imported capture that holds the reading, or infinity for live data.
    capture: Numbers


@dataclass(frozen=True)
class Verdicts:
    """For each reading that is part of a finding."""

    rows: Positions
    # Readings of one finding have the same number.
    finding: Positions
    # With this reading, there was enough to raise it, or to make it critical.
    found: Flags
    critical_found: Flags
    critical: Flags
    # There would not have been enough, but for the shortness of the capture.
    short_capture: Flags
    # What follows this reading ends the finding.
    cleared: Flags
    # The time of the last calm reading after it, or else its own.
    calm_until: Numbers
    # How many minutes it stands for: in a slow log, those up to the next reading.
    lasts: Numbers


def reach(rule: Rule, cadence: Cadence) -> tuple[timedelta, timedelta]:
    """How far before and after a reading lie the readings that its verdict depends on."""
    window = _longest_window(rule, cadence)
    calm = _calm_readings(rule, cadence) * cadence.gap
    capture = rule.minutes * MINUTE * (1 + _CALM_SHARE) + CAPTURE_GAP if cadence.continuous else window
    return max(window + cadence.hold + 2 * cadence.gap, capture), max(window + calm + cadence.gap, capture)


def evaluate(rule: Rule, cadence: Cadence, readings: Readings) -> Verdicts:
    series = _Series(rule, cadence, readings)
    raised, found, short = series.held(rule.raise_level)
    critical = critical_found = np.zeros_like(raised)
    if rule.critical_level is not None:
        critical, critical_found, _ = series.held(rule.critical_level)
    bad, episode = series.bad, series.episode
    raised |= critical
    latest = np.maximum.accumulate(np.where(raised, np.arange(len(bad)), -1))
    time = readings.time[bad]
    active = (latest >= 0) & (episode[latest] == episode) & (time - time[latest] <= cadence.hold / MINUTE)
    goes_on = np.append(episode[1:] == episode[:-1], False)
    lapses = goes_on & ~np.append(active[1:], False)
    begins = np.insert(~(goes_on & active)[:-1], 0, True)
    return Verdicts(
        bad[active],
        np.cumsum(begins)[active],
        (found | critical_found)[active],
        critical_found[active],
        critical[active],
        short[active],
        (series.calmed | lapses)[active],
        series.calm_until[active],
        series.lasts[active],
    )


class _Series:
    """The readings past the clear level, in episodes that a gap or enough calm sets apart."""

    def __init__(self, rule: Rule, cadence: Cadence, readings: Readings) -> None:
        self._rule, self._cadence, self._readings = rule, cadence, readings
        step = np.diff(readings.time, prepend=-np.inf)
        apart = (np.diff(readings.subject, prepend=-1) != 0) | (step > cadence.gap / MINUTE)
        # The shorter of the last two steps, so that a reading after a pause does not stand for the pause.
        step[apart] = np.nan
        self._minutes = np.where(apart, 1.0, np.fmin(step, np.roll(step, 1)))
        self._sizes = self._minutes if cadence.continuous else np.ones(len(step))
        self._total = np.cumsum(self._sizes)

        self.bad = bad = np.flatnonzero(readings.level > rule.clear_level * rule.sign)
        self.lasts = np.minimum(self._minutes, np.nan_to_num(np.roll(step, -1), nan=1))[bad]
        stretch = np.cumsum(apart)
        last_calm = np.minimum(
            np.append(bad[1:], len(step)), np.searchsorted(stretch, stretch[bad], side="right")
        )
        last_calm -= 1
        self.calm_until = readings.time[last_calm]
        self.calmed = last_calm - bad >= _calm_readings(rule, cadence)
        if cadence.continuous:
            self.calmed &= self._total[last_calm] - self._total[bad] >= CALM_THAT_ENDS / MINUTE
        self.episode = np.cumsum(np.insert(self.calmed[:-1] | (np.diff(stretch[bad]) != 0), 0, True))

    def held(self, level: float) -> tuple[Flags, Flags, Flags]:
        """Of each bad reading: whether it is in a window that holds `level`, ends one, and ends only a short one."""
        rule, readings = self._rule, self._readings
        among_bad = np.flatnonzero(readings.level[self.bad] > level * rule.sign)
        rows, last = self.bad[among_bad], np.arange(len(among_bad))
        full = np.full(len(rows), float(rule.minutes))
        first, holds = self._windows(among_bad, full, np.full(len(rows), rule.readings))
        if rule.immediate_level is not None:
            at_once = ~holds & (readings.level[rows] > rule.immediate_level * rule.sign)
            first, holds = np.where(at_once, last, first), holds | at_once
        short = np.zeros_like(holds)
        if self._cadence.continuous:
            needed = np.ceil(readings.capture[rows] / (1 + _CALM_SHARE))
            fewest = np.minimum(np.ceil(needed / self._minutes[rows]), rule.readings).astype(np.int64)
            short_first, short = self._windows(among_bad, np.minimum(needed, full), fewest)
            short &= ~holds & (readings.capture[rows] < full * (1 + _CALM_SHARE))
            first, holds = np.where(short, short_first, first), holds | short
        count = len(self.bad) + 1
        opened = np.bincount(among_bad[first[holds]], minlength=count)
        closed = np.bincount(among_bad[holds] + 1, minlength=count)
        ends, only_short = np.zeros((2, count - 1), bool)
        ends[among_bad], only_short[among_bad] = holds, short
        return np.cumsum(opened - closed)[:-1] > 0, ends, only_short

    def _windows(self, among_bad: Positions, minutes: Numbers, count: Positions) -> tuple[Positions, Flags]:
        """For each reading past a level: the first of the fewest that are enough with it, and whether they hold."""
        rows, last = self.bad[among_bad], np.arange(len(among_bad))
        first = last - count + 1
        if self._rule.minutes > 1:
            sums = np.cumsum(self._minutes[rows])
            starts = sums - self._minutes[rows]
            first = np.minimum(first, np.searchsorted(starts, sums - minutes, side="right") - 1)
        if self._rule.by_pool:
            first = np.minimum(first, _first_of_enough_machines(self._readings.machine[rows]))
        enough, first = first >= 0, first.clip(0)
        sizes, time, episode = self._sizes[rows], self._readings.time[rows], self.episode[among_bad]
        past, total = np.cumsum(sizes), self._total[rows]
        past = past - past[first] + sizes[first]
        calm = total - total[first] + sizes[first] - past
        near = time - time[first] <= _longest_window(self._rule, self._cadence) / MINUTE
        return first, enough & near & (episode == episode[first]) & (calm <= _CALM_SHARE * past)


def _first_of_enough_machines(machines: Positions) -> Positions:
    """For each reading, the latest one from which on there are enough machines, or -1."""
    latest: dict[int, int] = {}
    firsts = np.full(len(machines), -1)
    for position, machine in enumerate(machines.tolist()):
        latest.pop(machine, None)
        latest[machine] = position
        if len(latest) > MACHINES_THAT_SHOW_A_POOL:
            del latest[next(iter(latest))]
        if len(latest) == MACHINES_THAT_SHOW_A_POOL:
            firsts[position] = next(iter(latest.values()))
    return firsts


def _longest_window(rule: Rule, cadence: Cadence) -> timedelta:
    return max(rule.minutes * MINUTE * (1 + _CALM_SHARE) + cadence.gap, rule.readings * cadence.gap)


def _calm_readings(rule: Rule, cadence: Cadence) -> int:
    """So many in a row end a finding. One never does."""
    return 2 if cadence.continuous else max(2, int(_CALM_SHARE * rule.readings) + 1)
