"""Everything found in the data, worst first, with the evidence."""

from dataclasses import replace

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted
from vdiscope.periods import HOUR
from vdiscope.reports import figures
from vdiscope.reports.brokers import broker_section, capacity_section
from vdiscope.reports.busiest import busiest_section
from vdiscope.reports.counters import Capture, counters_section, worst_section
from vdiscope.reports.document import Report, Section, Table, Verdict, quantity
from vdiscope.reports.evidence import overview
from vdiscope.reports.fleet import estate_section, machines_section
from vdiscope.reports.incidents import incident_section, incident_table
from vdiscope.reports.scope import Scope
from vdiscope.reports.verdict import analysis_verdict, tiles

# A shorter capture is drawn sample by sample, and not from the figures of its minutes.
_SHORT = 2 * HOUR


def analysis_report(scope: Scope) -> Report:
    baselines, capture = figures.baselines(scope), Capture(scope)
    busiest, worst, estate = busiest_section(scope), worst_section(capture), estate_section(scope)
    found = [incident_section(scope, "Incidents", scope.incidents), busiest, worst]
    short = worst.plots and scope.period.end - scope.period.start < _SHORT
    sections = [
        # For an estate, the heat map is the quickest account of what was found.
        *([estate, *found] if len(scope.hosts) > 1 and scope.incidents else [*found, estate]),
        Section("Cost per user", tables=[figures.cost_per_user(scope), baselines]),
        Section("Load over time") if short else _load_over_time(scope, baselines),
        capacity_section(scope),
        broker_section(scope),
        Section("Timings", tables=[figures.timings(scope)]),
        Section("Benchmarks", tables=[figures.benchmarks(scope)]),
        machines_section(scope),
        counters_section(capture),
        Section("Rejected readings", tables=[figures.rejected(scope)]),
        figures.not_evaluated(scope),
        Section("Files", tables=[_files(scope)]),
    ]
    return Report(
        "Performance analysis",
        scope.subtitle if scope.covered else "",
        _with_leaders(analysis_verdict(scope), scope, capture, busiest),
        sections,
        tiles(scope),
        [incident_table(scope.incidents, "incidents")],
        scope.clock,
        scope.simulated,
    )


def _with_leaders(verdict: Verdict, scope: Scope, capture: Capture, busiest: Section) -> Verdict:
    """Where no rule has anything to say of a capture, its worst counter and its busiest part still do."""
    if scope.incidents or not capture.counters:
        return verdict
    if scope.extent is None:
        headline = f"{counted(len(capture.counters), 'counter')}, which no rule reads"
        return Verdict("unknown", headline, "Each is listed with its statistics and a chart.")
    said = [verdict.detail]
    for first in capture.worst[:1]:
        worst, when = quantity(first.worst, first.key.unit), scope.clock.text(first.worst_at, seconds=True)
        if verdict.level == "ok" and first.standing == "on average" and first.key.rule:
            verdict = Verdict("unknown", f"No incident, but past its level on average: {first.title}")
        past = f", and was past its level {first.standing}" * (first.standing not in (None, "never"))
        said.append(f"{first.title} {'fell to' if first.key.low else 'peaked at'} {worst} on {when}{past}.")
    for table in busiest.tables:
        row = table.rows[0]
        kind, name = ("process", row["process"]) if "process" in row else ("VM", row["host"])
        if row["cpu_pct"]:
            said.append(f"The busiest {kind} is {name}, at {quantity(row['cpu_pct'], '%')} CPU.")
        elif row.get("busy_cpus"):
            said.append(f"The busiest {kind} is {name}, with {quantity(row['busy_cpus'], 'CPUs')} busy.")
        elif row.get("mem_gb"):
            said.append(f"The largest {kind} is {name}, with {quantity(row['mem_gb'], 'GB')}.")
    return replace(verdict, detail=" ".join(said))


def _load_over_time(scope: Scope, baselines: Table) -> Section:
    plots = overview(scope, baselines.rows)
    drawn = len({series.name for plot in plots for series in plot.series})
    layer = "hypervisor" if any(host["role"] in HYPERVISORS for host in scope.hosts) else "machine"
    which = f"The {counted(drawn, layer)} with the highest CPU peaks." if 1 < drawn < len(scope.hosts) else ""
    return Section("Load over time", which, plots=plots, page_only=True)


def _files(scope: Scope) -> Table:
    rows = scope.ask(
        "FROM imports WHERE first_time IS NULL OR first_time < $end AND last_time >= $start ORDER BY first_time, file"
    )
    headings = {"file": "File", "format": "Format", "first_time": "From", "last_time": "To"}
    return Table("", headings | {"samples": "Values", "bad_rows": "Unreadable rows"}, rows)
