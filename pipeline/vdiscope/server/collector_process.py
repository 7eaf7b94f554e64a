"""The collector's process: serves the write API, and moves its log into `samples`.

A log segment is dropped only after its commit. In the data folder's own store the commit records its number, so
it is stored exactly once. A shared store keeps no such number, since a copied data folder would take another's
for its own. There a crash can store a segment twice, with the same arrival, and it shows once.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from deltalake.exceptions import DeltaError
from filelock import FileLock, Timeout

from vdiscope import supervision
from vdiscope._collector import Collector, Flush
from vdiscope.config import durable, last_good, reserve
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config, Server, load_config
from vdiscope.config.tokens import load_tokens, note_source
from vdiscope.errors import VdiscopeError
from vdiscope.server.faults import DISK_FULL, faults
from vdiscope.server.network import tls_files
from vdiscope.server.ready import note_url, withdraw_url
from vdiscope.server.status import prometheus_text, publish, read_status
from vdiscope.store.samples import LIVE, Samples, table_file

log = logging.getLogger(__name__)

_WRITER = "collector"
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2
_STATUS_SECONDS = 2
# Agents have given up by then, so a log that takes longer counts towards a hang.
_SLOWEST_WRITE_SECONDS = 10


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    samples = Samples(folder)
    collector, config = last_good.load(folder, "collector", lambda site: _start(site, samples, address))
    note_source(folder, "write")
    note_url(folder, f"{'https' if config.tls else 'http'}://{collector.address}")
    reporter = _Reporter(folder, collector, config.server)
    reporter.report()
    threading.Thread(target=reporter.keep_reporting, args=[stop], daemon=True).start()
    ready(collector.address)
    while not stop.is_set():
        if collector.log_busy_seconds() < _SLOWEST_WRITE_SECONDS:
            supervision.beat()
        try:
            if flush := collector.next_flush(_POLL_SECONDS):
                _store(collector, samples, flush)
            reporter.stored_at = time.monotonic()
        except (OSError, DeltaError) as error:
            log.error("Cannot store samples. They are safe in the log, and will be tried again: %s", error)
            stop.wait(_RETRY_SECONDS)
    collector.stop()
    withdraw_url(folder)
    _store_the_rest(collector, samples)


def empty_the_log(folder: DataFolder, config: Config) -> None:
    """Returns once `samples` holds every write that has been acknowledged so far, with or without a server."""
    segments = list(folder.wal.glob("*.wal"))
    deadline = time.monotonic() + config.server.flush_seconds + config.server.stale_seconds
    while any(path.exists() for path in segments):
        with suppress(Timeout), FileLock(folder.state / "part-collector.lock", timeout=_POLL_SECONDS):
            samples = Samples(folder)
            collector = _open(folder, samples, config, "127.0.0.1:0", [secrets.token_hex()], None)
            collector.stop()
            return _store_the_rest(collector, samples)
        if time.monotonic() > deadline:
            raise VdiscopeError(f"The server does not store the writes in {folder.wal}. Read its log.")


def _store_the_rest(collector: Collector, samples: Samples) -> None:
    try:
        while flush := collector.next_flush(0):
            supervision.beat()
            _store(collector, samples, flush)
    except (OSError, DeltaError) as error:
        raise VdiscopeError(
            f"Cannot store samples. They are safe in the log until the next start: {error}"
        ) from None


def _start(folder: DataFolder, samples: Samples, address: str) -> tuple[Collector, Config]:
    config = load_config(folder)
    tls = tls_files(folder, config, address)
    tokens = load_tokens(folder)
    taken = [tokens.write, *filter(None, [tokens.old_write])]
    return _open(folder, samples, config, address, taken, tls), config


def _open(
    folder: DataFolder,
    samples: Samples,
    config: Config,
    address: str,
    tokens: list[str],
    tls: tuple[Path, Path] | None,
) -> Collector:
    stored = _stored_up_to(samples)
    try:
        return Collector(
            listen=address,
            tokens=tokens,
            wal_dir=durable.make_folder(folder.wal),
            out_dir=durable.make_folder(samples.root / LIVE),
            committed_segment=stored,
            flush_seconds=config.server.flush_seconds,
            tls=tls,
        )
    except (OSError, ValueError) as error:
        raise VdiscopeError(f"Cannot take writes on {address}: {error}") from None


class _Reporter:
    """Keeps `/ready` and `/metrics` true. It has a thread of its own, since storing may be stuck."""

    def __init__(self, folder: DataFolder, collector: Collector, settings: Server) -> None:
        self._folder, self._collector, self._settings = folder, collector, settings
        self.stored_at = time.monotonic()

    def keep_reporting(self, stop: threading.Event) -> None:
        while not stop.wait(_STATUS_SECONDS):
            with suppress(OSError):
                self.report()

    def report(self) -> None:
        collector = self._collector
        # Refused before the last byte is gone, or writes would take the reserve as soon as it is given up.
        collector.refuse_writes(DISK_FULL if reserve.is_disk_full(self._folder) else None)
        figures: dict[str, float] = {
            name if name.startswith("pending") else f"{name}_total": count
            for name, count in collector.counters().items()
        }
        figures["writes_refused"] = int(collector.write_fault() is not None)
        figures["store_lag_seconds"] = round(time.monotonic() - self.stored_at)
        publish(self._folder, "collector", figures)
        # On a full disk the published figures are old. And while this runs, the collector is up.
        status = read_status(self._folder) | figures | {"collector_up": 1}
        collector.set_metrics(prometheus_text(status))
        collector.set_faults([each.text for each in faults(status, self._settings, time.time())])


def _stored_up_to(samples: Samples) -> int:
    """The last segment that the table is known to hold, durably."""
    if samples.storage.shared:
        return 0
    samples.sync()
    return samples.last_batch(_WRITER)


def _store(collector: Collector, samples: Samples, flush: Flush) -> None:
    # An earlier try may have failed after its commit.
    if flush.segment > _stored_up_to(samples):
        files = [table_file(LIVE, written) for written in flush.files]
        if not all((samples.root / file.path).exists() for file in files):
            raise VdiscopeError(
                "The files of a log segment are gone. A restart writes them again from the log."
            )
        samples.commit(files, batch=None if samples.storage.shared else (_WRITER, flush.segment))
    collector.release(flush.segment)
