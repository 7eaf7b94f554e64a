"""What is read from a Citrix site, and in which order."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import lru_cache
from http import HTTPStatus

from pydantic import AwareDatetime, BaseModel

from vdiscope.clients.brokers.citrix_names import Names
from vdiscope.clients.brokers.cursors import Cursor, Poll, Sweep
from vdiscope.clients.brokers.odata import OData, Query, date_of, literal
from vdiscope.clients.brokers.rows import fields, line, series, version_nanos
from vdiscope.clients.brokers.service import QueryError, Row
from vdiscope.periods import DAY, HOUR, MINUTE, Period, floor, to_micros

# How long after it was measured a row may reach the broker, and still be found.
_LATEST_ROW = DAY
# Citrix writes an hour's summary some minutes after that hour.
_SUMMARY_DELAY = 2 * HOUR
_IN_TAGS_OR_TIME = frozenset(
    [
        "MachineId",
        "DesktopGroupId",
        "SessionId",
        "CollectedDate",
        "SummaryDate",
        "CreatedDate",
        "ModifiedDate",
    ]
)


@dataclass(frozen=True)
class EntitySet:
    """Rows are chosen by `arrival`, the date on which the broker wrote them, and paged by the query's date."""

    query: Query
    arrival: str
    overlap: timedelta
    changes: bool = False

    def without_arrival(self) -> "EntitySet":
        """For a release that lacks that date. A longer overlap has to make up for it."""
        date = "CreatedDate" if self.changes else str(self.query.date)
        return replace(self, query=replace(self.query, date=date), arrival=date, overlap=HOUR)


def _changing(name: str, key: str = "Id", expand: str | None = None) -> EntitySet:
    return EntitySet(
        Query(name, key, "ModifiedDate", expand=expand), "ModifiedDate", 15 * MINUTE, changes=True
    )


SESSIONS, CONNECTIONS = _changing("Sessions", "SessionKey"), _changing("Connections", expand="Session")
_FAILURES = [_changing("ConnectionFailureLogs"), _changing("MachineFailureLogs")]
RESOURCES = EntitySet(Query("ResourceUtilization", "MachineId", "CollectedDate"), "CreatedDate", 5 * MINUTE)
_ROUND_TRIPS = EntitySet(Query("SessionMetrics", "Id", "CollectedDate"), "CreatedDate", 5 * MINUTE)
_STORED_ONLY = [
    # Machines send these once an hour, and nothing says when they came.
    EntitySet(Query("MachineMetric", "MachineId", "CollectedDate"), "CollectedDate", 2 * HOUR),
    EntitySet(Query("LoadIndexes", "Id", "CreatedDate"), "CreatedDate", 5 * MINUTE),
]
_SUMMARIES = Query("ResourceUtilizationSummary", "MachineId", "SummaryDate", ["Granularity eq 60"])


class _Gap(BaseModel):
    """The hours whose 5-minute rows were gone before they could be read."""

    # None is the start of history.
    start: AwareDatetime | None = None
    end: AwareDatetime | None = None


