"""Every counter of a period, with its statistics and its readings over time."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vdiscope.display import counted
from vdiscope.periods import Period
from vdiscope.reports import links
from vdiscope.reports.clock import ROUND_STEPS, step_text
from vdiscope.reports.document import Counter, Counters, Plot, Point, Section, Series, Table, quantity
from vdiscope.reports.evidence import time_plot
from vdiscope.reports.key_counters import Reading, key_readings, worst_first
from vdiscope.reports.scope import Scope

# Files are read however large they are. An estate's live data is listed only for a period with few values.
_MOST_LIVE_VALUES = 2_000_000
_MOST_VALUES = 200_000_000
_MOST_SERIES = 100_000
# Percentiles hold all their values in memory, at about 40 bytes each with the sort.
_VALUES_AT_ONCE = 13_000_000
# A point takes up to 9 bytes of the page.
_POINTS_IN_ALL = 600_000
_MOST_POINTS = 4000
_MOST_WORST = 15
_MOST_PLOTS = 6
_MOST_LEADING = 60
_POINTS_IN_A_PLOT = 1000
_IN_PERIOD = "time >= $start AND time < $end AND measurement <> 'vdi_benchmark'"


@dataclass(frozen=True)
class Capture:
    """The raw series of a scope."""

    scope: Scope

    @cached_property
    def too_many(self) -> str | None:
        """Why the counters are not listed, if they are not."""
        for which, most in (("origin = 'live'", _MOST_LIVE_VALUES), ("true", _MOST_VALUES)):
            if self._count(which, most) > most:
                return f"more than {most:,} values"
        series = self.scope.ask("SELECT count(DISTINCT series) AS n FROM counter_readings($start, $end)")
        return f"more than {_MOST_SERIES:,} counters" if series[0]["n"] > _MOST_SERIES else None

    def _count(self, which: str, most: int) -> int:
        sql = f"SELECT count(*) AS n FROM (FROM samples WHERE {_IN_PERIOD} AND {which} LIMIT {most + 1})"
        return int(self.scope.ask(sql)[0]["n"])

    @cached_property
    def counters(self) -> list[Counter]:
        if self.too_many:
            return []
        parts = 1 + self._count("true", _MOST_VALUES) // _VALUES_AT_ONCE
        stats = pl.concat(
            self.scope.frame(
                f"""FROM counter_stats($start, $end, part := {part}, parts := {parts})
                    WHERE measurement <> 'vdi_benchmark'"""
            )
            for part in range(parts)
        )
        names = [each.name for each in fields(Counter)]
        ordered = _with_instances(stats).sort("object", "host", "instance", "counter", "series")
        return [Counter(*row) for row in ordered.select(names).iter_rows()]

    @cached_property
    def readings(self) -> list[Reading]:
        return key_readings(self.scope.site, self.counters)

    @cached_property
    def worst(self) -> list[Reading]:
        return worst_first(self.readings)

    @cached_property
    def _seconds(self) -> NDArray[np.int64]:
        times = self.scope.frame(f"SELECT DISTINCT epoch_ms(time) // 1000 FROM samples WHERE {_IN_PERIOD}")
        return times.to_series().to_numpy()

    def traces(self, counters: Sequence[Counter], most: int) -> tuple[timedelta | None, pl.DataFrame]:
        """Series, second, low and high. Every sample if they fit, or else steps that keep their extremes."""
        wanted = """(SELECT *, epoch_us(time) / 1e6 AS second FROM counter_readings($start, $end))
                    WHERE series IN (SELECT unnest($series::UBIGINT[]))"""
        series = [each.series for each in counters]
        if max(each.samples for each in counters) <= most:
            sql = (
                f"SELECT series, second, value AS low, value AS high FROM {wanted} ORDER BY series, time, tie"
            )
            return None, self.scope.frame(sql, series=series)
        # By the steps that have samples, so that two captures a week apart are each drawn in detail.
        seconds = self._seconds
        step = next(
            (each for each in ROUND_STEPS if len(np.unique(seconds // each.total_seconds())) <= most),
            ROUND_STEPS[-1],
        )
        sql = f"""SELECT series, min(second) AS second, min(value) AS low, max(value) AS high
                  FROM {wanted} GROUP BY series, floor(second / {step.total_seconds()})"""
        return step, self.scope.frame(sql, series=series).sort("series", "second")


def _with_instances(stats: pl.DataFrame) -> pl.DataFrame:
    """Where several series share a name, as vSphere's do, the tags that differ become the instance."""
    rows = stats.select("host", "object", "instance", "counter", pl.col("tags").fill_null("{}")).rows()
    shared: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, row in enumerate(rows):
        shared[row[:4]].append(index)
    instances = [row[2] or "" for row in rows]
    for members in (each for each in shared.values() if len(each) > 1):
        tags = [json.loads(rows[index][4]).items() for index in members]
        common = set(tags[0]).intersection(*tags)
        for index, own in zip(members, tags, strict=True):
            differing = [f"{name}={value}" for name, value in own if (name, value) not in common]
            instances[index] = " ".join([instances[index], *differing]).strip()
    return stats.with_columns(pl.col("host").fill_null(""), instance=pl.Series(instances, dtype=pl.String))


