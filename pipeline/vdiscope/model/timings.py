"""Launches, logons and probes, from the agent's helpers and from the Windows event log."""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from vdiscope.definitions.events import EventTiming
from vdiscope.definitions.names import short_name
from vdiscope.model.expressions import each_name
from vdiscope.model.lines import as_flag, as_number, as_text

EVENTS, TIMERS = "win_eventlog", "vdi_timing"
TIMING_FIELDS = ("kind", "name", "user", "cold", "ok", "ms", "session_id", "method")
# A start that is not ended within this is taken as lost.
LONGEST_PAIR = timedelta(minutes=20)
EVENTS_LOOK_BACK = 2 * LONGEST_PAIR


def from_helpers(lines: pl.DataFrame) -> pl.DataFrame:
    ms = pl.when(as_number("ms") >= 0).then(as_number("ms"))
    return lines.select(
        "time",
        "host",
        "origin",
        "kind",
        "name",
        method=pl.col("method").fill_null("timer"),
        user_name=as_text("user"),
        session_id=as_number("session_id").cast(pl.Int64, strict=False),
        cold=as_flag("cold"),
        ok=as_flag("ok"),
        ms=ms,
    )


def event_fields(entries: Sequence[EventTiming]) -> list[str]:
    return sorted({"Source", "EventID", "Computer"}.union(*(entry.fields for entry in entries)))


def at_their_origin(events: pl.DataFrame) -> pl.DataFrame:
    """An event that was forwarded belongs to the machine that logged it."""
    host, computer = (pl.lit(each_name(events[name], short_name)) for name in ("host", "Computer"))
    return events.with_columns(host=pl.when(host != computer).then("Computer").otherwise("host"))


def from_events(lines: pl.DataFrame, entry: EventTiming) -> pl.DataFrame:
    """`lines` is `win_eventlog`, from `EVENTS_LOOK_BACK` before the period of interest."""
    event = as_number("EventID").cast(pl.Int64, strict=False)
    events = lines.filter(pl.col("Source") == entry.provider, event.is_in(entry.ids))
    ms, ok = pl.lit(None, pl.Float64), pl.lit(False)
    if entry.start is not None:
        ms = _since_the_only_start(event == entry.start).over("host", *entry.pair_by)
        no_error = (
            pl.col(name).str.contains(r"^(0x)?0+(\.0)?$").fill_null(True) for name in entry.error_fields
        )
        ok = pl.all_horizontal(*no_error, ~event.is_in(entry.failed_end))
    return (
        events.sort("time", "tie")
        .with_columns(ms=ms, ok=ok)
        .filter(event.ne_missing(entry.start))
        .select(
            "time",
            "host",
            "origin",
            "ms",
            "ok",
            kind=pl.lit(entry.kind),
            name=pl.coalesce(*entry.name_fields, pl.lit(entry.name)),
            method=pl.lit("event log"),
            user_name=as_text(entry.user_field),
        )
    )


def _since_the_only_start(is_start: pl.Expr) -> pl.Expr:
    """Milliseconds. While several starts are open, nothing says which one an end belongs to."""
    step = pl.when(is_start).then(1).otherwise(-1)
    depth = step.cum_sum() - step
    alone = is_start & (depth == depth.rolling_min_by("time", LONGEST_PAIR, closed="both"))
    elapsed = pl.col("time").diff()
    return pl.when(alone.shift() & (elapsed <= LONGEST_PAIR)).then(elapsed.dt.total_microseconds() / 1000)
