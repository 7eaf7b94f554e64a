"""Stores broker rows, and has their readers done again for just the time that differs.

A session that ends today may have begun last week. Only the minutes from its end on are worked out again.
"""

from datetime import timedelta

import polars as pl

from vdiscope.model.brokers.tables import EVENTS, LONGEST_SESSION, POLLS, READINGS, SPANS, latest
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import ALL_TIME, HOUR, MINUTE, Period, union
from vdiscope.store.declaration import NO_TIME, Output, Work
from vdiscope.store.derived import conformed, during

_TIME, _START, _UNTIL = pl.col("time"), pl.col("start"), pl.col("until")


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
    changed = _differing(*(_bounded(work, latest(rows), output).drop("time") for rows in (versions, then)))
    return _periods(
        changed.group_by(pl.exclude("until"))
        # A record that is there before and after has only its end moved.
        .agg(first=pl.when(pl.len() == 2).then(_UNTIL.min()).otherwise(_START.first()), until=_UNTIL.max())
        .select(start=pl.col("first") - MINUTE, until=_UNTIL + 5 * MINUTE)
    )


def _bounded(work: Work, records: pl.DataFrame, output: Output) -> pl.DataFrame:
    """With the time in which each can count. What lies after the last poll is done when the next one comes."""
    if output is EVENTS:
        return records.with_columns(_UNTIL.fill_null(_START))
    last_poll = max((file.period.end for file in work.tables[POLLS.name].files()), default=ALL_TIME.start)
    until = _UNTIL.fill_null(pl.min_horizontal(max(last_poll, work.period.end), _TIME + LONGEST_SESSION))
    return records.with_columns(until, start=pl.max_horizontal(_START, _TIME - LONGEST_SESSION))


def _of_polls(work: Work, differing: pl.DataFrame) -> list[Period]:
    """From each broker's poll before. Its first makes all its history count."""
    earlier = work.read(POLLS.name, Period(ALL_TIME.start, work.period.start))
    before = dict(earlier.group_by("broker").agg(pl.col("time").max()).iter_rows())
    changed = []
    for broker, end in differing.group_by("broker").agg(pl.col("time").max()).iter_rows():
        changed += [Period(before[broker], end + MINUTE)] if broker in before else _history(work, broker)
    return changed


def _history(work: Work, broker: str) -> list[Period]:
    names, own = ["time", "start", "until"], pl.col("broker") == broker
    spans = (
        _bounded(work, work.read(each.name, ALL_TIME, names, where=own), each) for each in (SPANS, EVENTS)
    )
    readings = [file.period.widened(NO_TIME, HOUR) for file in work.tables[READINGS.name].files()]
    return union([*_periods(pl.concat(spans)), *readings])


def _periods(spans: pl.DataFrame) -> list[Period]:
    minutes = spans.select(_START.dt.truncate("1m"), _UNTIL.dt.truncate("1m") + MINUTE).filter(
        _UNTIL > _START
    )
    return union(Period(*ends) for ends in minutes.group_by("start").agg(_UNTIL.max()).iter_rows())
