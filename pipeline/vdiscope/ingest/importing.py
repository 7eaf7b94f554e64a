"""Puts files into a data folder, or takes them out. Each file is stored whole or not at all."""

import logging
import tempfile
from collections.abc import Callable
from pathlib import Path

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.definitions.inventory import read_inventory
from vdiscope.definitions.names import is_nameless
from vdiscope.definitions.site import load_site
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.ledger import Ledger
from vdiscope.errors import VdiscopeError
from vdiscope.ingest import staging
from vdiscope.ingest.staging import OtherFileError, Staged
from vdiscope.periods import cutoff
from vdiscope.store import imports
from vdiscope.store.imports import Import, ImportOptions
from vdiscope.store.owner import jobs_lock
from vdiscope.store.samples import Samples, origin_of
from vdiscope.store.table import TableFile

log = logging.getLogger(__name__)


def import_file(
    folder: DataFolder,
    path: Path,
    options: ImportOptions,
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[Import, str]:
    """The import, and whether it is `imported`, `replaced` or `unchanged`."""
    if not path.is_file():
        raise VdiscopeError(f"{path}: {'this is a folder' if path.is_dir() else 'there is no such file'}.")
    samples = Samples(folder)
    sha256, size = staging.file_hash(path), max(path.stat().st_size, 1)

    def earlier() -> Import | None:
        return next(iter(imports.list_imports(samples, sha256)), None)

    if (entry := earlier()) and entry.was_read_with(options):
        return entry, "unchanged"
    with tempfile.TemporaryDirectory(prefix=imports.SCRATCH_PREFIX, dir=folder.state) as scratch:
        staged = staging.stage(
            samples, path, sha256, options, Path(scratch), lambda done: progress(done / size)
        )
        with jobs_lock(folder):
            expired = cutoff(load_config(folder).retention.raw_days)
            oldest = max(expired, Ledger.load(folder).recomputable.start)
            if any(file.period.start < oldest for file in staged.files):
                raise VdiscopeError(
                    f"{path}: it has data from before {oldest:%Y-%m-%d %H:%M} UTC, where the raw retention ends. "
                    "Use `vdiscope analyze`, or another data folder."
                )
            # Asked again, since another import of it may have finished meanwhile.
            if (entry := earlier()) and entry.was_read_with(options):
                return entry, "unchanged"
            _refuse_second_localhost(path, samples, staged, entry)
            staging.publish(samples, staged)
    return staged.entry, "replaced" if entry else "imported"


def _refuse_second_localhost(path: Path, samples: Samples, staged: Staged, replaced: Import | None) -> None:
    """Two of them would be averaged as one machine."""

    def nameless(file: TableFile) -> bool:
        return is_nameless(file.lowest["host"]) or is_nameless(file.highest["host"])

    for new in filter(nameless, staged.files):
        others = {origin_of(file) for file in samples.files_in(new.period) if nameless(file)}
        if others - {replaced and replaced.origin}:
            raise VdiscopeError(
                f"{path}: its machine is called localhost, and so is one in another file of the same time. "
                "Import each with --host NAME."
            )


def undo_import(folder: DataFolder, path: Path, *, by_name: bool = True) -> Import:
    """`path` is the file itself, or with `by_name` also its name or origin in the `imports` view."""
    samples = Samples(folder)
    sha256 = staging.file_hash(path) if path.is_file() else None
    with jobs_lock(folder):
        found = imports.list_imports(samples, sha256) if sha256 else []
        if not found and by_name:
            found = [each for each in imports.list_imports(samples) if path.name in (each.file, each.origin)]
        if not found:
            raise OtherFileError(f"{path}: no such file was imported. The `imports` view lists them.")
        if len(found) > 1:
            origins = ", ".join(each.origin for each in found)
            raise VdiscopeError(f"{path}: several imports have that name. Give one of {origins}.")
        files = [file for file in samples.files() if origin_of(file) == found[0].origin]
        ledger = Ledger.load(folder)
        imports.withdraw(samples, found[0])
    frozen, thinned = ledger.frozen_before, sum(file.rows for file in files) < (found[0].rows or 0)
    if frozen and (thinned or files[0].period.start < frozen):
        edge = f"{frozen:%Y-%m-%d %H:%M}"
        log.warning(
            "%s: its figures from before %s UTC stay, since the raw retention froze them.", path, edge
        )
    return found[0]


def add_inventory(folder: DataFolder, path: Path, progress: Callable[[float], None]) -> None:
    """Merges `path` into the folder's inventory, and applies that to history."""
    with jobs_lock(folder):
        site = load_site(folder)
        merged = site.inventory.updated(read_inventory(path, site.baselines))
        if merged != site.inventory:
            Jobs(folder).redo_all()
            durable.write_text(folder.inventory_file, merged.to_csv())
    Jobs(folder).derive(progress=progress)
