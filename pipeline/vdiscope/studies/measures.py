"""Reads what the groups of a comparison measured: figures of their hosts, timings and benchmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import duckdb
import polars as pl

from vdiscope.definitions.catalog import Metric
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.site import Site
from vdiscope.studies.days import with_days, with_slots
from vdiscope.studies.scope import TIMING_METRIC, Group, read

PROBES = ("broker", "http")
# Compared where nothing says how many users there were.
_WITHOUT_USERS = ("cpu_pct", "mem_used_gb", "iops", "disk_latency_ms", "net_kbps")
# Whether more of each is better.
_BENCHMARKS = {
    "iops": True,
    "mb_per_s": True,
    "transactions_per_s": True,
    "latency_ms": False,
    "errors_pct": False,
}


@dataclass(frozen=True)
class Measure:
    """One metric in every group. Figures come as the cells of `matching`, the rest as one `value` a row."""

    metric: str
    name: str | None
    source: Literal["per_user", "figure", "timing", "probe", "failures", "benchmark"]
    higher_is_better: bool | None
    rows: pl.DataFrame


def figures(
    connection: duckdb.DuckDBPyConnection,
    site: Site,
    groups: Sequence[Group],
    wanted: Sequence[str],
    *,
    is_test: bool,
) -> Iterator[Measure]:
    """A test counts by the minute and at full load only. Production counts by the hour."""
    catalog = site.catalog
    totals = {metric.per_user: metric for metric in catalog.public if metric.per_user}
    names = [name for name in dict.fromkeys([*totals, *_WITHOUT_USERS, *wanted]) if name in catalog.figures]
    columns = ", ".join(_cell_sql(name, totals.get(name, catalog.figures[name])) for name in names)
    cells = read(
        connection,
        groups,
        "host_minutes",
        f"""SELECT side, repetition, host, date_trunc('{"minute" if is_test else "hour"}', time) AS time,
            max(role) AS role, max(parent_host) AS parent_host, avg(users) AS load, {columns}
        FROM scoped GROUP BY 1, 2, 3, 4 ORDER BY ALL""",
    )
    cells = with_days(_one_layer(cells, len(groups)), pl.col("load").mean())
    if is_test:
        cells = cells.with_columns(slot=0, full=_steady_phase().over("side", "repetition", "host"))
    else:
        cells = with_slots(cells, pl.col("load").sum()).with_columns(full=True)
    with_users = cells.filter(pl.col("load") > 0)["side"].n_unique() == len(groups)
    for name in names:
        if name in totals or name in wanted or not with_users:
            own = cells.select("side", "repetition", "host", "day", "slot", "load", "full", name).unnest(name)
            own = own.filter(pl.col("weight") > 0).with_columns(
                counted=pl.col("counted") & pl.col("full").fill_null(False)
            )
            if name in totals:
                yield Measure(name, None, "per_user", False, own)
            else:
                yield Measure(name, None, "figure", _higher_is_better(site, name), own)


def _steady_phase() -> pl.Expr:
    """From the first minute on the load's plateau to the last, since logons and logoffs cost more than work."""
    load, time = pl.col("load"), pl.col("time")
    high = load >= 0.95 * load.quantile(0.9)
    on_plateau = time.filter(load >= load.filter(high).median())
    return (high & time.is_between(on_plateau.min(), on_plateau.max())) | load.is_null().all()


def _cell_sql(name: str, metric: Metric) -> str:
    """Users and total are taken over the same minutes."""
    total = f'"{metric.name}"'
    if name == metric.per_user:
        both = f"FILTER ({total} + users IS NOT NULL)"
        users, mean, weight = f"avg(users) {both}", f"avg({total}) {both}", f"count(*) {both}"
    else:
        each = f'coalesce("{metric.weight}", 1)' if metric.weight else "1"
        users, weight = "1", f"sum({each}) FILTER ({total} IS NOT NULL)"
        mean = f"sum({total} * {each}) / {weight}"
    counted = f'count("{name}") * 2 >= count({total})'
    return f"""struct_pack(users := ({users})::DOUBLE, total := ({mean})::DOUBLE,
        weight := ({weight})::DOUBLE, counted := {counted}) AS "{name}\""""


def _one_layer(cells: pl.DataFrame, sides: int) -> pl.DataFrame:
    """Hypervisors in place of their VMs if every group has some, so that no user counts twice."""
    is_hypervisor = pl.col("role").is_in(HYPERVISORS).fill_null(False)
    in_use = cells.filter(pl.col("load") > 0) if (cells["load"] > 0).any() else cells
    hypervisors = in_use.filter(is_hypervisor)
    if hypervisors["side"].n_unique() < sides:
        return cells.filter(~is_hypervisor) if hypervisors.height else cells
    hosted = cells.join(
        hypervisors.select("side", parent_host="host"), on=["side", "parent_host"], how="semi"
    )
    return cells.join(hosted, on=["side", "host"], how="anti")


def _higher_is_better(site: Site, metric: str) -> bool | None:
    rules = (rule for rule in site.rules.values() if rule.metric == metric and rule.kind == "saturation")
    return next((rule.sign < 0 for rule in rules), None)


def timings(connection: duckdb.DuckDBPyConnection, groups: Sequence[Group]) -> Iterator[Measure]:
    """The time of those that succeeded, and beside it the share that failed, since timeouts have no time."""
    rows = read(
        connection,
        groups,
        "timings",
        f"""SELECT side, repetition, host, time, kind, {TIMING_METRIC} AS metric, name, ms,
            ok IS false AS failed
        FROM scoped WHERE kind IS NOT NULL ORDER BY metric, name, time""",
    )
    # A probe is named after its target, so two groups of targets have no name in common.
    shared = (pl.col("side").n_unique().over("metric", "name") > 1).any().over("metric")
    rows = rows.with_columns(name=pl.when(shared | ~pl.col("kind").is_in(PROBES)).then("name"))
    rows = with_slots(with_days(rows, pl.len()), pl.len())
    for (metric, name, kind), own in rows.group_by("metric", "name", "kind", maintain_order=True):
        timed = own.filter(~pl.col("failed")).drop_nulls("ms").with_columns(value="ms")
        yield Measure(f"{metric}_ms", name, "probe" if kind in PROBES else "timing", False, timed)
        if own["failed"].any():
            failures = own.with_columns(value=100.0 * pl.col("failed"))
            yield Measure(f"{metric}_failed_pct", name, "failures", False, failures)


def benchmarks(connection: duckdb.DuckDBPyConnection, groups: Sequence[Group]) -> Iterator[Measure]:
    """Each result is one repetition. Only results of the same test meet."""
    columns = f"host, time, test, {', '.join(_BENCHMARKS)}"
    if origins := {origin: side for side, group in enumerate(groups) for origin in group.origins}:
        rows = connection.sql(
            f"SELECT origin, {columns} FROM benchmarks WHERE origin IN $origins",
            params={"origins": list(origins)},
        ).pl()
        rows = rows.with_columns(side=pl.col("origin").replace_strict(origins, return_dtype=pl.Int32))
    else:
        rows = read(connection, groups, "benchmarks", f"SELECT side, {columns} FROM scoped")
    rows = rows.sort("test", "time").with_columns(
        repetition=pl.int_range(1, pl.len() + 1).over("side", "test")
    )
    for (test,), own in rows.group_by("test", maintain_order=True):
        for metric, higher_is_better in _BENCHMARKS.items():
            if (own[metric] > 0).any():
                results = own.drop_nulls(metric).with_columns(value=metric)
                yield Measure(f"benchmark_{metric}", test, "benchmark", higher_is_better, results)
