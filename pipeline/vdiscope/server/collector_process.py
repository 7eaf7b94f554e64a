"""The collector's process: serves the write API, and moves its log into `samples`.

A log segment is dropped only after its commit. In the data folder's own store the commit records its number, so
it is stored exactly once. A shared store keeps no such number, since a copied data folder would take another's
for its own. There a crash can store a segment twice, with the same arrival, and it shows once.
"""

import logging
import threading
from collections.abc import Callable

from deltalake.exceptions import DeltaError

from vdiscope._collector import Collector, Flush
from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.config.tokens import load_tokens, note_source
from vdiscope.errors import VdiscopeError
from vdiscope.server.network import tls_files
from vdiscope.server.status import prometheus_text, publish, read_status
from vdiscope.store.samples import LIVE, Samples, table_file

log = logging.getLogger(__name__)

_WRITER = "collector"
_POLL_SECONDS = 0.2
_RETRY_SECONDS = 2
_STATUS_SECONDS = 2


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    samples, config = Samples(folder), load_config(folder)
    tls = tls_files(folder, config, address)
    tokens = load_tokens(folder)
    stored = _stored_up_to(samples)
    try:
        collector = Collector(
            listen=address,
            tokens=[tokens.write, *filter(None, [tokens.old_write])],
            wal_dir=durable.make_folder(folder.wal),
            out_dir=durable.make_folder(samples.root / LIVE),
            committed_segment=stored,
            flush_seconds=config.server.flush_seconds,
            tls=tls,
        )
    except (OSError, ValueError) as error:
        raise VdiscopeError(f"Cannot take writes on {address}: {error}") from None
    note_source(folder, "write")
    _note_status(folder, collector)
    threading.Thread(target=_keep_noting_status, args=(folder, collector, stop), daemon=True).start()
    ready(collector.address)
    while not stop.is_set():
        try:
            if flush := collector.next_flush(_POLL_SECONDS):
                _store(collector, samples, flush)
        except (OSError, DeltaError) as error:
            log.error("Cannot store samples. They are safe in the log, and will be tried again: %s", error)
            stop.wait(_RETRY_SECONDS)
    collector.stop()
    try:
        while flush := collector.next_flush(0):
            _store(collector, samples, flush)
    except (OSError, DeltaError) as error:
        raise VdiscopeError(
            f"Cannot store samples. They are safe in the log until the next start: {error}"
        ) from None


def _keep_noting_status(folder: DataFolder, collector: Collector, stop: threading.Event) -> None:
    """On a thread of its own, so that the figures still move while storing is stuck."""
    while not stop.wait(_STATUS_SECONDS):
        _note_status(folder, collector)


def _note_status(folder: DataFolder, collector: Collector) -> None:
    figures = {
        name if name.startswith("pending") else f"{name}_total": count
        for name, count in collector.counters().items()
    }
    publish(folder, "collector", figures)
    # On a full disk the published figures are old.
    collector.set_metrics(prometheus_text(read_status(folder) | figures))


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
