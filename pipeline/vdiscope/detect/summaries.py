"""Says what an incident is: its cause, place and culprit, and the evidence for each candidate."""

import hashlib
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from vdiscope.detect.attribution import culprit_of, culprit_words, load_rose, only, process_details
from vdiscope.detect.causes import Evidence, length
from vdiscope.detect.culprits import LOADS, Culprit
from vdiscope.detect.episodes import Episode, Finding, on_hypervisor
from vdiscope.detect.incidents import Incident
from vdiscope.detect.rules import CRITICAL_GAP
from vdiscope.display import counted, number_text
from vdiscope.periods import HOUR, MINUTE, Period, union

_MOST_CANDIDATES = 5


@dataclass(frozen=True, slots=True)
class Summary:
    """A row of `incidents`, but for the people."""

    incident_id: str
    time: datetime
    ended_at: datetime | None
    last_seen_at: datetime
    stale_at: datetime
    incident_until: datetime
    critical_since: datetime | None
    critical_until: datetime | None
    rule: str
    title: str
    kind: str
    resource: str
    severity: str
    latest_severity: str
    host: str | None
    pool: str | None
    role: str | None
    summary: str
    culprit: str | None
    cause_known: bool
    advice: str | None
    hosts: int
    findings: int


@dataclass(frozen=True, slots=True)
class Candidate:
    """A row of `causes`."""

    incident_id: str
    time: datetime
    incident_until: datetime
    rank: int
    rule: str
    title: str
    host: str | None
    user_name: str | None
    process: str | None
    phase: str | None
    share: float | None
    score: float | None
    evidence: str


def summarise(incident: Incident) -> tuple[Summary, list[Candidate]]:
    findings = [finding for each in incident.episodes for finding in each.findings]
    head = _head(incident)
    lead = head.lead
    alike = [each for each in incident.episodes if each.lead.resource == lead.resource]
    roots = [each for each in alike if _is_beside(each, head)] or [head]
    host, pool = _place(roots, alike)
    culprit = culprit_of(head, roots, alike)
    words = culprit_words(culprit, lead, host, process_details(findings))
    # The broker gives the reason for a failed connection.
    known = not lead.felt or words is not None or lead.rule_table == "connections"
    hosts = {each.host for each in findings} - {None}
    last_seen = max(each.last_seen_at for each in findings)
    critical = _latest_critical(findings)
    lasting = [each.stale_at for each in findings if each.ended_at is None]
    summary = Summary(
        _name(findings),
        min(each.time for each in findings),
        None if lasting else last_seen,
        last_seen,
        max(lasting, default=last_seen),
        max(each.recurs_until for each in incident.episodes),
        critical.start if critical else None,
        critical.end if critical else None,
        lead.rule,
        lead.title,
        lead.kind,
        lead.resource,
        "critical" if any(each.severity == "critical" for each in findings) else "warning",
        "critical" if critical and last_seen - critical.end <= CRITICAL_GAP else "warning",
        host,
        pool,
        lead.role if host in (None, lead.host) else None,
        _headline(lead, roots, host, pool, len(hosts - {host})) + _qualifier(head, culprit, known),
        words,
        known,
        lead.definition.advice_for(lead.role, load_rose=load_rose(lead, culprit))
        if lead.definition
        else None,
        len(hosts),
        len(findings),
    )
    return summary, list(_candidates(incident, summary, head, culprit))


def _head(incident: Incident) -> Episode:
    """Of the episodes that nothing accounts for: present trouble with a resource, the worst, in the widest place."""
    if len(incident.episodes) == 1:
        return incident.episodes[0]
    explained: dict[tuple[str, bool], float] = defaultdict(float)
    for symptom, ranking in incident.rankings:
        if symptom.cause and symptom.lead.felt:
            explained[symptom.cause.lead.resource, symptom.cause.lead.is_part] += ranking.evidence[0].score

    def order(episode: Episode) -> tuple[object, ...]:
        lead = episode.lead
        return (
            (episode.cause is not None, lead.felt, lead.forecast, lead.kind == "deviation", lead.is_part),
            -explained[lead.resource, lead.is_part],
            (lead.severity != "critical", lead.host is not None, not on_hypervisor(episode)),
            -(1 + episode.depth) * length(episode.spans),
        )

    return min(incident.episodes, key=order)


def _is_beside(episode: Episode, head: Episode) -> bool:
    """Whether it is at fault as the head is. A hypervisor that one VM's own use tips over is not."""
    tipped = on_hypervisor(episode) and not (on_hypervisor(head) or head.lead.shared)
    return episode.cause is None and episode.lead.is_part == head.lead.is_part and not tipped


def _name(findings: Sequence[Finding]) -> str:
    """After the one found first, since a slower rule can later add a finding that began before it."""

    def name(each: Finding) -> str:
        person = [each.user_name] if each.user_name else []
        return "|".join(map(str, (each.rule, each.host, each.pool, each.instance, *person, each.time)))

    found_at = min(each.found_at or each.time for each in findings)
    first = min(name(each) for each in findings if (each.found_at or each.time) == found_at)
    return hashlib.sha256(first.encode()).hexdigest()[:12]


def _latest_critical(findings: Iterable[Finding]) -> Period | None:
    spans = union(
        Period(each.critical_since, each.critical_until + CRITICAL_GAP)
        for each in findings
        if each.critical_since and each.critical_until
    )
    return Period(spans[-1].start, spans[-1].end - CRITICAL_GAP) if spans else None


