"""What each running part says of itself, for the `health` view and for `/metrics`."""

import json
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from vdiscope.config.folder import DataFolder

_SHARED = "state/servers"
_SHARED_AT = "shared_at_seconds"
_SHARE_SECONDS = 10
_STALE_SECONDS = 120


def publish(folder: DataFolder, part: str, figures: Mapping[str, float]) -> bool:
    """False if it failed. It never raises and never syncs: a full disk must not stop a part from working."""
    with suppress(OSError):
        draft = _path(folder, part).with_suffix(".draft")
        draft.write_text(json.dumps(dict(figures)), encoding="utf-8")
        draft.replace(_path(folder, part))
        return True
    return False


def withdraw(folder: DataFolder, part: str) -> None:
    with suppress(OSError):
        _path(folder, part).unlink(missing_ok=True)


def _path(folder: DataFolder, part: str) -> Path:
    return folder.state / f"status-{part}.json"


def read_status(folder: DataFolder) -> dict[str, float]:
    """The latest figures of every part. A name that ends in `_total` counts up from the part's start."""
    figures: dict[str, float] = {}
    for path in sorted(folder.state.glob("status-*.json")):
        with suppress(OSError, ValueError):
            figures |= json.loads(_read(path))
    return figures


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except PermissionError:
        # Windows refuses a reader for the moment in which the file is replaced.
        time.sleep(0.05)
        return path.read_text(encoding="utf-8")


def keep_sharing(folder: DataFolder, stop: threading.Event) -> None:
    """Copies this folder's figures to a shared store, from which the jobs of any machine note them."""
    from vdiscope.store.opening import storage_of

    while not stop.wait(_SHARE_SECONDS):
        with suppress(OSError):
            figures = read_status(folder) | {_SHARED_AT: time.time()}
            storage_of(folder).write(f"{_SHARED}/{folder.name}.json", json.dumps(figures))


def status_by_folder(folder: DataFolder) -> dict[str, dict[str, float]]:
    """The figures of this data folder, and of the others on its store whose server is running."""
    from vdiscope.store.opening import storage_of

    storage = storage_of(folder)
    found = {
        name.removesuffix(".json"): json.loads(storage.read(f"{_SHARED}/{name}"))
        for name in storage.names(_SHARED)
    }
    running = {
        name: each for name, each in found.items() if time.time() - each.pop(_SHARED_AT) < _STALE_SECONDS
    }
    return running | {folder.name: read_status(folder)}


def prometheus_text(figures: Mapping[str, float]) -> str:
    return "".join(
        f"# TYPE vdiscope_{name} {'counter' if name.endswith('_total') else 'gauge'}\nvdiscope_{name} {value}\n"
        for name, value in sorted(figures.items())
    )
