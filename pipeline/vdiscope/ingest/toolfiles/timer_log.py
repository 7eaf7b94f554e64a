"""A broker timer's log: local time, broker, port and milliseconds, with no header.

The format is that of "Load testing Citrix XML broker" (2014-11-27):
`11/26/2014 3:34:29 PM,xml01,80,312.197`.
"""

import re

from vdiscope.ingest.toolfiles.source import DATE_AND_TIME, Source, number, rows_of
from vdiscope.ingest.toolfiles.times import Times

_NEXT = r"""["' ]*[,;|\t]["' ]*"""
LINE = rf"""^["' ]*{DATE_AND_TIME}[^,;|\t\n"']*{_NEXT}[\w.:-]+{_NEXT}\d{{1,5}}{_NEXT}\d"""


def read(text: str, source: Source) -> None:
    rows = list(rows_of(text))
    # A title or a header may stand above.
    first = next(
        (n for n, (_, cells) in enumerate(rows) if re.match(DATE_AND_TIME, cells[0], re.IGNORECASE)), 0
    )
    rows = rows[first:]
    times = Times({cells[0] for _, cells in rows}, source)
    for line, cells in rows:
        try:
            broker, port, ms = _values(cells)
            time = times.parse(cells[0])
        except ValueError as error:
            source.bad_row(f"line {line}", error)
            continue
        tags = {"host": broker, "kind": "broker", "name": f"{broker}:{port}"}
        source.add("vdi_timing", tags, {"ms": ms}, times.nanos(time, f"{broker}:{port} {ms}"))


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
