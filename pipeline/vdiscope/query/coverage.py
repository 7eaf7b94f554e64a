"""Which rules could not be evaluated, on which machines, and why. No data is never taken as healthy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import duckdb
import polars as pl

from vdiscope.definitions.rules import Rule
from vdiscope.definitions.site import Site
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import MINUTE, Period
from vdiscope.query.records import Record, records
from vdiscope.store.table import sql_text

# Other figures are blank while a machine is idle. Where these are, counters have stopped.
_NEVER_BLANK = ("cpu_pct", "mem_available_gb")
# The table that says whether a rule on each of these had anything to read.
_VIEW_OF = {
    "user_minutes": "user_minutes",
    "process_minutes": "process_minutes",
    "leaks": "process_minutes",
    "host_hours": "host_hours",
}

# Counting different times exactly is many times slower, and a rule needs only a few. No usual step is a multiple of 61.
_MINUTE_BIT = "1::BIGINT << (abs(epoch_ms(time)) // 60000 % 61)"


@dataclass(frozen=True)
class Coverage:
    host: str
    rule: Rule
    # None if the rule was evaluated.
    why_not: str | None


def coverage(
    connection: duckdb.DuckDBPyConnection, site: Site, period: Period, hosts: Sequence[str] | None = None
) -> list[Coverage]:
    """Each rule that was evaluated on a machine, or that its role or baseline would lead one to expect."""
    rules = [rule for rule in site.rules.values() if rule.table in ("host_minutes", "instance_minutes")]
    metrics = {rule.metric for rule in rules} | {"iops", *_NEVER_BLANK}
    chosen = period.sql() + (f" AND host IN ({', '.join(map(sql_text, hosts))})" if hosts else "")
    # Most estates lack most figures, and each costs several aggregates.
    counted = ", ".join(f'count("{name}") AS "{name}"' for name in metrics)
    [held] = records(connection, f"SELECT {counted} FROM stored.host_minutes WHERE {chosen}")
    hourly = "".join(
        f''', count("{name}") AS "{name} count", min(if("{name}" IS NULL, NULL, time)) AS "{name} first",
            max(if("{name}" IS NULL, NULL, time)) AS "{name} last"'''
        for name in metrics
        if held[name]
    )
    overall = ", ".join(
        f'''[sum("{name} count")::BIGINT, max("{name} count"),
            date_diff('minute', min("{name} first"), max("{name} last")) + 1, count("{name} first")] AS "{name}"'''
        if held[name]
        else f'[0, 0, NULL, 0] AS "{name}"'
        for name in metrics
    )
    machines = records(
        connection,
        f"""SELECT host, arg_max(role, hour) AS role, max(parent_host) AS parent_host, count(*) AS hours,
                   NOT bool_or(live) AND max(last) - min(first) < INTERVAL 1 HOUR AS short_capture, {overall}
            FROM (SELECT host, epoch_ms(time) // 3600000 AS hour, arg_max(role, time) AS role,
                         max(parent_host) AS parent_host,
                         bool_or(live_agent OR live_vsphere OR broker_only IS true) AS live,
                         min(time) AS first, max(time) AS last{hourly}
                  FROM stored.host_minutes WHERE {chosen} GROUP BY 1, 2)
            GROUP BY host""",
    )
    by_name = {machine["host"]: machine for machine in machines}
    timed = _timed(connection, site, chosen)
    for host, counts in _counted(connection, site, chosen).items():
        timed[host] |= counts
    return [
        each
        for host in sorted(by_name.keys() | timed.keys())
        for each in _of_host(host, by_name.get(host), timed.get(host, {}), site)
    ]


def _timed(connection: duckdb.DuckDBPyConnection, site: Site, chosen: str) -> dict[str, dict[str, int]]:
    """For each machine and timing rule, the most readings that it had of one name."""
    timings = connection.sql(
        f"SELECT *, (NOT ok)::DOUBLE AS failed, name AS instance FROM timings WHERE {chosen}"
    ).pl()
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for rule in site.rules.values():
        if rule.timing_kind and timings.height:
            only = pl.sql_expr(rule.only or "true")
            rows = timings.filter(pl.col("kind") == rule.timing_kind).drop_nulls(rule.metric)
            rows = rows.filter(only) if set(only.meta.root_names()) <= set(rows.columns) else rows
            for host, most in (
                rows.group_by("host", "name").len().group_by("host").agg(pl.max("len")).iter_rows()
            ):
                counts[host][rule.name] = most
    return counts


def _counted(connection: duckdb.DuckDBPyConnection, site: Site, chosen: str) -> dict[str, dict[str, int]]:
    """For each machine and rule on sessions, processes or hours, the times at which it had a reading, up to 61."""
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for table, view in _VIEW_OF.items():
        if rules := [rule for rule in site.rules.values() if rule.table == table]:
            columns = (
                f'coalesce(bit_count(bit_or({_MINUTE_BIT}) FILTER ("{metric}" IS NOT NULL)), 0)'
                for metric in (rule.metric.removesuffix("_growth") for rule in rules)
            )
            sql = f"SELECT host, {', '.join(columns)} FROM stored.{view} WHERE {chosen} GROUP BY host"
            for host, *found in connection.execute(sql).fetchall():
                counts[host] |= {rule.name: count for rule, count in zip(rules, found, strict=True)}
    return counts


def _of_host(host: str, machine: Record | None, timed: Mapping[str, int], site: Site) -> Iterator[Coverage]:
    """`machine` is None for one that has only timings."""
    role = machine["role"] if machine else None
    known = {
        f"baseline_{name}" for each in site.baselines_of(host) for name in (*each.figures, *each.conditions)
    }
    for rule in site.rules.values():
        wanted = rule.baseline_inputs()
        if not wanted <= known or rule.table in (
            "site_baselines",
            "contacts",
            "connections",
            "broker_machines",
        ):
            continue
        if role in rule.not_on:
            # Ready is judged on the VMs, and a hypervisor's log may lack them.
            if machine and rule.metric == "cpu_ready_pct" and not machine[rule.metric][0]:
                yield Coverage(host, rule, _why_not(rule, machine, site))
            continue
        if rule.timing_kind:
            why_not = _too_few(rule, timed.get(rule.name, 0))
        elif rule.table in _VIEW_OF:
            enough = timed.get(rule.name, 0) >= rule.readings
            why_not = (
                None
                if enough
                else f"needs {rule.readings} or more readings of {rule.metric} in {_VIEW_OF[rule.table]}"
            )
        elif machine:
            why_not = _why_not(rule, machine, site)
        else:
            continue
        if why_not is None or wanted or rule.expected(role):
            yield Coverage(host, rule, why_not)


def _too_few(rule: Rule, count: int) -> str | None:
    # The rest of a pool's readings come from its other machines.
    if count >= (1 if rule.by_pool else rule.readings):
        return None
    return f"needs {f'{rule.readings} or more ' if count else ''}{rule.timing_kind} timings"


def _why_not(rule: Rule, machine: Record, site: Site) -> str | None:
    readings, most_in_an_hour, span, hours = machine[rule.metric]
    if not readings:
        metric = site.catalog.figures.get(rule.metric)
        if rule.metric == "disk_latency_ms" and machine["iops"][0]:
            return f"needs some disk I/O, with {metric and metric.needs}"
        if machine["parent_host"] and not machine["role"] and rule.not_on == ["esxi"]:
            return "needs counters from inside the VM"
        return f"needs {(metric and metric.needs) or rule.metric}"
    # A short capture is judged on what it has. Live data is not, since more is to come.
    if (span < rule.minutes or readings < rule.readings) and not machine["short_capture"]:
        return f"needs {rule.minutes} minutes of data"
    half = machine["hours"] / 2
    if hours < half and any(0 < machine[name][-1] < half for name in _NEVER_BLANK):
        return "needs its counters in at least half of the machine's hours"
    gap = MAX_GAP / MINUTE
    if most_in_an_hour < 60 / gap and span - 1 > (readings - 1) * gap:
        return f"needs a sample at least every {gap:.0f} minutes"
    return None
