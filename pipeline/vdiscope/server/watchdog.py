"""Tells a process that hangs from one that is only busy. The limits are multiples of `hang_seconds`.

Without a heartbeat, a process has hung once it has used no CPU for 1, computed without touching a file for 1.75,
or worked in any way for 10. Each of the last two doubles both, so that a step that is merely long ends some time.
"""

from dataclasses import dataclass

_COMPUTING, _WORKING = 1.75, 10
# Less CPU time than this in `hang_seconds` is only the ticking of its libraries' threads.
_LEAST_CPU_SHARE = 0.01
# A longer gap between two looks means that the machine or the supervisor stood still, and not the child.
_LONGEST_LOOK_SECONDS = 2


@dataclass(frozen=True)
class Usage:
    """Totals since the process began."""

    cpu_seconds: float = 0
    reads_and_writes: int = 0


class Watchdog:
    def __init__(self, hang_seconds: float) -> None:
        self._hang_seconds = self._busy_seconds = hang_seconds
        self.beat()

    def beat(self) -> None:
        self.silent_seconds = 0.0
        # The silence and the usage at the last sign of each.
        self._last_cpu = self._last_io = (0.0, Usage())

    def has_hung(self, elapsed: float, usage: Usage) -> bool:
        """`elapsed` is the time since the last call."""
        silent = self.silent_seconds = self.silent_seconds + min(elapsed, _LONGEST_LOOK_SECONDS)
        if usage.cpu_seconds - self._last_cpu[1].cpu_seconds > _LEAST_CPU_SHARE * self._hang_seconds:
            self._last_cpu = (silent, usage)
        if usage.reads_and_writes != self._last_io[1].reads_and_writes:
            self._last_io = (silent, usage)
        # CPU time too, since on a crowded machine the clock says little of the work.
        computing = min(silent - self._last_io[0], usage.cpu_seconds - self._last_io[1].cpu_seconds)
        if computing > _COMPUTING * self._busy_seconds or silent > _WORKING * self._busy_seconds:
            self._busy_seconds *= 2
            return True
        return silent - self._last_cpu[0] > self._hang_seconds
