"""`vdiscope backup` and `token`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from vdiscope.cli.options import Data, data_folder
from vdiscope.display import number_text
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")], data: Data = None
) -> None:
    """Copy the data folder, also while the server takes writes. To restore, serve from a copy of DIR."""
    from vdiscope.store.backup import back_up

    folder = data_folder(data)
    size = back_up(folder, target.expanduser())
    log.info("Copied %s MB to %s.", number_text(size / 2**20), target)


def token(
    purpose: Annotated[Literal["write", "read"], typer.Argument(help="Agents write, and Grafana reads.")],
    data: Data = None,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Make a new one. The old write token works until --drop-old.")
    ] = False,
    drop_old: Annotated[bool, typer.Option("--drop-old", help="Stop taking the old write token.")] = False,
) -> None:
    """Print or change a token."""
    from vdiscope.config import tokens

    folder = data_folder(data)
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name the server's with --data.")
    if drop_old and purpose == "read":
        raise VdiscopeError("--drop-old is for the write token. An old read token is never kept.")
    if rotate:
        tokens.rotate(folder, purpose, keep_old=purpose == "write" and not drop_old)
    elif drop_old:
        tokens.drop_old_write_token(folder)
    if rotate or drop_old:
        log.info("This applies once `vdiscope serve` is restarted.")
    if rotate or not drop_old:
        print(tokens.token_in_force(folder, purpose))
