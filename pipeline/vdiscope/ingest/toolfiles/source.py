"""What the readers share: the file's options, its times and numbers, and the lines made from it."""

import csv
import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError
from zoneinfo import ZoneInfo

from dateutil import parser
from defusedxml import ElementTree

from vdiscope.errors import VdiscopeError
from vdiscope.periods import EPOCH, to_micros

Fields = Mapping[str, float | str | None]

_MOST_PROBLEMS = 20
# Year first, year last, or with the month's name; then a time of day.
DATE_AND_TIME = r"(?:\d{1,4}[-/. ]\w{1,9}[-/. ]\d{1,4}|[a-z]{3,9} \d{1,2},? \d{4}),?[ T]+\d{1,2}:\d\d"
DAY_AND_MONTH = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.]\d")


@dataclass
class Source:
    path: Path
    timezone: str | None
    date_order: str | None
    lines: list[str] = field(default_factory=list)
    bad_rows: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def zone(self) -> tzinfo | None:
        if self.timezone is None:
            return None
        name = self.timezone.strip()
        try:
            if name.startswith(("+", "-")):
                return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo
            return UTC if name.upper() == "UTC" else ZoneInfo(name)
        except (ValueError, KeyError, OSError):
            raise VdiscopeError(
                f'{self.path}: --timezone "{name}" is not known. Use a name such as Europe/Madrid, UTC or +08:00.'
            ) from None

    def bad_row(self, place: str, cause: object) -> None:
        self.bad_rows += 1
        if self.bad_rows <= _MOST_PROBLEMS:
            self.problems.append(f"{place}: {cause}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, measurement: str, tags: Mapping[str, str], fields: Fields, nanos: int) -> None:
        self.lines.append(line(measurement, tags, fields, nanos))

    def add_result(
        self,
        tool: str,
        host: str | None,
        started: str | None,
        test: str,
        figures: Mapping[str, float | None],
        target: str = "",
    ) -> None:
        if not started:
            self.note("it does not say when the test ran, so it is dated by the file's last change")
            time = datetime.fromtimestamp(self.path.stat().st_mtime, UTC)
        elif (time := parse_time(started, self.date_order == "dmy")).tzinfo is None:
            if self.zone is None:
                self.note("its times have no zone and are taken as UTC; --timezone sets another")
            time = time.replace(tzinfo=self.zone or UTC)
        # Two results of one host and second stay two, and a copy of one stays one.
        result = hashlib.sha256(repr((figures, target)).encode()).hexdigest()[:12]
        tags = {"host": host or "unknown", "result": result, "test": test, "tool": tool}
        # A tag would lose the backslashes of a path.
        self.add("vdi_benchmark", tags, {**figures, "target": target or None}, to_micros(time) * 1000)


def line(measurement: str, tags: Mapping[str, str], fields: Fields, nanos: int) -> str:
    escaped = {
        key: re.sub(r"([,= ])", r"\\\1", re.sub(r"[\s\\]+", " ", text).strip()) for key, text in tags.items()
    }
    key = "".join(f",{key}={text}" for key, text in escaped.items() if text)
    values = ",".join(f"{name}={_field(value)}" for name, value in fields.items() if value is not None)
    # Padded, since the number of digits tells the unit.
    return f"{measurement}{key} {values} {nanos:019}\n"


def _field(value: float | str) -> str:
    if not isinstance(value, str):
        return repr(value)
    return '"' + re.sub(r'(["\\])', r"\\\1", " ".join(value.split())) + '"'


def parse_time(text: str, day_first: bool) -> datetime:
    try:
        if re.match(DATE_AND_TIME, text, re.IGNORECASE):
            time = parser.parse(text, dayfirst=day_first and bool(DAY_AND_MONTH.match(text)))
            if EPOCH.year < time.year < 2262:
                return time
    except (ValueError, OverflowError):
        pass
    raise ValueError(f'"{text[:40]}" is not a date and time')


def number(text: str | None) -> float | None:
    """None for what the tool did not measure. A decimal comma is read as a point."""
    text = (text or "").strip()
    if text.upper() in ("", "N/A"):
        return None
    if not re.fullmatch(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text) or math.isinf(
        value := float(text.replace(",", "."))
    ):
        raise ValueError(f'"{text[:40]}" is not a number of zero or more')
    return value


def separator_of(text: str) -> str:
    """Decimal commas can outnumber the separators, so any other one that is common wins."""
    return next((mark for mark in "\t;|" if text.count(mark) * 4 > text.count(",")), ",")


def rows_of(text: str) -> Iterator[tuple[int, list[str]]]:
    """Each line that has anything, by number. Lines are split one by one, since tools leave quotes open."""
    separator = separator_of(text)
    for line_number, written in enumerate(text.split("\n"), 1):
        row = next(
            csv.reader([written[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), []
        )
        if any(cells := [cell.strip() for cell in row]):
            yield line_number, cells


def parse_xml(text: str) -> Element:
    try:
        return ElementTree.fromstring(text.strip(), forbid_dtd=True)
    except ParseError as error:
        raise ValueError(f"the XML is damaged or cut off: {error}") from None


def disk_test(
    size: float | None, read_pct: float | None, random_pct: float | None, depth: float | None
) -> str:
    """One wording for a workload, whichever tool ran it."""
    parts = (
        None if size is None else f"{size / 1024:g} KiB",
        None if read_pct is None else f"{read_pct:g}% read",
        None if random_pct is None else f"{random_pct:g}% random",
        None if depth is None else f"{depth:g} outstanding",
    )
    return ", ".join(filter(None, parts))
