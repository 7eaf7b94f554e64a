"""The times of a log with one timing on each line."""

import zlib
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache

from vdiscope.ingest.toolfiles.source import DAY_AND_MONTH, Source, parse_time
from vdiscope.periods import to_micros


class Times:
    """Turns each line's time into nanoseconds. The lines must come in the file's order."""

    def __init__(self, texts: Collection[str], source: Source) -> None:
        day_first = _day_first(texts, source.date_order)
        self.parse = cache(lambda text: parse_time(text, day_first))
        self._zone = source.zone
        self._previous: datetime | None = None
        self._repeats: Counter[tuple[int, str]] = Counter()
        self._taken: set[int] = set()

    def nanos(self, time: datetime, content: str) -> int:
        """Timings of one second stay apart, also between logs, while a longer copy of a log adds nothing twice."""
        if time.tzinfo is None:
            if self._zone is None:
                raise ValueError(
                    "it has local times; give the zone of the machine that wrote it, "
                    "such as --timezone America/Edmonton or --timezone +08:00"
                )
            time = _instant(time, self._zone, self._previous)
        self._previous = time
        key = (to_micros(time) * 1000, content)
        self._repeats[key] += 1
        nanos = key[0] + zlib.crc32(f"{content} {self._repeats[key]}".encode()) % 1_000_000
        while nanos in self._taken:
            nanos += 1
        self._taken.add(nanos)
        return nanos


def _day_first(times: Collection[str], given: str | None) -> bool:
    pairs = {(int(found[1]), int(found[2])) for time in times if (found := DAY_AND_MONTH.match(time))}
    orders = {"dmy" if first > 12 else "mdy" for first, second in pairs if (first > 12) != (second > 12)}
    if len(orders | ({given} if given else set())) > 1:
        raise ValueError(
            "its dates do not all have the day and the month in one order, or that of --date-order"
        )
    if not orders and not given and any(first != second for first, second in pairs):
        example = min(filter(DAY_AND_MONTH.match, times))
        raise ValueError(
            f'"{example}" does not show whether the month is first; give --date-order mdy or dmy'
        )
    return "dmy" in (*orders, given)


def _instant(local: datetime, zone: tzinfo, previous: datetime | None) -> datetime:
    """In the hour that comes twice, the second one once the log has stepped back."""
    early, late = (local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return late if previous and early < previous - timedelta(minutes=5) and late > early else early
