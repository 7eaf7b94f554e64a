"""The estates that the demo and the accuracy tests use."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice

from vdiscope.simulation.estate import Estate
from vdiscope.simulation.kinds import KINDS
from vdiscope.simulation.noise import generator
from vdiscope.simulation.plan import Fault, Plan, Pool, Role, to_minute, to_time

HOUR = timedelta(hours=1)
FORTNIGHT_START = datetime(2026, 3, 2, tzinfo=UTC)  # a Monday
_PASSING = [name for name, kind in KINDS.items() if kind.lasts != "for_good"]


def _names(prefix: str, last: int, first: int = 1) -> tuple[str, ...]:
    return tuple(f"{prefix}{number:02}" for number in range(first, last + 1))


def demo_estate(end: datetime, seed: int = 1) -> Estate:
    """A small hospital's last week. One of its ESXi hosts is out of CPU at `end`, and for two hours more."""
    end = to_time(to_minute(end))
    shared = ("esx05",)
    pools = (
        Pool(
            "clinical", "session-host", _names("clin", 6), _names("esx", 2), cpu_mhz_per_user=340, shifts=True
        ),
        Pool("office", "session-host", _names("office", 6), _names("esx", 4, 3), streamed=True),
        Pool("finance", "session-host", _names("fin", 3), _names("hv", 1), "hyperv", 320, streamed=True),
        Pool("desktops", "desktop", _names("desk", 3), shared, cpu_mhz_per_user=600, mem_gb_per_user=2),
        Pool("web", "web", _names("web", 2), shared),
        Pool("brokers", "broker", _names("xml", 1), shared),
        Pool("pvs", "pvs", _names("pvs", 1), shared),
    )

    def fault(kind: str, earliest: float, latest: float, minutes: int, pool: str | None = None) -> Fault:
        return Fault(kind, end - earliest * HOUR, end - latest * HOUR, pool, minutes, strength=0.5)

    faults = (
        fault("esxi_cpu", 0.75, 0.75, 165, "clinical"),
        fault("aspnet_queue", 4, 3, 50),
        fault("slow_appv", 8, 5, 100, "clinical"),
        fault("hypervisor_storage", 15, 11, 70, "clinical"),
        replace(fault("guest_memory", 23, 18, 80, "clinical"), culprit="chrome"),
        fault("broker_busy", 60, 30, 45),
        replace(fault("slow_logons", 130, 30, 90, "office"), culprit="profile"),
        fault("pvs_cache_full", 140, 44, 120, "finance"),
    )
    days = 7 + 1 / 32
    return Estate(
        Plan(seed, end - timedelta(days=days), days, pools, faults, per_session_from=end - 24 * HOUR)
    )


def fortnight(seed: int, incidents: int = 0, *, per_session: bool = False, rough: bool = False) -> Estate:
    """200 machines for 14 days. Incidents are steps, and take in turn the 20 kinds that it can show."""
    host: Role = "session-host"
    shared = _names("esx", 22, 21)
    pools = (
        Pool("clinical", host, _names("clin", 25), _names("esx", 5), cpu_mhz_per_user=300, shifts=True),
        Pool("wards", host, _names("ward", 15), _names("hv", 3), "hyperv", 240, 0.5, shifts=True),
        Pool("office", host, _names("office", 30), _names("esx", 11, 6), streamed=True),
        Pool("finance", host, _names("fin", 20), _names("hv", 7, 4), "hyperv", 260, streamed=True),
        Pool("helpdesk", host, _names("help", 20), _names("esx", 15, 12), "esxi", 220, 0.45, streamed=True),
        Pool("research", host, _names("lab", 15), _names("esx", 18, 16), "esxi", 330, 0.75, ica_latency=True),
        Pool("desktops", "desktop", _names("desk", 36), _names("esx", 20, 19), "esxi", 600, 2),
        Pool("web", "web", _names("web", 6), shared),
        Pool("brokers", "broker", _names("xml", 2), shared),
        Pool("pvs", "pvs", _names("pvs", 2), shared),
    )
    start = FORTNIGHT_START
    # The lasting change comes once, and first, since it keeps its pool to itself from then on.
    lasting = [Fault("cpu_per_user", start + 7 * 24 * HOUR, start + 10.5 * 24 * HOUR)]
    passing = cycle(name for name in _PASSING if not KINDS[name].vm and KINDS[name].needs != "processes")
    others = [Fault(name, start + HOUR, start + 13.75 * 24 * HOUR) for name in islice(passing, incidents)]
    faults = tuple(lasting + others)[:incidents]
    return Estate(Plan(seed, start, 14, pools, faults, start if per_session else None, rough))


def rough_estate(seed: int, days: int = 1, *, healthy: bool = False) -> Estate:
    """48 machines with every counter, bursts and glitches, and faults of every shape, a third of them in pairs."""
    host: Role = "session-host"
    pools = (
        Pool("clinical", host, _names("clin", 6), _names("esx", 2), cpu_mhz_per_user=340, shifts=True),
        Pool("labs", host, _names("lab", 6), _names("esx", 4, 3), "esxi", 330, 0.75, shifts=True),
        Pool("wards", host, _names("ward", 6), _names("hv", 2), "hyperv", 300, 0.5, shifts=True),
        Pool("helpdesk", host, _names("help", 3), ("esx05",), "esxi", 220, 0.45, shifts=True),
        Pool("office", host, _names("office", 6), _names("esx", 7, 6), streamed=True),
        Pool("databases", "server", _names("sql", 4), _names("esx", 4)),
        Pool("reporting", "server", _names("report", 1), ("hv01",), "hyperv"),
        Pool("web", "web", _names("web", 2), ("esx08",)),
        Pool("brokers", "broker", _names("xml", 2), ("esx08", "esx09")),
        Pool("pvs", "pvs", _names("pvs", 1), ("esx09",)),
    )
    start, rng = FORTNIGHT_START, generator(seed, "faults")

    def fault(name: str, overlaps: bool) -> Fault:
        """The first hours are healthy, and the last fault has time to run its course."""
        kind = KINDS[name]
        latest = start + timedelta(days=days, minutes=-kind.minutes[1])
        shape = kind.shapes[rng.integers(len(kind.shapes))]
        return Fault(name, start + 3 * HOUR, latest, shape=shape, overlaps=overlaps, if_room=True)

    def faults(count: int, *, overlaps: bool) -> list[Fault]:
        return [fault(str(name), overlaps) for name in islice(cycle(rng.permutation(_PASSING)), count)]

    planned = () if healthy else (*faults(30 * days, overlaps=False), *faults(8 * days, overlaps=True))
    return Estate(Plan(seed, start, days, pools, planned, per_session_from=start, rough=True))
