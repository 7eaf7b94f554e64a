"""Polls one broker, once or on its interval."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import datetime

from filelock import FileLock, Timeout

from vdiscope.clients.brokers.citrix import Citrix
from vdiscope.clients.brokers.cursors import Poll
from vdiscope.clients.brokers.destination import Destination
from vdiscope.clients.brokers.horizon import Horizon
from vdiscope.clients.brokers.horizon_api import HorizonApi
from vdiscope.clients.brokers.odata import OData
from vdiscope.clients.brokers.rows import line, series
from vdiscope.clients.brokers.service import BrokerError, Stopped
from vdiscope.clients.lines import series_key
from vdiscope.config import durable
from vdiscope.config.brokers import Broker
from vdiscope.config.folder import DataFolder
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MINUTE, floor, now

log = logging.getLogger(__name__)

_LOCK_SECONDS = 0.5
# So that a poll that is due on the minute is never stamped with the minute before.
_INTO_THE_MINUTE_SECONDS = 1


def query_lock(folder: DataFolder, name: str) -> FileLock:
    """Whoever queries a broker holds this. Citrix Cloud takes one query at a time."""
    return FileLock(durable.make_folder(folder.state) / f"broker-{name}.lock")


class Poller:
    def __init__(
        self,
        folder: DataFolder,
        name: str,
        settings: Broker,
        destination: Destination,
        stop: threading.Event,
        clock: Callable[[], datetime] = now,
    ) -> None:
        self._folder, self._name, self._destination = folder, name, destination
        self._stop, self._clock = stop, clock
        self._reader = (
            Horizon(HorizonApi(folder, settings, stop))
            if settings.kind == "horizon"
            else Citrix(OData(folder, settings, stop))
        )
        self.service = self._reader.service
        self._told: set[str] = set()

    def poll(self) -> Poll:
        """What went wrong with the broker is in the result. It raises if nothing can be written."""
        with self._alone():
            began = time.monotonic()
            poll = Poll(self._name, self._clock(), self._destination.state / self._name, self._deliver)
            ending = []
            try:
                self._reader.read(poll)
                ending.append(line(series("vdi_poll", self._name), {"done": True}, floor(poll.start, MINUTE)))
            except BrokerError as error:
                poll.failures.append(str(error))
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                poll.failures.append(f"A row is not as its specification says: {error!r}")
            timing = series_key("vdi_timing", {"host": self._name, "kind": "poll", "name": self._name})
            result = {"ok": not poll.failures, "ms": round((time.monotonic() - began) * 1000, 1)}
            self._deliver("\n".join([*ending, line(timing, result, self._clock())]).encode())
        self._tell(poll)
        return poll

    def keep_polling(self) -> None:
        """Until it is told to stop. Polls keep to the clock, so that their lists are evenly spaced."""
        interval, working = self.service.settings.interval_seconds, False
        with closing(self), suppress(Stopped):
            while not self._stop.is_set():
                try:
                    poll = self.poll()
                    if not (working or poll.failures):
                        log.info("%s: read %s.", self._name, counted(poll.written, "row"))
                    working = not poll.failures
                except (VdiscopeError, OSError) as error:
                    log.error("%s: %s", self._name, error)
                    working = False
                self._stop.wait(interval - (time.time() - _INTO_THE_MINUTE_SECONDS) % interval)

    def close(self) -> None:
        self.service.close()

    def _deliver(self, body: bytes) -> None:
        self._destination.deliver(body)
        self.service.active_at = time.monotonic()

    @contextmanager
    def _alone(self) -> Iterator[None]:
        lock, told = query_lock(self._folder, self._name), False
        while not lock.is_locked:
            self.service.active_at = time.monotonic()
            if self._stop.is_set():
                raise Stopped
            try:
                lock.acquire(timeout=_LOCK_SECONDS)
            except Timeout:
                if not told:
                    log.info("%s: waiting for another poll to end.", self._name)
                told = True
        try:
            yield
        finally:
            lock.release()

    def _tell(self, poll: Poll) -> None:
        """A failure is told each time, and a set that is passed over only once."""
        for failure in poll.failures:
            log.error("%s: %s", self._name, failure)
        for remark in poll.passed_over:
            if (path := remark.split()[0]) not in self._told:
                self._told.add(path)
                log.warning("%s: passed over, since %s", self._name, remark)
