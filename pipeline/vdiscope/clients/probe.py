"""Times targets once, on an interval, or as a ramp of concurrency."""

import itertools
import logging
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from vdiscope.clients.lines import series_key
from vdiscope.clients.targets import AccountError, AttemptError, Target
from vdiscope.display import number_text
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

_REMEMBERED_TIMES = 100_000
# A refused connection fails at once, and would otherwise be tried thousands of times a second.
_PAUSE_AFTER_FAILURE_SECONDS = 0.1


@dataclass
class Tally:
    """The attempts on one target at one concurrency."""

    target: Target
    concurrency: int
    attempts: int = 0
    failed: int = 0
    last_failure: str | None = None
    latest_ms: deque[float] = field(default_factory=lambda: deque(maxlen=_REMEMBERED_TIMES))

    def record(self) -> dict[str, object]:
        times = list(self.latest_ms)
        return {
            "host": self.target.host,
            "kind": self.target.kind,
            "name": self.target.name,
            "concurrency": self.concurrency,
            "attempts": self.attempts,
            "failed": self.failed,
            "median_ms": statistics.median(times) if times else None,
            "max_ms": max(times, default=None),
            "last_failure": self.last_failure,
        }


class Probe:
    """`emit` gets line protocol. Setting `stop` ends a run once the attempts under way have ended."""

    def __init__(self, emit: Callable[[str], None], stop: threading.Event) -> None:
        self.tallies: list[Tally] = []
        self._emit, self._stop = emit, stop
        self._lock = threading.Lock()
        self._last_stamp = 0

    def repeat(self, targets: Sequence[Target], every: float, rounds: int | None) -> None:
        """Targets take turns, so that they do not slow each other, and a wrong password is tried only once."""
        self.tallies = [Tally(target, 1) for target in targets]
        for number in itertools.count(1):
            due = time.monotonic() + every
            for tally in self.tallies:
                if self._stop.is_set():
                    return
                failure = self._time(tally)
                if every:
                    outcome = failure or f"{number_text(tally.latest_ms[-1])} ms"
                    log.info("%s %s: %s", tally.target.host, tally.target.name, outcome)
            if number == rounds or self._stop.wait(due - time.monotonic()):
                return

    def ramp(self, target: Target, levels: Sequence[int], seconds: float) -> None:
        """At each level that many clients ask again as soon as they are answered. Levels do not overlap."""
        try:
            target.attempt()
        except AttemptError as error:
            raise VdiscopeError(f"{target.name} fails with no load ({error}), so no ramp was run.") from None
        for level in levels:
            if self._stop.is_set():
                return
            tally = Tally(target, level)
            self.tallies.append(tally)
            self._hold(tally, time.monotonic() + seconds)
            log.info("%d at once: %d attempts, of which %d failed.", level, tally.attempts, tally.failed)
            if tally.failed > tally.attempts / 2:
                log.warning("Most attempts failed, so the ramp goes no higher.")
                return

    def _hold(self, tally: Tally, until: float) -> None:
        # Clients that start together stay in step, so that a few do all the waiting and the median hides it.
        spread = min(self.tallies[0].latest_ms, default=0) / 1000

        def client(number: int) -> None:
            self._stop.wait(spread * number / tally.concurrency)
            while time.monotonic() < until and not self._stop.is_set():
                if self._time(tally):
                    self._stop.wait(_PAUSE_AFTER_FAILURE_SECONDS)

        with ThreadPoolExecutor(tally.concurrency) as pool:
            self._write("vdi_probe", tally, "")
            clients = [pool.submit(client, number) for number in range(tally.concurrency)]
            while wait(clients, timeout=1).not_done:
                self._write("vdi_probe", tally, "")
            for each in clients:
                each.result()

    def _time(self, tally: Tally) -> str | None:
        """Makes one attempt, and returns why it failed."""
        failure: AttemptError | None = None
        began = time.perf_counter()
        try:
            tally.target.attempt()
        except AttemptError as error:
            failure = error
        ms = (time.perf_counter() - began) * 1000
        self._write("vdi_timing", tally, f"ms={ms:.3f},ok={failure is None},")
        with self._lock:
            tally.attempts += 1
            if failure is None:
                tally.latest_ms.append(ms)
                return None
            tally.failed += 1
            tally.last_failure = str(failure)
        if isinstance(failure, AccountError):
            self._stop.set()
            raise VdiscopeError(
                f"{tally.target.host} refused the account ({failure}). Probing has stopped, so as not to lock it."
            )
        return str(failure)

    def _write(self, measurement: str, tally: Tally, fields: str) -> None:
        target = tally.target
        key = series_key(measurement, {"host": target.host, "kind": target.kind, "name": target.name})
        with self._lock:
            # Lines of one series and time would replace each other, and Windows' clock is coarse.
            stamp = self._last_stamp = max(time.time_ns(), self._last_stamp + 1)
        self._emit(f"{key} {fields}concurrency={tally.concurrency}i {stamp}")
