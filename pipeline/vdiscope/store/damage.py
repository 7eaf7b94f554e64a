"""Finds Parquet files that are damaged or gone, and takes them out of their table so that the rest is served.

Each leaves a note in the folder `damaged`, which names its period. What is left of the file lies beside it.
"""

import errno
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.periods import Period, now
from vdiscope.store.opening import storage_of
from vdiscope.store.table import Table, TableFile
from vdiscope.supervision import beat

log = logging.getLogger(__name__)

FOLDER = "damaged"
# Any other number is a failure of the system, such as too many open files.
_OF_THE_FILE = (None, errno.EIO, errno.EINVAL, errno.ENOENT)


@dataclass(frozen=True)
class Loss:
    table: str
    file: TableFile
    period: Period
    cause: str
    found_at: datetime

    def __str__(self) -> str:
        return (
            f"{self.table}/{self.file.path} is set aside, since {self.cause}. It held rows from "
            f"{self.period.start:%Y-%m-%d %H:%M:%S} to {self.period.end:%Y-%m-%d %H:%M:%S} UTC."
        )


def losses(folder: DataFolder) -> list[Loss]:
    found = []
    storage = storage_of(folder)
    for note in (f"{FOLDER}/{name}" for name in storage.names(FOLDER) if name.endswith(".json")):
        try:
            found.append(_notes().validate_json(storage.read(note)))
        except ValidationError:
            log.error("%s cannot be read, and is passed over.", storage.url(note))
    return found


def quarantine(table: Table) -> bool:
    """Sets aside the files that are gone, or whose size or end is wrong. True if there were any."""
    found = [_set_aside(table, file, cause) for file, cause in _outside(table, table.files()).items()]
    return any(found)


def scrub(tables: Sequence[Table]) -> Iterator[bool]:
    """Reads every file to its end, the last written first, a piece for each step. True sets one aside."""
    listed = [(table, file) for table in tables for file in table.files()]
    for table, file in sorted(listed, key=lambda each: each[1].written_at, reverse=True):
        for cause in _inside(table, file):
            beat()
            yield bool(cause) and _set_aside(table, file, cause)


def restore(table: Table) -> None:
    """Adds again each lost file of which a sound copy was put in its place."""
    for loss in losses(table.folder):
        if loss.table == table.name and not any(_inside(table, loss.file)):
            [path] = table.fetch([loss.file])
            durable.sync_file(path)
            durable.sync_folder(path.parent)
            table.commit([loss.file])
            table.storage.delete(_remains_and_note(loss.file))
            durable.sync_folder(durable.make_folder(table.storage.workspace(FOLDER)))
            log.info("%s is sound again.", table.storage.url(table.key_of(loss.file)))


def _inside(table: Table, file: TableFile) -> Iterator[str]:
    """An empty text for each piece that is read, and then what is wrong, if anything."""
    # Imported here, since it is slow to load and readers need only a glance.
    import pyarrow as pa
    import pyarrow.parquet as pq

    if cause := _outside(table, [file]).get(file):
        yield cause
        return
    if table.storage.shared:
        # The store's file is judged, and not a copy that this machine's disk may have spoilt.
        table.storage.copy_to(table.key_of(file), table.root / file.path)
    rows = 0
    try:
        with (table.root / file.path).open("rb") as opened:
            # Labels are read as dictionaries, which is several times as quick.
            footer = pq.read_metadata(opened)
            texts = [name for name in footer.schema.names if table.columns.get(name) == "string"]
            parquet = pq.ParquetFile(opened, metadata=footer, read_dictionary=texts, pre_buffer=False)
            for group in range(parquet.num_row_groups):
                rows += parquet.read_row_group(group, use_threads=False).num_rows
                yield ""
    except (pa.ArrowException, OSError, ValueError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) not in _OF_THE_FILE:
            raise
        yield f"it cannot be read ({' '.join(str(error).split())})"
    else:
        yield "" if rows == file.rows else f"it has {rows} rows and not {file.rows}"


def _outside(table: Table, files: Sequence[TableFile]) -> dict[TableFile, str]:
    by_key = {table.key_of(file): file for file in files}
    faults = table.storage.faults(table.key, {key: file.size for key, file in by_key.items()})
    return {by_key[key]: fault for key, fault in faults.items()}


def _remains_and_note(file: TableFile) -> list[str]:
    return [f"{FOLDER}/{Path(file.path).stem}.{ending}" for ending in ("parquet", "json")]


def _set_aside(table: Table, file: TableFile, cause: str) -> bool:
    """The note comes first: from then on, what was derived from the file is kept."""
    with table.lock():
        if file not in table.files():
            return False
        loss = Loss(table.name, file, file.period, cause, now())
        remains, note = _remains_and_note(file)
        table.storage.write(note, _notes().dump_json(loss, indent=1).decode())
        with suppress(FileNotFoundError):
            table.storage.move(table.key_of(file), remains)
        table.commit([], [file])
    log.error("%s", loss)
    return True


@cache
def _notes() -> TypeAdapter[Loss]:
    return TypeAdapter(Loss)
