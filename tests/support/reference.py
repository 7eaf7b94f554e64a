"""Writes docs/views.md from the comments in the database: `python tests/support/reference.py`."""

import re
import tempfile
from pathlib import Path

import vdiscope
from vdiscope.config.folder import DataFolder
from vdiscope.display import number_text
from vdiscope.query.views import SQL_FOLDER, leading_comment, macros

PAGE = Path(__file__).parents[2] / "docs" / "views.md"


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(
        "| " + " | ".join(str(cell).replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def reference():
    with tempfile.TemporaryDirectory() as scratch:
        connection = vdiscope.connect(DataFolder.at(scratch).create().root)
    parts = [
        "# Views",
        "Made by `make generate` from the comments that `sql/` and the catalog give each view and column."
        " Times are UTC. GB is 2^30 bytes and KB is 1,024. Unknown is NULL, never 0.",
    ]
    in_public = "schema_name = current_schema() AND NOT internal"
    views = connection.sql(
        f"SELECT view_name, comment FROM duckdb_views() WHERE {in_public} ORDER BY 1"
    ).fetchall()
    columns = {
        name: connection.execute(
            f"SELECT column_name, data_type, comment FROM duckdb_columns() WHERE {in_public} AND table_name = ?",
            [name],
        ).fetchall()
        for name, _ in views
    }
    for name, comment in views:
        assert comment and all(column[2] for column in columns[name]), f"{name} lacks a comment"
        shown = columns[name]
        if name == "host_hours":
            shown = [column for column in shown if column not in columns["host_minutes"]]
            comment += " It has every column of `host_minutes`, and these:"
        rows = [
            (f"`{column}`", kind.replace("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"), about)
            for column, kind, about in shown
        ]
        parts += [f"## {name}", comment, table(["Column", "Type", "Meaning"], rows)]
    calls = [
        (f"`{re.search(r'MACRO (.+?[)]) AS', sql)[1]}`", leading_comment(sql)) for sql in macros().values()
    ]
    recipes = [
        (f"[{path.stem}](../sql/cookbook/{path.name})", leading_comment(path.read_text(encoding="utf-8")))
        for path in sorted(SQL_FOLDER.glob("cookbook/*.sql"))
    ]
    rules = connection.sql(
        "SELECT rule, metric, unit, scale, raise_level, critical_level, clear_level, minutes, readings, source"
        " FROM rules"
    ).fetchall()
    levels = [
        (
            f"`{rule}`",
            f"`{metric}`, over `{scale}`" if scale else f"`{metric}`" + (f" ({unit})" if unit else ""),
            *("" if level is None else number_text(level) for level in levels),
            f"{minutes} min" if minutes > 1 else f"{readings} in a row",
            source,
        )
        for rule, metric, unit, scale, *levels, minutes, readings, source in rules
    ]
    parts += ["# Macros", table(["Macro", "Gives"], calls)]
    parts += [
        "# Cookbook",
        "Run one with `vdiscope sql < sql/cookbook/NAME.sql`.",
        table(["File", "Question"], recipes),
    ]
    parts += [
        "# Built-in rules",
        table(["Rule", "Reads", "Raise", "Critical", "Clear", "For", "Source"], levels),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
