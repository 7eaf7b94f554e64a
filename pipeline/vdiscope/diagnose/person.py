"""Why it was slow for one person: where they ran, how it was beside their neighbours, and the likely cause."""

import re
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches

from duckdb import DuckDBPyConnection

from vdiscope.definitions.names import ACCOUNT_DOMAIN
from vdiscope.definitions.site import Site
from vdiscope.diagnose.causes import Cause, Slowness, causes_of
from vdiscope.diagnose.connections import Attempt, attempts_of
from vdiscope.display import counted, number_text, some_of
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, DAY, MINUTE, Period
from vdiscope.query.coverage import coverage
from vdiscope.query.records import Record, records

_FEWEST_SLOW_MINUTES = 3
# A session stands out if it is past a limit, and has several times what its median neighbour has.
_HEAVY_CPU_PCT = 50.0
_TIMES_THE_NEIGHBOURS = 3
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
           coalesce(list(time) FILTER (slow AND {own_line}), []) AS slow_on_own_line,
           coalesce(list(time) FILTER (slow AND on_the_line IS NOT true AND {own_cpu}), []) AS slow_on_own_cpu,
           {figures}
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


@dataclass(frozen=True)
class Person:
    user_name: str
    stays: list[Stay]
    attempts: list[Attempt]


def person_called(connection: DuckDBPyConnection, site: Site, name: str, period: Period) -> Person:
    """With no period given, it is the person's last 24 hours of data."""
    person = _find_person(connection, site, name, period)
    if period == ALL_TIME:
        period = Period(person["last"] - DAY + MINUTE, person["last"] + MINUTE)
    stays = _stays(connection, site, person["name"], period)
    return Person(person["user_name"], stays, attempts_of(connection, person["name"], period))


def _stays(connection: DuckDBPyConnection, site: Site, name: str, period: Period) -> list[Stay]:
    limits = {figure: site.rules[rule].clear_level for figure, rule in _RULE_OF.items() if rule in site.rules}
    past = dict.fromkeys(_RULE_OF, "NULL::BOOL") | {
        name: f"u.{name} > {limit}" for name, limit in limits.items()
    }
    own_delay = past["input_delay_ms"].replace("u.", "s.")
    sql = _STAYS.format(
        period=period.sql(),
        fewest=_FEWEST_SLOW_MINUTES,
        slow=f"greatest({', '.join(past.values())})",
        # The round trip includes the host's own delay, so where the network's share is known, only that counts.
        own_line=f"""if(s.ica_latency_ms IS NULL, {_stands_out("rtt_ms", limits)} AND ({own_delay}) IS NOT true,
                        {_stands_out("ica_latency_ms", limits)})""",
        own_cpu=_stands_out("cpu_pct", {"cpu_pct": _HEAVY_CPU_PCT}),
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
    return [_judged(connection, site, stay) for stay in records(connection, sql, {"name": name})]


def _stands_out(figure: str, limits: dict[str, float]) -> str:
    limit = limits.get(figure, "NULL")
    return f"(s.{figure} > {limit} AND s.{figure} > {_TIMES_THE_NEIGHBOURS} * coalesce(n.{figure}, 0))"


def _find_person(connection: DuckDBPyConnection, site: Site, name: str, period: Period) -> Record:
    """`anna`, `CORP\\anna` and `anna@corp.example` all work, in any letter case."""
    people = records(
        connection,
        f"""SELECT lower(user_name) AS name, min(user_name) AS user_name, max(time) AS last
            FROM (SELECT time, user_name FROM user_minutes UNION ALL SELECT time, user_name FROM connections)
            WHERE {period.sql()}
              AND $name IN (lower(user_name), regexp_replace(lower(user_name), $domain, '', 'g'))
            GROUP BY 1 ORDER BY 1""",
        {"name": name.strip().lower(), "domain": ACCOUNT_DOMAIN},
    )
    if not people and "@" in name:
        return _find_person(connection, site, name.partition("@")[0], period)
    if len(people) > 1:
        raise VdiscopeError(
            f'"{name}" could be {" or ".join(each["name"] for each in people)}. Give the full name.'
        )
    if not people:
        raise VdiscopeError(_why_not_found(connection, site, name, period))
    return people[0]


def _why_not_found(connection: DuckDBPyConnection, site: Site, name: str, period: Period) -> str:
    """Someone whose logon failed has a timing and no session."""
    known = records(
        connection,
        """SELECT lower(user_name) AS name, max(time) AS last, arg_max(host, time) AS host,
                  arg_max(seen_as, time) AS seen_as, bool_or(seen_as = 'in a session') AS listed
           FROM (SELECT time, host, user_name, 'in a session' AS seen_as FROM user_minutes
                 UNION ALL
                 SELECT time, host, user_name, 'with a ' || if(ok IS false, 'failed ', '') || kind FROM timings)
           WHERE user_name IS NOT NULL GROUP BY 1 ORDER BY 2 DESC""",
    )
    wanted, said = (
        name.strip().lower(),
        f'"{name}" has no session{"" if period == ALL_TIME else " in that period"}.',
    )
    accounts = {re.sub(ACCOUNT_DOMAIN, "", each["name"]): each["name"] for each in known}
    for each in known:
        if wanted in (each["name"], re.sub(ACCOUNT_DOMAIN, "", each["name"])):
            last: datetime = each["last"].astimezone(site.config.zone)
            return f"{said} They were last seen at {last:%Y-%m-%d %H:%M %Z} on {each['host']}, {each['seen_as']}."
    if not any(each["listed"] for each in known):
        return (
            f"{said} No broker was read, and no machine sent the `vdi_session` list of who owns each session."
        )
    account = re.sub(ACCOUNT_DOMAIN, "", wanted)
    # A service desk often has only a first name or a surname.
    near = [each for each in accounts if account and account in each] or get_close_matches(account, accounts)
    return said + (f" Did you mean {some_of([accounts[each] for each in near], 5)}?" if near else "")


def _judged(connection: DuckDBPyConnection, site: Site, stay: Record) -> Stay:
    period = Period(stay["started_at"], stay["ended_at"])
    slow, judged, was_slow = len(stay["slow_minutes"]), stay["judged_minutes"], stay["was_slow"]
    if not judged:
        verdict = "not evaluated: the session has no input delay or round trip counter"
    else:
        verdict = f"{'slow' if was_slow else 'not slow'}: {slow} of {counted(judged, 'minute')}"
        verdict += " had a long input delay or round trip"
    slowness = Slowness(
        stay["user_name"],
        stay["host"],
        stay["parent_host"],
        period,
        (stay["slow_minutes"] if was_slow else []) if judged else None,
        stay["slow_on_host"],
        stay["slow_on_own_line"] if was_slow else [],
        stay["slow_on_own_cpu"] if was_slow else [],
        _beside_neighbours(stay, "rtt_ms" if stay["ica_latency_ms"] is None else "ica_latency_ms"),
        _beside_neighbours(stay, "cpu_pct"),
    )
    places = (stay["host"], stay["parent_host"])
    checks = coverage(connection, site, period, hosts=[each for each in places if each])
    skipped = sorted({each.rule.name for each in checks if each.why_not})
    figures = {name: value for name, value in stay.items() if not name.startswith("slow_on_")}
    return Stay(figures | {"slow_minutes": slow}, verdict, causes_of(connection, site, slowness), skipped)


def _beside_neighbours(stay: Record, figure: str) -> str:
    own, others = stay[figure], stay[f"neighbours_{figure}"]
    beside = "" if others is None else f", against {number_text(others)} for the median neighbour"
    return "" if own is None else f"{figure} reached {number_text(own)}{beside}"
