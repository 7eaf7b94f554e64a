"""The site's files as a part of the server last ran on them, so that a mistake cannot keep it from starting."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from vdiscope import supervision
from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

_Made = TypeVar("_Made")
Listing = Callable[[DataFolder], Sequence[Path]]


def config_alone(folder: DataFolder) -> list[Path]:
    return [folder.config_file] if folder.config_file.exists() else []


def load(
    folder: DataFolder, part: str, make: Callable[[DataFolder], _Made], files: Listing = config_alone
) -> _Made:
    """What `make` gives for the site's files, or else for the last that worked. Without any, it raises."""
    try:
        return load_and_keep(folder, part, make, files)
    except VdiscopeError as mistake:
        if (copy := _copy_of(folder, part)).is_dir():
            with suppress(VdiscopeError):
                made = make(folder.with_site_files_from(copy))
                report(mistake)
                return made
        raise


def load_and_keep(
    folder: DataFolder, part: str, make: Callable[[DataFolder], _Made], files: Listing
) -> _Made:
    before = _contents(folder, files)
    made = make(folder)
    # A file that was saved meanwhile may not be the one that was checked.
    if before is not None and before == _contents(folder, files):
        try:
            _keep(folder, _copy_of(folder, part), before, files)
        except OSError as error:
            log.warning("Cannot keep a copy of the site's files: %s", error)
    return made


def report(mistake: VdiscopeError) -> None:
    log.error("Running on the last good files, until this is mended: %s", mistake)
    supervision.tell("mistake", str(mistake))


def is_kept(folder: DataFolder) -> bool:
    return _copy_of(folder, "").is_dir()


def _copy_of(folder: DataFolder, part: str) -> Path:
    return folder.state / "last-good" / part


def _contents(folder: DataFolder, files: Listing) -> dict[Path, bytes] | None:
    with suppress(OSError):
        return {path.relative_to(folder.site_root): path.read_bytes() for path in files(folder)}
    return None


def _keep(folder: DataFolder, copy: Path, contents: dict[Path, bytes], files: Listing) -> None:
    if copy.is_dir() and _contents(folder.with_site_files_from(copy), files) == contents:
        return
    draft = copy.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    durable.make_folder(draft)
    for name, content in contents.items():
        durable.make_folder((draft / name).parent)
        (draft / name).write_bytes(content)
        durable.sync_file(draft / name)
        durable.sync_folder((draft / name).parent)
    if copy.is_dir():
        # Moved first, since half of a copy would pass for a site with fewer files.
        shutil.rmtree(old := copy.with_suffix(".old"), ignore_errors=True)
        shutil.rmtree(copy.rename(old))
    draft.rename(copy)
    durable.sync_folder(copy.parent)
