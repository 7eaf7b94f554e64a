"""From the series of one source to a value for each machine and minute.

Instances are combined sample by sample, and only then over time. So an instance that comes or goes within
a minute is not counted for all of it, and a latency is weighted by the I/O of its own sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from vdiscope.definitions.catalog import Metric, Source
from vdiscope.model.expressions import number
from vdiscope.model.runs import Flags, Integers, Numbers, Runs, flat, order_by, rows_of
from vdiscope.store.derived import TIME

MINUTE_MICROS = 60_000_000
_INSTANCE = ("machine", "feed", "object", "instance")
_FEEDS = 8


@dataclass(frozen=True)
class Values:
    """Samples in order of `row`, time and tie. A column that would say nothing is None, and NaN is NULL."""

    # `row` is a position in this.
    labels: pl.DataFrame
    row: Integers
    time: Integers
    tie: Integers | None
    value: Numbers
    weight: Numbers | None
    # A counter had a reading that cannot be true.
    glitch: Flags | None

    def __getitem__(self, chosen: Integers | Flags) -> "Values":
        if chosen.dtype == bool and chosen.all():
            return self
        arrays: dict[str, Any] = {
            name: each[chosen] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, **arrays)

    def codes(self, label: str) -> Integers:
        """A number for the label of each row of `labels`, and 0 for NULL."""
        column = self.labels[label]
        column = column.cast(pl.Categorical) if column.dtype == pl.String else column
        return (column.to_physical().cast(pl.Int64) + 1).fill_null(0).to_numpy()

    def regrouped(self, row: Integers) -> "Values":
        return replace(self, row=row)[order_by(row, self.time, self.tie)]

    def merged(self, *, by_part: bool) -> "Values":
        """With one `row` for all instances of a machine and feed, or of each of its parts."""
        key = self.codes("machine") * _FEEDS + self.labels["feed"].to_numpy()
        key = key << 32 | self.codes("part") if by_part else key
        _, firsts, group = np.unique(key, return_index=True, return_inverse=True)
        return self if len(firsts) == len(key) else self.regrouped(firsts[group][self.row])

    def moments(self) -> Runs:
        return Runs(self.row, self.time, self.tie)

    def minutes(self) -> Runs:
        return Runs(self.row, self.time // MINUTE_MICROS)


@dataclass(frozen=True)
class Reading:
    """A source, and the series that count for it. An impossible reading in them is NaN."""

    metric: Metric
    source: Source
    series: pl.DataFrame

    def samples(self, *labels: str) -> Values:
        """Each instance's samples that have a value, in the metric's unit."""
        samples = self._converted(labels)
        return samples[~np.isnan(samples.value)]

    def by_machine(self) -> pl.LazyFrame:
        """cell, machine, time, feed, value, and the `first` and `last` sample. An idle minute has no value."""
        across, instances = self.source.across, self._one_layer(total_first=True)
        samples = instances.merged(by_part=False)
        if across in ("sum", "mean") and samples.glitch is not None:
            # The other instances alone would give a plausible figure that is wrong.
            moments = samples.moments()
            samples = samples[~moments.each_row(moments.any(samples.glitch))]
        if samples.weight is not None:
            minutes = samples.minutes()
            # NaN stands for "measured, but there was nothing to weigh", which must not fall through to a lesser source.
            return _frame(
                samples, minutes, [], value=pl.Series(_weighted(samples.value, samples.weight, minutes))
            )
        if across == "count" or samples.row is not instances.row:
            moments = samples.moments()
            value = (
                moments.sizes.astype(float) if across == "count" else moments.reduced(samples.value, across)
            )
            if len(value) < len(samples.value):
                samples = samples[moments.starts]
            samples = replace(samples, value=value)
        minutes = samples.minutes()
        return _frame(
            samples, minutes, [], value=_numbers(minutes.reduced(samples.value, self.metric.over_time))
        )

    def by_instance(self) -> pl.LazyFrame:
        """cell, machine, time, feed, part, value, weight, first, last."""
        samples = self._one_layer(total_first=False).merged(by_part=True)
        if samples.glitch is not None:
            samples = samples[~samples.glitch]
        minutes = samples.minutes()
        if samples.weight is None:
            value = minutes.reduced(samples.value, self.metric.over_time)
            weight = np.full(len(value), np.nan)
        else:
            value, weight = (
                _weighted(samples.value, samples.weight, minutes),
                minutes.reduced(samples.weight, "mean"),
            )
            value[np.isinf(value)] = np.nan
        return _frame(samples, minutes, ["part"], value=_numbers(value), weight=_numbers(weight))

    def _converted(self, labels: Sequence[str]) -> Values:
        instances, row, time, tie, counters = self._counters_side_by_side([*_INSTANCE, *labels])
        glitch = np.logical_or.reduce([np.isnan(each) for each in counters.values()])

        def evaluated(sql: str) -> Numbers:
            if sql in counters and np.isfinite(counters[sql]).all():
                values = counters[sql]
            else:
                values = (
                    pl.DataFrame(counters).with_columns(number(sql).alias(" ")).get_column(" ").to_numpy()
                )
            return np.where(glitch, np.nan, values) if glitch.any() else values

        weight = evaluated(self.source.weight) if self.source.weight else None
        value = evaluated(self.source.value)
        samples = Values(
            instances, row, time, tie if tie.any() else None, value, weight, glitch if glitch.any() else None
        )
        return samples if weight is None else samples[~np.isnan(value) | (weight == 0) | glitch]

    def _counters_side_by_side(
        self, kept: list[str]
    ) -> tuple[pl.DataFrame, Integers, Integers, Integers, dict[str, Numbers]]:
        """The instances, and the row, time, tie and counters of each sample that has all the source's counters."""
        series = self.series.select(
            *kept, "variable", "time", "tie", "value", key=pl.struct(_INSTANCE).rank("dense")
        )
        names = list(self.source.inputs)
        frames = [series.filter(pl.col("variable") == name) for name in names] if names[1:] else [series]
        first, *others = frames = [each if each["key"].is_sorted() else each.sort("key") for each in frames]
        time, tie = flat(first["time"]), flat(first["tie"])

        def is_alike(other: pl.DataFrame) -> bool:
            return (
                other["key"].equals(first["key"])
                and other["time"].list.len().equals(first["time"].list.len())
                and np.array_equal(flat(other["time"]), time)
                and np.array_equal(flat(other["tie"]), tie)
            )

        if np.diff(first["key"].to_numpy()).all() and all(map(is_alike, others)):
            counters = {name: flat(each["value"]) for name, each in zip(names, frames, strict=True)}
            return first.select(kept), rows_of(first["time"]), time, tie, counters
        # This also folds a value that came twice under other tags: from two pollers, or in a vMotion.
        columns = {f"counter {name}": pl.when(pl.col("variable") == name).then("value") for name in names}
        folded = (
            series.lazy()
            .select("key", "variable", "time", "tie", "value")
            .explode("time", "tie", "value")
            .with_columns(**columns)
            .group_by("key", "time", "tie")
            .agg(pl.col(list(columns)).nan_max())
            .drop_nulls(list(columns))
            .sort("key", "time", "tie")
            .select(pl.col("key").cast(pl.Int64) - 1, pl.col("time").to_physical(), "tie", *columns)
            .collect()
        )
        row, time, tie, *values = (column.to_numpy() for column in folded)
        instances = series.select(*kept, "key").unique("key", keep="first").sort("key").drop("key")
        return instances, row, time, tie, dict(zip(names, values, strict=True))

    def _one_layer(self, *, total_first: bool) -> Values:
        """Each minute's total or its parts, never both, since two logs may each hold one of them."""
        samples = self._converted(["part"])
        labels, part = samples.labels, samples.codes("part")
        parts = pl.Series(samples.codes("machine") << 32 | part).n_unique()
        if parts < labels.height and parts < self.series.n_unique(["machine", "part", "instance"]):
            # Several instances make up one part, as processes share a GPU engine.
            pieces = samples.merged(by_part=True)
            moments = pieces.moments()
            samples = replace(
                pieces[moments.starts],
                value=moments.reduced(pieces.value, "sum"),
                weight=None if pieces.weight is None else moments.reduced(pieces.weight, "sum"),
                glitch=None if pieces.glitch is None else moments.any(pieces.glitch),
            )
        if part.any() and not part.all():
            preferred = ((part == 0) == total_first)[samples.row]
            machine = samples.codes("machine") * _FEEDS + labels["feed"].to_numpy()
            cells = (machine[samples.row] << 32) + samples.time // MINUTE_MICROS
            minutes = Runs(samples.row, cells)
            cells, preferred = cells[minutes.starts], preferred[minutes.starts]
            samples = samples[minutes.each_row(preferred | ~np.isin(cells, cells[preferred]))]
        return samples


