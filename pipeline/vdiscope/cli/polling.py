"""`vdiscope poll`."""

from __future__ import annotations

import logging
import signal
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from vdiscope.cli.output import progress_bar
from vdiscope.cli.sending import Ca
from vdiscope.config.folder import DataFolder
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times

if TYPE_CHECKING:
    from filelock import FileLock

    from vdiscope.clients.brokers.cursors import Poll
    from vdiscope.clients.brokers.destination import Destination
    from vdiscope.config.settings import Config

log = logging.getLogger(__name__)

_URL = "Send to this server, and not to the data folder. The token comes from VDISCOPE_WRITE_TOKEN."
_OWN_COLLECTOR = {"collector": "127.0.0.1:0"}


def poll(
    data: Data = None,
    once: Annotated[
        bool, typer.Option("--once", help="Poll once, then summarise and write a report.")
    ] = False,
    url: Annotated[str | None, typer.Option("--url", metavar="URL", help=_URL)] = None,
    ca: Ca = None,
    start: From = None,
    end: To = None,
    out: ReportFile = ANALYSIS_PAGE,
    output: Format = "table",
) -> None:
    """Read the Citrix sites and Horizon pods that vdiscope.toml names. The first poll takes in their history."""
    from vdiscope.clients.brokers.destination import server_elsewhere
    from vdiscope.config.settings import load_config
    from vdiscope.periods import parse_period

    folder = data_folder(data)
    config = load_config(folder)
    if not config.brokers:
        raise VdiscopeError(f"{folder.config_file} names no broker. Add a [brokers.NAME] table to it.")
    if ca and not url:
        raise VdiscopeError("--ca is for the server that --url names. A broker's is its ca_file.")
    if (start or end) and (url or not once):
        raise VdiscopeError(
            "--from and --to choose what the report covers, so they need --once and no --url."
        )
    period = parse_period(start, end, config.zone)
    if not url:
        folder = folder_for_real_data(data)
    if not once:
        return _keep_polling(folder, config, url, ca)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if url:
        polls = _poll_each(folder, config, server_elsewhere(url, ca, folder, threading.Event()))
    else:
        polls = _poll_into(folder, config)
        if any(each.written for each in polls):
            from vdiscope.cli.summary import summarise

            summarise(folder, output, out, period)
    if any(each.failures for each in polls):
        raise typer.Exit(1)


def _poll_each(folder: DataFolder, config: Config, destination: Destination) -> list[Poll]:
    from vdiscope.clients.brokers.poller import Poller

    polls = []
    for name, settings in config.brokers.items():
        with closing(Poller(folder, name, settings, destination, threading.Event())) as poller:
            polls.append(done := poller.poll())
        if done.written or not done.failures:
            log.info("%s: read %s.", name, counted(done.written, "row"))
    return polls


def _poll_into(folder: DataFolder, config: Config) -> list[Poll]:
    from vdiscope.clients.brokers.destination import own_folder
    from vdiscope.config.tokens import load_tokens
    from vdiscope.engine.cycle import Jobs
    from vdiscope.server.collector_process import empty_the_log
    from vdiscope.server.supervisor import Server, is_claimed

    # Made first, so that a mistake in the site's files is told before a long poll.
    jobs = Jobs(folder)
    load_tokens(folder)
    with _collector_lock(folder):
        served = is_claimed(folder, "collector")
        with Server(folder, config, {} if served else _OWN_COLLECTOR):
            polls = _poll_each(folder, config, own_folder(folder, threading.Event()))
    empty_the_log(folder, config)
    if any(each.written for each in polls):
        log.info("Working out figures and findings...")
    jobs.compact(settle=not served)
    with progress_bar("Working out figures") as progress:
        jobs.derive(progress=progress)
    jobs.tidy()
    return polls


def _keep_polling(folder: DataFolder, config: Config, url: str | None, ca: Path | None) -> None:
    from vdiscope.clients.brokers.destination import own_folder, server_elsewhere
    from vdiscope.clients.brokers.poll_process import keep_polling
    from vdiscope.config.settings import load_config
    from vdiscope.config.tokens import load_tokens
    from vdiscope.definitions.site import Watched
    from vdiscope.server.signals import stop_on_signal
    from vdiscope.server.supervisor import Server, is_claimed

    def destination(end: threading.Event) -> Destination:
        return server_elsewhere(url, ca, folder, end) if url else own_folder(folder, end)

    log_with_times("poll")
    stop, watched = stop_on_signal(), Watched(folder, load_config)
    with ExitStack() as held:
        if not url:
            load_tokens(folder)
            with _collector_lock(folder):
                if not is_claimed(folder, "collector"):
                    jobs = {} if is_claimed(folder, "jobs") else {"jobs": ""}
                    server = held.enter_context(Server(folder, config, _OWN_COLLECTOR | jobs, stop))
                    (watcher := threading.Thread(target=server.watch, daemon=True)).start()
                    held.callback(watcher.join)
                    held.callback(stop.set)
        keep_polling(folder, lambda: watched.get().brokers, destination, stop)


def _collector_lock(folder: DataFolder) -> FileLock:
    """Held while a collector runs for one poll only, so that no other poller takes it for a server's."""
    from filelock import FileLock

    return FileLock(folder.state / "poll-collector.lock")
