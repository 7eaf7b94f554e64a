"""The first page: what is wrong now, who is affected, and which machines are silent."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board
from .panels import (
    ANY_HOST,
    COUNT,
    SEVERITY,
    USER,
    Column,
    Panel,
    graph,
    host_column,
    listing,
    metric_column,
    metric_graph,
    number,
    time_column,
)
from .queries import (
    DATA_AGE_MINUTES,
    FRESH,
    GOING_ON,
    HYPERVISOR,
    MINUTES_OF_LAST_DAY,
    OVERLAPS_RANGE,
    TOP,
    USERS_BY_POOL,
    series,
)

_NOW = "It shows the present, whatever the time range."
_NONE = "None known. That is good news only while the newest data is minutes old."

# The last minutes before the newest data, since not every machine has sent the newest one yet.
_LATEST = f"""time BETWEEN now() - INTERVAL 1 HOUR AND now() + INTERVAL 1 MINUTE AND {FRESH}
    AND time >= (SELECT least(max(time) + INTERVAL 1 MINUTE, now()) - INTERVAL 5 MINUTE FROM {MINUTES_OF_LAST_DAY})"""
_MACHINES_NOW = f"""(
    SELECT host, arg_max(role, time) AS role, arg_max(parent_host, time) AS parent_host, arg_max(users, time) AS users,
        arg_max(counts_users, time) AS counts_users
    FROM host_minutes WHERE {_LATEST} GROUP BY host)"""
_SATURATED = f"""(
    SELECT host FROM findings
    WHERE kind = 'saturation' AND host IS NOT NULL AND user_name IS NULL AND process IS NULL AND {GOING_ON})"""
_AFFECTED = f"host IN {_SATURATED} OR parent_host IN {_SATURATED}"

# The machine at fault is a hypervisor if it has no finding of its own.
_INCIDENTS = """(
    SELECT * REPLACE (CASE WHEN host IS NOT NULL AND own IS NULL THEN 'esxi' ELSE role END AS role)
    FROM incidents
    LEFT JOIN (SELECT DISTINCT incident_id, host, true AS own FROM findings) USING (incident_id, host))"""
_INCIDENT_COLUMNS = (
    SEVERITY,
    Column("Problem", "summary", width=440),
    Column("Culprit", "culprit", width=360),
    *ANY_HOST,
    Column("Users", "users_affected", COUNT, decimals=0, width=70),
    time_column("Began", "started_at"),
)


def _users_now(chosen: str) -> str:
    """It is 0 only if no chosen machine that could have users lacks a count."""
    unknown = f"({chosen}) AND users IS NULL AND coalesce(role, '') NOT IN ('web', 'broker', 'pvs')"
    return f"""SELECT CASE WHEN total > 0 OR unknown IS NOT true THEN total END AS users FROM (
    SELECT sum(if({chosen}, users, 0 * users)) AS total, bool_or({unknown}) AS unknown
    FROM {_MACHINES_NOW} WHERE counts_users)"""


def causes(title: str, description: str, incidents: str) -> Panel:
    """The candidates of the incidents that match a condition."""
    return listing(
        title,
        description,
        [
            Column("Incident", "summary", width=360),
            Column("Rank", "rank", COUNT, width=60),
            Column("Candidate", "title", width=240),
            Column("Machine", "host"),
            USER,
            Column("Program or phase", "coalesce(process, phase)"),
            Column("Share", "share_pct", units.Percent, decimals=0, width=70),
            Column("Evidence", "evidence", width=700),
        ],
        f"causes JOIN (SELECT incident_id, summary, started_at FROM incidents WHERE {incidents}) USING (incident_id)",
        order="started_at DESC, incident_id, rank",
        empty="None known",
    )


def data_age() -> Panel:
    return number(
        "Age of the newest data",
        f"Minutes since the newest figure of any machine. While this is high, nothing is being judged. {_NOW}",
        f"SELECT {DATA_AGE_MINUTES} AS minutes",
        unit=units.Minutes,
        rule="silence",
    )


def fleet() -> Dashboard:
    panels = [
        data_age(),
        number(
            "Incidents now",
            f"Without fresh data it never says 0. {_NOW}",
            f"SELECT CASE WHEN count(*) > 0 OR {FRESH} THEN count(*) END AS incidents "
            f"FROM incidents WHERE {GOING_ON}",
        ),
        number(
            "Users affected now",
            f"Active sessions on a saturated machine, or on a VM of one. None counts twice. {_NOW}",
            _users_now(_AFFECTED),
        ),
        number(
            "Users now",
            f"Active sessions on the machines that report. None counts twice. {_NOW}",
            _users_now("true"),
        ),
        listing(
            "What is wrong now",
            f"Incidents that are going on. `Users` counts the different people since each began. {_NOW}",
            [*_INCIDENT_COLUMNS, Column("Next step", "advice", width=700)],
            f"{_INCIDENTS} WHERE {GOING_ON}",
            order="severity, users_affected DESC NULLS LAST, started_at",
            empty=_NONE,
            height=7,
        ),
        listing(
            "Who is affected now",
            "People with an active session on a saturated machine, or on a VM of one, the slowest first. "
            f"It needs the agent's session helper. {_NOW}",
            [
                USER,
                host_column("session-host"),
                metric_column("Input delay", "input_delay_ms", "input_delay", "max(input_delay_ms)"),
            ],
            f"""user_minutes
WHERE {_LATEST} AND host IN (SELECT host FROM {_MACHINES_NOW} WHERE {_AFFECTED})
GROUP BY user_name, host HAVING arg_max(state, time) = 'active'""",
            order="3 DESC NULLS LAST, 1",
            empty=_NONE,
            width=12,
        ),
        listing(
            "Silent machines",
            f"Machines that were sending and have stopped. Their users are in no total on this page. {_NOW}",
            [
                *ANY_HOST,
                Column("Feed", "instance"),
                time_column("Silent since", "started_at"),
                Column("Users then", "users_affected", COUNT, decimals=0),
            ],
            f"findings WHERE kind = 'silence' AND {GOING_ON}",
            order="users_affected DESC NULLS LAST, started_at",
            empty=_NONE,
            width=12,
        ),
        causes(
            "Causes and culprits now",
            f"What each incident is put down to, and the candidates that were found weaker. {_NOW}",
            GOING_ON,
        ),
        graph(
            "Users by pool",
            f"Active sessions in the {TOP} largest pools. Nobody counts twice.",
            series(USERS_BY_POOL, "avg(users)", {"pool": "pool"}),
            unit=COUNT,
            name=["pool"],
        ),
        metric_graph(
            "Hypervisor CPU", "cpu_pct", "cpu_high", where=HYPERVISOR, few=True, host_opens="hypervisor"
        ),
        metric_graph("Input delay", "input_delay_ms", "input_delay", where="true", host_opens="session-host"),
        metric_graph("Disk latency", "disk_latency_ms", "disk_latency", where="true", host_opens="storage"),
        listing(
            "Incidents in this range",
            "The newest first.",
            [*_INCIDENT_COLUMNS, time_column("Ended", "ended_at")],
            f"{_INCIDENTS} WHERE {OVERLAPS_RANGE}",
            order="started_at DESC",
            empty="None found",
        ),
    ]
    return board("fleet", "Fleet overview", "What is wrong now, and who feels it.", panels, incidents_on=None)
