"""Gives each rule its readings, in one shape whichever table they come from."""

from collections import ChainMap
from collections.abc import Sequence

import polars as pl

from vdiscope.definitions.baselines import CONDITIONS
from vdiscope.definitions.rules import Rule
from vdiscope.definitions.site import Site
from vdiscope.detect.rules import PACES, check_rule, inputs_of
from vdiscope.detect.site_baselines import SITE_METRICS
from vdiscope.model.expressions import MINUTE_OF, POOL_OR_STEM
from vdiscope.periods import Period
from vdiscope.store import derived
from vdiscope.store.declaration import TablesByName

_CONTEXT = ["time", "host", "role", "pool", "parent_host", "users"]
_NO_TEXT = pl.lit(None, pl.String)


def read_inputs(
    table: str,
    rules: Sequence[Rule],
    tables: TablesByName,
    site: Site,
    period: Period,
    machines: pl.Expr | bool = True,
) -> pl.DataFrame:
    if table == "site_baselines":
        return derived.read(tables["site_baselines"], period).with_columns(
            host=_NO_TEXT, parent_host=_NO_TEXT, user_name=_NO_TEXT, instance="role"
        )
    if table == "host_minutes":
        inputs = {name for rule in rules for name in inputs_of(rule)}
        wanted = inputs & tables["host_minutes"].columns.keys()
        hosts = derived.read(tables["host_minutes"], period, sorted({*_CONTEXT, *wanted}), where=machines)
        baselines = _baselines(hosts["host"].unique(), site)
        if rules:
            baselines = baselines.select("host", pl.col(sorted(inputs & {*baselines.columns} - {"host"})))
        return hosts.join(baselines, on="host", how="left").with_columns(
            instance=_NO_TEXT, user_name=_NO_TEXT
        )
    context = derived.read(tables["host_minutes"], period, _CONTEXT, where=machines)
    if table == "instance_minutes":
        instances = derived.read(tables["instance_minutes"], period, where=machines)
        return instances.join(context, on=["time", "host"], how="left").with_columns(user_name=_NO_TEXT)
    timings = derived.read(tables["timings"], period).with_columns(minute=MINUTE_OF)
    pools = {host: site.inventory.machine(host).pool for host in timings["host"].unique()}
    return timings.join(context.rename({"time": "minute"}), on=["minute", "host"], how="left").with_columns(
        pool=pl.col("host").replace_strict(pools, default=None, return_dtype=pl.String),
        instance="name",
        ok_before=pl.when(pl.col("time").diff() <= PACES["timings"].gap)
        .then(pl.col("ok").shift())
        .over("host", "kind", "name", order_by=["time", "ok"]),
        failed=(~pl.col("ok")).cast(pl.Float64),
        # A slow launch affects the one who waited for it, not everyone on the host.
        users=pl.lit(None, pl.Float64),
    )


def readings_for(rule: Rule, inputs: pl.DataFrame) -> pl.LazyFrame:
    rows = inputs.lazy().with_columns(machine="host")
    if rule.by_pool:
        rows = rows.with_columns(pool=POOL_OR_STEM, host=_NO_TEXT, parent_host=_NO_TEXT)
    if "metric" in inputs.columns:
        return rows.filter(pl.col("metric") == rule.metric)
    if rule.timing_kind:
        rows = rows.filter(pl.col("kind") == rule.timing_kind)
    return rows.with_columns(value=rule.metric).drop_nulls("value")


def check_rules(tables: TablesByName, site: Site, nothing: Period) -> None:
    """Raises for the first rule that names something unknown. `nothing` is a period with no rows."""
    figures = {name for name, kind in tables["host_minutes"].columns.items() if kind == "double"}
    metrics = {
        "host_minutes": figures,
        "instance_minutes": {metric.name for metric in site.catalog.public if metric.per_instance},
        "timings": {"ms", "failed"},
        "site_baselines": set(SITE_METRICS),
        "contacts": {"minutes_silent"},
    }
    schemas = {
        name: dict(read_inputs(name, [], tables, site, nothing).schema)
        for name in metrics
        if name != "contacts"
    }
    schemas["host_minutes"] |= derived.schema_of(tables["host_minutes"].columns)
    for rule in site.rules.values():
        check_rule(rule, metrics[rule.table], schemas.get(rule.table, {}))


def _baselines(hosts: pl.Series, site: Site) -> pl.DataFrame:
    """`baseline_NAME` for each figure and condition of each host's baselines."""
    figures = sorted({name for baseline in site.baselines.values() for name in baseline.figures})
    rows = []
    for host in hosts.to_list():
        if baselines := site.baselines_of(host):
            rows.append(
                dict(ChainMap({"host": host}, *({**each.figures, **each.conditions} for each in baselines)))
            )
    schema = dict.fromkeys(["host", *CONDITIONS], pl.String) | dict.fromkeys(figures, pl.Float64)
    return pl.DataFrame(rows, schema=schema).select("host", pl.exclude("host").name.prefix("baseline_"))
