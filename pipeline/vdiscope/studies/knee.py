"""The load at which a response leaves its baseline or passes a limit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import duckdb
import numpy as np
import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.definitions.site import Site
from vdiscope.display import counted, number_text, some_of
from vdiscope.engine.tables import Tables
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MINUTE, Period, union
from vdiscope.query.records import records
from vdiscope.studies import curve, moments, scope
from vdiscope.studies.results import Knee, LoadCurve, Turning
from vdiscope.studies.scope import Group

# The load test of Web Interface in "Optimizing Citrix Web Interface 5.4" (2014) chose 150 for a knee of 220.
_SAFE_SHARE = 0.7
_MOST_POINTS = 2000
# A queue in the web tier or a broker is the limit only if none of these explains it.
_HARDWARE = ("cpu", "memory", "storage", "network", "gpu")
# Multiples of the knee. Far enough past it everything runs out, so the nearest loads are asked first.
_REACHES = (1.15, 1.3, 1.6, math.inf)
_SERIES = ("run", "host", "metric", "name")

# Up to so many minutes on a host are a ramp, and are read sample by sample.
_LONGEST_RAMP = 480
_PAUSE = 15 * MINUTE

# `timings` does not have the concurrency that a probe sends with each of them.
_TIMINGS = """(
    SELECT t.*, concurrency FROM timings t
    LEFT JOIN (
        SELECT time, machine_names.host, tags ->> 'kind' AS kind, tags ->> 'name' AS name, max(value) AS concurrency
        FROM samples JOIN machine_names ON machine_names.name = name_seen(samples.host, tags)
        WHERE measurement = 'vdi_timing' AND counter = 'concurrency' AND {period}
        GROUP BY 1, 2, 3, 4
    ) c ON c.time = t.time AND c.host = t.host AND c.kind = t.kind AND c.name IS NOT DISTINCT FROM t.name)"""


@dataclass(frozen=True)
class KneeOptions:
    host: str
    load: str
    response: str
    limit: float | None = None
    name: str | None = None
    run: str | None = None


def knee(
    connection: duckdb.DuckDBPyConnection, tables: Tables, site: Site, period: Period, options: KneeOptions
) -> Knee:
    if options.load not in site.catalog.figures:
        raise VdiscopeError(f'--load is users or connections, or another metric, and not "{options.load}".')
    if options.limit is not None and not math.isfinite(options.limit):
        raise VdiscopeError("--limit is a number.")
    known = scope.machines(connection, period)
    named = scope.hosts_named(connection, options.host)
    chosen = [machine for machine in known if machine.span.host in named]
    if not chosen:
        names = some_of([machine.span.host for machine in known], 8) or "none"
        raise VdiscopeError(
            f'No host called "{options.host}" has data in this period. Hosts that have: {names}.'
        )
    whole = Group("", [machine.span for machine in chosen])
    readings = _readings(connection, tables, site, whole, options)
    runs = [options.run] if options.run else scope.run_names(connection)
    readings = _with_runs(readings, scope.runs(connection, runs, chosen, site.config.zone))
    if options.run:
        readings = readings.drop_nulls("run")
    if readings.is_empty():
        load = site.catalog.figures[options.load]
        raise VdiscopeError(
            f"{options.host} has no {options.response} together with {options.load} above 0 in this period. "
            f"The response is a column of `host_minutes`, or a kind of timing and `_ms`, such as broker_ms. "
            f"The load needs {load.needs or 'its counter, or a ramp of `vdiscope probe`'}."
        )
    result = Knee([], [], site.config.zone)
    for _, own in readings.sort(*_SERIES, "time").group_by(_SERIES, maintain_order=True):
        row, drawn = _evaluated(connection, site, own, options)
        result.turnings.append(row)
        result.curves.append(drawn)
    return result


def _readings(
    connection: duckdb.DuckDBPyConnection, tables: Tables, site: Site, hosts: Group, options: KneeOptions
) -> pl.DataFrame:
    """`response` is NULL for a timing that failed."""
    is_figure = options.response in site.catalog.figures
    names = [options.load, options.response] if is_figure else [options.load]
    figures = _figures(connection, tables, site, hosts, names)
    if is_figure:
        rows = figures.select("host", "time", "load", response=options.response).drop_nulls()
        return rows.filter(pl.col("load") > 0).with_columns(
            metric=pl.lit(options.response), name=pl.lit(None, pl.String)
        )
    rows = scope.read(
        connection,
        [hosts],
        _TIMINGS.format(period=hosts.period.sql()),
        f"""SELECT host, time, kind || '_ms' AS plain, {scope.TIMING_METRIC} || '_ms' AS metric, name,
            concurrency, CASE WHEN ok IS NOT false THEN ms END AS response
        FROM scoped WHERE ms IS NOT NULL OR NOT ok""",
    ).filter((pl.col("plain") == options.response) | (pl.col("metric") == options.response))
    if options.name:
        rows = rows.filter(pl.col("name").str.to_lowercase() == options.name.lower())
    loads = figures.select("host", "time", "load").drop_nulls().sort("time")
    rows = rows.sort("time").join_asof(
        loads, on="time", by="host", strategy="nearest", tolerance=MINUTE, check_sortedness=False
    )
    # A probe that only keeps watch has one concurrency, and says nothing of the load.
    ramped = pl.col("concurrency").drop_nulls().n_unique().over("host", "metric", "name") > 1
    load = pl.when(ramped & (options.load == "connections")).then("concurrency").otherwise("load")
    return rows.with_columns(load=load).filter(pl.col("load") > 0)


def _figures(
    connection: duckdb.DuckDBPyConnection, tables: Tables, site: Site, hosts: Group, names: Sequence[str]
) -> pl.DataFrame:
    """host, time and `names`, with the first of them also as `load`. A minute's time is its middle."""
    columns = ", ".join(f'"{name}"' for name in dict.fromkeys(names))
    minutes = scope.read(connection, [hosts], "host_minutes", f"SELECT host, time, {columns} FROM scoped")
    minutes = minutes.with_columns(pl.col("time").dt.convert_time_zone("UTC"), load=names[0])
    times = minutes.filter(pl.col(names[-1]).is_not_null())["time"].unique()
    if not 0 < len(times) <= _LONGEST_RAMP:
        return minutes.with_columns(pl.col("time") + MINUTE / 2)
    parts = []
    for joined in union(Period(time, time + MINUTE + _PAUSE) for time in times):
        ramp = Period(joined.start, joined.end - _PAUSE)
        own = minutes.filter(pl.col("time").is_between(ramp.start, ramp.end, "left"))
        samples = moments.by_sample(tables, site, ramp, set(own["host"]), names)
        if samples is None:
            parts.append(own.with_columns(pl.col("time") + MINUTE / 2))
        else:
            # Sessions may be counted less often than the response is measured.
            between = pl.col(names[0]).interpolate_by("time").over("host")
            parts.append(samples.sort("time").with_columns(load=between))
    return pl.concat(parts, how="diagonal_relaxed")


