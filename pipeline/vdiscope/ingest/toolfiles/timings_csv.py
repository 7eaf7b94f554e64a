"""A plain table of timings. Its header names a time, a name and a duration, and may name more."""

import re
from statistics import median

from vdiscope.ingest.toolfiles.source import Source, number, rows_of, separator_of
from vdiscope.ingest.toolfiles.times import Times

# The headings of each column, in lower case and without spaces or punctuation.
_HEADINGS = {
    "time": "time|timestamp|datetime|date|(?:time)?completed",
    "name": "name|application|app|window",
    "duration": "(?:duration|elapsed)(?:in)?(?:ms|milliseconds|s|secs?|seconds)?|ms|milliseconds|seconds",
    "host": "host|hostname|machine|computer|computername|server",
    "user": "user|username",
    "cold": "cold",
    "ok": "ok|success",
    "kind": "kind",
}
_REQUIRED = ("time", "name", "duration")
_DEFAULT_KIND = "appv_launch"
_YES = dict.fromkeys(["true", "yes", "y", "1"], "true") | dict.fromkeys(["false", "no", "n", "0"], "false")
_FLAGS = {"cold": _YES | {"cold": "true", "warm": "false"}, "ok": _YES}
# No launch is this many milliseconds, so with no unit such numbers may well be seconds.
_LEAST_MS = 300
# What the header has. `read` looks closer.
HEADER = "^" + "".join(
    rf"""(?=(?:.*[,;|\t])?["' ]*(?:{words})\W*(?:[,;|\t]|$))"""
    for words in (
        r"time ?(?:stamp|completed)?|date[ _]?(?:time)?|completed",
        _HEADINGS["name"],
        r"(?:duration|elapsed)[\w (\[]{0,16}|ms|milliseconds|seconds",
    )
)


def read(text: str, source: Source) -> None:
    rows = list(rows_of(text))
    first = next((n for n, (_, cells) in enumerate(rows) if _columns(cells).keys() >= {*_REQUIRED}), None)
    if first is None:
        raise ValueError("a table of timings needs the columns time, name, and duration_ms or duration_s")
    header = rows[first][1]
    columns = _columns(header)
    # A second log may be appended, with its header.
    rows = [(line, cells) for line, cells in rows[first + 1 :] if cells != header]
    records = [
        (line, {name: cells[at] for name, at in columns.items() if at < len(cells) and cells[at]}, cells)
        for line, cells in rows
    ]
    # A spreadsheet may have the date and the time of day in two columns.
    keys = [_key(cell) for cell in header]
    for _, record, cells in records if {"date", "time"} <= set(keys) else ():
        record["time"] = " ".join(cells[at] for at in map(keys.index, ("date", "time")) if at < len(cells))
    unit = _unit(keys[columns["duration"]], [record.get("duration", "") for _, record, _ in records], source)
    # Spreadsheets group thousands, and separate cells by semicolons where the comma is the decimal mark.
    thousands = {",": ",", ";": "."}.get(separator_of(text), "") if unit == 1 else ""
    times = Times({record.get("time", "") for _, record, _ in records}, source)
    if "kind" not in columns:
        source.note(f"it has no column kind, so these count as launches ({_DEFAULT_KIND})")
    for line, record, cells in records:
        try:
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than the header")
            if missing := [name for name in _REQUIRED if name not in record]:
                raise ValueError(f"it has no {missing[0]}")
            time, ms = (
                times.parse(record["time"]),
                _milliseconds(record["duration"], unit, thousands),
            )
            cold, ok = (_flag(name, record.get(name)) for name in ("cold", "ok"))
        except ValueError as error:
            source.bad_row(f"line {line}", error)
            continue
        kind = re.sub(r"\W+", "_", record.get("kind", _DEFAULT_KIND).lower())
        tags = {
            "cold": cold or "",
            "host": record.get("host", "unknown"),
            "kind": kind,
            "name": record["name"],
        }
        fields = {"ms": ms, "ok": ok, "user": record.get("user")}
        source.add("vdi_timing", tags, fields, times.nanos(time, repr((tags, fields))))


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def _columns(cells: list[str]) -> dict[str, int]:
    """Of two headings for one column, the first counts."""
    return {
        name: index
        for index, cell in reversed(list(enumerate(cells)))
        for name, pattern in _HEADINGS.items()
        if re.fullmatch(pattern, _key(cell))
    }


def _unit(heading: str, durations: list[str], source: Source) -> float:
    """The milliseconds in a plain number."""
    if heading.endswith(("ms", "milliseconds")):
        return 1
    if heading.endswith(("s", "sec")):
        return 1000
    plain = [float(text.replace(",", ".")) for text in durations if re.fullmatch(r"\d+([.,]\d+)?", text)]
    if plain and median(plain) < _LEAST_MS:
        raise ValueError(
            "its durations could be seconds or milliseconds; call the column duration_s or duration_ms"
        )
    if plain:
        source.note("its durations are taken as milliseconds; call the column duration_s if they are seconds")
    return 1


def _milliseconds(text: str, unit: float, thousands: str) -> float:
    # PowerShell prints a TimeSpan as 00:00:09.6000000.
    if span := re.fullmatch(r"(\d{1,4}):(\d\d):(\d\d(?:[.,]\d+)?)", text):
        return round(1000 * (3600 * int(span[1]) + 60 * int(span[2]) + float(span[3].replace(",", "."))), 6)
    if stated := re.fullmatch(r"(.*?\d) ?(ms|s)", text.lower()):
        text, unit = stated[1], 1 if stated[2] == "ms" else 1000
    if re.fullmatch(rf"[1-9]\d{{0,2}}([ {thousands}]\d{{3}})+([.,]\d+)?", text):
        text = re.sub(f"[ {thousands}]", "", text)
    value = number(text)
    if value is None:
        raise ValueError("it has no duration")
    return round(value * unit, 6)


def _flag(column: str, text: str | None) -> str | None:
    if text and text.lower() not in _FLAGS[column]:
        raise ValueError(f'{column} is true or false, and not "{text[:40]}"')
    return text and _FLAGS[column][text.lower()]
