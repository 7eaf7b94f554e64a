"""The series behind each source of the catalog, under the names of their machines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from vdiscope.definitions.catalog import Metric
from vdiscope.model.expressions import MINUTE_OF
from vdiscope.model.limits import rejected, screened
from vdiscope.model.machines import Estate
from vdiscope.model.readings import Reading
from vdiscope.model.series import SeriesIndex
from vdiscope.store.derived import TIME

# A metric's name, and the position of the source in its list.
SourceKey = tuple[str, int]
Readings = Mapping[SourceKey, Reading]


@dataclass(frozen=True)
class Matched:
    readings: Readings
    # Machines are an enum, since grouping by a number is several times faster than by a name.
    names: pl.Enum
    rejected: pl.DataFrame


def readings_of(index: SeriesIndex, metrics: Mapping[str, Metric]) -> Readings:
    """With machines as the data spells them, and every value as it came."""
    found = {}
    for metric in metrics.values():
        for position, (source, _) in enumerate(metric.sources):
            series = index.candidates(source) if source.inputs else None
            if series is not None and (series := series.filter(pl.col("left_out").is_null())).height:
                found[metric.name, position] = Reading(metric, source, series)
    return found


def match(readings: Readings, estate: Estate) -> Matched:
    if not readings:
        return Matched({}, pl.Enum([]), pl.DataFrame())
    spelled = pl.concat(each.series.select("machine", "vm_id", "parent") for each in readings.values())
    machines, parents = estate.hosts(spelled["machine"], spelled["vm_id"]), estate.hosts(spelled["parent"])
    kind = pl.Enum(pl.concat([machines, parents]).unique().drop_nulls().sort())
    named = pl.DataFrame({"machine": machines.cast(kind), "parent": parents.cast(kind)})
    matched, refused, start = {}, [], 0
    for key, reading in readings.items():
        series = reading.series.with_columns(
            *named.slice(start, reading.series.height),
            pl.col("variable").cast(pl.Enum(list(reading.source.inputs))),
            pl.col("part").cast(pl.Categorical),
        )
        start += series.height
        matched[key] = replace(reading, series=screened(series))
        if matched[key].series is not series:
            refused.append(rejected(series))
    return Matched(matched, kind, pl.concat(refused).unique() if refused else pl.DataFrame())


def minutes_of(matched: Matched, chosen: pl.Expr, label: str) -> pl.DataFrame:
    """host, time and `label`, for each minute in which a chosen series has a sample, with the `last` one."""
    frames = [reading.series.lazy().filter(chosen) for reading in matched.readings.values()]
    return (
        pl.concat(frame.select(label, pl.col("time").cast(pl.List(TIME)), host="machine") for frame in frames)
        # A machine's series mostly have the same times.
        .unique()
        .explode("time")
        .group_by("host", label, MINUTE_OF)
        .agg(last=pl.col("time").max())
        .collect()
    )
