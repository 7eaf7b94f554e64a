"""Why it was slow for one person: where they ran, how it was beside their neighbours, and the likely cause."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from vdiscope.definitions.names import ACCOUNT_DOMAIN
from vdiscope.definitions.site import Site
from vdiscope.diagnose.causes import HEAVY_CPU_PCT, Cause, causes_of
from vdiscope.display import counted
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, DAY, MINUTE, Period
from vdiscope.query.coverage import coverage
from vdiscope.query.records import Record, records

_FEWEST_SLOW_MINUTES = 3
# Each measure of a session is slow past the clear level of this rule: where it stops being good.
_RULE_OF = {"input_delay_ms": "input_delay", "rtt_ms": "session_rtt", "ica_latency_ms": "ica_latency"}
_FIGURES = ("cpu_pct", "mem_gb", *_RULE_OF)

_STAYS = """
    WITH own AS (
        SELECT u.*, h.parent_host, {slow} AS slow, {on_the_line} AS on_the_line,
               last_value(h.parent_host IGNORE NULLS) OVER session AS ran_on
        FROM user_minutes u LEFT JOIN (FROM host_minutes WHERE {period}) h USING (time, host)
        WHERE lower(user_name) = $name AND {period}
        WINDOW session AS (PARTITION BY host, session_id, logon_time ORDER BY time)
    ),
    marked AS (
        SELECT *, ran_on <> lag(ran_on) OVER session OR time - lag(time) OVER session > INTERVAL 15 MINUTE AS moved
        FROM own WINDOW session AS (PARTITION BY host, session_id, logon_time ORDER BY time)
    ),
    numbered AS (
        SELECT *, count(*) FILTER (moved) OVER (PARTITION BY host, session_id, logon_time ORDER BY time) AS stay
        FROM marked
    ),
    stays AS (
        SELECT *, count(*) FILTER (slow) OVER whole >= least({fewest}, greatest(count(slow) OVER whole, 1)) AS was_slow
        FROM numbered WINDOW whole AS (PARTITION BY host, session_id, logon_time, stay)
    ),
    neighbours AS (
        SELECT time, host, {neighbours} FROM user_minutes
        WHERE lower(user_name) <> $name AND state IS DISTINCT FROM 'disconnected' AND {period}
          AND host IN (SELECT host FROM own)
        GROUP BY time, host
    )
    SELECT any_value(user_name) AS user_name, host, any_value(ran_on) AS parent_host, session_id,
           min(time) AS started_at, max(time) + INTERVAL 1 MINUTE AS ended_at, any_value(was_slow) AS was_slow,
           count(slow) AS judged_minutes, coalesce(list(time) FILTER (slow), []) AS slow_minutes,
           coalesce(list(time) FILTER (slow AND on_the_line IS NOT true), []) AS slow_on_host,
           {counts}, {figures}
    FROM stays s LEFT JOIN neighbours n USING (time, host)
    GROUP BY host, session_id, logon_time, stay
    ORDER BY started_at, host
"""


@dataclass(frozen=True)
class Stay:
    """One session, for as long as its machine ran on one hypervisor."""

    # Each figure is a 95th percentile of the slow minutes if it was slow, and else of all.
    # `neighbours_FIGURE` is that of the median neighbour, in the same minutes.
    figures: Record
    verdict: str
    causes: list[Cause]
    not_evaluated: list[str]


def stays_of(connection: DuckDBPyConnection, site: Site, name: str, period: Period) -> list[Stay]:
    """With no period given, it is the person's last 24 hours of data."""
    person = _find_person(connection, name, period)
    if period == ALL_TIME:
        period = Period(person["last"] - DAY + MINUTE, person["last"] + MINUTE)
    limits = {figure: site.rules[rule].clear_level for figure, rule in _RULE_OF.items() if rule in site.rules}
    past = dict.fromkeys(_RULE_OF, "NULL::BOOL") | {
        name: f"u.{name} > {limit}" for name, limit in limits.items()
    }
    sql = _STAYS.format(
        period=period.sql(),
        fewest=_FEWEST_SLOW_MINUTES,
        slow=f"greatest({', '.join(past.values())})",
        counts=", ".join(
            f"count(*) FILTER (slow AND s.{name} > {limit}) AS past_{name}"
            for name, limit in (limits | {"cpu_pct": HEAVY_CPU_PCT}).items()
        ),
        on_the_line=f"{past['ica_latency_ms']} AND ({past['input_delay_ms']}) IS NOT true",
        # An idle session has a delay of 0, which says nothing of how it would have been answered.
        neighbours=", ".join(
            f"median({name}) FILTER ({name} > 0 OR {name not in _RULE_OF}) AS {name}" for name in _FIGURES
        ),
        figures=", ".join(
            f"quantile_cont({whose}.{figure}, 0.95) FILTER (slow OR NOT was_slow) AS {prefix}{figure}"
            for figure in _FIGURES
            for whose, prefix in (("s", ""), ("n", "neighbours_"))
        ),
    )
    return [
        _judged(connection, site, stay, limits) for stay in records(connection, sql, {"name": person["name"]})
    ]


def _find_person(connection: DuckDBPyConnection, name: str, period: Period) -> Record:
    """`anna`, `CORP\\anna` and `anna@corp.example` all work, in any letter case."""
    people = records(
        connection,
        f"""SELECT lower(user_name) AS name, max(time) AS last FROM user_minutes
            WHERE {period.sql()}
              AND $name IN (lower(user_name), regexp_replace(lower(user_name), $domain, '', 'g'))
            GROUP BY 1 ORDER BY 1""",
        {"name": name.strip().lower(), "domain": ACCOUNT_DOMAIN},
    )
    if not people and "@" in name:
        return _find_person(connection, name.partition("@")[0], period)
    if len(people) > 1:
        raise VdiscopeError(
            f'"{name}" could be {" or ".join(each["name"] for each in people)}. Give the full name.'
        )
    if not people:
        anyone = records(connection, f"SELECT 1 FROM user_minutes WHERE {period.sql()} LIMIT 1")
        why = "" if anyone else " No machine sent the `vdi_session` list, which says who owns each session."
        raise VdiscopeError(f'"{name}" has no session{"" if period == ALL_TIME else " in that period"}.{why}')
    return people[0]


def _judged(connection: DuckDBPyConnection, site: Site, stay: Record, limits: dict[str, float]) -> Stay:
    period = Period(stay["started_at"], stay["ended_at"])
    slow, judged, was_slow = len(stay["slow_minutes"]), stay["judged_minutes"], stay["was_slow"]
    if not judged:
        verdict = "not evaluated: the session has no input delay or round trip counter"
    else:
        verdict = f"{'slow' if was_slow else 'not slow'}: {slow} of {counted(judged, 'minute')}"
        verdict += " had a long input delay or round trip"
    causes = causes_of(connection, site, stay, limits)
    places = (stay["host"], stay["parent_host"])
    checks = coverage(connection, site, period, hosts=[each for each in places if each])
    skipped = sorted({each.rule.name for each in checks if each.why_not})
    figures = {name: value for name, value in stay.items() if not name.startswith(("slow_on_", "past_"))}
    return Stay(figures | {"slow_minutes": slow}, verdict, causes, skipped)
