"""Joins the findings about one resource in one place into episodes, which are what causes and symptoms are."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import datetime
from functools import cache
from itertools import accumulate

import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.rules import Rule
from vdiscope.detect.culprits import Culprit
from vdiscope.detect.rules import FINDING_KEY
from vdiscope.periods import DAY, MINUTE, Period, floor, union

# Trouble that comes back within this is the same trouble.
_RECURS = 30 * MINUTE
# Launches and logons are rare. Until a good one is seen, their trouble may still be there.
_UNSEEN = 70 * MINUTE
# A baseline is compared only under load, and a long weekend may lie between two busy days.
LONGEST_LULL = 3 * DAY
# Of the episodes of one resource in one place, so many of the latest are tried as a cause.
_LATEST = 4


@dataclass(frozen=True, slots=True)
class Finding:
    time: datetime
    last_seen_at: datetime
    ended_at: datetime | None
    stale_at: datetime
    found_at: datetime | None
    critical_since: datetime | None
    critical_until: datetime | None
    rule: str
    rule_table: str
    kind: str
    resource: str
    title: str
    severity: str
    host: str | None
    pool: str | None
    role: str | None
    parent_host: str | None
    instance: str | None
    user_name: str | None
    process: str | None
    detail: str | None
    typical: float | None
    expected: float | None
    depth: float
    users_affected: float | None
    felt: bool
    cleared: bool
    short_capture: bool
    # It is in an incident that is not grouped again. It can be listed as a candidate, and is joined to nothing.
    settled: bool
    # Its place among the rows that it was read from.
    row: int
    culprit: Culprit
    # None if the rule has been taken out since.
    definition: Rule | None

    @property
    def forecast(self) -> bool:
        return bool(self.definition and self.definition.forecast)

    @property
    def is_part(self) -> bool:
        """Whether it is about one session or process, and not its whole machine."""
        return self.user_name is not None or self.process is not None

    @property
    def shared(self) -> bool:
        """Whether it is a wait for something that other machines use too."""
        return bool(self.definition and self.definition.points_to_hypervisor(self.instance))

    @property
    def recurs_until(self) -> datetime:
        if self.expected is not None:
            return self.last_seen_at + LONGEST_LULL
        return self.last_seen_at + (_UNSEEN if self.rule_table == "timings" and not self.cleared else _RECURS)


@dataclass(eq=False, slots=True)
class Episode:
    # In order of their start.
    findings: list[Finding]
    # The finding that speaks for it.
    lead: Finding
    spans: list[Period]
    onsets: list[datetime]
    depth: float
    recurs_until: datetime
    # The resources whose trouble can cause it.
    symptom_of: list[str]
    # That of the first finding that has one, since only its rise is from a calm level.
    culprit: Culprit
    cause: "Episode | None" = None
    # Whether something that users feel has been put down to it.
    is_felt: bool = False

    @property
    def start(self) -> datetime:
        return self.spans[0].start

    @property
    def end(self) -> datetime:
        return self.spans[-1].end


def read_findings(rows: pl.DataFrame, rules: Mapping[str, Rule]) -> list[Finding]:
    """In order of their start. `rows` have the columns of the table `findings`, and `settled`."""
    rows = rows.with_row_index("row").sort(FINDING_KEY)
    own = rows.select(each.name for each in fields(Finding)[:-2])
    culprits = rows.select(f"culprit_{each.name}" for each in fields(Culprit))
    # Most findings have none, and share one record.
    culprit_of = cache(Culprit)
    return [
        Finding(*values, culprit_of(*culprit), rules.get(name))  # type: ignore[call-arg]
        for values, culprit, name in zip(own.iter_rows(), culprits.iter_rows(), rows["rule"], strict=True)
    ]


def episodes(findings: Iterable[Finding]) -> list[Episode]:
    """`findings` are in order of their start, and so are the episodes."""
    latest: dict[Hashable, tuple[list[Finding], datetime]] = {}
    groups: list[list[Finding]] = []
    for each in findings:
        # Two drives fill apart, but the launches of two applications are slow together.
        thing = each.instance if each.rule_table == "instance_minutes" else each.process
        place = (each.host or each.pool, each.host is None, each.user_name, thing)
        key = (*place, each.resource, each.kind, each.shared, each.settled)
        members, until = latest.get(key, ([], each.time))
        if not members or each.time > until:
            groups.append(members := [])
        members.append(each)
        latest[key] = members, max(until, each.recurs_until)
    return [_episode(members) for members in groups]


def _episode(members: list[Finding]) -> Episode:
    present = [each for each in members if not each.forecast] or members
    causes = {name for each in members if each.definition for name in each.definition.symptom_of}
    return Episode(
        members,
        members[0] if len(members) == 1 else min(present, key=_speaks_first),
        union(Period(floor(each.time, MINUTE), each.last_seen_at) for each in present),
        sorted(time for each in present for time in (each.time, each.critical_since) if time),
        max(each.depth for each in present),
        max(each.recurs_until for each in members),
        sorted(causes),
        next((each.culprit for each in members if each.culprit.name), members[0].culprit),
    )


def _speaks_first(finding: Finding) -> tuple[bool, bool, bool, float, datetime]:
    """A measure of the resource itself, then the worst and longest."""
    follows = bool(finding.definition and finding.resource in finding.definition.symptom_of)
    weight = (1 + finding.depth) * (finding.last_seen_at - finding.time).total_seconds()
    return finding.felt, follows, finding.severity != "critical", -weight, finding.time


def on_hypervisor(episode: Episode) -> bool:
    return episode.lead.role in HYPERVISORS


def _later_to_end(one: Episode, other: Episode) -> Episode:
    return other if other.end > one.end else one


class Index:
    """Finds the episodes that overlap another, in a time that does not grow with their number."""

    def __init__(self, keyed: Iterable[tuple[Hashable, Episode]]) -> None:
        """Each key's episodes come in order of their start."""
        self._episodes: dict[Hashable, list[Episode]] = defaultdict(list)
        for key, episode in keyed:
            self._episodes[key].append(episode)
        self._starts = {key: [each.start for each in found] for key, found in self._episodes.items()}
        self._longest = {key: list(accumulate(found, _later_to_end)) for key, found in self._episodes.items()}

    def around(self, key: Hashable, episode: Episode) -> Iterator[Episode]:
        """The few that began nearest to its start, and of the earlier ones that which lasts longest."""
        if key not in self._episodes:
            return
        after = bisect_right(self._starts[key], episode.start)
        first = max(after - _LATEST, 0)
        earlier = self._longest[key][first - 1 : first] if first else []
        for each in (*earlier, *self._episodes[key][first : after + _LATEST]):
            if each.end > episode.start and each.start < episode.end and each is not episode:
                yield each
