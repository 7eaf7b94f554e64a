"""The store in a bucket. Parquet files that this machine writes or works on pass through its `cache` folder."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from deltalake import DeltaTable, Schema
from deltalake.exceptions import DeltaError, TableNotFoundError
from filelock import FileLock

from vdiscope.config import durable
from vdiscope.config.folder import FORMAT_FILE, FORMAT_VERSION, DataFolder, check_format
from vdiscope.errors import VdiscopeError
from vdiscope.store.s3.lease import Lease
from vdiscope.store.s3.objects import Objects
from vdiscope.store.storage import T, size_fault

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

log = logging.getLogger(__name__)

_CACHE_SECONDS = 600
_SWEEP_SECONDS = 60
_DOWNLOADS_AT_ONCE = 8
# A reader asks for new commits no more often than this.
_FRESH_SECONDS = 1


class Bucket:
    """A `Storage`. Making one sends no request, so a collector starts while the store is down."""

    shared = True

    def __init__(self, folder: DataFolder, url: str) -> None:
        self.folder = folder
        self.objects = Objects(url)
        self._lease = Lease(self.objects, folder.name)
        self.lease_began = 0.0
        self._next_sweep = 0.0
        self._readable = self._writable = False

    def url(self, key: str) -> str:
        return f"{self.objects.url}/{key}"

    def log(self, key: str) -> "BucketLog":
        return BucketLog(self, key)

    def workspace(self, key: str) -> Path:
        return self.folder.cache / key

    def put(self, key: str) -> None:
        # Touched first, so that a file stays in the cache for as long as it is being tried.
        os.utime(self.workspace(key))
        self.objects.upload(key, self.workspace(key))
        self._sweep()

    def fetch(self, sizes: Mapping[str, int]) -> list[Path]:
        missing = [key for key, size in sizes.items() if not _kept(self.workspace(key), size)]
        self._sweep()
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            list(pool.map(lambda key: self.copy_to(key, self.workspace(key)), missing))
        return list(map(self.workspace, sizes))

    def copy_to(self, key: str, path: Path) -> None:
        durable.make_folder(path.parent)
        self.objects.download(key, path)

    def read(self, key: str) -> bytes:
        return self.objects.get(key)[0]

    def write(self, key: str, text: str) -> None:
        self._lease.confirm()
        self.objects.put(key, text.encode())

    def move(self, key: str, new_key: str) -> None:
        self.objects.copy(key, new_key)
        self.delete([key])

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.objects.delete(key)
            self.workspace(key).unlink(missing_ok=True)

    def names(self, key: str) -> list[str]:
        return self.objects.names(key)

    def faults(self, folder: str, sizes: Mapping[str, int]) -> dict[str, str]:
        listed = self.objects.sizes(folder) if len(sizes) > 1 else {}
        # A file is called gone only after asking for it by name, since some stores list new ones late.
        doubted = {key: size for key, size in sizes.items() if listed.get(key) != size}
        return {key: fault for key, size in doubted.items() if (fault := size_fault(self._size(key), size))}

    @contextmanager
    def lease(self, on_takeover: Callable[[], None]) -> Iterator[None]:
        self.check_writable()
        with self._lease.held(on_takeover):
            self.lease_began = time.monotonic()
            yield

    def confirm_lease(self) -> None:
        self._lease.confirm()

    def attach(self, connection: "DuckDBPyConnection") -> None:
        from vdiscope.store.s3.reader import ParquetReader

        connection.register_filesystem(ParquetReader(self.objects))

    def check_readable(self) -> None:
        if not self._readable:
            try:
                check_format(self.objects.url, self.read(FORMAT_FILE).decode())
            except FileNotFoundError:
                log.warning("%s holds no data yet.", self.objects.url)
            self._readable = True

    def check_writable(self) -> None:
        """A store that ignored a condition would let two writers overwrite each other's commits."""
        if self._writable:
            return
        version = f"{FORMAT_VERSION}\n".encode()
        with suppress(FileExistsError):
            self.objects.put(FORMAT_FILE, version, IfNoneMatch="*")
        self.check_readable()
        version = self.read(FORMAT_FILE)
        for condition in ({"IfNoneMatch": "*"}, {"IfMatch": f'"{"0" * 32}"'}):
            with suppress(FileExistsError):
                self.objects.put(FORMAT_FILE, version, **condition)
                raise VdiscopeError(
                    f"{self.objects.url} ignores conditional writes, so it cannot be a store."
                )
        self._writable = True

    def _size(self, key: str) -> int | None:
        try:
            return self.objects.size(key)
        except FileNotFoundError:
            return None

    def _sweep(self) -> None:
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            for path in self.folder.cache.rglob("*.parquet*"):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _CACHE_SECONDS:
                        path.unlink()


def _kept(path: Path, size: int) -> bool:
    """Whether the cache has it. If so, it stays there for a while."""
    try:
        os.utime(path)
        return path.stat().st_size == size
    except FileNotFoundError:
        return False


class BucketLog:
    """A `Log`. A commit is a conditional write, which is whole and durable once it is answered."""

    def __init__(self, bucket: Bucket, key: str) -> None:
        self._bucket, self._key = bucket, key
        self._delta: DeltaTable | None = None
        self._options: dict[str, str] = {}
        self._asked_at = float("-inf")

    def read(self, reading: Callable[[DeltaTable], T]) -> T | None:
        if self._asked_at <= max(time.monotonic() - _FRESH_SECONDS, self._bucket.lease_began):
            self._refresh()
        with self._errors():
            return reading(self._delta) if self._delta else None

    def lock(self) -> AbstractContextManager[object]:
        name = self._key.rpartition("/")[2]
        return FileLock(self._bucket.folder.state / f"{name}.lock", is_singleton=True)

    def open_to_write(self, schema: Schema, properties: Mapping[str, str]) -> DeltaTable:
        self._bucket.check_writable()
        self._refresh()
        if self._delta is None:
            # Another process may be making it too, and then that one's stands.
            with self._errors():
                self._delta = DeltaTable.create(
                    self._bucket.url(self._key),
                    schema,
                    mode="ignore",
                    configuration=properties,
                    storage_options=self._options,
                )
        # Asked last: a takeover after this moment commits the next version itself, and so refuses ours.
        self._bucket.confirm_lease()
        return self._delta

    def sync(self, delta: DeltaTable) -> None:
        pass

    def checkpoint(self, delta: DeltaTable) -> None:
        delta.cleanup_metadata()
        delta.create_checkpoint()

    def _refresh(self) -> None:
        self._bucket.check_readable()
        asked_at, options = time.monotonic(), self._bucket.objects.delta_options()
        held, self._delta = self._delta if options == self._options else None, None
        if held:
            # It fails if the log was cleaned up past the version that we hold.
            with suppress(DeltaError):
                with self._errors((OSError,)):
                    held.update_incremental()
                self._delta = held
        if self._delta is None:
            with self._errors(), suppress(TableNotFoundError):
                self._delta = DeltaTable(self._bucket.url(self._key), storage_options=options)
        self._options, self._asked_at = options, asked_at

    @contextmanager
    def _errors(self, kinds: tuple[type[Exception], ...] = (DeltaError, OSError)) -> Iterator[None]:
        try:
            yield
        except kinds as error:
            self._delta, self._asked_at = None, float("-inf")
            raise self._bucket.objects.failure(error) from None
