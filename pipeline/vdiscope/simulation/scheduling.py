"""Gives each fault of a plan a host, a time and a culprit."""

from dataclasses import replace

import numpy as np
import polars as pl

from vdiscope.simulation import roster
from vdiscope.simulation.fleet import NEVER, Fleet, Machine
from vdiscope.simulation.incidents import Culprit, Incident, at_fault, next_reboot
from vdiscope.simulation.kinds import KINDS, Kind
from vdiscope.simulation.noise import Array, generator
from vdiscope.simulation.plan import DAY, Fault, Plan, to_minute, to_time

ATTEMPTS = 2000
ATTEMPTS_IF_ROOM = 300
BUSY_USERS = 8  # a host with fewer is not "in use"
GAP_MINUTES = 60  # between two incidents on one hypervisor


def schedule(plan: Plan, fleet: Fleet) -> tuple[Incident, ...]:
    """Faults are placed in the plan's order, so put those with the least freedom first."""
    scheduler = _Scheduler(plan, fleet)
    for fault in plan.faults:
        scheduler.place(fault)
    return tuple(sorted(scheduler.incidents, key=lambda incident: incident.start))


class _Scheduler:
    def __init__(self, plan: Plan, fleet: Fleet) -> None:
        self.plan = plan
        self.fleet = fleet
        self.rng = generator(plan.seed, "incidents")
        self.days: dict[int, Array] = {}
        self.incidents: list[Incident] = []
        # The hypervisors of each incident.
        self.booked: list[set[int]] = []

    def place(self, fault: Fault) -> None:
        if fault.kind not in KINDS:
            raise ValueError(f"unknown kind of incident {fault.kind!r}; there are: {', '.join(KINDS)}")
        kind = KINDS[fault.kind]
        if fault.shape and fault.shape not in kind.shapes:
            raise ValueError(f"{fault.kind} cannot be {fault.shape!r}; it can be: {', '.join(kind.shapes)}")
        candidates = [m for m in self.fleet.machines if self._suits(m, kind, fault)]
        attempts = ATTEMPTS_IF_ROOM if fault.if_room else ATTEMPTS
        for _ in range(attempts if candidates else 0):
            if self._attempt(fault, kind, candidates[self.rng.integers(len(candidates))]):
                return
        if not fault.if_room:
            raise ValueError(
                f"no suitable host is in use and free for {fault.kind} from {fault.earliest} to {fault.latest}"
            )

    def _suits(self, machine: Machine, kind: Kind, fault: Fault) -> bool:
        pool, per_session_from = machine.pool, self.plan.per_session_from
        per_session = bool(per_session_from and per_session_from <= fault.earliest)
        has = {
            "esxi": pool.platform == "esxi",
            "streamed": pool.streamed,
            "ica_latency": pool.ica_latency or per_session,
            "processes": per_session,
        }
        return (
            machine.role in kind.roles and fault.pool in (None, pool.name) and has.get(kind.needs or "", True)
        )

    def _attempt(self, fault: Fault, kind: Kind, machine: Machine) -> bool:
        fleet, rng = self.fleet, self.rng
        start = int(rng.integers(to_minute(fault.earliest), to_minute(fault.latest) + 1))
        shortest, longest = kind.minutes
        length = fault.minutes or int(shortest * (longest / shortest) ** rng.random())
        ends = {"hours": start + length, "until_reboot": next_reboot(machine, start), "for_good": NEVER}
        end = ends[kind.lasts]
        host = None if kind.whole_pool else machine.name
        faulty = at_fault(fleet, host, machine.pool.name)

        users, logons, parent = self._between(start, start + length)
        if fleet.is_vm[machine.index] and not kind.vm:
            involved = np.isin(np.arange(len(fleet)), faulty) & np.ones_like(parent, bool)
        else:
            involved = parent == machine.home
        serves_sessions = machine.role not in ("web", "broker", "pvs")
        if kind.needs == "logons":
            if logons[:20, faulty].sum() < BUSY_USERS:
                return False
        elif serves_sessions and (users * involved).sum(axis=1).min() < BUSY_USERS * len(faulty):
            return False

        if kind.lasts == "until_reboot":
            parent = self._between(start, end)[2]
        hypervisors = set(parent[:, faulty].ravel().tolist())
        near = [
            position
            for position, (other, others) in enumerate(zip(self.incidents, self.booked, strict=True))
            if others & hypervisors
            and start < other.minutes.stop + GAP_MINUTES
            and other.minutes.start < end + GAP_MINUTES
        ]
        if len(near) != fault.overlaps or not all(_can_join(self.incidents[at], kind, start) for at in near):
            return False
        for position in near:
            self.incidents[position] = replace(self.incidents[position], overlapping=True)

        affected = set(np.flatnonzero(involved.any(axis=0)).tolist())
        if kind.reaches_hypervisors:
            affected |= hypervisors
        self.booked.append(hypervisors)
        self.incidents.append(
            Incident(
                kind=fault.kind,
                host=host,
                pool=machine.pool.name,
                affected=tuple(sorted(fleet.machines[index].name for index in affected)),
                start=to_time(start),
                end=None if end == NEVER else to_time(end),
                strength=rng.random() if fault.strength is None else fault.strength,
                shape=fault.shape or kind.shapes[0],
                culprit=self._culprit(fault, kind, machine, range(start, end)),
                overlapping=fault.overlaps,
            )
        )
        return True

    def _culprit(self, fault: Fault, kind: Kind, machine: Machine, span: range) -> Culprit:
        rng = generator(self.plan.seed, f"culprit on {machine.name}", span.start)
        if kind.vm:
            return Culprit(vm=machine.name)
        if kind.phases:
            return Culprit(phase=fault.culprit or str(rng.choice(kind.phases)))
        if not kind.programs + kind.services:
            return Culprit()
        process = fault.culprit or str(rng.choice(kind.programs + kind.services))
        throughout = roster.sessions(self.fleet, span.start // DAY).filter(
            pl.col("machine") == machine.index, pl.col("logon") <= span.start, pl.col("logoff") >= span.stop
        )
        # With nobody logged on for all of it, a scheduled task has started the program.
        if process in kind.services or throughout.is_empty():
            return Culprit(process)
        session = throughout[int(rng.integers(len(throughout)))].select("session_id", roster.ACCOUNT)
        return Culprit(process, *session.row(0))

    def _between(self, start: int, end: int) -> Array:
        """Users, logons and hypervisors, each by minute and machine."""
        days = range(start // DAY, (end - 1) // DAY + 1)
        parts = [self._day(day)[:, max(start - day * DAY, 0) : end - day * DAY] for day in days]
        return np.concatenate(parts, axis=1)

    def _day(self, day: int) -> Array:
        if day not in self.days:
            sessions = roster.sessions(self.fleet, day)
            users = roster.active(self.fleet, day, sessions)
            logons = roster.tally(self.fleet, day, sessions, pl.col("logon"), pl.col("logon") + 1)
            self.days[day] = np.stack([users, logons, self.fleet.placement(day)]).astype(np.int16)
        return self.days[day]


def _can_join(first: Incident, kind: Kind, start: int) -> bool:
    """The second begins while the first goes on. Each has its own cause, and neither hides the other's data."""
    causes = KINDS[first.kind].causes
    return (
        first.minutes.start <= start < first.minutes.stop - 15
        and not first.overlapping
        and not {*causes} & {*kind.causes}
        and "agent" not in causes + kind.causes
    )
