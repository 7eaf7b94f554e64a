"""A pool as hosts and VMs: as it was measured, or with the VMs or new hosts of another shape."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.errors import VdiscopeError
from vdiscope.studies import costs
from vdiscope.studies.capacity_results import Limit, Shape
from vdiscope.studies.hosts import Host, Memory, Vm, vms_in, whole
from vdiscope.studies.intervals import Array
from vdiscope.studies.layers import Limits, by_machine, read_layer, tightest
from vdiscope.studies.pools import Pool, last_busy_days

SEATS = Limit("vm", "seats")
# The part of a host's memory that is set aside for the hypervisor itself, where that cannot be measured.
_SYSTEM_SHARE = 0.04
_FACTS = (
    "users own_vms own_gb own_mhz all_vms all_gb pools_vms pools_gb pools_mhz pools_users mem_used_gb rated_mhz"
    " reclaimed_gb"
)


@dataclass(frozen=True)
class Hypervisor:
    """What one was like in the latest busy hours. NaN is not known."""

    name: str
    limits: Limits
    waits: Limits
    cores: float
    gb: float
    # All its cores together, at their rated clock.
    mhz: float
    memory: Memory | None
    # The memory that it uses beyond that of its VMs.
    system_gb: float
    # The pool's VMs that were running.
    vms: float
    # The pool's part in the work and the users of all pools on it.
    work_share: float
    users_share: float


@dataclass(frozen=True)
class Layout:
    vm: Vm
    hosts: list[Host]
    # What a plan adds.
    new_host: Host


class Estate:
    def __init__(self, pool: Pool, site: Site) -> None:
        self.pool, self._usable = pool, 1 - costs.level(site, "memory_low") / 100
        days = pool.load["day"].unique().sort().to_list()
        self.machines = read_layer(pool.hours, list(pool.machines), days, site, fitted=pool.kind != "desktop")
        hypervisors = read_layer(pool.hypervisor_hours, pool.hypervisors, days, site)
        if pool.kind == "desktop" or not np.isnan(self.machines.gb).any():
            # The VMs' sizes say more than a line does, which takes VMs that start with the load for users.
            hypervisors = replace(
                hypervisors, lines=[e for e in hypervisors.lines if e.gauge.resource != "memory"]
            )
        self.under = hypervisors
        self.hypervisors = list(self._hypervisors()) if pool.hypervisors else []

    @cached_property
    def vm_sizes(self) -> Array:
        """Where nothing tells a VM's size, all VMs on its hypervisor are taken to be alike."""
        (gb,) = by_machine(self.pool.hours.unique("host"), self.machines.machines, "gb")
        alike = self.pool.hypervisor_hours.filter("busy", pl.col("all_vms") > 0)
        each = alike.select((pl.col("mem_used_gb") / pl.col("all_vms")).median()).item()
        known = costs.median(gb)
        return np.where(np.isnan(gb), (each or np.nan) if np.isnan(known) else known, gb)

    def layout(self, shape: Shape) -> Layout:
        vm, users, limits = self._vms(shape)
        places = defaultdict(list)
        for index in np.argsort(-users[0], kind="stable"):
            places[self.pool.machines[self.machines.machines[index]]].append(index)
        # One of which nothing is known, on no known hypervisor, cannot be counted.
        hosts = [
            Host(self.machines.machines[index], users[:, [index]], [limits[index]])
            for index in places[None]
            if math.isfinite(users[0, index])
        ]
        if not self.hypervisors:
            return Layout(vm, hosts, self._new_machine(shape))
        for each in self.hypervisors:
            own = places[each.name]
            host = self._host(each, vm, [self.vm_sizes[index] for index in own], shape)
            own = own[: host.most_vms]
            hosts.append(replace(host, vms=users[:, own], vm_limits=[limits[index] for index in own]))
        return Layout(vm, hosts, self.new_hypervisor(vm, shape))

    def vm(self, shape: Shape) -> Vm:
        return self._vms(shape)[0]

    def _vms(self, shape: Shape) -> tuple[Vm, Array, list[Limit | None]]:
        """The typical VM, and each machine's users and limit."""
        count, gb = len(self.machines.machines), shape.vm_gb or float(costs.median(self.vm_sizes))
        if self.pool.kind == "desktop":
            vm = Vm(np.ones(costs.ROWS), SEATS, gb, self._idle_desktop * self._always_on)
            return vm, np.ones((costs.ROWS, count)), [SEATS] * count
        cpu = _times(shape.vm_vcpus, self.machines.cpus, "--vm-vcpus", "cpu_cores") * self._slower(shape)
        own = self.machines.limits(cpu=cpu, memory=_times(shape.vm_gb, self.machines.gb, "--vm-gb", "mem_gb"))
        waits = self.machines.waits()
        placed = np.array([parent is not None for parent in self.pool.machines.values()])
        alone = "hypervisor" if self.pool.kind == "hypervisor" else "host"
        causes = [(users, resource, "vm") for resource, users in own.items()]
        causes += [(users, resource, "hypervisor") for resource, users in waits.items()]
        limits: list[Limit | None] = [None] * count
        for index in range(count if causes else 0):
            _, resource, layer = min(causes, key=lambda cause: cause[0][0, index])
            limits[index] = Limit(layer if placed[index] else alone, resource)
        users = np.minimum(tightest(own, count), tightest(waits, count))
        # More VMs on a hypervisor do not shorten a wait for it, so that is no limit of a VM.
        typical = {resource: costs.median(each) for resource, each in own.items()}
        limit = min(typical, key=lambda resource: typical[resource][0], default=None)
        vm = Vm(
            whole(costs.median(tightest(own, count) if self.hypervisors else users)),
            Limit("vm", limit) if limit else None,
            gb,
            *self._costs,
        )
        return vm, whole(users), limits

    @cached_property
    def _costs(self) -> tuple[float, float]:
        cpu, memory = (self.machines.line(metric) for metric in ("cpu_pct", "mem_used_gb"))
        with np.errstate(divide="ignore", invalid="ignore"):
            idle = (
                costs.median(np.where(np.isfinite(cpu.users[0]), cpu.idle[0] / cpu.per_user[0], np.nan))
                if cpu
                else 0
            )
        return float(np.fmax(idle, 0)) * self._always_on, float(
            costs.median(memory.per_user[0])
        ) if memory else math.nan

    @cached_property
    def _always_on(self) -> float:
        """The share of VMs that run while nobody works. The others' idle cost is already in that of their users."""
        on = self.pool.hours.group_by("time").agg(pl.len(), pl.col("busy").first())
        return min(
            float(on.select(pl.col("len").quantile(0.2) / pl.col("len").filter("busy").median()).item()), 1
        )

    @cached_property
    def _idle_desktop(self) -> float:
        cpu, users = pl.col("cpu_pct"), pl.col("users")
        idle, used = self.pool.hours.select(
            a=cpu.filter(users == 0).mean(), b=cpu.filter(users >= 1).mean()
        ).row(0)
        return float(idle / (used - idle)) if idle and used and used > 1.1 * idle else 0

    def _hypervisors(self) -> Iterator[Hypervisor]:
        hours = last_busy_days(self.pool.hypervisor_hours)
        hours = hours.with_columns(rated_mhz=100 * pl.col("cpu_mhz") / pl.col("cpu_pct_nominal"))
        names = _FACTS.split()
        columns = by_machine(hours.group_by("host").agg(pl.col(names).median()), self.under.machines, *names)
        limits, waits = self.under.limits(), self.under.waits()
        each_gb = float(costs.median(self.vm_sizes))
        for index, name in enumerate(self.under.machines):
            was = {column: float(values[index]) for column, values in zip(names, columns, strict=True)}
            if not was["own_gb"]:
                was |= {f"{whose}_gb": was[f"{whose}_vms"] * each_gb for whose in ("own", "pools", "all")}
            gb = float(self.under.gb[index])
            used = self._wanted_gb(was, gb)
            held = min(used / was["all_gb"], 1) if was["all_gb"] else 1
            # Pools that share a hypervisor share what is free on it.
            room = held * was["own_gb"] + (self._usable * gb - used) * _share(was["own_gb"], was["pools_gb"])
            users_share = _share(was["users"], was["pools_users"])
            yield Hypervisor(
                name,
                {resource: users[:, index] for resource, users in limits.items()},
                {resource: users[:, index] for resource, users in waits.items()},
                float(self.under.cpus[index]),
                gb,
                was["rated_mhz"],
                Memory(room, held, was["users"] / max(was["own_vms"], 1))
                if room + each_gb > -math.inf
                else None,
                used - was["all_gb"] if held == 1 else _SYSTEM_SHARE * gb,
                float(np.nan_to_num(was["own_vms"])),
                _share(was["own_mhz"], was["pools_mhz"]) if was["own_mhz"] else users_share,
                users_share,
            )

    def _wanted_gb(self, was: dict[str, float], gb: float) -> float:
        """A full hypervisor takes memory back from its VMs, so what is in use there is less than they need."""
        used, in_full = was["mem_used_gb"], was["all_gb"] + _SYSTEM_SHARE * gb
        if math.isnan(was["reclaimed_gb"]) and not used <= self._usable * gb:
            return float(np.fmax(used, in_full))
        return in_full if math.isnan(used) else used + float(np.nan_to_num(was["reclaimed_gb"]))

    def _host(self, hypervisor: Hypervisor, vm: Vm, sizes: list[float], shape: Shape) -> Host:
        """Still without its VMs. It gets no more of them unless its memory and CPU are known to allow it."""
        memory, most = hypervisor.memory, len(sizes)
        if memory and shape.vm_gb:
            memory, most = Memory(memory.room_gb), min(most, vms_in(memory.room_gb, vm.gb))
        elif memory:
            # Its VMs may be larger or smaller than the typical one.
            memory = replace(memory, room_gb=memory.room_gb + memory.held * (len(sizes) * vm.gb - sum(sizes)))
        if memory and "cpu" in hypervisor.limits:
            most = max(most, vms_in(memory.room_gb, vm.gb))
        limits = _lowest(hypervisor.limits, hypervisor.waits)
        return Host(hypervisor.name, np.empty((costs.ROWS, 0)), [], most, limits, hypervisor.vms, memory)

    @cached_property
    def typical(self) -> Hypervisor:
        """The middle one of those that run the pool's VMs, figure by figure."""
        running = [each for each in self.hypervisors if each.vms] or self.hypervisors

        def middle(values: Iterator[float | Array]) -> Array:
            return costs.median(np.array(list(values)), 0)

        def alone(limits: list[Limits]) -> Limits:
            shares = [each.work_share or 1 for each in running]
            return {
                name: middle(own[name] / share for own, share in zip(limits, shares, strict=True))
                for name in limits[0]
            }

        cores, gb, mhz, system_gb = (
            float(middle(getattr(each, name) for each in running))
            for name in ("cores", "gb", "mhz", "system_gb")
        )
        held, users_each = middle(
            np.array([each.memory.held, each.memory.users_each] if each.memory else [np.nan] * 2)
            for each in running
        )
        memory = Memory(self._usable * gb - system_gb, held, users_each) if not np.isnan(held) else None
        limits, waits = alone([each.limits for each in running]), alone([each.waits for each in running])
        placed = Counter(self.pool.machines.values())
        vms = float(middle(each.vms or placed[each.name] for each in running))
        return Hypervisor("", limits, waits, cores, gb, mhz, memory, system_gb, vms, 1, 1)

    def new_hypervisor(self, vm: Vm, shape: Shape) -> Host:
        """It runs this pool alone."""
        typical = self.typical
        limits, memory, vms = dict(typical.limits), typical.memory, max(math.floor(typical.vms), 1)
        if shape.host_cores or shape.host_mhz:
            if "cpu" not in limits:
                raise VdiscopeError(
                    "Another CPU needs the CPU use of the present hypervisors, which is not known."
                )
            # The idle cost is mostly that of the VMs, and so it grows with the host.
            larger = self._cpu_times(shape)
            limits["cpu"], typical = limits["cpu"] * larger, replace(typical, vms=typical.vms * larger)
        if shape.host_gb:
            if not memory:
                raise VdiscopeError("--host-gb needs the memory of the present hypervisors and their VMs.")
            memory = replace(memory, room_gb=self._usable * shape.host_gb - typical.system_gb)
            vms = min(vms, math.floor(vms * shape.host_gb / typical.gb))
            if "memory" in limits:
                limits["memory"] = limits["memory"] * shape.host_gb / typical.gb
        return self._host(replace(typical, limits=limits, memory=memory), vm, [vm.gb] * vms, shape)

    def _cpu_times(self, shape: Shape) -> float:
        typical = self.typical
        if shape.host_cores and shape.host_mhz and typical.mhz > 0:
            return shape.host_cores * shape.host_mhz / typical.mhz
        cores = _times(
            shape.host_cores or typical.cores, np.array([typical.cores]), "Another CPU", "cpu_cores"
        )
        return float(np.sum(cores)) * self._clock_times(shape)

    def _clock_times(self, shape: Shape) -> float:
        clock = np.array([self.typical.mhz / self.typical.cores])
        return float(np.sum(_times(shape.host_mhz, clock, "--host-mhz", "cpu_cores and cpu_mhz")))

    def _slower(self, shape: Shape) -> float:
        """A slower clock slows each VM. A faster one is not counted on, since VMs also run on the old hosts."""
        known = self.hypervisors and self.typical.mhz / self.typical.cores > 0
        return min(self._clock_times(shape), 1) if known else 1

    def _new_machine(self, shape: Shape) -> Host:
        """With no hypervisor known, a machine is its own host."""
        if shape.host_mhz or (shape.is_other_host and (shape.is_other_vm or self.pool.kind == "desktop")):
            raise VdiscopeError("This shape needs the counters of the pool's hypervisors.")
        if shape.is_other_host:
            _times(shape.host_cores, self.machines.cpus, "--host-cores", "cpu_cores")
            _times(shape.host_gb, self.machines.gb, "--host-gb", "mem_gb")
            shape = Shape(vm_vcpus=shape.host_cores, vm_gb=shape.host_gb)
        vm = self.vm(shape)
        return Host("", vm.users[:, None], [vm.limit])


def _times(wanted: float | None, present: Array, option: str, column: str) -> Array | float:
    """How many times each machine's present size is `wanted`."""
    if wanted is None:
        return 1
    if np.isnan(present).all():
        raise VdiscopeError(f"{option} needs the present size: give {column} in the inventory.")
    return np.asarray(wanted / np.where(np.isnan(present), np.nanmax(present), present))


def _share(own: float, everyones: float) -> float:
    return own / everyones if everyones > 0 else 1


def _lowest(first: Limits, second: Limits) -> Limits:
    return {name: np.minimum(first.get(name, np.inf), second.get(name, np.inf)) for name in first | second}
