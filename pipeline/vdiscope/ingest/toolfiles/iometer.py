"""Iometer's results.csv. Each test's ALL row is one result; the other rows repeat its I/O."""

import re
from dataclasses import dataclass, field

from vdiscope.ingest.toolfiles.source import DATE_AND_TIME, Source, disk_test, number, rows_of

_FIGURES = {
    "iops": "iops",
    "read_iops": "read iops",
    "write_iops": "write iops",
    "mb_per_s": "mbps",
    "read_mb_per_s": "read mbps",
    "write_mb_per_s": "write mbps",
    "latency_ms": "average response time",
    "latency_max_ms": "maximum response time",
    "cpu_pct": "% cpu utilization",
    "errors": "errors",
}


@dataclass
class _Test:
    line: int
    headings: list[str]
    started: str | None
    # The lines of each access specification so far, by its name.
    specifications: dict[str, list[list[str]]]
    total: dict[str, str] = field(default_factory=dict)
    managers: set[str] = field(default_factory=set)


def read(text: str, source: Source) -> None:
    tests: list[_Test] = []
    specifications: dict[str, list[list[str]]] = {}
    section, stamp, name = "", None, ""
    for line, cells in rows_of(text):
        first = cells[0].lstrip("'").lower()
        if first in ("target type", "timestamp") and len(cells) > 2:
            section = "results"
            tests.append(_Test(line, [_heading(cell) for cell in cells], stamp, dict(specifications)))
        elif first in ("time stamp", "access specification name", "size", "end access specifications"):
            section = first
        elif section == "time stamp" and (first[:1].isdigit() or re.match(DATE_AND_TIME, first)):
            # Iometer puts a colon before the milliseconds.
            section, stamp = "", re.sub(r"(:\d\d:\d\d):(\d+)$", r"\1.\2", cells[0])
        elif section == "access specification name":
            specifications[name := cells[0]] = []
        elif section == "size":
            specifications.setdefault(name, []).append(cells)
        elif section == "results":
            row = dict(zip(tests[-1].headings, cells, strict=False))
            kind = row.get("target type", "").upper()
            if kind == "ALL":
                # A time series ends with the row for the whole run.
                tests[-1].line, tests[-1].total = line, row
            elif kind == "MANAGER":
                tests[-1].managers.add(row.get("target name", ""))
    for test in tests:
        try:
            host = min(test.managers, default=None)
            source.add_result("iometer", host, test.started, _workload(test), _figures(test))
        except ValueError as error:
            source.bad_row(f"line {test.line}", error)


def _heading(cell: str) -> str:
    """Releases write MBps, MBps (Binary) and MiBps (Binary) for the same unit."""
    return cell.lstrip("'").lower().replace("mibps", "mbps").removesuffix(" (binary)")


def _figures(test: _Test) -> dict[str, float | None]:
    row = test.total
    if not row.get("iops") or any(name in test.headings and name not in row for name in _FIGURES.values()):
        raise ValueError("this test has no whole ALL row; it was stopped, or the file is cut off")
    figures = {figure: number(row.get(heading)) for figure, heading in _FIGURES.items()}
    for figure, parts in (("ios", ("read i/os", "write i/os")), ("bytes", ("bytes read", "bytes written"))):
        read, written = (number(row.get(part)) for part in parts)
        figures[figure] = None if read is None or written is None else read + written
    ios, iops = figures["ios"], figures["iops"]
    return figures | {"seconds": ios / iops if ios and iops else None}


def _workload(test: _Test) -> str:
    name = test.total.get("access specification name", "")
    lines = test.specifications.get(name, [])
    # Iometer writes -1 where its workers differ.
    each, disks = (test.total.get(heading, "") for heading in ("queue depth", "# disks"))
    depth = int(each) * int(disks) if each.isdecimal() and disks.isdecimal() else None
    if len(lines) != 1 or len(lines[0]) < 4:
        return ", ".join(filter(None, [name, disk_test(None, None, None, depth)]))
    size, _, reads, random = map(number, lines[0][:4])
    return disk_test(size, reads, random, depth)
