"""A child process as its supervisor sees it.

It writes lines: `ready ADDRESS`, `error MESSAGE`, `mistake MESSAGE` and `beat`. It stops cleanly when its input
closes, which also happens if the supervisor is killed, so none is left behind.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Server as Settings
from vdiscope.errors import VdiscopeError
from vdiscope.server.watchdog import Usage, Watchdog

log = logging.getLogger(__name__)

LOOK_SECONDS = 0.2
_LONGEST_PAUSE_SECONDS = 30
_SETTLED_AFTER_SECONDS = 60
# Longer than between two beats, so that a process that is well costs nothing to watch.
_MEASURED_AFTER_SECONDS = 1.5
# A process that waits for a dead disk cannot even be killed.
_KILL_SECONDS = 3
# Memory that a cycle frees is used again within it, and then handed back at once. Asking the system for it
# each time takes a tenth of the jobs' CPU time. The first is for Polars' allocator, and the others for glibc's.
_ENVIRONMENTS = {
    "jobs": {
        "_RJEM_MALLOC_CONF": "dirty_decay_ms:3000,muzzy_decay_ms:0",
        "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
        "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    }
}
# The others serve from threads and workers, whose CPU time says nothing of whether they are stuck.
_TAKE_LONG_STEPS = ("jobs", "mail")


@dataclass
class _Run:
    """One start of the process."""

    process: subprocess.Popen[bytes]
    started_at: float = field(default_factory=time.monotonic)
    # It has said that it is ready, or its output has ended.
    answered: threading.Event = field(default_factory=threading.Event)
    ready: bool = False
    error: str = ""
    hung: bool = False


class ChildProcess:
    def __init__(
        self,
        name: str,
        folder: DataFolder,
        address: str,
        settings: Settings,
        on_mistake: Callable[[str], None] = lambda text: None,
    ) -> None:
        self.name, self.address = name, address
        self.restarts = 0
        self._folder, self._settings, self._on_mistake = folder, settings, on_mistake
        self._watchdog = Watchdog(settings.hang_seconds)
        self._pause = self._looked_at = 0.0

    @property
    def pid(self) -> int:
        return self._run.process.pid

    @property
    def is_up(self) -> bool:
        return self._run.ready and not self._run.hung and self._run.process.poll() is None

    def launch(self) -> None:
        arguments = [self.name, self._folder.root, self.address, self._folder.store_url or ""]
        command = [sys.executable, "-P", "-m", "vdiscope.server.child_process", *arguments]
        process = subprocess.Popen(
            list(map(str, [*command, self._settings.stop_seconds])),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ENVIRONMENTS.get(self.name, {}),
        )
        self._run, self._looked_at = _Run(process), time.monotonic()
        self._watchdog.beat()
        threading.Thread(target=self._listen, args=[self._run], daemon=True).start()

    def look(self) -> None:
        """Kills it if it has hung. Call this every `LOOK_SECONDS`."""
        elapsed, self._looked_at = time.monotonic() - self._looked_at, time.monotonic()
        run = self._run
        if run.process.poll() is None and not run.hung and self._watchdog.has_hung(elapsed, self._usage()):
            run.hung = True
            log.error(
                "The %s process has hung for %.0f s. Ending it.", self.name, self._watchdog.silent_seconds
            )
            self._kill()

    def wait_until_ready(self, stop: threading.Event | None = None) -> None:
        while not (self._run.answered.wait(LOOK_SECONDS) or self._run.hung):
            if stop and stop.is_set():
                return
            self.look()
        if not self._run.ready:
            raise VdiscopeError(self._run.error or f"As it started, the {self.name} process {self._fate()}")

    def revive(self) -> str | None:
        """Restarts it if it has ended, with a growing pause if that keeps happening. Returns what happened."""
        lived = time.monotonic() - self._run.started_at
        if self._run.process.poll() is None or lived < self._pause:
            return None
        fate = f"The {self.name} process {self._fate()}"
        log.warning("%s Restarting it.", fate)
        self._pause = (
            0 if lived > _SETTLED_AFTER_SECONDS else min(2 * self._pause + 0.5, _LONGEST_PAUSE_SECONDS)
        )
        self.restarts += 1
        self._close_input()
        self.launch()
        return fate

    def stop(self, deadline: float = float("inf"), meanwhile: Callable[[], None] | None = None) -> bool:
        """Asks it to stop, and kills it if it hangs or is not done by `deadline`. True if it stopped cleanly."""
        self._close_input()
        while self._run.process.poll() is None and not self._run.hung:
            if time.monotonic() > deadline:
                log.error("The %s process has not stopped in time. Ending it.", self.name)
                self._kill()
                return False
            with suppress(subprocess.TimeoutExpired):
                self._run.process.wait(LOOK_SECONDS)
            (meanwhile or self.look)()
        return self._run.process.returncode == 0

    def finish(self, deadline: float, meanwhile: Callable[[], None]) -> bool:
        """As `stop`, but one that has died or hung is started once more, so that it does its last work."""
        if self._run.process.poll() is None and (
            (clean := self.stop(deadline, meanwhile)) or not self._run.hung
        ):
            return clean
        self._close_input()
        self.launch()
        return self.stop(deadline, meanwhile)

    def _listen(self, run: _Run) -> None:
        assert run.process.stdout
        with run.process.stdout as lines:
            for line in lines:
                word, _, text = line.decode(errors="replace").strip().partition(" ")
                self._watchdog.beat()
                if word == "ready":
                    # A restart takes the same port, also where the first start chose a free one.
                    self.address, run.ready = text, True
                    run.answered.set()
                elif word == "error":
                    run.error = text
                elif word == "mistake":
                    self._on_mistake(text)
        run.answered.set()

    def _fate(self) -> str:
        run = self._run
        if run.hung:
            return "hung, and was ended."
        run.answered.wait(_KILL_SECONDS)
        with suppress(subprocess.TimeoutExpired):
            run.process.wait(_KILL_SECONDS)
        return f"failed: {run.error}" if run.error else f"ended with status {run.process.returncode}."

    def _family(self) -> list[psutil.Process]:
        """On Windows, the Python of a virtual environment is only a launcher of the real one."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return [*process.children(recursive=True), process]
        return []

    def _usage(self) -> Usage:
        silent = self._watchdog.silent_seconds > _MEASURED_AFTER_SECONDS
        if silent and (self.name in _TAKE_LONG_STEPS or not self._run.ready):
            with suppress(psutil.Error):
                family = self._family()
                # macOS has no such counters.
                calls = sum(sum(each.io_counters()[:2]) for each in family if hasattr(each, "io_counters"))
                return Usage(sum(sum(each.cpu_times()[:2]) for each in family), calls)
        return Usage()

    def _kill(self) -> None:
        for process in self._family():
            with suppress(psutil.Error):
                process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._run.process.wait(_KILL_SECONDS)

    def _close_input(self) -> None:
        assert self._run.process.stdin
        self._run.process.stdin.close()