class Citrix:
    def __init__(self, service: OData) -> None:
        self.service, self._names = service, Names(service)
        self._series = lru_cache(maxsize=100_000)(self._series_of)

    def read(self, poll: Poll) -> None:
        """Raises unless the machines, sessions and connections were read."""
        self._series.cache_clear()
        minute = floor(poll.start, MINUTE)
        machines = list(self._names.list_machines(poll.start))
        poll.write(
            line(series("citrix_Machines", poll.broker, place), row, minute) for place, row in machines
        )
        for each in (SESSIONS, CONNECTIONS):
            self._catch_up(poll, each)
        for each in _FAILURES:
            with poll.attempt():
                self._catch_up(poll, each)
        with poll.attempt():
            self._note_gap(poll)
            self._catch_up(poll, RESOURCES)
        with poll.attempt():
            self._fill_gap(poll)
        for each in (_ROUND_TRIPS, *_STORED_ONLY):
            with poll.attempt(needed=each not in _STORED_ONLY):
                self._catch_up(poll, each)

    def _catch_up(self, poll: Poll, each: EntitySet) -> None:
        try:
            # What an earlier poll left is finished first.
            while self._sweep(poll, each) != poll.start:
                pass
        except QueryError as error:
            older = each.without_arrival()
            if error.status != HTTPStatus.BAD_REQUEST or each.arrival not in str(error) or older == each:
                raise
            self._catch_up(poll, older)

    def _sweep(self, poll: Poll, each: EntitySet) -> datetime:
        """Returns when the sweep began."""
        sweep, query = Sweep(poll, each.query.set, each.overlap), each.query
        # A session that changes while it is being read must not move out of reach.
        end = sweep.began.replace(microsecond=0) + (DAY if each.changes else each.overlap)
        start = sweep.since
        if each.arrival != query.date:
            filters = [f"{each.arrival} lt {literal(end)}"]
            if sweep.since:
                filters.append(f"{each.arrival} ge {literal(sweep.since)}")
                start = sweep.since - _LATEST_ROW
            # A machine's clock may be ahead.
            query, end = replace(query, filters=filters), end + DAY
        with sweep.running():
            start = sweep.position or start or self._first_date(query) or end
            for rows, position in self.service.pages(query, Period(start, end), sweep.began):
                for row in rows:
                    key, rest = (self._version if each.changes else self._measurement)(poll, query, row)
                    if key:
                        sweep.add(row[query.key], _micros(row[each.arrival]), key, rest)
                sweep.reach(position)
        return sweep.began

    def _first_date(self, query: Query) -> datetime | None:
        row = self.service.oldest(query)
        return date_of(row[query.date or ""]) if row else None

    def _version(self, poll: Poll, query: Query, row: Row) -> tuple[str | None, str]:
        owner = row.pop("Session", None) or row
        row["user"] = self._names.user(owner.get("UserId"))
        millis = _micros(row.get("ModifiedDate") or row["CreatedDate"]) // 1000
        key = series(f"citrix_{query.set}", poll.broker, self._names.place(owner.get("MachineId")))
        return key, f"{fields(row)} {version_nanos(millis, row[query.key])}"

    def _measurement(self, poll: Poll, query: Query, row: Row) -> tuple[str | None, str]:
        """There is no series for a row without values, or of a machine that has no name."""
        values = fields(row, _IN_TAGS_OR_TIME)
        key = self._series(
            query.set, poll.broker, row.get("MachineId"), row.get("DesktopGroupId"), row.get("SessionId")
        )
        return key if values else None, f"{values} {_micros(row[query.date or ''])}000"

    def _series_of(
        self, name: str, broker: str, machine: str | None, group: str | None, session: str | None
    ) -> str | None:
        if session:
            return series(f"citrix_{name}", broker, instance=session)
        place = self._names.place(machine, group)
        return series(f"citrix_{name}", broker, place) if place.host else None

    def _note_gap(self, poll: Poll) -> None:
        """Saved before the 5-minute rows are read, since after that nothing shows where they began."""
        gap, cursor = poll.load(_SUMMARIES.set, _Gap), poll.load(RESOURCES.query.set, Cursor)
        reached = cursor.unfinished.position if cursor.unfinished else None
        known = max(filter(None, [gap.end, cursor.newest, reached]), default=None)
        if known and poll.start - known < HOUR:
            return
        oldest = self._oldest_reading()
        end = floor(oldest, HOUR) + HOUR if oldest else floor(poll.start - _SUMMARY_DELAY, HOUR)
        if known is None or (oldest or end) > known:
            if gap.start == gap.end and known:
                gap.start = floor(known - RESOURCES.overlap if known != gap.end else known, HOUR)
            poll.save(_SUMMARIES.set, _Gap(start=gap.start, end=end))

    def _oldest_reading(self) -> datetime | None:
        try:
            row = self.service.oldest(RESOURCES.query)
        except QueryError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        if row is None:
            return None
        # One machine with a wrong clock must not pass for a week of readings.
        collected = date_of(row["CollectedDate"])
        return max(collected, date_of(row["CreatedDate"]) - HOUR) if row.get("CreatedDate") else collected

    def _fill_gap(self, poll: Poll) -> None:
        gap = poll.load(_SUMMARIES.set, _Gap)
        if gap.end is None or gap.start == gap.end:
            return
        start, lines = gap.start or self._first_date(_SUMMARIES) or gap.end, []
        for rows, position in self.service.pages(_SUMMARIES, Period(start, gap.end), poll.start):
            made = (self._measurement(poll, _SUMMARIES, row) for row in rows)
            lines += [f"{key} {rest}" for key, rest in made if key]
            if position > start:
                poll.write(lines)
                start, lines = position, []
                poll.save(_SUMMARIES.set, _Gap(start=position, end=gap.end))
                poll.tell(_SUMMARIES.set, position)
        poll.save(_SUMMARIES.set, _Gap(start=gap.end, end=gap.end))


@lru_cache(maxsize=4096)
def _micros(text: str) -> int:
    return to_micros(date_of(text))
