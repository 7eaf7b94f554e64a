"""`vdiscope export grafana`."""

import logging
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer

from vdiscope.cli.options import Data, data_folder
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)


def grafana(
    directory: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="The same as --out.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write the files.")] = None,
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="The query port as Grafana reaches it, such as https://vdiscope:8181. [default: on this machine]",
        ),
    ] = None,
    mounted_at: Annotated[
        str, typer.Option(metavar="PATH", help="Where Grafana will see DIR.")
    ] = "/etc/grafana/provisioning",
    data: Data = None,
) -> None:
    """Write Grafana's data source, dashboards and alert rules, with the levels of this site's rules."""
    # mypy knows that package by the name of its folder.
    from vdiscope.config.settings import load_config
    from vdiscope.dashboards.export import export_grafana  # type: ignore[import-not-found]
    from vdiscope.definitions.site import load_site

    target = out or directory
    if target is None or (out and directory):
        raise VdiscopeError("Name one folder to write, as in: vdiscope export grafana --out provisioning")
    folder = data_folder(data)
    if data and not folder.root.is_dir():
        raise VdiscopeError(f"There is no data folder {folder.root} to take the rules from.")
    config = load_config(folder)
    host, _, port = config.query.listen.rpartition(":")
    host = "localhost" if host in ("0.0.0.0", "[::]") else host
    url = _checked(url or f"{'https' if config.tls else 'http'}://{host}:{port}")
    export_grafana(target, url=url, mounted_at=mounted_at, rules=load_site(folder).rules)
    log.info(
        "Wrote %s, for vdiscope at %s. Mount it at %s, and give Grafana the read token as VDISCOPE_READ_TOKEN.",
        target,
        url,
        mounted_at,
    )


def _checked(url: str) -> str:
    """Grafana takes a missing port as 443 whatever the scheme, and drops a path."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port and not parts.path.strip("/"):
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise VdiscopeError(
        f'"{url}" needs a scheme, a host and a port, and no path: such as https://vdiscope:8181.'
    )


def register(app: typer.Typer, export: typer.Typer) -> None:
    export.command()(grafana)
