"""Copies a data folder while it takes writes.

The copy holds every write that was acknowledged before it began, exactly once. A log segment is dropped only
after `samples` holds it, so the log is copied first: what has left it by then is in the table. What is in both
still shows once.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from vdiscope.config import durable
from vdiscope.config.folder import LEDGER, DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.store import damage
from vdiscope.store.disk import Disk
from vdiscope.store.imports import SCRATCH_PREFIX, entry_key
from vdiscope.store.mutes import MUTES
from vdiscope.store.opening import storage_of
from vdiscope.store.owner import jobs_lock
from vdiscope.store.samples import LIVE, origin_of
from vdiscope.store.storage import Storage
from vdiscope.store.table import Table, stored_tables

_DRAFT = "unfinished"
_LOG = "_delta_log"
# A copy of the brokers' cursors could be ahead of the copy of the samples.
_PASSING_STATE = shutil.ignore_patterns(
    "*.lock", "status-*", "outbox-*", "brokers*", "reserve", ".draft-*", f"{SCRATCH_PREFIX}*"
)


def back_up(folder: DataFolder, target: Path) -> int:
    """Returns the bytes copied."""
    _check(folder, target)
    storage, draft = storage_of(folder), DataFolder.with_store(durable.make_folder(target / _DRAFT), None)
    try:
        # Data files never change, so most are copied before anything has to wait.
        for table in stored_tables(folder):
            for file in table.files():
                with suppress(FileNotFoundError):
                    _copy_once(storage, table.key_of(file), draft)
        for segment in sorted(folder.wal.glob("*.wal")):
            with suppress(FileNotFoundError):
                _copy_once(Disk(folder), f"{folder.wal.name}/{segment.name}", draft)
        # This keeps the derived tables and the ledger in step with each other.
        with jobs_lock(folder):
            for table in stored_tables(folder):
                _finish_table(table, draft)
            _copy_the_rest(folder, draft)
            for key in (LEDGER, MUTES, *(f"{damage.FOLDER}/{name}" for name in storage.names(damage.FOLDER))):
                with suppress(FileNotFoundError):
                    _copy_once(storage, key, draft)
        return _publish(draft.root, target)
    finally:
        shutil.rmtree(draft.root, ignore_errors=True)


def _check(folder: DataFolder, target: Path) -> None:
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name one with --data.")
    if target.resolve().is_relative_to(folder.root):
        raise VdiscopeError(f"{target} is inside the data folder. Name a place outside it.")
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise VdiscopeError(
            f"{target} is not an empty folder. Name a new one, so that no backup is overwritten."
        )


def _copy_once(storage: Storage, key: str, draft: DataFolder) -> None:
    if not (copy := draft.root / key).exists():
        durable.make_folder(copy.parent)
        storage.copy_to(key, copy)


def _finish_table(table: Table, draft: DataFolder) -> None:
    """Copies the table's log, and then makes the files of the copy those of its latest commit."""
    with table.lock():
        # The hint is left out, since on a shared store it may by now name a later checkpoint.
        for name in set(table.storage.names(f"{table.key}/{_LOG}")) - {"_last_checkpoint"}:
            # There a collector may also clean up, but only commits that a checkpoint in the list repeats.
            with suppress(FileNotFoundError):
                _copy_once(table.storage, f"{table.key}/{_LOG}/{name}", draft)
    copy = Table(draft, table.name, {})
    wanted = {Path(file.path) for file in copy.files()}
    for path in copy.root.rglob("*.parquet"):
        if path.parent.name != _LOG and path.relative_to(copy.root) not in wanted:
            path.unlink()
    for file in copy.files():
        _copy_once(table.storage, table.key_of(file), draft)
        if table.name == "samples" and origin_of(file) != LIVE:
            with suppress(FileNotFoundError):
                _copy_once(table.storage, entry_key(table, origin_of(file)), draft)


def _copy_the_rest(folder: DataFolder, draft: DataFolder) -> None:
    """The configuration, the tokens, and what the jobs remember."""

    def left_out(parent: str, names: list[str]) -> set[str]:
        if Path(parent) == folder.root:
            return {folder.tables.name, folder.wal.name, folder.cache.name, "lost+found"}
        return _PASSING_STATE(parent, names) if Path(parent) == folder.state else set()

    shutil.copytree(folder.root, draft.root, ignore=left_out, dirs_exist_ok=True)


def _publish(draft: Path, target: Path) -> int:
    size = 0
    for path in draft.rglob("*"):
        if path.is_dir():
            durable.sync_folder(path)
        else:
            # Only the owner may read a backup, and a copy of a read-only key could not be synced.
            path.chmod(0o600)
            durable.sync_file(path)
            size += path.stat().st_size
    for path in list(draft.iterdir()):
        path.rename(target / path.name)
    draft.rmdir()
    durable.sync_folder(target)
    return size
