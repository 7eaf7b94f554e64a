"""One layer of a pool, its machines or its hypervisors, and the users that each resource allows on each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.studies import costs
from vdiscope.studies.costs import Lines
from vdiscope.studies.intervals import Array

RESOURCES = tuple(dict.fromkeys(gauge.resource for gauge in costs.GAUGES))
# The users that fit, by resource. Each array has the rows of `costs`, and a column for each machine.
Limits = dict[str, Array]


@dataclass(frozen=True)
class Layer:
    machines: Sequence[str]
    lines: Sequence[Lines]
    # Each machine's present size: its vCPUs or cores, and its memory. NaN where that is not known.
    cpus: Array
    gb: Array

    def limits(self, *, cpu: Array | float = 1, memory: Array | float = 1) -> Limits:
        """On machines with `cpu` and `memory` times as much. Waits for what is shared are left out."""
        sizes = {"cpu": cpu, "memory": memory}
        resized = not np.allclose(memory, 1)
        return self._by_resource(
            (each.gauge.resource, each.users_at(sizes.get(each.gauge.resource, 1)))
            for each in self.lines
            # Available memory says nothing of another size, and memory in use stands for it there.
            if not each.gauge.symptom and (each.gauge.rises or not resized)
        )

    def waits(self) -> Limits:
        return self._by_resource(
            (each.gauge.resource, each.users) for each in self.lines if each.gauge.symptom
        )

    def line(self, metric: str) -> Lines | None:
        return next((each for each in self.lines if each.gauge.metric == metric), None)

    def unfitted(self, resource: str) -> list[str]:
        """The machines that have no limit of their own for `resource`."""
        own = [e.users[0] for e in self.lines if e.gauge.resource == resource and not e.gauge.symptom]
        lacks = np.isnan(np.fmin.reduce([np.full(len(self.machines), np.nan), *own]))
        return [name for name, lacking in zip(self.machines, lacks, strict=True) if lacking]

    def _by_resource(self, gauges: Iterator[tuple[str, Array]]) -> Limits:
        found: Limits = {}
        for resource, users in gauges:
            if not np.isnan(users[0]).all():
                found[resource] = np.fmin(found.get(resource, np.nan), users)
        return {resource: self._borrowed(users) for resource, users in found.items()}

    def _borrowed(self, users: Array) -> Array:
        """A machine with no line counts as no more than the smallest that has one."""
        users = np.where(np.isnan(users), users[0], users)
        known = ~np.isnan(users[0])
        sizes = np.stack([self.cpus, self.gb], axis=1)
        smaller = np.fmin.reduce(sizes / np.fmin.reduce(sizes[known]), axis=1, initial=1)
        return np.where(known, users, users[:, known].min(axis=1, keepdims=True) * smaller)


def read_layer(
    hours: pl.DataFrame, machines: Sequence[str], days: Sequence[date], site: Site, *, fitted: bool = True
) -> Layer:
    sizes = hours.group_by("host").agg(costs.present_size("cpus"), costs.present_size("mem_total_gb"))
    cpus, gb = by_machine(sizes, machines, "cpus", "mem_total_gb")
    lines = list(costs.fit(hours, machines, days, site)) if fitted and hours.height else []
    return Layer(machines, lines, cpus, gb)


def by_machine(rows: pl.DataFrame, machines: Sequence[str], *columns: str) -> list[Array]:
    """The `columns` of rows with a `host`, in the order of `machines`."""
    order = pl.DataFrame({"host": machines}, schema={"host": pl.String})
    ordered = order.join(rows, on="host", how="left", maintain_order="left")
    return [ordered[name].cast(pl.Float64).to_numpy() for name in columns]


def tightest(limits: Limits, machines: int) -> Array:
    return np.asarray(np.min([np.full((costs.ROWS, machines), np.inf), *limits.values()], axis=0))
