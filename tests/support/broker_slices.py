"""Runs the simulator for a slice of a brokered site, and keeps what a broker would see of it.

The simulator holds a day of every machine in memory, so a large site is made of slices that each have every pool.
Times in the frames are milliseconds since 1970, and `machine` counts the site's VMs from 0.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from vdiscope.simulation import Culprit, Estate, Incident, Plan, Pool
from vdiscope.simulation.emit_timings import PHASE_MS, timed_logons
from vdiscope.simulation.fleet import Fleet
from vdiscope.simulation.model import simulate
from vdiscope.simulation.plan import DAY, Outage, to_minute, to_time

SECOND, MINUTE, HOUR = 1000, 60_000, 3_600_000
SMALLEST, SLICE_MACHINES = 16, 250
DISTINCT_SLICES = 4  # further slices repeat these under other names, which makes 5,000 machines affordable
ACCOUNTS_A_SLICE = 10_000
# Each pool with its share of the machines and its least size. The last takes the rest.
POOLS = (
    (Pool("clinical", "session-host", (), (), cpu_mhz_per_user=340, shifts=True), 0.07, 2),
    (Pool("office", "session-host", (), (), cpu_mhz_per_user=280, mem_gb_per_user=0.7), 0.09, 5),
    (Pool("wards", "session-host", (), (), cpu_mhz_per_user=240, mem_gb_per_user=0.5, shifts=True), 0.03, 2),
    (Pool("training", "session-host", (), (), cpu_mhz_per_user=200, shifts=True), 0.008, 2),
    (Pool("radiology", "desktop", (), (), cpu_mhz_per_user=1100, mem_gb_per_user=3, shifts=True), 0.2, 2),
    (Pool("desktops", "desktop", (), (), cpu_mhz_per_user=600, mem_gb_per_user=2), None, 3),
)
VMS_A_HYPERVISOR = {"session-host": 5, "desktop": 16}
SLOW_POOL, SLOW_PHASE, FAILING_POOL, EMPTY_POOL = "clinical", "profile", "wards", "training"


def ms(time):
    return round(time.timestamp() * 1000)


def slow_period(end):
    """The last three hours before `end` that begin with a change of shift, when people log on."""
    start = (to_minute(end) - 180 - 360) // 480 * 480 + 360
    return to_time(start), to_time(start + 180)


def slices(machines, start, end, seed):
    if machines < SMALLEST:
        raise ValueError(f"a site needs at least {SMALLEST} machines, not {machines}")
    count = math.ceil(machines / SLICE_MACHINES)
    edges = [machines * number // count for number in range(count + 1)]
    return [
        Slice(n, edges[n], edges[n + 1] - edges[n], start, end, seed * DISTINCT_SLICES + n % DISTINCT_SLICES)
        for n in range(count)
    ]


@dataclass(frozen=True)
class Slice:
    number: int
    first: int  # its first machine
    size: int
    start: datetime
    end: datetime
    seed: int

    @cached_property
    def plan(self):
        pools, taken = {}, 0
        for pool, share, least in POOLS:
            count = max(round(share * self.size), least) if share else self.size - taken
            numbers = range(self.first + taken, self.first + taken + count)
            hosts = tuple(f"{pool.name[:4]}{number:04}" for number in numbers)
            hypervisors = tuple(f"esx{number:04}" for number in numbers[:: VMS_A_HYPERVISOR[pool.role]])
            pools[pool.name] = replace(pool, hosts=hosts, hypervisors=hypervisors)
            taken += count
        office, desktops = pools["office"].hosts, pools["desktops"].hosts
        outages = [
            (office[-1], 150, "unregistered"),
            (desktops[-1], 120, "unregistered"),
            (office[-2], 600, "maintenance"),
            (desktops[-2], 480, "maintenance"),
            (office[-3], 360, "off"),
            *((host, 90, "unregistered") for host in pools[EMPTY_POOL].hosts),
        ]
        return Plan(
            self.seed,
            self.start,
            (self.end - self.start) / timedelta(days=1),
            tuple(pools.values()),
            outages=tuple(Outage(host, self.end - timedelta(minutes=ago), s) for host, ago, s in outages),
        )

    @cached_property
    def fleet(self):
        return Fleet(self.plan)

    def day(self, day):
        slow = Incident(
            "slow_logons", None, SLOW_POOL, (), *slow_period(self.end), 0, culprit=Culprit(phase=SLOW_PHASE)
        )
        return simulate(self.fleet, [slow], day)

    def machines(self):
        fleet, outages = self.fleet, {outage.host: outage for outage in self.plan.outages}
        vms = [m for m in fleet.machines if fleet.is_vm[m.index]]
        return pl.DataFrame(
            {
                "machine": range(self.first, self.first + self.size),
                "host": [m.name for m in vms],
                "pool": [m.pool.name for m in vms],
                "role": [m.role for m in vms],
                "hypervisor": [fleet.machines[m.home].fqdn for m in vms],
                "mem_gb": fleet.mem_gb[fleet.is_vm],
                "outage": [outages[m.name].state if m.name in outages else None for m in vms],
                "outage_from": [ms(outages[m.name].start) if m.name in outages else None for m in vms],
            }
        )

    def placed(self, frame):
        """A frame of this slice's `history`, or its twin's, with the site's numbers for machines and people."""
        offsets = {"machine": self.first, "account": self.number * ACCOUNTS_A_SLICE}
        return frame.with_columns(pl.col(name) + by for name, by in offsets.items() if name in frame.columns)


