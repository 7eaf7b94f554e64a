"""The `vdiscope` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from vdiscope.cli import (
    agent_files,
    agents,
    demo,
    grafana,
    importing,
    people,
    reporting,
    serving,
    sql,
    studies,
)
from vdiscope.cli.wildcards import expanded
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_plainly

app = typer.Typer(
    help="Per-user cost and saturation for Citrix, Horizon and RDS estates.",
    no_args_is_help=True,
    add_completion=False,
    # Locals in a traceback could show a token.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
export = typer.Typer(help="Write files for agents, Grafana and DuckDB.", no_args_is_help=True)
for commands in (demo, importing, serving, sql, reporting, people, studies, agents, agent_files, grafana):
    commands.register(app, export)
app.add_typer(export, name="export")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        from importlib.metadata import version as version_of

        print(f"vdiscope {version_of('vdiscope')}")
        raise typer.Exit


def main() -> None:
    # A fifth of a short command's time would go to searching the libraries' objects for garbage.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    log_plainly()
    try:
        app(expanded(sys.argv[1:]) if sys.platform == "win32" else sys.argv[1:], prog_name="vdiscope")
    except (VdiscopeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