def _with_runs(readings: pl.DataFrame, runs: Sequence[Group]) -> pl.DataFrame:
    """Runs on one host test different set-ups, so each gets its own curve, and a shared minute goes to none."""
    claims = [
        pl.when(pl.col("time").is_between(span.period.start, span.period.end, "left"), host=span.host).then(
            pl.lit(run.name)
        )
        for run in runs
        for span in run.spans
    ]
    names = pl.concat_list(*claims, pl.lit(None, pl.String)).list.drop_nulls()
    return readings.with_columns(run=names.list.first(), claims=names.list.len()).filter(pl.col("claims") < 2)


def _evaluated(
    connection: duckdb.DuckDBPyConnection, site: Site, readings: pl.DataFrame, options: KneeOptions
) -> tuple[Turning, LoadCurve]:
    first = readings.row(0, named=True)
    loads, timed = readings["load"].to_numpy(), readings.drop_nulls("response")
    labels = first["host"], first["run"], options.load, first["metric"], first["name"]
    row = Turning(*labels, None, None, None, None, options.limit, float(loads.max()), None, None, None)
    rule = _rule_of(site, options.response)
    if rule and rule.sign < 0:
        raise VdiscopeError(f"{options.response} falls as things get worse. Choose a response that rises.")
    steps, medians = len(np.unique(loads.round())), []
    if timed.height < curve.LEAST_READINGS or steps < curve.LEAST_LOADS:
        notes = [
            f"Needs at least {curve.LEAST_READINGS} good readings at {curve.LEAST_LOADS} different loads, "
            f"and has {timed.height} at {steps}. Ramp for longer, or take a longer period."
        ]
    else:
        # A failure is worse than any time, however quickly it came.
        worst = 10 * max(float(timed["response"].to_numpy().max()), options.limit or 0)
        shape = curve.curve_of(loads, readings["response"].fill_null(worst).to_numpy())
        if options.limit is None:
            turn = curve.off_baseline(shape, rule.raise_level if rule else None)
        else:
            turn = curve.past_limit(shape, options.limit)
        medians = [
            (float(x), float(y)) for x, y in zip(shape.loads, shape.rising, strict=True) if y <= worst / 10
        ]
        criterion = turn.criterion if turn.reached is not False else f"not reached: never {turn.criterion}"
        row = replace(
            row,
            reached=turn.reached,
            knee=turn.knee,
            baseline=shape.baseline,
            limit=turn.level,
            criterion=criterion,
        )
        if turn.knee is not None:
            safe = min(max(math.floor(_SAFE_SHARE * turn.knee), 1), turn.knee)
            row = replace(row, safe=safe, limiting_resource=_limiting(connection, site, readings, turn.knee))
        notes = list(_notes(row, shape, readings.height - timed.height))
    metric = site.catalog.figures.get(options.response)
    points = timed.select("load", "response").gather_every(1 + timed.height // _MOST_POINTS).rows()
    drawn = LoadCurve(
        metric.unit if metric else "ms", points, medians, Period(first["time"], readings["time"][-1])
    )
    return replace(row, note=" ".join(notes) or None), drawn


def _notes(row: Turning, shape: curve.Curve, failures: int) -> Iterator[str]:
    highest = f"{number_text(row.highest_load)} {row.load}"
    if row.reached is None:
        yield f"It may be turning near {highest}. Needs more readings at that load or above."
    elif not row.reached:
        yield f"Not reached up to {highest}, which is a lower bound and not the maximum."
    elif row.knee is None:
        yield f"Already past it at the lowest load, {number_text(shape.loads[0])}. Needs readings below that."
    else:
        under, over = shape.loads[shape.loads <= row.knee], shape.loads[shape.loads > row.knee]
        if len(under) and len(over) and over[0] - under[-1] > max(0.1 * row.knee, 1):
            yield f"It lies between the steps at {number_text(under[-1])} and {number_text(over[0])}."
        if not row.limiting_resource:
            yield "No counter of this host or its hypervisor shows which resource ran out."
    if failures:
        yield f"{counted(failures, 'failure')} counted as too slow."


def _rule_of(site: Site, response: str) -> Rule | None:
    """None also where several rules share the response, as those for cold and warm launches do."""
    rules = [
        rule
        for rule in site.rules.values()
        if response == (f"{rule.timing_kind}_{rule.metric}" if rule.timing_kind else rule.metric)
        if rule.kind == "saturation"
        and not rule.scale
        and rule.table in ("host_minutes", "instance_minutes", "timings")
    ]
    return rules[0] if len(rules) == 1 else None


def _limiting(
    connection: duckdb.DuckDBPyConnection, site: Site, readings: pl.DataFrame, at: int
) -> str | None:
    """The resource whose warning level is passed first above the knee, and was not at a light load."""
    rules = [
        rule
        for rule in site.rules.values()
        if rule.table in ("host_minutes", "instance_minutes")
        if rule.kind == "saturation" and rule.metric in site.catalog.figures and not rule.scale
    ]
    minutes = readings.group_by(pl.col("time").dt.truncate("1m")).agg(pl.col("load").median())
    load, host = pl.col("load"), readings["host"][0]
    light, *heavy = (
        _passed(connection, host, minutes.filter(when)["time"].to_list(), rules)
        for when in (load < at / 2, *(load.is_between(at, at * reach) for reach in _REACHES))
    )
    passed = [[rule.resource for rule in each if rule not in light] for each in heavy]
    causes = [name for resources in passed for name in _HARDWARE if name in resources]
    symptoms = {rule.resource for rule in rules if rule.felt} - {"web", "broker"}
    return next(iter(causes + [name for name in passed[-1] if name not in symptoms]), None)


def _passed(
    connection: duckdb.DuckDBPyConnection, host: str, minutes: list[datetime], rules: Sequence[Rule]
) -> list[Rule]:
    """The rules whose level the host or its hypervisor passes in most of `minutes`."""
    if not minutes:
        return []
    medians = ", ".join(f'median("{name}") AS "{name}"' for name in {rule.metric for rule in rules})
    machines = records(
        connection,
        f"""WITH chosen AS (
            FROM host_minutes WHERE {Period(min(minutes), max(minutes) + MINUTE).sql()}
                AND time IN (SELECT unnest($minutes)))
        SELECT max(role) AS role, {medians} FROM chosen
        WHERE host = $host OR (host, time) IN (SELECT (parent_host, time) FROM chosen WHERE host = $host)
        GROUP BY host""",
        {"host": host, "minutes": minutes},
    )
    return [
        rule
        for rule in rules
        for machine in machines
        if machine["role"] not in rule.not_on and machine[rule.metric] is not None
        if (machine[rule.metric] - rule.raise_level) * rule.sign >= 0
    ]
