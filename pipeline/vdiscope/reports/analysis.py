"""Everything found in the data, worst first, with the evidence."""

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted
from vdiscope.reports import figures
from vdiscope.reports.document import Report, Section, Table
from vdiscope.reports.evidence import overview
from vdiscope.reports.fleet import estate_section, machines_section
from vdiscope.reports.incidents import incident_section, incident_table
from vdiscope.reports.scope import Scope
from vdiscope.reports.verdict import analysis_verdict, tiles


def analysis_report(scope: Scope) -> Report:
    baselines = figures.baselines(scope)
    plots = overview(scope, baselines.rows)
    drawn = len({series.name for plot in plots for series in plot.series})
    layer = "hypervisor" if any(host["role"] in HYPERVISORS for host in scope.hosts) else "machine"
    which = f"The {counted(drawn, layer)} with the highest CPU peaks." if 1 < drawn < len(scope.hosts) else ""
    sections = [
        estate_section(scope),
        incident_section(scope, "Incidents", scope.incidents),
        Section("Cost per user", tables=[figures.cost_per_user(scope), baselines]),
        Section("Load over time", which, plots=plots, page_only=True),
        Section("Timings", tables=[figures.timings(scope)]),
        Section("Benchmarks", tables=[figures.benchmarks(scope)]),
        machines_section(scope),
        figures.not_evaluated(scope),
        Section("Files", tables=[_files(scope)]),
    ]
    return Report(
        "Performance analysis",
        scope.subtitle if scope.extent else "",
        analysis_verdict(scope),
        sections,
        tiles(scope),
        [incident_table(scope.incidents, "incidents")],
        scope.clock,
        scope.simulated,
    )


def _files(scope: Scope) -> Table:
    rows = scope.ask(
        "FROM imports WHERE first_time IS NULL OR first_time < $end AND last_time >= $start ORDER BY first_time, file"
    )
    headings = {"file": "File", "format": "Format", "first_time": "From", "last_time": "To"}
    return Table("", headings | {"samples": "Values", "bad_rows": "Unreadable rows"}, rows)
