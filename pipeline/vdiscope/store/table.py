"""A Delta table whose Parquet files we write ourselves, with commits that survive a power cut."""

import json
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from deltalake import DeltaTable, Field, Schema
from deltalake.exceptions import CommitFailedError
from deltalake.schema import PrimitiveType
from deltalake.transaction import (
    AddAction,
    CommitProperties,
    PostCommitHookProperties,
    RemoveAction,
    Transaction,
)

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MICROSECOND, Period, from_micros, now, to_micros
from vdiscope.store.disk_log import LINES
from vdiscope.store.opening import storage_of

ColumnType = Literal["timestamp", "string", "double", "long", "boolean"]
Columns = Mapping[str, ColumnType]

SQL_TYPES: Mapping[ColumnType, str] = {
    "timestamp": "TIMESTAMPTZ",
    "string": "VARCHAR",
    "double": "DOUBLE",
    "long": "BIGINT",
    "boolean": "BOOLEAN",
}
_FIELD = "STRUCT(name VARCHAR, type VARCHAR, default_value VARCHAR)"
_COMMITS_BETWEEN_CHECKPOINTS = 20
_COMMIT_ATTEMPTS = 30
# Half of the log's retention. A commit that took longer may have gone where the log was already cleaned up.
_SLOWEST_COMMIT = timedelta(minutes=5)
_NO_HOOKS = PostCommitHookProperties(False, False)
_PROPERTIES = {
    # A commit takes longer as the log grows, so the log is kept short.
    "delta.logRetentionDuration": "interval 10 minutes",
    # This is how long a snapshot stays readable.
    "delta.deletedFileRetentionDuration": "interval 1 hours",
}


@dataclass(frozen=True)
class TableFile:
    """A Parquet file. `lowest` and `highest` bound its columns, always including `time`."""

    path: str
    size: int
    rows: int
    lowest: Mapping[str, Any] = field(compare=False)
    highest: Mapping[str, Any] = field(compare=False)
    written_at: datetime = field(compare=False, default_factory=now)

    @property
    def period(self) -> Period:
        return Period(self.lowest["time"], self.highest["time"] + MICROSECOND)


