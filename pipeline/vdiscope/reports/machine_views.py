"""What the page needs to show any one machine: its whole period in steps, and its findings minute by minute."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from vdiscope.periods import MINUTE, Period
from vdiscope.query.records import Record
from vdiscope.reports import links
from vdiscope.reports.busiest import Stretches, in_windows, listings, window_values
from vdiscope.reports.clock import step_for
from vdiscope.reports.document import Figure, Guide, MachineFinding, MachineView, Trace, Window, quantity
from vdiscope.reports.evidence import OF_A_MACHINE, change_guides, level_guides
from vdiscope.reports.figures import PER_USER, figure_name
from vdiscope.reports.incidents import anchor
from vdiscope.reports.scope import Scope

# Steps over all machines. A large estate gets longer steps, which keeps its page small.
_STEPS_IN_ALL = 48_000
_FEWEST_STEPS, _MOST_STEPS = 24, 1500
_MOST_WINDOWS = 250
_STEPS_IN_A_WINDOW = 240
_MOST_FINDINGS = 100
_PEOPLE_IN_ALL = 20_000
# Over all machines. Each minute has a row for every person and program, which are slow to add up.
_MOST_LISTED_MINUTES = 5_000_000
_FIGURES = {
    "cpu_pct": "CPU",
    "users": "Users",
    "cpu_ready_pct": "CPU ready",
    "mem_used_gb": "Memory in use",
    "mem_available_gb": "Memory available",
    "mem_balloon_gb": "Memory ballooned",
    "disk_latency_ms": "Disk latency",
    "iops": "IOPS",
    "net_kbps": "Network",
    "input_delay_ms": "Input delay",
    "aspnet_queue": "ASP.NET queue",
}


def shown_figures(scope: Scope) -> list[Figure]:
    """The main ones, and whichever else has a finding."""
    catalog = scope.site.catalog.figures
    names = dict.fromkeys([*_FIGURES, *(_figure_of(scope, each) or "" for each in scope.findings)])
    return [
        Figure(
            name,
            _FIGURES.get(name) or figure_name(name),
            catalog[name].unit,
            any(rule.metric == name and rule.sign < 0 for rule in scope.site.rules.values()),
            name in _FIGURES,
            level_guides(scope, name),
        )
        for name in names
        if name in catalog
    ]


def machine_views(scope: Scope, extent: Period, figures: Sequence[Figure]) -> dict[str, MachineView]:
    steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _STEPS_IN_ALL // len(scope.hosts)))
    step = step_for(extent, steps)
    whole = [(host["host"], extent) for host in scope.hosts]
    closer = _around_findings(scope, extent)
    finer = [min(step, step_for(period, _STEPS_IN_A_WINDOW)) for _, period in closer]
    windows = defaultdict(list)
    for stretches, lengths in ((whole, [step] * len(whole)), (closer, finer)):
        for (host, _), window in zip(stretches, _windows(scope, stretches, lengths, figures), strict=True):
            windows[host].append(window)
    findings, guests = defaultdict(list), defaultdict(list)
    causes = {(each["incident_id"], each["rule"]) for each in scope.incidents}
    for each in sorted(scope.findings, key=lambda each: (each["incident_id"], each["rule"]) not in causes):
        findings[each["host"]].append(each)
    for host in scope.hosts:
        guests[host["parent_host"]].append(host["host"])
    installed = dict(
        scope.frame(
            """SELECT host, max(mem_total_gb) FROM host_minutes
               WHERE time >= $start AND time < $end AND mem_total_gb IS NOT NULL GROUP BY host"""
        ).iter_rows()
    )
    return {
        (name := host["host"]): MachineView(
            name,
            ", ".join(filter(None, (host["role"], f"pool {host['pool']}"))),
            host["parent_host"],
            sorted(guests[name]),
            [
                quantity(host[figure], scope.site.catalog.figures[figure].unit)
                for figure in PER_USER
                if host[figure] is not None
            ],
            _installed(installed.get(name)),
            [_finding(scope, each) for each in findings[name][:_MOST_FINDINGS]],
            change_guides(scope, [name]),
            windows[name],
        )
        for host in scope.hosts
    }


def span_of(finding: Record) -> Period:
    return Period(finding["started_at"], finding["last_seen_at"])


def _installed(gb: float | None) -> dict[str, list[Guide]]:
    guides = [] if gb is None else [Guide(f"installed {quantity(gb, 'GB')}", gb, "unknown")]
    return dict.fromkeys(("mem_used_gb", "mem_available_gb"), guides)


def _figure_of(scope: Scope, finding: Record) -> str | None:
    """The machine's figure that shows it, which one about a disk, a session or a timing lacks."""
    rule = scope.site.rules.get(finding["rule"])
    return rule.metric if rule and rule.table in OF_A_MACHINE else None


