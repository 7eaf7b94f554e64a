"""`vdiscope import`, `analyze` and `rebuild`."""

from __future__ import annotations

import logging
import shutil
import tempfile
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from vdiscope.cli.options import (
    ANALYSIS_PAGE,
    Data,
    Format,
    From,
    ReportFile,
    To,
    data_folder,
    folder_for_real_data,
)
from vdiscope.cli.output import print_records, progress_bar, terminal_text
from vdiscope.config.folder import DataFolder
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from vdiscope.engine.derive import Runner
    from vdiscope.ingest.gathering import Input
    from vdiscope.store.imports import Import, ImportOptions

log = logging.getLogger(__name__)

Files = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Perfmon (.blg or text), esxtop, line protocol or benchmark files; or folders, zip or tar.gz of them.",
    ),
]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="For a file that names no zone: Europe/Berlin, UTC or +08:00."),
]
Host = Annotated[
    str | None, typer.Option(metavar="NAME", help="The machine, if the file names none or localhost.")
]
Users = Annotated[
    float | None,
    typer.Option(metavar="N", min=0, max=1e6, help="Its users, if the file has no session counter."),
]
InventoryFile = Annotated[
    Path | None,
    typer.Option("--inventory", metavar="FILE", help="Cores, clocks, memory, pools and baselines."),
]
DateOrder = Annotated[
    Literal["mdy", "dmy"] | None, typer.Option(help="For dates that a spreadsheet rewrote.")
]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="The code page, such as windows-1251.")]


@dataclass
class _Loaded:
    """A row and a path for each file that worked."""

    rows: list[dict[str, object]] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    errors: int = 0

    def fail(self, message: str) -> None:
        log.error("Error: %s", "\n".join(map(terminal_text, message.split("\n"))))
        self.errors += 1


def import_files(
    files: Files,
    data: Data = None,
    timezone: Timezone = None,
    host: Host = None,
    users: Users = None,
    inventory: InventoryFile = None,
    run: Annotated[
        str | None, typer.Option(metavar="NAME", help="A name for the test run in the files.")
    ] = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take these files out again.")] = False,
    output: Format = "table",
) -> None:
    """Store files, and bring the figures and findings up to date."""
    from vdiscope.store.imports import ImportOptions

    options = None if undo else ImportOptions(timezone, host, users, run, date_order, encoding)
    loaded = _load(folder_for_real_data(data), files, options, inventory)
    if loaded.rows:
        print_records(loaded.rows, output)
    if loaded.errors:
        raise typer.Exit(1)


def analyze(
    files: Files,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take the inventory, rules and catalog from here.")
    ] = None,
    timezone: Timezone = None,
    host: Host = None,
    users: Users = None,
    inventory: InventoryFile = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
    start: From = None,
    end: To = None,
    out: ReportFile = ANALYSIS_PAGE,
    output: Format = "table",
) -> None:
    """Summarise files and write a report: figures, findings, and what could not be evaluated. Nothing is stored."""
    from vdiscope.cli.summary import summarise
    from vdiscope.config.settings import load_config
    from vdiscope.definitions.site import site_files
    from vdiscope.periods import parse_period
    from vdiscope.store.imports import ImportOptions

    _refuse_to_overwrite(out, files)
    with tempfile.TemporaryDirectory(prefix="vdiscope-") as scratch:
        folder, own = DataFolder.with_store(Path(scratch), None).create(), data_folder(data)
        # The demo's inventory describes no real machine.
        for path in [] if own.demo_marker.exists() else site_files(own):
            copy = folder.root / path.relative_to(own.root)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
        period = parse_period(start, end, load_config(folder).zone)
        options = ImportOptions(timezone, host, users, None, date_order, encoding)
        loaded = _load(folder, files, options, inventory, keep=False, not_searched=own)
        if loaded.rows:
            _refuse_to_overwrite(out, loaded.paths)
            summarise(folder, output, out, period)
    if loaded.errors:
        raise typer.Exit(1)


