"""The supervisor's second thread: it publishes which parts are up, keeps the reserve, and posts notices.

All of that touches the disk, and a disk that does not answer must not keep a part from being restarted.
"""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from vdiscope.config import reserve
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Server as Settings
from vdiscope.server import status
from vdiscope.server.children import ChildProcess
from vdiscope.server.faults import DISK_FULL, Fault, faults
from vdiscope.server.notices import OwnNotice

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1
_END_SECONDS = 5
_RETRY_SECONDS = 10


class Monitor:
    def __init__(self, folder: DataFolder, settings: Settings) -> None:
        self._folder, self._settings = folder, settings
        self._notices: queue.SimpleQueue[OwnNotice] = queue.SimpleQueue()
        self._unposted: dict[str, OwnNotice] = {}
        self._retry_at = 0.0
        # Since the server was last ready.
        self._faults: dict[str, Fault] = {}
        self._writes_taken_at = time.monotonic()

    def note_restart(self, part: str, fate: str) -> None:
        text = f"{fate} It is being restarted, and then catches up. The server's log has more."
        self._notices.put(OwnNotice(f"restart-{part}", f"The {part} process was restarted", text))

    def note_mistake(self, mistake: str) -> None:
        text = f"The server runs on the last good files, until this is mended: {mistake}"
        self._notices.put(OwnNotice(f"mistake {mistake}", "A site file has a mistake", text))

    @contextmanager
    def running(self, parts: Mapping[str, ChildProcess]) -> Iterator[None]:
        done = threading.Event()
        thread = threading.Thread(target=self._run, args=(parts, done), daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join(_END_SECONDS)

    def _run(self, parts: Mapping[str, ChildProcess], done: threading.Event) -> None:
        began = time.time()
        published: dict[str, dict[str, float]] = {}
        while not done.is_set():
            for name, part in parts.items():
                figures: dict[str, float] = {
                    f"{name}_up": int(part.is_up),
                    f"{name}_restarts_total": part.restarts,
                }
                if name == "jobs":
                    figures["jobs_served_since_seconds"] = began
                if figures != published.get(name) and status.publish(
                    self._folder, f"{name}-process", figures
                ):
                    published[name] = figures
            try:
                reserve.replenish(self._folder)
                self._note(self._found())
                self._post()
            except Exception:
                log.exception("Could not check the server's own state.")
            done.wait(_ROUND_SECONDS)
        for name in parts:
            status.withdraw(self._folder, f"{name}-process")

    def _found(self) -> list[Fault]:
        if reserve.is_disk_full(self._folder):
            # All else that is wrong then follows from it.
            fix = (
                "Enlarge it, or lower raw_days under [retention] in vdiscope.toml, which frees room at once."
            )
            return [Fault("disk-full", f"{DISK_FULL}, so writes are refused", fix)]
        figures = status.read_status(self._folder)
        # A restart has a notice of its own.
        found = [
            each for each in faults(figures, self._settings, time.time()) if not each.key.endswith("_up")
        ]
        if not (figures.get("collector_up") and figures.get("writes_refused")):
            self._writes_taken_at = time.monotonic()
        elif time.monotonic() - self._writes_taken_at > self._settings.stale_seconds:
            # For a while it is no news: that is how agents that come back with a backlog are slowed down.
            found.append(Fault("writes", "writes are being refused", "Run `vdiscope ready` to see why."))
        return found

    def _note(self, found: list[Fault]) -> None:
        for fault in found:
            if fault.key not in self._faults:
                log.error("Not ready: %s. %s", fault.text, fault.fix)
            self._faults[fault.key] = fault
            self._notices.put(OwnNotice(fault.key, f"Not ready: {fault.text}", fault.fix, "critical"))
        if self._faults and not found:
            log.info("Ready again.")
            text = f"This is over: {'; '.join(fault.text for fault in self._faults.values())}."
            self._notices.put(OwnNotice(f"over {' '.join(sorted(self._faults))}", "Ready again", text))
            self._faults = {}

    def _post(self) -> None:
        while not self._notices.empty():
            notice = self._notices.get()
            self._unposted[notice.key] = notice
        for key, each in list(self._unposted.items()):
            if time.monotonic() < self._retry_at:
                return
            if each.post(self._folder):
                del self._unposted[key]
            else:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
