"""A role's Windows counters, as Telegraf's objects or as a list for `logman`."""

from collections import defaultdict
from dataclasses import dataclass

from vdiscope.clients.counters import AGENT_FILES, Counter, expected_counters, process_paths
from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.inventory import Role
from vdiscope.errors import VdiscopeError

# Telegraf's word for an object that has no instances.
_NO_INSTANCE = "------"


class WindowsFacts(Model):
    objects_without_instances: list[str]
    logs: dict[str, list[str]]
    appv_logs: dict[str, list[str]]


@dataclass(frozen=True)
class PerfObject:
    name: str
    instances: list[str]
    counters: list[str]


def windows_facts() -> WindowsFacts:
    path = AGENT_FILES / "windows.toml"
    return Place(path).check(WindowsFacts, read_toml(path))


def perf_objects(counters: list[Counter]) -> list[PerfObject]:
    by_object: dict[str, list[Counter]] = defaultdict(list)
    for counter in counters:
        if counter.is_perfmon:
            by_object[counter.group].append(counter)
    single = windows_facts().objects_without_instances

    def instances(name: str) -> list[str]:
        if name in single:
            return [_NO_INSTANCE]
        # A site's own object may be of either kind, and a path that does not exist is passed over.
        return ["*", _NO_INSTANCE] if all(each.added_by_site for each in by_object[name]) else ["*"]

    return [PerfObject(name, instances(name), [each.name for each in own]) for name, own in by_object.items()]


def logman_list(catalog: Catalog, role: Role) -> str:
    """One counter path on each line, for `logman create counter -cf`."""
    if role == "esxi":
        raise VdiscopeError("ESXi has no perfmon. Record it with: esxtop -b -a -d 20 -n 180 > esxtop.csv")
    return "".join(
        f"\\{each.name}{'' if instance == _NO_INSTANCE else f'({instance})'}\\{counter}\n"
        for each in perf_objects(expected_counters(catalog, role))
        for instance in each.instances
        for counter in each.counters
    ) + "".join(f"{path}\n" for path in process_paths(role))