def _finding(scope: Scope, finding: Record) -> MachineFinding:
    span = span_of(finding)
    return MachineFinding(
        finding["severity"],
        finding["title"],
        ", ".join(filter(None, (finding["instance"], finding["user_name"]))),
        _figure_of(scope, finding),
        span.start.timestamp(),
        span.end.timestamp(),
        links.machine(finding["host"], links.around(span)),
        anchor(finding["incident_id"]),
    )


def _around_findings(scope: Scope, extent: Period) -> Stretches:
    """Each incident's own machine comes before the others that it touched, the worst incidents first."""
    leading, others = [], []
    for incident in scope.incidents:
        hosts = [each["host"] for each in scope.findings_by_incident[incident["incident_id"]]]
        named = [host for host in dict.fromkeys([incident["host"], *hosts]) if host in scope.host_names]
        for period in links.around(span_of(incident)).within([extent]):
            leading += [(host, period) for host in named[:1]]
            others += [(host, period) for host in named[1:]]
    return list(dict.fromkeys(leading + others))[:_MOST_WINDOWS]


def _windows(
    scope: Scope, stretches: Stretches, steps: Sequence[timedelta], figures: Sequence[Figure]
) -> list[Window]:
    if not stretches:
        return []
    starts = [period.aligned(step).start for (_, period), step in zip(stretches, steps, strict=True)]
    columns = ", ".join(
        f'''{scope.rollup(each.name)} AS "mean {each.name}",
            {"min" if each.low_is_bad else "max"}("{each.name}") AS "worst {each.name}"'''
        for each in figures
    )
    rows = scope.frame(
        f"""SELECT place, floor((epoch_ms(time) / 1000 - first_second) / step_seconds)::INTEGER AS step, {columns}
            FROM (SELECT * FROM {in_windows("stored.host_minutes")})
            JOIN (SELECT unnest($firsts::DOUBLE[]) AS first_second, unnest($seconds::DOUBLE[]) AS step_seconds,
                         unnest(range(len($firsts))) AS place) USING (place)
            GROUP BY 1, 2 ORDER BY 1, 2""",
        firsts=[each.timestamp() for each in starts],
        seconds=[each.total_seconds() for each in steps],
        **window_values(stretches),
    )
    traces: list[dict[str, Trace]] = [{} for _ in stretches]
    for figure in figures:
        values = pl.col(f"mean {figure.name}", f"worst {figure.name}").cast(pl.Float64)
        own = rows.select("place", "step", values.round_sig_figs(4)).drop_nulls()
        for place, numbers, means, worst in own.group_by("place").agg(pl.all()).iter_rows():
            traces[place][figure.name] = Trace(numbers, means, None if steps[place] == MINUTE else worst)
    brief = sum((period.end - period.start) / MINUTE for _, period in stretches) <= _MOST_LISTED_MINUTES
    most_people = max(10, _PEOPLE_IN_ALL // len(stretches))
    listed = listings(scope, stretches, most_people) if brief else [[] for _ in stretches]
    return [
        Window(start.timestamp(), period.end.timestamp(), step.total_seconds(), own_traces, own_listings)
        for start, (_, period), step, own_traces, own_listings in zip(
            starts, stretches, steps, traces, listed, strict=True
        )
    ]
