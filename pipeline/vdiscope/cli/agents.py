"""The commands that feed a server and look after it."""

import typer

from vdiscope.cli.doctor import doctor
from vdiscope.cli.forget import forget
from vdiscope.cli.polling import poll
from vdiscope.cli.sending import probe, ship
from vdiscope.cli.upkeep import backup, token


def register(app: typer.Typer, export: typer.Typer) -> None:
    for command in (poll, ship, probe, doctor, backup, token, forget):
        app.command()(command)
