"""Aggregates of sorted arrays. Samples come in order, and then this is several times faster than a group-by.

NaN stands for NULL, and an aggregate of nothing is NULL.
"""

from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]


def flat(lists: pl.Series) -> NDArray[Any]:
    """The items of all lists, none of which is empty. Times become microseconds."""
    return lists.explode(empty_as_null=False).to_physical().to_numpy()


def rows_of(lists: pl.Series) -> Integers:
    """For each item of `flat`, the row that it is from."""
    return np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())


def order_by(group: Integers, time: Integers, tie: Integers | None = None) -> Integers:
    """Keeps the order of equals. `group` is not negative."""
    first = int(time.min(initial=2**62))
    span = int(time.max(initial=first)) - first + 1
    if tie is None and span * (int(group.max(initial=0)) + 1) < 2**63:
        return np.argsort(group * span + (time - first), kind="stable")
    return np.lexsort((time, group) if tie is None else (tie, time, group))


def places_of(group: Integers, time: Integers, groups: Integers, times: Integers) -> Integers:
    """For each pair of `groups` and `times`, how many pairs of the sorted `group` and `time` lie before it."""
    low, high = np.searchsorted(group, groups), np.searchsorted(group, groups, side="right")
    while (unsettled := low < high).any():
        middle = (low + high) // 2
        later = unsettled & (time[middle.clip(max=len(time) - 1)] < times)
        low, high = np.where(later, middle + 1, low), np.where(later, high, middle)
    return low


class Runs:
    """The stretches in which no key changes."""

    def __init__(self, first: NDArray[Any], *others: NDArray[Any] | None) -> None:
        self._count = len(first)
        begins = np.ones(self._count, bool)
        np.not_equal(first[1:], first[:-1], out=begins[1:])
        for key in others:
            if key is not None:
                begins[1:] |= key[1:] != key[:-1]
        self.starts = np.flatnonzero(begins)

    @cached_property
    def sizes(self) -> Integers:
        return np.diff(self.starts, append=self._count)

    @property
    def lasts(self) -> Integers:
        return self.starts + self.sizes - 1

    def any(self, flags: Flags) -> Flags:
        return np.logical_or.reduceat(flags, self.starts)

    def each_row(self, flags: Flags) -> Flags:
        """From a flag for each run."""
        return np.repeat(flags, self.sizes)

    def total(self, values: Numbers) -> Numbers:
        """0 where there is nothing to add."""
        return np.add.reduceat(np.where(np.isnan(values), 0, values), self.starts)

    def reduced(self, values: Numbers, how: str) -> Numbers:
        if len(self.starts) == self._count:
            return values
        if how in ("max", "min"):
            return (np.fmax if how == "max" else np.fmin).reduceat(values, self.starts)
        missing = np.isnan(values)
        counts = self.sizes - np.add.reduceat(missing, self.starts) if missing.any() else self.sizes
        if how == "median":
            return self._medians(values, counts)
        totals = np.add.reduceat(values, self.starts) if counts is self.sizes else self.total(values)
        totals[counts == 0] = np.nan
        return totals / np.maximum(counts, 1) if how == "mean" else totals

    def _medians(self, values: Numbers, counts: Integers) -> Numbers:
        medians = np.empty(len(self.starts))
        for size in np.flatnonzero(np.bincount(self.sizes)):
            runs = np.flatnonzero(self.sizes == size)
            # NaN comes last.
            table, rows = np.sort(values[self.starts[runs, None] + np.arange(size)]), np.arange(len(runs))
            medians[runs] = (table[rows, (counts[runs] - 1) // 2] + table[rows, counts[runs] // 2]) / 2
        return medians
