"""Narrows rules to the machines on which they may find something.

Each cycle judges some hours again, and nearly all their readings are fine. A file never changes, so it is
searched for readings past a raise level only once.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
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
    scales = _scales(hosts, rules, site) if table.name == "host_minutes" else hosts
    if scales.width > 1:
        rows = rows.join(scales.lazy(), on="host")
    flags = rows.select("host", *(_is_past(rule, table, scales).alias(_flag(rule)) for rule in rules))
    suspects = flags.filter(pl.any_horizontal(pl.exclude("host"))).group_by("host").agg(pl.all().any())
    return _Found(hosts.height, suspects.collect())


def _scales(hosts: pl.DataFrame, rules: Sequence[Rule], site: Site) -> pl.DataFrame:
    """The scales that come from a machine's baselines alone. Any other makes each reading suspect."""
    known = hosts.join(baselines(hosts["host"], site), on="host", how="left")
    scales = [known["host"]]
    for rule in rules:
        if rule.scale and set(number(rule.scale).meta.root_names()) <= set(known.columns):
            # The rule itself says what is wrong with it.
            with suppress(pl.exceptions.PolarsError):
                scales.append(known.with_columns(number(rule.scale).alias(_scale(rule)))[_scale(rule)])
    return pl.DataFrame(scales)


def _is_past(rule: Rule, table: Table, scales: pl.DataFrame) -> pl.Expr:
    level = (
        pl.when(pl.col("metric") == rule.metric).then("value")
        if "metric" in table.columns
        else pl.col(rule.metric)
    )
    if rule.scale:
        if _scale(rule) not in scales.columns:
            return level.is_not_null()
        level /= pl.col(_scale(rule))
    return (level * rule.sign > rule.raise_level * rule.sign).fill_null(False)


def _flag(rule: Rule) -> str:
    return f"past {rule.name}"


def _scale(rule: Rule) -> str:
    return f"scale of {rule.name}"
