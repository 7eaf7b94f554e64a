"""An alert is a finding for as long as it has one severity. Notifications are decided from alerts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Literal

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import CRITICAL_GAP, FINDING_NAME
from vdiscope.detect.windows import CALM_THAT_ENDS
from vdiscope.periods import MINUTE, floor

State = Literal["notified", "recurring", "muted", "one_person"]


class Rank(IntEnum):
    WARNING = 0
    FORECAST = 1
    CRITICAL = 2
    # Users wait.
    FELT = 3
    # Users cannot work: logons or launches fail, or their machine has gone silent.
    OUTAGE = 4


@dataclass(frozen=True, slots=True)
class Alert:
    incident_id: str
    rule: str
    title: str
    resource: str
    host: str | None
    pool: str | None
    instance: str | None
    parent_host: str | None
    rank: int
    felt: bool
    has_users: bool
    started_at: datetime
    # When it became known, or was no longer held back.
    time: datetime
    # The end of its latest bad reading.
    last_seen_at: datetime
    # When it was known to be over, and whether good readings showed that.
    over_at: datetime | None
    cleared: bool
    # How many machines have its rule and severity in its incident.
    machines: int = 1
    state: State = "notified"
    thread_id: str | None = None
    # The rest is not stored. This is the desktop or the account, if it is about one person.
    person: str | None = None
    # If it recurs, the most machines that it reached before.
    earlier_machines: int = 0
    # It would be recurring, had it not gone on for much longer than before.
    lasts_longer: bool = False

    @property
    def is_heard(self) -> bool:
        return self.state in ("notified", "recurring")

    @property
    def severity(self) -> str:
        return "critical" if self.rank > Rank.WARNING else "warning"

    @property
    def subject(self) -> tuple[str, str, str]:
        return self.rule, self.host or self.pool or "", self.instance or ""

    @property
    def kind(self) -> str:
        """Slow logons, launches and typing are all one kind of trouble."""
        return "slowness" if self.felt and self.rank != Rank.OUTAGE else self.resource

    def is_open(self, time: datetime) -> bool:
        return self.over_at is None or time < self.over_at


def order(alert: Alert) -> tuple[datetime, int, datetime, tuple[str, str, str], datetime]:
    """By time. Within a minute the worst comes first, and so leads the message."""
    return floor(alert.time, MINUTE), -alert.rank, alert.time, alert.subject, alert.started_at


@dataclass(slots=True)
class _CriticalSpan:
    since: datetime
    found_at: datetime | None
    until: datetime
    # So long without a critical reading ends it.
    gap: timedelta = CRITICAL_GAP


def alerts_of(findings: pl.DataFrame, parts: pl.DataFrame, rules: Mapping[str, Rule]) -> Iterator[Alert]:
    """A finding keeps only its latest critical span, so the earlier ones come from its hourly `parts`."""
    spans = _critical_spans(findings, parts, rules)
    labels = ("incident_id", "rule", "title", "resource", "host", "pool", "instance", "parent_host")
    for number, finding in enumerate(findings.iter_rows(named=True)):
        silence, ended_at = finding["kind"] == "silence", finding["ended_at"]
        found_at = finding["found_at"] or finding["time"]
        warning = Alert(
            **{name: finding[name] for name in labels},
            rank=Rank.WARNING,
            felt=bool(finding["felt"]),
            has_users=bool(finding["users_affected"]),
            started_at=finding["time"],
            time=found_at,
            last_seen_at=finding["last_seen_at"],
            over_at=ended_at and max(ended_at + (MINUTE if silence else CALM_THAT_ENDS), found_at + MINUTE),
            cleared=bool(finding["cleared"]),
            person=finding["host"] if finding["role"] == "desktop" else finding["user_name"],
        )
        critical = spans.get(number, [])
        if not critical and finding["severity"] == "critical":
            since, until = finding["critical_since"], finding["critical_until"] or warning.last_seen_at
            critical = [
                _CriticalSpan(since or warning.started_at, finding["critical_found_at"] or found_at, until)
            ]
        if not any(span.found_at and span.found_at <= found_at for span in critical):
            yield warning
        for span in critical:
            alert = replace(
                warning,
                rank=_rank(rules.get(warning.rule), warning.felt, silence),
                started_at=span.since,
                time=span.found_at or span.until,
                last_seen_at=span.until,
            )
            eased = span.until + span.gap <= warning.last_seen_at
            yield replace(alert, over_at=span.until + span.gap, cleared=True) if eased else alert


def _critical_spans(
    findings: pl.DataFrame, parts: pl.DataFrame, rules: Mapping[str, Rule]
) -> dict[int, list[_CriticalSpan]]:
    """By the finding's row number."""
    name = pl.struct(FINDING_NAME).hash().alias("name")
    owners = findings.with_row_index("number").select(name, "number", "time", end="last_seen_at")
    gap = pl.max_horizontal(pl.col("open_until") - pl.col("last_seen_at"), CRITICAL_GAP)
    hours = (
        parts.filter(pl.col("critical_since").is_not_null())
        .with_columns(name, gap=gap)
        .sort("time")
        .join_asof(owners.sort("time"), on="time", by="name", check_sortedness=False)
        .filter(pl.col("time") < pl.col("end"))
        .select("number", "rule", "time", "critical_since", "critical_found_at", "critical_until", "gap")
    )
    spans: dict[int, list[_CriticalSpan]] = {}
    for number, rule, time, since, found_at, until, longest in hours.iter_rows():
        pieces = [_CriticalSpan(since, found_at, until, longest)]
        if found_at and found_at <= since:
            # An hour with two spans has when the first was found, and the ends of the second.
            wait = (rules[rule].minutes if rule in rules else 1) * MINUTE
            pieces.insert(0, _CriticalSpan(max(time, found_at - wait), found_at, found_at, longest))
            pieces[1].found_at = min(since + wait, until)
        for piece in pieces:
            known = spans.setdefault(number, [])
            if known and piece.since - known[-1].until <= known[-1].gap:
                known[-1].until, known[-1].found_at = piece.until, known[-1].found_at or piece.found_at
            else:
                known.append(piece)
    return spans


def _rank(rule: Rule | None, felt: bool, silence: bool) -> Rank:
    if silence or (rule and rule.metric == "failed"):
        return Rank.OUTAGE
    return Rank.FELT if felt else Rank.FORECAST if rule and rule.forecast else Rank.CRITICAL
