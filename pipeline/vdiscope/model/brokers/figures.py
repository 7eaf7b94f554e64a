"""A machine's CPU, memory, sessions and round trip as its broker knows them, each over the same stretch of time.

The broker keeps readings of 5 minutes for a day, and before that only hours. The users of a reading are the mean
over just its own time, so a cost per user is a ratio of like things.
"""

import polars as pl

from vdiscope.model.brokers.sessions import SESSION, Sessions, round_trips, sessions_in
from vdiscope.model.brokers.tables import READINGS
from vdiscope.model.expressions import HOUR_OF
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import HOUR, MICROSECOND, MINUTE
from vdiscope.store.declaration import Work
from vdiscope.store.derived import during

_STEP = 5 * MINUTE
# A stretch is filed just before its end, so that it lies in its own hour.
_JUST_BEFORE = MINUTE / 60
# Readings of 5 minutes stand for their hour unless more than this many of its minutes lack one.
_MOST_MISSING = 10
_TIME, _START, _UNTIL = pl.col("time"), pl.col("start"), pl.col("until")
_MACHINE = ["broker", "host"]


def figures(work: Work) -> pl.DataFrame:
    around = work.period.widened(HOUR, HOUR)
    sessions = sessions_in(work, around)
    measured = _measured(work.read(READINGS.name, around, where=pl.col("session").is_null()))
    rows = pl.concat([measured, _unmeasured(sessions, measured)], how="diagonal")
    rows = _with_round_trips(rows.sort("time"), round_trips(work, around), sessions).filter(
        during(work.period)
    )
    rows = rows.join(sessions.polls, on="broker", how="left")
    # Nothing is known of the sessions after the last poll.
    time_up = pl.when(pl.col("known") >= _UNTIL).then("seconds_up")
    active, logged_on = (_session_seconds(spans, rows) for spans in (sessions.connected, sessions.logged_on))
    return rows.with_columns(
        active=pl.lit(active) / time_up, disconnected=pl.lit(logged_on - active).clip(0) / time_up
    ).filter(pl.any_horizontal(pl.col("active", "cpu_pct", "used_bytes").is_not_null()))


def _measured(readings: pl.DataFrame) -> pl.DataFrame:
    """Each is the mean from `start` to `until`, of which the machine ran for `seconds_up`. It weighs `seconds`."""
    readings, up = readings.drop("session", "rtt_ms").with_columns(hour=HOUR_OF), pl.col("minutes_up")
    fine, hour = readings.filter(up.is_null()), [*_MACHINE, "hour"]
    hourly = (
        readings.filter(up.is_not_null())
        .join(fine.group_by(hour).len("count"), on=hour, how="left")
        .filter((up - pl.col("count") * (_STEP // MINUTE) > _MOST_MISSING).fill_null(True))
        .drop("count")
    )
    fine = _of_one_step(fine.join(hourly, on=hour, how="anti"), _TIME)
    # An hour is given in quarters, since a longer step would be taken for a gap.
    quarters = [
        hourly.with_columns(
            time=pl.col("hour") + (quarter + 1) * MAX_GAP - _JUST_BEFORE,
            start="hour",
            until=pl.col("hour") + HOUR,
            seconds_up=60 * up,
            seconds=60 * up * (MAX_GAP / HOUR),
        )
        for quarter in range(HOUR // MAX_GAP)
    ]
    return pl.concat([fine, *quarters], how="diagonal").drop("hour", "minutes_up")


def _of_one_step(rows: pl.DataFrame, until: pl.Expr) -> pl.DataFrame:
    seconds = pl.lit(_STEP.total_seconds())
    return rows.with_columns(start=until - _STEP, until=until, seconds_up=seconds, seconds=seconds)


def _unmeasured(sessions: Sessions, measured: pl.DataFrame) -> pl.DataFrame:
    """A machine with a session has its users counted also while nothing else is known of it."""
    starts = pl.datetime_ranges(_START.dt.truncate(_STEP), _UNTIL - MICROSECOND, _STEP)
    steps = (
        sessions.logged_on.select(*_MACHINE, "pool", "role", time=starts)
        .explode("time")
        .drop_nulls("time")
        .group_by(*_MACHINE, _TIME + _STEP - _JUST_BEFORE)
        .agg(pl.col("pool", "role").max())
        .sort("time")
    )
    readings = measured.select(*_MACHINE, "time", following="start", last="time").sort("time")
    for name in ("following", "last"):
        near = readings.select(*_MACHINE, "time", name)
        steps = steps.join_asof(
            near,
            on="time",
            by=_MACHINE,
            strategy="backward" if name == "last" else "forward",
            check_sortedness=False,
        )
    # The next reading goes on from the step's start, or from a reading in it. They come a few seconds early or late.
    covered = pl.col("following") <= pl.max_horizontal("last", _TIME - _STEP) + MINUTE
    return _of_one_step(
        steps.filter(~covered.fill_null(False)).drop("following", "last"), _TIME + _JUST_BEFORE
    )


def _with_round_trips(rows: pl.DataFrame, trips: pl.DataFrame, sessions: Sessions) -> pl.DataFrame:
    """That of the median session, from the samples since the machine's row before."""
    rows = rows.with_row_index("row")
    medians = (
        trips.join(sessions.logged_on.select(*SESSION, "host").unique(SESSION), on=SESSION)
        .sort("time")
        .join_asof(
            rows.select("row", *_MACHINE, "time"),
            on="time",
            by=_MACHINE,
            strategy="forward",
            tolerance=MAX_GAP,
            check_sortedness=False,
        )
        .group_by("row", "session")
        .agg(pl.col("rtt_ms").mean())
        .group_by("row")
        .agg(pl.col("rtt_ms").median())
    )
    return rows.join(medians, on="row", how="left").drop("row")


def _session_seconds(spans: pl.DataFrame, rows: pl.DataFrame) -> pl.Series:
    """For each row, how much of `spans` its machine had from its `start` to its `until`."""
    count, micros = pl.col("count"), pl.col("micros")
    edges = (
        pl.concat(
            spans.select(*_MACHINE, edge=name, step=pl.lit(step, pl.Int64)).head(spans.height)
            for name, step in (("start", 1), ("until", -1))
        )
        .sort(*_MACHINE, "edge")
        # The count is back at 0 at each machine's last edge, so the sums can run on over all of them.
        .with_columns(count=pl.col("step").cum_sum())
        .with_columns(micros=(count.shift() * pl.col("edge").diff().dt.total_microseconds()).fill_null(0))
        .with_columns(micros.cum_sum().over(_MACHINE))
    )

    def up_to(end: str) -> pl.Series:
        asked = rows.select(*_MACHINE, time=end).with_row_index().sort("time")
        found = asked.join_asof(edges, left_on="time", right_on="edge", by=_MACHINE, check_sortedness=False)
        total = micros + count * (_TIME - pl.col("edge")).dt.total_microseconds()
        return found.sort("index").select(total.fill_null(0)).to_series()

    return (up_to("until") - up_to("start")) / 1e6
