"""What a reader must know about a pool's capacity before buying on it."""

from collections.abc import Iterator

import numpy as np

from vdiscope.display import some_of
from vdiscope.studies import costs
from vdiscope.studies.capacity_results import RESOURCE_NAMES, Growth, Room
from vdiscope.studies.estate import Estate
from vdiscope.studies.layers import RESOURCES, Layer

DAYS_FOR_INTERVAL = 3
_WHY_UNKNOWN = {
    "cpu": "no CPU use that rises with the users is collected",
    "memory": "the memory in use or installed is not collected",
    "storage": "disk latency is not collected",
    "network": "the link speed is not collected",
}


def caveats(estate: Estate, room: Room, grown: Growth) -> Iterator[str]:
    pool = estate.pool
    if room.extrapolated:
        seen = max(users for _, users in grown.peaks)
        yield (
            f"This is extrapolated beyond the load seen: with every host running {room.with_all_hosts:,} users fit, "
            f"and the most so far were {seen:,.0f}."
        )
    if room.interval is None:
        yield f"An interval needs {DAYS_FOR_INTERVAL} busy days, and this rests on {len(grown.peaks)}."
    if room.limit and room.limit.resource == "storage":
        yield "Each host is taken to have storage of its own. If they share an array, add to that, and not hosts."
    if room.limit and room.limit.resource == "seats" and not pool.is_listed:
        yield "Only the desktops that ran in the last week are known. Take any that stayed off from those to add."
    yield from _unknown(estate)
    for layer, whose in ((estate.machines, ""), (estate.under, " on the hypervisors")):
        yield from _of_lines(layer, whose)
    if pool.kind != "desktop" and (gone := sorted(set(pool.hours["host"]) - set(pool.machines))):
        yield f"Not counted, as silent on the last two busy days: {some_of(gone)}."
    if estate.hypervisors:
        yield from _of_hypervisors(estate)


def _unknown(estate: Estate) -> Iterator[str]:
    pool, own, under = estate.pool, estate.machines, estate.under
    known = {*own.limits(), *own.waits(), *under.limits(), *under.waits()}
    if pool.kind != "desktop":
        whose = "The VMs' " if pool.hypervisors else "The "
        for resource in ("cpu", "memory"):
            if resource not in own.limits():
                yield f"{whose}{RESOURCE_NAMES[resource]} limit is not known, because {_WHY_UNKNOWN[resource]}."
    if pool.hypervisors:
        lacks = {
            "cpu": "cpu" not in under.limits(),
            "memory": not all(each.memory for each in estate.hypervisors),
        }
        for resource in filter(lacks.get, lacks):
            yield (
                f"The hypervisors' {RESOURCE_NAMES[resource]} limit is not known, because {_WHY_UNKNOWN[resource]}. "
                "So none is given more VMs than it has."
            )
    elif pool.kind != "hypervisor":
        yield "No hypervisor is known. If these are VMs, theirs may run out first, and its loss takes several."
    for resource in RESOURCES[2:] if pool.hypervisors or pool.kind != "desktop" else ():
        if resource not in known:
            yield f"{resource.capitalize()} capacity is not known, because {_WHY_UNKNOWN[resource]}."


def _of_lines(layer: Layer, whose: str) -> Iterator[str]:
    for resource in sorted({"cpu", "memory"} & layer.limits().keys()):
        if unfitted := layer.unfitted(resource):
            yield (
                f"Counted as no more than the smallest, for want of {RESOURCE_NAMES[resource]} figures "
                f"under load: {some_of(unfitted)}."
            )
    for each in layer.lines:
        gauge = each.gauge
        if each.bends and np.isfinite(costs.median(each.users[0])):
            yield (
                f"{gauge.title}{whose} rises faster than the users do, "
                "so the cost of a user is taken from the steeper part."
            )
        full = np.isinf(each.users[0]) & (each.idle[0] >= each.limit)
        if gauge.rises and full.any():
            names = some_of([host for host, chosen in zip(layer.machines, full, strict=True) if chosen])
            yield f"{gauge.title} does not rise with the users, but is past its level on {names}."


def _of_hypervisors(estate: Estate) -> Iterator[str]:
    pool = estate.pool
    if elsewhere := [name for name, parent in pool.machines.items() if parent is None]:
        yield f"Each counted as a host of its own, as on no known hypervisor: {some_of(elsewhere)}."
    share = float(np.mean([each.users_share for each in estate.hypervisors]))
    if share < 0.98:
        yield (
            f"It has {share:.0%} of the users on its hypervisors. All pools there are taken to grow alike, "
            "and a new host to run this pool alone."
        )
    if (pool.hypervisor_hours["cpu_basis"] == "nominal").any():
        yield "The hypervisors' CPU is held against the rated clock. For turbo, give turbo_mhz in the inventory."
