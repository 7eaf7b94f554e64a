"""`vdiscope ship` and `probe`."""

from __future__ import annotations

import logging
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.importing import DateOrder, Encoding, Host, Timezone
from vdiscope.cli.options import Data, Format, data_folder
from vdiscope.cli.output import print_records
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times
from vdiscope.server.signals import stop_on_signal

if TYPE_CHECKING:
    from vdiscope.clients.remote import Remote
    from vdiscope.clients.ship import ReadOptions
    from vdiscope.clients.targets import Target

log = logging.getLogger(__name__)

_URL = "The server's write port. The token comes from VDISCOPE_WRITE_TOKEN."
_LAST_WAIT_SECONDS = 10
_MOST_CONCURRENCY = 500

Ca = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Trust these PEM certificates instead of the system's.")
]


def ship(
    url: Annotated[str, typer.Option("--url", metavar="URL", help=_URL)],
    watch: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Send the finished files that appear in this folder.")
    ] = None,
    every: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=86400, help="How often to look in that folder.")
    ] = 60,
    once: Annotated[bool, typer.Option("--once", help="Send what is in that folder now, and end.")] = False,
    wait: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="How long to wait for the server after the input ends. [default: no limit]",
        ),
    ] = None,
    data: Data = None,
    ca: Ca = None,
    timezone: Timezone = None,
    host: Host = None,
    date_order: DateOrder = None,
    encoding: Encoding = None,
) -> None:
    """Send `esxtop -b` from standard input, or the counter files of a folder, to a server."""
    from vdiscope.clients.outbox import Outbox
    from vdiscope.clients.remote import Remote
    from vdiscope.clients.ship import ReadOptions, WatchedFolder
    from vdiscope.ingest.site_zone import site_zone

    if watch is None and (once or sys.stdin.isatty()):
        raise VdiscopeError("Pipe `esxtop -b` into this command, or name a folder with --watch.")
    if host and not host.isprintable():
        raise VdiscopeError("--host must be a name on one line.")
    log_with_times("ship")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    remote = Remote(url, ca, data_folder(data))
    options = ReadOptions(timezone, host, date_order, encoding, site_zone(data_folder(data)))
    if watch is None:
        _ship_input(remote, options, math.inf if wait is None else wait)
    else:
        # The outbox sends what an earlier run left.
        folder, outbox = WatchedFolder(watch, remote, options), Outbox(remote)
        if once:
            folder.send_new(only_unchanged=False)
            outbox.close(math.inf)
            raise typer.Exit(bool(folder.unreadable or remote.refused_batches))
        with suppress(KeyboardInterrupt):
            while True:
                folder.send_new(only_unchanged=True)
                time.sleep(every)
    if remote.refused_batches:
        raise typer.Exit(1)


def _ship_input(remote: Remote, options: ReadOptions, wait: float) -> None:
    from vdiscope.clients.outbox import Outbox
    from vdiscope.clients.ship import ship_stream

    outbox = Outbox(remote)
    try:
        read = ship_stream(
            "standard input", lambda size: os.read(sys.stdin.fileno(), size), options, outbox.add
        )
        log.info("Read %s.", read)
    except KeyboardInterrupt:
        wait = min(wait, _LAST_WAIT_SECONDS)
    except VdiscopeError as error:
        # The rows before the fault are still to be sent, which may take long or fail.
        log.error("%s", error)
        raise typer.Exit(1) from None
    finally:
        outbox.close(wait)


def probe(
    urls: Annotated[list[str] | None, typer.Argument(metavar="[URL]...", help="Pages to time.")] = None,
    brokers: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Citrix XML brokers to time, as CSV: Farm,Broker,Port."),
    ] = None,
    command: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="A program and its arguments, to time. No shell runs it."),
    ] = None,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help=f"{_URL} Without it, nothing is stored.")
    ] = None,
    every: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0.1, max=86400, help="Repeat at this interval.")
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="End after this many rounds.")] = None,
    ramp: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=1, max=_MOST_CONCURRENCY, help="Load one target, up to N clients at once."
        ),
    ] = None,
    step: Annotated[int, typer.Option(metavar="N", min=1, help="The clients that each level adds.")] = 1,
    step_seconds: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.1, max=3600, help="How long each level lasts.")
    ] = 10,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.01, max=3600, help="When an attempt has failed.")
    ] = 30,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="Store it under this machine.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="WORD", help="Store it as this kind of timing.")] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Store it under this name.")
    ] = None,
    proxy: Annotated[str | None, typer.Option(metavar="URL", help="Reach the targets through this.")] = None,
    data: Data = None,
    ca: Ca = None,
    target_ca: Annotated[Path | None, typer.Option(metavar="FILE", help="As --ca, for the targets.")] = None,
    output: Format = "table",
) -> None:
    """Time a URL, a Citrix XML broker or a command: once, on an interval, or under a ramp of load."""
    from vdiscope.clients.outbox import Outbox
    from vdiscope.clients.probe import Probe
    from vdiscope.clients.remote import Remote
    from vdiscope.clients.targets import Web, broker_targets, command_target, url_target

    log_with_times("probe")
    web = Web(timeout, target_ca, proxy, clients=ramp or 1)
    targets = [
        *(url_target(each, web) for each in urls or []),
        *(broker_targets(brokers, web) if brokers else []),
        *([] if command is None else [command_target(command, timeout)]),
    ]
    targets = [
        replace(each, host=host or each.host, kind=kind or each.kind, name=name or each.name)
        for each in targets
    ]
    _check_targets(targets)
    if ramp and (every or count or len(targets) > 1):
        raise VdiscopeError("--ramp takes one target, and neither --every nor --count.")
    outbox = Outbox(Remote(url, ca, data_folder(data))) if url else None
    prober = Probe(outbox.add if outbox else lambda line: None, stop_on_signal())
    try:
        if ramp:
            prober.ramp(targets[0], sorted({1, *range(step, ramp, step), ramp}), step_seconds)
        else:
            prober.repeat(targets, every or 0, count or (None if every else 1))
    finally:
        if prober.tallies:
            print_records([tally.record() for tally in prober.tallies], output)
        if outbox:
            outbox.close(_LAST_WAIT_SECONDS)
    if not (ramp or every) and any(tally.failed for tally in prober.tallies):
        raise typer.Exit(1)


def _check_targets(targets: Sequence[Target]) -> None:
    if not targets:
        raise VdiscopeError("Name what to time: a URL, --brokers or --command.")
    seen = set()
    for target in targets:
        labels = (target.host, target.kind, target.name)
        if not "".join(labels).isprintable():
            raise VdiscopeError("A host, kind or name must be text on one line.")
        if labels in seen:
            raise VdiscopeError(
                f'Two targets would both be stored as "{target.name}" on {target.host}, and their times mixed. '
                "Probe each in a run of its own, with its own --name."
            )
        seen.add(labels)
