"""Prints results as a table for people, or as CSV or JSON for programs."""

import csv
import json
import math
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from rich.cells import cell_len

from vdiscope.cli.options import OutputFormat
from vdiscope.display import number_text, spreadsheet_text

Row = Sequence[Any]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class _CsvRows:
    """The writer quotes a line break only if its rows end in that character, so they end in both until here."""

    def write(self, row: str) -> None:
        print(row.removesuffix("\r\n"))


def print_rows(
    columns: Sequence[str], rows: Iterable[Row], output: OutputFormat, *, exact: bool = False
) -> None:
    """With `exact`, a table shows every digit, and NULL by name."""
    if output == "csv":
        writer = csv.writer(_CsvRows())
        writer.writerow(map(spreadsheet_text, columns))
        writer.writerows([_csv_cell(cell) for cell in row] for row in rows)
    elif output == "json":
        # An object cannot hold one key twice, so a repeated column name gets its position.
        keys = [
            f"{name}_{index + 1}" if name in columns[:index] else name for index, name in enumerate(columns)
        ]
        print("[", end="")
        for index, row in enumerate(rows):
            record = json.dumps(_plain(dict(zip(keys, row, strict=True))))
            print("," * (index > 0), record, sep="\n", end="")
        print("\n]")
    else:
        _print_table(columns, list(rows), exact)


def print_records(records: Sequence[Mapping[str, Any]], output: OutputFormat) -> None:
    print_rows(list(records[0]) if records else [], (list(record.values()) for record in records), output)


def print_wrapped(text: str, prefix: str = "") -> None:
    """A paragraph whose later lines start below the end of `prefix`."""
    width = min(shutil.get_terminal_size((110, 24)).columns, 110)
    lines = textwrap.wrap(terminal_text(text), max(width - len(prefix), 20), break_on_hyphens=False)
    print(prefix + f"\n{' ' * len(prefix)}".join(lines))


def terminal_text(text: str) -> str:
    """Users' text cannot move the cursor or start a line of its own."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share that is done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(escape(terminal_text(label)), total=1)
        yield lambda share: progress.update(task, completed=share)


def _print_table(columns: Sequence[str], rows: Sequence[Row], exact: bool) -> None:
    numeric = [
        any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))
    ]
    lines = [
        [terminal_text(name) for name in columns],
        *([_table_cell(cell, exact) for cell in row] for row in rows),
    ]
    widths = [max(cell_len(line[index]) for line in lines) for index in range(len(columns))]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        pads = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (
            pad + cell if right else cell + pad for cell, pad, right in zip(line, pads, numeric, strict=True)
        )
        print("  ".join(cells).rstrip())


def _table_cell(cell: object, exact: bool) -> str:
    if cell is None:
        return "NULL" if exact else "-"
    if isinstance(cell, float):
        return f"{cell:.15g}" if exact else number_text(cell)
    if isinstance(cell, datetime):
        return f"{cell.replace(tzinfo=None)}" if exact else f"{cell:%Y-%m-%d %H:%M}"
    return terminal_text(str(_plain(cell)))


def _csv_cell(cell: object) -> object:
    plain = _plain(cell)
    if isinstance(plain, bool | list | dict):
        return json.dumps(plain)
    return spreadsheet_text(plain) if isinstance(cell, str) else plain


def _plain(cell: object) -> object:
    """What JSON can hold."""
    if isinstance(cell, float | Decimal):
        return float(cell) if math.isfinite(cell) else None
    if isinstance(cell, date):
        return cell.isoformat()
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return [_plain(value) for value in cell]
    return cell if cell is None or isinstance(cell, str | int) else str(cell)
