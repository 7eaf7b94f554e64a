"""A broker timer's log: local time, broker, port and milliseconds, with no header.

The format is that of "Load testing Citrix XML broker" (2014-11-27):
`11/26/2014 3:34:29 PM,xml01,80,312.197`.
"""

import re
import zlib
from collections import Counter
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache

from vdiscope.ingest.toolfiles.source import DATE_AND_TIME, DAY_AND_MONTH, Source, number, parse_time, rows_of
from vdiscope.periods import to_micros

_NEXT = r"""["' ]*[,;|\t]["' ]*"""
LINE = rf"""^["' ]*{DATE_AND_TIME}[^,;|\t\n"']*{_NEXT}[\w.:-]+{_NEXT}\d{{1,5}}{_NEXT}\d"""


def read(text: str, source: Source) -> None:
    rows = list(rows_of(text))
    # A title or a header may stand above.
    first = next(
        (n for n, (_, cells) in enumerate(rows) if re.match(DATE_AND_TIME, cells[0], re.IGNORECASE)), 0
    )
    rows = rows[first:]
    day_first = _day_first({cells[0] for _, cells in rows}, source.date_order)
    local_time = cache(lambda text: parse_time(text, day_first))
    repeats: Counter[tuple[int, str]] = Counter()
    taken, previous = set(), None
    for line, cells in rows:
        try:
            broker, port, ms = _values(cells)
            time = local_time(cells[0])
        except ValueError as error:
            source.bad_row(f"line {line}", error)
            continue
        if time.tzinfo is None:
            if source.zone is None:
                raise ValueError(
                    "a timer log has local times; give the zone of the machine that wrote it, "
                    "such as --timezone America/Edmonton or --timezone +08:00"
                )
            time = _instant(time, source.zone, previous)
        previous = time
        # Requests of one second stay apart, also between logs, while a longer copy of a log adds nothing twice.
        key = (to_micros(time) * 1000, f"{broker}:{port} {ms}")
        repeats[key] += 1
        nanos = key[0] + zlib.crc32(f"{key[1]} {repeats[key]}".encode()) % 1_000_000
        while nanos in taken:
            nanos += 1
        taken.add(nanos)
        source.add(
            "vdi_timing", {"host": broker, "kind": "broker", "name": f"{broker}:{port}"}, {"ms": ms}, nanos
        )


def _values(cells: list[str]) -> tuple[str, str, float]:
    while not cells[-1]:
        cells.pop()
    # Where the decimal mark is a comma too, the milliseconds fill two cells.
    if len(cells) == 5 and cells[3].isdecimal() and cells[4].isdecimal():
        cells[3:] = [f"{cells[3]}.{cells[4]}"]
    ms = number(cells[3]) if len(cells) == 4 else None
    if ms is None or not cells[1] or not cells[2].isdecimal():
        raise ValueError("expected a time, a broker, a port and milliseconds")
    return cells[1], cells[2], ms


def _day_first(times: set[str], given: str | None) -> bool:
    pairs = {(int(found[1]), int(found[2])) for time in times if (found := DAY_AND_MONTH.match(time))}
    orders = {"dmy" if first > 12 else "mdy" for first, second in pairs if (first > 12) != (second > 12)}
    if len(orders | ({given} if given else set())) > 1:
        raise ValueError(
            "its dates do not all have the day and the month in one order, or that of --date-order"
        )
    if not orders and not given and any(first != second for first, second in pairs):
        raise ValueError(
            f'"{min(times)}" does not show whether the month is first; give --date-order mdy or dmy'
        )
    return "dmy" in (*orders, given)


def _instant(local: datetime, zone: tzinfo, previous: datetime | None) -> datetime:
    """In the hour that comes twice, the second one once the log has stepped back."""
    early, late = (local.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return late if previous and early < previous - timedelta(minutes=5) and late > early else early