def counters_section(capture: Capture) -> Section:
    title = "Every counter"
    if capture.too_many:
        text = (
            f"The period holds {capture.too_many}, too many for one page. Narrow it with `--from` and `--to`, "
            "or query `counter_stats`."
        )
        return Section(title, text, page_only=True)
    if not (counters := capture.counters):
        return Section(title)
    # A counter that never changes takes next to no room, once the page is packed.
    varying = sum(each.min < each.max for each in counters)
    most = _POINTS_IN_ALL // max(varying, len(counters) // 4, 1)
    leading = {each.counter.series: each.counter for each in capture.worst[:_MOST_LEADING]}
    steps: dict[int, timedelta | None] = {}
    traces = []
    for group, points in (
        (list(leading.values()), max(most, _POINTS_IN_A_PLOT)),
        ([each for each in counters if each.series not in leading], most),
    ):
        if group:
            step, trace = capture.traces(group, min(points, _MOST_POINTS))
            steps |= dict.fromkeys((each.series for each in group), step)
            traces.append(trace)
    levels = {
        each.counter.series: [replace(guide, value=guide.value * each.key.per_unit) for guide in each.guides]
        for each in capture.readings
        if each.guides
    }
    return Section(
        title, counters=Counters(counters, steps, pl.concat(traces), levels, list(leading)), page_only=True
    )


def _worst_table(capture: Capture) -> Table:
    clock, several = capture.scope.clock, len({each.host for each in capture.counters}) > 1
    rows = [
        {
            "title": each.title,
            "link": links.counter(each.counter),
            "host": each.counter.host if several else None,
            "worst": quantity(each.worst, each.key.unit),
            "when": clock.text(each.worst_at, seconds=True),
            "mean": quantity(each.mean, each.key.unit),
            "level": each.warning
            and f"{'below' if each.key.low else 'above'} {quantity(each.warning, each.key.unit)}",
            "standing": each.standing,
        }
        for each in capture.worst[:_MOST_WORST]
    ]
    headings = {"title": "What", "host": "Machine", "worst": "Worst", "when": "When", "mean": "Mean"}
    return Table(
        "Worst counters",
        headings | {"level": "Warning level", "standing": "Past it"},
        rows,
        "Each is the worst sample of its worst instance. "
        "A level that is passed only at times is no incident. A name opens its counter.",
        linked="title",
    )


def worst_section(capture: Capture) -> Section:
    drawn = [each for each in capture.worst[:_MOST_PLOTS] if each.counter.samples > 1]
    traces: dict[int, tuple[timedelta | None, pl.DataFrame]] = {}
    # Each query reads all samples, so those that are drawn alike share one.
    for fits in (True, False):
        if group := [each.counter for each in drawn if (each.counter.samples <= _POINTS_IN_A_PLOT) == fits]:
            step, rows = capture.traces(group, _POINTS_IN_A_PLOT)
            traces |= {
                series: (step, own) for (series,), own in rows.partition_by("series", as_dict=True).items()
            }
    plots = [_plot(capture, each, *traces[each.counter.series]) for each in drawn]
    return Section("Worst counters", tables=[_worst_table(capture)], plots=plots, page_only=True)


def _plot(capture: Capture, reading: Reading, step: timedelta | None, trace: pl.DataFrame) -> Plot:
    counter, key = reading.counter, reading.key
    seconds = trace["second"].to_list()
    gap = 3 * float(np.median(np.diff(seconds))) if len(seconds) > 1 else 0
    points: list[Point] = []
    for second, value in zip(seconds, trace["low" if key.low else "high"], strict=True):
        if points and second - points[-1][0] > gap > 0:
            points.append((second, None))
        points.append((second, value / key.per_unit))
    which = f"the {'lowest' if key.low else 'highest'} in each {step_text(step)}" if step else "every sample"
    caption = f"{counter.path}: {which}. {counted(counter.samples, 'sample')} in all."
    period = Period(
        *(datetime.fromtimestamp(each, UTC) for each in (seconds[0], max(seconds[-1], seconds[0] + 1)))
    )
    return time_plot(
        capture.scope.over(period),
        reading.title,
        key.unit,
        [Series(counter.host, points)],
        caption,
        reading.guides,
        [],
    )
