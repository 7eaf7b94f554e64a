"""Finds who accounts for a finding: the VM, session, process or logon phase with most of the rise over its usual.

The finding's first hour is compared with the time before it. Where there is nothing before, all of the load counts.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl

from vdiscope.definitions.brokers import DIRECTOR, DIRECTOR_LOGON
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import FINDING_KEY
from vdiscope.periods import DAY, HOUR, MINUTE, Period, to_micros

ONSET = HOUR
# The minutes just before a finding already hold some of its rise.
_RUN_UP = 10 * MINUTE
USUAL = 2 * HOUR
# Logons come in the morning, and a long weekend may lie between two.
USUAL_LOGONS = 4 * DAY
MOST = 0.5
# A rise of less than this share of the load is noise, whoever has most of it.
_MATERIAL = 0.1
# Of two that rose alike, one has a little more than half by chance.
_TIMES_THE_NEXT = 2
LOAD_ROSE = 2.0

# The rows of a table in a period that match a condition.
Read = Callable[[str, Period, list[str], pl.Expr], pl.DataFrame]


@dataclass(frozen=True)
class _Load:
    """The columns that say how much of a resource each uses."""

    vm: str
    machine: str | None = None
    session: str | None = None
    process: str | None = None
    # A queue is slow under a high load and also when the service behind it slows, and then nobody is to blame.
    queue: bool = False
    unit: str = ""


_STORAGE = _Load("iops", "iops", process="io_per_s", queue=True, unit="IOPS")
LOADS = {
    "cpu": _Load("cpu_mhz", "cpu_pct", "cpu_pct", "cpu_pct"),
    "memory": _Load("mem_used_gb", "mem_used_gb", "mem_gb", "mem_gb"),
    "storage": _STORAGE,
    "pvs_cache": _STORAGE,
    "network": _Load("net_kbps", queue=True, unit="KB/s"),
}


@dataclass(frozen=True, slots=True)
class Culprit:
    # The machine that the session or process ran on, which for a hypervisor's finding is a VM.
    host: str | None = None
    user_name: str | None = None
    process: str | None = None
    phase: str | None = None
    # Of the rise, from 0 to 1. None where only its timing points to it.
    share: float | None = None
    # The machine's load in the finding's first hour, and before it.
    load: float | None = None
    usual: float | None = None

    @property
    def name(self) -> str | None:
        """What it has in common with the same culprit on another machine."""
        return self.phase or self.process or self.user_name or self.host

    @property
    def load_rose(self) -> bool:
        return self.load is not None and self.usual is not None and self.load > LOAD_ROSE * self.usual


@dataclass(frozen=True)
class _Rise:
    who: tuple[str | None, ...]
    share: float


class _Shares:
    """Who used how much in one place, by time."""

    def __init__(self, rows: pl.DataFrame, value: str, *who: str, each_reading: bool = False) -> None:
        self._who: list[tuple[str | None, ...]] = []
        self._ids, self._time, self._value = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
        self._each_reading, self._hosts = each_reading, pl.Series(dtype=pl.String)
        if rows[value].null_count() == rows.height:
            return
        rows = rows.select(*{"time", "host", *who, value}).drop_nulls(value).sort("time", *who, value)
        self._hosts = rows["host"]
        self._time, self._value = rows["time"].to_physical().to_numpy(), rows[value].to_numpy()
        self._who, self._ids = [(None,)], np.zeros(rows.height, np.int64)
        if who:
            named = rows.select(who)
            self._who = named.unique().sort(pl.all(), nulls_last=False).rows()
            self._ids += named.select(pl.struct(who).rank("dense") - 1).to_series().to_numpy()

    def means(self, period: Period, host: str | None = None) -> np.ndarray | None:
        """One who is absent from a minute used nothing in it."""
        first, last = np.searchsorted(self._time, [to_micros(period.start), to_micros(period.end)]).tolist()
        rows = np.arange(first, last)
        if host:
            rows = rows[self._hosts[first:last].eq_missing(host).to_numpy()]
        if not rows.size:
            return None
        ids, size = self._ids[rows], max(len(self._who), 1)
        counts = np.bincount(ids, minlength=size).clip(1)
        minutes = 1 + np.count_nonzero(np.diff(self._time[rows]))
        means: np.ndarray = np.bincount(ids, self._value[rows], size) / (
            counts if self._each_reading else minutes
        )
        return means

    def total(self, period: Period) -> float | None:
        return None if (means := self.means(period)) is None else float(means.sum())

    def names_anyone(self, period: Period) -> bool:
        means = self.means(period)
        return means is not None and any(any(self._who[each]) for each in np.flatnonzero(means))

    def most(
        self, during: Period, before: Period, whole: "_Shares | None" = None, host: str | None = None
    ) -> _Rise | None:
        """`whole` is the machine's own figure, which also holds what is not listed here.

        With `host`, that machine's rows `during` are set against all rows `before`.
        """
        now, usual = self.means(during, host), self.means(before)
        if now is None:
            return None
        rises = now if usual is None else now - usual
        load, rise = now.sum(), rises.sum()
        if whole and (whole_load := whole.total(during)) is not None:
            load, rise = max(load, whole_load), max(rise, whole_load - (whole.total(before) or 0))
        top = int(rises.argmax())
        second = np.delete(rises, top).max(initial=0)
        if rises[top] <= max(_MATERIAL * load, MOST * rise, _TIMES_THE_NEXT * second) or not any(
            self._who[top]
        ):
            return None
        return _Rise(self._who[top], float(rises[top] / max(rise, rises[top])))


def culprits(findings: pl.DataFrame, rules: Mapping[str, Rule], read: Read) -> pl.DataFrame:
    """A row for each finding that has a culprit or a load. `findings` need be right only for their first hour."""
    findings = findings.filter(pl.col("resource").is_in([*LOADS, "logon"]), pl.col("process").is_null())
    if findings.is_empty():
        return pl.DataFrame()
    first, last = findings.select(first=pl.col("time").min(), last=pl.col("time").max()).row(0)
    usage = _Usage(read, Period(first, last + ONSET), findings)
    found = [(number, culprit) for number, culprit in enumerate(_each(findings, rules, usage)) if culprit]
    fields = {f"culprit_{name}": [getattr(each, name) for _, each in found] for name in Culprit.__slots__}
    return findings.select(FINDING_KEY)[[number for number, _ in found]].hstack(pl.DataFrame(fields))


def _each(findings: pl.DataFrame, rules: Mapping[str, Rule], usage: "_Usage") -> Iterator[Culprit | None]:
    names = ("time", "last_seen_at", "rule", "resource", "host", "pool", "role", "parent_host", "instance")
    for start, end, name, resource, host, pool, role, parent, instance in findings.select(names).iter_rows():
        during, rule = Period(start, min(end, start + ONSET)), rules.get(name)
        if resource == "logon":
            yield (
                usage.phase(host, pool, during, instance == DIRECTOR_LOGON)
                if rule and rule.metric == "ms"
                else None
            )
        elif host is None:
            yield None
        elif role in HYPERVISORS:
            yield usage.on_hypervisor(host, LOADS[resource], during)
        elif rule and rule.blames_hypervisor and not LOADS[resource].queue:
            # It waits for what others use.
            yield parent and usage.on_hypervisor(parent, LOADS[resource], during)
        else:
            yield usage.on_machine(host, LOADS[resource], during)


def _before(start: datetime, length: timedelta) -> Period:
    return Period(start - length, start - _RUN_UP)


class _Usage:
    """Reads each table once for the machines in question, and only when it is needed."""

    def __init__(self, read: Read, period: Period, findings: pl.DataFrame) -> None:
        self._read, self._period = read, period
        self._hosts = {*findings["host"], *findings["parent_host"]} - {None}
        self._rows = cache(self._read_rows)
        self._by_place = cache(lambda table, key: self._rows(table).partition_by(key, as_dict=True))
        self._none = cache(lambda table: self._rows(table).clear())
        self._shares, self._phases = cache(self._shares_of), cache(self._phases_of)

    def on_hypervisor(self, host: str, load: _Load, during: Period) -> Culprit:
        before, own = _before(during.start, USUAL), self._shares("host_minutes", "host", host, load.vm)
        found = Culprit(load=own.total(during), usual=own.total(before))
        vm = self._shares("host_minutes", "parent_host", host, load.vm, "host").most(during, before, own)
        if vm is None or (load.queue and not found.load_rose):
            return found
        inside = self.on_machine(str(vm.who[0]), load, during)
        return replace(inside, host=vm.who[0], share=vm.share, load=found.load, usual=found.usual)

    def on_machine(self, host: str, load: _Load, during: Period) -> Culprit:
        before = _before(during.start, USUAL)
        own = self._shares("host_minutes", "host", host, load.machine or load.vm)
        found = Culprit(load=own.total(during), usual=own.total(before))
        if load.queue and not found.load_rose:
            return found
        inside = self._inside(host, load, during)
        if load.process == "io_per_s" and self._of_programs(host, load.process).total(during) is None:
            # Few logs have each process's I/O. One that woke up with the load is then the best evidence.
            busy = self._inside(host, LOADS["cpu"], during)
            inside = busy and replace(busy, share=None)
        return replace(inside, load=found.load, usual=found.usual) if inside else found

    def _inside(self, host: str, load: _Load, during: Period) -> Culprit | None:
        before = _before(during.start, USUAL)
        # A process's I/O includes the network and the cache, so it is no share of the disks'.
        whole = None if load.queue else self._shares("host_minutes", "host", host, load.machine)

        def most(table: str, value: str | None, *who: str) -> _Rise | None:
            return (
                self._shares(table, "host", host, value, *who).most(during, before, whole) if value else None
            )

        program = most("process_minutes", load.process, "process", "user_name")
        # One program may do the same in every session.
        program = program or most("process_minutes", load.process, "process")
        # Programs with their owners are the better measure of a session, as they show the services beside it.
        if load.process and self._of_programs(host, load.process).names_anyone(during):
            session = most("process_minutes", load.process, "user_name")
        else:
            session = most("user_minutes", self._session_figure(host, load, during), "user_name")
        if program:
            process, *owner = program.who
            # Where the source gives no owner, a session that rose as much as the program must be the one.
            user_name = next(filter(None, [*owner, *(session.who if session else [])]), None)
            return Culprit(host, user_name, process, share=program.share)
        return Culprit(host, session.who[0], share=session.share) if session else None

    def _session_figure(self, host: str, load: _Load, during: Period) -> str | None:
        """Sessions whose CPU adds up to more than their machine's are counted as 100% for each CPU."""
        if load.session != "cpu_pct":
            return load.session
        sessions, machine = (
            self._shares(table, "host", host, "cpu_pct").total(during)
            for table in ("user_minutes", "host_minutes")
        )
        return (
            "cpu_pct_over_cpus"
            if sessions and machine and sessions > (1 + _MATERIAL) * machine
            else "cpu_pct"
        )

    def _of_programs(self, host: str, value: str) -> _Shares:
        return self._shares("process_minutes", "host", host, value, "user_name")

    def phase(self, host: str | None, pool: str, during: Period, by_director: bool) -> Culprit | None:
        """The usual is the pool's, since one machine sees few logons. Director's phases are not the agent's."""
        before = _before(during.start, USUAL_LOGONS)
        # A phase is recorded when it ends, which is before its logon does.
        phase = self._phases(pool, by_director).most(
            during.widened(2 * MINUTE, timedelta(0)), before, host=host
        )
        return Culprit(phase=phase.who[0], share=phase.share) if phase else None

    def _phases_of(self, pool: str, by_director: bool) -> _Shares:
        chosen = pl.col("pool").eq_missing(pool) & (pl.col("method").eq_missing(DIRECTOR) == by_director)
        return _Shares(self._rows("timings").filter(chosen), "ms", "name", each_reading=True)

    def _shares_of(self, table: str, key: str, place: str, value: str, *who: str) -> _Shares:
        rows = self._by_place(table, key).get((place,), self._none(table))
        return _Shares(rows, value, *who)

    def _read_rows(self, table: str) -> pl.DataFrame:
        period, chosen = self._period.widened(USUAL, timedelta(0)), pl.col("host").is_in(self._hosts)
        if table == "timings":
            period = self._period.widened(USUAL_LOGONS, timedelta(0))
            return self._read(
                table,
                period,
                ["time", "host", "pool", "name", "method", "ms"],
                pl.col("kind") == "logon_phase",
            )
        if table == "host_minutes":
            figures = {name for load in LOADS.values() for name in (load.vm, load.machine) if name}
            chosen |= pl.col("parent_host").is_in(self._hosts)
            return self._read(
                table, period, ["time", "host", "parent_host", "vcpus", *sorted(figures)], chosen
            )
        machines = self._rows("host_minutes").select("time", "host", "vcpus")
        chosen, names = (
            pl.col("host").is_in(machines["host"].unique().implode()),
            ["time", "host", "user_name", "cpu_pct", "mem_gb"],
        )
        if table == "process_minutes":
            return self._read(table, period, [*names, "process", "io_per_s"], chosen)
        sessions = self._read(table, period, names, chosen).join(machines, on=["time", "host"], how="left")
        return sessions.with_columns(cpu_pct_over_cpus=pl.col("cpu_pct") / pl.col("vcpus").fill_null(1))