def _place(roots: Sequence[Episode], alike: Sequence[Episode]) -> tuple[str | None, str | None]:
    """The one machine that the findings point to, if there is one, and their pool."""
    leads = [each.lead for each in roots]
    host = only(each.host for each in leads)
    if host is None and any(on_hypervisor(each) or each.lead.shared for each in roots):
        host = only(each.parent_host or each.host for each in leads)
    own = [each for each in leads if each.host == host] or leads
    guests = (each.lead.pool for each in alike if not on_hypervisor(each))
    return host, (None if host else only(guests)) or only(each.pool for each in own)


def _headline(
    lead: Finding, roots: Sequence[Episode], host: str | None, pool: str | None, others: int
) -> str:
    machines = counted(others, "machine")
    if lead.host is None:
        return f"{lead.title} in {pool}" + (f" ({lead.instance})" if lead.rule_table == "connections" else "")
    if host is None:
        return f"{lead.title} on {machines}" + (f" in {pool}" if pool else "")
    # One disk, application or person is named only if it is the only one at fault.
    instance = only(
        each.process or each.user_name or each.instance
        for root in roots
        for each in root.findings
        if each.rule == lead.rule
    )
    # A logon's name is "logon".
    named = f" ({instance})" if instance and lead.host == host and instance != lead.resource else ""
    return f"{lead.title} on {host}{named}" + (f", with {machines} affected" if others else "")


def _typical_size(episode: Episode) -> str:
    """The median over the time that it held. One that comes and goes says how much time that was."""
    sizes = sorted(
        (abs(each.typical / each.expected - 1), each.last_seen_at - each.time)
        for each in episode.findings
        if each.rule == episode.lead.rule and each.expected and each.typical is not None
    )
    so_far = list(accumulate(lasted for _, lasted in sizes))
    size, _ = sizes[bisect_left(so_far, so_far[-1] / 2)]
    held = length(episode.spans)
    in_all = counted(held / HOUR, "hour") if held >= 2 * HOUR else counted(held / MINUTE, "minute")
    return f", typically by {size:.0%}" + (
        f" ({len(episode.spans)} times, {in_all} in all)" * (len(episode.spans) > 1)
    )


def _qualifier(head: Episode, culprit: Culprit, known: bool) -> str:
    lead = head.lead
    if lead.expected and lead.typical is not None:
        return _typical_size(head)
    if load_rose(lead, culprit):
        return ", because the load rose"
    return "" if known else ", cause not known"


def _candidates(incident: Incident, summary: Summary, head: Episode, culprit: Culprit) -> Iterator[Candidate]:
    """The incident's own cause, and then the others that were weighed for its longest symptom."""
    # Where the cause is not known, the head is itself that symptom.
    weighed = [
        (each, ranking)
        for each, ranking in incident.rankings
        if ranking.evidence
        and (each is head or (each.cause and not each.lead.process and each.lead.kind == head.lead.kind))
    ]
    symptom, ranking = max(
        weighed,
        key=lambda each: (each[0].lead.felt, not each[0].lead.is_part, length(each[0].spans)),
        default=(head, None),
    )
    evidence = list(ranking.evidence) if ranking else []
    own = evidence.pop(0) if symptom.cause else None
    of = f'"{symptom.lead.title}"' + (f" on {symptom.lead.host}" if symptom.lead.host else "")

    def row(rank: int, episode: Episode, who: Culprit, found: Evidence[Episode] | None) -> Candidate:
        lead, said = episode.lead, [_size(episode.lead), _load_words(episode.lead, who)]
        if found:
            through = found.cause.lead
            subject = (
                "It" if found.cause is episode else f'"{through.title}" on {through.host or through.pool}'
            )
            said.append(f"{subject} {found.words(of)}.")
        return Candidate(
            summary.incident_id,
            summary.time,
            summary.incident_until,
            rank,
            lead.rule,
            lead.title,
            who.host or (summary.host if rank == 1 else lead.host),
            who.user_name,
            who.process,
            who.phase,
            who.share,
            found.score if found else None,
            " ".join(filter(None, said)),
        )

    yield row(1, head, culprit, own)
    members = set(incident.episodes)
    others = [
        each
        for each in evidence
        if each.cause not in members or each.cause.lead.resource != head.lead.resource
    ]
    for rank, each in enumerate(others[: _MOST_CANDIDATES - 1], start=2):
        yield row(rank, each.cause, each.cause.culprit, each)


def _size(finding: Finding) -> str | None:
    rule = finding.definition
    if finding.typical is None or not (rule and rule.unit) or finding.kind == "silence":
        return None

    def amount(value: float) -> str:
        if rule.unit == "ms" and value >= 1000:
            return f"{number_text(value / 1000)} s"
        return f"{number_text(value)}{'' if str(rule.unit).startswith('%') else ' '}{rule.unit}"

    usual = f", against {amount(finding.expected)} expected" if finding.expected else ""
    place = f"on {finding.host}" if finding.host else f"in {finding.pool}"
    short = " That rests on a short capture." if finding.short_capture else ""
    return f"The typical reading {place} was {amount(finding.typical)}{usual}.{short}"


def _load_words(lead: Finding, culprit: Culprit) -> str | None:
    rose = load_rose(lead, culprit)
    if rose is None or culprit.load is None or culprit.usual is None:
        return None
    figures = (
        f"{LOADS[lead.resource].unit} went from {number_text(culprit.usual)} to {number_text(culprit.load)}"
    )
    return f"The load rose: {figures}." if rose else f"The load does not account for it: {figures}."
