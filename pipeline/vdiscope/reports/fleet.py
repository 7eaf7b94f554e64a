"""The heat map of machines by time, and the figures behind each machine's own view."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.reports import figures
from vdiscope.reports.clock import duration_text, step_for
from vdiscope.reports.document import Fleet, HeatRow, Section, one_line, quantity
from vdiscope.reports.evidence import mean_sql
from vdiscope.reports.scope import Scope

_MOST_ROWS = 40
_MOST_POOLS = 20
# Steps over all machines. A large estate gets longer steps, which keeps its page small.
_MOST_CELLS = 60_000
_METRICS = {
    "cpu_pct": "CPU",
    "users": "Users",
    "mem_used_gb": "Memory in use",
    "disk_latency_ms": "Disk latency",
}


def estate_section(scope: Scope) -> Section:
    if not (scope.hosts and scope.extent):
        return Section("The estate")
    return Section("The estate", fleet=_fleet(scope, scope.extent), page_only=True)


def machines_section(scope: Scope) -> Section:
    return Section("Machines", tables=[figures.load("", scope.hosts)], page_only=True)


def _fleet(scope: Scope, extent: Period) -> Fleet:
    step = step_for(extent, min(96, max(24, _MOST_CELLS // len(scope.hosts))))
    period = extent.aligned(step)
    steps = [each.start for each in period.split(step)]
    machines = _machines(scope, period, step, len(steps))
    marks = _marks(scope, period, step, len(steps))
    rows = {
        name: HeatRow(
            name, True, [(cpu, marks[name].get(index)) for index, cpu in enumerate(each["series"][0])]
        )
        for name, each in machines.items()
    }
    groups, left_out = _groups(scope, rows, marks)
    levels = {rule.metric: rule.raise_level for rule in scope.site.rules.values() if not rule.scale}
    return Fleet(
        f"Mean CPU in each {duration_text(step)}, with findings marked.{left_out}",
        [scope.clock.text(time) for time in steps],
        {
            (time - period.start.timestamp()) / (period.end - period.start).total_seconds(): label
            for time, label in scope.clock.ticks(period, 8).items()
        },
        groups,
        [
            {"title": title, "unit": scope.site.catalog.figures[name].unit, "warning": levels.get(name)}
            for name, title in _METRICS.items()
        ],
        machines,
    )


def _machines(scope: Scope, period: Period, step: timedelta, count: int) -> dict[str, Record]:
    machines: dict[str, Record] = {
        host["host"]: {
            "name": one_line(host["host"]),
            "about": ", ".join(filter(None, (host["role"], host["pool"] and f"pool {host['pool']}"))),
            "parent": host["parent_host"] and one_line(host["parent_host"]),
            "cost": [
                quantity(host[name], scope.site.catalog.figures[name].unit)
                for name in figures.PER_USER
                if host[name] is not None
            ],
            "series": [[None] * count for _ in _METRICS],
            "findings": [],
        }
        for host in scope.hosts
    }
    means = ", ".join(mean_sql(scope, name) for name in _METRICS)
    for row in scope.ask(
        f"""SELECT host, floor(epoch(time - $first) / $seconds)::INTEGER AS step, [{means}] AS means
            FROM host_minutes WHERE time >= $start AND time < $end GROUP BY 1, 2""",
        first=period.start,
        seconds=step.total_seconds(),
    ):
        for series, mean in zip(machines[row["host"]]["series"], row["means"], strict=True):
            series[row["step"]] = mean and float(f"{mean:.3g}")
    for each in scope.findings:
        if each["host"] in machines:
            when = scope.clock.span_text(each["started_at"], each["last_seen_at"])
            where = f" ({each['instance']})" if each["instance"] else ""
            machines[each["host"]]["findings"].append([each["severity"], f"{each['title']}{where}: {when}"])
    return machines


def _marks(scope: Scope, period: Period, step: timedelta, count: int) -> dict[str, dict[int, str]]:
    """For each machine, the worst severity in each step that has a finding."""
    marks: dict[str, dict[int, str]] = defaultdict(dict)
    # Critical findings come first.
    for each in scope.findings:
        first, last = (
            (each["started_at"] - period.start) // step,
            -((period.start - each["last_seen_at"]) // step),
        )
        for index in range(max(first, 0), min(last, count)):
            marks[each["host"]].setdefault(index, each["severity"])
    return marks


def _groups(
    scope: Scope, rows: dict[str, HeatRow], marks: dict[str, dict[int, str]]
) -> tuple[dict[str, list[HeatRow]], str]:
    pools: dict[str, list[Record]] = defaultdict(list)
    for host in sorted(scope.hosts, key=lambda host: (host["role"] not in HYPERVISORS, host["host"])):
        pools[host["pool"] or host["role"] or "other"].append(host)
    if len(rows) <= _MOST_ROWS:
        return {pool: [rows[host["host"]] for host in hosts] for pool, hosts in pools.items()}, ""
    largest = sorted(pools, key=lambda pool: -len(pools[pool]))[:_MOST_POOLS]
    # Stable, so that among equals the hypervisors and the busiest stay first.
    worst = sorted(rows, key=lambda name: ("critical" not in marks[name].values(), not marks[name]))
    groups = {
        "Pools, each by its worst machine": [
            _worst_of(pool, [rows[host["host"]] for host in pools[pool]]) for pool in largest
        ],
        "Machines to look at first": [rows[name] for name in worst[: _MOST_ROWS - len(largest)]],
    }
    return groups, f" The table of machines has all {counted(len(rows), 'machine')}."


def _worst_of(name: str, rows: Sequence[HeatRow]) -> HeatRow:
    cells = [
        (
            max((cpu for cpu, _ in step if cpu is not None), default=None),
            min((severity for _, severity in step if severity), default=None),
        )
        for step in zip(*(row.cells for row in rows), strict=True)
    ]
    return HeatRow(name, False, cells)
