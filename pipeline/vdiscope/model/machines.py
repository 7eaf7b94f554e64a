"""Which machine each series measures, and where each VM ran in each minute."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from vdiscope.definitions.catalog import Metric
from vdiscope.definitions.names import NamingFor
from vdiscope.model.expressions import MINUTE_OF
from vdiscope.model.readings import Reading
from vdiscope.model.series import SeriesIndex, spellings_in
from vdiscope.store.derived import TIME

# A metric's name, and the position of the source in its list.
SourceKey = tuple[str, int]
_MACHINE_COLUMNS = ("machine", "parent", "guest")


@dataclass(frozen=True)
class Matched:
    readings: dict[SourceKey, Reading]
    # Machines are an enum, since grouping by a number is several times faster than by a name.
    names: pl.Enum


def match(index: SeriesIndex, metrics: Mapping[str, Metric], naming_for: NamingFor) -> Matched:
    found = {}
    for metric in metrics.values():
        for position, (source, _) in enumerate(metric.sources):
            series = index.candidates(source) if source.inputs else None
            if series is not None and (series := series.filter(pl.col("left_out").is_null())).height:
                found[metric.name, position] = Reading(metric, source, series)
    used = spellings_in(each.series[column] for each in found.values() for column in _MACHINE_COLUMNS)
    naming = naming_for({*index.spellings(), *used})
    names = {spelling: naming.machine(spelling) for spelling in used}
    kind = pl.Enum(sorted(set(names.values())))
    spellings = pl.Enum(list(names))
    named = pl.Series(list(names.values()), dtype=kind)

    def typed(reading: Reading) -> Reading:
        series = reading.series.with_columns(
            *(
                named.gather(reading.series[each].cast(spellings).to_physical()).alias(each)
                for each in _MACHINE_COLUMNS
            ),
            pl.col("variable").cast(pl.Enum(list(reading.source.inputs))),
            pl.col("part").cast(pl.Categorical),
        )
        return replace(reading, series=series)

    return Matched({key: typed(reading) for key, reading in found.items()}, kind)


def minutes_of(matched: Matched, chosen: pl.Expr, *labels: str) -> pl.DataFrame:
    """machine, time and `labels`, for each minute in which a chosen series has a sample, with the `last` one."""
    schema = pl.Schema(
        {**dict.fromkeys(_MACHINE_COLUMNS, matched.names), "origin": pl.String(), "time": TIME}
    )
    frames = [reading.series.filter(chosen) for reading in matched.readings.values()]
    if not any(frame.height for frame in frames):
        return pl.DataFrame(schema=schema).select("machine", *labels, "time", last="time")
    return (
        pl.concat(frame.lazy().select("machine", *labels, "time") for frame in frames)
        # A machine's series mostly have the same times.
        .unique()
        .explode("time")
        .group_by("machine", *labels, MINUTE_OF)
        .agg(last=pl.col("time").max())
        .collect()
    )


def placements(matched: Matched) -> pl.DataFrame:
    """machine, time, parent and `host`: the VM's name inside, if vSphere knows one that is its alone.

    A VM that moved within a minute counts where it was last seen.
    """
    guest = pl.col("guest")
    own_name = (guest.cast(pl.String) != "localhost") & (pl.len().over("guest", "time") == 1)
    return (
        minutes_of(matched, pl.col("parent").is_not_null(), "parent", "guest")
        .sort("last", "parent", "guest")
        .group_by("machine", "time")
        .agg(pl.col("parent").last(), guest.max())
        .select("machine", "time", "parent", host=pl.when(own_name).then(guest).otherwise("machine"))
    )
