"""How many users fit in each pool with its largest host gone, and what to add."""

import math
from collections import Counter
from dataclasses import astuple, dataclass, field, replace

import duckdb
import numpy as np
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.display import some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import Period
from vdiscope.studies import caveats, costs, decisions, growth, plans
from vdiscope.studies.capacity_results import (
    Capacity,
    Density,
    Growth,
    Limit,
    Plan,
    PoolCapacity,
    ResourceFit,
    Room,
    Shape,
)
from vdiscope.studies.estate import Estate, Layout
from vdiscope.studies.intervals import critical_value
from vdiscope.studies.layers import Layer
from vdiscope.studies.pools import Pool, read_pools
from vdiscope.studies.scope import in_pool

_LEAST_HOURS = 6
_MOST_USERS = 1_000_000
_MOST_SIZE = 65_536
_MOST_POINTS = 2000


@dataclass(frozen=True)
class CapacityOptions:
    pool: str | None = None
    users: float | None = None
    baseline: str | None = None
    add_users: float | None = None
    shape: Shape = field(default_factory=Shape)


def capacity(
    connection: duckdb.DuckDBPyConnection, site: Site, period: Period, options: CapacityOptions
) -> Capacity:
    _check(options)
    if options.baseline:
        return Capacity([_from_baseline(site, options.baseline, options)])
    pools = list(read_pools(connection, period, site.config.zone))
    chosen = [pool for pool in pools if options.pool is None or in_pool(pool.name, options.pool)]
    if pools and not chosen:
        names = some_of([pool.name for pool in pools], 12)
        raise VdiscopeError(f'No pool called "{options.pool}" has users. Those that have are {names}.')
    result = Capacity([], zone=site.config.zone)
    for pool in chosen:
        grown = growth.growth(pool)
        answer, fits = _answer(pool, grown, site, options)
        result.pools.append(replace(answer, decision=decisions.decision(answer, grown)))
        result.fits.extend(fits)
        result.growth.append(grown)
    return result


def _check(options: CapacityOptions) -> None:
    for name, users in (("--users", options.users), ("--add-users", options.add_users)):
        if users is not None and not 0 < users <= _MOST_USERS:
            raise VdiscopeError(f"{name} is a number above 0, and at most {_MOST_USERS:,}.")
    if options.users and options.add_users:
        raise VdiscopeError(
            "Give --users for all users, or --add-users for those on top of the peak, but not both."
        )
    for name, size in vars(options.shape).items():
        least = 500 if name == "host_mhz" else 0.5
        if size is not None and not least <= size <= _MOST_SIZE:
            raise VdiscopeError(f"--{name.replace('_', '-')} is a number from {least:g} to {_MOST_SIZE:,}.")
    if options.baseline and (options.users is None or any(astuple(options.shape))):
        raise VdiscopeError("--baseline goes with --users alone: it gives the hosts that so many users need.")


def _answer(
    pool: Pool, grown: Growth, site: Site, options: CapacityOptions
) -> tuple[PoolCapacity, list[ResourceFit]]:
    placed = len(pool.hypervisors)
    hosts = placed + sum(parent is None for parent in pool.machines.values())
    answer = PoolCapacity(
        pool.name,
        "hypervisor" if placed or pool.kind == "hypervisor" else "host",
        hosts if placed or pool.kind != "desktop" else None,
        len(pool.machines) if placed or pool.kind == "desktop" else None,
        grown.peak,
        has_desktops=pool.kind == "desktop",
    )
    if (hours := int((pool.load["users"] > 0).sum())) < _LEAST_HOURS:
        note = (
            f"It needs at least {_LEAST_HOURS} hours with users, and better a week; there is data for {hours}. "
            "For a load test, use `vdiscope knee`."
        )
        return replace(answer, lacks=note), []
    estate = Estate(pool, site)
    fits = _fits(estate, site)
    layout = estate.layout(Shape())
    room = _room(pool, layout, len(grown.peaks))
    if room is None:
        note = (
            "It needs CPU or memory use that rises with the users, over hours whose loads differ by "
            f"{costs.LEAST_RANGE:.0%} or more."
        )
        return replace(answer, lacks=note), fits
    answer = replace(
        answer, room=room, density=plans.density(layout), runs_out_on=growth.runs_out_on(grown, room.users)
    )
    asked = options.users or (options.add_users and grown.peak + options.add_users)
    answer = replace(answer, asked=bool(asked), notes=list(caveats.caveats(estate, room, grown)))
    try:
        shape = options.shape
        planned = estate.layout(shape) if any(astuple(shape)) else layout
        answer = replace(answer, plan=plans.plan(planned, math.ceil(asked or grown.peak), shape))
        if answer.runs_out_on and grown.peak <= room.users:
            answer = replace(answer, next_step=plans.plan(planned, room.users + 1, shape))
        return replace(answer, best_shape=plans.best_shape(estate, shape)), fits
    except VdiscopeError as error:
        # Another pool may have what this one lacks.
        return replace(answer, lacks=str(error)), fits


