"""The VMs and hosts to add for a number of users, and the VM shape that gets the most from a host."""

import heapq
import math
from dataclasses import replace

import numpy as np

from vdiscope.errors import VdiscopeError
from vdiscope.studies import costs
from vdiscope.studies.capacity_results import BestShape, Density, Plan, Shape
from vdiscope.studies.estate import Estate, Layout
from vdiscope.studies.hosts import Host, Vm, vms_in

# "XenApp 7.x Architecture and Sizing" (2014) had its best density at 1.5 vCPUs a core.
_VCPUS_PER_CORE = 1.5
_VCPUS = range(2, 9)
_MOST_VMS = 32
# Shapes closer than this cannot be told apart, so the one that is there, or else the cheaper one, wins.
_AS_GOOD = 0.97


def steps(host: Host, vm: Vm) -> list[int]:
    """The users that fit with 0, 1, 2... VMs, up to where a further VM brings nothing."""
    users = host.users_by_vms(vm)[0, : max(host.most_vms, host.count) + 1]
    return [int(each) for each in users[: users.argmax() + 1]]


def density(layout: Layout) -> Density:
    """Of a new host."""
    host, vm = layout.new_host, layout.vm
    users = steps(host, vm)
    vms, known = len(users) - 1, math.isfinite(vm.users[0]) and not host.count
    # What stops it is what one more VM would run into.
    limit = replace(host, most_vms=vms + 1).limit(vm, vms + 1)
    return Density(users[-1], vms if known else None, int(vm.users[0]) if known else None, limit)


def plan(layout: Layout, users: int, shape: Shape) -> Plan:
    """So that `users` fit with any one host and its VMs gone. VMs go on the present hosts before any is added."""
    present, new = [steps(host, layout.vm) for host in layout.hosts], steps(layout.new_host, layout.vm)
    needed = _hosts_needed(sorted((each[-1] for each in present), reverse=True), new[-1], users)
    added = max(needed - len(present), 0)
    each = density(layout)
    vms = None
    if each.users_per_vm:
        counts = [min(host.count, len(own) - 1) for host, own in zip(layout.hosts, present, strict=True)]
        placed = _vms_needed(present + [new] * added, counts + [0] * added, users)
        vms = max(placed - sum(host.count for host in layout.hosts), 0)
    return Plan(users, shape, each, needed, added, vms)


def _hosts_needed(present: list[int], new: int, users: int) -> int:
    """`present` are each host's users, most first. The largest host is the one that fails."""
    left = np.cumsum(present) - present[0]
    if left[-1] >= users:
        return int(np.argmax(left >= users)) + 1
    if not new:
        raise VdiscopeError("No number of hosts is enough, since one such host takes no users.")
    return len(present) + math.ceil((users + max(present[0], new) - sum(present)) / new)


def _vms_needed(hosts: list[list[int]], counts: list[int], users: int) -> int:
    """Each further VM goes to the host with the fewest users, so that the loss of a host costs least."""
    fitting = [own[count] for own, count in zip(hosts, counts, strict=True)]
    total, largest, counts = sum(fitting), max(fitting), list(counts)
    with_room = sorted((each, index) for index, each in enumerate(fitting) if each < hosts[index][-1])
    while total - largest < users:
        was, index = heapq.heappop(with_room)
        counts[index] += 1
        now = hosts[index][counts[index]]
        total, largest = total + now - was, max(largest, now)
        if now < hosts[index][-1]:
            heapq.heappush(with_room, (now, index))
    return sum(counts)


def best_shape(estate: Estate, shape: Shape) -> BestShape | None:
    """For a new host of `shape`. The vCPUs stay as they are unless they and the cores are known."""
    if not estate.hypervisors or estate.pool.kind != "server":
        return None
    shape = replace(shape, vm_vcpus=None, vm_gb=None)
    vm = estate.vm(shape)
    host = estate.new_hypervisor(vm, shape)
    known = {"cpu", "memory"} <= estate.machines.limits().keys() and not np.isnan(estate.machines.gb).all()
    if not (known and host.memory and "cpu" in host.limits):
        return None
    cores, vcpus = shape.host_cores or estate.typical.cores, float(costs.median(estate.machines.cpus))

    def tried(cpus: int | None, gb: int, vms: int) -> BestShape:
        other = replace(shape, vm_vcpus=cpus, vm_gb=gb)
        resized = estate.vm(other)
        users = steps(replace(estate.new_hypervisor(resized, other), most_vms=vms), resized)
        return BestShape(len(users) - 1, cpus, gb, users[-1])

    found = []
    for vms in range(1, min(vms_in(host.memory.room_gb, 4), _MOST_VMS) + 1):
        cpus = min(math.floor(_VCPUS_PER_CORE * cores / vms), _VCPUS[-1]) if cores + vcpus > 0 else None
        if cpus is None or cpus in _VCPUS:
            found.append(tried(cpus, math.floor(host.memory.room_gb / vms), vms))
            if found[-1].users < max(each.users for each in found) / 2:
                break
    if not found:
        return None
    most, users = max(each.users for each in found), steps(host, vm)
    if users[-1] >= _AS_GOOD * most:
        return BestShape(
            len(users) - 1, round(vcpus) if vcpus > 0 else None, vm.gb, users[-1], is_present=True
        )
    best = min((each for each in found if each.users >= _AS_GOOD * most), key=lambda each: each.vms)
    # It is given no more memory than its users need.
    low, high = 1, int(best.gb)
    while low < high:
        middle = (low + high) // 2
        enough = tried(best.vcpus, middle, best.vms).users >= best.users
        low, high = (low, middle) if enough else (middle + 1, high)
    return replace(best, gb=high)
