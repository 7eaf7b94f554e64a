"""Writes that survive a power cut."""

import os
import tempfile
import time
from pathlib import Path

_PATIENCE_SECONDS = 5


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    # Windows cannot open a folder, and NTFS journals its entries anyway.
    if os.name != "nt":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync_folder(path.parent)
    return path


def replace(draft: Path, path: Path) -> None:
    """Windows refuses while another process has either file open, as a reader or a virus scanner briefly does."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def write_text(path: Path, text: str) -> None:
    """Replaces the file whole or not at all. Only its owner can read it."""
    descriptor, draft = tempfile.mkstemp(dir=make_folder(path.parent), prefix=".draft-")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        replace(Path(draft), path)
    finally:
        Path(draft).unlink(missing_ok=True)
    sync_folder(path.parent)
