"""SQL that reads a view or a macro of figures straight from its files."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from vdiscope.config.folder import DataFolder
from vdiscope.periods import DAY, HOUR, MICROSECOND, Period, floor
from vdiscope.store.table import SQL_TYPES, Columns, Table, TableFile

MACROS = ("figures_between", "host_rows_between")
_HOURS, _MINUTES = "host_hours", "host_minutes"


@dataclass(frozen=True)
class Listing:
    """A table as of one commit."""

    columns: Columns
    files: Sequence[TableFile]
    # The columns of its view. Empty if the view does more than choose columns.
    shown: Sequence[str]
    # Further columns that the macros give its rows, each with its SQL.
    computed: Mapping[str, str]


class Scans:
    """`words` are those of a query. A column that is not among them is left out."""

    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder
        self._tables: dict[str, Table] = {}
        self._listings: dict[str, Listing] = {}

    def update(self, name: str, listing: Listing) -> None:
        self._listings[name] = listing
        self._tables[name] = Table(self._folder, name, listing.columns)

    def has_view(self, name: str) -> bool:
        return name in self._listings and bool(self._listings[name].shown)

    def view(self, name: str, words: Container[str], period: Period) -> str:
        """At least the view's rows in `period`."""
        shown = self._listings[name].shown
        names = [column for column in shown if column.lower() in words] or shown[:1]
        return f"FROM {self._files(name, names, period)}"

    def macro(self, name: str, words: Container[str], start: datetime, end: datetime) -> str:
        if name == "figures_between":
            return self._figures_between(words, start, end)
        table, step = (_HOURS, HOUR) if end - start > 2 * DAY else (_MINUTES, timedelta(seconds=1))
        return self._rows(table, self._named(table, words), Period(floor(start, step), end + MICROSECOND))

    def _figures_between(self, words: Container[str], start: datetime, end: datetime) -> str:
        first, last = floor(start + HOUR - MICROSECOND, HOUR), floor(end, HOUR)
        parts = [
            (_HOURS, Period(first, last)),
            (_MINUTES, Period(start, min(first, end))),
            (_MINUTES, Period(max(first, last), end)),
        ]
        kinds = {**self._listings[_MINUTES].columns, **self._listings[_HOURS].columns}
        names = [column for column in kinds if column == "time" or column.lower() in words]
        read = [(table, period) for table, period in parts if period.start < period.end] or parts[:1]
        return " UNION ALL ".join(self._rows(table, names, period, kinds) for table, period in read)

    def _named(self, table: str, words: Container[str]) -> list[str]:
        listing = self._listings[table]
        columns = (*listing.columns, *listing.computed)
        return [column for column in columns if column == "time" or column.lower() in words]

    def _rows(self, table: str, names: Sequence[str], period: Period, kinds: Columns | None = None) -> str:
        """With `kinds`, a column that is computed or lacking gets its type from them."""
        listing, read, selected = self._listings[table], set(names), []
        for name in names:
            if name in listing.columns:
                selected.append(f'"{name}"')
                continue
            value = listing.computed.get(name, "NULL")
            read.update(re.findall(r"\w+", value))
            selected.append(f'({value}){f"::{SQL_TYPES[kinds[name]]}" if kinds else ""} AS "{name}"')
        files = self._files(table, [name for name in listing.columns if name in read], period)
        bounds = f"time >= TIMESTAMPTZ '{period.start}' AND time < TIMESTAMPTZ '{period.end}'"
        return f"SELECT {', '.join(selected)} FROM {files} WHERE {bounds}"

    def _files(self, table: str, names: Sequence[str], period: Period) -> str:
        files = [
            file
            for file in self._listings[table].files
            if file.lowest["time"] < period.end and file.highest["time"] >= period.start
        ]
        return self._tables[table].parquet_sql(files, names)
