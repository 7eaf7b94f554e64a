"""What may have slowed one stay of a person, with its evidence."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl
from duckdb import DuckDBPyConnection

from vdiscope.definitions.site import Site
from vdiscope.detect.rules import inputs_of
from vdiscope.display import counted, number_text, some_of
from vdiscope.periods import MINUTE, Period
from vdiscope.query.records import Record, records

# A session that uses this much, and several times what the others do, is its own cause.
HEAVY_CPU_PCT = 50.0
_TIMES_THE_NEIGHBOURS = 3
# Only these can account for minutes in which the line was slow and the host was not.
_NETWORKS = ["network", "session_network"]


@dataclass(frozen=True)
class Cause:
    summary: str
    evidence: str
    # It accounts for half of the slow minutes, or the session has no counter to say which those were.
    likely: bool


def causes_of(
    connection: DuckDBPyConnection, site: Site, stay: Record, limits: dict[str, float]
) -> list[Cause]:
    """The likely ones come first. `limits` has the level past which each measure of a session is slow."""
    causes = [
        *_from_findings(connection, site, stay),
        *(_from_own_session(stay, limits) if stay["was_slow"] else []),
        *_from_timings(connection, site, stay),
    ]
    return sorted(causes, key=lambda cause: not cause.likely)


def _accounts_for(minutes: int, stay: Record) -> bool:
    return not stay["judged_minutes"] or (stay["was_slow"] and 2 * minutes >= len(stay["slow_minutes"]))


def _from_findings(connection: DuckDBPyConnection, site: Site, stay: Record) -> Iterator[Cause]:
    """Saturation of the machine or its hypervisor, first those findings that cover most of the slow minutes."""
    resources = {"session_network"}.union(*(rule.symptom_of for rule in site.rules.values()))
    found = records(
        connection,
        """SELECT f.*, r.unit,
                  list_filter(
                      if(list_contains($networks, f.resource), $slow::TIMESTAMPTZ[], $on_host::TIMESTAMPTZ[]),
                      lambda t: t >= started_at AND t < last_seen_at) AS covered
           FROM findings f JOIN rules r USING (rule)
           WHERE f.host IN ($host, $parent) AND f.kind = 'saturation' AND started_at < $end AND last_seen_at > $start
             AND list_contains($rules, rule)
           QUALIFY row_number() OVER (
               PARTITION BY incident_id, f.resource ORDER BY f.host = $host, len(covered) DESC, f.severity, rule) = 1
           ORDER BY f.resource = 'session_network', len(covered) DESC, f.severity""",
        {
            "rules": [
                name for name, rule in site.rules.items() if rule.resource in resources and not rule.forecast
            ],
            "networks": _NETWORKS,
            "slow": stay["slow_minutes"],
            "on_host": stay["slow_on_host"],
            "host": stay["host"],
            "parent": stay["parent_host"],
            "start": stay["started_at"],
            "end": stay["ended_at"],
        },
    )
    # Trouble that comes and goes is several findings, and one cause.
    together: dict[tuple[str, str], set[datetime]] = defaultdict(set)
    for each in found:
        together[each["host"], each["resource"]].update(each["covered"])
    for each in found:
        covered, in_all = len(each["covered"]), len(together[each["host"], each["resource"]])
        if covered or not stay["was_slow"]:
            place = f"{'its hypervisor ' * (each['host'] != stay['host'])}{each['host']}"
            evidence = (
                f"{each['rule']} reached {number_text(each['peak'])} {each['unit']} against "
                f"{number_text(each['threshold'])}, "
                f"from {each['started_at']:%Y-%m-%d %H:%M} to {each['last_seen_at']:%H:%M}"
            )
            if covered:
                evidence += f", which covers {covered} of {counted(len(stay['slow_minutes']), 'slow minute')}"
                evidence += f", and {in_all} with its other spells" * (in_all > covered)
            if each["resource"] == "cpu" and each["host"] == stay["host"]:
                evidence += _heaviest_session(connection, each)
            yield Cause(f"{each['title']} on {place}", evidence, _accounts_for(in_all, stay))


def _heaviest_session(connection: DuckDBPyConnection, finding: Record) -> str:
    sessions = records(
        connection,
        f"""SELECT user_name, avg(cpu_pct) AS cpu, median(avg(cpu_pct)) OVER () AS usual FROM user_minutes
            WHERE host = $host AND cpu_pct IS NOT NULL
              AND {Period(finding["started_at"], finding["last_seen_at"]).sql()}
            GROUP BY 1 ORDER BY 2 DESC LIMIT 1""",
        {"host": finding["host"]},
    )
    return "".join(
        f"; the session of {each['user_name']} used {number_text(each['cpu'])}% CPU, against a median of "
        f"{number_text(each['usual'])}%"
        for each in sessions
        if _stands_out(each["cpu"], each["usual"], HEAVY_CPU_PCT)
    )


def _from_own_session(stay: Record, limits: dict[str, float]) -> Iterator[Cause]:
    busy = min(len(stay["slow_on_host"]), stay["past_cpu_pct"])
    suspects = [("cpu_pct", HEAVY_CPU_PCT, busy, "A busy program in this session")]
    # The round trip includes the host's own delay, so where the network's share is known, only that counts.
    link = "rtt_ms" if stay["ica_latency_ms"] is None else "ica_latency_ms"
    if link in limits:
        suspects.append((link, limits[link], stay[f"past_{link}"], "This person's own connection or device"))
    for figure, limit, minutes, summary in suspects:
        own, others = stay[figure], stay[f"neighbours_{figure}"]
        if _stands_out(own, others, limit):
            beside = "" if others is None else f", against {number_text(others)} for the median neighbour"
            yield Cause(summary, f"{figure} reached {number_text(own)}{beside}", _accounts_for(minutes, stay))


def _from_timings(connection: DuckDBPyConnection, site: Site, stay: Record) -> Iterator[Cause]:
    """This person's logons and launches that failed, or passed a rule's level even once."""
    waits = connection.sql(
        f"""FROM timings WHERE lower(user_name) = lower($name) AND host = $host
            AND {Period(stay["started_at"] - 5 * MINUTE, stay["ended_at"]).sql()}""",
        params={"name": stay["user_name"], "host": stay["host"]},
    ).pl()
    kind, ms, failed = pl.col("kind"), pl.col("ms"), ~pl.col("ok")
    too_long = [
        (kind == rule.timing_kind) & pl.sql_expr(rule.only or "true") & (ms > rule.raise_level)
        for rule in site.rules.values()
        if rule.metric == "ms" and not rule.scale and inputs_of(rule) <= {*waits.columns}
    ]
    is_phase = kind == "logon_phase"
    bad = waits.filter(~is_phase, pl.any_horizontal(failed, *too_long)).sort("kind", "ms")
    for (name,), runs in bad.group_by("kind", maintain_order=True):
        longest = runs.row(-1, named=True)
        evidence = counted(runs.height, "time")
        if failures := runs.filter(failed).height:
            evidence += f", {failures} of them failed"
        if longest["ms"]:
            evidence += f", the longest taking {number_text(longest['ms'] / 1000)} s"
        if name == "logon" and longest["ms"]:
            during = pl.col("time").is_between(
                longest["time"] - timedelta(milliseconds=longest["ms"]), longest["time"]
            )
            for phase, took in (
                waits.filter(is_phase, during, ms > 0).top_k(1, by=ms)["name", "ms"].iter_rows()
            ):
                evidence += f", of which {phase} took {number_text(took / 1000)} s"
        names = some_of(sorted(set(runs["name"].drop_nulls())))
        yield Cause(f"Slow or failed {name}: {names}", evidence, not stay["judged_minutes"])


def _stands_out(own: float | None, others: float | None, limit: float) -> bool:
    return own is not None and own > limit and (others is None or own > _TIMES_THE_NEIGHBOURS * others)
