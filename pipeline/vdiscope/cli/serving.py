"""`vdiscope serve`."""

import logging
import os
import signal
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, folder_for_real_data
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times

if TYPE_CHECKING:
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
        typer.Option(metavar="PART", help="Run only this part: collector, jobs, query or mail. Repeatable."),
    ] = None,
) -> None:
    """Take writes from Telegraf, keep the figures and findings up to date, and answer Grafana."""
    from vdiscope.config.tokens import load_tokens
    from vdiscope.server.status import keep_sharing, withdraw
    from vdiscope.server.supervisor import Server

    log_with_times("serve")
    folder = folder_for_real_data(data)
    load_tokens(folder)
    addresses = part_addresses(folder, listen, query_listen)
    for name in set(only or []) - addresses.keys():
        raise VdiscopeError(f'--only takes {" or ".join(addresses)}, not "{name}".')
    if "mail" not in addresses:
        withdraw(folder, "mail")
    stop = stop_on_signal()
    with Server(
        folder, {name: addresses[name] for name in addresses if name in (only or addresses)}
    ) as server:
        log_addresses(folder, server)
        log.info("Ready.")
        if folder.store_url:
            threading.Thread(target=keep_sharing, args=(folder, stop), daemon=True).start()
        server.watch(stop)
        log.info("Stopping, once everything is up to date.")


def part_addresses(folder: DataFolder, listen: str | None, query_listen: str | None) -> dict[str, str]:
    """The parts that the folder's configuration calls for, with their addresses, for `Server`."""
    from vdiscope.config.settings import load_config

    config = load_config(folder)
    return {
        "collector": listen or config.server.listen,
        "query": query_listen or config.query.listen,
        "jobs": "",
        **({"mail": ""} if config.sends_mail else {}),
    }


def log_addresses(folder: DataFolder, server: "Server") -> None:
    from vdiscope.config.settings import load_config

    scheme = "https" if load_config(folder).tls else "http"
    for name, work, variable in (
        ("collector", "writes", "VDISCOPE_WRITE_TOKEN"),
        ("query", "queries", "VDISCOPE_READ_TOKEN"),
    ):
        if part := server.parts.get(name):
            token = variable if os.environ.get(variable) else folder.tokens_file
            log.info("Taking %s on %s://%s with the token in %s", work, scheme, part.address, token)


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(serve)
