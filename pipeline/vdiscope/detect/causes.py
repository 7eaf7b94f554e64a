"""The one scorer of causes, for incidents and for a person's stay.

A candidate is weighed by how much of the symptom it covers, whether it began with it, and how bad it was.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic, Protocol, TypeVar

from vdiscope.display import counted
from vdiscope.periods import MINUTE, Period, union

# A cause that began up to the first of these before its symptom fits fully, and from the second on not at all.
_LEADS = (15 * MINUTE, 120 * MINUTE)
# Trouble can be felt before it passes a rule's level, so a cause may also begin a little late.
_LAGS = (5 * MINUTE, 60 * MINUTE)
# Trouble this far past its critical level can be the cause however long it has stood.
WELL_PAST_CRITICAL = 1.25
_ENOUGH = 0.5


class Trouble(Protocol):
    @property
    def spans(self) -> Sequence[Period]:
        """When it held, in order and without overlap."""

    @property
    def onsets(self) -> Sequence[datetime]:
        """When it began or grew worse, in order."""

    @property
    def depth(self) -> float:
        """0 at a rule's raise level, and 1 at its critical level."""


_Cause = TypeVar("_Cause", bound=Trouble)


@dataclass(frozen=True, slots=True)
class Evidence(Generic[_Cause]):
    cause: _Cause
    covered: Sequence[Period]
    # The symptom's whole length.
    of: timedelta
    # How long before the symptom it began or grew worse. Negative if it was after.
    lead: timedelta
    # Whether its timing allows it to be the cause at all.
    plausible: bool
    # From 0 to 1.
    score: float

    def words(self, symptom: str) -> str:
        """Such as "covers 55 of the 60 minutes of slow logons, and began 2 minutes before"."""
        covered, whole = (max(round(each / MINUTE), 1) for each in (length(self.covered), self.of))
        lead = abs(round(self.lead / MINUTE))
        apart = counted(lead, "minute") if lead < 120 else counted(lead / 60, "hour")
        began = f"{apart} {'before' if self.lead > timedelta(0) else 'after'}" if lead else "at the same time"
        return f"covers {covered:,} of the {counted(whole, 'minute')} of {symptom}, and began {began}"


@dataclass(frozen=True, slots=True)
class Ranking(Generic[_Cause]):
    # The best first. Each overlaps the symptom.
    evidence: list[Evidence[_Cause]]
    # None if the cause is not known: all the plausible ones together cover less than half of the symptom.
    cause: _Cause | None


def rank(symptom: Sequence[Period], candidates: Iterable[tuple[_Cause, bool]]) -> Ranking[_Cause]:
    """Each candidate comes with whether it is enough that it began first, however long before.

    Candidates that score the same stay in the order given.
    """
    whole = length(symptom)
    weighed = (_weigh(symptom, whole, cause, may_stand) for cause, may_stand in candidates)
    evidence = sorted(filter(None, weighed), key=lambda each: (not each.plausible, -each.score))
    covered = union(span for each in evidence if each.plausible for span in each.covered)
    return Ranking(evidence, evidence[0].cause if covered and length(covered) >= _ENOUGH * whole else None)


def length(spans: Iterable[Period]) -> timedelta:
    return sum((span.end - span.start for span in spans), timedelta(0))


def _weigh(
    symptom: Sequence[Period], whole: timedelta, cause: _Cause, may_stand: bool
) -> Evidence[_Cause] | None:
    covered = list(_common(*sorted((symptom, cause.spans), key=len)))
    if not covered:
        return None
    start = symptom[0].start
    after = bisect_left(cause.onsets, start)
    lead = max((start - onset for onset in cause.onsets[max(after - 1, 0) : after + 1]), key=_onset_fit)
    onset = _onset_fit(lead)
    stood = cause.spans[0].start <= start and may_stand
    score = length(covered) / whole * (1 + onset + cause.depth / 2) / 3
    return Evidence(cause, covered, whole, lead, onset >= _ENOUGH or stood, score)


def _onset_fit(lead: timedelta) -> float:
    full, none = _LEADS if lead >= timedelta(0) else _LAGS
    return min(max((none - abs(lead)) / (none - full), 0), 1)


def _common(few: Sequence[Period], many: Sequence[Period]) -> Iterator[Period]:
    for span in few:
        position = bisect_left(many, span.start, key=lambda each: each.end)
        while position < len(many) and many[position].start < span.end:
            if many[position].end > span.start:
                yield Period(max(span.start, many[position].start), min(span.end, many[position].end))
            position += 1
