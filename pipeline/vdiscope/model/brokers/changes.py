"""Stores broker rows, and has their readers done again for just the time that differs.

A session that ends today may have begun last week. Only the minutes from its end on are worked out again.
"""

from datetime import datetime, timedelta

import polars as pl

from vdiscope.model.brokers.tables import EVENTS, LONGEST_SESSION, POLLS, SPANS, STATES, latest
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import ALL_TIME, HOUR, MINUTE, Period, now, union
from vdiscope.store.declaration import Output, Work
from vdiscope.store.derived import conformed, during

_START, _UNTIL = pl.col("start"), pl.col("until")


def store(work: Work, output: Output, frames: list[pl.DataFrame], reach: timedelta = MAX_GAP) -> None:
    """A row that is no record bears on the `reach` after its own time."""
    if not frames and not work.tables[output.name].files_in(work.period):
        return
    new = pl.concat(conformed(frame, output.columns) for frame in frames or [pl.DataFrame()])
    new, old = new.filter(during(work.period)), work.read(output.name, names=list(output.columns))
    differing = _differing(old, new)
    if differing.is_empty():
        return
    if output in (SPANS, EVENTS):
        changed = _of_records(work, output, new, differing)
    elif output is POLLS:
        changed = _of_polls(work, differing)
    else:
        changed = _periods(differing.select(start="time", until=pl.col("time") + reach))
    # Asked for before anything is written, so that a crash in between loses nothing.
    work.invalidate(output.name, changed)
    work.replace(output.name, new)


def _differing(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    if old.is_empty() or new.is_empty():
        return pl.concat([old, new])
    before, after = old.hash_rows(), new.hash_rows()
    return pl.concat([old.filter(~before.is_in(after.implode())), new.filter(~after.is_in(before.implode()))])


def _of_records(work: Work, output: Output, new: pl.DataFrame, differing: pl.DataFrame) -> list[Period]:
    chosen = pl.col("key").is_in(differing["key"].unique().implode())
    near = work.period.widened(LONGEST_SESSION, LONGEST_SESSION)
    versions = work.read(output.name, near, list(output.columns), where=chosen)
    then = pl.concat([versions.filter(~during(work.period)), new.filter(chosen)])
    changed = _differing(*(latest(rows).drop("time") for rows in (versions, then)))
    goes_on = (
        pl.min_horizontal(pl.lit(now()), work.period.end + LONGEST_SESSION) if output is SPANS else _START
    )
    return _periods(
        changed.with_columns(_UNTIL.fill_null(goes_on))
        .group_by(pl.exclude("until"))
        # A record that is there before and after has only its end moved.
        .agg(first=pl.when(pl.len() == 2).then(_UNTIL.min()).otherwise(_START.first()), until=_UNTIL.max())
        .select(start=pl.col("first") - MINUTE, until=_UNTIL + 5 * MINUTE)
    )


def _of_polls(work: Work, differing: pl.DataFrame) -> list[Period]:
    """From each broker's poll before, or else from the start of its history."""
    earlier = work.read(POLLS.name, Period(ALL_TIME.start, work.period.start))
    before = dict(earlier.group_by("broker").agg(pl.col("time").max()).iter_rows())
    ends = differing.group_by("broker").agg(pl.col("time").max()).iter_rows()
    return [Period(before.get(broker) or _first_record(work, end), end + MINUTE) for broker, end in ends]


def _first_record(work: Work, default: datetime) -> datetime:
    starts = (work.read(each.name, ALL_TIME, ["start"])["start"].min() for each in (SPANS, EVENTS))
    states = [file.period.start for file in work.tables[STATES.name].files()[:1]]
    return min([default, *states, *(each for each in starts if isinstance(each, datetime))]) - HOUR


def _periods(spans: pl.DataFrame) -> list[Period]:
    minutes = spans.select(_START.dt.truncate("1m"), _UNTIL.dt.truncate("1m") + MINUTE).filter(
        _UNTIL > _START
    )
    return union(Period(*ends) for ends in minutes.group_by("start").agg(_UNTIL.max()).iter_rows())
