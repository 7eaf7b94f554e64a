"""How many users fit in each pool with its largest host gone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

import duckdb
import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy import stats

from vdiscope.definitions.site import Site
from vdiscope.display import counted, number_text, some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.studies import costs
from vdiscope.studies.costs import Lines
from vdiscope.studies.intervals import Array, critical_value
from vdiscope.studies.pools import Pool, read_pools
from vdiscope.studies.results import Capacity, Growth, ResourceFit, whole
from vdiscope.studies.scope import in_pool

_COLUMNS = (
    "pool layer hosts users_peak users_n_plus_1 low high users_per_host limiting_resource runs_out_on"
    " extrapolated"
)
_LEAST_HOURS = 6
_DAYS_FOR_INTERVAL = 3
_DAYS_FOR_TREND = 5
_HORIZON_DAYS = 730
_MOST_POINTS = 2000


@dataclass(frozen=True)
class CapacityOptions:
    pool: str | None = None
    users: float | None = None
    baseline: str | None = None


def capacity(
    connection: duckdb.DuckDBPyConnection, site: Site, period: Period, options: CapacityOptions
) -> Capacity:
    """With `users`, rows also have `users` and `hosts_needed`."""
    if options.users is not None and not 0 < options.users < math.inf:
        raise VdiscopeError("--users is a number above 0.")
    if options.baseline:
        return Capacity([_from_baseline(site, options.baseline, options)])
    pools = list(read_pools(connection, period))
    chosen = [pool for pool in pools if options.pool is None or in_pool(pool.name, options.pool)]
    if pools and not chosen:
        names = some_of([pool.name for pool in pools], 12)
        raise VdiscopeError(f'No pool called "{options.pool}" has users. Those that have are {names}.')
    result = Capacity([])
    for pool in chosen:
        _add(result, pool, site, options.users)
    return result


def _add(result: Capacity, pool: Pool, site: Site, wanted: float | None) -> None:
    hosts = pool.hosts
    peaks = pool.load.filter("busy").sort("users").group_by("day").last().sort("day")
    growth = _growth(
        pool.name, [(time.date(), users) for time, users in peaks.select("time", "users").rows()]
    )
    row: Record = dict.fromkeys(_COLUMNS.split()) | {
        "pool": pool.name,
        "layer": "hypervisor" if pool.on_hypervisors else "host",
        "hosts": len(hosts),
        "users_peak": round(max(n for day, n in growth.peaks if (growth.peaks[-1][0] - day).days < 7)),
    }
    lacking = _lacking(pool)
    lines = [] if lacking else list(costs.fit(pool.hours, hosts, site))
    borrowed = _borrow(pool, lines)
    # Users that fit on each host: the fewest that any gauge allows.
    fitting = np.fmin.reduce([np.full((1, len(hosts)), np.nan)] if not lines else [e.users for e in lines])
    fitting[~np.isfinite(fitting)] = np.nan
    if np.isnan(fitting[0]).all():
        notes = [
            lacking
            or "Needs CPU or memory use that rises with the users, over hours whose loads differ by "
            f"{costs.LEAST_RANGE:.0%} or more."
        ]
    else:
        notes = _answer(row, pool, hosts, lines, fitting, peaks.height) + borrowed
        notes += _date(row, growth)
        notes += _left_out(pool, hosts, lines)
    if wanted:
        row |= _hosts_for(wanted, row["users_per_host"])
    result.rows.append(row | {"note": " ".join(notes) or None})
    result.fits.extend(_drawn(pool, each, site) for each in lines)
    result.growth.append(growth)


def _lacking(pool: Pool) -> str | None:
    if (hours := int((pool.load["users"] > 0).sum())) < _LEAST_HOURS:
        return (
            f"Needs at least {_LEAST_HOURS} hours with users, and better a week; there is data for {hours}. "
            "For a load test, use `vdiscope knee`."
        )
    if not pool.hosts:
        return "Needs the counters of the hypervisors and their VMs in the busy hours."
    if not pool.on_hypervisors and pool.hours["users"].to_numpy().max() <= 1:
        return "Needs the counters of the hypervisors, since each of these machines holds one user."
    return None


def _borrow(pool: Pool, lines: Sequence[Lines]) -> list[str]:
    """A host without the CPU or memory figures that others have gets their lowest limit, in `lines`."""
    notes = []
    for resource in ("cpu", "memory"):
        own = [each for each in lines if each.gauge.resource == resource]
        known = np.any([~np.isnan(each.users[0]) for each in own], axis=0)
        lacks = ~known & np.any([np.isfinite(each.users[0]) for each in lines], axis=0)
        if known.any() and lacks.any():
            for each in own:
                least = np.fmin.reduce(each.users[:, known], axis=1, keepdims=True)
                each.users[:, lacks] = least * _sizes(pool, known)[lacks]
            names = some_of([host for host, chosen in zip(pool.hosts, lacks, strict=True) if chosen])
            notes.append(f"No {resource} figures to fit, so counted as no more than the smallest: {names}.")
    return notes


def _answer(
    row: Record, pool: Pool, hosts: Sequence[str], lines: Sequence[Lines], fitting: Array, days: int
) -> list[str]:
    notes = []
    fitted = ~np.isnan(fitting[0])
    fitting = np.where(np.isnan(fitting), fitting[0], fitting)
    if not fitted.all():
        fitting[:, ~fitted] = fitting[:, fitted].min(axis=1, keepdims=True) * _sizes(pool, fitted)[~fitted]
        unfitted = [host for host, known in zip(hosts, fitted, strict=True) if not known]
        notes.append(f"Too little load to fit, so counted as no more than the smallest: {some_of(unfitted)}.")
    totals = pool.share * (fitting.sum(axis=1) - fitting.max(axis=1))
    left = fitted & (np.arange(len(hosts)) != fitting[0].argmax())
    limiting = max(lines, key=lambda each: (each.users[0] == fitting[0]) @ (left + 0.001 * fitted))
    seen = dict(pool.hours.group_by("host").agg(pl.col("users").max()).iter_rows())
    most = float(np.mean([seen[host] for host, known in zip(hosts, fitted, strict=True) if known]))
    per_host = float(fitting[0, fitted].mean())
    row |= {
        "users_n_plus_1": whole(totals[0]),
        "users_per_host": whole(pool.share * fitting[0].mean()),
        "limiting_resource": limiting.gauge.resource,
        "extrapolated": per_host > 1.05 * most,
    }
    if row["extrapolated"]:
        notes.append(
            f"Extrapolated beyond the load seen: {whole(per_host):,} users a host, against {most:,.0f} at most."
        )
    if days >= _DAYS_FOR_INTERVAL:
        margin = critical_value(days - 1) * totals[1:].std() * math.sqrt(days / (days - 1))
        row |= {"low": whole(max(totals[0] - margin, 0)), "high": whole(totals[0] + margin)}
    else:
        notes.append(f"An interval needs {_DAYS_FOR_INTERVAL} busy days; this rests on {days}.")
    if len(hosts) == 1:
        notes.append("It has one host, so none is left when that fails.")
    if pool.share < 1:
        notes.append(f"It has {pool.share:.0%} of the users on its hypervisors; all are taken to grow alike.")
    return notes


def _sizes(pool: Pool, fitted: NDArray[np.bool_]) -> Array:
    """The size of each host against the smallest that has a fit, and at most 1."""
    hosts = pool.hours.filter(pl.col("host").is_in(pool.hosts)).group_by("host")
    values = (
        hosts.agg(map(costs.present_size, ("cpu_cores", "mem_total_gb"))).sort("host").drop("host").to_numpy()
    )
    return np.asarray(np.fmin.reduce(values / np.fmin.reduce(values[fitted]), axis=1, initial=1))


def _growth(pool: str, peaks: list[tuple[date, float]]) -> Growth:
    """Theil and Sen's line through the peaks, if it surely rises."""
    if len(peaks) < _DAYS_FOR_TREND:
        return Growth(pool, peaks, [])
    days = [(day - peaks[0][0]).days for day, _ in peaks]
    line = stats.theilslopes([users for _, users in peaks], days)
    ends = [(peaks[end][0], float(line.intercept + line.slope * days[end])) for end in (0, -1)]
    return Growth(pool, peaks, ends if line.low_slope > 0 else [])


