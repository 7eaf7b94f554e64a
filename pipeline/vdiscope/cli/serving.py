"""`vdiscope serve` and `ready`."""

import logging
import os
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, data_folder, folder_for_real_data
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times

if TYPE_CHECKING:
    from vdiscope.config.settings import Config
    from vdiscope.server.supervisor import Server

log = logging.getLogger(__name__)

Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where to take writes. [default: 127.0.0.1:8086]")
]
QueryListen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where to take queries. [default: 127.0.0.1:8181]")
]


def serve(
    data: Data = None,
    listen: Listen = None,
    query_listen: QueryListen = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART", help="Run only this part: collector, jobs, query, mail or poll. Repeatable."
        ),
    ] = None,
) -> None:
    """Take writes from Telegraf, keep the figures and findings up to date, and answer Grafana."""
    from vdiscope.config.tokens import load_tokens
    from vdiscope.server.signals import stop_on_signal
    from vdiscope.server.status import keep_sharing
    from vdiscope.server.supervisor import Server, settings_to_serve

    log_with_times("serve")
    folder, config = settings_to_serve(folder_for_real_data(data))
    load_tokens(folder)
    addresses = part_addresses(config, listen, query_listen)
    for name in set(only or []) - addresses.keys():
        raise VdiscopeError(f'--only takes {" or ".join(addresses)}, not "{name}".')
    chosen = {name: addresses[name] for name in addresses if name in (only or addresses)}
    stop = stop_on_signal()
    with Server(folder, config, chosen, stop) as server:
        if stop.is_set():
            return
        log_addresses(folder, config, server)
        log.info("Ready.")
        if folder.store_url:
            threading.Thread(target=keep_sharing, args=(folder, stop), daemon=True).start()
        server.watch()
        log.info("Stopping, once everything is up to date.")


def ready(data: Data = None) -> None:
    """Ask the running server whether it takes writes and keeps findings up to date. If not, the status is 1."""
    from vdiscope.config.settings import Config, load_config
    from vdiscope.server.ready import why_not_ready

    folder, config = data_folder(data), Config()
    # The server runs on the last good settings, so a mistake in the file does not make it unready.
    with suppress(VdiscopeError):
        config = load_config(folder)
    if reason := why_not_ready(folder, config):
        print(f"Not ready: {reason}.")
        raise typer.Exit(1)
    print("Ready.")


def part_addresses(config: "Config", listen: str | None, query_listen: str | None) -> dict[str, str]:
    """Every part with its address, for `Server`."""
    return {
        **({"poll": ""} if config.brokers else {}),
        "collector": listen or config.server.listen,
        "query": query_listen or config.query.listen,
        "jobs": "",
        "mail": "",
    }


def log_addresses(folder: DataFolder, config: "Config", server: "Server") -> None:
    scheme = "https" if config.tls else "http"
    for name, work, variable in (
        ("collector", "writes", "VDISCOPE_WRITE_TOKEN"),
        ("query", "queries", "VDISCOPE_READ_TOKEN"),
    ):
        if part := server.parts.get(name):
            token = variable if os.environ.get(variable) else folder.tokens_file
            log.info("Taking %s on %s://%s with the token in %s", work, scheme, part.address, token)


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(serve)
    app.command()(ready)
