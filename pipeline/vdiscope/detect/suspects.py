"""Narrows rules to the machines on which they may find something.

Each cycle judges some hours again, and nearly all their readings are fine. A file never changes, so it is
searched for readings past a raise level only once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import ceil

import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.definitions.site import Site
from vdiscope.detect.rule_inputs import Request, baselines
from vdiscope.model.expressions import number
from vdiscope.store import derived
from vdiscope.store.declaration import share_count
from vdiscope.store.memo import FileMemo
from vdiscope.store.table import Table, TableFile, estimated_rows

# Their rows hold the very values that rules judge.
SEARCHED = ("host_minutes", "instance_minutes", "user_minutes", "process_minutes")


@dataclass(frozen=True)
class _Found:
    machines: int
    # host, and a flag for each rule.
    suspects: pl.DataFrame


_found = FileMemo[_Found]()


def narrowed(request: Request, name: str) -> Iterator[Request]:
    """Requests that give the same findings together, each small enough for memory."""
    table, site = request.tables[name], request.site
    found = _found.of(
        table, table.files_in(request.period), lambda file: _search(table, file, request.rules, site), site
    )
    suspects = pl.concat(each.suspects for each in found).group_by("host").agg(pl.all().any())
    if suspects.is_empty():
        return
    share = suspects.height / max(suspects.height, *(each.machines for each in found))
    count = share_count(estimated_rows(table, request.period) * share)
    for some in suspects.iter_slices(ceil(suspects.height / count)):
        rules = [rule for rule in request.rules if some[_flag(rule)].any()]
        yield replace(request, rules=rules, machines=pl.col("host").is_in(some["host"].implode()))


def _search(table: Table, file: TableFile, rules: Sequence[Rule], site: Site) -> _Found:
    rows = derived.scan(table, [file])
    hosts = rows.select(pl.col("host").unique()).collect()
    if table.name != "host_minutes":
        return _Found(hosts.height, _suspects(rows, rules, set()))
    rows = rows.join(baselines(hosts["host"], site).lazy(), on="host", how="left")
    try:
        return _Found(hosts.height, _suspects(rows, rules, set(rows.collect_schema())))
    except pl.exceptions.PolarsError:
        # All are then judged in full, which names the rule that fails on the data.
        return _Found(hosts.height, hosts.with_columns(pl.lit(True).alias(_flag(rule)) for rule in rules))


def _suspects(rows: pl.LazyFrame, rules: Sequence[Rule], known: set[str]) -> pl.DataFrame:
    by_metric = "metric" in rows.collect_schema()
    flags = rows.select("host", *(_is_past(rule, known, by_metric).alias(_flag(rule)) for rule in rules))
    return flags.filter(pl.any_horizontal(pl.exclude("host"))).group_by("host").agg(pl.all().any()).collect()


def _is_past(rule: Rule, known: set[str], by_metric: bool) -> pl.Expr:
    """An expression that needs more than the `known` columns rules out no reading."""

    def is_known(sql: str) -> bool:
        return bool(known) and set(pl.sql_expr(sql).meta.root_names()) <= known

    level = pl.when(pl.col("metric") == rule.metric).then("value") if by_metric else pl.col(rule.metric)
    past = level.is_not_null()
    if not rule.scale or is_known(rule.scale):
        past = level / number(rule.scale or "1") * rule.sign > rule.raise_level * rule.sign
    for test in filter(None, (rule.only, rule.when)):
        if is_known(test):
            past &= pl.sql_expr(test)
    return past.fill_null(False)


def _flag(rule: Rule) -> str:
    return f"past {rule.name}"
