"""Incidents as a reader wants them: what, where, how long, who, and what to do."""

from collections.abc import Sequence
from dataclasses import replace

from vdiscope.display import counted
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.reports import links
from vdiscope.reports.clock import duration_text
from vdiscope.reports.document import Card, Section, Table, quantity, shortened
from vdiscope.reports.evidence import finding_plot
from vdiscope.reports.scope import Scope

_MOST_CARDS = 12
_MOST_FINDINGS = 30
_MOST_NAMES = 4


def incident_section(scope: Scope, title: str, incidents: Sequence[Record]) -> Section:
    """The first in full, and the rest in a table."""
    linked = [each | {"link": link_to(scope, each)} for each in incidents[_MOST_CARDS:]]
    rest = replace(incident_table(linked), linked="summary")
    return Section(title, cards=[card(scope, each) for each in incidents[:_MOST_CARDS]], tables=[rest])


def incident_table(incidents: Sequence[Record], file: str | None = None) -> Table:
    headings = {"summary": "Incident", "severity": "Severity", "started_at": "Began", "ended_at": "Ended"}
    headings |= {"users_affected": "Users", "culprit": "Culprit"} | ({"advice": "What to do"} if file else {})
    return Table(
        "Lesser incidents", headings, incidents, file=file, brief=("summary", "severity", "users_affected")
    )


def card(scope: Scope, incident: Record) -> Card:
    findings = findings_of(scope, incident)
    causes = [each for each in findings if each["rule"] == findings[0]["rule"]]
    span = Period(incident["started_at"], incident["last_seen_at"])
    rows = [
        each | {"worst": _reading(each, "peak"), "level": _reading(each, "threshold")}
        for each in findings[:_MOST_FINDINGS]
    ]
    headings = {
        "title": "Finding",
        "host": "Machine",
        "instance": "Instance",
        "user_name": "User",
        "severity": "Severity",
    }
    headings |= {"started_at": "Began", "ended_at": "Ended", "worst": "Worst", "level": "Threshold"}
    rule = scope.site.rules.get(incident["rule"])
    note = f"These are the first {len(rows)}. The `findings` view has all. " * (len(rows) < len(findings))
    return Card(
        anchor(incident["incident_id"]),
        incident["severity"],
        _title(incident, findings[0]),
        facts(scope, incident),
        incident["advice"] or "",
        finding_plot(scope, causes, span, incident["severity"]),
        Table(
            counted(len(findings), "finding"),
            headings,
            rows,
            note + (f"Levels: {rule.source}" if rule else ""),
        ),
        link_to(scope, incident),
        _candidates(scope, incident),
    )


def _causes(scope: Scope, incident: Record) -> list[Record]:
    return scope.ask("FROM causes WHERE incident_id = $id ORDER BY rank", id=incident["incident_id"])


def _candidates(scope: Scope, incident: Record) -> Table | None:
    rows = _causes(scope, incident)
    headings = {"title": "Candidate", "host": "Machine", "score": "Score", "evidence": "Evidence"}
    return Table(f"{counted(len(rows), 'cause')} weighed", headings, rows) if len(rows) > 1 else None


def anchor(incident_id: str) -> str:
    return f"incident-{incident_id}"


def link_to(scope: Scope, incident: Record) -> str | None:
    """To the machine at fault, or else to the one with the worst reading, or else to the pool."""
    known = scope.host_names
    hosts = [incident["host"], *(each["host"] for each in findings_of(scope, incident))]
    if host := next((each for each in hosts if each in known), None):
        return links.machine(host, links.around(Period(incident["started_at"], incident["last_seen_at"])))
    return links.machines(incident["pool"]) if incident["pool"] and known else None


def findings_of(scope: Scope, incident: Record) -> list[Record]:
    """The likely cause comes first, with its worst reading."""
    rule = scope.site.rules.get(incident["rule"])
    return sorted(
        scope.findings_by_incident[incident["incident_id"]],
        key=lambda each: (
            each["rule"] != incident["rule"],
            -each["peak"] * (rule.sign if rule else 1) if each["rule"] == incident["rule"] else 0,
            each["severity"],
        ),
    )


def facts(scope: Scope, incident: Record) -> list[tuple[str, str]]:
    cause, *others = findings_of(scope, incident)
    start, end = incident["started_at"], incident["last_seen_at"]
    if incident["ended_at"] is None and incident["lasts"]:
        when = f"Since {scope.clock.text(start)} ({duration_text(end - start)} so far)"
    else:
        when = f"{scope.clock.span_text(start, end)} ({duration_text(end - start)})"
    found = [("When", when)]
    if incident["culprit"]:
        found.append(("Culprit", incident["culprit"]))
    if incident["users_affected"]:
        found.append(("Affected", counted(incident["users_affected"], "user")))
    if people := _people(scope, incident):
        found.append(("People", people))
    if cause["metric"] not in ("failed", "minutes_silent"):
        side = "below" if cause["peak"] < cause["threshold"] else "above"
        level = f"{cause['severity']} {side} {_reading(cause, 'threshold')}"
        found.append(("Worst", f"{_reading(cause, 'peak')} ({level})"))
    if cause["expected"] is not None:
        found.append(("Typical", f"{_reading(cause, 'typical')}, against {_reading(cause, 'expected')}"))
    if cause["detail"] and cause["detail"] not in f"{incident['summary']} {incident['culprit']}":
        found.append(("Detail", cause["detail"]))
    if incident["change"]:
        found.append(("Follows", incident["change"]))
    if cause["short_capture"]:
        found.append(("Basis", "A short capture, which does not show how long this lasts"))
    critical = [each for each in others if each["severity"] == "critical"]
    if critical and cause["severity"] != "critical":
        found.append(("Critical", f"{critical[0]['title']} on {critical[0]['host'] or critical[0]['pool']}"))
    if also := list(dict.fromkeys(each["title"] for each in others if each["title"] != cause["title"])):
        found.append(("Also", "; ".join(also[:4]) + "; …" * (len(also) > 4)))
        found += [("Cause", each["evidence"]) for each in _causes(scope, incident)[:1] if each["evidence"]]
    return found


def _people(scope: Scope, incident: Record) -> str:
    """Users that no session list names are counted, but cannot be named."""
    sql = "SELECT user_name FROM affected_people WHERE incident_id = $id ORDER BY user_name"
    names = [row["user_name"] for row in scope.ask(sql, id=incident["incident_id"])]
    shown = names[:_MOST_NAMES]
    rest = round(incident["users_affected"] or 0) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0) if shown else ""


def _title(incident: Record, cause: Record) -> str:
    """A device's id is cut down to its ends. The table of findings has it in full."""
    summary: str = incident["summary"]
    name = cause["instance"] or ""
    return summary.replace(f"({name})", f"({shortened(name)})")


def _reading(finding: Record, name: str) -> str | None:
    return None if finding["metric"] == "failed" else quantity(finding[name], finding["unit"])
