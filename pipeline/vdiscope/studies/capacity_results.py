"""What `capacity` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, tzinfo

from vdiscope.query.records import Record

# (load, response)
Point = tuple[float, float]

RESOURCE_NAMES = {"cpu": "CPU", "memory": "memory", "storage": "storage", "network": "network"}


@dataclass(frozen=True)
class Limit:
    # `vm`, `hypervisor`, or `host` for a machine on no known hypervisor.
    layer: str
    # One of `RESOURCE_NAMES`, or `seats`.
    resource: str


@dataclass(frozen=True)
class Shape:
    """The size of every VM, and of the hosts to add. None is as it is now."""

    vm_vcpus: int | None = None
    vm_gb: float | None = None
    host_cores: int | None = None
    host_mhz: float | None = None
    host_gb: float | None = None

    @property
    def is_other_vm(self) -> bool:
        return bool(self.vm_vcpus or self.vm_gb)

    @property
    def is_other_host(self) -> bool:
        return bool(self.host_cores or self.host_mhz or self.host_gb)


@dataclass(frozen=True)
class Room:
    """What fits in a pool as it stands."""

    # With its largest host gone, and that host's VMs down.
    users: int
    interval: tuple[int, int] | None
    limit: Limit | None
    after_restart: int | None
    with_all_hosts: int
    extrapolated: bool


@dataclass(frozen=True)
class Density:
    """What one host takes once it has all the VMs that are of use."""

    users: int
    vms: int | None
    users_per_vm: int | None
    limit: Limit | None


@dataclass(frozen=True)
class Plan:
    users: int
    shape: Shape
    density: Density
    # With the spare.
    hosts_needed: int
    hosts_to_add: int
    vms_to_add: int | None

    @property
    def vms_for_load(self) -> int | None:
        each = self.density
        if not each.vms or not each.users_per_vm:
            return None
        return math.ceil(self.users * each.vms / each.users)


@dataclass(frozen=True)
class BestShape:
    vms: int
    vcpus: int | None
    gb: float
    users: int
    is_present: bool = False


@dataclass(frozen=True)
class PoolCapacity:
    pool: str | None
    layer: str | None = None
    hosts: int | None = None
    vms: int | None = None
    users_peak: int | None = None
    has_desktops: bool = False
    baseline: str | None = None
    room: Room | None = None
    density: Density | None = None
    runs_out_on: date | None = None
    # For the users that were `asked` for, or else for the peak.
    plan: Plan | None = None
    asked: bool = False
    # For the first user beyond what fits, where growth will bring one.
    next_step: Plan | None = None
    best_shape: BestShape | None = None
    # Why there is no `room`, or no `plan`.
    lacks: str | None = None
    notes: Sequence[str] = ()
    decision: Sequence[str] = ()

    @property
    def users_spare(self) -> int | None:
        """Negative where it is short."""
        wanted = self.plan.users if self.plan else self.users_peak
        return None if self.room is None or wanted is None else self.room.users - wanted

    @property
    def row(self) -> Record:
        room, each, plan, best = self.room, self.density, self.plan, self.best_shape
        low, high = (room and room.interval) or (None, None)
        limit = room.limit if room else None
        row: Record = {
            "pool": self.pool,
            **({"baseline": self.baseline} if self.baseline else {}),
            "layer": self.layer,
            "hosts": self.hosts,
            "vms": self.vms,
            "users_peak": self.users_peak,
            "users_n_plus_1": room and room.users,
            "low": low,
            "high": high,
            "users_after_restart": room and room.after_restart,
            "users_spare": self.users_spare,
            "users_per_vm": each and each.users_per_vm,
            "vms_per_host": each and each.vms,
            "users_per_host": each and each.users,
            "limiting_layer": limit and limit.layer,
            "limiting_resource": limit and limit.resource,
            "runs_out_on": self.runs_out_on,
            "extrapolated": room and room.extrapolated,
            "users": plan and plan.users,
            "vms_for_load": plan and plan.vms_for_load,
            "hosts_for_load": plan and plan.hosts_needed - 1,
            "hosts_needed": plan and plan.hosts_needed,
            "vms_to_add": plan and plan.vms_to_add,
            "hosts_to_add": plan and plan.hosts_to_add,
            "best_vms_per_host": best and best.vms,
            "best_vm_vcpus": best and best.vcpus,
            "best_vm_gb": best and best.gb,
            "best_users_per_host": best and best.users,
            "decision": " ".join(self.decision),
            "note": " ".join(filter(None, [self.lacks, *self.notes])) or None,
        }
        if self.has_desktops and not self.hosts:
            # With no hypervisor known, a plan counts desktops where it would count hosts.
            unknown = dict.fromkeys(["users_per_host", "hosts_for_load", "hosts_needed", "hosts_to_add"])
            row |= unknown | {"vms_to_add": row["hosts_to_add"]}
        return row


@dataclass(frozen=True)
class ResourceFit:
    """One figure on the middle machine of one layer of a pool: `idle + per_user * users`, in `unit`."""

    pool: str
    layer: str
    resource: str
    metric: str
    title: str
    unit: str
    idle: float
    per_user: float
    # The warning level, and the users that reach it. None where no level is known.
    limit: float | None
    users_per_host: float | None
    # A machine's users and use in each busy hour.
    points: list[Point]

    @property
    def whole_users(self) -> int | None:
        return None if self.users_per_host is None else math.floor(self.users_per_host + 1e-6)


@dataclass(frozen=True)
class Growth:
    """A pool's users in the busiest hour of each day, and the two ends of their trend, if there is one."""

    pool: str
    peaks: list[tuple[date, float]]
    trend: list[tuple[date, float]]

    @property
    def peak(self) -> int:
        """The highest of the last week."""
        return round(max(users for day, users in self.peaks if (self.peaks[-1][0] - day).days < 7))

    @property
    def users_a_week(self) -> float:
        if not self.trend:
            return 0
        (first, was), (last, now) = self.trend
        return 7 * (now - was) / (last - first).days


@dataclass(frozen=True)
class Capacity:
    pools: list[PoolCapacity]
    fits: list[ResourceFit] = field(default_factory=list)
    growth: list[Growth] = field(default_factory=list)
    zone: tzinfo = UTC

    @property
    def rows(self) -> list[Record]:
        """One for each pool. Where there is no answer, its `note` says what is needed."""
        return [pool.row for pool in self.pools]
