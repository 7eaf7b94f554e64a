"""`vdiscope forget`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, From, OutputFormat, To, data_folder
from vdiscope.cli.output import print_rows, progress_bar, terminal_text
from vdiscope.config.folder import DataFolder
from vdiscope.display import some_of
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from vdiscope.ingest.forget.erasure import Found

log = logging.getLogger(__name__)


def forget(
    user: Annotated[
        str | None, typer.Option(metavar="ACCOUNT", help=r"A person: anna, or CORP\anna.")
    ] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="A machine, as the views name it.")] = None,
    start: From = None,
    end: To = None,
    every_mention: Annotated[
        bool,
        typer.Option("--every-mention", help="Also erase samples that hold the name in other ways."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Erase without asking.")] = False,
    data: Data = None,
    output: Format = "table",
) -> None:
    """Erase a person's or a machine's data from every table and from the disk, after showing what will go."""
    from vdiscope.engine.cycle import Jobs
    from vdiscope.ingest.forget.erasure import Erasure
    from vdiscope.ingest.forget.subjects import Person, machine_called
    from vdiscope.periods import parse_period
    from vdiscope.server.collector_process import empty_the_log

    if bool(user) == bool(host and host.strip()):
        raise VdiscopeError("Name either a person with --user, or a machine with --host.")
    if not (folder := data_folder(data)).exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name one with --data.")
    jobs = Jobs(folder)
    jobs.own_ledger()
    zone = jobs.site.config.zone
    period = parse_period(start, end, zone)
    person = Person(user, period, every_mention) if user else None
    empty_the_log(folder, jobs.site.config)
    # So that the newest data has its machines' names, and shows in the list.
    jobs.derive(seconds=0)
    erasure = Erasure(
        jobs, person or machine_called(host or "", period, jobs.tables, jobs.site, every_mention)
    )
    with progress_bar("Looking") as progress:
        found = erasure.look(progress)
    _print(found, zone, output)
    for measurement, example in sorted(erasure.mentions.items()):
        text = terminal_text(f"{measurement}, as in {example[:120]}")
        log.warning("The name also stands in %s. That stays, unless you add --every-mention.", text)
    if found and not (yes or (sys.stdin.isatty() and typer.confirm("Erase this for good?", err=True))):
        log.warning("Nothing was erased. Add --yes to erase it.")
        raise typer.Exit(1)
    with progress_bar("Erasing") as progress:
        erasure.erase(progress)
    # Also if nothing was found, since an earlier run may have been cut short.
    with progress_bar("Working out figures") as progress:
        erasure.finish(progress)
    log.info("%s", "Erased." if found else terminal_text(f"The tables hold nothing of {user or host}."))
    _warn_of_damaged_files(folder)


def _print(found: Sequence[Found], zone: tzinfo, output: OutputFormat) -> None:
    if found or output != "table":
        rows = (
            [
                each.table,
                each.of,
                "erase" if each.whole_rows else "take out the name",
                each.rows,
                each.period.start.astimezone(zone),
                each.period.end.astimezone(zone),
            ]
            for each in found
        )
        print_rows(["table", "of", "action", "rows", "from", "to"], rows, output)


def _warn_of_damaged_files(folder: DataFolder) -> None:
    from vdiscope.store import damage
    from vdiscope.store.opening import storage_of

    storage = storage_of(folder)
    aside = [storage.url(f"{damage.FOLDER}/{name}") for name in storage.names(damage.FOLDER)]
    files = [each for each in aside if each.endswith(".parquet")] + list(
        map(str, folder.wal.glob("*.damaged"))
    )
    if files:
        log.warning("Damaged files cannot be searched, so delete them yourself: %s", some_of(files))