class Agents(Estate):
    """A slice as the agents on some of its machines report it. No hypervisor is read."""

    def __init__(self, part, hosts, per_session_from):
        super().__init__(replace(part.plan, per_session_from=per_session_from))
        has_agent = np.isin(part.fleet.names, list(hosts))

        @lru_cache(maxsize=1)
        def day(number):
            state = part.day(number)
            state.quantities["agent_reports"] &= has_agent
            state.quantities["hypervisor_reports"] &= False
            accounts = pl.col("account") + part.number * ACCOUNTS_A_SLICE
            return replace(state, sessions=state.sessions.with_columns(accounts))

        self._day = day


def history(part, raw_from):
    """The slice's sessions, hours, five-minute samples since `raw_from`, and changes of power."""
    first, stop = to_minute(part.start), to_minute(part.end)
    is_vm = part.fleet.is_vm
    names = ("on", "users", "disconnected", "cpu_pct", "mem_used_gb", "iops", "disk_ms", "input_delay_ms")
    days, sessions = {name: [] for name in names}, []
    # A session that is open at the start began at most 14 hours before it.
    first_day = (first - 14 * 60) // DAY
    for number in range(first_day, stop // DAY + 1):
        state = part.day(number)
        sessions.append(timed_logons(state))
        for name in names:
            days[name].append(state[name][:, is_vm])
    # It runs on to the end of the last hour, so that it divides into hours.
    rows = slice(first - first_day * DAY, (stop // 60 + 1) * 60 - first_day * DAY)
    minutes = {name: np.concatenate(arrays)[rows] for name, arrays in days.items()}
    columns = [f"{name}_ms" for name in ("whole", *PHASE_MS)]
    sessions = pl.concat(sessions).filter(pl.col("logoff") > first, pl.col("logon") <= stop)
    sessions = sessions.select(
        "account",
        pl.col("away", "back", "logoff") * MINUTE,
        pl.col(columns).round().cast(pl.Int64),
        machine=pl.Series(np.cumsum(is_vm) - 1).gather(sessions["machine"]),
        # The logon time that the agent gives.
        start=pl.col("logon") * MINUTE - (1 + pl.col("account") % 20) * SECOND,
    )
    return {
        "sessions": sessions,
        "hours": _hours(minutes, first),
        "samples": _samples(minutes, first).filter(pl.col("time").is_between(ms(raw_from), ms(part.end))),
        "power": _power(minutes["on"], first),
    }


def _hours(minutes, first):
    def by_hour(values):
        return (values * minutes["on"]).reshape(-1, 60, values.shape[1])

    users, away = minutes["users"], minutes["disconnected"]
    cpu, memory = minutes["cpu_pct"], minutes["mem_used_gb"]
    sums = {
        "minutes": minutes["on"],
        "used_minutes": users > 0,
        "empty_minutes": users + away == 0,
        "users_sum": users,
        "disconnected_sum": away,
        "cpu_sum": cpu,
        "mem_sum": memory,
        "used_cpu_sum": cpu * (users > 0),
        "used_mem_sum": memory * (users > 0),
        "iops_sum": minutes["iops"],
        "disk_ms_sum": minutes["disk_ms"],
    }
    figures = {name: by_hour(values).sum(axis=1) for name, values in sums.items()}
    figures |= {"peak_cpu": by_hour(cpu).max(axis=1), "peak_mem": by_hour(memory).max(axis=1)}
    hour, machine = np.nonzero(figures["minutes"])
    picked = {name: values[hour, machine] for name, values in figures.items()}
    return pl.DataFrame({"machine": machine, "time": first * MINUTE + hour * HOUR, **picked})


def _samples(minutes, first):
    """Each is the mean of the five minutes before it, with the sessions that are open at its own time."""
    on = minutes["on"]
    due = (first + np.arange(len(on))[:, None] - np.arange(on.shape[1])) % 5 == 0
    due[:5] = False
    row, machine = np.nonzero(due & on & np.roll(on, 1, axis=0))
    window = row[:, None] - np.arange(1, 6), machine[:, None]
    means = {
        name: np.average(minutes[name][window], axis=1, weights=on[window])
        for name in ("cpu_pct", "mem_used_gb", "input_delay_ms")
    }
    return pl.DataFrame(
        {
            "machine": machine,
            "time": (first + row) * MINUTE + machine * 7919 % 39_000,
            "open": (minutes["users"] + minutes["disconnected"])[row, machine].round().astype(int),
            **means,
        }
    )


def _power(on, first):
    row, machine = np.nonzero(np.vstack([np.ones_like(on[:1]), on[1:] != on[:-1]]))
    return pl.DataFrame({"machine": machine, "time": (first + row) * MINUTE, "on": on[row, machine]})
