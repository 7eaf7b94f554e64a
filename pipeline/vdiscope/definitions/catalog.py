"""The catalog: how counters of any spelling become metrics with one unit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

from pydantic import Field, RootModel, model_validator

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model, Place
from vdiscope.definitions.entries import entries, require_column_name
from vdiscope.definitions.inventory import Role
from vdiscope.definitions.limits import Limit, load_limits

# How far back a source may look.
MAX_EARLIER_MINUTES = 15


class ObjectDefaults(Model):
    instance_tag: str | None = None
    instances: str | None = None
    skip: str | None = None
    skip_tags: str | None = None
    role: Role | None = None


class Source(ObjectDefaults):
    """One way to get a metric. docs/customising.md explains the keys."""

    object: str | None = None
    with_object: str | None = None
    measurement: str | None = None
    counter: str | None = None
    counters: dict[str, str] = {}
    value: str = "x"
    weight: str | None = None
    across: Literal["sum", "mean", "median", "max", "min", "count"] = "sum"
    total: bool = True

    formula: str | None = None
    of_vms: str | None = None
    of_parent: str | None = None
    of_peers: str | None = None
    earlier: str | None = None
    minutes: int = Field(default=1, ge=1, le=MAX_EARLIER_MINUTES)
    cumulative: bool = False
    basis: Literal["turbo", "nominal", "reported"] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> "Source":
        kinds = ["object", "measurement", "formula", "of_vms", "of_parent", "of_peers", "earlier"]
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise ValueError(f"give exactly one of {', '.join(kinds)}")
        if bool(self.object or self.measurement) != bool(self.inputs):
            raise ValueError("counter or counters goes with object or measurement")
        if "value" in self.model_fields_set and not (self.inputs or self.earlier):
            raise ValueError("value goes with counters or earlier")
        if self.cumulative and not self.earlier:
            raise ValueError("cumulative goes with earlier")
        return self

    @property
    def inputs(self) -> dict[str, str]:
        """The counters that it reads, by the names that `value` and `weight` use."""
        return {"x": self.counter} if self.counter else self.counters

    def describe(self) -> str:
        if self.inputs:
            counters = ", ".join(self.inputs.values())
            return f"{self.object}\\{counters}" if self.object else f"{self.measurement}: {counters}"
        if self.of_vms or self.of_peers:
            return f"the {self.across} of its {'VMs' if self.of_vms else 'peers'}' {self.of_vms or self.of_peers}"
        if self.earlier:
            return f"{self.earlier}, against {self.minutes} or more minutes earlier"
        return " ".join(self.formula.split()) if self.formula else f"its hypervisor's {self.of_parent}"


class MetricFields(Model):
    unit: str
    about: str
    needs: str | None = None
    internal: bool = False
    over_time: Literal["mean", "max", "min"] = "mean"
    weight: str | None = None
    peak: bool = False
    least: bool = False
    per_user: str | None = Field(default=None, pattern=r"^[a-z][a-z0-9_]*$")
    per_instance: bool = False
    each_instance: bool = False


class Metric(MetricFields):
    name: str
    sources: list[tuple[Source, Place]]


@dataclass(frozen=True)
class Catalog:
    metrics: Mapping[str, Metric]
    session_metrics: Mapping[str, Metric]
    translations: Mapping[str, list[str]]
    limits: Sequence[Limit]

    @cached_property
    def public(self) -> list[Metric]:
        return [metric for metric in self.metrics.values() if not metric.internal]

    @cached_property
    def figures(self) -> dict[str, Metric]:
        """The columns of `host_minutes`: the public metrics, and what they give for each user."""
        figures = {metric.name: metric for metric in self.public}
        for metric in self.public:
            if metric.per_user:
                figures[metric.per_user] = Metric.model_construct(
                    name=metric.per_user,
                    unit=f"{metric.unit} a user",
                    about=f"`{metric.name}` over `users`. NULL with too few users.",
                    needs=f"{metric.name} and users",
                    sources=[],
                )
        return figures

    @cached_property
    def remembered(self) -> list[str]:
        """The metrics that some source compares with their own past."""
        return sorted(
            {source.earlier for each in self.metrics.values() for source, _ in each.sources if source.earlier}
        )

    def limit(self, source: Source, counter: str) -> Limit:
        return next(
            each for each in self.limits if each.covers(source.object or source.measurement or "", counter)
        )

    def spellings(self, name: str) -> frozenset[str]:
        """The lower-case forms of an English name in perfmon and from Telegraf, in every known language."""
        return _forms(name, *self.translations.get(name.lower(), []))


@cache
def _forms(*names: str) -> frozenset[str]:
    return frozenset(form.lower() for each in names for form in (each, telegraf_field(each)))


@cache
def telegraf_field(counter: str) -> str:
    """The field name that Telegraf's win_perf_counters input gives a counter."""
    for old, new in (("/sec", "_persec"), ("/Sec", "_persec"), (" ", "_"), ("%", "Percent"), ("\\", "")):
        counter = counter.replace(old, new)
    return counter


def load_catalog(folder: DataFolder) -> Catalog:
    defaults: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, content, place in entries(folder, "objects"):
        # Objects that are alike share their defaults, also those that a site adds to either.
        defaults[name.lower()] = defaults[str(content.pop("like", name)).lower()]
        known, given = (
            defaults[name.lower()],
            place.check(ObjectDefaults, content).model_dump(exclude_none=True),
        )
        if "skip" in known and "skip" in given:
            given["skip"] += f"|{known['skip']}"
        known |= given
    translations: dict[str, list[str]] = defaultdict(list)
    for _, content, place in entries(folder, "languages"):
        for english, local in place.check(RootModel[dict[str, str | list[str]]], content).root.items():
            translations[english.lower()] += [local] if isinstance(local, str) else local
    return Catalog(
        _metrics(folder, "catalog", defaults),
        _metrics(folder, "sessions", defaults),
        translations,
        load_limits(folder),
    )


def _metrics(folder: DataFolder, kind: str, defaults: Mapping[str, dict[str, Any]]) -> dict[str, Metric]:
    """A later entry for a known metric changes the keys it gives, and its sources come first."""
    metrics: dict[str, Metric] = {}
    for name, content, place in entries(folder, kind):
        require_column_name(name, place)
        known = metrics.get(name)
        listed = content.pop("source", [])
        if not isinstance(listed, list) or not (listed or known):
            raise place.error(f"expected one or more [[{name}.source]] tables")
        inherited = known.model_dump(include=set(MetricFields.model_fields)) if known else {}
        fields = place.check(MetricFields, inherited | content)
        sources = [
            (place.at("source", index).check(Source, alternative), place.at("source", index))
            for index, source in enumerate(listed)
            for alternative in _alternatives(source, defaults)
        ]
        metrics[name] = Metric.model_construct(
            **dict(fields), name=name, sources=sources + (known.sources if known else [])
        )
    return metrics


def _alternatives(source: Any, defaults: Mapping[str, dict[str, Any]]) -> Iterator[Any]:
    """A source that lists several objects or measurements stands for one source for each, in that order."""
    key = next((key for key in ("object", "measurement") if isinstance(source, dict) and key in source), None)
    if key is None:
        yield source
        return
    for name in source[key] if isinstance(source[key], list) else [source[key]]:
        yield defaults.get(str(name).lower(), {}) | source | {key: name}
