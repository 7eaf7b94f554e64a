"""What to simulate: the pools, the period and the faults to inject. All times are UTC."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

DAY = 1440  # minutes

# A server is a large VM without an agent, such as a database, that only its hypervisor reports on.
Role = Literal["esxi", "hyperv", "session-host", "desktop", "web", "broker", "pvs", "server"]
Shape = Literal["step", "ragged", "ramp", "mild"]


def to_minute(time: datetime) -> int:
    """Whole minutes since 1970, which is the simulation's clock."""
    if time.tzinfo is None:
        raise ValueError(f"{time} has no time zone")
    return int(time.timestamp() // 60)


def to_time(minute: int) -> datetime:
    return datetime.fromtimestamp(minute * 60, UTC)


@dataclass(frozen=True)
class Pool:
    """Like VMs, spread evenly over their hypervisors. Two pools may name the same hypervisors."""

    name: str
    role: Role
    hosts: tuple[str, ...]
    hypervisors: tuple[str, ...]
    platform: Literal["esxi", "hyperv"] = "esxi"
    cpu_mhz_per_user: float = 280
    mem_gb_per_user: float = 0.6
    shifts: bool = False  # three shifts every day, in place of office hours
    streamed: bool = False  # PVS targets with a RAM cache, restarted every night
    ica_latency: bool = False  # sent even when the other per-session counters are not


@dataclass(frozen=True)
class Fault:
    """A request for one incident, starting between two times. What is left out is drawn at random."""

    kind: str
    earliest: datetime
    latest: datetime
    pool: str | None = None
    minutes: int | None = None
    strength: float | None = None  # 0 is clearly past the published threshold, 1 is severe
    shape: Shape | None = None  # left out, it is the first that its kind has
    culprit: str | None = None  # the program or the phase of a logon
    overlaps: bool = False  # it begins during a fault before it in the plan, on the same hypervisor
    if_room: bool = False  # it is left out, and no error, if no host is free for it


@dataclass(frozen=True)
class Outage:
    """A machine that ends its sessions at `start` and takes no more. Unless it is `off`, it runs idle."""

    host: str
    start: datetime
    state: Literal["unregistered", "maintenance", "off"]


@dataclass(frozen=True)
class Plan:
    seed: int
    start: datetime
    days: float
    pools: tuple[Pool, ...]
    faults: tuple[Fault, ...] = ()
    per_session_from: datetime | None = None
    rough: bool = False  # bursts of load, lost samples and impossible readings
    outages: tuple[Outage, ...] = ()

    @property
    def end(self) -> datetime:
        return self.start + timedelta(days=self.days)
