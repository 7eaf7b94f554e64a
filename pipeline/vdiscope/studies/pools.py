"""Each pool's machines, the hypervisors under them, and the hours in which it is busy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta, tzinfo

import duckdb
import polars as pl

from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.periods import ALL_TIME, HOUR, Period
from vdiscope.studies.costs import GAUGES, present_size
from vdiscope.studies.days import with_days

_DEFAULT_LENGTH = timedelta(days=30)
_USERS, _HOST = pl.col("users"), pl.col("host")
_IS_HYPERVISOR = pl.col("role").is_in(HYPERVISORS).fill_null(False)
_SYMPTOMS = [gauge.metric for gauge in GAUGES if gauge.symptom]


@dataclass(frozen=True)
class Pool:
    name: str
    # What its users are counted on: `desktop`, `hypervisor` where they were stated for one, or else `server`.
    kind: str
    # Its `users` at each `time`, with `day` and `busy`.
    load: pl.DataFrame
    # Its machines' rows of `host_hours`, with `day`, `busy` and their present memory as `gb`.
    hours: pl.DataFrame
    # The machines that count, each with its hypervisor if that is known.
    machines: dict[str, str | None]
    # The hypervisors' rows, in which `users` are the pool's own. `_on_hypervisors` gives the other columns.
    hypervisor_hours: pl.DataFrame
    # Those that run its machines, and the spares that the inventory gives it.
    hypervisors: list[str]
    # Whether a broker lists its machines, so that those which stayed off are known too.
    is_listed: bool


def read_pools(connection: duckdb.DuckDBPyConnection, period: Period, zone: tzinfo) -> Iterator[Pool]:
    """Each pool that has had users. A period with no start is the last 30 days that have any."""
    if period.start == ALL_TIME.start:
        latest = connection.sql(f"SELECT max(time) FROM host_hours WHERE users > 0 AND {period.sql()}")
        if last := latest.fetchall()[0][0]:
            period = Period(last + HOUR - _DEFAULT_LENGTH, period.end)
    hours = connection.sql(
        f"""SELECT time, host, role, pool, parent_host, presence, users, cpu_basis, cpu_mhz, cpu_pct_nominal,
            counts_users AND users IS NOT NULL AND coalesce(role, '') NOT IN ('web', 'broker', 'pvs') AS counts_users,
            coalesce(cpu_cores, vcpus) AS cpus, mem_total_gb, vms, disconnected_sessions,
            mem_balloon_gb + coalesce(mem_swapped_gb, 0) AS reclaimed_gb,
            {", ".join(gauge.metric for gauge in GAUGES)}
        FROM host_hours WHERE time >= last_hour($start) AND time < $end ORDER BY time, host""",
        params=vars(period),
    ).pl()
    loads = connection.sql(
        "FROM users_between($start, $end, hourly := true) ORDER BY time", params=vars(period)
    )
    loads_of = with_days(loads.pl(), zone).partition_by("pool", as_dict=True, include_key=False)
    hours = with_days(hours, zone).with_columns(
        pl.col("role").last().over("host"),
        # Without a VM's size, what its hypervisor says that it consumes stands in.
        gb=pl.coalesce(present_size("mem_total_gb"), present_size("mem_used_gb")).over("host"),
        present_users=_USERS * pl.col("presence"),
    )
    hypervisors = hours.filter(_IS_HYPERVISOR, ~pl.col("counts_users"))
    hypervisors = hypervisors.join(_carried(hours.drop_nulls("parent_host")), on=["host", "time"], how="left")
    counted, listed = hours.filter("counts_users"), _listed(connection, period)
    # A pool that all its machines have left is no more.
    present = set(counted.unique("host", keep="last")["pool"])
    for (name,), own in sorted(counted.partition_by("pool", as_dict=True).items()):
        if name in present and (own["users"] > 0).any():
            yield _pool(name, _busy_hours(loads_of[name,]), own, hypervisors, listed.get(name, {}))


def _listed(connection: duckdb.DuckDBPyConnection, period: Period) -> dict[str, dict[str, str | None]]:
    """Each pool's machines at the last poll of the period, with their hypervisors."""
    last = f"SELECT broker, max(time) AS time FROM broker_machines WHERE {period.sql()} GROUP BY broker"
    sql = f"SELECT pool, host, hypervisor FROM broker_machines SEMI JOIN ({last}) USING (broker, time)"
    pools: dict[str, dict[str, str | None]] = defaultdict(dict)
    for pool, host, hypervisor in connection.sql(sql).fetchall():
        pools[pool][host] = hypervisor
    return pools


