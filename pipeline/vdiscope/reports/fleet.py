"""The heat map of machines by time, and the table of machines."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted
from vdiscope.periods import MINUTE, Period
from vdiscope.reports import figures, links
from vdiscope.reports.clock import step_for, step_text
from vdiscope.reports.document import Fleet, HeatCell, HeatMap, HeatRow, Section
from vdiscope.reports.machine_views import machine_views, shown_figures, span_of
from vdiscope.reports.scope import Scope

_MOST_ROWS = 40
_MOST_POOLS = 20
_MOST_STEPS = 96
_SHORTEST = 10 * MINUTE


def estate_section(scope: Scope) -> Section:
    if not (scope.hosts and (extent := scope.extent)):
        return Section("The estate")
    shown = shown_figures(scope)
    has_colour = scope.findings or any(host["cpu_pct"] is not None for host in scope.hosts)
    heat = _heat_map(scope, extent) if has_colour and extent.end - extent.start >= _SHORTEST else None
    return Section(
        "The estate", fleet=Fleet(heat, shown, machine_views(scope, extent, shown)), page_only=True
    )


def machines_section(scope: Scope) -> Section:
    return Section("Machines", tables=[figures.load("", scope.hosts)], page_only=True)


def _heat_map(scope: Scope, extent: Period) -> HeatMap:
    step = step_for(extent, _MOST_STEPS)
    period = extent.aligned(step)
    steps = list(period.split(step))
    groups, left_out = _groups(scope, _rows(scope.over(extent), _marks(scope, period, step), steps))
    return HeatMap(
        f"Mean CPU in each {step_text(step)}, with findings marked.{left_out}",
        [scope.clock.text(each.start) for each in steps],
        {
            (time - period.start.timestamp()) / (period.end - period.start).total_seconds(): label
            for time, label in scope.clock.ticks(period, 8).items()
        },
        groups,
    )


def _rows(
    scope: Scope, marks: dict[tuple[str, int], HeatCell], steps: Sequence[Period]
) -> dict[str, HeatRow]:
    means = scope.frame(
        f"""SELECT host, floor((epoch_ms(time) / 1000 - $first) / $seconds)::INTEGER, {scope.rollup("cpu_pct")}
            FROM stored.host_minutes WHERE time >= $start AND time < $end GROUP BY 1, 2""",
        first=steps[0].start.timestamp(),
        seconds=(steps[0].end - steps[0].start).total_seconds(),
    )
    cells: dict[str, list[HeatCell]] = defaultdict(lambda: [HeatCell(None)] * len(steps))
    for host, index, cpu in means.iter_rows():
        cells[host][index] = HeatCell(cpu)
    for (host, index), mark in marks.items():
        if host in cells:
            cells[host][index] = HeatCell(cells[host][index].cpu, mark.severity, mark.link)
    return {host: HeatRow(host, links.machine(host), own) for host, own in cells.items()}


def _marks(scope: Scope, period: Period, step: timedelta) -> dict[tuple[str, int], HeatCell]:
    """For each machine and step that has a finding, the worst one."""
    marks: dict[tuple[str, int], HeatCell] = {}
    # Critical findings come first.
    for each in scope.findings:
        for span in span_of(each).within([period]) if each["host"] else ():
            mark = HeatCell(None, each["severity"], links.machine(each["host"], links.around(span)))
            for index in range((span.start - period.start) // step, -((period.start - span.end) // step)):
                marks.setdefault((each["host"], index), mark)
    return marks


def _groups(scope: Scope, rows: dict[str, HeatRow]) -> tuple[dict[str, list[HeatRow]], str]:
    hosts = [host for host in scope.hosts if host["host"] in rows]
    pools: dict[str, list[HeatRow]] = defaultdict(list)
    for host in sorted(hosts, key=lambda host: (host["role"] not in HYPERVISORS, host["host"])):
        pools[host["pool"]].append(rows[host["host"]])
    if len(hosts) <= _MOST_ROWS:
        # A heading for each of many lone machines would only repeat their names.
        alone = [members[0] for members in pools.values() if len(members) == 1]
        if len(alone) < 2:
            return pools, ""
        return {pool: members for pool, members in pools.items() if len(members) > 1} | {"Others": alone}, ""
    largest = sorted(pools, key=lambda pool: -len(pools[pool]))[:_MOST_POOLS]
    # Stable, so that among equals the hypervisors and the busiest stay first.
    worst = sorted((rows[host["host"]] for host in hosts), key=lambda row: min(map(_rank, row.cells)))
    groups = {
        "Pools, each by its worst machine": [_worst_of(pool, pools[pool]) for pool in largest],
        "Machines to look at first": worst[: _MOST_ROWS - len(largest)],
    }
    return groups, f" The table of machines has all {counted(len(scope.hosts), 'machine')}."


def _rank(cell: HeatCell) -> int:
    return ("critical", "warning", None).index(cell.severity)


def _worst_of(pool: str, rows: Sequence[HeatRow]) -> HeatRow:
    cells = []
    for step in zip(*(row.cells for row in rows), strict=True):
        worst = min(step, key=_rank)
        cpu = max((cell.cpu for cell in step if cell.cpu is not None), default=None)
        cells.append(HeatCell(cpu, worst.severity, worst.link))
    return HeatRow(pool, links.machines(pool), cells)
