"""The groups of a comparison: their machines and times, without the incidents in them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, tzinfo
from itertools import combinations

import duckdb

from vdiscope.display import counted, some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, DAY, MINUTE, Period, union, without
from vdiscope.studies import changes, scope
from vdiscope.studies.scope import Group

# Groups that are no longer than this are tests, and not days of production.
_LONGEST_TEST = timedelta(hours=12)
# Trouble on so many days of a group is how its machine now runs, and may be the very thing that changed.
_USUAL_DAYS = 3


@dataclass(frozen=True)
class CompareOptions:
    before: Period | None = None
    after: Period | None = None
    groups: tuple[str, ...] = ()
    runs: tuple[str, ...] = ()
    pool: str | None = None
    host: str | None = None
    metrics: tuple[str, ...] = ()
    change: str | None = None
    with_incidents: bool = False


@dataclass(frozen=True)
class Sides:
    groups: list[Group]
    periods: list[Period | None]
    is_test: bool
    notes: list[str]


def choose(
    connection: duckdb.DuckDBPyConnection, period: Period, options: CompareOptions, zone: tzinfo
) -> Sides:
    several = options.runs or options.groups
    ways = (options.before or options.after, options.change, options.runs, options.groups)
    if sum(map(bool, ways)) != 1 or len(set(several)) == 1:
        raise VdiscopeError(
            "Give --before and --after, or --change, or two or more of --group, or two or more of --run."
        )
    notes = []
    if options.change:
        options, note = _around_change(connection, period, options, zone)
        notes.append(note)
    groups = _groups(connection, period, options, zone)
    periods = [group.period if group.spans else None for group in groups]
    is_test = bool(options.runs) or all(each and each.end - each.start <= _LONGEST_TEST for each in periods)
    # A test is meant to saturate its machines.
    if not is_test and options.with_incidents:
        notes.append("The times of incidents are included.")
    elif not is_test:
        groups, note = _without_incidents(connection, groups, zone)
        notes.append(note)
    return Sides(groups, periods, is_test, notes)


def _around_change(
    connection: duckdb.DuckDBPyConnection, period: Period, options: CompareOptions, zone: tzinfo
) -> tuple[CompareOptions, str]:
    known = changes.marks(connection, ALL_TIME)
    offered = [
        each
        for each in known
        if period.start <= each.time < period.end
        if not (options.pool and each.pool) or scope.in_pool(each.pool, options.pool)
    ]
    mark = changes.named(offered, options.change or "", zone)
    options = replace(options, pool=options.pool or mark.pool, host=options.host or mark.host)
    machines = _machines(connection, changes.reach(mark), options)
    hosts, pools = {each.span.host for each in machines}, {each.pool for each in machines}
    others = [each for each in known if each.host in {None, *hosts} and each.pool in {None, *pools}]
    before, after = changes.around(mark, others)
    note = f'The change is "{mark.text}", of {mark.time.astimezone(zone):%Y-%m-%d %H:%M %Z}.'
    if bounds := [f'"{each.text}"' for each in others if each.time in (before.start, after.end)]:
        note += f" The periods stop at the other changes, {' and '.join(bounds)}."
    return replace(options, before=before, after=after), note


def _machines(
    connection: duckdb.DuckDBPyConnection, period: Period, options: CompareOptions
) -> list[scope.Machine]:
    named = scope.hosts_named(connection, options.host or "*")
    return [
        machine
        for machine in scope.machines(connection, period)
        if options.pool is None or scope.in_pool(machine.pool, options.pool)
        if options.host is None or machine.span.host in named
    ]


def _groups(
    connection: duckdb.DuckDBPyConnection, period: Period, options: CompareOptions, zone: tzinfo
) -> list[Group]:
    def machines(within: Period) -> list[scope.Machine]:
        return [each for part in within.within([period]) for each in _machines(connection, part, options)]

    before, after = options.before, options.after
    if options.runs:
        return scope.runs(connection, list(dict.fromkeys(options.runs)), machines(period), zone)
    if options.groups:
        known = machines(period)
        groups = [_of_hosts(connection, text, known) for text in options.groups]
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


def _of_hosts(connection: duckdb.DuckDBPyConnection, text: str, known: Sequence[scope.Machine]) -> Group:
    """`text` is a pool or hosts, with `NAME=` before it to give it another name."""
    name, _, members = text.rpartition("=")
    pool = [machine.span for machine in known if scope.in_pool(machine.pool, members)]
    named = scope.hosts_named(connection, members)
    return Group(name or members, pool or [machine.span for machine in known if machine.span.host in named])


def _without_incidents(
    connection: duckdb.DuckDBPyConnection, groups: Sequence[Group], zone: tzinfo
) -> tuple[list[Group], str]:
    """Only saturation is left out. A deviation from the usual cost is what a comparison looks for."""
    calm, left_out, usual = [], [], set()
    for group in groups:
        troubled: dict[str, list[Period]] = defaultdict(list)
        incidents = set()
        extents = {span.host: span.period for span in group.spans}
        for (host, _), findings in _findings(connection, group).items():
            parts = extents[host].within(period for _, period in findings)
            if _is_usual(parts, extents[host], zone):
                usual.add(host)
            elif parts:
                troubled[host] += parts
                incidents |= {incident for incident, _ in findings}
        spans = [
            replace(span, period=part)
            for span in group.spans
            for part in without([span.period], union(troubled[span.host]))
        ]
        calm.append(replace(group, spans=spans))
        left_out += [f'{counted(len(incidents), "incident")} in "{group.name}"'] if incidents else []
    note = (
        f"The times of {' and '.join(left_out)} are left out; --with-incidents keeps them."
        if left_out
        else "The times of incidents would be left out, but there were none to leave out."
    )
    if usual:
        note += f" Trouble that lasts or keeps coming back stays in, on {some_of(sorted(usual))}."
    return calm, note


def _findings(
    connection: duckdb.DuckDBPyConnection, group: Group
) -> dict[tuple[str, str], list[tuple[str, Period]]]:
    """Each finding's incident and time, by machine and rule. A VM's touches its hypervisor, and the other way round."""
    found = connection.execute(
        """WITH f AS (FROM findings WHERE kind = 'saturation' AND coalesce(user_name, process) IS NULL
            AND started_at < $end AND last_seen_at >= $start),
        places AS (SELECT DISTINCT host AS machine, parent_host, pool FROM host_hours
            WHERE time > $start::TIMESTAMPTZ - INTERVAL 1 HOUR AND time < $end),
        touched AS (
            SELECT unnest([host, parent_host]) AS machine, * FROM f
            UNION SELECT machine, f.* FROM f JOIN places p ON p.parent_host = f.host
            UNION SELECT machine, f.* FROM f JOIN places p ON p.pool = f.pool WHERE f.host IS NULL)
        SELECT machine, rule, incident_id, started_at, last_seen_at FROM touched
        WHERE machine IN (SELECT unnest($hosts::VARCHAR[]))""",
        {**vars(group.period), "hosts": [span.host for span in group.spans]},
    ).fetchall()
    findings = defaultdict(list)
    for host, rule, incident, first, last in found:
        findings[host, rule].append((incident, Period(first, max(last, first + MINUTE)).aligned(MINUTE)))
    return findings


def _is_usual(parts: Sequence[Period], extent: Period, zone: tzinfo) -> bool:
    days = {
        time.astimezone(zone).date()
        for part in parts
        for piece in part.split(DAY)
        for time in vars(piece).values()
    }
    lasted = sum((part.end - part.start for part in parts), timedelta())
    return len(days) >= _USUAL_DAYS or 2 * lasted > extent.end - extent.start
