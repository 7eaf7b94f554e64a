"""What `analyze` and `demo` leave behind: a short summary in the terminal, and the analysis report."""

import logging
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from vdiscope.cli.options import OutputFormat
from vdiscope.cli.output import print_records, print_rows, print_wrapped, terminal_text
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted, some_of
from vdiscope.periods import ALL_TIME
from vdiscope.query.records import Record
from vdiscope.reports import figures
from vdiscope.reports.analysis import analysis_report
from vdiscope.reports.document import Table, Verdict
from vdiscope.reports.incidents import facts
from vdiscope.reports.page import write_page
from vdiscope.reports.scope import Scope, open_scope

log = logging.getLogger(__name__)

_MOST_ROWS = 12
_MOST_MACHINES = 5
_MOST_INCIDENTS = 10
_MOST_ADVICE = 3
_MOST_GAPS = 20


def summarise(folder: DataFolder, output: OutputFormat, page: Path) -> None:
    # A file's clock may be ahead of this machine's.
    with open_scope(folder, ALL_TIME.end) as everything:
        scope = everything.latest(None) if everything.extent else everything
        report = analysis_report(scope)
        if output == "table":
            _print_summary(scope, report.verdict)
        else:
            print_records(_with_verdicts(scope), output)
    write_page(report, page)
    log.info("\nThe full report is in %s", page)


def _print_summary(scope: Scope, verdict: Verdict) -> None:
    held = scope.ask("SELECT count(*) AS values, min(time) AS first, max(time) AS last FROM samples")[0]
    when = (
        f", from {held['first']:%Y-%m-%d %H:%M:%S} to {held['last']:%Y-%m-%d %H:%M:%S} UTC"
        if held["values"]
        else ""
    )
    label = "Simulated data: " if scope.simulated else ""
    print(f"{label}{counted(held['values'], 'value')} on {counted(len(scope.hosts), 'machine')}{when}")
    _table(figures.cost_per_user(scope))
    hypervisors = [host for host in scope.hosts if host["role"] in HYPERVISORS]
    _load("Hypervisors", hypervisors, _MOST_ROWS)
    _load("Machines", scope.hosts[len(hypervisors) :], _MOST_MACHINES)
    _baselines(figures.baselines(scope))
    timings = figures.timings(scope)
    _table(replace(timings, rows=[row for row in timings.rows if row["kind"] != "logon_phase"]))
    _table(figures.benchmarks(scope))
    _incidents(scope, verdict)
    _not_evaluated(scope)


def _with_verdicts(scope: Scope) -> list[Record]:
    found: dict[str, set[str]] = defaultdict(set)
    for finding in scope.findings:
        found[finding["host"]].add(finding["rule"])
    skipped: dict[str, dict[str, str]] = defaultdict(dict)
    for check in scope.checks:
        if check.why_not:
            skipped[check.host][check.rule.name] = check.why_not
    return [
        host | {"findings": sorted(found[host["host"]]), "not_evaluated": skipped[host["host"]]}
        for host in scope.hosts
    ]


def _load(title: str, hosts: list[Record], most: int) -> None:
    table = figures.load(f"{title}, busiest first (means; a peak is the highest minute)", hosts)
    wide = (
        ("role", "pool", "mem_commit_pct")
        if title == "Hypervisors"
        else ("role", "pool", "cpu_basis", "users_peak")
    )
    _table(
        replace(table, headings={name: text for name, text in table.headings.items() if name not in wide}),
        most,
    )


def _baselines(table: Table) -> None:
    """The notes are too long for a column, so each is said once, below."""
    _table(replace(table, headings={name: text for name, text in table.headings.items() if name != "note"}))
    notes = dict.fromkeys(
        note for row in table.rows[:_MOST_ROWS] if row["note"] for note in row["note"].split("; ")
    )
    if notes:
        print_wrapped("; ".join(notes), "What differs: ")


def _table(table: Table, most: int = _MOST_ROWS) -> None:
    shown = replace(table, rows=table.rows[:most])
    if columns := shown.columns:
        print(f"\n{table.title}")
        print_rows(
            [table.headings[name] for name in columns],
            ([row[name] for name in columns] for row in shown.rows),
            "table",
        )
    if len(table.rows) > most:
        print(f"The report has {len(table.rows) - most:,} more.")


def _incidents(scope: Scope, verdict: Verdict) -> None:
    print(f"\n{terminal_text(verdict.headline)}")
    if not scope.incidents:
        print_wrapped(verdict.detail, "")
    for index, incident in enumerate(scope.incidents[:_MOST_INCIDENTS]):
        print_wrapped(incident["summary"], f"{incident['severity'].upper():<10}")
        known = dict(facts(scope, incident))
        worst = known.get("Worst") and f"worst {known['Worst']}"
        print_wrapped(", ".join(filter(None, (known["When"], known.get("Affected"), worst))), " " * 10)
        if "Critical" in known:
            print_wrapped(f"Critical: {known['Critical']}", " " * 10)
        if index < _MOST_ADVICE and incident["advice"]:
            print_wrapped(incident["advice"], " " * 10)
    if len(scope.incidents) > _MOST_INCIDENTS:
        print(f"The report has {len(scope.incidents) - _MOST_INCIDENTS:,} more.")


def _not_evaluated(scope: Scope) -> None:
    gaps = figures.gaps(scope)
    if gaps:
        print("\nNot evaluated")
    for gap in gaps[:_MOST_GAPS]:
        where = "" if len(gap["hosts"]) == len(scope.hosts) else f" (on {some_of(gap['hosts'], 2)})"
        print_wrapped(f"{', '.join(gap['rules'])}{where}: needs {gap['needs']}", "- ")
    if len(gaps) > _MOST_GAPS:
        print(f"The report has {len(gaps) - _MOST_GAPS} more.")
