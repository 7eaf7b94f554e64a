"""`export telegraf`, `export perfmon` and `export helpers`."""

import logging
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from vdiscope.cli.options import Data, data_folder
from vdiscope.errors import VdiscopeError

if TYPE_CHECKING:
    from vdiscope.definitions.inventory import Role

log = logging.getLogger(__name__)

AGENT_FOLDER = r"C:\Program Files\vdiscope-agent"

RoleName = Annotated[
    str,
    typer.Option("--role", metavar="ROLE", help="A role of the inventory. esxi is the vSphere poller."),
]
OutFile = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="Write this file. Windows PowerShell's > would save UTF-16."),
]
_CA = "A PEM file on the agent's machine, if its system does not trust the certificate of"


def register(app: typer.Typer, export: typer.Typer) -> None:
    for command in (telegraf, perfmon, helpers):
        export.command()(command)


def telegraf(
    role: RoleName,
    url: Annotated[
        list[str],
        typer.Option(
            "--url",
            metavar="URL",
            help="The server's write port, as agents reach it. Repeat it to fail over.",
        ),
    ],
    tls_ca: Annotated[str | None, typer.Option(metavar="FILE", help=f"{_CA} the server.")] = None,
    vcenter_ca: Annotated[str | None, typer.Option(metavar="FILE", help=f"{_CA} vCenter.")] = None,
    citrix: Annotated[bool, typer.Option(help="Read the ICA round trip from WMI.")] = True,
    appv: Annotated[bool, typer.Option(help="Read the App-V client's event logs, which must exist.")] = False,
    folder: Annotated[
        str, typer.Option(metavar="DIR", help="Where the agent is installed on Windows.")
    ] = AGENT_FOLDER,
    data: Data = None,
    out: OutFile = None,
) -> None:
    """Print the Telegraf configuration for a role."""
    from vdiscope.clients.telegraf import AgentOptions, telegraf_config
    from vdiscope.definitions.catalog import load_catalog
    from vdiscope.definitions.events import load_events

    site = data_folder(data)
    options = AgentOptions(_role(role), url, folder, tls_ca, vcenter_ca, citrix, appv)
    _print_or_write(telegraf_config(load_catalog(site), load_events(site), options), out)


def perfmon(role: RoleName, data: Data = None, out: OutFile = None) -> None:
    """Print a role's counter list for logman, to record without an agent."""
    from vdiscope.clients.perfmon import logman_list
    from vdiscope.definitions.catalog import load_catalog

    _print_or_write(logman_list(load_catalog(data_folder(data)), _role(role)), out)


def helpers(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("helpers"),
) -> None:
    """Write the PowerShell helpers for session hosts and desktops."""
    from vdiscope.clients.counters import AGENT_FILES

    out.mkdir(parents=True, exist_ok=True)
    for script in sorted((AGENT_FILES / "helpers").glob("*.ps*1")):
        print(shutil.copyfile(script, out / script.name))


def _print_or_write(text: str, out: Path | None) -> None:
    if out is None:
        print(text, end="")
    else:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
        log.info("Wrote %s.", out)


def _role(name: str) -> "Role":
    from vdiscope.definitions.inventory import Role

    roles: dict[str, Role] = {role: role for role in get_args(Role)}
    if name.lower() not in roles:
        raise VdiscopeError(f'"{name}" is not a role. Use one of {", ".join(roles)}.')
    return roles[name.lower()]
