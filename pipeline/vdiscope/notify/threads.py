"""Reads what the policy decided, for delivery."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from vdiscope.config.notify import Severity
from vdiscope.periods import Period, union
from vdiscope.reports.scope import Scope


@dataclass(frozen=True)
class Row:
    """One of the policy's notifications."""

    time: datetime
    reason: str
    summary: str
    machines: int
    rank: int


@dataclass
class Thread:
    """One trouble, from its first notification to its recovery."""

    thread_id: str
    incident_id: str
    severity: Severity
    rank: int = 0
    rules: set[str] = field(default_factory=set)
    hosts: set[str] = field(default_factory=set)
    pools: set[str] = field(default_factory=set)
    # When each subject was in trouble. Late data can change an id, but leaves these overlapping what they were.
    spans: dict[str, list[Period]] = field(default_factory=dict)
    lasts: bool = False
    # Whether its incident goes on at present, and not merely at the end of an old backlog.
    is_fresh: bool = False
    cleared: bool = True
    # In order. A thread of recurring trouble has none, or only reminders.
    rows: list[Row] = field(default_factory=list)

    @property
    def period(self) -> Period:
        spans = [span for each in self.spans.values() for span in each]
        return Period(min(span.start for span in spans), max(span.end for span in spans))

    @property
    def lead_rank(self) -> int:
        """That of the alert that began it. A worse one that began together with it may have joined since."""
        return self.rows[0].rank if self.rows else 0

    def latest(self, *reasons: str) -> Row | None:
        return next((row for row in reversed(self.rows) if row.reason in reasons), None)


def read_threads(scope: Scope, since: datetime, reminded_since: datetime) -> list[Thread]:
    """Those that reach `since`, and those with a reminder after `reminded_since`. The worst comes first."""
    chosen = """thread_id IN (
        SELECT thread_id FROM stored.alerts WHERE last_seen_at >= $since OR over_at IS NULL
        UNION SELECT thread_id FROM stored.notifications WHERE reason = 'reminder' AND time > $reminded)"""
    values = {"since": since, "reminded": reminded_since}
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in scope.ask(f"FROM stored.notifications WHERE {chosen} ORDER BY time, machines", **values):
        rows[row["thread_id"]].append(
            Row(row["time"], row["reason"], row["summary"], row["machines"], row["rank"])
        )
    going_on = "SELECT incident_id FROM incidents WHERE going_on(ended_at, stale_at, $present)"
    fresh = {row["incident_id"] for row in scope.ask(going_on, present=scope.as_of)}
    threads: dict[str, Thread] = {}
    for alert in scope.ask(
        f"FROM stored.alerts WHERE {chosen} ORDER BY rank DESC, time, thread_id", **values
    ):
        name = alert["thread_id"]
        thread = threads.setdefault(
            name, Thread(name, alert["incident_id"], alert["severity"], alert["rank"])
        )
        if alert["severity"] == thread.severity:
            subject = json.dumps([alert["rule"], alert["host"] or alert["pool"], alert["instance"]])
            span = Period(alert["started_at"], alert["last_seen_at"])
            thread.spans[subject] = union([*thread.spans.get(subject, []), span])
            thread.rules.add(alert["rule"])
            thread.hosts.update(filter(None, [alert["host"]]))
            thread.pools.update(filter(None, [alert["pool"]]))
            thread.lasts |= alert["over_at"] is None
            thread.cleared &= alert["cleared"]
            thread.rows, thread.is_fresh = rows[name], thread.incident_id in fresh
    return list(threads.values())


def is_live(scope: Scope, thread: Thread) -> bool:
    """False if a file covers its time, and what it rests on did not come in live."""
    tables = {rule.table for name in thread.rules if (rule := scope.site.rules.get(name))}
    if "silence" in thread.rules:
        return True
    scope = scope.over(thread.period)
    if not scope.ask("FROM imports WHERE first_time < $end AND last_time >= $start LIMIT 1"):
        return True
    if tables == {"timings"}:
        # A probed machine needs no agent, so here the timings themselves must be live.
        return not scope.ask(
            """SELECT 1 FROM samples WHERE time >= $start AND time < $end AND origin <> 'live'
               AND measurement IN ('vdi_timing', 'win_eventlog') LIMIT 1"""
        )
    return bool(
        scope.ask(
            """SELECT 1 FROM stored.host_minutes
               WHERE time >= date_trunc('minute', $start) AND time < $end AND (live_agent OR live_vsphere)
                 AND (list_contains($hosts::VARCHAR[], host) OR list_contains($pools::VARCHAR[], pool)) LIMIT 1""",
            hosts=sorted(thread.hosts),
            pools=[] if thread.hosts else sorted(thread.pools),
        )
    )
