"""Half-open periods of UTC time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from vdiscope.errors import VdiscopeError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MINUTE = timedelta(minutes=1)
HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
_AGE_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def now() -> datetime:
    return datetime.now(UTC)


def floor(time: datetime, step: timedelta) -> datetime:
    return time - (time - EPOCH) % step


def from_micros(micros: int) -> datetime:
    return EPOCH + micros * MICROSECOND


def to_micros(time: datetime) -> int:
    return (time - EPOCH) // MICROSECOND


@dataclass(frozen=True, order=True)
class Period:
    start: datetime
    end: datetime

    def overlaps(self, other: "Period") -> bool:
        return self.start < other.end and other.start < self.end

    def widened(self, before: timedelta, after: timedelta) -> "Period":
        return Period(self.start - before, self.end + after)

    def aligned(self, step: timedelta) -> "Period":
        """The smallest period of whole steps that holds this one."""
        return Period(floor(self.start, step), floor(self.end - MICROSECOND, step) + step)

    def split(self, step: timedelta) -> Iterator["Period"]:
        """This period, cut at every multiple of `step`."""
        start = self.start
        while start < self.end:
            end = min(floor(start, step) + step, self.end)
            yield Period(start, end)
            start = end

    def within(self, others: Iterable["Period"]) -> list["Period"]:
        """The parts of this period that `others` cover."""
        return union(
            Period(max(self.start, other.start), min(self.end, other.end))
            for other in others
            if self.overlaps(other)
        )

    def sql(self, column: str = "time") -> str:
        return f"{column} >= '{self.start.isoformat()}' AND {column} < '{self.end.isoformat()}'"


# Wider than any time that line protocol can carry.
ALL_TIME = Period(datetime(1600, 1, 1, tzinfo=UTC), datetime(2300, 1, 1, tzinfo=UTC))


def union(periods: Iterable[Period]) -> list[Period]:
    """The same instants as few periods, in order."""
    merged: list[Period] = []
    for period in sorted(periods):
        if merged and period.start <= merged[-1].end:
            merged[-1] = Period(merged[-1].start, max(merged[-1].end, period.end))
        else:
            merged.append(period)
    return merged


def without(periods: Iterable[Period], taken: Sequence[Period]) -> list[Period]:
    """`periods`, less `taken`, which is a `union`."""
    edges = [ALL_TIME.start, *(edge for each in taken for edge in (each.start, each.end)), ALL_TIME.end]
    return overlap(periods, [Period(*ends) for ends in zip(edges[::2], edges[1::2], strict=True)])


def overlap(periods: Iterable[Period], others: Sequence[Period]) -> list[Period]:
    """What lies in both. `others` are in order and apart."""
    parts = []
    for period in periods:
        first = bisect_right(others, period.start, key=lambda other: other.end)
        parts += period.within(others[first : bisect_left(others, period.end, key=lambda other: other.start)])
    return union(part for part in parts if part.start < part.end)


def cutoff(days: int | None) -> datetime:
    """The oldest time that a retention of so many days keeps."""
    return floor(now() - days * DAY, DAY) if days else ALL_TIME.start


def time_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'"{name}" is not a time zone. Write it as Europe/Berlin or UTC') from None


def parse_time(text: str, zone: tzinfo = UTC) -> datetime:
    """A time without an offset is on the clock of `zone`."""
    text = text.strip()
    try:
        if text.lower() == "now":
            return now()
        if age := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text.lower()):
            return now() - timedelta(**{_AGE_UNITS[age[2]]: float(age[1])})
        time = datetime.fromisoformat(text)
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise VdiscopeError(
            f'"{text}" is not a time. Write it as 2026-03-01T10:00, or as an age such as 7d.'
        ) from None


def parse_period(start: str | None, end: str | None, zone: tzinfo = UTC) -> Period:
    """An end that is not given is open."""
    period = Period(
        parse_time(start, zone) if start else ALL_TIME.start, parse_time(end, zone) if end else ALL_TIME.end
    )
    if period.start >= period.end:
        raise VdiscopeError(f"The period starts ({start}) no earlier than it ends ({end}).")
    return period