def _room(pool: Pool, layout: Layout, days: int) -> Room | None:
    """The lost host's VMs stay down. So knowing the hypervisors never gives more than the VMs alone do."""
    hosts, vm = layout.hosts, layout.vm
    by_vms = [host.users_by_vms(vm) for host in hosts]
    if not hosts or not all(np.isfinite(each[0]).all() for each in by_vms):
        return None
    fitting = np.stack([each[:, host.count] for each, host in zip(by_vms, hosts, strict=True)], axis=1)
    fitting = np.where(np.isfinite(fitting), fitting, fitting[0])
    totals = fitting.sum(axis=1) - fitting.max(axis=1)
    users, lost = int(totals[0]), hosts[int(fitting[0].argmax())]
    running = [host for host in hosts if host.count]
    left = [host for host in running if host is not lost] or running
    limit = Counter(host.limit(vm, host.count) for host in left).most_common(1)[0][0]
    interval = None
    if days >= caveats.DAYS_FOR_INTERVAL:
        margin = critical_value(days - 1) * totals[1:].std() * math.sqrt(days / (days - 1))
        interval = max(math.floor(users - margin), 0), math.ceil(users + margin)
    after_restart = None
    if pool.hypervisors and len(hosts) > 1 and math.isfinite(vm.users[0]):
        most = [plans.steps(host, vm)[-1] for host in hosts]
        seats = sum(host.vms[0].sum() for host in hosts)
        after_restart = max(int(min(sum(most) - max(most), seats)), users)
    seen = pool.load["users"].to_numpy().max()
    beyond = pool.kind != "desktop" or (limit is not None and limit.resource not in ("seats", "memory"))
    return Room(
        users,
        interval,
        limit,
        after_restart,
        int(fitting[0].sum()),
        beyond and fitting[0].sum() > 1.05 * seen,
    )


def _fits(estate: Estate, site: Site) -> list[ResourceFit]:
    pool = estate.pool
    own = "vm" if pool.hypervisors else "hypervisor" if pool.kind == "hypervisor" else "host"
    return [
        *_drawn(pool.name, own, estate.machines, pool.hours, site),
        *_drawn(pool.name, "hypervisor", estate.under, pool.hypervisor_hours, site),
    ]


def _drawn(pool: str, name: str, layer: Layer, hours: pl.DataFrame, site: Site) -> list[ResourceFit]:
    """The middle machine's lines. Those that add nothing to another, or are only a flat wait, are left out."""
    fits = []
    sized = not np.isnan(layer.gb).all()
    for lines in layer.lines:
        gauge = lines.gauge
        idle, per_user, limit, users = (
            float(costs.median(values))
            for values in (lines.idle[0], lines.per_user[0], lines.limit, lines.users[0])
        )
        hidden = "mem_available_gb" if sized else "mem_used_gb"
        if gauge.metric == hidden or (gauge.symptom and not math.isfinite(users)):
            continue
        points = (
            hours.filter("busy", pl.col("host").is_in(layer.machines))
            .select("users", gauge.metric)
            .drop_nulls()
        )
        fits.append(
            ResourceFit(
                pool,
                name,
                gauge.resource,
                gauge.metric,
                gauge.title,
                site.catalog.figures[gauge.metric].unit,
                idle,
                max(per_user, 0) if gauge.rises else per_user,
                limit if math.isfinite(limit) else None,
                users if math.isfinite(users) else None,
                points.gather_every(1 + points.height // _MOST_POINTS).rows(),
            )
        )
    return fits


def _from_baseline(site: Site, name: str, options: CapacityOptions) -> PoolCapacity:
    """The users that were tested on one host, or fewer if they took its CPU past the warning level."""
    usable = {key: each for key, each in site.baselines.items() if each.figures.get("users")}
    baseline = usable.get(name.strip().lower())
    if baseline is None:
        raise VdiscopeError(
            f'No baseline called "{name}" states the users on a host. Those that do are {", ".join(usable)}.'
        )
    tested, cpu, most = (
        baseline.figures["users"],
        baseline.figures.get("cpu_pct"),
        costs.level(site, "cpu_high"),
    )
    note = (
        f"This is for hosts and users like those of {baseline.source}, which ran {tested:g} users on a host"
    )
    per_host, limit = tested, None
    if cpu and cpu > most:
        per_host, limit = tested * most / cpu, Limit("hypervisor", "cpu")
        note += f" at {cpu:g}% CPU. That is scaled down to the warning level of {most:g}%"
    users, each = (
        math.ceil(options.users or 0),
        Density(max(math.floor(per_host + 1e-6), 1), None, None, limit),
    )
    hosts = math.ceil(users / each.users)
    plan = Plan(users, Shape(), each, hosts + 1, hosts + 1, None)
    room = Room(hosts * each.users, None, limit, None, (hosts + 1) * each.users, False)
    answer = PoolCapacity(
        options.pool, room=room, density=each, plan=plan, asked=True, baseline=baseline.name
    )
    return replace(answer, notes=[f"{note}."], decision=decisions.from_baseline(baseline.name, plan))
