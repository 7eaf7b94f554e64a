"""Which counters the agent of each role sends. `roles.toml` chooses metrics, and the catalog names their counters."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from pydantic import Field

from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.definitions.catalog import Catalog, Metric, Source
from vdiscope.definitions.entries import PACKAGED
from vdiscope.definitions.inventory import Role

AGENT_FILES = Path(str(files("vdiscope.agent")))


@dataclass(frozen=True)
class Counter:
    """In `samples` it is `coalesce(object, measurement)` and `counter`, in any of `Catalog.spellings`."""

    # A perfmon object, or else a measurement.
    group: str
    name: str
    is_perfmon: bool
    # It exists only where some product or device is installed.
    optional: bool
    # The catalog's metrics that read it.
    metrics: frozenset[str]
    # Only the data folder's own catalog asks for it.
    added_by_site: bool

    @property
    def of_vms(self) -> bool:
        """The vSphere poller sends it under each VM's name, not the ESXi host's."""
        return self.group.startswith("vsphere_vm_")

    def __str__(self) -> str:
        return f"{self.group}\\{self.name}" if self.is_perfmon else f"{self.group}: {self.name}"


class _Set(Model):
    roles: list[Role]
    optional: bool = False
    every_source: bool = False
    metrics_by_group: dict[str, list[str]] = Field(alias="from")


def expected_counters(catalog: Catalog, role: Role) -> list[Counter]:
    """The counters that `export telegraf` collects for `role`, each once."""
    counters: dict[tuple[str, str], Counter] = {}
    chosen = list(_chosen(catalog, role))
    packaged = {(_group(source), name) for _, source, _ in chosen for name in source.inputs.values()}
    for metric, source, optional in [*chosen, *_added_by_site(catalog, role)]:
        group = _group(source)
        for name in source.inputs.values():
            known = counters.get((group, name))
            counters[group, name] = Counter(
                group,
                name,
                is_perfmon=source.object is not None,
                optional=optional and (known is None or known.optional),
                metrics=frozenset([metric.name, *(known.metrics if known else [])]),
                added_by_site=(group, name) not in packaged,
            )
    return list(counters.values())


def process_paths(role: Role) -> list[str]:
    """For a perfmon log only. Telegraf would keep one process of each name, so the agent has its helper instead."""
    counters = ("ID Process", "% Processor Time", "Private Bytes", "Handle Count", "IO Data Operations/sec")
    sessions = ["\\User Input Delay per Process(*)\\Max Input Delay"] * (role in ("session-host", "desktop"))
    return [*(f"\\Process(*)\\{counter}" for counter in counters), *sessions]


def _chosen(catalog: Catalog, role: Role) -> Iterator[tuple[Metric, Source, bool]]:
    path = AGENT_FILES / "roles.toml"
    for title, content in read_toml(path).items():
        place = Place(path, (title,))
        chosen = place.check(_Set, content)
        if role not in chosen.roles:
            continue
        for group, names in chosen.metrics_by_group.items():
            for name in names:
                found = [
                    (metric, source, chosen.optional)
                    for metric in _metrics(catalog)
                    for source, origin in metric.sources
                    if metric.name == name
                    and _group(source) == group
                    and _is_packaged(origin)
                    and _suits(source, role)
                ]
                if not found:
                    raise place.at("from", group).error(f"the catalog does not take {name} from there")
                yield from found if chosen.every_source else found[:1]


def _added_by_site(catalog: Catalog, role: Role) -> Iterator[tuple[Metric, Source, bool]]:
    """Nothing says which machines have a site's own counter, so every agent that could read it asks for it."""
    for metric in _metrics(catalog):
        for source, origin in metric.sources:
            readable = _group(source).startswith("vsphere_") if role == "esxi" else source.object
            if readable and not _is_packaged(origin) and source.role in (None, role):
                yield metric, source, True


def _metrics(catalog: Catalog) -> list[Metric]:
    return [*catalog.metrics.values(), *catalog.session_metrics.values()]


def _group(source: Source) -> str:
    return source.object or source.measurement or ""


def _is_packaged(place: Place) -> bool:
    return place.path.is_relative_to(PACKAGED)


def _suits(source: Source, role: Role) -> bool:
    """esxtop and Windows both have an object called Memory."""
    return source.role != "esxi" or role == "esxi"
