"""What a user costs, beside published baselines and the pool's own history."""

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board, host_variable
from .panels import ANY_HOST, COUNT, Column, graph, listing, metric_column, time_column, unit_of
from .queries import (
    CHOSEN,
    POOL_AND_LAYER,
    TO,
    figures,
    hosts_where,
    series,
    start_of_last,
    summed_up,
    totals,
)

_COSTS = {
    "cpu_mhz_per_user": "CPU a user",
    "mem_gb_per_user": "Memory a user",
    "iops_per_user": "IOPS a user",
    "net_kbps_per_user": "Network a user",
}
_HOW = (
    "The machines' total over their users, as a ratio of sums. Times with too few users are left out. "
    "Hypervisors and their VMs carry the same users, so each layer stands alone."
)


def cost() -> Dashboard:
    rows, whole = (source(f"users > 0 AND {CHOSEN}") for source in (figures, totals))
    costs = [metric_column(heading, metric) for metric, heading in _COSTS.items()]
    user_hours = Column("User hours", "sum(users * users_weight) / 3600", COUNT, decimals=0)
    panels = [
        listing(
            "Cost by pool",
            _HOW,
            [Column("Pool", "pool"), Column("Layer", "role"), user_hours, *costs],
            f"{whole} GROUP BY pool, role",
            order="1, 2",
        ),
        *(
            graph(
                title,
                _HOW,
                series(rows, summed_up(metric), {"pool": POOL_AND_LAYER}),
                unit=unit_of(metric),
                name=["pool"],
            )
            for metric, title in _COSTS.items()
        ),
        listing(
            "Against published baselines, in the last week of the range",
            "Each machine at 80% or more of its most users, since baselines are published at full load. "
            "`Differences` says where the conditions are not alike.",
            [
                Column("Host", "host"),
                Column("Baseline", "baseline", width=280),
                Column("Figure", "metric"),
                Column("Measured", "measured", COUNT, decimals=2),
                Column("Published", "reference", COUNT, decimals=2),
                Column("Change", "change_pct", units.Percent, decimals=0),
                Column("Differences", "note", width=480),
            ],
            f"against_baselines({start_of_last(days=7)}, {TO}) WHERE {CHOSEN}",
            order="change_pct DESC NULLS LAST, 1, 3",
            empty="No machine with users has a baseline in inventory.csv",
        ),
        listing(
            "Against the pool's own history",
            "Each whole pool's latest busy hour, in the week up to the end of the range, beside what is usual "
            "for it at that load. The figures are a user's share of `Total`.",
            [
                Column("Pool", "pool"),
                Column("Layer", "role"),
                Column("Total", "metric"),
                time_column("Hour", "time"),
                Column("Measured", "per_user", COUNT, decimals=2),
                Column("Usual", "usual_per_user", COUNT, decimals=2),
                Column("Change", "change_pct", units.Percent, decimals=0),
            ],
            f"site_baselines WHERE time BETWEEN {TO} - INTERVAL 7 DAY AND {TO}\n"
            "QUALIFY time = max(time) OVER (PARTITION BY pool, role, metric)",
            order="change_pct DESC NULLS LAST, 1, 2, 3",
            empty="Not enough history yet",
        ),
        listing(
            "Cost by machine",
            f"{_HOW} The dearest in CPU first.",
            [*ANY_HOST, Column("Layer", "role"), user_hours, *costs],
            f"{whole} GROUP BY host, role",
            order='"CPU a user" DESC NULLS LAST, 1',
        ),
    ]
    choose = host_variable("Host", hosts_where("users > 0"))
    about = "What a user costs, against baselines."
    return board("cost", "Cost per user", about, panels, choose=choose, last="7d", refresh="15m")
