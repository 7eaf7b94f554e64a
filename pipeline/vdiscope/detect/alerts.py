"""An alert is a finding for as long as it has one severity. Notifications are decided from alerts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from enum import IntEnum
from typing import Literal

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.detect.rules import CRITICAL_GAP, FINDING_NAME
from vdiscope.detect.windows import CALM_THAT_ENDS
from vdiscope.periods import ALL_TIME, MINUTE, floor
from vdiscope.store.derived import TIME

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


def alerts_of(findings: pl.DataFrame, parts: pl.DataFrame, rules: Mapping[str, Rule]) -> list[Alert]:
    """A finding keeps only its latest critical span, so the earlier ones come from its hourly `parts`."""
    silence, found_at = pl.col("kind") == "silence", pl.coalesce("found_at", "time")
    known_over = pl.col("ended_at") + pl.when(silence).then(MINUTE).otherwise(CALM_THAT_ENDS)
    warnings = findings.with_row_index("number").with_columns(
        pl.col("felt", "cleared").fill_null(False),
        rank=pl.lit(Rank.WARNING.value),
        has_users=pl.col("users_affected").fill_null(0) > 0,
        started_at="time",
        time=found_at,
        over_at=known_over.clip(found_at + MINUTE),
        person=pl.when(pl.col("role") == "desktop").then("host").otherwise("user_name"),
    )
    spans = _span_rows(_critical_spans(findings, parts, rules))
    until = pl.coalesce("until", "critical_until", "last_seen_at")
    eased = (until + pl.col("gap") <= pl.col("last_seen_at")).fill_null(False)
    critical = (
        warnings.filter(pl.col("severity") == "critical")
        # A silence has no parts.
        .join(spans, on="number", how="left")
        .with_columns(
            rank=_critical_rank(rules),
            started_at=pl.coalesce("since", "critical_since", "started_at"),
            time=pl.coalesce("found", "until", "critical_found_at", "time"),
            last_seen_at=until,
            over_at=pl.when(eased).then(until + pl.col("gap")).otherwise("over_at"),
            cleared=eased | pl.col("cleared"),
        )
    )
    first = critical.group_by("number").agg(critical_at=pl.col("time").min())
    warnings = warnings.join(first, on="number", how="left").filter(
        (pl.col("time") < pl.col("critical_at")).fill_null(True)
    )
    names = [each.name for each in fields(Alert) if each.name in warnings.columns]
    rows = pl.concat([each.select("rule_table", *names) for each in (warnings, critical)])
    return [Alert(**row) for row in _across_applications(rows).select(names).iter_rows(named=True)]


def _across_applications(alerts: pl.DataFrame) -> pl.DataFrame:
    """Alerts of one timing rule and place that overlap are one, under the name of the first application."""
    timed, over_at = pl.col("rule_table") == "timings", pl.col("over_at")
    key = ["incident_id", "rule", "host", "pool", "person", "rank"]
    reach = over_at.fill_null(ALL_TIME.end).cum_max().shift()
    merged = (
        alerts.filter(timed)
        .sort("time", "instance", "started_at")
        .with_columns(run=(pl.col("time") >= reach).fill_null(True).cum_sum().over(key))
        .group_by(*key, "run")
        .agg(
            pl.exclude(*key, "run", "last_seen_at", "over_at", "has_users", "cleared").first(),
            pl.col("last_seen_at", "has_users", "cleared").max(),
            over_at=pl.when(over_at.null_count() == 0).then(over_at.max()),
        )
    )
    return pl.concat([alerts.filter(~timed), merged.select(alerts.columns)])


def _span_rows(spans: dict[int, list[_CriticalSpan]]) -> pl.DataFrame:
    return pl.DataFrame(
        [
            (number, each.since, each.found_at, each.until, each.gap)
            for number in spans
            for each in spans[number]
        ],
        {"number": pl.UInt32, "since": TIME, "found": TIME, "until": TIME, "gap": pl.Duration("us")},
        orient="row",
    )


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


def _critical_rank(rules: Mapping[str, Rule]) -> pl.Expr:
    failing = [name for name, rule in rules.items() if rule.metric == "failed"]
    forecasts = [name for name, rule in rules.items() if rule.forecast]
    return (
        pl.when((pl.col("kind") == "silence") | pl.col("rule").is_in(failing))
        .then(Rank.OUTAGE.value)
        .when("felt")
        .then(Rank.FELT.value)
        .when(pl.col("rule").is_in(forecasts))
        .then(Rank.FORECAST.value)
        .otherwise(Rank.CRITICAL.value)
    )
