"""Says what an incident is: its cause, place and culprit, and the evidence for each candidate."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from vdiscope.detect.causes import Evidence, length
from vdiscope.detect.culprits import LOADS, MOST, Culprit
from vdiscope.detect.episodes import Episode, Finding, on_hypervisor
from vdiscope.detect.incidents import Incident
from vdiscope.detect.rules import CRITICAL_GAP
from vdiscope.display import counted, number_text
from vdiscope.periods import Period, union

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
    culprit = _culprit(head, roots, alike)
    words = _culprit_words(culprit, lead, host, _detail(findings))
    known = not lead.felt or words is not None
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
        critical and critical.start,
        critical and critical.end,
        lead.rule,
        lead.title,
        lead.kind,
        lead.resource,
        "critical" if any(each.severity == "critical" for each in findings) else "warning",
        "critical" if critical and last_seen - critical.end <= CRITICAL_GAP else "warning",
        host,
        pool,
        lead.role if host in (None, lead.host) else None,
        _headline(lead, roots, host, pool, len(hosts - {host})) + _qualifier(lead, culprit, known),
        words,
        known,
        lead.definition and lead.definition.advice_for(lead.role, load_rose=_load_rose(lead, culprit)),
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


def _only(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _place(roots: Sequence[Episode], alike: Sequence[Episode]) -> tuple[str | None, str | None]:
    """The one machine that the findings point to, if there is one, and their pool."""
    leads = [each.lead for each in roots]
    host = _only(each.host for each in leads)
    if host is None and any(on_hypervisor(each) or each.lead.shared for each in roots):
        host = _only(each.parent_host or each.host for each in leads)
    own = [each for each in leads if each.host == host] or leads
    guests = (each.lead.pool for each in alike if not on_hypervisor(each))
    return host, (None if host else _only(guests)) or _only(each.pool for each in own)


def _culprit(head: Episode, roots: Sequence[Episode], alike: Sequence[Episode]) -> Culprit:
    """The machines at fault are asked first, then their VMs, and then what has a finding of its own inside them."""
    lead = head.lead
    if lead.is_part:
        process = _only(each.lead.process for each in roots)
        return Culprit(lead.host, lead.user_name, process) if process or not lead.process else Culprit()
    found = _together([each.culprit for each in roots])
    if found.name or _load_rose(lead, found) is False:
        return found
    inner = _together([each.culprit for each in alike if each.cause and not each.lead.is_part])
    findings = [finding for each in alike for finding in each.findings]
    programs = {
        Culprit(each.host, each.user_name, each.process)
        for each in findings
        if each.process and each.forecast
    }
    phases = {Culprit(phase=each.detail) for each in findings if each.detail and not each.process}
    if not inner.name and len(programs | phases) == 1:
        (inner,) = programs | phases
    return replace(inner, load=found.load, usual=found.usual)


def _together(culprits: Sequence[Culprit]) -> Culprit:
    """The culprit of most of the rise on several machines, with their whole load."""
    if len(culprits) <= 1:
        return culprits[0] if culprits else Culprit()
    measured = [
        (each.load, each.usual) for each in culprits if each.load is not None and each.usual is not None
    ]
    load, usual = map(sum, zip(*measured, strict=True)) if measured else (None, None)
    rises = [1.0 if each.load is None else max(each.load - (each.usual or 0), 0) for each in culprits]
    by_name: dict[str, list[tuple[Culprit, float]]] = defaultdict(list)
    for each, rise in zip(culprits, rises, strict=True):
        if each.name:
            by_name[each.name].append((each, rise))
    most = max(by_name.values(), key=lambda found: sum(rise for _, rise in found), default=[])
    if sum(rise for _, rise in most) <= MOST * sum(rises):
        return Culprit(load=load, usual=usual)
    shares = [each.share * rise for each, rise in most if each.share is not None]
    return Culprit(
        _only(each.host for each, _ in most),
        _only(each.user_name for each, _ in most),
        most[0][0].process,
        most[0][0].phase,
        sum(shares) / sum(rises) if len(shares) == len(most) else None,
        load,
        usual,
    )


def _load_rose(lead: Finding, culprit: Culprit) -> bool | None:
    """For a queue: whether its load rose, or else the service behind it slowed. None if that is not known."""
    load = LOADS.get(lead.resource)
    asked = load and load.queue and lead.shared and lead.kind == "saturation"
    return culprit.load_rose if asked and culprit.load is not None and culprit.usual is not None else None


def _detail(findings: Sequence[Finding]) -> dict[str, str]:
    """What each process's own findings say of it."""
    details: dict[str, dict[str, str]] = defaultdict(dict)
    for each in findings:
        if each.process and each.detail:
            details[each.process][each.rule] = each.detail
    return {process: "; ".join(text for _, text in sorted(said.items())) for process, said in details.items()}


def _culprit_words(culprit: Culprit, lead: Finding, place: str | None, details: dict[str, str]) -> str | None:
    if lead.is_part and lead.process is None:
        # A person who waits is no culprit, but their line can be.
        return f"the connection of {lead.user_name}" if lead.resource == "session_network" else None
    if culprit.name is None:
        return None
    session = culprit.user_name and f"the session of {culprit.user_name}"
    vm = culprit.host if culprit.host != place else None
    inside = (
        f"the logon phase {culprit.phase}"
        if culprit.phase
        else " in ".join(filter(None, (culprit.process, session)))
    )
    words = " on ".join(filter(None, (inside, vm))) if inside else f"the VM {culprit.host}"
    if culprit.share is not None:
        words += f", with {culprit.share:.0%} of the {'load' if culprit.load and culprit.usual is None else 'rise'}"
    return words + (f" ({details[culprit.process]})" if culprit.process in details else "")


def _headline(
    lead: Finding, roots: Sequence[Episode], host: str | None, pool: str | None, others: int
) -> str:
    machines = counted(others, "machine")
    if lead.host is None:
        return f"{lead.title} in {pool}"
    if host is None:
        return f"{lead.title} on {machines}" + (f" in {pool}" if pool else "")
    # One disk, application or person is named only if it is the only one at fault.
    instance = _only(
        each.process or each.user_name or each.instance
        for root in roots
        for each in root.findings
        if each.rule == lead.rule
    )
    # A logon's name is "logon".
    named = f" ({instance})" if instance and lead.host == host and instance != lead.resource else ""
    return f"{lead.title} on {host}{named}" + (f", with {machines} affected" if others else "")


def _qualifier(lead: Finding, culprit: Culprit, known: bool) -> str:
    if lead.expected and lead.typical is not None:
        return f", typically by {abs(lead.typical / lead.expected - 1):.0%}"
    if _load_rose(lead, culprit):
        return ", because the load rose"
    return "" if known else ", cause not known"


def _candidates(incident: Incident, summary: Summary, head: Episode, culprit: Culprit) -> Iterator[Candidate]:
    """The incident's own cause, and then the others that were weighed for its longest symptom."""
    # Where the cause is not known, the head is itself that symptom.
    weighed = [
        (each, ranking)
        for each, ranking in incident.rankings
        if ranking.evidence and (each is head or (each.cause and not each.lead.process))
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
            found and found.score,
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
    rose = _load_rose(lead, culprit)
    if rose is None or culprit.load is None or culprit.usual is None:
        return None
    figures = (
        f"{LOADS[lead.resource].unit} went from {number_text(culprit.usual)} to {number_text(culprit.load)}"
    )
    return f"The load rose: {figures}." if rose else f"The load does not account for it: {figures}."
