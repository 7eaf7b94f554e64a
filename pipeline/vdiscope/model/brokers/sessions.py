"""Who had a session on which machine, and when they were connected to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from vdiscope.model.brokers.tables import EVENTS, LONGEST_SESSION, POLLS, READINGS, SPANS, events_in, latest
from vdiscope.model.machines import Estate
from vdiscope.model.readings import MINUTE_MICROS
from vdiscope.periods import ALL_TIME, DAY, HOUR, MICROSECOND, Period
from vdiscope.store.declaration import Work
from vdiscope.store.derived import TIME
from vdiscope.store.table import estimated_rows
from vdiscope.supervision import beat

SESSION = ["broker", "session"]
_RECORDS_OF_A_SMALL_SITE = 50_000
_MOST_SESSIONS = 2**32
_START, _UNTIL, _KIND = pl.col("start"), pl.col("until"), pl.col("kind")
_LABELS = [*SESSION, "host", "pool", "role", "user_name", "logon_time"]


@dataclass(frozen=True)
class Sessions:
    """Both have `_LABELS`, with a `start` and an `until` within the period. Those of one session do not overlap."""

    logged_on: pl.DataFrame
    connected: pl.DataFrame
    # Each broker, with the time up to which its sessions are `known`.
    polls: pl.DataFrame


def sessions_in(work: Work, period: Period) -> Sessions:
    polls = work.read(POLLS.name, Period(period.start, ALL_TIME.end))
    polls = polls.group_by("broker").agg(known=pl.col("time").max())
    logged_on, connected = _from_spans(work, period, polls)
    listed = events_in(work, period, "listed", "connected")
    logons = listed.filter(_KIND == "listed")
    in_use = listed.filter(_KIND == "connected").drop("logon_time")
    in_use = in_use.join(logons.select("broker", "key", "logon_time"), on=["broker", "key"])

    def within(*frames: pl.DataFrame) -> pl.DataFrame:
        rows = pl.concat(frame.select(*_LABELS, "start", "until") for frame in frames).sort("start", "until")
        until = pl.min_horizontal(_UNTIL, _START.shift(-1).over(SESSION), period.end)
        return rows.with_columns(_START.clip(period.start), until=until).filter(
            _UNTIL > _START, pl.col("host").is_not_null()
        )

    return Sessions(within(logged_on, logons), within(connected, in_use), polls)


def _from_spans(work: Work, period: Period, polls: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A session that has not ended lasts up to the last poll, and no further."""
    filed = period.widened(LONGEST_SESSION, LONGEST_SESSION)
    ends = work.read(
        SPANS.name, filed, ["key", "time", "until"], where=(_KIND == "session") & (period.end > _START)
    )
    last_end = _UNTIL.sort_by("time").last()
    keys = ends.group_by("key").agg(last_end).filter((period.start < _UNTIL).fill_null(True))["key"]
    spans = latest(work.read(SPANS.name, filed, where=pl.col("session").is_in(keys.implode())))
    attended = spans.filter(_KIND == "attended").select(*SESSION, left="until")
    links = spans.filter(_KIND == "connected").select(*SESSION, "start", "until")
    sessions = (
        spans.filter(_KIND == "session")
        .join(polls, on="broker")
        .join(attended, on=SESSION, how="left")
        .join(links.group_by(SESSION).agg(first=_START.min()), on=SESSION, how="left")
        # A launch that failed has a row too, but nobody ever connected to it.
        .filter(pl.col("first").is_not_null() | pl.col("ok"))
        .with_columns(
            logon_time="start",
            start=pl.coalesce("first", "start"),
            until=pl.min_horizontal(_UNTIL, "known", pl.col("time") + LONGEST_SESSION),
        )
    )
    # A console session may have no connection. The session's own state then says when it was in use.
    connected = sessions.join(links, on=SESSION, how="left", suffix="_link").with_columns(
        start=pl.coalesce("start_link", "start"),
        until=pl.min_horizontal(_UNTIL, pl.coalesce("until_link", "left")),
    )
    return sessions, connected


def round_trips(work: Work, period: Period) -> pl.DataFrame:
    return work.read(
        READINGS.name, period, ["time", *SESSION, "rtt_ms"], where=pl.col("session").is_not_null()
    )


def in_parts(work: Work) -> Iterator[Work]:
    """A few rows of a broker stand for many minutes, so a large site's day is done in parts."""
    for day in work.split(DAY):
        near = day.period.widened(DAY, DAY)
        rows = sum(estimated_rows(work.tables[each.name], near) for each in (SPANS, EVENTS))
        for part in day.split(DAY if rows < _RECORDS_OF_A_SMALL_SITE else 4 * HOUR):
            beat()
            yield part


def session_minutes(work: Work, estate: Estate) -> pl.DataFrame:
    """Rows for `user_minutes`, in its order."""
    sessions = sessions_in(work, work.period)
    owners = sessions.logged_on.drop_nulls("user_name").unique(SESSION)
    owners = owners.with_columns(host=estate.hosts(owners["host"])).sort("host").with_row_index("owner")

    def numbered(rows: pl.DataFrame) -> pl.DataFrame:
        return rows.join(owners.select(*SESSION, "owner"), on=SESSION)

    def cells(spans: pl.DataFrame) -> pl.Series:
        each = pl.int_ranges(_cell(_START), _cell(_UNTIL - MICROSECOND) + 1, _MOST_SESSIONS)
        return (
            numbered(spans)
            .select(cell=each)
            .explode("cell")["cell"]
            .drop_nulls()
            .sort()
            .unique(maintain_order=True)
        )

    cell = pl.col("cell")
    trips = (
        numbered(round_trips(work, work.period)).group_by(cell=_cell(pl.col("time"))).agg(pl.mean("rtt_ms"))
    )
    is_active = cell.is_in(cells(sessions.connected).implode())
    rows = cells(sessions.logged_on).to_frame().join(trips, on="cell", how="left", maintain_order="left")
    return rows.select(
        "rtt_ms",
        time=(cell // _MOST_SESSIONS * MINUTE_MICROS).cast(TIME),
        state=pl.when(is_active).then(pl.lit("active")).otherwise(pl.lit("disconnected")),
    ).hstack(owners.select("host", "user_name", "logon_time")[rows["cell"] % _MOST_SESSIONS])


def _cell(time: pl.Expr) -> pl.Expr:
    """A minute and a session as one number, which sorts and joins several times faster than the two."""
    return time.dt.epoch("s") // 60 * _MOST_SESSIONS + pl.col("owner")
