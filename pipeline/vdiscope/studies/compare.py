"""Before against after, or groups of hosts or runs against the first of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import duckdb
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.display import counted, some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.studies import measures
from vdiscope.studies.groups import CompareOptions, choose
from vdiscope.studies.measures import Measure
from vdiscope.studies.results import Comparison, Difference, Observation
from vdiscope.studies.verdicts import Design, evaluate, group_figures

_MOST_PLATEAUS = 8


def compare(
    connection: duckdb.DuckDBPyConnection, site: Site, period: Period, options: CompareOptions
) -> Comparison:
    zone = site.config.zone
    sides = choose(connection, period, options, zone)
    groups, names = sides.groups, [group.name for group in sides.groups]
    units = ["repetition"] if sides.is_test else ["day"]
    design = Design([*units, "host"] if options.groups else units, sides.is_test)
    figures, plateaus = measures.figures(connection, site, groups, options.metrics, is_test=sides.is_test)
    found = [*figures, *measures.timings(connection, groups, zone), *measures.benchmarks(connection, groups)]
    found = [measure for measure in found if group_figures(measure)]
    chosen = _chosen(found, options.metrics)
    differences, observations = [], []
    for measure in chosen:
        own_differences, own_observations = _against_first(measure, names, design)
        differences += own_differences
        observations += own_observations
    if not differences:
        raise VdiscopeError(_nothing_in_common(names, chosen))
    notes = [f"{names[side]}: {each.sentence(zone)}" for side, each in plateaus if each.kind != "all"]
    if len(notes) > _MOST_PLATEAUS:
        notes[_MOST_PLATEAUS:] = [f"So it is with {counted(len(notes) - _MOST_PLATEAUS, 'other plateau')}."]
    table = _table(names, found, chosen)
    return Comparison(names, differences, table, observations, sides.periods, zone, [*sides.notes, *notes])


def _chosen(found: list[Measure], patterns: Sequence[str]) -> list[Measure]:
    chosen = {
        (measure.metric, measure.name): measure
        for pattern in patterns or ["*"]
        for measure in found
        if fnmatchcase(measure.metric, pattern)
    }
    for pattern in patterns:
        if not any(fnmatchcase(metric, pattern) for metric, _ in chosen):
            names = some_of(list(dict.fromkeys(measure.metric for measure in found)), 12) or "none"
            raise VdiscopeError(f'These groups have no "{pattern}". Their metrics are: {names}.')
    return list(chosen.values())


def _against_first(
    measure: Measure, names: Sequence[str], design: Design
) -> tuple[list[Difference], list[Observation]]:
    sides = group_figures(measure)
    rows = []
    shown: dict[str, dict[str, float]] = {}
    for side in sorted(sides.keys() - {0}) if 0 in sides else []:
        pair = measure.rows.filter(pl.col("side").is_in([0, side])).with_columns(pl.col("side").sign())
        row, (first, other) = evaluate(replace(measure, rows=pair), names[side], design)
        rows.append(row)
        shown |= {names[0]: first, names[side]: other}
    # Each group is matched with the first on its own, so it is their ratios that compare.
    scores = [row.after / row.before if row.before else row.after for row in rows]
    among = [float(any(row.before for row in rows)), *scores]
    rows = [
        replace(row, rank=_rank(score, among, measure.higher_is_better))
        for row, score in zip(rows, scores, strict=True)
    ]
    observations = [
        Observation(measure.metric, measure.name, group, label, value)
        for group, values in shown.items()
        for label, value in values.items()
    ]
    return rows, observations


def _rank(value: float, among: Sequence[float], higher_is_better: bool | None) -> int | None:
    if higher_is_better is None:
        return None
    return 1 + sum(other > value if higher_is_better else other < value for other in among)


def _table(names: Sequence[str], found: Sequence[Measure], chosen: Sequence[Measure]) -> list[Record]:
    """Each group's figures as measured, with no matching, as a reference architecture prints them."""
    columns: dict[str, dict[int, float]] = {}
    for measure in found:
        if measure.source == "per_user" and "users" not in columns:
            columns["users"] = group_figures(measure, "users")
        if measure.metric == "cpu_pct_per_user":
            columns["cpu_pct"] = group_figures(measure, "total")
    repeats = Counter(measure.metric for measure in chosen)
    for measure in chosen:
        title = measure.metric if repeats[measure.metric] == 1 else f"{measure.metric} ({measure.name})"
        columns[title] = group_figures(measure)
    columns.pop("cpu_pct_per_user", None)
    table: list[Record] = [
        {"group": name} | {title: values.get(side) for title, values in columns.items()}
        for side, name in enumerate(names)
    ]
    if lead := next((measure for measure in chosen if measure.source == "benchmark"), None):
        results = group_figures(lead)
        for side, row in enumerate(table):
            ranked = side in results
            row["rank"] = _rank(results[side], [*results.values()], lead.higher_is_better) if ranked else None
        table.sort(key=lambda row: row["rank"] or len(table) + 1)
    return table


def _nothing_in_common(names: Sequence[str], found: Sequence[Measure]) -> str:
    lines = ["The groups have no metric in common."]
    for side, name in enumerate(names):
        own = [f"{m.metric} ({m.name})" if m.name else m.metric for m in found if side in group_figures(m)]
        nothing = (
            "nothing that compares. It needs timings, benchmarks or counters, from the same layer as the "
            "others (hypervisors or guests), and a host or times of its own"
        )
        lines.append(f'"{name}" has {some_of(own) or nothing}.')
    return "\n".join(lines)
