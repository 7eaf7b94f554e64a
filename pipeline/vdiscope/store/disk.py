"""The store in the data folder itself."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.store.disk_log import DiskLog
from vdiscope.store.storage import size_fault

_PARQUET_END = b"PAR1"


class Disk:
    """A `Storage`."""

    shared = False

    def __init__(self, folder: DataFolder) -> None:
        self._folder = folder

    def url(self, key: str) -> str:
        return f"{self._folder.root.as_posix()}/{key}"

    def log(self, key: str) -> DiskLog:
        root = self.workspace(key)
        return DiskLog(root, self._folder.state / f"{root.name}.lock")

    def workspace(self, key: str) -> Path:
        return self._folder.root / key

    def put(self, key: str) -> None:
        # Old files that no commit names are cleaned up, and this one may have waited for a full disk.
        os.utime(self.workspace(key))

    def fetch(self, sizes: Mapping[str, int]) -> list[Path]:
        return list(map(self.workspace, sizes))

    def copy_to(self, key: str, path: Path) -> None:
        shutil.copy2(self.workspace(key), path)

    def read(self, key: str) -> bytes:
        return self.workspace(key).read_bytes()

    def write(self, key: str, text: str) -> None:
        durable.write_text(self.workspace(key), text)

    def move(self, key: str, new_key: str) -> None:
        self.workspace(key).replace(self.workspace(new_key))

    def delete(self, keys: Sequence[str]) -> None:
        for key in keys:
            self.workspace(key).unlink(missing_ok=True)

    def names(self, key: str) -> list[str]:
        folder = self.workspace(key)
        return sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []

    def faults(self, folder: str, sizes: Mapping[str, int]) -> dict[str, str]:
        return {key: fault for key, size in sizes.items() if (fault := _fault(self.workspace(key), size))}

    def lease(self, on_takeover: Callable[[], None]) -> AbstractContextManager[object]:
        return nullcontext()

    def attach(self, connection: object) -> None:
        pass


def _fault(path: Path, size: int) -> str:
    try:
        with path.open("rb", buffering=0) as opened:
            if fault := size_fault(opened.seek(0, os.SEEK_END), size):
                return fault
            opened.seek(-len(_PARQUET_END), os.SEEK_END)
            return "" if opened.read() == _PARQUET_END else "its end is overwritten"
    except FileNotFoundError:
        return size_fault(None, size)
