"""Groups episodes into incidents. An incident is a cause with its symptoms.

Each episode is put down to the best candidate in a place that holds it: its own machine, its hypervisor or its pool.
Those that are left are joined if they began together on like machines, or have the same culprit.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from vdiscope.detect.causes import WELL_PAST_CRITICAL, Ranking, rank
from vdiscope.detect.culprits import LOADS
from vdiscope.detect.episodes import Episode, Index
from vdiscope.detect.windows import MACHINES_THAT_SHOW_A_POOL
from vdiscope.periods import MINUTE

_TOGETHER = 15 * MINUTE
# Machines with nothing else in common.
_AT_ONCE = 5 * MINUTE
# Launches and logons are rare, so the first slow ones on two machines may be this far apart.
_TOGETHER_IF_RARE = 75 * MINUTE
# An array and a collector serve machines of any hypervisor and pool. It takes so many machines to point to one.
_SHARED_BY_ALL = {"storage": 3, "agent": 2}


@dataclass(frozen=True, slots=True)
class Incident:
    # In order of their start.
    episodes: list[Episode]
    # What each was weighed against, for those that had a candidate.
    rankings: list[tuple[Episode, Ranking[Episode]]]


def group(episodes: Sequence[Episode]) -> list[Incident]:
    """`episodes` are in order of their start."""
    links = _Links()
    rankings: dict[Episode, Ranking[Episode]] = {}
    unsettled = [each for each in episodes if not each.lead.settled]
    index = Index((_place(each), each) for each in episodes if not each.lead.forecast)

    def explain(episode: Episode, candidates: Iterable[Episode]) -> None:
        if weighed := [(each, _may_stand(each, episode)) for each in candidates if _can_cause(each, episode)]:
            ranking = rankings[episode] = rank(episode.spans, weighed)
            if (cause := ranking.cause) and not cause.lead.settled:
                episode.cause = cause
                cause.is_felt |= episode.lead.felt
                links.join(episode, cause)

    for episode in unsettled:
        if episode.lead.host is not None:
            explain(episode, (each for key in _places_around(episode) for each in index.around(key, episode)))
    for one, other in (*_begun_together(unsettled), *_same_culprit(unsettled)):
        links.join(one, other)

    widespread = Index(_widespread(links.groups(unsettled)))
    for episode in unsettled:
        if episode.lead.host is None:
            keys = list(_places_around(episode))
            explain(
                episode,
                (each for key in keys for at in (index, widespread) for each in at.around(key, episode)),
            )
    return [
        Incident(members, [(each, rankings[each]) for each in members if each in rankings])
        for members in links.groups(unsettled)
    ]


def _place(episode: Episode) -> Hashable:
    lead = episode.lead
    if lead.host is None:
        return "pool", lead.pool, lead.resource
    # A process of nobody's is in no place that holds another.
    return (
        ("session", lead.host, lead.user_name, lead.resource) if lead.is_part else (lead.host, lead.resource)
    )


def _places_around(episode: Episode) -> Iterator[Hashable]:
    lead = episode.lead
    for resource in sorted({lead.resource, *episode.symptom_of}):
        same = resource == lead.resource
        if lead.user_name and not same:
            yield "session", lead.host, lead.user_name, resource
        if lead.host:
            yield lead.host, resource
        if lead.parent_host:
            yield lead.parent_host, resource
        if same or lead.host is None:
            yield "pool", lead.pool, resource


def _can_cause(cause: Episode, effect: Episode) -> bool:
    above, below = cause.lead, effect.lead
    if above.kind not in (below.kind, "saturation"):
        return False
    if above.resource != below.resource:
        # Another resource can slow a queue only by adding to its load.
        load = LOADS.get(below.resource)
        return not (load and load.queue) or below.kind == "deviation" or effect.culprit.load_rose
    if above.kind != below.kind or below.is_part:
        return True
    if above.host == below.host:
        # Neither holds the other. They are one incident if they began together.
        return False
    if above.host is None or below.shared:
        return below.host is not None
    # What a VM uses itself is its hypervisor's doing only if nothing in it accounts for it, and that is as bad.
    return effect.culprit.name is None and cause.depth >= effect.depth / 2


def _may_stand(cause: Episode, effect: Episode) -> bool:
    """Whether the cause is known to have such effects, so that it may have begun long before this one."""
    lead = effect.lead
    if cause.lead.resource == lead.resource and (lead.shared or lead.is_part or cause.lead.host is None):
        return True
    # An effect with a culprit of its own, such as one logon phase, needs no older explanation.
    return effect.culprit.name is None and (cause.is_felt or cause.depth >= WELL_PAST_CRITICAL)


def _begun_together(episodes: Iterable[Episode]) -> Iterator[tuple[Episode, Episode]]:
    """Each unexplained episode with the one before it in a like place, which links a whole pool in one pass."""
    chains: dict[tuple[str, str | None, str, str], list[list[Episode]]] = defaultdict(list)
    for episode in episodes:
        lead = episode.lead
        if episode.cause or lead.host is None or lead.is_part:
            continue
        likes = [("host", lead.host), ("pool", lead.pool)]
        if lead.shared and lead.parent_host:
            likes.append(("parent", lead.parent_host))
        if lead.resource in _SHARED_BY_ALL:
            likes.append(("all", None))
        for like in likes:
            found = chains[(*like, lead.resource, lead.kind)]
            before = found[-1][-1] if found else None
            together = _TOGETHER_IF_RARE if lead.rule_table == "timings" else _TOGETHER
            together = _AT_ONCE if like[0] == "all" else together
            if before and episode.start <= min(before.start + together, before.recurs_until):
                found[-1].append(episode)
            else:
                found.append([episode])
    for (like_what, _, resource, _), found in chains.items():
        for chain in found:
            if like_what == "all" and len({each.lead.host for each in chain}) < _SHARED_BY_ALL[resource]:
                continue
            if len(chain) > 1:
                members = chain if like_what == "host" else _without_own_culprits(chain)
                yield from pairwise(members)


def _without_own_culprits(chain: list[Episode]) -> list[Episode]:
    """A machine whose trouble has a culprit that no other has began with them by chance."""
    machines = Counter(name for name, _ in {(each.culprit.name, each.lead.host) for each in chain})
    return [
        each
        for each in chain
        if each.culprit.host is None or machines[each.culprit.name] > 1 or each.lead.shared
    ]


def _same_culprit(episodes: Iterable[Episode]) -> Iterator[tuple[Episode, Episode]]:
    """One process may take CPU, memory and I/O at once, and leak for hours before memory runs out."""
    latest: dict[Hashable, Episode] = {}
    for episode in episodes:
        lead, culprit = episode.lead, episode.culprit
        key = (lead.host, lead.process) if lead.process else (culprit.host, culprit.process)
        if key[1] is None or lead.kind != "saturation":
            continue
        before = latest.get(key)
        if before and episode.start <= before.end:
            yield before, episode
        if not before or episode.end > before.end:
            latest[key] = episode


def _widespread(groups: Iterable[list[Episode]]) -> list[tuple[Hashable, Episode]]:
    """Trouble on enough machines of a pool is a candidate for what the whole pool has. Its worst stands for it."""
    found: list[tuple[Hashable, Episode]] = []
    for members in groups:
        if len(members) < MACHINES_THAT_SHOW_A_POOL:
            continue
        by_place: dict[Hashable, list[Episode]] = defaultdict(list)
        for each in members:
            if each.lead.host and not (each.lead.is_part or each.lead.forecast or each.lead.felt):
                by_place["pool", each.lead.pool, each.lead.resource].append(each)
        found += [
            (place, max(alike, key=lambda each: (1 + each.depth) * (each.end - each.start)))
            for place, alike in by_place.items()
            if len({each.lead.host for each in alike}) >= MACHINES_THAT_SHOW_A_POOL
        ]
    return sorted(found, key=lambda each: each[1].start)


class _Links:
    def __init__(self) -> None:
        self._leader: dict[Episode, Episode] = {}

    def join(self, one: Episode, other: Episode) -> None:
        one, other = self._find(one), self._find(other)
        if one is not other:
            self._leader[one] = other

    def groups(self, episodes: Iterable[Episode]) -> list[list[Episode]]:
        members: dict[Episode, list[Episode]] = defaultdict(list)
        for episode in episodes:
            members[self._find(episode)].append(episode)
        return list(members.values())

    def _find(self, episode: Episode) -> Episode:
        while (leader := self._leader.get(episode)) is not None:
            self._leader[episode] = episode = self._leader.get(leader, leader)
        return episode
