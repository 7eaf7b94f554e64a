"""Which critical incidents are news.

An incident's id changes when late data moves its start, and incidents merge and split. So an incident counts as
told if, within its latest critical spell, any finding of it overlaps one of the same rule and subject that was mailed.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta

from vdiscope.definitions.names import short_name
from vdiscope.periods import DAY, HOUR, Period, union
from vdiscope.query.records import Record
from vdiscope.reports.scope import Scope

Told = dict[str, list[tuple[datetime, datetime]]]
# What ended longer ago than this, as in an agent's backlog, is left to the health report.
RECENT = HOUR
# Longer than a finding can last without a reading.
_REMEMBERED = 7 * DAY


def news(scope: Scope, told: Told, since: datetime) -> tuple[list[Record], Told]:
    """The critical incidents of live data that were not told, and what is told once they are.

    One that was critical before `since`, when mailing was set up, is no news.
    """
    findings: dict[str, list[Record]] = defaultdict(list)
    for finding in scope.findings:
        findings[finding["incident_id"]].append(finding)
    spans = {subject: [Period(*each) for each in times] for subject, times in told.items()}
    fresh: list[Record] = []
    seen: dict[str, list[Period]] = defaultdict(list)
    for incident in scope.incidents:
        if incident["critical_since"] is None:
            continue
        spell = Period(incident["critical_since"], incident["critical_until"])
        own = [
            (each, span)
            for each in findings[incident["incident_id"]]
            for span in spell.within([Period(each["started_at"], each["last_seen_at"])])
        ]
        if not any(_was_told(each, span, spans) for each, span in own):
            if spell.start < since or spell.end <= scope.period.start or _imported(scope, incident):
                continue
            fresh.append(incident)
        for each, span in own:
            seen[_subject(each)].append(span)
    remembered = {
        subject: [
            (span.start, span.end)
            for span in union([*spans.get(subject, []), *seen[subject]])
            if span.end > scope.as_of - _REMEMBERED
        ]
        for subject in [*spans, *seen]
    }
    return fresh, {subject: times for subject, times in remembered.items() if times}


def _was_told(finding: Record, span: Period, spans: Mapping[str, list[Period]]) -> bool:
    # A backlog takes a silence back, and a real one may follow at once.
    slack = timedelta(0) if finding["kind"] == "silence" else timedelta(minutes=10)
    span = span.widened(slack, slack)
    # A machine gets its domain when a namesake appears.
    subjects = {_subject(finding), _subject(finding | {"host": short_name(finding["host"] or "")})}
    return any(span.overlaps(earlier) for subject in subjects for earlier in spans.get(subject, []))


def _subject(finding: Record) -> str:
    return json.dumps([finding["rule"], finding["host"] or finding["pool"], finding["instance"]])


def _imported(scope: Scope, incident: Record) -> bool:
    """Whether a file covers its time, and none of its machines sent live data then."""
    if incident["kind"] == "silence":
        return False
    times = {"start": incident["started_at"], "end": incident["last_seen_at"]}
    rule = scope.site.rules.get(incident["rule"])
    if rule and rule.table == "timings":
        # A probed machine needs no agent, so here the timings themselves must come from a file.
        return bool(
            scope.ask(
                """SELECT 1 FROM samples WHERE time >= $start AND time < $end AND origin <> 'live'
                   AND measurement IN ('vdi_timing', 'win_eventlog') LIMIT 1""",
                **times,
            )
        )
    found = scope.ask(
        """SELECT EXISTS (FROM imports WHERE first_time < $end AND last_time >= $start) AND NOT EXISTS (
               FROM stored.host_minutes m, findings f
               WHERE f.incident_id = $id AND (m.host = f.host OR f.host IS NULL AND m.pool = f.pool)
                 AND m.time >= date_trunc('minute', $start) AND m.time < $end AND (live_agent OR live_vsphere)
           ) AS imported""",
        id=incident["incident_id"],
        **times,
    )
    return bool(found[0]["imported"])
