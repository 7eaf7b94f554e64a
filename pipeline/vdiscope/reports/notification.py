"""What a notification says: the trouble, its cause, the culprit and the people."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from vdiscope.detect.notifications import WEEK
from vdiscope.detect.recurrence import MEMORY
from vdiscope.display import counted, some_of
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.reports.clock import duration_text
from vdiscope.reports.document import Card, Report, Section, Table, Verdict
from vdiscope.reports.incidents import card
from vdiscope.reports.recurring import recurring_table
from vdiscope.reports.scope import Scope

_MOST_CARDS = 3
_MOST_PEOPLE = 10


@dataclass(frozen=True)
class Trouble:
    reason: str
    severity: Literal["warning", "critical"]
    summary: str
    # The rest is unknown for a trouble that late data took back.
    thread_id: str = ""
    incident_id: str = ""
    rules: frozenset[str] = frozenset()
    period: Period | None = None
    lasts: bool = False
    cleared: bool = False


def trouble_report(scope: Scope, troubles: Sequence[Trouble]) -> Report:
    """`troubles` come worst first."""
    first = troubles[0]
    periods = [each.period for each in troubles if each.period]
    scope = scope.over(Period(min(each.start for each in periods), max(each.end for each in periods)))
    known = {each["incident_id"]: each for each in scope.incidents}
    incidents = [
        known[name] for name in dict.fromkeys(each.incident_id for each in troubles) if name in known
    ]
    cards = [_card(scope, each) for each in incidents[:_MOST_CARDS]]
    # The incident's own line names the cause. A later trouble in it would only repeat that line.
    own = known.get(first.incident_id)
    headline = (
        own["summary"] if own and own["rule"] in first.rules and first.reason != "worse" else first.summary
    )
    others = [{"summary": each.summary, "severity": each.severity} for each in troubles[1:]]
    title = {"critical": "Critical incident", "warning": "Warning"}[first.severity]
    findings = [
        replace(each.findings, title="", note="", brief=("title", "host", "worst", "level")) for each in cards
    ]
    return Report(
        title + {"worse": ", now worse", "wider": ", now wider"}.get(first.reason, ""),
        f"Began {scope.clock.text(periods[0].start, year=True)} ({scope.clock.zone})",
        Verdict(
            first.severity,
            headline + f", and {counted(len(others), 'more trouble')}" * bool(others),
            "It is still going on." if first.lasts else "It has ended.",
        ),
        [
            Section("What happened", cards=cards),
            Section(
                "At the same time", tables=[Table("", {"summary": "Trouble", "severity": "Severity"}, others)]
            ),
            Section("Findings", tables=findings[:1]),
        ],
        clock=scope.clock,
        simulated=scope.simulated,
    )


def recovery_report(scope: Scope, troubles: Sequence[Trouble]) -> Report:
    first, *others = troubles
    rows = [{"summary": each.summary, "outcome": _outcome(scope, each)} for each in others]
    recovered = all(each.cleared for each in troubles)
    again = f" If it recurs within {MEMORY.days} days, no worse and unfelt, only the health report shows it."
    return Report(
        "Resolved" if recovered else "Closed",
        f"{scope.clock.text(scope.as_of, year=True)} ({scope.clock.zone})",
        Verdict(
            "ok" if recovered else "unknown",
            first.summary + f", and {counted(len(others), 'more trouble')}" * bool(others),
            _outcome(scope, first) + again * first.cleared,
        ),
        [Section("Also over", tables=[Table("", {"summary": "Trouble", "outcome": "Outcome"}, rows)])],
        clock=scope.clock,
        simulated=scope.simulated,
    )


def reminder_report(scope: Scope, troubles: Sequence[Trouble], time: datetime) -> Report:
    scope = scope.over(Period(time - WEEK, time))
    table = recurring_table(scope, [each.thread_id for each in troubles])
    return Report(
        "Weekly reminder",
        scope.subtitle,
        Verdict("warning", f"Trouble recurs or goes on in {counted(len(table.rows), 'place')}"),
        [Section("Recurring and standing trouble", tables=[table])],
        clock=scope.clock,
        simulated=scope.simulated,
    )


def _card(scope: Scope, incident: Record) -> Card:
    shown, name = card(scope, incident), incident["incident_id"]
    causes = scope.ask("SELECT evidence FROM causes WHERE incident_id = $name AND rank = 1", name=name)
    people = scope.ask(
        "SELECT user_name FROM affected_people WHERE incident_id = $name ORDER BY 1", name=name
    )
    cause = " ".join([f"{incident['title']}.", *(each["evidence"] or "" for each in causes)]).strip()
    facts = {
        "Cause": cause if incident["cause_known"] else "Not known",
        "Culprit": incident["culprit"],
        "People": some_of([each["user_name"] for each in people], _MOST_PEOPLE),
    }
    return replace(
        shown, facts=[(label, text) for label, text in (dict(shown.facts) | facts).items() if text]
    )


def _outcome(scope: Scope, trouble: Trouble) -> str:
    if (period := trouble.period) is None:
        return "The data no longer shows it, as when a silent machine has sent its backlog."
    when = f"{scope.clock.span_text(period.start, period.end)} ({duration_text(period.end - period.start)})"
    if trouble.cleared:
        return f"It was {'critical' if trouble.severity == 'critical' else 'a warning'} from {when}."
    return f"It was seen from {when}. Then its readings stopped, so whether it is mended is not known."
