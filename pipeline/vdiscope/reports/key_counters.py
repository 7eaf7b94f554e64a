"""The counters of a capture that came nearest to their levels, sample by sample."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from itertools import product

from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.definitions.entries import PACKAGED
from vdiscope.definitions.site import Site
from vdiscope.reports.document import Counter, Guide, Level, quantity, shortened


class KeyCounter(Model):
    title: str
    objects: list[str]
    counters: list[str]
    # Regular expressions for the instances that count, and for those that do not.
    instances: str = ""
    skip: str | None = None
    unit: str
    # How much of the counter makes one `unit`.
    per_unit: float = 1
    # The rule whose levels apply, so that a site's own are used.
    rule: str | None = None
    warning: float | None = None
    critical: float | None = None
    # Whether low values are the bad ones.
    low: bool = False

    def takes(self, instance: str) -> bool:
        skipped = self.skip and re.search(self.skip, instance, re.IGNORECASE)
        return not skipped and bool(re.search(self.instances, instance, re.IGNORECASE))


@dataclass(frozen=True)
class Reading:
    """A series of a key counter, in that counter's unit."""

    key: KeyCounter
    counter: Counter
    warning: float | None
    critical: float | None

    @property
    def title(self) -> str:
        instance = self.counter.instance
        whole = instance.lower() in ("", "_total", "__total__")
        return self.key.title if whole else f"{self.key.title} ({shortened(instance)})"

    @property
    def worst(self) -> float:
        return (self.counter.min if self.key.low else self.counter.max) / self.key.per_unit

    @property
    def worst_at(self) -> datetime:
        return self.counter.min_at if self.key.low else self.counter.max_at

    @property
    def mean(self) -> float:
        return self.counter.mean / self.key.per_unit

    def share(self, value: float) -> float:
        """Of the warning level: above 1 is past it."""
        if not self.warning:
            return 0
        return self.warning / max(value, 1e-9) if self.key.low else value / self.warning

    @property
    def standing(self) -> str | None:
        if self.warning is None:
            return None
        if self.share(self.mean) > 1:
            return "on average"
        return "at times" if self.share(self.worst) > 1 else "never"

    @property
    def guides(self) -> list[Guide]:
        return [
            Guide(f"{level} {quantity(value, self.key.unit)}", value, level)
            for level, value in zip(_LEVELS, (self.warning, self.critical), strict=True)
            if value is not None
        ]


_LEVELS: tuple[Level, ...] = ("warning", "critical")


@cache
def _key_counters() -> list[KeyCounter]:
    path = PACKAGED / "key_counters.toml"
    return [Place(path, (name,)).check(KeyCounter, content) for name, content in read_toml(path).items()]


def key_readings(site: Site, counters: Sequence[Counter]) -> list[Reading]:
    """One for each series that is a key counter."""
    keys: dict[tuple[str, str], list[KeyCounter]] = defaultdict(list)
    for key in _key_counters():
        objects, names = (
            {spelling for name in names for spelling in site.catalog.spellings(name)}
            for names in (key.objects, key.counters)
        )
        for path in product(objects, names):
            keys[path].append(key)
    return [
        Reading(key, counter, *_levels(site, key))
        for counter in counters
        for key in keys.get((counter.object.lower(), counter.counter.lower()), [])
        if key.takes(counter.instance)
    ]


def worst_first(readings: Sequence[Reading]) -> list[Reading]:
    """The worst instance of each key counter on each machine. One that stayed at 0 has nothing to show."""
    worst: dict[tuple[str, str], Reading] = {}
    for each in sorted(readings, key=_rank):
        if each.worst or each.key.low:
            worst.setdefault((each.counter.host, each.key.title), each)
    return list(worst.values())


def _rank(each: Reading) -> tuple[bool, bool, bool, float, float]:
    """A level that is passed comes first, a rule's before another, and a lasting excess before a spike."""
    past = each.share(each.worst) > 1
    return (
        not past,
        each.key.rule is None,
        # A process that is within its levels says less of a machine than its paging or its traffic.
        each.share(each.mean) <= 1 if past else each.warning is not None,
        -each.share(each.worst),
        each.worst if each.key.low else -each.worst,
    )


def _levels(site: Site, key: KeyCounter) -> tuple[float | None, float | None]:
    rule = site.rules.get(key.rule or "")
    return (rule.raise_level, rule.critical_level) if rule and not rule.scale else (key.warning, key.critical)
