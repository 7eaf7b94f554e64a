"""One person's sessions, beside the machines that they ran on."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board, variable
from .brokers import failed_connections
from .fleet import causes
from .machines import findings
from .packaged import SITE
from .panels import Column, Panel, graph, host_column, listing, metric_graph, time_column, unit_of
from .queries import FROM, OVERLAPS_RANGE, TO, TOP, series, start_of_last
from .timings import longest_waits

_USER = "user_name IN (${user:sqlstring})"
_SESSIONS = f"user_minutes WHERE $__timeFilter(time) AND {_USER}"
_THEIR_HOSTS = f"host IN (SELECT host FROM {_SESSIONS})"


def _session_graph(title: str, metric: str, rule: str | None = None, width: int = 12) -> Panel:
    entry = SITE.catalog.session_metrics[metric]
    labels = {"host": "host", "session": "concat('session ', session_id)"}
    return graph(
        title,
        entry.about,
        series(_SESSIONS, f"{entry.over_time}({metric})", labels),
        unit=unit_of(metric),
        name=list(labels),
        rule=rule,
        host_opens="session-host",
        width=width,
    )


def _program_graph(title: str, figure: str, unit: str) -> Panel:
    programs = f"process_minutes WHERE time >= {start_of_last(1)} AND time <= {TO} AND {_USER} AND process IS NOT NULL"
    labels = {"host": "host", "process": "process"}
    return graph(
        title,
        f"The {TOP} that go highest, in the last day of the range. It needs the agent's session helper.",
        series(programs, f"sum({figure}) / count(DISTINCT time)", labels),
        unit=unit,
        name=list(labels),
    )


def user() -> Dashboard:
    panels = [
        listing(
            "Sessions",
            "This person's sessions in the range, the newest first.",
            [
                host_column("session-host"),
                Column("Session", "session_id::VARCHAR"),
                time_column("Logged on", "logon_time"),
                time_column("Last seen", "max(time)"),
                Column("Last state", "arg_max(state, time)"),
            ],
            f"{_SESSIONS} GROUP BY host, session_id, logon_time",
            order='"Last seen" DESC',
            height=6,
        ),
        causes(
            "Incidents that affected them, or that they caused",
            "What each is put down to, with its culprit, and the candidates that were found weaker.",
            f"""{OVERLAPS_RANGE} AND incident_id IN (
    SELECT incident_id FROM affected_people WHERE {_USER}
    UNION SELECT incident_id FROM causes WHERE rank = 1 AND {_USER})""",
        ),
        _session_graph("Input delay", "input_delay_ms", "input_delay", width=8),
        _session_graph("Round trip", "rtt_ms", "session_rtt", width=8),
        _session_graph("ICA latency", "ica_latency_ms", "ica_latency", width=8),
        _session_graph("Their CPU", "cpu_pct"),
        _session_graph("Their memory", "mem_gb"),
        _program_graph("CPU of their programs", "cpu_pct", units.Percent),
        _program_graph("Memory of their programs", "mem_gb", units.Gibibytes),
        metric_graph(
            "CPU of their hosts",
            "cpu_pct",
            "cpu_high",
            where=_THEIR_HOSTS,
            few=True,
            host_opens="session-host",
        ),
        metric_graph(
            "CPU ready of their hosts",
            "cpu_ready_pct",
            "cpu_ready",
            where=_THEIR_HOSTS,
            few=True,
            host_opens="session-host",
        ),
        longest_waits(_USER),
        failed_connections(_USER),
        findings(_THEIR_HOSTS),
    ]
    # Someone whose logon failed has a timing and no session.
    people = " UNION ".join(
        f"SELECT DISTINCT user_name FROM {view} WHERE time BETWEEN {FROM} - INTERVAL 1 DAY AND {TO} "
        "AND user_name IS NOT NULL"
        for view in ("user_minutes", "timings", "connections")
    )
    return board(
        "user",
        "User",
        "How it was for one person. `vdiscope user NAME` says why.",
        panels,
        choose=variable("user", "User", people),
        incidents_on=_THEIR_HOSTS,
    )
