"""Before against after, or groups of hosts or runs against the first of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from itertools import combinations

import duckdb
import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.display import some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.studies import measures, scope
from vdiscope.studies.measures import Measure
from vdiscope.studies.results import Comparison, Observation
from vdiscope.studies.scope import Group
from vdiscope.studies.verdicts import Design, group_figures, judge

# Groups that are no longer than this are tests, and not days of production.
_LONGEST_TEST = timedelta(hours=12)


@dataclass(frozen=True)
class CompareOptions:
    before: Period | None = None
    after: Period | None = None
    groups: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    pool: str | None = None
    host: str | None = None
    metrics: tuple[str, ...] = ()


def compare(
    connection: duckdb.DuckDBPyConnection, site: Site, period: Period, options: CompareOptions
) -> Comparison:
    groups = _groups(connection, period, options)
    is_test = bool(options.runs) or all(g.period.end - g.period.start <= _LONGEST_TEST for g in groups)
    units = ["repetition"] if is_test else ["day"]
    design = Design([*units, "host"] if options.groups else units, is_test)
    found = [
        *measures.figures(connection, site, groups, options.metrics, is_test=is_test),
        *measures.timings(connection, groups),
        *measures.benchmarks(connection, groups),
    ]
    found = [measure for measure in found if group_figures(measure)]
    chosen = _chosen(found, options.metrics)
    names = [group.name for group in groups]
    rows, observations = [], []
    for measure in chosen:
        own_rows, own_observations = _against_first(measure, names, design)
        rows += own_rows
        observations += own_observations
    if not rows:
        raise VdiscopeError(_nothing_in_common(names, chosen))
    return Comparison(names, rows, _table(names, found, chosen), observations)


def _groups(connection: duckdb.DuckDBPyConnection, period: Period, options: CompareOptions) -> list[Group]:
    def machines(within: Period) -> list[scope.Machine]:
        return [
            machine
            for part in within.within([period])
            for machine in scope.machines(connection, part)
            if options.pool is None or scope.in_pool(machine.pool, options.pool)
            if options.host is None or scope.is_named(machine.span.host, options.host)
        ]

    before, after = options.before, options.after
    several = options.runs or options.groups
    if sum(map(bool, (before or after, options.runs, options.groups))) != 1 or len(set(several)) == 1:
        raise VdiscopeError("Give --before and --after, or two or more of --group, or two or more of --run.")
    if options.runs:
        return scope.runs(connection, list(dict.fromkeys(options.runs)), machines(period))
    if options.groups:
        known = machines(period)
        groups = [_of_hosts(text, known) for text in options.groups]
        for first, second in combinations(groups, 2):
            if both := sorted({span.host for span in first.spans} & {span.host for span in second.spans}):
                raise VdiscopeError(f'The groups "{first.name}" and "{second.name}" share {some_of(both)}.')
    elif not before or not after:
        raise VdiscopeError("--before and --after go together.")
    elif before.overlaps(after):
        raise VdiscopeError(
            "--before and --after overlap. A period ends just before the time after its slash."
        )
    else:
        periods = {"before": before, "after": after}
        groups = [Group(name, [each.span for each in machines(own)]) for name, own in periods.items()]
    for group in groups:
        if not group.spans:
            raise VdiscopeError(
                f'"{group.name}" has no data. Check its times, hosts and pool against the `host_hours` view.'
            )
    return groups


def _of_hosts(text: str, known: Sequence[scope.Machine]) -> Group:
    """`text` is a pool or hosts, with `NAME=` before it to give it another name."""
    name, _, members = text.rpartition("=")
    pool = [machine.span for machine in known if scope.in_pool(machine.pool, members)]
    return Group(name or members, pool or [m.span for m in known if scope.is_named(m.span.host, members)])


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
) -> tuple[list[Record], list[Observation]]:
    sides = group_figures(measure)
    rows = []
    shown: dict[str, dict[str, float]] = {}
    for side in sorted(sides.keys() - {0}) if 0 in sides else []:
        pair = measure.rows.filter(pl.col("side").is_in([0, side]))
        row, (first, other) = judge(replace(measure, rows=pair.with_columns(pl.col("side").sign())), design)
        rows.append({"metric": measure.metric, "name": measure.name, "group": names[side], **row})
        shown |= {names[0]: first, names[side]: other}
    # Each group is matched with the first on its own, so it is their ratios that compare.
    scores = [row["after"] / row["before"] if row["before"] else row["after"] for row in rows]
    first_score = float(any(row["before"] for row in rows))
    for row, score in zip(rows, scores, strict=True):
        row["rank"] = _rank(score, [first_score, *scores], measure.higher_is_better)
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