def _date(row: Record, growth: Growth) -> Iterator[str]:
    last = growth.peaks[-1][0]
    if row["users_peak"] > row["users_n_plus_1"]:
        row["runs_out_on"] = last
        yield "The peak is already more than fits with a host gone."
    elif len(growth.peaks) < _DAYS_FOR_TREND:
        yield f"A trend needs {_DAYS_FOR_TREND} busy days."
    elif not growth.trend:
        yield "The peaks show no growth."
    else:
        (first, was), (_, now) = growth.trend
        seen = (last - first).days
        days = max(math.ceil((row["users_n_plus_1"] - now) * seen / (now - was)), 0)
        row["runs_out_on"] = last + timedelta(days=days) if days <= _HORIZON_DAYS else None
        lasts = "" if days <= _HORIZON_DAYS else ", which leaves over two years"
        yield f"Growing by {number_text(7 * (now - was) / seen)} users a week over {counted(seen, 'day')}{lasts}."


def _left_out(pool: Pool, hosts: Sequence[str], lines: Sequence[Lines]) -> Iterator[str]:
    judged = {each.gauge.resource for each in lines if not np.isnan(each.users[0]).all()}
    if missing := [name for name in dict.fromkeys(g.resource for g in costs.GAUGES) if name not in judged]:
        yield f"Not evaluated, for want of a counter or a level: {', '.join(missing)}."
    for each in lines:
        full = np.isinf(each.users[0]) & (each.idle[0] >= each.limit) & (each.gauge.resource == "memory")
        if each.gauge.rises and full.any():
            names = some_of([host for host, chosen in zip(hosts, full, strict=True) if chosen])
            yield f"{each.gauge.metric} does not rise with the users, but is past its level on {names}."
    if gone := sorted(set(pool.hours["host"]) - set(hosts)):
        yield f"Not counted, as silent or without its VMs on the last two busy days: {some_of(gone)}."
    if pool.elsewhere:
        yield f"Not counted, as on no known hypervisor: {some_of(pool.elsewhere)}."
    if pool.on_hypervisors and (pool.hours["cpu_basis"] == "nominal").any():
        yield "CPU is measured against the rated clock; give turbo_mhz in the inventory to adjust it."


