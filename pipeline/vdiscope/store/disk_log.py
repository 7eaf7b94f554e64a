"""A Delta log on disk. delta-rs syncs none of its files, so a power cut can leave the newest ones torn."""

import json
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError
from filelock import BaseFileLock, FileLock

from vdiscope.config import durable
from vdiscope.errors import VdiscopeError
from vdiscope.store.storage import T

log = logging.getLogger(__name__)

# Our commits state how many lines they have, since one that is cut between two lines is still JSON.
LINES = "vdiscope.lines"


class DiskLog:
    """A `Log`."""

    def __init__(self, root: Path, lock_file: Path) -> None:
        self._root, self._folder, self._lock_file = root, root / "_delta_log", lock_file
        self._delta: DeltaTable | None = None
        self._synced_version = -1

    def read(self, reading: Callable[[DeltaTable], T]) -> T | None:
        try:
            return reading(delta) if (delta := self._latest()) else None
        except (DeltaError, OSError):
            # Either a writer is cleaning up the log, which the lock waits for, or the log is torn.
            with self.lock():
                _mend(self._folder)
                self._delta, self._synced_version = None, -1
                try:
                    return reading(delta) if (delta := self._latest()) else None
                except DeltaError as error:
                    cause = str(error).partition("\n")[0]
                    raise VdiscopeError(f"{self._folder} is damaged: {cause}. Restore a backup.") from None

    def lock(self) -> BaseFileLock:
        return FileLock(self._lock_file, is_singleton=True)

    def open_to_write(self, schema: Schema, properties: Mapping[str, str]) -> DeltaTable:
        delta = self.read(lambda delta: delta)
        if delta is None:
            durable.make_folder(self._folder)
            delta = self._delta = DeltaTable.create(self._root, schema, configuration=properties)
        # Only the last commit may be unsynced, and its writer may have been killed.
        self.sync(delta)
        return delta

    def sync(self, delta: DeltaTable) -> None:
        if delta.version() != self._synced_version:
            durable.sync_file(self._commit_file(delta.version()))
            durable.sync_folder(self._folder)
            self._synced_version = delta.version()

    def checkpoint(self, delta: DeltaTable) -> None:
        """The clean-up comes first, so that the checkpoint before stays to stand in for a torn new one."""
        _sync_checkpoints(self._folder)
        delta.cleanup_metadata()
        delta.create_checkpoint()
        _sync_checkpoints(self._folder)

    def _latest(self) -> DeltaTable | None:
        if self._delta is None:
            if commit := _last_commit(self._folder):
                # delta-rs would take an empty commit, or part of one, for all of it.
                if not _is_whole(commit):
                    raise DeltaError(f"{commit.name} is not whole")
                self._delta = DeltaTable(self._root)
        elif self._commit_file(self._delta.version() + 1).exists():
            self._delta.update_incremental()
        elif not self._commit_file(self._delta.version()).exists():
            # The log was cleaned up past the version that we hold.
            self._delta = DeltaTable(self._root)
        return self._delta

    def _commit_file(self, version: int) -> Path:
        return self._folder / f"{version:020}.json"


def _last_commit(folder: Path) -> Path | None:
    # Not a glob, to which a folder that may not be read looks empty.
    try:
        names = [path.name for path in folder.iterdir()]
    except FileNotFoundError:
        return None
    commits = [name for name in names if name.removesuffix(".json").isdigit()]
    return folder / max(commits) if commits else None


def _is_whole(commit: Path) -> bool:
    try:
        actions = [json.loads(line) for line in commit.read_bytes().splitlines()]
        # The first commit has a protocol and a schema after its description, and any other has an action.
        least = 3 if int(commit.stem) == 0 else 2
        return len(actions) >= int(actions[0].get("commitInfo", {}).get(LINES, least))
    except (ValueError, IndexError, AttributeError):
        return False


def _sync_checkpoints(folder: Path) -> None:
    for path in folder.glob("*checkpoint*"):
        durable.sync_file(path)
    durable.sync_folder(folder)


def _mend(folder: Path) -> None:
    """Takes out a torn last commit and unreadable checkpoints. The caller holds the table's lock.

    Nothing rested on such a commit, since it was never synced. A checkpoint only repeats commits.
    """
    if (commit := _last_commit(folder)) and not _is_whole(commit):
        log.warning("%s is not whole, as after a power cut, and is taken back.", commit)
        commit.replace(folder / f"_damaged-commit-{commit.stem}")
    # Only a hint, and it may name a checkpoint that never reached the disk.
    (folder / "_last_checkpoint").unlink(missing_ok=True)
    for checkpoint in folder.glob("*.checkpoint.parquet"):
        if not _is_parquet(checkpoint):
            log.warning("%s cannot be read. The commits before it are read in its place.", checkpoint)
            checkpoint.replace(folder / f"_damaged-state-{checkpoint.name.partition('.')[0]}")
    durable.sync_folder(folder)


def _is_parquet(path: Path) -> bool:
    # Imported here, since it is slow to load and seldom needed.
    import pyarrow as pa
    import pyarrow.parquet as pq

    # Read first, so that a failure of the system is not taken for damage.
    content = path.read_bytes()
    try:
        pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError, ValueError):
        return False
    return True
