"""From the series of one source to a value for each machine and minute.

Instances are combined sample by sample, and only then over time. So an instance that comes or goes within
a minute is not counted for all of it, and a latency is weighted by the I/O of its own sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl

from vdiscope.definitions.catalog import Metric, Source
from vdiscope.model.expressions import finite, number, reduced
from vdiscope.model.limits import SUSPECT

_VALUE, _WEIGHT = pl.col("value"), pl.col("weight")
_SAMPLE = ("machine", "feed", "time", "tie")
# NaN stands for "measured, but there was nothing to weigh", which must not fall through to a lesser source.
_WEIGHTED = (_VALUE * _WEIGHT).sum() / _WEIGHT.filter(_VALUE.is_not_null()).sum()


# A machine and minute as one number that ascends as they do. It groups and joins several times faster than the two.
CELL = pl.col("machine").to_physical().cast(pl.Int64) * 2**32 + pl.col("time").to_physical() // 60_000_000
_TIMES = {"first": pl.col("time").min(), "last": pl.col("time").max()}


class _Shape(NamedTuple):
    """How many of each the series have, so that steps which would change nothing are left out."""

    machines: int
    instances: int
    parts: int
    pieces: int
    feeds: int
    glitches: bool


_KEYS = ("machine", "machine object instance", "machine part", "machine part instance", "feed")
_SHAPE = [*(pl.struct(key.split()).n_unique().alias(key) for key in _KEYS), SUSPECT.any()]


@dataclass(frozen=True)
class Reading:
    """A source, and the series that count for it. An impossible reading in them is NaN."""

    metric: Metric
    source: Source
    series: pl.DataFrame

    def samples(self, *labels: str) -> pl.LazyFrame:
        """`value` and `weight` for each instance and sample, in the metric's unit."""
        return self._converted(labels).filter(_VALUE.is_not_null())

    def by_machine(self) -> pl.LazyFrame:
        """cell, machine, time, feed, value, and the `first` and `last` sample. An idle minute has no value."""
        samples = self._one_layer(total_first=True)
        if self.source.across in ("sum", "mean") and self._shape.glitches:
            # The other instances alone would give a plausible figure that is wrong.
            samples = samples.filter(~pl.col("glitch").any().over(_SAMPLE))
        if self.source.weight:
            return self._by_minute(samples, [], value=_WEIGHTED, **_TIMES)
        if self.source.across == "count":
            samples = samples.group_by(_SAMPLE).agg(value=pl.len().cast(pl.Float64))
        elif self._shape.instances > self._shape.machines:
            samples = samples.group_by(_SAMPLE).agg(value=reduced(_VALUE, self.source.across))
        return self._by_minute(samples, [], value=reduced(_VALUE, self.metric.over_time), **_TIMES)

    def by_instance(self) -> pl.LazyFrame:
        """cell, machine, time, feed, part, value, weight, first, last."""
        value = finite(_WEIGHTED) if self.source.weight else reduced(_VALUE, self.metric.over_time)
        samples = self._one_layer(total_first=False).filter(~pl.col("glitch"))
        return self._by_minute(samples, ["part"], value=value, weight=_WEIGHT.mean(), **_TIMES)

    @cached_property
    def _shape(self) -> _Shape:
        return _Shape(*self.series.select(_SHAPE).row(0))

    def _converted(self, labels: Sequence[str]) -> pl.LazyFrame:
        kept, counters = ["machine", "feed", *labels], {_column(name): name for name in self.source.inputs}
        # The catalog's own names for counters are applied last, so that they cannot clash with ours.
        renamed = {name: f"_{name}" for name in (*kept, "time", "tie", "glitch")}
        sound = ~pl.col("_glitch")
        samples = (
            self._counters_side_by_side(kept)
            .with_columns(glitch=pl.any_horizontal(pl.col(list(counters)).is_nan()))
            .select(pl.col(name).alias(other) for name, other in (renamed | counters).items())
            .select(
                *(pl.col(hidden).alias(name) for name, hidden in renamed.items()),
                value=pl.when(sound).then(number(self.source.value)),
                weight=pl.when(sound).then(number(self.source.weight or "NULL")),
            )
        )
        if self.source.weight:
            return samples.filter(_VALUE.is_not_null() | (_WEIGHT == 0) | pl.col("glitch"))
        return samples

    def _counters_side_by_side(self, kept: list[str]) -> pl.LazyFrame:
        """A row for each instance and sample that has all the source's counters."""
        key = pl.struct("machine", "feed", "object", "instance").rank("dense")
        series = self.series.select(*kept, "variable", "time", "tie", "value", key=key).sort("key")
        counters = {_column(name): pl.col("variable") == name for name in self.source.inputs}
        first, *others = frames = [series.filter(chosen) for chosen in counters.values()]
        moments = ["key", "time", "tie"]
        if first["key"].is_unique().all() and all(each[moments].equals(first[moments]) for each in others):
            values = [each["value"].alias(column) for column, each in zip(counters, frames, strict=True)]
            return first.select(*kept, "time", "tie", *values).lazy().explode("time", "tie", *counters)
        # This also folds a value that came twice under other tags: from two pollers, or in a vMotion.
        return (
            series.lazy()
            .explode("time", "tie", "value")
            .with_columns(**{column: pl.when(chosen).then(_VALUE) for column, chosen in counters.items()})
            .group_by(moments)
            .agg(pl.col(kept).first(), pl.col(list(counters)).nan_max())
            .drop_nulls(list(counters))
        )

    def _one_layer(self, *, total_first: bool) -> pl.LazyFrame:
        """Each minute's total or its parts, never both, since two logs may each hold one of them."""
        samples = self._converted(["part"])
        if self._shape.pieces > self._shape.parts:
            # Several instances make up one part, as processes share a GPU engine.
            samples = samples.group_by(*_SAMPLE, "part").agg(
                reduced(_VALUE, "sum"), reduced(_WEIGHT, "sum"), pl.col("glitch").any()
            )
        if 0 < self.series["part"].null_count() < self.series.height:
            preferred = pl.col("part").is_null() == total_first
            first = samples.filter(preferred)
            others = samples.filter(~preferred).join(first, on=[CELL, "feed"], how="anti")
            samples = pl.concat([first, others])
        return samples

    def _by_minute(self, samples: pl.LazyFrame, keys: list[str], **values: pl.Expr) -> pl.LazyFrame:
        cells = samples.with_columns(cell=CELL)
        if self._shape.feeds == 1:
            minutes = cells.group_by("cell", *keys).agg(pl.col("machine", "feed").first(), **values)
        else:
            minutes = cells.group_by("cell", "feed", *keys).agg(pl.col("machine").first(), **values)
            minutes = minutes.filter(pl.col("feed") == pl.col("feed").min().over("cell"))
        return minutes.with_columns(time=pl.col("first").dt.truncate("1m"))


def _column(variable: str) -> str:
    return f"counter {variable}"