def _weighted(value: Numbers, weight: Numbers, minutes: Runs) -> Numbers:
    with np.errstate(all="ignore"):
        return minutes.total(value * weight) / minutes.total(np.where(np.isnan(value), 0, weight))


def _numbers(values: Numbers) -> pl.Series:
    return pl.Series(values, nan_to_null=True)


def _frame(samples: Values, minutes: Runs, labels: list[str], **values: pl.Series) -> pl.LazyFrame:
    """A row for each of `minutes`. One machine and minute takes its lowest feed.

    `cell` is the machine and minute as one number that ascends as they do. It joins several times faster.
    """
    row, first = samples.row[minutes.starts], samples.time[minutes.starts]
    minute = first // MINUTE_MICROS
    times = {"first": first, "last": samples.time[minutes.lasts], "time": minute * MINUTE_MICROS}
    rows = pl.DataFrame(
        {
            "cell": ((samples.codes("machine") - 1)[row] << 32) + minute,
            **{name: samples.labels[name].gather(row) for name in ("machine", "feed", *labels)},
            **values,
            **{name: pl.Series(micros).cast(TIME) for name, micros in times.items()},
        }
    ).lazy()
    if samples.labels["feed"].n_unique() > 1:
        return rows.filter(pl.col("feed") == pl.col("feed").min().over("cell"))
    return rows
