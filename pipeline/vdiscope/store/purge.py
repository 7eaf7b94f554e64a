"""Deletes the files that have left the tables at once, and not after the hour in which a snapshot may read them."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from vdiscope import supervision
from vdiscope.config.folder import DataFolder
from vdiscope.store import damage
from vdiscope.store.owner import jobs_lock
from vdiscope.store.samples import LIVE
from vdiscope.store.table import Table, stored_tables


def purge(folder: DataFolder, tables: Sequence[Table] | None = None) -> None:
    """It writes nothing, so it works on a full disk."""
    with jobs_lock(folder):
        awaited = {loss.file.path for loss in damage.losses(folder)}
        for table in tables or stored_tables(folder):
            supervision.beat()
            table.vacuum(spare=awaited)
            unused = _removed(table)
            kept = awaited | {file.path for file in table.files()}
            table.storage.delete([f"{table.key}/{path}" for path in unused - kept])
            if table.name == "samples":
                _delete_withdrawn_imports(table, {path.partition("/")[0] for path in kept})


def purge_leftovers(folder: DataFolder, before: datetime) -> None:
    """Deletes what killed processes wrote on this disk before that time, and never committed.

    The collector must have stored all that it had by then.
    """
    with jobs_lock(folder):
        awaited = {loss.file.path for loss in damage.losses(folder)}
        for table in stored_tables(folder):
            kept = awaited | {file.path for file in table.files()}
            for path in table.root.rglob("*.parquet"):
                name = path.relative_to(table.root).as_posix()
                with suppress(FileNotFoundError):
                    unused = name not in kept and not name.startswith("_delta_log/")
                    if unused and path.stat().st_mtime < before.timestamp():
                        path.unlink()


def _removed(table: Table) -> set[str]:
    """Only what a commit took out, since a file that none names may be a collector's next."""
    log = table.storage.log(table.key)
    return set(log.read(lambda delta: delta.vacuum(0, dry_run=True, enforce_retention_duration=False)) or [])


def _delete_withdrawn_imports(samples: Table, origins: set[str]) -> None:
    """An import is published under the jobs' lock, so a folder that no commit names is not about to be."""
    for origin in set(samples.storage.names(samples.key)) - origins - {LIVE, "_delta_log"}:
        key = f"{samples.key}/{origin}"
        samples.storage.delete([f"{key}/{name}" for name in samples.storage.names(key)])
        if (path := samples.root / origin).is_dir() and not any(path.iterdir()):
            path.rmdir()