def _carried(vms: pl.DataFrame) -> pl.DataFrame:
    """What all VMs on each hypervisor come to, and those among them that have users."""
    desks = (pl.col("counts_users") & ((_USERS > 0).any() | (pl.col("role") == "desktop"))).any().over("host")
    return (
        vms.with_columns(desks=desks)
        .group_by("time", host="parent_host")
        .agg(
            all_vms=pl.len(),
            all_gb=pl.col("gb").sum(),
            pools_vms=pl.col("desks").sum(),
            pools_gb=pl.col("gb").filter("desks").sum(),
            pools_mhz=pl.col("cpu_mhz").filter("desks").sum(),
            pools_users=pl.col("present_users").sum(),
        )
    )


def _pool(
    name: str,
    load: pl.DataFrame,
    hours: pl.DataFrame,
    hypervisors: pl.DataFrame,
    listed: Mapping[str, str | None],
) -> Pool:
    roles = hours.filter(_USERS > 0).unique("host")["role"]
    kinds = {"hypervisor": HYPERVISORS, "desktop": ("desktop",)}
    kind = next((kind for kind, own in kinds.items() if 2 * roles.is_in(own).sum() > len(roles)), "server")
    hours = hours.join(load.select("time", "busy"), on="time")
    members = (set(listed) or _desktops(hours)) if kind == "desktop" else set(last_busy_days(hours)["host"])
    machines = {host: listed.get(host) for host in sorted(members)} | _placement(
        hours.filter(_HOST.is_in(members))
    )
    hypervisors = hypervisors.join(load.select("time", "busy"), on="time")
    spares = last_busy_days(hypervisors).filter(pl.col("pool") == name)["host"]
    carriers = sorted({*filter(None, machines.values()), *spares})
    under = _on_hypervisors(hours, hypervisors.filter(_HOST.is_in(carriers)))
    return Pool(name, kind, load, hours, machines, under, carriers, bool(listed))


def _busy_hours(load: pl.DataFrame) -> pl.DataFrame:
    """Busy is within a fifth of the day's peak, on a day that reaches half of the highest peak."""
    peak = _USERS.max().over("day")
    return load.with_columns(busy=(0.8 * peak <= _USERS) & (peak >= 0.5 * _USERS.max()))


def last_busy_days(hours: pl.DataFrame) -> pl.DataFrame:
    """The busy hours of two days, since the last may be unfinished, or have a host in maintenance."""
    return hours.filter("busy").filter(pl.col("day").rank("dense", descending=True) <= 2)


def _desktops(hours: pl.DataFrame) -> set[str]:
    """Those of the last week, since one that is off still exists.

    Clones may get new names as they are replaced, so a desktop counts only if it came back or was on with the most.
    """
    recent = hours.filter(pl.col("time") > pl.col("time").max() - timedelta(weeks=1))
    most_at_once = pl.col("time") == pl.col("time").mode().max()
    stays = pl.col("day").n_unique().over("host") > 1
    return set(recent.filter(most_at_once | stays)["host"])


def _placement(hours: pl.DataFrame) -> dict[str, str | None]:
    """Where each VM mostly ran in its latest busy hours. A short visit to another hypervisor does not count."""
    placed = hours.drop_nulls("parent_host").filter(pl.col("busy") | ~pl.col("busy").any().over("host"))
    placed = placed.filter(pl.col("day").rank("dense", descending=True).over("host") <= 2)
    stays = placed.group_by("host", "parent_host").agg(hours=pl.len(), last=pl.col("time").max())
    return dict(stays.sort("hours", "last").select("host", "parent_host").iter_rows())


def _on_hypervisors(vms: pl.DataFrame, hypervisors: pl.DataFrame) -> pl.DataFrame:
    """Adds what the pool's VMs come to. A wait that they feel is their hypervisor's, whatever that reports."""
    own = vms.group_by("time", host="parent_host").agg(
        pl.col(_SYMPTOMS).median().name.prefix("felt_"),
        own_users=pl.col("present_users").sum(),
        own_vms=pl.len(),
        own_gb=pl.col("gb").sum(),
        own_mhz=pl.col("cpu_mhz").sum(),
    )
    return (
        hypervisors.join(own, on=["host", "time"], how="left")
        .with_columns(pl.col("^(own|all|pools)_.*$").fill_null(0))
        .with_columns(
            *(pl.max_horizontal(name, f"felt_{name}") for name in _SYMPTOMS),
            users="own_users",
            # Memory that waits for users is counted by the VM.
            vms=pl.lit(None, pl.Float64),
        )
    )
