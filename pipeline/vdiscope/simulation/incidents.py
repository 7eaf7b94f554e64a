"""What really went wrong, and how that turns the model's dials minute by minute."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from vdiscope.simulation.fleet import NEVER, Fleet, Machine
from vdiscope.simulation.kinds import KINDS, LOGON_PHASES, Dial
from vdiscope.simulation.noise import Array, generator
from vdiscope.simulation.plan import DAY, Shape, to_minute

OVERFLOW_MINUTES = 90  # an overflow file grows for this long at most
SERVICES = 0  # their session


@dataclass(frozen=True)
class Culprit:
    process: str | None = None
    session_id: int = SERVICES
    account: str | None = None
    vm: str | None = None
    phase: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """What a full answer to "who?" has to name."""
        return tuple(filter(None, (self.process, self.account, self.vm, self.phase)))


@dataclass(frozen=True)
class Incident:
    kind: str
    host: str | None  # at fault; None when the whole pool is
    pool: str
    affected: tuple[str, ...]  # every machine whose counters can show it
    start: datetime
    end: datetime | None  # None for a change that stays
    strength: float
    shape: Shape = "step"
    culprit: Culprit = Culprit()  # it has no names where nobody is to blame, as for a slow array
    overlapping: bool = False  # another goes on at the same time, on its machine or hypervisor

    @property
    def minutes(self) -> range:
        return range(to_minute(self.start), to_minute(self.end) if self.end else NEVER)


def dials(fleet: Fleet, incidents: Iterable[Incident], day: int) -> dict[str, Array]:
    """Every dial's setting by minute and machine. It is 0 where nothing is wrong."""
    names = [*(name for kind in KINDS.values() for name in kind.dials), *LOGON_PHASES]
    settings = {name: np.zeros((DAY, len(fleet))) for name in names}
    minute = day * DAY + np.arange(DAY)
    for incident in incidents:
        span = incident.minutes
        columns = at_fault(fleet, incident.host, incident.pool)
        for name, dial in KINDS[incident.kind].dials.items():
            course: Array = (minute >= span.start) & (minute < span.stop)
            if name == "overflow_gb":  # only a restart gives the space back
                grown = np.clip((minute + 1 - span.start) / min(len(span), OVERFLOW_MINUTES), 0, 1)
                course = grown * (minute < next_reboot(fleet.machines[columns[0]], span.start))
            elif incident.shape in ("ragged", "ramp") and course.any():
                levels = _levels(fleet.seed, incident, leak=name.startswith("leaked_"))
                course = course * levels.take(minute - span.start, mode="clip")
            settings[incident.culprit.phase or name][:, columns] += _setting(dial, incident) * course[:, None]
    return settings


def at_fault(fleet: Fleet, host: str | None, pool: str) -> Array:
    return np.flatnonzero(fleet.names == host if host else fleet.is_vm & (fleet.pool == pool))


def next_reboot(machine: Machine, minute: int) -> int:
    return minute + (machine.reboot_minute - minute) % DAY


def _setting(dial: Dial, incident: Incident) -> float:
    if incident.shape == "mild" and dial.mild is not None:
        return dial.mild
    return dial.least + incident.strength * (dial.most - dial.least)


def _levels(seed: int, incident: Incident, *, leak: bool) -> Array:
    """The share of its full setting in each of its minutes."""
    length = len(incident.minutes)
    rng = generator(seed, f"shape of {incident.kind}", incident.minutes.start)
    levels: Array
    if leak:  # it comes in lumps of very different sizes
        levels = rng.gamma(rng.uniform(0.1, 1), size=length).cumsum()
        levels = levels / levels[-1]
    elif incident.shape == "ramp":
        levels = np.minimum(np.arange(1, length + 1) / (rng.uniform(0.4, 0.7) * length), 1)
    else:  # bad stretches of 7 minutes on average, with calm ones of 1 to 4 between them
        lengths = rng.geometric([1 / 7, 1 / rng.uniform(1, 4)], size=(length, 2)).ravel()
        is_bad = np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)[:length]
        levels = np.where(is_bad, rng.lognormal(0, 0.1, length), rng.uniform(0, 0.3, length))
    return levels
