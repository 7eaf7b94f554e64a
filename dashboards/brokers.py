"""What the brokers say: connections that fail, and machines that cannot take a session."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board
from .panels import COUNT, USER, Column, Panel, graph, host_column, listing, time_column
from .queries import TO, TOP, series, start_of_last

_FAILED = "connections WHERE $__timeFilter(time) AND NOT ok"
_POOL = "coalesce(pool, 'no machine chosen')"
_RECENT = f"broker_machines WHERE time > {TO} - INTERVAL 15 MINUTE AND time <= {TO}"
_LAST_POLL = f"(FROM {_RECENT} QUALIFY time = max(time) OVER (PARTITION BY broker))"


def failed_connections(where: str = "true") -> Panel:
    return listing(
        "Failed connections",
        "The newest first, each with the broker's own reason. It needs a broker in `vdiscope.toml`.",
        [
            time_column("At", "time"),
            USER,
            Column("Reason", "reason"),
            Column("Pool", "pool"),
            host_column("session-host"),
            Column("Client", "client"),
            Column("Address", "client_address"),
            Column("Version", "client_version"),
        ],
        f"{_FAILED} AND {where}",
        order="time DESC",
    )


def _by_pool(title: str, description: str, chosen: str, *, lowest: bool = False) -> Panel:
    polls = f"broker_machines WHERE time >= {start_of_last(1)} AND time <= {TO}"
    return graph(
        title,
        f"{description} The {TOP} pools that go {'lowest' if lowest else 'highest'}, in the last day of the range.",
        series(polls, f"count(*) FILTER ({chosen}) / count(DISTINCT time)", {"pool": "pool"}, lowest=lowest),
        unit=COUNT,
        name=["pool"],
        width=8,
    )


def brokers() -> Dashboard:
    states = {
        "Registered": "registered",
        "Unregistered": "unregistered",
        "Maintenance": "maintenance",
        "Off": "off",
    }
    panels = [
        listing(
            "Pools",
            "At the last poll of the range, if that is within 15 minutes of its end.",
            [
                Column("Pool", "pool"),
                Column("Machines", "count(*)", COUNT),
                Column("Can take a session", "count(*) FILTER (takes_sessions)", COUNT),
                *(
                    Column(title, f"count(*) FILTER (state = '{name}')", COUNT)
                    for title, name in states.items()
                ),
                Column("Sessions", "sum(sessions)", COUNT),
            ],
            f"{_LAST_POLL} GROUP BY pool",
            order='"Can take a session" > 0, "Unregistered" DESC, pool',
            empty="No fresh data",
        ),
        graph(
            "Failures by reason",
            f"Attempts that failed in each step, for the {TOP} that go highest.",
            series(_FAILED, "count(*)", {"pool": _POOL, "reason": "reason"}),
            unit=COUNT,
            name=["pool", "reason"],
            width=8,
        ),
        _by_pool("Unregistered machines", "On, but not registered.", "state = 'unregistered'"),
        _by_pool("Machines left", "Those that can take a new session.", "takes_sessions", lowest=True),
        failed_connections(),
        listing(
            "Unregistered now",
            "At the last poll of the range.",
            [
                host_column("session-host"),
                Column("Pool", "pool"),
                Column("Hypervisor", "hypervisor"),
                Column("Sessions", "sessions", COUNT),
            ],
            f"{_LAST_POLL} WHERE state = 'unregistered'",
            order="pool, host",
        ),
    ]
    return board(
        "brokers", "Brokers", "What Citrix and Horizon report.", panels, incidents_on=None, last="24h"
    )
