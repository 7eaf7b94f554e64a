"""One process at a time may derive, compact, import and delete."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from filelock import FileLock, Timeout

from vdiscope import supervision
from vdiscope.config.folder import DataFolder
from vdiscope.periods import now, to_micros
from vdiscope.store.opening import storage_of
from vdiscope.store.table import stored_tables


@contextmanager
def jobs_lock(folder: DataFolder) -> Iterator[None]:
    """Waits for its turn. It can be entered again while held."""

    def shut_out_the_last_owner() -> None:
        # It may only have stalled. Any commit that it has prepared is for the version that this one takes.
        for table in stored_tables(folder):
            table.commit([], batch=("takeover", to_micros(now())))

    with _lock_file(folder), storage_of(folder).lease(shut_out_the_last_owner):
        yield


def _lock_file(folder: DataFolder) -> AbstractContextManager[object]:
    """Waiting for an import or a rebuild is no hang."""
    lock = FileLock(folder.state / "jobs.lock", is_singleton=True)
    while True:
        supervision.beat()
        with suppress(Timeout):
            return lock.acquire(timeout=1)
