"""Runs each part in its own process and restarts one that dies, so that no query or job can stop ingest."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from types import TracebackType

from filelock import FileLock, Timeout

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 30
# Polars' allocator then hands freed memory back sooner, which lowers a cycle's peak by about a twelfth.
_ENVIRONMENTS = {"jobs": {"_RJEM_MALLOC_CONF": "muzzy_decay_ms:0"}}


def claim(folder: DataFolder, part: str) -> AbstractContextManager[object]:
    try:
        return FileLock(folder.state / f"serve-{part}.lock").acquire(timeout=0)
    except Timeout:
        raise VdiscopeError(f"Another server is running on {folder.root}.") from None


class Part:
    """A process that says `ready ADDRESS` or `error MESSAGE`, and stops cleanly when its input closes.

    Its input also closes if the supervisor is killed, so no part is left behind.
    """

    def __init__(self, name: str, folder: DataFolder, address: str) -> None:
        self.name, self.address = name, address
        self._folder = folder
        self._process: subprocess.Popen[str] | None = None
        self._started_at = 0.0
        self._pause = 0.0

    def launch(self) -> None:
        command = [
            sys.executable,
            "-P",
            "-m",
            "vdiscope.server.child_process",
            self.name,
            str(self._folder.root),
            self.address,
        ]
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | _ENVIRONMENTS.get(self.name, {}),
        )
        self._started_at = time.monotonic()

    def wait_until_ready(self) -> None:
        assert self._process and self._process.stdout
        word, _, rest = self._process.stdout.readline().strip().partition(" ")
        if word != "ready":
            raise VdiscopeError(rest or f"The {self.name} process ended as it started.")
        # A restart takes the same port, also where the first start chose a free one.
        self.address = rest

    def revive(self) -> None:
        """Restarts it if it has died, with a growing pause if that keeps happening."""
        assert self._process
        lived = time.monotonic() - self._started_at
        if self._process.poll() is not None and lived >= self._pause:
            log.warning("The %s process ended with status %d. Restarting it.", self.name, self.stop())
            self._pause = 0 if lived > 60 else min(2 * self._pause + 0.5, _LONGEST_PAUSE_SECONDS)
            self.launch()
            try:
                self.wait_until_ready()
            except VdiscopeError as error:
                log.error("%s", error)

    def finish(self) -> int:
        """Stops it. One that is not running is started first, so that it does its last work."""
        if self._process and self._process.poll() is not None:
            self.stop()
            self.launch()
        return self.stop()

    def stop(self) -> int:
        if self._process is None:
            return 0
        if self._process.stdin and not self._process.stdin.closed:
            self._process.communicate()
        return self._process.returncode


class Server:
    """`addresses` names the parts to run, in the order in which they must stop."""

    def __init__(self, folder: DataFolder, addresses: Mapping[str, str]) -> None:
        self.parts = {name: Part(name, folder, address) for name, address in addresses.items()}
        self._folder = folder
        self._held = ExitStack()

    def __enter__(self) -> "Server":
        with ExitStack() as held:
            for name in self.parts:
                held.enter_context(claim(self._folder, name))
            with ExitStack() as started:
                for part in self.parts.values():
                    part.launch()
                    started.callback(part.stop)
                for part in self.parts.values():
                    part.wait_until_ready()
                started.pop_all()
            self._held = held.pop_all()
        return self

    def watch(self, stop: threading.Event) -> None:
        while not stop.wait(0.2):
            for part in self.parts.values():
                part.revive()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        with self._held:
            failed = [name for name, part in self.parts.items() if part.finish()]
        if failed and error is None:
            raise VdiscopeError(
                f"The {' and '.join(failed)} process did not stop cleanly. The next start catches up."
            )
