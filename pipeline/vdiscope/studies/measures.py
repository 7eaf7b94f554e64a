"""Reads what the groups of a comparison measured: figures of their hosts, timings and benchmarks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal

import duckdb
import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.inventory import HYPERVISORS
from vdiscope.definitions.site import Site
from vdiscope.model.rollup import rollup_sql, weight_column, weighted
from vdiscope.studies.days import with_days
from vdiscope.studies.plateau import SIGNALS, Plateau, plateau, stated_users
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
) -> tuple[list[Measure], list[tuple[int, Plateau]]]:
    """A test counts by the minute and on each side's plateaus only. Production counts by the hour."""
    catalog = site.catalog
    totals = {metric.per_user: metric.name for metric in catalog.public if metric.per_user}
    names = [name for name in dict.fromkeys([*totals, *_WITHOUT_USERS, *wanted]) if name in catalog.figures]
    columns = ", ".join(_cell_sql(catalog, name, totals.get(name, name)) for name in names)
    signals = ", ".join(f'{rollup_sql(catalog, name)} AS "signal {name}"' for name in SIGNALS)
    cells = read(
        connection,
        groups,
        "stored.host_minutes",
        f"""SELECT side, repetition, host, date_trunc('{"minute" if is_test else "hour"}', time) AS time,
            max(role) AS role, bool_or(counts_users) AS counts_users, {rollup_sql(catalog, "users")} AS load,
            {signals}, {columns}
        FROM scoped GROUP BY 1, 2, 3, 4 ORDER BY ALL""",
    )
    cells = with_days(_one_layer(cells, len(groups), is_test=is_test), site.config.zone)
    cells, plateaus = _at_full_load(connection, cells) if is_test else (cells.with_columns(full=True), [])
    found = []
    with_users = cells.filter(pl.col("load") > 0)["side"].n_unique() == len(groups)
    for name in names:
        if name in totals or name in wanted or not with_users:
            own = cells.select("side", "repetition", "host", "day", "slot", "load", "full", name).unnest(name)
            own = own.filter(pl.col("weight") > 0, pl.col("users").is_not_null()).with_columns(
                counted=pl.col("counted") & pl.col("full").fill_null(False)
            )
            if name in totals:
                found.append(Measure(name, None, "per_user", False, own))
            else:
                found.append(Measure(name, None, "figure", _higher_is_better(site, name), own))
    return found, plateaus


def _at_full_load(
    connection: duckdb.DuckDBPyConnection, cells: pl.DataFrame
) -> tuple[pl.DataFrame, list[tuple[int, Plateau]]]:
    """Marks the minutes of each plateau as `full`. Stated users were there in no other minute, so those go."""
    given, plateaus = stated_users(connection), []
    parts = [cells.clear().with_columns(full=True)]
    for (side, *_), own in cells.group_by("side", "repetition", "host", maintain_order=True):
        signals = (pl.col(f"signal {name}").alias(name) for name in SIGNALS)
        found = plateau(own.select("host", "time", *signals, users="load"), given)
        own = own.with_columns(full=pl.col("time").is_between(found.period.start, found.period.end, "left"))
        parts.append(own.filter("full") if found.stated else own)
        plateaus.append((side, found))
    return pl.concat(parts).with_columns(slot=0), plateaus


def _cell_sql(catalog: Catalog, name: str, total: str) -> str:
    """A figure per user is `total` over `users`. Where there are too few for one, they still show the idle cost."""
    seconds = f'"{weight_column(total)}"' if total in weighted(catalog) else "seconds"
    users, mean, weight = "1", rollup_sql(catalog, total), f'sum({seconds}) FILTER ("{total}" IS NOT NULL)'
    if name != total:
        figured = f'sum({seconds}) FILTER ("{name}" IS NOT NULL)'
        enough = f'sum("{weight_column(name)}") / {figured}'
        users = f"coalesce({enough}, {rollup_sql(catalog, 'users')})"
        mean, weight = (
            f"coalesce({enough} * {rollup_sql(catalog, name)}, {mean})",
            f"coalesce({figured}, {weight})",
        )
    return f"""struct_pack(users := ({users})::DOUBLE, total := ({mean})::DOUBLE,
        weight := ({weight})::DOUBLE / 60, counted := count("{name}") > 0) AS "{name}\""""


def _one_layer(cells: pl.DataFrame, sides: int, *, is_test: bool) -> pl.DataFrame:
    """The machines that users count on. A test is of its hypervisors, as published ones are, if each side has some."""
    is_hypervisor = pl.col("role").is_in(HYPERVISORS).fill_null(False)
    layers = [pl.col("counts_users"), is_hypervisor, ~is_hypervisor]
    in_use = cells.filter(pl.col("load") > 0) if (cells["load"] > 0).any() else cells
    for layer in layers[is_test:] if (cells["load"] > 0).any() else layers[1:]:
        if in_use.filter(layer)["side"].n_unique() == sides:
            return cells.filter(layer)
    # One side has only hypervisors and another only VMs, and their figures do not compare.
    return cells.filter(~is_hypervisor) if in_use.filter(is_hypervisor).height else cells


def _higher_is_better(site: Site, metric: str) -> bool | None:
    rules = (rule for rule in site.rules.values() if rule.metric == metric and rule.kind == "saturation")
    return next((rule.sign < 0 for rule in rules), None)


def timings(
    connection: duckdb.DuckDBPyConnection, groups: Sequence[Group], zone: tzinfo
) -> Iterator[Measure]:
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
    rows = with_days(rows, zone)
    for (metric, name, kind), own in rows.group_by("metric", "name", "kind", maintain_order=True):
        timed = own.filter(~pl.col("failed")).drop_nulls("ms").with_columns(value="ms")
        yield Measure(f"{metric}_ms", name, "probe" if kind in PROBES else "timing", False, timed)
        if own["failed"].any():
            failures = own.with_columns(value=100.0 * pl.col("failed"))
            yield Measure(f"{metric}_failed_pct", name, "failures", False, failures)


def benchmarks(connection: duckdb.DuckDBPyConnection, groups: Sequence[Group]) -> Iterator[Measure]:
    """Each result is one repetition. Only results of the same test meet."""
    columns = f"host, time, test, target, {', '.join(_BENCHMARKS)}"
    if origins := {origin: side for side, group in enumerate(groups) for origin in group.origins}:
        rows = connection.sql(
            f"SELECT origin, {columns} FROM benchmarks WHERE origin IN $origins",
            params={"origins": list(origins)},
        ).pl()
        rows = rows.with_columns(side=pl.col("origin").replace_strict(origins, return_dtype=pl.Int32))
    else:
        rows = read(connection, groups, "benchmarks", f"SELECT side, {columns} FROM scoped")
    # Where each group has one disk, they are what is compared. Otherwise a disk meets only itself.
    several = (pl.col("target").n_unique().over("side", "test") > 1).any().over("test")
    named = pl.concat_str("test", "target", separator=", on ", ignore_nulls=True)
    rows = rows.with_columns(test=pl.when(several).then(named).otherwise("test")).sort("test", "time")
    rows = rows.with_columns(repetition=pl.int_range(1, pl.len() + 1).over("side", "test"))
    for (test,), own in rows.group_by("test", maintain_order=True):
        for metric, higher_is_better in _BENCHMARKS.items():
            if (own[metric] > 0).any():
                results = own.drop_nulls(metric).with_columns(value=metric)
                yield Measure(f"benchmark_{metric}", test, "benchmark", higher_is_better, results)
