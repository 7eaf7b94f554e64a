"""From the culprits of an incident's findings to the culprit of the whole, in words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vdiscope.detect.culprits import LOADS, MOST, Culprit
from vdiscope.detect.episodes import Episode, Finding


def only(values: Iterable[str | None]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def culprit_of(head: Episode, roots: Sequence[Episode], alike: Sequence[Episode]) -> Culprit:
    """The machines at fault are asked first, then their VMs, and then what has a finding of its own inside them."""
    lead = head.lead
    if lead.is_part:
        process = only(each.lead.process for each in roots)
        return Culprit(lead.host, lead.user_name, process) if process or not lead.process else Culprit()
    found = _together([each.culprit for each in roots])
    if found.name or load_rose(lead, found) is False:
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
        only(each.host for each, _ in most),
        only(each.user_name for each, _ in most),
        most[0][0].process,
        most[0][0].phase,
        sum(shares) / sum(rises) if len(shares) == len(most) else None,
        load,
        usual,
    )


def load_rose(lead: Finding, culprit: Culprit) -> bool | None:
    """For a queue: whether its load rose, or else the service behind it slowed. None if that is not known."""
    load = LOADS.get(lead.resource)
    asked = load and load.queue and lead.shared and lead.kind == "saturation"
    return culprit.load_rose if asked and culprit.load is not None and culprit.usual is not None else None


def process_details(findings: Sequence[Finding]) -> dict[str, str]:
    """What each process's own findings say of it."""
    details: dict[str, dict[str, str]] = defaultdict(dict)
    for each in findings:
        if each.process and each.detail:
            details[each.process][each.rule] = each.detail
    return {process: "; ".join(text for _, text in sorted(said.items())) for process, said in details.items()}


def culprit_words(culprit: Culprit, lead: Finding, place: str | None, details: dict[str, str]) -> str | None:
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
