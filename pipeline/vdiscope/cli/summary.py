"""What `analyze` and `demo` leave behind: a short summary in the terminal, and the analysis report."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from vdiscope.cli.options import OutputFormat
from vdiscope.cli.output import print_records, print_rows, print_wrapped, terminal_text
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, Period
from vdiscope.query.records import Record
from vdiscope.reports import brokers, figures
from vdiscope.reports.analysis import analysis_report
from vdiscope.reports.document import Report, Table, Verdict
from vdiscope.reports.incidents import facts
from vdiscope.reports.page import write_page
from vdiscope.reports.scope import Scope, open_scope
from vdiscope.reports.verdict import overhang

log = logging.getLogger(__name__)

_MOST_ROWS = 12
_MOST_MACHINES = 5
_MOST_INCIDENTS = 10
_MOST_ADVICE = 3
_MOST_COUNTERS = 6


def summarise(folder: DataFolder, output: OutputFormat, page: Path, period: Period = ALL_TIME) -> None:
    # A file's clock may be ahead of this machine's.
    with open_scope(folder, ALL_TIME.end) as everything:
        scope = _chosen(everything, period)
        report = analysis_report(scope)
        if output == "table":
            _print_summary(scope, report)
        else:
            print_records(_with_verdicts(scope), output)
    write_page(report, page)
    log.info("\nThe full report is in %s", page)


def _chosen(everything: Scope, period: Period) -> Scope:
    asked = everything.over(period)
    if period != ALL_TIME and not _held(asked).values:
        raise VdiscopeError(
            f"The files have no data between --from and --to. They hold {_held(everything).text}."
        )
    if (covered := asked.covered) is None:
        return asked
    if left_out := sum(each.rows for each in asked.hours if not each.period.overlaps(covered)):
        log.warning(
            "The report leaves out %s that lie far from the rest, as a wrong clock gives. "
            "To see them, choose their time with --from and --to.",
            counted(left_out, "minute") + " of figures",
        )
    return everything.over(covered)


@dataclass(frozen=True)
class _Held:
    values: int
    text: str


def _held(scope: Scope) -> _Held:
    [held] = scope.ask(
        """SELECT count(*) AS values, min(time) AS first, max(time) AS last
           FROM samples WHERE time >= $start AND time < $end"""
    )
    text = counted(held["values"], "value")
    text += f" on {counted(len(scope.hosts), 'machine')}" * bool(scope.hosts)
    if held["values"]:
        first, last = (held[end].astimezone(scope.clock.zone) for end in ("first", "last"))
        text += f", from {first:%Y-%m-%d %H:%M:%S} to {last:%Y-%m-%d %H:%M:%S} {scope.clock.zone}"
    return _Held(held["values"], text)


def _print_summary(scope: Scope, report: Report) -> None:
    """What was found comes first."""
    tables = {table.title or table.file: table for section in report.sections for table in section.tables}
    print(f"{'Simulated data: ' * scope.simulated}{_held(scope).text}")
    _incidents(scope, report.verdict)
    if "Busiest processes" in tables:
        _table(_on_clock(tables["Busiest processes"], scope), _MOST_MACHINES)
    _table(_without(tables["Worst counters"], "level"), _MOST_COUNTERS)
    for title in (brokers.POOLS, brokers.FAILURES, brokers.PHASES):
        _table(_on_clock(tables[title], scope), _MOST_ROWS if title == brokers.POOLS else _MOST_MACHINES)
    _table(tables["Cost per user"])
    if table := tables.get("capacity"):
        brief = _without(table, *(table.headings.keys() - {*(table.brief or ()), "users_peak"}))
        _table(replace(brief, title="Room with the largest host gone (`vdiscope capacity` says more)"))
    for sentence in figures.plateau_sentences(scope):
        print_wrapped(sentence)
    hypervisors = [host for host in scope.hosts if host["role"] in HYPERVISORS]
    _load("Hypervisors", hypervisors, _MOST_ROWS)
    _load("Machines", scope.hosts[len(hypervisors) :], _MOST_MACHINES)
    _baselines(tables["Against baselines"])
    timings = tables["Timings"]
    _table(replace(timings, rows=[row for row in timings.rows if row["kind"] != "logon_phase"]))
    _table(tables["Benchmarks"])
    _table(_on_clock(tables["Rejected readings"], scope), _MOST_MACHINES)
    if gaps := figures.gaps_text(scope):
        print("\nNot evaluated")
        print_wrapped(f"{gaps} The report says what each needs.")


def _on_clock(table: Table, scope: Scope) -> Table:
    rows = [
        row | {name: scope.clock.text(cell) for name, cell in row.items() if isinstance(cell, datetime)}
        for row in table.rows
    ]
    return replace(table, rows=rows)


def _without(table: Table, *columns: str) -> Table:
    return replace(
        table, headings={name: text for name, text in table.headings.items() if name not in columns}
    )


def _with_verdicts(scope: Scope) -> list[Record]:
    found: dict[str, set[str]] = defaultdict(set)
    for finding in scope.findings:
        found[finding["host"]].add(finding["rule"])
    skipped: dict[str, dict[str, str]] = defaultdict(dict)
    for check in scope.checks:
        if check.why_not:
            skipped[check.host][check.rule.name] = check.why_not
    loaded = {row["host"]: row for row in figures.at_full_load(scope, "hosts_between")}
    return [
        loaded[host["host"]]
        | {"findings": sorted(found[host["host"]]), "not_evaluated": skipped[host["host"]]}
        for host in scope.hosts
    ]


def _load(title: str, hosts: list[Record], most: int) -> None:
    table = figures.load(f"{title}, busiest first (means; a peak is the highest minute)", hosts)
    wide = (
        ("role", "pool", "mem_commit_pct")
        if title == "Hypervisors"
        else ("role", "pool", "cpu_basis", "users_peak")
    )
    _table(_without(table, *wide), most)


def _baselines(table: Table) -> None:
    """The notes are too long for a column, so each is said once, below."""
    _table(_without(table, "note"))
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
    elif note := overhang(scope):
        print_wrapped(note, "")
    for index, incident in enumerate(scope.incidents[:_MOST_INCIDENTS]):
        print_wrapped(incident["summary"], f"{incident['severity'].upper():<10}")
        known = dict(facts(scope, incident))
        worst = known.get("Worst") and f"worst {known['Worst']}"
        print_wrapped(", ".join(filter(None, (known["When"], known.get("Affected"), worst))), " " * 10)
        for label in ("Culprit", "Detail", "Follows", "Basis", "Critical", "Also"):
            if label in known:
                print_wrapped(f"{label}: {known[label]}", " " * 10)
        if index < _MOST_ADVICE and incident["advice"]:
            print_wrapped(incident["advice"], " " * 10)
    if len(scope.incidents) > _MOST_INCIDENTS:
        print(f"The report has {len(scope.incidents) - _MOST_INCIDENTS:,} more.")
