"""Builds the public views from the files in `sql/`.

The store and the site's files are imported where they are used, so that a connection without views starts quickly.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING

import duckdb

from vdiscope.config.folder import DataFolder

if TYPE_CHECKING:
    from vdiscope.definitions.catalog import Catalog, Metric
    from vdiscope.definitions.site import Site

log = logging.getLogger(__name__)

SQL_FOLDER = Path(str(files("vdiscope.sql")))
_COLUMN = re.compile(r'(\w+)"?,  -- (.+)$', re.MULTILINE)
# Words with which a statement can reach views, or their comments, without naming them.
_LOOKS_AROUND = re.compile(
    r"show|describe|export|database|information_schema|(duckdb|pg|pragma|sqlite)(_.*)?"
)


@dataclass(frozen=True)
class View:
    name: str
    query: str

    @property
    def comment(self) -> str:
        return leading_comment(self.query)

    @property
    def column_comments(self) -> dict[str, str]:
        return dict(_COLUMN.findall(self.query))

    @property
    def stored_columns(self) -> list[str]:
        """Its columns, if it only chooses them from the stored table of its name."""
        chosen = rf'\s*SELECT((?:\s+"?\w+"?,)+)\s+FROM stored\.{self.name}\s*'
        found = re.fullmatch(chosen, re.sub("--.*", "", self.query))
        return re.findall(r"\w+", found[1]) if found else []


def connect_to(folder: DataFolder, site: Site | None = None) -> duckdb.DuckDBPyConnection:
    return _connect(folder, view_script(folder, site))


def connect_for(folder: DataFolder, query: str) -> duckdb.DuckDBPyConnection:
    """A connection with only the views and macros that `query` names, which is quicker to make."""
    if (words := words_reached(query)) is None:
        return connect_to(folder)
    needed = words & _words_by_file().keys() or "stored" in words
    return _connect(folder, view_script(folder, only=words) if needed else "")


def words_reached(query: str) -> set[str] | None:
    """The words of `query`, and of the views and macros that it reaches. None if it may reach any."""
    words, unused = words_in(query), dict(_words_by_file())
    if any(map(_LOOKS_AROUND.fullmatch, words)):
        return None
    while named := words & unused.keys():
        words.update(*map(unused.pop, named))
    return words


def words_in(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def view_script(folder: DataFolder, site: Site | None = None, only: Container[str] | None = None) -> str:
    """Creates the views as they are now. With `only`, it creates those named, without their comments."""
    from vdiscope.definitions.site import load_site
    from vdiscope.query.stored import Stored

    site = site or load_site(folder)
    stored = Stored(folder, site).statements(only)
    return ";\n".join([*stored.values(), *public_statements(site.catalog, only)])


def new_database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    # GLOBAL, since cursors do not inherit a connection's settings.
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false; CREATE SCHEMA stored")
    return connection


def public_statements(catalog: Catalog, only: Container[str] | None = None) -> Iterator[str]:
    """Creates the macros and views in the current schema."""
    from vdiscope.model import rollup
    from vdiscope.store.table import sql_text

    extremes = rollup.extremes(catalog)
    as_hours = ["*", *(f'{value} AS "{name}"' for name, value in minutes_as_hours(catalog).items())]
    expansions = {
        f"rollup_{name}": rollup.rollup_sql(catalog, name) for name in (*catalog.figures, *extremes)
    }
    expansions["minutes_as_hours"] = ", ".join(as_hours)
    # Macros that give one value come first, since those that give a table use them.
    for name, macro in sorted(macros().items(), key=lambda entry: " AS TABLE" in entry[1]):
        if only is None or name in only:
            yield Template(macro).substitute(expansions)
    for view in views(catalog):
        if only is None or view.name in only:
            yield f"CREATE OR REPLACE VIEW {view.name} AS\n{view.query}"
        if only is None:
            yield f"COMMENT ON VIEW {view.name} IS {sql_text(view.comment)}"
            for column, comment in view.column_comments.items():
                yield f'COMMENT ON COLUMN {view.name}."{column}" IS {sql_text(comment)}'


def minutes_as_hours(catalog: Catalog) -> dict[str, str]:
    """The columns that a row of minutes lacks beside one of hours, each with its SQL."""
    from vdiscope.model.rollup import extremes

    return {
        "first_minute": "time",
        "last_minute": "time",
        "presence": "1",
        "cost_weight": "users * minutes",
        **{column: f'"{figure}"' for column, figure in extremes(catalog).items()},
    }


def macros() -> dict[str, str]:
    return {path.stem: path.read_text(encoding="utf-8") for path in sorted(SQL_FOLDER.glob("macros/*.sql"))}


def views(catalog: Catalog) -> list[View]:
    from vdiscope.model.fleet import fleet_figures
    from vdiscope.model.rollup import extremes, weight_column

    peaks = [
        catalog.figures[figure].model_copy(
            update={
                "name": name,
                "about": f"The {'highest' if name.endswith('_peak') else 'lowest'} minute of `{figure}`.",
            }
        )
        for name, figure in extremes(catalog).items()
    ]
    expansions = {
        "metrics": _columns(catalog.figures.values()),
        "fleet_metrics": "\n".join(
            f"{_columns([catalog.figures[name]])}\n{weight_column(name)},  -- The weight of `{name}`."
            for name in fleet_figures(catalog)
        ),
        "peaks": _columns(peaks),
        "session_metrics": _columns(catalog.session_metrics.values()),
    }
    return [
        View(path.stem, Template(path.read_text(encoding="utf-8")).substitute(expansions))
        for path in sorted(SQL_FOLDER.glob("*.sql"))
    ]


def leading_comment(sql: str) -> str:
    return " ".join(
        line.removeprefix("--").strip() for line in re.findall(r"\A(?:--.*\n)*", sql)[0].splitlines()
    )


def _connect(folder: DataFolder, script: str) -> duckdb.DuckDBPyConnection:
    if not folder.exists():
        log.warning("%s holds no data yet.", folder.root)
    connection = new_database()
    if script:
        from vdiscope.store.opening import storage_of

        storage_of(folder).attach(connection)
        connection.execute(script)
    return connection


@cache
def _words_by_file() -> dict[str, set[str]]:
    paths = (path for pattern in ("*.sql", "macros/*.sql") for path in SQL_FOLDER.glob(pattern))
    return {path.stem: words_in(re.sub("--.*", "", path.read_text(encoding="utf-8"))) for path in paths}


def _columns(metrics: Iterable[Metric]) -> str:
    lines = (f'"{metric.name}",  -- {metric.about} ({metric.unit})' for metric in metrics)
    return "\n".join(re.sub(r"\s*[\r\n]\s*", " ", line) for line in lines)
