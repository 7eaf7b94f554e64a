"""Which machines and times a study reads."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta, tzinfo
from fnmatch import fnmatchcase
from itertools import combinations

import duckdb
import polars as pl

from vdiscope.definitions.names import full_name, short_name
from vdiscope.display import some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import MICROSECOND, MINUTE, Period, union
from vdiscope.query.records import records

# Files of one run that lie closer than this are one repetition: a rotated log, or a second collector.
_PAUSE = timedelta(minutes=2)

# The name of a timing as a metric. Cold and warm are two metrics, so nothing can pool them.
TIMING_METRIC = "kind || CASE cold WHEN true THEN '_cold' WHEN false THEN '_warm' ELSE '' END"


@dataclass(frozen=True)
class Span:
    host: str
    period: Period
    # Spans with one number were measured together.
    repetition: int = 0


@dataclass(frozen=True)
class Machine:
    span: Span
    pool: str | None


@dataclass(frozen=True)
class Group:
    name: str
    spans: list[Span]
    # The imports of a named run.
    origins: tuple[str, ...] = ()

    @property
    def period(self) -> Period:
        return Period(min(s.period.start for s in self.spans), max(s.period.end for s in self.spans))


def machines(connection: duckdb.DuckDBPyConnection, period: Period) -> list[Machine]:
    """Each machine that has figures, timings or benchmarks in `period`, from the first of them to the last."""
    found = records(
        connection,
        f"""SELECT host, arg_max(pool, time) AS pool, min(time) AS first, max(time) AS last
        FROM (SELECT host, pool, time FROM host_minutes UNION ALL SELECT host, pool, time FROM timings
              UNION ALL SELECT host, NULL, time FROM benchmarks)
        WHERE {period.sql()} GROUP BY host ORDER BY host""",
    )
    return [
        Machine(Span(row["host"], Period(row["first"], row["last"] + MICROSECOND)), row["pool"])
        for row in found
    ]


def hosts_named(connection: duckdb.DuckDBPyConnection, patterns: str) -> set[str]:
    """`patterns` are names or globs with commas between them, in any case, with or without a domain."""
    known = connection.sql("SELECT DISTINCT host, name FROM machine_names").fetchall()
    hosts: set[str] = set()
    for pattern in map(full_name, patterns.split(",")):
        hosts |= (
            {host for host, _ in known if fnmatchcase(host, pattern)}
            or {host for host, name in known if fnmatchcase(name, pattern)}
            # The machine may never have been seen with its domain.
            or {host for host, name in known if name == host and fnmatchcase(name, short_name(pattern))}
        )
    return hosts


def in_pool(pool: str | None, wanted: str) -> bool:
    return pool is not None and pool.casefold() == wanted.strip().casefold()


def pool_named(connection: duckdb.DuckDBPyConnection, name: str) -> str:
    pools = _names(connection, "SELECT pool FROM machines")
    return _one("pool", name, [pool for pool in pools if in_pool(pool, name)], pools)


def host_named(connection: duckdb.DuckDBPyConnection, name: str) -> str:
    hosts = _names(connection, "SELECT host FROM machines")
    return _one("machine", name, sorted(hosts_named(connection, name)), hosts)


def _names(connection: duckdb.DuckDBPyConnection, sql: str) -> list[str]:
    return [name for (name,) in connection.sql(sql).distinct().order("1").fetchall() if name]


def _one(noun: str, name: str, found: list[str], known: list[str]) -> str:
    if len(found) > 1:
        raise VdiscopeError(f'"{name}" is more than one {noun}: {some_of(found, 8)}.')
    if not found:
        raise VdiscopeError(f'No {noun} is called "{name}". The {noun}s are: {some_of(known, 8) or "none"}.')
    return found[0]


def run_names(connection: duckdb.DuckDBPyConnection) -> list[str]:
    found = records(connection, "SELECT run FROM imports WHERE run <> '' GROUP BY 1 ORDER BY min(first_time)")
    return [row["run"] for row in found]


def runs(
    connection: duckdb.DuckDBPyConnection, names: Sequence[str], known: Iterable[Machine], zone: tzinfo
) -> list[Group]:
    """The runs of these names, on the `known` machines. A run is the hosts and times of its files."""
    stored = run_names(connection)
    for name in names:
        if name not in stored:
            there = f"The runs are {some_of(stored, 12)}." if stored else "Name one with `import --run NAME`."
            raise VdiscopeError(f'No run is called "{name}". {there}')
    extents = {machine.span.host: machine.span.period for machine in known}
    groups = [_run(connection, name, extents) for name in names]
    for first, second in combinations(groups, 2):
        _require_apart(first, second, zone)
    return groups


def _run(connection: duckdb.DuckDBPyConnection, name: str, extents: dict[str, Period]) -> Group:
    files = records(connection, "FROM imports WHERE run = $name", {"name": name})
    periods = {file["origin"]: Period(file["first_time"], file["last_time"] + MICROSECOND) for file in files}
    measured = records(
        connection,
        """SELECT DISTINCT origin, machine_names.host FROM (
            SELECT DISTINCT origin, host, tags FROM samples
            WHERE origin IN $origins AND time >= $start AND time < $end AND measurement <> 'vdi_benchmark'
        ) seen JOIN machine_names ON name = name_seen(seen.host, tags)""",
        {
            "origins": list(periods),
            "start": min(period.start for period in periods.values()),
            "end": max(period.end for period in periods.values()),
        },
    )
    repetitions = union(periods[row["origin"]].widened(timedelta(), _PAUSE) for row in measured)
    by_host = defaultdict(list)
    for row in measured:
        if row["host"] in extents:
            by_host[row["host"]].append(periods[row["origin"]].aligned(MINUTE))
    spans = [
        Span(host, part, next(n for n, each in enumerate(repetitions, 1) if each.overlaps(whole)))
        for host, own in by_host.items()
        for whole in union(own)
        for part in whole.within([extents[host]])
    ]
    return Group(name, spans, tuple(periods))


def _require_apart(first: Group, second: Group, zone: tzinfo) -> None:
    for span in first.spans:
        for shared in span.period.within(other.period for other in second.spans if other.host == span.host):
            if shared.end - shared.start > MINUTE:
                raise VdiscopeError(
                    f'The runs "{first.name}" and "{second.name}" both have {span.host} at '
                    f"{shared.start.astimezone(zone):%Y-%m-%d %H:%M %Z}, so their figures are mixed. "
                    "Import one again with another --host, or with the right --timezone."
                )


def read(
    connection: duckdb.DuckDBPyConnection, groups: Sequence[Group], source: str, select: str
) -> pl.DataFrame:
    """Runs `select` on `scoped`: the rows of `source` in the groups, with `side` and `repetition` added.

    A minute that two groups share belongs to neither.
    """
    spans = [(side, span) for side, group in enumerate(groups) for span in group.spans]
    starts, ends = [span.period.start for _, span in spans], [span.period.end for _, span in spans]
    where = Period(min(starts), max(ends)).sql() if spans else "false"
    rows: pl.DataFrame = connection.sql(
        f"""WITH spans AS (
            SELECT unnest($sides::INTEGER[]) AS side, unnest($hosts::VARCHAR[]) AS host,
                unnest($starts::TIMESTAMPTZ[]) AS since, unnest($ends::TIMESTAMPTZ[]) AS until,
                unnest($repetitions::INTEGER[]) AS repetition),
        shared AS (
            SELECT a.host, greatest(a.since, b.since) AS since, least(a.until, b.until) AS until
            FROM spans a JOIN spans b ON a.host = b.host AND a.side < b.side
                AND a.since < b.until AND b.since < a.until),
        scoped AS (
            SELECT r.*, side, repetition
            FROM (FROM {source} WHERE {where}) r
            JOIN spans s ON r.host = s.host AND r.time >= s.since AND r.time < s.until
            ANTI JOIN shared x ON r.host = x.host AND r.time >= x.since AND r.time < x.until)
        {select}""",
        params={
            "sides": [side for side, _ in spans],
            "hosts": [span.host for _, span in spans],
            "starts": starts,
            "ends": ends,
            "repetitions": [span.repetition for _, span in spans],
        },
    ).pl()
    return rows