def _drawn(pool: Pool, lines: Lines, site: Site) -> ResourceFit:
    metric = lines.gauge.metric
    idle, per_user, limit, users = (
        float(costs.median(values))
        for values in (lines.idle[0], lines.per_user[0], lines.limit, lines.users[0])
    )
    points = pool.hours.filter("busy").select("users", metric).drop_nulls()
    return ResourceFit(
        pool.name,
        lines.gauge.resource,
        metric,
        site.catalog.figures[metric].unit,
        idle,
        per_user,
        limit if math.isfinite(limit) else None,
        users if math.isfinite(users) else None,
        points.gather_every(1 + points.height // _MOST_POINTS).rows(),
    )


def _hosts_for(users: float, per_host: int | None) -> Record:
    """`hosts_needed` has one to spare."""
    hosts = math.ceil(users / per_host) if per_host else None
    return {"users": users, "hosts_for_load": hosts, "hosts_needed": hosts and hosts + 1}


def _from_baseline(site: Site, name: str, options: CapacityOptions) -> Record:
    """The users that were tested on one host, or fewer if they took its CPU past the warning level."""
    if options.users is None:
        raise VdiscopeError("--baseline goes with --users: it gives the hosts that so many users need.")
    usable = {key: each for key, each in site.baselines.items() if each.figures.get("users")}
    baseline = usable.get(name.strip().lower())
    if baseline is None:
        raise VdiscopeError(
            f'No baseline called "{name}" states the users on a host. Those that do are {", ".join(usable)}.'
        )
    tested, cpu, rule = baseline.figures["users"], baseline.figures.get("cpu_pct"), site.rules.get("cpu_high")
    note = f"For hosts and users like those of {baseline.source}, which ran {tested:g} users on a host"
    per_host, limiting = tested, None
    if cpu and rule and cpu > rule.raise_level:
        per_host, limiting = tested * rule.raise_level / cpu, "cpu"
        note += f" at {cpu:g}% CPU. That is scaled down to the warning level of {rule.raise_level:g}%"
    hosts = _hosts_for(options.users, whole(per_host))
    return {
        "pool": options.pool,
        "baseline": baseline.name,
        "users_per_host": whole(per_host),
        **hosts,
        "users_n_plus_1": whole(per_host) * (hosts["hosts_for_load"] or 0),
        "limiting_resource": limiting,
        "note": f"{note}.",
    }
