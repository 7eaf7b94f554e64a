"""Room that the server sets aside, so that on a full disk mail still goes and old data can still be dropped.

It is given up a piece at a time, and only for those two, since whatever filled the disk would take it all.
"""

import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

from vdiscope.config.folder import DataFolder

_MOST_BYTES = 32 * 2**20
_PIECES = 8


def is_disk_full(folder: DataFolder) -> bool:
    """True unless the whole reserve fits, with as much again to work in."""
    disk = shutil.disk_usage(folder.root)
    return disk.free + _held(folder) < 2 * _size(disk.total)


def replenish(folder: DataFolder) -> None:
    size = _size(shutil.disk_usage(folder.root).total)
    if (lacking := size - _held(folder)) > 0 and not is_disk_full(folder):
        with suppress(OSError), _path(folder).open("ab") as file:
            # Zeros would take no room on a file system that compresses.
            file.write(random.randbytes(lacking))


def draw(folder: DataFolder) -> None:
    """Frees a piece, if there is no room for a small write."""
    with suppress(OSError):
        disk = shutil.disk_usage(folder.root)
        if disk.free < (piece := _size(disk.total) // _PIECES) // 2:
            os.truncate(_path(folder), max(_held(folder) - piece, 0))


def _size(disk_bytes: int) -> int:
    return min(_MOST_BYTES, disk_bytes // 8)


def _path(folder: DataFolder) -> Path:
    return folder.state / "reserve"


def _held(folder: DataFolder) -> int:
    try:
        return _path(folder).stat().st_size
    except FileNotFoundError:
        return 0
