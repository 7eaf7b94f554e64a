"""`vdiscope mark`."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, data_folder
from vdiscope.cli.output import print_records, terminal_text
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from vdiscope.studies.changes import Mark

log = logging.getLogger(__name__)


def mark(
    text: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="What was changed. Without it, list the changes.")
    ] = None,
    data: Data = None,
    pool: Annotated[str | None, typer.Option(metavar="NAME", help="The pool that was changed.")] = None,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="The machine that was changed.")] = None,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="When, in the site's time zone, or an age such as 2h. [default: now]"
        ),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take the change with this text out again.")] = False,
    output: Format = "table",
) -> None:
    """Record a change, such as a new image, for charts, findings and `compare --change`."""
    from vdiscope.definitions.site import load_site
    from vdiscope.engine.cycle import Jobs
    from vdiscope.ingest.importing import undo_import
    from vdiscope.ingest.marks import add_mark
    from vdiscope.periods import ALL_TIME, parse_time
    from vdiscope.query.views import connect_to
    from vdiscope.studies import changes, scope

    folder = data_folder(data)
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name one with --data.")
    site = load_site(folder)
    zone = site.config.zone
    time = parse_time(at or "now", zone).replace(microsecond=0)
    with connect_to(folder, site) as connection:
        known = changes.marks(connection, ALL_TIME)
        if text is None:
            if pool or host or at or undo:
                raise VdiscopeError('Say what was changed, as in: vdiscope mark "New image" --pool office')
            print_records([vars(each) | {"time": each.time.astimezone(zone)} for each in known], output)
            return
        # A change with a mistyped name would concern nothing.
        pool, host = pool and scope.pool_named(connection, pool), host and scope.host_named(connection, host)
        chosen = changes.Mark(time, pool, host, text)
        if undo:
            there = [e for e in known if pool in (None, e.pool) and host in (None, e.host)]
            chosen = changes.named([each for each in there if not at or each.time == time], text, zone)
            origins = _origins(connection, chosen)
    if undo:
        for origin in origins:
            undo_import(folder, Path(origin))
    else:
        add_mark(folder, time, text, pool, host)
    Jobs(folder).derive()
    where = chosen.host or (f"pool {chosen.pool}" if chosen.pool else "the whole estate")
    done = f'{"Took out" if undo else "Recorded"} "{chosen.text}" for {where}'
    log.info("%s at %s.", terminal_text(done), f"{chosen.time.astimezone(zone):%Y-%m-%d %H:%M %Z}")


def _origins(connection: DuckDBPyConnection, chosen: Mark) -> list[str]:
    found = connection.execute(
        """SELECT DISTINCT origin FROM samples JOIN imports USING (origin)
        WHERE measurement = 'vdi_change' AND time = $time AND text = $text AND imports.samples = 1
            AND (tags ->> 'pool') IS NOT DISTINCT FROM $pool AND (tags ->> 'machine') IS NOT DISTINCT FROM $host""",
        vars(chosen),
    ).fetchall()
    if not found:
        raise VdiscopeError(
            f'"{chosen.text}" cannot be taken out: it came with other data, or is past the raw retention.'
        )
    return [origin for (origin,) in found]
