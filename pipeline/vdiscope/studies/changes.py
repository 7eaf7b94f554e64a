"""The changes that people marked, and the two periods that lie around one."""

from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo

import duckdb

from vdiscope.display import some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import Period

# Whole weeks, so that both sides have the same weekdays.
_REACH = timedelta(weeks=2)


@dataclass(frozen=True)
class Mark:
    time: datetime
    pool: str | None
    host: str | None
    text: str


def marks(connection: duckdb.DuckDBPyConnection, period: Period) -> list[Mark]:
    found = connection.sql(f"SELECT time, pool, host, text FROM changes WHERE {period.sql()} ORDER BY ALL")
    return [Mark(*row) for row in found.fetchall()]


def named(known: list[Mark], words: str, zone: tzinfo) -> Mark:
    """`words` are a change's text, a part of it, or `last`."""
    wanted = " ".join(words.split()).casefold()
    found = [each for each in known if each.text.casefold() == wanted]
    found = found or (known[-1:] if wanted == "last" else [e for e in known if wanted in e.text.casefold()])
    if len(found) == 1:
        return found[0]
    listed = some_of(
        [f'"{each.text}" ({each.time.astimezone(zone):%Y-%m-%d})' for each in reversed(found or known)], 8
    )
    if found:
        raise VdiscopeError(f'Several changes match "{words}": {listed}. Choose with --pool, --from or --to.')
    there = f"The changes are {listed}." if known else "Record one with `vdiscope mark`."
    raise VdiscopeError(f'No change matches "{words}". {there}')


def reach(mark: Mark) -> Period:
    return Period(mark.time - _REACH, mark.time + _REACH)


def around(mark: Mark, others: list[Mark]) -> tuple[Period, Period]:
    """Each side ends at the nearest of `others`, so that no other change is put down to this one."""
    start = max([reach(mark).start, *(each.time for each in others if each.time < mark.time)])
    end = min([reach(mark).end, *(each.time for each in others if each.time > mark.time)])
    return Period(start, mark.time), Period(mark.time, end)
