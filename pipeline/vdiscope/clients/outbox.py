"""Lines on their way to a server. They wait on disk, so an outage neither loses them nor holds up their source."""

import gzip
import logging
import os
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vdiscope.clients.remote import Remote
from vdiscope.config import durable
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

BATCH_CHARACTERS = 1 << 20
MOST_BYTES = 2 << 30
_SAVE_SECONDS = 1
_POLL_SECONDS = 0.2


class Outbox:
    """Several processes may share one. Whoever holds its lock sends, also what an earlier run left."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._lines: list[str] = []
        self._characters = 0
        self._saved_since_count = MOST_BYTES
        self._saving = threading.Lock()
        self._stop = threading.Event()
        for work, seconds in ((self._save_now, _SAVE_SECONDS), (self._send_all, _POLL_SECONDS)):
            threading.Thread(target=self._repeat, args=(work, seconds), daemon=True).start()

    def add(self, line: str) -> None:
        with self._saving:
            self._lines.append(line)
            self._characters += len(line)
            if self._characters >= BATCH_CHARACTERS:
                self._save()
            self._wait_for_room()

    def close(self, wait_seconds: float) -> None:
        """Raises unless the server has everything within `wait_seconds`. What it lacks stays for the next run."""
        self._save_now()
        deadline = time.monotonic() + wait_seconds
        waiting = self._batches()
        with suppress(KeyboardInterrupt):
            # Batches go in order, and later ones are another process's.
            while waiting and waiting[-1].exists() and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS / 4)
        self._stop.set()
        if any(path.exists() for path in waiting):
            raise VdiscopeError(
                f"Not everything has reached {self._remote.url}. The rest is kept in {self._remote.state}, "
                "and the next run with the same --url and --data sends it."
            )

    def _repeat(self, work: Callable[[], None], seconds: float) -> None:
        while not self._stop.wait(seconds):
            try:
                work()
            except OSError as error:
                log.error("Cannot use %s: %s", self._remote.state, error)
                self._stop.wait(10)

    def _batches(self) -> list[Path]:
        return sorted(self._remote.state.glob("*.lp.gz"))

    def _save_now(self) -> None:
        with self._saving:
            self._save()

    def _save(self) -> None:
        if self._lines:
            packed = gzip.compress("\n".join(self._lines).encode(), compresslevel=1)
            draft = self._remote.state / f"{os.getpid()}.draft"
            draft.write_bytes(packed)
            durable.sync_file(draft)
            draft.replace(draft.with_name(f"{time.time_ns():020}-{os.urandom(4).hex()}.lp.gz"))
            durable.sync_folder(draft.parent)
            self._lines, self._characters = [], 0
            self._saved_since_count += len(packed)

    def _wait_for_room(self) -> None:
        # Counting means looking at every batch, so it is done only now and then.
        if self._saved_since_count >= MOST_BYTES / 100:
            self._saved_since_count = 0
            if self._bytes() > MOST_BYTES:
                log.warning(
                    "%s is full. Nothing more is read until the server takes some.", self._remote.state
                )
            while self._bytes() > MOST_BYTES:
                time.sleep(1)

    def _bytes(self) -> int:
        size = 0
        for path in self._batches():
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    def _send_all(self) -> None:
        with suppress(Timeout), FileLock(self._remote.state / "sending.lock", timeout=0):
            for path in self._batches():
                try:
                    body = gzip.decompress(path.read_bytes())
                except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                    log.error("%s is damaged, and is set aside: %s", path, error)
                    path.replace(path.with_suffix(".damaged"))
                    continue
                if not self._remote.deliver(body, self._stop):
                    return
                path.unlink()
