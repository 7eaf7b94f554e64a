"""Puts what was measured during a person's stay before the scorer of causes, and words its answer."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl
from duckdb import DuckDBPyConnection

from vdiscope.definitions.site import Site
from vdiscope.detect.causes import WELL_PAST_CRITICAL, rank
from vdiscope.detect.rules import inputs_of
from vdiscope.display import counted, number_text, some_of
from vdiscope.periods import MINUTE, Period, overlap, union, without
from vdiscope.query.records import Record, records

# Only these can account for minutes in which the line was slow and the host was not.
_NETWORKS = ("network", "session_network")

_FINDINGS = """
    SELECT f.*, r.unit, i.title AS incident_title, i.host AS incident_host, i.culprit,
           f.incident_id IN (SELECT incident_id FROM findings WHERE felt) AS is_felt
    FROM stored.findings f JOIN rules r USING (rule) JOIN incidents i USING (incident_id)
    WHERE f.host IN ($host, $parent) AND f.kind = 'saturation' AND f.time < $end AND f.last_seen_at > $start
      AND f.user_name IS NULL AND f.process IS NULL
    ORDER BY f.host <> $host, f.depth DESC, f.rule, f.time"""


@dataclass(frozen=True)
class Slowness:
    """One stay, minute by minute."""

    user_name: str
    host: str
    parent_host: str | None
    period: Period
    # None if the session has no counter to say when it was slow. Empty if it was not slow.
    slow: Sequence[datetime] | None
    # The slow minutes in which more than the line was slow.
    slow_on_host: Sequence[datetime]
    # The slow minutes in which this session's line, or its CPU, stood out from its neighbours'.
    own_line: Sequence[datetime]
    own_cpu: Sequence[datetime]
    line_evidence: str
    cpu_evidence: str


@dataclass(frozen=True)
class Cause:
    summary: str
    evidence: str
    likely: bool
    culprit: str | None = None
    incident_id: str | None = None


@dataclass(frozen=True)
class _Candidate:
    spans: list[Period]
    onsets: list[datetime]
    depth: float
    cause: Cause


def causes_of(connection: DuckDBPyConnection, site: Site, stay: Slowness) -> list[Cause]:
    """At most one is likely, and it comes first."""
    symptom = _spans(stay.slow) if stay.slow else [stay.period]
    on_machines = list(_from_findings(connection, site, stay))
    # Where the machine's CPU is short, its incident names the culprit, the same to the owner as to the neighbours.
    has_culprit = any(
        each.cause.culprit and overlap(each.spans, _spans(stay.own_cpu)) for each, _ in on_machines
    )
    own = [(each, True) for each in _from_own_session(connection, stay, busy=not has_culprit)]
    ranking, causes = rank(symptom, [*on_machines, *own]), []
    for each in ranking.evidence:
        cause = each.cause.cause
        evidence = f"{cause.evidence}. It {each.words('slowness')}" if stay.slow else cause.evidence
        likely = each.cause is ranking.cause and (stay.slow is None or bool(stay.slow))
        causes.append(Cause(cause.summary, evidence, likely, cause.culprit, cause.incident_id))
    for summary, evidence in _from_timings(connection, site, stay):
        causes.append(Cause(summary, evidence, stay.slow is None and not any(each.likely for each in causes)))
    return sorted(causes, key=lambda cause: not cause.likely)


def _spans(minutes: Sequence[datetime]) -> list[Period]:
    return union(Period(minute, minute + MINUTE) for minute in minutes)


def _from_findings(
    connection: DuckDBPyConnection, site: Site, stay: Slowness
) -> Iterator[tuple[_Candidate, bool]]:
    """Each resource of the machine and its hypervisor, under the name that its incident gives it."""
    resources = {"session_network"}.union(*(rule.symptom_of for rule in site.rules.values() if rule.felt))
    asked = {
        "host": stay.host,
        "parent": stay.parent_host,
        "start": stay.period.start,
        "end": stay.period.end,
    }
    found = records(connection, _FINDINGS, asked)
    # Trouble that comes and goes is several findings, and one cause.
    together: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for each in found:
        if each["resource"] in resources and not each["felt"] and not site.rules[each["rule"]].forecast:
            together[each["host"], each["resource"]].append(each)
    # Someone who was slow from the start may have come into trouble that had stood for hours.
    came_into_it = not any(each["felt"] for each in found) and (
        not stay.slow or min(stay.slow) - stay.period.start < 15 * MINUTE
    )
    for (host, resource), findings in together.items():
        spans = union(Period(each["time"], each["last_seen_at"]) for each in findings)
        if stay.slow and resource not in _NETWORKS:
            spans = without(spans, _spans(sorted({*stay.slow} - {*stay.slow_on_host})))
        onsets = sorted(time for each in findings for time in (each["time"], each["critical_since"]) if time)
        worst = max(findings, key=lambda each: (1 + each["depth"]) * (each["last_seen_at"] - each["time"]))
        place = worst["incident_host"] or host
        first, last = onsets[0], max(each["last_seen_at"] for each in findings)
        start, end = (time.astimezone(site.config.zone) for time in (first, last))
        cause = Cause(
            f"{worst['incident_title']} on {'its hypervisor ' * (place == stay.parent_host)}{place}",
            f"{worst['rule']} reached {number_text(worst['peak'])} {worst['unit']} on {host} against "
            f"{number_text(worst['threshold'])}, from {start:%Y-%m-%d %H:%M} to {end:%H:%M}",
            False,
            worst["culprit"],
            worst["incident_id"],
        )
        may_stand = (
            came_into_it or worst["depth"] >= WELL_PAST_CRITICAL or any(each["is_felt"] for each in findings)
        )
        yield _Candidate(spans, onsets, worst["depth"], cause), may_stand


def _from_own_session(connection: DuckDBPyConnection, stay: Slowness, *, busy: bool) -> Iterator[_Candidate]:
    if spans := _spans(stay.own_line):
        cause = Cause("This person's own connection or device", stay.line_evidence, False)
        # Nothing on the machine is as direct a measure of the slowness as the line itself.
        yield _Candidate(spans, [spans[0].start], 2, cause)
    if busy and (spans := _spans(stay.own_cpu)):
        programs = records(
            connection,
            f"""SELECT process FROM process_minutes
                WHERE host = $host AND lower(user_name) = lower($name) AND {stay.period.sql()}
                  AND list_contains($minutes::TIMESTAMPTZ[], time)
                GROUP BY 1 QUALIFY 2 * sum(busy_cpus) > sum(sum(busy_cpus)) OVER ()""",
            {"host": stay.host, "name": stay.user_name, "minutes": stay.own_cpu},
        )
        culprit = programs[0]["process"] if programs else None
        yield _Candidate(
            spans,
            [spans[0].start],
            0,
            Cause("A busy program in this session", stay.cpu_evidence, False, culprit),
        )


def _from_timings(connection: DuckDBPyConnection, site: Site, stay: Slowness) -> Iterator[tuple[str, str]]:
    """This person's logons and launches that failed, or passed a rule's level even once."""
    waits = connection.sql(
        f"""FROM timings WHERE lower(user_name) = lower($name) AND host = $host
            AND {stay.period.widened(5 * MINUTE, timedelta(0)).sql()}""",
        params={"name": stay.user_name, "host": stay.host},
    ).pl()
    kind, ms, failed = pl.col("kind"), pl.col("ms"), ~pl.col("ok")
    too_long = [
        (kind == rule.timing_kind) & pl.sql_expr(rule.only or "true") & (ms > rule.raise_level)
        for rule in site.rules.values()
        if rule.metric == "ms" and not rule.scale and inputs_of(rule) <= {*waits.columns}
    ]
    is_phase = kind == "logon_phase"
    bad = waits.filter(~is_phase, pl.any_horizontal(failed, *too_long)).sort("kind", "ms")
    for (name,), runs in bad.group_by("kind", maintain_order=True):
        longest = runs.row(-1, named=True)
        evidence = counted(runs.height, "time")
        if failures := runs.filter(failed).height:
            evidence += f", {failures} of them failed"
        if longest["ms"]:
            evidence += f", the longest taking {number_text(longest['ms'] / 1000)} s"
        if name == "logon" and longest["ms"]:
            during = pl.col("time").is_between(
                longest["time"] - timedelta(milliseconds=longest["ms"]), longest["time"]
            )
            for phase, took in (
                waits.filter(is_phase, during, ms > 0).top_k(1, by=ms)["name", "ms"].iter_rows()
            ):
                evidence += f", of which {phase} took {number_text(took / 1000)} s"
        yield f"Slow or failed {name}: {some_of(sorted(set(runs['name'].drop_nulls())))}", evidence
