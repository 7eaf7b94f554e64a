"""Under which names machines were seen in each hour, and what their counters say of them.

A row's `minutes` has a bit for each minute of its hour. So any minutes can be worked out again alone, and a
day's evidence is a few rows for each machine.
"""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import polars as pl

from vdiscope.definitions.names import full_name, short_name
from vdiscope.model.expressions import HOUR_OF, each_name
from vdiscope.model.limits import screened
from vdiscope.model.readings import MINUTE_MICROS, Reading
from vdiscope.model.runs import Runs, flat, rows_of
from vdiscope.model.sources import Readings
from vdiscope.periods import HOUR, MINUTE, Period
from vdiscope.store.derived import TIME

LABELS = ("host", "vm_id", "guest", "parent", "agent", "cluster")
# The `trait` of a row is NULL if it says only that the machine was seen.
KEY = ("time", *LABELS, "broker_pool", "trait")
STATED_USERS, DOMAIN = "stated users", "domain "
# The hypervisor's count of CPU includes the machine's own. Past this many points more, VMs do the work.
_WORK_OF_VMS = 10
_VALUE = pl.col("value")


def sightings(
    readings: Readings,
    others: pl.DataFrame,
    events: pl.DataFrame,
    stated: Collection[str],
    brokered: Iterable[pl.LazyFrame],
) -> pl.DataFrame:
    """`others` are series that make no figure, and `events` has the `Computer` that logged each."""
    series = [each.series.drop("host").rename({"machine": "host"}) for each in readings.values()]
    seen = [_by_hour(others.select(*LABELS, "time"))]
    for reading, frame in zip(readings.values(), series, strict=True):
        seen.append(hours := _by_hour(frame.select(*LABELS, "origin", "time")))
        own = hours.filter(pl.col("parent").is_null())
        if role := reading.source.role:
            seen.append(own.select("host", "time", "minutes", trait=_text(f"{role} counters")))
        if stated:
            own = own.filter(pl.col("origin").is_in(stated))
            seen.append(own.select("host", "time", "minutes", trait=_text(STATED_USERS)))
    bit = pl.lit(2, pl.Int64).pow(pl.col("time").dt.minute().cast(pl.UInt32))
    logged = pl.concat(_from_events(events), how="diagonal").explode("time")
    singles = [logged.with_columns(broker_pool=_text(None)), *_from_values(readings), *brokered]
    seen.append(pl.concat(singles, how="diagonal").with_columns(HOUR_OF, minutes=bit))
    found = _united(pl.concat(seen, how="diagonal")).collect().lazy()
    hypervisors = found.select("time", "minutes", host="parent").drop_nulls("host")
    return _united(pl.concat([found, hypervisors], how="diagonal")).collect()


def _by_hour(series: pl.DataFrame) -> pl.LazyFrame:
    """A row for each series and hour, with its `minutes`."""
    row, minute = rows_of(series["time"]), flat(series["time"]) // MINUTE_MICROS
    starts = Runs(row, minute).starts
    row, (hour, minute) = row[starts], np.divmod(minute[starts], 60)
    starts = Runs(row, hour).starts
    return (
        series.drop("time")[row[starts]]
        .lazy()
        .with_columns(
            time=pl.Series(hour[starts] * 60 * MINUTE_MICROS).cast(TIME),
            minutes=pl.Series(np.bitwise_or.reduceat(1 << minute, starts)),
        )
    )


def _united(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows.group_by(KEY).agg(pl.col("minutes").bitwise_or())


def merged(stored: pl.DataFrame, new: pl.DataFrame, period: Period) -> pl.DataFrame:
    """The hours of `period`: `new` in its minutes, and `stored` in the others."""
    minutes = pl.col("minutes")
    hours = list(period.split(HOUR))
    edges = {part.aligned(HOUR).start: ~_bits(part) for part in (hours[0], hours[-1])}
    kept = stored.with_columns(
        minutes & pl.col("time").replace_strict(edges, default=0, return_dtype=pl.Int64)
    )
    rows = pl.concat(frame.select(*KEY, "minutes") for frame in (kept.filter(minutes != 0), new))
    return rows.group_by(KEY).agg(minutes.bitwise_or())


def _bits(part: Period) -> int:
    return ((1 << (part.end - part.start) // MINUTE) - 1) << part.start.minute


def _text(text: str | None) -> pl.Expr:
    return pl.lit(text, pl.String)


def _from_events(events: pl.DataFrame) -> Iterator[pl.LazyFrame]:
    host, computer = (each_name(events[name], full_name) for name in ("host", "Computer"))
    named = events.select("time", host=host, computer=computer).lazy()
    yield named.select("host", "time")
    bare = pl.lit(each_name(computer, short_name)) == pl.col("host")
    yield named.filter(bare, pl.col("computer") != pl.col("host")).select(
        "host", "time", trait=DOMAIN + pl.col("computer")
    )


def _from_values(readings: Readings) -> Iterator[pl.LazyFrame]:
    def trait(rows: pl.LazyFrame, test: pl.Expr, name: str) -> pl.LazyFrame:
        return rows.filter(test).select("time", host="machine", trait=_text(name))

    def values(metric: str, hosts: pl.Series | None = None) -> pl.DataFrame:
        chosen = pl.col("parent").is_null() if hosts is None else pl.col("machine").is_in(hosts.implode())
        found = [
            Reading(each.metric, each.source, screened(series).cast({"machine": pl.Categorical}))
            .by_machine()
            .select(pl.col("machine").cast(pl.String), "time", "value")
            for (name, _), each in readings.items()
            if name == metric and (series := each.series.filter(chosen)).height
        ]
        return pl.concat(found).group_by("machine", "time").max().collect() if found else pl.DataFrame()

    for reading in readings.values():
        if reading.source.role not in (None, "esxi", "session-host"):
            samples = (
                screened(reading.series).lazy().select("machine", "time", "value").explode("time", "value")
            )
            yield trait(samples, _VALUE.is_not_nan() & (_VALUE > 0), f"{reading.source.role} work")
    if (sessions := values("active_sessions")).height:
        yield trait(sessions.lazy(), _VALUE >= 0, "session-host counters")
        for count, name in enumerate(("1 session", "2 sessions", "3 sessions")):
            yield trait(sessions.lazy(), _VALUE.gt(count), name)
    if (whole := values("hypervisor_cpu_pct")).height:
        yield trait(whole.lazy(), _VALUE >= 0, "hyperv counters")
        if (own := values("os_cpu_pct", whole["machine"].unique())).height:
            whole = whole.join(own.rename({"value": "own"}), on=["machine", "time"], how="left")
            whole = whole.with_columns(_VALUE - pl.col("own").fill_null(0))
        yield trait(whole.lazy(), _VALUE > _WORK_OF_VMS, "hyperv work")
