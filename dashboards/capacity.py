"""Measured peak load, and how far it is from the rules' levels. Nothing here is a forecast."""

from grafana_foundation_sdk.builders import text
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models.dashboard import Dashboard
from grafana_foundation_sdk.models.text import TextMode

from .board import board, host_variable
from .panels import ANY_HOST, COUNT, Column, Panel, graph, listing, metric_column, time_column, unit_of
from .queries import (
    CHOSEN,
    FROM,
    HYPERVISOR,
    OVERLAPS_RANGE,
    POOL_AND_LAYER,
    TO,
    hosts_where,
    pool_users_by_hour,
    series,
)

_POINTS = "suffix: points"
_NOTE = (
    "These are measured peaks, with every host running. For how many more users fit, also with one host "
    "failed, run `vdiscope capacity`."
)


def _hours(since: str, where: str) -> str:
    return f"(FROM host_hours WHERE time BETWEEN date_trunc('{since}', {FROM}) AND {TO} AND {where})"


def _level(rule: str) -> str:
    return f"(FROM rules SELECT raise_level WHERE rule = '{rule}' AND scale IS NULL)"


def _worst_finding(rule: str, aggregate: str) -> str:
    """An hour's mean can stay under a level that was passed for a part of it."""
    return f"(FROM findings SELECT {aggregate}(peak) WHERE host = hours.host AND rule = '{rule}' AND {OVERLAPS_RANGE})"


def _busiest_hour_of_each_day(
    title: str, about: str, rows: str, metric: str, label: str, rule: str | None
) -> Panel:
    return graph(
        title,
        f"{about} Days are in UTC, and the last may not have reached its peak yet.",
        series(rows, f"max({metric})", {"pool": label}, step="INTERVAL 1 DAY"),
        unit=unit_of(metric),
        name=["pool"],
        rule=rule,
        width=8,
    ).show_points(common.VisibilityMode.ALWAYS)


def capacity() -> Dashboard:
    # A few minutes, such as a machine's start, must not pass for its busiest hour.
    enough = "minutes >= 30"
    measured, whole = f"{enough} AND {CHOSEN}", f"FILTER ({enough})"
    most_cpu = f"greatest(max(cpu_pct) {whole}, {_worst_finding('cpu_high', 'max')})"
    least_memory = f"least(min(mem_available_pct) {whole}, {_worst_finding('memory_low', 'min')})"
    panels = [
        text.Panel().title("").description(_NOTE).mode(TextMode.MARKDOWN).content(_NOTE).span(24).height(2),
        listing(
            "Peak load and headroom",
            "Each machine's busiest hour, incidents included, the fullest first. Headroom is in percentage points, "
            "up to the levels of the rules `cpu_high` and `memory_low`. Where a rule held, "
            "it is from the worst minute, and so below 0. ESXi shows a lack of memory by ballooning.",
            [
                *ANY_HOST,
                Column("Pool", POOL_AND_LAYER),
                time_column("Busiest hour", f"arg_max(time, cpu_pct) {whole}"),
                Column("Users then", f"arg_max_null(users, cpu_pct) {whole}", COUNT, decimals=0),
                metric_column("CPU then", "cpu_pct", "cpu_high", f"max(cpu_pct) {whole}"),
                Column("CPU headroom", f"{_level('cpu_high')} - {most_cpu}", _POINTS, decimals=0),
                metric_column("Peak minute", "cpu_pct", sql="max(cpu_pct_peak)"),
                Column("Most users", "max(users_peak)", COUNT, decimals=0),
                metric_column("Most memory", "mem_used_pct", sql=f"max(mem_used_pct) {whole}"),
                Column("Memory headroom", f"{least_memory} - {_level('memory_low')}", _POINTS, decimals=0),
                metric_column("Ballooned", "mem_balloon_gb", "memory_balloon", "max(mem_balloon_gb)"),
            ],
            f"{_hours('hour', CHOSEN)} AS hours GROUP BY host, pool, role",
            order='"CPU headroom" NULLS LAST, "CPU then" DESC NULLS LAST, 1',
            height=12,
        ),
        _busiest_hour_of_each_day(
            "Users, day by day",
            "Each pool's active sessions in its busiest hour. It counts all of each pool that has a chosen machine.",
            f"""(FROM ({pool_users_by_hour(f"date_trunc('day', {FROM})")})
    WHERE pool IN (SELECT pool FROM machines WHERE {CHOSEN}))""",
            "users",
            "pool",
            None,
        ),
        _busiest_hour_of_each_day(
            "CPU, day by day",
            "The busiest hour of each pool's busiest machine.",
            _hours("day", measured),
            "cpu_pct",
            POOL_AND_LAYER,
            "cpu_high",
        ),
        _busiest_hour_of_each_day(
            "Memory, day by day",
            "The fullest hour of each pool's fullest machine.",
            _hours("day", measured),
            "mem_used_pct",
            POOL_AND_LAYER,
            None,
        ),
    ]
    choose = host_variable("Host", hosts_where(f"({HYPERVISOR} OR users > 0)"))
    about = "Peak load, headroom and trend."
    return board("capacity", "Capacity", about, panels, choose=choose, last="30d", refresh="1h")
