"""What a broker adds to a report: its pools' machines, failed connections, and the phases of logons."""

from vdiscope.definitions.brokers import DIRECTOR
from vdiscope.reports.capacity import headroom_section
from vdiscope.reports.document import Section, Table
from vdiscope.reports.scope import Scope

POOLS, FAILURES, PHASES = "Pools at the last poll", "Failed connections", "Logon phases, as in Director"


def broker_section(scope: Scope) -> Section:
    return Section("From the broker", tables=[_pools(scope), _failures(scope), _phases(scope)])


def capacity_section(scope: Scope) -> Section:
    """A capture is too short to say what fits. A broker's history is not."""
    polled = scope.ask("SELECT 1 FROM broker_machines WHERE time >= $start LIMIT 1")
    return headroom_section(scope) if polled and scope.extent else Section("")


def _pools(scope: Scope) -> Table:
    states = {
        "registered": "Registered",
        "unregistered": "Unregistered",
        "maintenance": "In maintenance",
        "off": "Off",
    }
    counts = ", ".join(f"count(*) FILTER (state = '{name}') AS \"{name}\"" for name in states)
    # The last poll may come a moment after the last figure.
    rows = scope.ask(
        f"""WITH polled AS NOT MATERIALIZED (
                FROM broker_machines WHERE time >= $start AND time < $end + INTERVAL 15 MINUTE)
            SELECT pool, count(*) AS machines, {counts}, count(*) FILTER (takes_sessions) AS left
            FROM polled SEMI JOIN (SELECT broker, max(time) AS time FROM polled GROUP BY broker) USING (broker, time)
            GROUP BY pool ORDER BY "left" > 0, unregistered DESC, pool"""
    )
    headings = {"pool": "Pool", "machines": "Machines", **states, "left": "Can take a session"}
    return Table(POOLS, headings, rows, file="pools", brief=("pool", "machines", "unregistered", "left"))


def _failures(scope: Scope) -> Table:
    rows = scope.ask(
        """SELECT coalesce(pool, 'no machine chosen') AS pool, reason, count(*) AS failures,
               count(DISTINCT lower(user_name)) AS people, max(time) AS last
           FROM connections WHERE time >= $start AND time < $end AND NOT ok
           GROUP BY 1, 2 ORDER BY people DESC, failures DESC, 1, 2"""
    )
    headings = {"pool": "Pool", "reason": "The broker's reason", "failures": "Failures", "people": "People"}
    return Table(
        FAILURES,
        headings | {"last": "Last at"},
        rows,
        file="failed-connections",
        brief=("pool", "reason", "failures", "people"),
    )


def _phases(scope: Scope) -> Table:
    rows = scope.ask(
        """SELECT pool, name, count(*) AS logons, median(ms) / 1000 AS median, quantile_cont(ms, 0.95) / 1000 AS p95
           FROM timings WHERE time >= $start AND time < $end AND kind = 'logon_phase' AND method = $method
           GROUP BY pool, name ORDER BY p95 DESC, pool, name""",
        method=DIRECTOR,
    )
    headings = {
        "pool": "Pool",
        "name": "Phase",
        "logons": "Logons",
        "median": "Median s",
        "p95": "95th pct s",
    }
    note = "The slowest first. Phases overlap, so they need not add up to the logon."
    return Table(PHASES, headings, rows, note, "logon-phases", ("pool", "name", "median", "p95"))
