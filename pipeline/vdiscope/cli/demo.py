"""`vdiscope demo`."""

from __future__ import annotations

import base64
import hashlib
import logging
import shutil
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from vdiscope.cli.options import Data, Format, ReportFile, data_folder
from vdiscope.cli.serving import Listen, QueryListen, log_addresses, part_addresses
from vdiscope.config import durable
from vdiscope.config.folder import LEDGER, DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MINUTE, floor, now

log = logging.getLogger(__name__)

# The clinical hypervisors run task workers with the write cache on disk, as this baseline did.
_BASELINE_ROW = "esx0[12],,,dell-2014-esxi-standard-disk\n"


def demo(
    data: Data = None,
    live: Annotated[bool, typer.Option("--live", help="Keep serving, and keep sending new minutes.")] = False,
    listen: Listen = None,
    query_listen: QueryListen = None,
    out: ReportFile = Path("vdiscope-demo.html"),
    output: Format = "table",
) -> None:
    """Send a simulated estate through the write API, show its figures and findings, and write a report."""
    from vdiscope.cli.summary import summarise
    from vdiscope.config.settings import load_config
    from vdiscope.config.tokens import load_tokens
    from vdiscope.engine.cycle import Jobs
    from vdiscope.server.signals import stop_on_signal
    from vdiscope.server.supervisor import Server
    from vdiscope.simulation import demo_estate

    folder = _demo_folder(data_folder(data))
    config, sent_until = load_config(folder), floor(now(), MINUTE)
    estate = demo_estate(sent_until)
    durable.write_text(folder.inventory_file, estate.inventory_csv() + _BASELINE_ROW)
    load_tokens(folder)
    log.info("Sending a week of a simulated hospital through the write API...")
    with Server(folder, config, {"collector": "127.0.0.1:0"}) as server:
        _send(folder, server.parts["collector"].address, estate.lines())
    log.info("Working out figures and findings...")
    jobs = Jobs(folder)
    jobs.compact(settle=True)
    jobs.derive()
    summarise(folder, output, out)
    command = "vdiscope" if shutil.which("vdiscope") else sys.argv[0]
    log.info('Try: %s sql --data "%s" "SELECT summary FROM incidents"', command, data or folder.root.name)
    if live:
        stop = stop_on_signal()
        with Server(folder, config, part_addresses(config, listen, query_listen), stop) as server:
            address = server.parts["collector"].address
            log_addresses(folder, config, server)
            log.info("Feeding it each minute. Ctrl-C ends it.")
            watcher = threading.Thread(target=server.watch, daemon=True)
            watcher.start()
            while not stop.wait(5):
                _send(folder, address, estate.lines(sent_until, sent_until := floor(now(), MINUTE)))
            watcher.join()


def _demo_folder(folder: DataFolder) -> DataFolder:
    """Only an earlier demo is ever cleared."""
    from vdiscope.server.supervisor import claim

    if folder.store_url:
        raise VdiscopeError(
            f"Simulated data must not join {folder.store_url}. Name a new folder with --data."
        )
    if folder.demo_marker.exists():
        with claim(folder, "collector"):
            for part in (folder.tables, folder.wal):
                shutil.rmtree(part, ignore_errors=True)
            (folder.root / LEDGER).unlink(missing_ok=True)
    elif (
        any(folder.tables.glob("*/_delta_log")) or any(folder.wal.glob("*")) or folder.inventory_file.exists()
    ):
        raise VdiscopeError(
            f"{folder.root} is in use, and simulated data must not join it. Name a new folder with --data."
        )
    durable.write_text(folder.demo_marker, "This folder holds the simulated estate of `vdiscope demo`.\n")
    return folder.create()


def _send(folder: DataFolder, address: str, bodies: Iterable[bytes]) -> None:
    import urllib3

    from vdiscope.config.settings import load_config
    from vdiscope.config.tokens import load_tokens
    from vdiscope.server.ready import own_address

    tls = load_config(folder).tls
    # The certificate names the server as others see it, so it is checked by its fingerprint.
    trust: dict[str, Any] = (
        {"cert_reqs": "CERT_NONE", "assert_fingerprint": _fingerprint(folder.root / tls.certificate)}
        if tls
        else {}
    )
    url = f"{'https' if tls else 'http'}://{own_address(address)}/api/v2/write?bucket=demo"
    headers = {"Authorization": f"Token {load_tokens(folder).write}"}
    busy = urllib3.Retry(
        total=60, backoff_factor=0.1, backoff_max=1, status_forcelist=[503], allowed_methods=None
    )
    with urllib3.PoolManager(retries=busy, headers=headers, **trust) as http:
        for body in bodies:
            reply = http.request("POST", url, body=body)
            if reply.status != 204:
                raise VdiscopeError(f"The collector answered {reply.status}: {reply.data.decode()}")


def _fingerprint(chain: Path) -> str:
    first = (
        chain.read_text(encoding="utf-8").partition("-----BEGIN CERTIFICATE-----")[2].partition("-----END")[0]
    )
    return hashlib.sha256(base64.b64decode(first)).hexdigest()


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(demo)