class Table:
    def __init__(self, folder: DataFolder, name: str, columns: Columns) -> None:
        self.folder = folder
        self.name = name
        self.columns = columns
        self.storage = storage_of(folder)
        self.key = f"tables/{name}"
        # Where new files are written, before `commit` adds them.
        self.root = self.storage.workspace(self.key)
        self._log = self.storage.log(self.key)
        self._listed: tuple[DeltaTable | None, int, list[TableFile]] = (None, -1, [])
        self._pinned = False

    def lock(self) -> AbstractContextManager[object]:
        """Held by whoever changes the log from this data folder."""
        return self._log.lock()

    def files(self) -> list[TableFile]:
        """The files of the latest commit, oldest data first."""
        if not self._pinned:
            self._log.read(self._list)
        return self._listed[2]

    def pin(self, files: list[TableFile]) -> None:
        """Makes this a draft that starts with `files`. Its commits store files, but leave the log alone."""
        self._listed, self._pinned = (None, -1, files), True

    def files_in(self, period: Period) -> list[TableFile]:
        return [file for file in self.files() if file.period.overlaps(period)]

    def key_of(self, file: TableFile) -> str:
        return f"{self.key}/{file.path}"

    def fetch(self, files: Sequence[TableFile]) -> list[Path]:
        """`files` on this machine."""
        return self.storage.fetch({self.key_of(file): file.size for file in files})

    def last_batch(self, writer: str) -> int:
        """The batch number that `writer` committed last, or 0."""
        return self._log.read(lambda delta: delta.transaction_version(writer)) or 0

    def sync(self) -> None:
        """Puts the latest commit on disk, which a writer that was killed or failed may not have done."""
        with self.lock():
            self._log.read(self._log.sync)

    def commit(
        self,
        add: Sequence[TableFile],
        remove: Sequence[TableFile] = (),
        *,
        data_change: bool = True,
        batch: tuple[str, int] | None = None,
    ) -> None:
        """Swaps files in and out atomically and durably. Those to add are synced, and below `root`.

        `batch` is a writer's name and a number for `last_batch`, recorded in the same commit.
        """
        for file in add:
            self.storage.put(self.key_of(file))
        if self._pinned:
            self.pin(sorted({*self.files(), *add} - {*remove}, key=lambda file: file.period))
        else:
            self.record(add, remove, data_change=data_change, batch=batch)

    def record(
        self,
        add: Sequence[TableFile],
        remove: Sequence[TableFile],
        *,
        data_change: bool = True,
        batch: tuple[str, int] | None = None,
    ) -> None:
        """As `commit`, for files that are in the store already."""
        millis = to_micros(now()) // 1000
        actions: list[AddAction | RemoveAction] = [
            *(AddAction(file.path, file.size, {}, millis, data_change, _stats(file)) for file in add),
            *(RemoveAction(file.path, data_change, millis, file.size, {}) for file in remove),
        ]
        # delta-rs must not move a commit to a later version, for which our checks were not made.
        properties = CommitProperties(
            {LINES: str(1 + len(actions) + bool(batch))},
            max_commit_retries=0,
            app_transactions=[Transaction(*batch)] if batch else None,
        )
        with self.lock():
            for attempts_left in reversed(range(_COMMIT_ATTEMPTS)):
                try:
                    return self._commit_next_version(actions, remove, properties)
                except CommitFailedError:
                    if not (attempts_left and self.storage.shared):
                        raise
                    time.sleep(random.uniform(0, 0.2))

    def vacuum(self, spare: Collection[str] = ()) -> None:
        """Deletes the files that no snapshot of the last hour needs. It works on a full disk."""
        unused = self._log.read(lambda delta: delta.vacuum(dry_run=True, full=True)) or []
        data = {path for path in unused if path.endswith(".parquet")}
        self.storage.delete([f"{self.key}/{path}" for path in data.difference(spare)])
        # No commit names the note in an import's folder. It stays while that holds or awaits any data.
        in_use = {path.rpartition("/")[0] for path in (*spare, *(file.path for file in self.files()))}
        for path in set(unused) - data:
            folder = path.rpartition("/")[0]
            if folder not in in_use and len(self.storage.names(f"{self.key}/{folder}")) == 1:
                self.storage.delete([f"{self.key}/{path}"])

    def parquet_sql(self, files: Sequence[TableFile], names: Sequence[str] | None = None) -> str:
        """A DuckDB relation of `files`, after `storage.attach`. A column that an older file lacks is NULL."""
        columns = {name: self.columns[name] for name in names or self.columns}
        if not files:
            empty = (f'NULL::{SQL_TYPES[kind]} AS "{name}"' for name, kind in columns.items())
            return f"(SELECT {', '.join(empty)} LIMIT 0)"
        paths = ", ".join(sql_text(_literal_glob(self.storage.url(self.key_of(file)))) for file in files)
        fields = {
            name: {"name": name, "type": SQL_TYPES[kind], "default_value": None}
            for name, kind in columns.items()
        }
        # With the columns named, making a view opens no file, so a damaged one fails only those who read it.
        schema = f"{sql_text(json.dumps(fields))}::JSON::MAP(VARCHAR, {_FIELD})"
        return f"read_parquet([{paths}], hive_partitioning = false, schema = {schema})"

    def _commit_next_version(
        self,
        actions: list[AddAction | RemoveAction],
        remove: Sequence[TableFile],
        properties: CommitProperties,
    ) -> None:
        began = now()
        delta = self._writable()
        if remove and not set(remove) <= set(self._list(delta)):
            raise VdiscopeError(f"Another process changed the table {self.name} meanwhile. Try again.")
        version = delta.version() + 1
        delta.create_write_transaction(
            actions,
            "append",
            delta.schema(),
            commit_properties=properties,
            post_commithook_properties=_NO_HOOKS,
        )
        delta.update_incremental()
        self._log.sync(delta)
        if self.storage.shared and now() - began > _SLOWEST_COMMIT:
            self._log = self.storage.log(self.key)
            raise TimeoutError(f"A commit to the table {self.name} took too long to be sure of.")
        if version % _COMMITS_BETWEEN_CHECKPOINTS == 0:
            self._log.checkpoint(delta)

    def _list(self, delta: DeltaTable) -> list[TableFile]:
        if (delta, delta.version()) != self._listed[:2]:
            self._listed = (delta, delta.version(), sorted(_list_files(delta), key=lambda file: file.period))
        return self._listed[2]

    def _writable(self) -> DeltaTable:
        fields = [Field(name, PrimitiveType(kind)) for name, kind in self.columns.items()]
        delta = self._log.open_to_write(Schema(fields), _PROPERTIES)
        known = {field.name for field in delta.schema().fields}
        if added := [field for field in fields if field.name not in known]:
            delta.alter.add_columns(added, post_commithook_properties=_NO_HOOKS)
            self._log.sync(delta)
            return self._writable()
        return delta


def estimated_rows(
    table: Table, period: Period, rows: Callable[[TableFile], int] = attrgetter("rows")
) -> float:
    return sum(
        rows(file) * ((part.end - part.start) / (file.period.end - file.period.start))
        for file in table.files_in(period)
        for part in file.period.within([period])
    )


def stored_tables(folder: DataFolder) -> list[Table]:
    """Every table that has a log, without its columns."""
    storage = storage_of(folder)
    names = storage.names("tables")
    return [Table(folder, name, {}) for name in names if "_delta_log" in storage.names(f"tables/{name}")]


def sql_text(text: str) -> str:
    """`text` as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def _literal_glob(path: str) -> str:
    return "".join(f"[{letter}]" if letter in "*?[" else letter for letter in path)


def _stats(file: TableFile) -> str:
    stats = {"numRecords": file.rows, "minValues": file.lowest, "maxValues": file.highest}
    return json.dumps(stats, default=lambda time: time.isoformat(timespec="microseconds"))


def _list_files(delta: DeltaTable) -> list[TableFile]:
    actions = delta.get_add_actions(flatten=True)
    bounded = [name for name in ("time", "host", "arrival") if f"min.{name}" in actions.column_names]
    wanted = ["path", "size_bytes", "num_records", "modification_time"]
    wanted += [f"{side}.{name}" for side in ("min", "max") for name in bounded]
    return [
        TableFile(
            path,
            size,
            rows,
            lowest=dict(zip(bounded, bounds[: len(bounded)], strict=True)),
            highest=dict(zip(bounded, bounds[len(bounded) :], strict=True)),
            written_at=from_micros(millis * 1000),
        )
        for path, size, rows, millis, *bounds in zip(
            *(actions.column(name).to_pylist() for name in wanted), strict=True
        )
    ]
