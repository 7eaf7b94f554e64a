"""Where the tables are kept: in the data folder, or in a bucket that several data folders share.

A key is a path below the store's root, such as `tables/samples/live/NAME.parquet`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

from deltalake import DeltaTable, Schema

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")


class Log(Protocol):
    """A table's Delta log."""

    def read(self, reading: Callable[[DeltaTable], T]) -> T | None:
        """What `reading` makes of the latest commit. None while there is no table."""

    def lock(self) -> AbstractContextManager[object]:
        """Held by whoever changes the log from this data folder."""

    def open_to_write(self, schema: Schema, properties: Mapping[str, str]) -> DeltaTable:
        """The very latest commit, of a table that is made if need be."""

    def sync(self, delta: DeltaTable) -> None:
        """Returns once that commit would survive a power cut."""

    def checkpoint(self, delta: DeltaTable) -> None: ...


class Storage(Protocol):
    shared: bool

    def url(self, key: str) -> str:
        """How DuckDB and people name it."""

    def log(self, key: str) -> Log:
        """That of the table at `key`."""

    def workspace(self, key: str) -> Path:
        """The place on this machine where a Parquet file is written before `put`."""

    def put(self, key: str) -> None:
        """Stores the synced file at `workspace(key)`."""

    def fetch(self, sizes: Mapping[str, int]) -> list[Path]:
        """The Parquet files with these keys and sizes, on this machine."""

    def copy_to(self, key: str, path: Path) -> None: ...

    def read(self, key: str) -> bytes:
        """Raises FileNotFoundError if there is none."""

    def write(self, key: str, text: str) -> None:
        """Whole or not at all, and durably."""

    def move(self, key: str, new_key: str) -> None: ...

    def delete(self, keys: Sequence[str]) -> None: ...

    def names(self, key: str) -> list[str]:
        """Of the files and folders directly in the folder `key`, in order."""

    def faults(self, folder: str, sizes: Mapping[str, int]) -> dict[str, str]:
        """What is wrong with any of these Parquet files in `folder`, as far as shows without reading them."""

    def lease(self, on_takeover: Callable[[], None]) -> AbstractContextManager[object]:
        """Keeps out other data folders. `on_takeover` is called if the last turn was never given up."""

    def attach(self, connection: "DuckDBPyConnection") -> None:
        """Lets DuckDB read the `url` of a Parquet file."""


def size_fault(size: int | None, expected: int) -> str:
    if size is None:
        return "it is gone"
    return "" if size == expected else f"it has {size} bytes and not {expected}"
