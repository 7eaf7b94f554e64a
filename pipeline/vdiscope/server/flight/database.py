"""A worker's locked DuckDB, and the views in it."""

from collections.abc import Mapping
from contextlib import suppress

import duckdb

from vdiscope.config.folder import DataFolder
from vdiscope.config.query import Query
from vdiscope.query.latest import PUBLIC, Snapshot
from vdiscope.query.narrowing.instants import Instants
from vdiscope.query.narrowing.rewriting import narrowed, with_short_lists
from vdiscope.query.narrowing.scans import Scans
from vdiscope.query.views import macros, new_database, words_reached
from vdiscope.server.flight import guard
from vdiscope.server.flight.refusal import Refusal
from vdiscope.store.opening import storage_of

# Grafana's query builder looks for tables in this schema only.
SCHEMA = "iox"


class Database:
    """Most tables change in every cycle of the jobs, so a view is made anew only for a query that reaches it."""

    def __init__(self, folder: DataFolder, limits: Query) -> None:
        self.connection = locked_database(folder, limits)
        self._macros, self._scans, self._instants = set(macros()), Scans(folder), Instants(self.connection)
        self._outdated: dict[str, str] = {}

    def update(self, changes: Snapshot) -> None:
        self._outdated |= changes.statements
        for name, listing in changes.listings.items():
            self._scans.update(name, listing)
        if PUBLIC in self._outdated:
            self._define(sorted(self._outdated, key=lambda name: name == PUBLIC))

    def relation(self, sql: str, parameters: Mapping[str, object]) -> duckdb.DuckDBPyRelation:
        """Raises a `Refusal` for anything but one statement that only reads."""
        short = with_short_lists(sql)
        statement = guard.check(self.connection, short, self._macros)
        # A mistake is reported from the query as it was sent.
        with suppress(RecursionError, duckdb.ProgrammingError):
            return self._bound(*narrowed(short, statement, self._scans, self._instants), parameters)
        guard.check(self.connection, sql, self._macros)
        return self._bound(sql, sql, parameters)

    def _bound(
        self, sql: str, naming_views: str, parameters: Mapping[str, object]
    ) -> duckdb.DuckDBPyRelation:
        if self._outdated:
            reached = words_reached(naming_views)
            self._define([name for name in self._outdated if reached is None or name in reached])
        return self.connection.sql(sql, params=parameters or None)

    def _define(self, names: list[str]) -> None:
        try:
            for name in names:
                self.connection.execute(self._outdated.pop(name))
        except duckdb.Error as error:
            raise Refusal("unavailable", f"Cannot read the tables: {error}") from None


def locked_database(folder: DataFolder, limits: Query) -> duckdb.DuckDBPyConnection:
    connection, storage = new_database(), storage_of(folder)
    storage.attach(connection)
    connection.execute("SET allowed_directories = ?", [[storage.url("tables")]])
    connection.execute(f"""
        CREATE SCHEMA {SCHEMA}; USE {SCHEMA};
        CREATE MACRO database() AS '{SCHEMA}';
        SET memory_limit = '{limits.max_memory_mb}MiB';
        SET temp_directory = '';
        SET parquet_metadata_cache = true;
        SET disabled_optimizers = 'compressed_materialization';
        SET python_enable_replacements = false;
        SET autoload_known_extensions = false;
        SET allow_persistent_secrets = false;
        SET enable_external_access = false;
        SET lock_configuration = true;
    """)
    return connection