def _refuse_to_overwrite(out: Path, files: list[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in files):
        raise VdiscopeError(f"--out names {out}, which is one of the files to analyze.")


def rebuild(
    data: Data = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Share out the days on this Ray cluster.")
    ] = None,
) -> None:
    """Work out all figures and findings again, with today's catalog, rules and inventory."""
    from vdiscope.engine.cycle import Jobs

    folder = data_folder(data)
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name one with --data.")
    jobs = Jobs(folder.create())
    with _runner(ray) as runner, progress_bar("Rebuilding") as progress:
        jobs.derive(everything=True, progress=progress, runner=runner)
    jobs.compact()
    jobs.tidy()
    log.info("The figures and findings in %s are up to date.", folder.root)


def _runner(ray_address: str | None) -> AbstractContextManager[Runner | None]:
    if not ray_address:
        return nullcontext()
    try:
        from vdiscope.engine.on_ray import cluster
    except ModuleNotFoundError as error:
        raise VdiscopeError(f"--ray needs {error.name}. Install vdiscope with its `ray` extra.") from None
    return cluster(ray_address)


def _load(
    folder: DataFolder,
    files: list[Path],
    options: ImportOptions | None,
    inventory: Path | None,
    *,
    keep: bool = True,
    not_searched: DataFolder | None = None,
) -> _Loaded:
    """A file that does not work is named, and the rest go on. No options means undo."""
    from vdiscope.engine.cycle import Jobs
    from vdiscope.ingest.gathering import Refusal, gather
    from vdiscope.ingest.importing import add_inventory
    from vdiscope.store.purge import purge

    if inventory:
        with progress_bar(inventory.name) as progress:
            add_inventory(folder, inventory, progress)
    jobs = Jobs(folder)
    # Asked now, so that no file is stored by a command that then fails.
    jobs.own_ledger()
    loaded = _Loaded()
    for argument in files:
        before = (len(loaded.rows), loaded.errors)
        for file in gather(argument, (not_searched or folder).root):
            if isinstance(file, Refusal):
                loaded.fail(f"{terminal_text(file.label)}: {file.cause}")
            else:
                _load_file(folder, file, options, loaded)
        if before == (len(loaded.rows), loaded.errors):
            loaded.fail(f"{argument}: it holds no file that {'can be read' if options else 'was imported'}.")
    with progress_bar("Working out figures") as progress:
        jobs.derive(progress=progress)
    if keep:
        jobs.compact()
        jobs.tidy()
    if loaded.rows and options is None:
        # Without a server, nothing else would ever delete the files.
        purge(folder)
    return loaded


def _load_file(folder: DataFolder, file: Input, options: ImportOptions | None, loaded: _Loaded) -> None:
    from vdiscope.ingest.importing import import_file, undo_import
    from vdiscope.ingest.staging import OtherFileError

    label = terminal_text(file.label)
    try:
        with progress_bar(file.path.name) as progress:
            entry, status = (
                import_file(folder, file.path, options, progress)
                if options
                else (undo_import(folder, file.path, by_name=not file.found), "removed")
            )
    except VdiscopeError as error:
        if file.found and isinstance(error, OtherFileError):
            log.warning(
                "%s: passed over, as it %s.",
                label,
                "is of no format that vdiscope reads" if options else "was not imported",
            )
        else:
            loaded.fail(f"{label}: {str(error).removeprefix(f'{file.path}: ')}")
        return
    if status in ("imported", "replaced"):
        _tell_of_problems(label, entry)
    loaded.paths.append(file.path)
    loaded.rows.append(
        {
            "file": file.label if file.found else file.path.name,
            "status": status,
            "format": entry.format,
            "rows": entry.rows,
            "bad_rows": entry.bad_rows,
        }
    )


def _tell_of_problems(label: str, entry: Import) -> None:
    for remark in [*entry.notes, *entry.problems]:
        log.warning("%s: %s", label, terminal_text(remark))
    if entry.bad_rows:
        log.warning(
            "%s: %s could not be read in full. The rest is stored.", label, counted(entry.bad_rows, "row")
        )


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(analyze)
    app.command("import")(import_files)
    app.command()(rebuild)
