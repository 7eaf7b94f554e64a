"""A host is what can fail as one: a hypervisor with its VMs, or a machine on no known hypervisor.

The users that fit on it are the fewest that any layer allows: the sessions in each VM, the VMs that its memory
holds, and the work that its CPU, storage and network can do. Arrays have the rows of `costs`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from vdiscope.studies.capacity_results import Limit
from vdiscope.studies.intervals import Array

# Rounding down must not turn on the last digit of a float.
_SLACK = 1e-6


@dataclass(frozen=True)
class Vm:
    """One like those that the pool has, or of a shape that was asked for."""

    # Infinite where nothing is known of the VM's own limit.
    users: Array
    limit: Limit | None
    gb: float
    # Its own operating system takes as much CPU as this many users.
    idle_users: float = 0
    gb_per_user: float = math.nan


@dataclass(frozen=True)
class Memory:
    """A hypervisor's memory, as far as it is there for this pool's VMs."""

    # Up to the warning level.
    room_gb: float
    # The part of its size that a VM holds with `users_each` users. Windows soon touches all of it.
    held: float = 1
    users_each: float = 0


@dataclass(frozen=True)
class Host:
    name: str
    # The users that each of its VMs takes, most first, and why it takes no more.
    vms: Array
    vm_limits: Sequence[Limit | None]
    # The most VMs that a plan may give it.
    most_vms: int = 1
    # The users that the hypervisor itself allows, by resource, when it runs `measured_vms`.
    limits: dict[str, Array] = field(default_factory=dict)
    measured_vms: float = 1
    memory: Memory | None = None

    @property
    def count(self) -> int:
        return int(self.vms.shape[1])

    def users_by_vms(self, vm: Vm) -> Array:
        """Column k has the users that fit with k VMs: its own, and then more like `vm`. It never falls."""
        bounds = self._bounds(vm)
        users = np.maximum.accumulate(whole(np.min(list(bounds.values()), axis=0)), axis=1)
        return np.pad(users, ((0, 0), (1, 0)))

    def limit(self, vm: Vm, vms: int) -> Limit | None:
        """Why it takes no more users with so many VMs."""
        bounds = {limit: whole(users[0, :vms]) for limit, users in self._bounds(vm).items()}
        fitting = np.min(list(bounds.values()), axis=0).max()
        if bounds.pop(None)[-1] <= fitting:
            own = [*self.vm_limits, *[vm.limit] * vms][:vms]
            return Counter(own).most_common(1)[0][0]
        # VMs that the memory cannot hold are its fault only if the rest would have let them take more users.
        others = {
            limit: users for limit, users in bounds.items() if limit != _MEMORY and users.max() <= fitting
        }
        return min(others or bounds, key=lambda limit: bounds[limit][-1])

    def _bounds(self, vm: Vm) -> dict[Limit | None, Array]:
        """The users with 1, 2, 3... VMs, by each limit alone. That of the VMs themselves is under None."""
        vms = np.arange(1, max(self.count, self.most_vms, 1) + 1)
        more = np.repeat(vm.users[:, None], len(vms) - self.count, axis=1)
        seats = np.cumsum(np.hstack([self.vms, more]), axis=1)
        bounds: dict[Limit | None, Array] = {None: seats}
        # A new host is spared the idle cost of VMs that it does not need. A present one keeps those that it has.
        further = np.maximum(vms - self.measured_vms, 0 if self.count else -np.inf)
        for resource, users in self.limits.items():
            idle = further * vm.idle_users * (resource == "cpu")
            bounds[Limit("hypervisor", resource)] = np.maximum(users[:, None] - idle, 0)
        if self.memory:
            bounds[_MEMORY] = np.minimum(
                bounds.get(_MEMORY, np.full_like(seats, np.inf)), self._held(vm, vms)
            )
        return bounds

    def _held(self, vm: Vm, vms: np.ndarray) -> Array:
        """VMs that hold less than their size grow with their users, until the hypervisor's memory is full."""
        assert self.memory
        each_gb, held_gb = self.memory.room_gb / vms + _SLACK, self.memory.held * vm.gb
        users_each = self.memory.users_each
        gb_per_user = vm.gb_per_user if vm.gb_per_user > 0 else held_gb / max(users_each, _SLACK)
        growing = np.where(each_gb >= held_gb, vms * (users_each + (each_gb - held_gb) / gb_per_user), 0)
        # A VM that has a host to itself does run there.
        return np.where((each_gb >= vm.gb) | ((vms == 1) & (self.count > 0)), np.inf, growing)


_MEMORY = Limit("hypervisor", "memory")


def whole(users: Array) -> Array:
    return np.floor(users + _SLACK)


def vms_in(room_gb: float, vm_gb: float) -> int:
    return max(math.floor(room_gb / vm_gb + _SLACK), 0)
