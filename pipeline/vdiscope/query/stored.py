"""The `stored` schema: each table as it is now. The public views read only this."""

import json
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict
from datetime import timedelta

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.baselines import CONDITIONS
from vdiscope.definitions.site import Site
from vdiscope.engine.upgrade import open_tables
from vdiscope.periods import EPOCH
from vdiscope.store import damage
from vdiscope.store.declaration import columns
from vdiscope.store.imports import list_imports
from vdiscope.store.samples import Samples, origin_of
from vdiscope.store.table import SQL_TYPES, Columns, Table, TableFile, sql_text

# Every file of a scan is opened, at about 0.2 ms each, to see whether the query needs it.
_FEW_FILES = 30
_RECENT = timedelta(days=8)


class Stored:
    """A view that holds a list of files is written anew only after a commit to its table."""

    def __init__(self, folder: DataFolder, site: Site) -> None:
        self._tables = open_tables(folder, site)
        self._statements = _creating(_site_queries(site))
        self._listed: dict[str, list[TableFile]] = {}

    def statements(self, only: Container[str] | None = None) -> dict[str, str]:
        """The statement that creates each view, or each one in `only`."""
        samples = self._tables.samples
        if (only is None or "samples" in only or "imports" in only) and self._changed(samples):
            self._statements |= _creating({"samples": samples.select_sql(), "imports": _imports(samples)})
        for table in self._tables.derived:
            if (only is None or table.name in only) and self._changed(table):
                self._statements |= _creating({table.name: _derived(table)})
        return {name: each for name, each in self._statements.items() if only is None or name in only}

    def derived_files(self) -> list[tuple[Table, list[TableFile]]]:
        """The files that the last `statements` named."""
        return [(table, self._listed[table.name]) for table in self._tables.derived]

    def _changed(self, table: Table) -> bool:
        if table.name not in self._listed:
            damage.quarantine(table)
        before, self._listed[table.name] = self._listed.get(table.name), table.files()
        return before is not self._listed[table.name]


def _creating(queries: Mapping[str, str]) -> dict[str, str]:
    return {name: f"CREATE OR REPLACE VIEW stored.{name} AS {query}" for name, query in queries.items()}


def _derived(table: Table) -> str:
    """A long history is a scan of its own, which DuckDB leaves out of a query on the last week."""
    files = table.files()
    cutoff = files[-1].period.start - _RECENT if files else EPOCH
    old = [file for file in files if file.period.end <= cutoff]
    if len(old) <= _FEW_FILES:
        return f"FROM {table.parquet_sql(files)}"
    recent = [file for file in files if file.period.end > cutoff]
    return (
        f"FROM {table.parquet_sql(old)} WHERE time < TIMESTAMPTZ '{cutoff}'"
        f" UNION ALL FROM {table.parquet_sql(recent)}"
    )


def _site_queries(site: Site) -> dict[str, str]:
    return {
        "baselines": _rows(
            columns(texts=["baseline", "metric", "source", *CONDITIONS], numbers="value", counts="year"),
            (
                {"baseline": name, "metric": metric, "value": value, **vars(each), **each.conditions}
                for name, each in site.baselines.items()
                for metric, value in each.figures.items()
            ),
        ),
        "rules": _rows(
            columns(
                texts="rule title kind resource metric unit scale source advice",
                numbers="raise_level critical_level clear_level",
                counts="minutes readings",
            ),
            (
                {"rule": name, **dict(rule), "readings": rule.readings, "unit": site.unit_of(rule)}
                for name, rule in site.rules.items()
            ),
        ),
        "metrics": _rows(
            columns(texts="metric unit about needs"),
            ({"metric": metric.name, **dict(metric)} for metric in site.catalog.figures.values()),
        ),
    }


def _imports(samples: Samples) -> str:
    rows = {
        each.origin: {**vars(each), **asdict(each.options), "samples": 0} for each in list_imports(samples)
    }
    for file in samples.files():
        if row := rows.get(origin_of(file)):
            row["samples"] += file.rows
            row["first_time"] = min(row.get("first_time", file.lowest["time"]), file.lowest["time"])
            row["last_time"] = max(row.get("last_time", file.highest["time"]), file.highest["time"])
    return _rows(
        columns(
            texts="origin file sha256 format run timezone host",
            times="imported_at first_time last_time",
            counts="samples bad_rows",
            numbers="users",
        ),
        rows.values(),
    )


def _rows(shape: Columns, rows: Iterable[Mapping[str, object]]) -> str:
    content = json.dumps([{name: row.get(name) for name in shape} for row in rows], default=str)
    structure = json.dumps([{name: SQL_TYPES[kind] for name, kind in shape.items()}])
    return f"SELECT unnest(from_json({sql_text(content)}, {sql_text(structure)}), recursive := true)"
