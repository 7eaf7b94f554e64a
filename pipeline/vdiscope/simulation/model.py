"""What really happens on each machine in each minute of a day. Emitters and the truth both read this.

A VM costs an idle amount, plus an amount for each user and each logon under way. A hypervisor carries
the sum of its VMs, and what it cannot deliver comes back to them as ready time and input delay.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from vdiscope.simulation import roster
from vdiscope.simulation.fleet import REBOOT_MINUTES, Fleet
from vdiscope.simulation.incidents import Incident, dials
from vdiscope.simulation.kinds import LOGON_PHASES
from vdiscope.simulation.noise import Array, Noise
from vdiscope.simulation.plan import DAY

IDLE_MHZ_PER_CORE, IDLE_GB, IDLE_MEMORY_SHARE = 80, 1.8, 0.06
LOGON_MINUTES = 2
RAM_CACHE_GB = 2
BROKER_THREADS = 16
QUEUEING_CONNECTIONS = 220  # where a Web Interface server began to queue in a load test of 2014
FLOOD_IOPS_PER_MS = 100  # a datastore's latency grows with what floods it
# Fitted to the CPU of Bitbrains' business VMs (docs/simulation.md): how often, how long and how large.
BURSTS_PER_DAY, BURST_MINUTES, BURST_LENGTH_SPREAD = 10, 5, 1.1
BURST_SIZE, BURST_SIZE_SPREAD = 1.15, 0.7


@dataclass(frozen=True)
class State:
    """Consecutive minutes of one day. Each quantity has a row a minute and a column a machine."""

    fleet: Fleet
    minutes: range
    sessions: pl.DataFrame
    incidents: Sequence[Incident]
    quantities: dict[str, Array]

    def __getitem__(self, name: str) -> Array:
        return self.quantities[name]

    def between(self, start: int, end: int) -> "State":
        rows = slice(max(start - self.minutes.start, 0), end - self.minutes.start)
        quantities = {name: values[rows] for name, values in self.quantities.items()}
        return State(self.fleet, self.minutes[rows], self.sessions, self.incidents, quantities)


def simulate(fleet: Fleet, incidents: Sequence[Incident], day: int) -> State:
    model = _Model(fleet, incidents, day)
    # Each step reads what the ones before it found.
    for step in (model.power, model.cpu, model.cache, model.memory, model.disk, model.network):
        model.q |= step()
    model.q |= model.experience() | model.web_and_broker() | model.vdisk_store() | model.glitches()
    return State(fleet, range(day * DAY, (day + 1) * DAY), model.sessions, incidents, model.q)


class _Model:
    def __init__(self, fleet: Fleet, incidents: Sequence[Incident], day: int) -> None:
        self.fleet = fleet
        self.day = day
        self.noise = Noise(fleet.seed, day, len(fleet))
        self.dial = dials(fleet, incidents, day)
        self.parent = fleet.placement(day)
        self.sessions = roster.sessions(fleet, day)
        self.users = roster.active(fleet, day, self.sessions)
        self.logons = self.tally(pl.col("logon"), pl.col("logon") + LOGON_MINUTES)
        self.away = self.tally(pl.col("away"), pl.col("back"))
        self.clock = np.arange(DAY)[:, None]
        self.reboot = np.array([m.reboot_minute for m in fleet.machines])
        # Web servers, brokers and PVS servers follow how busy the whole estate is, from 0 to about 1.
        busy = (self.users + 3 * self.logons).sum(axis=1, keepdims=True) / fleet.seats.sum()
        self.service = busy * (fleet.is_vm & (fleet.seats == 0))
        size, lot = self.noise.bursts(
            "bursts", BURSTS_PER_DAY * fleet.rough, BURST_MINUTES, BURST_LENGTH_SPREAD
        )
        # As a share of the machine's usual load.
        self.burst = np.nan_to_num(BURST_SIZE * np.exp(BURST_SIZE_SPREAD * size)) * fleet.is_vm
        self.q: dict[str, Array] = {"parent": self.parent, "disconnected": self.away, "burst_lot": lot}

    def tally(self, since: pl.Expr, until: pl.Expr) -> Array:
        return roster.tally(self.fleet, self.day, self.sessions, since, until)

    def total(self, values: Array) -> Array:
        """In each hypervisor's column, the sum over the VMs that it runs."""
        cells = self.clock * len(self.fleet) + self.parent
        running = values * self.fleet.is_vm * self.q["on"]
        return np.bincount(cells.ravel(), running.ravel(), cells.size).reshape(cells.shape)

    def with_totals(self, values: Array, own: Array | float = 0) -> Array:
        return np.where(self.fleet.is_vm, values, self.total(values) + own)

    def inherited(self, values: Array) -> Array:
        """In each VM's column, the value of its hypervisor."""
        return np.take_along_axis(values, self.parent, axis=1)

    def lost(self, name: str) -> Array:
        """A few minutes, about once a day, in which a source's samples never arrive."""
        lost: Array = ~np.isnan(self.noise.bursts(name, self.fleet.rough, 2, 0.4)[0])
        return lost

    def power(self) -> dict[str, Array]:
        fleet = self.fleet
        wanted = self.tally(pl.col("logon") - 3, pl.col("logoff") + 1) > 0
        on = (fleet.role != "desktop") | wanted
        on = np.where(self.day * DAY + self.clock >= fleet.out_from, fleet.runs_when_out, on)
        booting = fleet.streamed & (self.clock >= self.reboot) & (self.clock < self.reboot + REBOOT_MINUTES)
        silent = self.dial["silent"] > 0
        has_agent = (fleet.role != "esxi") & (fleet.role != "server")
        return {
            "on": on,
            "booting": booting,
            "agent_reports": on & ~booting & ~silent & has_agent & ~self.lost("agent"),
            "hypervisor_reports": on & ~self.inherited(silent | self.lost("hypervisor")),
        }

    def cpu(self) -> dict[str, Array]:
        fleet, noise, dial = self.fleet, self.noise, self.dial
        capacity = fleet.capacity_mhz
        pool_leader = np.array([fleet.vms(m.pool)[0] for m in fleet.machines])
        per_user = np.array([m.pool.cpu_mhz_per_user for m in fleet.machines]) * (1 + dial["cpu_growth"])
        per_user = (
            per_user * noise.drift("pool cpu", 0.03, DAY)[:, pool_leader] * noise.drift("cpu", 0.02, DAY)
        )
        work = per_user * (roster.active(fleet, self.day, self.sessions, weighted=True) + 0.05 * self.away)
        system = IDLE_MHZ_PER_CORE * fleet.cores + 0.3 * capacity * self.service + 6000 * self.q["booting"]
        wobble = noise.wobble("cpu", 0.07)
        system = (system + 0.4 * capacity * noise.blips("cpu", 3)) * wobble
        usual = system + (work + 2400 * self.logons) * wobble
        steady = noise.wobble("incident load", 0.006)
        # A program cannot ask for much more than the machine has.
        burst = np.clip(1.05 * capacity - usual, 0, usual * self.burst * noise.drift("burst", 0.15, 1))
        fault = np.maximum(dial["guest_load"] * capacity * steady - usual, 0)
        fault += dial["scan_load"] * capacity * wobble
        demand = usual + burst + fault
        asked = np.minimum(demand, capacity)

        # An overload takes up to half of each VM's spare CPU. The rest is the hypervisor's own work.
        own = 900 * wobble + 0.02 * self.total(asked)
        surge = np.maximum(dial["hypervisor_load"] * capacity * steady - self.total(asked) - own, 0)
        spare = self.total(capacity - asked)
        taken = np.minimum(surge / np.maximum(spare, 1), 0.5)
        asked = asked + self.inherited(taken) * (capacity - asked)
        asked = self.with_totals(asked, own + surge - taken * spare)
        load = self.inherited(asked / capacity)
        mhz = asked / np.maximum(load, 1)

        contention = 0.3 + 12 * np.minimum(load, 1) ** 9 + 60 * np.clip(load - 1, 0, 0.6)
        uneven = noise.wobble("ready", 0.08)
        granted = np.minimum(mhz / demand, 1)
        return {
            "users": self.with_totals(self.users),
            "has_sessions": self.with_totals(np.broadcast_to(fleet.seats, mhz.shape)) > 0,
            "cpu_mhz": mhz,
            "cpu_pct": 100 * mhz / capacity,
            "system_mhz": system * granted,
            "burst_mhz": burst * granted,
            "fault_mhz": fault * granted,
            "guest_load": np.where(fleet.is_vm, demand / capacity, 0.03),
            "ready_pct": (contention + dial["ready_pct"]) * uneven,
            "costop_pct": (0.06 * contention + dial["costop_pct"]) * uneven,
        }

    def cache(self) -> dict[str, Array]:
        """The PVS RAM cache fills with use, and on a normal day it is large enough."""
        yesterday = roster.active(self.fleet, self.day - 1, roster.sessions(self.fleet, self.day - 1))
        user_minutes = np.where(self.clock < self.reboot, yesterday.sum(axis=0), self.users.cumsum(axis=0))
        overflow = self.dial["overflow_gb"]
        in_ram = np.where(overflow > 0, RAM_CACHE_GB, np.minimum(0.2 + user_minutes / 10_000, RAM_CACHE_GB))
        return {"ram_cache_gb": in_ram * self.fleet.streamed, "overflow_gb": overflow}

    def memory(self) -> dict[str, Array]:
        fleet, dial = self.fleet, self.dial
        per_user = np.array([m.pool.mem_gb_per_user for m in fleet.machines])
        need = IDLE_GB + IDLE_MEMORY_SHARE * fleet.mem_gb + per_user * (self.users + self.away)
        need = need + 1.5 * self.service
        usual = need * self.noise.drift("memory", 0.025, 60) + self.q["ram_cache_gb"]
        need = np.maximum(usual + dial["leaked_gb"], dial["mem_used_share"] * fleet.mem_gb)
        fault = need - usual
        need = np.minimum(need, 0.997 * fleet.mem_gb)

        # The guest counts its balloon as used memory; the hypervisor has taken it back.
        balloon = np.minimum(self.inherited(dial["balloon_share"]) * fleet.mem_gb, fleet.mem_gb - need)
        # Hyper-V's VMs have static memory, so the host gives up all of it.
        on_host = self.total(np.where(fleet.on_esxi, need, fleet.mem_gb)) + 6
        on_host = np.where(dial["balloon_share"] > 0, 0.98 * fleet.mem_gb, on_host)
        used = np.where(fleet.is_vm, need + balloon, on_host)
        share = used / fleet.mem_gb
        shortage = np.maximum(share - 0.9, 0) * 10 * fleet.is_vm
        paging = self.noise.wobble("paging", 0.25)
        return {
            "mem_used_gb": used,
            "consumed_gb": np.where(fleet.is_vm, need, on_host),
            "committed_pct": 75 * share + 24 * shortage,
            "balloon_gb": self.with_totals(balloon),
            "swap_in_kbps": self.with_totals(self.inherited(dial["swap_in_kbps"]) * paging),
            "pages_in": (2 + self.users + 60 * self.logons + 2500 * shortage**2) * paging,
            "mem_shortage": shortage,
            "fault_gb": fault,
            "fault_handles": dial["leaked_handles"],
        }

    def disk(self) -> dict[str, Array]:
        fleet, noise, dial = self.fleet, self.noise, self.dial
        per_user = np.where(fleet.streamed, 0.8, 5) + dial["spilled_iops_per_user"]
        iops = 4 + per_user * self.users + np.where(fleet.streamed, 40, 150) * self.logons + 40 * self.service
        iops = iops * noise.wobble("iops", 0.12) * noise.drift("iops", 0.04, DAY)
        flood, burst = dial["flood_iops"] * noise.wobble("flood", 0.1), iops * self.burst
        storm = 1 + 0.5 * self.inherited(self.total(self.logons))
        usual = 2.5 * storm * noise.wobble("latency", 0.18) + 40 * noise.blips("latency", 2)
        latency = usual + (dial["disk_ms"] + self.inherited(dial["disk_ms"])) * noise.wobble(
            "slow disk", 0.08
        )
        latency += self.inherited(self.total(flood + burst)) / FLOOD_IOPS_PER_MS
        own_iops, own_ms = 5, 2 + dial["disk_ms"]
        everything = iops + flood + burst
        all_iops = self.with_totals(everything, own_iops)
        return {
            "iops": all_iops,
            "disk_ms": self.with_totals(everything * latency, own_iops * own_ms) / all_iops,
            "usual_iops": iops,
            "burst_iops": burst,
            "fault_iops": flood,
        }

    def network(self) -> dict[str, Array]:
        noise = self.noise
        kbps = 15 + 140 * self.users + 2500 * self.logons + 3000 * self.service + 9000 * self.q["booting"]
        kbps = kbps * noise.wobble("network", 0.12) * noise.drift("network", 0.04, DAY)
        drops = self.dial["drop_pct"] * noise.wobble("drops", 0.12) + 0.2 * noise.blips("drops", 6)
        return {"net_kbps": self.with_totals(kbps, 40), "drop_pct": drops}

    def experience(self) -> dict[str, Array]:
        q, dial = self.q, self.dial
        delay = 20 + 14 * q["ready_pct"] + 1.5 * q["disk_ms"] + 700 * q["mem_shortage"] ** 2
        delay += 1500 * np.clip(q["guest_load"] - 0.85, 0, 0.8) + 0.08 * q["swap_in_kbps"]
        return {
            "input_delay_ms": delay * self.noise.wobble("input delay", 0.12),
            "ica_extra_ms": dial["ica_ms"] + 4 * self.inherited(dial["drop_pct"]),
            "slowdown": 1 + np.maximum(delay - 100, 0) / 1500,
            "launch_slowdown": 1 + dial["launch_slowdown"],
            **{f"{phase}_extra_ms": dial[phase] for phase in LOGON_PHASES},
        }

    def web_and_broker(self) -> dict[str, Array]:
        noise, dial = self.noise, self.dial
        wobble = noise.wobble("requests", 0.08)
        queue = np.rint(dial["aspnet_queue"] * wobble + 4 * self.service * noise.blips("queue", 8))
        connections = np.where(dial["aspnet_queue"] > 0, QUEUEING_CONNECTIONS + queue, 8 + 120 * self.service)
        threads = np.maximum(3 * self.service, dial["busy_threads"]) * wobble
        probe = noise.wobble("probe", 0.12)
        return {
            "aspnet_queue": queue,
            "connections": np.rint(connections * wobble),
            "request_wait_ms": 80 * queue * probe,
            "request_run_ms": (150 + 60 * queue) * probe,
            "busy_threads": np.minimum(np.rint(threads), BROKER_THREADS),
            "broker_ms": (80 + 120 * self.service + dial["broker_ms"] + 1500 * noise.blips("probe", 2))
            * probe,
        }

    def glitches(self) -> dict[str, Array]:
        names = ("cpu_glitch", "memory_glitch", "disk_glitch", "sessions_glitch")
        return {name: self.noise.blips(name, 0.5 * self.fleet.rough) for name in names}

    def vdisk_store(self) -> dict[str, Array]:
        """Every night has a healthy merge, with the same small writes as a crawling one but at 15 MB/s."""
        nightly = 15_000 * ((self.clock >= 60) & (self.clock < 85))
        crawling = self.dial["merge_kbps"]
        wobble = self.noise.wobble("merge", 0.03)
        return {
            "merge_kbps": np.where(crawling > 0, crawling, nightly) * wobble,
            "vdisk_read_kbps": (50 + 1200 * self.service) * wobble,
        }
