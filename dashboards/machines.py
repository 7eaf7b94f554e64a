"""Dashboards for one kind of machine."""

from functools import partial

from grafana_foundation_sdk.models import units
from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board, host_variable
from .fleet import causes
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
    time_column,
)
from .queries import (
    CHOSEN,
    FROM,
    HYPERVISOR,
    OVERLAPS_RANGE,
    TO,
    TOP,
    figures,
    hosts_that_time,
    hosts_where,
    peak,
    series,
    start_of_last,
    totals,
)
from .timings import timing_graph, timing_table

_LAST_DAY = f"time BETWEEN {start_of_last(days=1)} AND {TO}"
_PROGRAMS = f"process_minutes WHERE {_LAST_DAY} AND {CHOSEN}"
_PROGRAMS_NEED = "It needs the agent's helpers, perfmon's `Process` or procstat."
_LOAD = (
    Column("Most users", peak("users"), COUNT, decimals=0),
    metric_column("Mean CPU", "cpu_pct", "cpu_high"),
    metric_column("Peak CPU", "cpu_pct", "cpu_high", peak("cpu_pct")),
    metric_column("Mean ready", "cpu_ready_pct", "cpu_ready"),
    metric_column("Mean memory", "mem_used_gb"),
    metric_column("Mean IOPS", "iops"),
    metric_column("Disk latency", "disk_latency_ms", "disk_latency"),
)
_graph_of_few = partial(metric_graph, few=True)
_BUSIEST = '"Peak CPU" DESC NULLS LAST, 1'


def findings(on: str = CHOSEN) -> Panel:
    return listing(
        "Findings",
        "Rules that held on these machines in this range, the newest first.",
        [
            SEVERITY,
            *ANY_HOST,
            Column("Finding", "findings.title", width=320),
            Column("Where", "instance"),
            Column("Worst", "peak", COUNT, decimals=1),
            Column("Level", "threshold", COUNT, decimals=1),
            Column("Unit", "unit"),
            time_column("Began", "started_at"),
            time_column("Ended", "ended_at"),
        ],
        f"findings LEFT JOIN rules USING (rule) WHERE {OVERLAPS_RANGE} AND {on}",
        order="started_at DESC",
        empty="None found",
    )


def _program_graph(title: str, about: str, column: str, unit: str) -> Panel:
    labels = {"host": "host", "process": "process"}
    rows = f"process_minutes WHERE {_LAST_DAY} AND process IS NOT NULL"
    # A program never passes the sum of its highest minute in each session.
    peaks = f"SELECT host, process, max({column}) AS most FROM {rows} GROUP BY host, process, user_name, session_id"
    bounds = (
        f"SELECT host, process, sum(greatest(most, 0)) AS bound FROM ({peaks} HAVING {CHOSEN}) GROUP BY ALL"
    )
    sql = series(rows, f"sum({column}) / count(DISTINCT time)", labels, bounds=bounds)
    description = (
        f"{about} In the last day of the range, the {TOP} programs that go highest. {_PROGRAMS_NEED}"
    )
    return graph(title, description, sql, unit=unit, name=list(labels))


def _programs() -> list[Panel]:
    who = [Column("Program", "coalesce(process, '(the rest)')"), USER, host_column("session-host")]

    def last(column: str, metric: str) -> str:
        return f"arg_max({column}, time) FILTER (metric = '{metric}')"

    return [
        _program_graph(
            "CPU by program", "Its share of the machine, in all sessions.", "cpu_pct", units.Percent
        ),
        _program_graph("Memory by program", "Its memory, in all sessions.", "mem_gb", units.Gibibytes),
        listing(
            "Programs, in the last day of the range",
            f"Each person's programs, those that used the most CPU first. {_PROGRAMS_NEED}",
            [
                *who,
                Column("CPU time", "sum(busy_cpus) * 60", units.Seconds, decimals=1),
                Column("Peak CPU", "max(cpu_pct)", units.Percent, decimals=1),
                Column("Most memory", "max(mem_gb)", units.Gibibytes, decimals=2),
                Column("Peak I/O", "max(io_per_s)", units.IOOpsPerSecond, decimals=0),
                Column("Most handles", "max(handles)", COUNT, decimals=0),
                time_column("Last seen", "max(time)"),
            ],
            f"{_PROGRAMS} GROUP BY process, user_name, host",
            order='"CPU time" DESC NULLS LAST, 1',
        ),
        listing(
            "Leaks",
            "Programs whose memory or handles kept growing in this range, as they stood when last seen growing.",
            [
                *who,
                Column("Memory", last("size", "mem_gb"), units.Gibibytes, decimals=2),
                Column("Growth an hour", last("per_hour", "mem_gb"), units.Gibibytes, decimals=2),
                Column("Memory lasts", last("hours_left", "mem_gb"), units.Hours, decimals=1),
                Column("Handles", last("size", "handles"), COUNT, decimals=0),
                Column("More an hour", last("per_hour", "handles"), COUNT, decimals=0),
                time_column("Last seen", "max(time)"),
            ],
            f"leaks WHERE time BETWEEN {FROM} AND {TO} AND {CHOSEN} GROUP BY process, user_name, host",
            order='"Memory lasts" NULLS LAST, 1',
            empty="None found",
        ),
    ]


def hypervisor() -> Dashboard:
    panels = [
        listing(
            "Hypervisors",
            "The busiest first. `CPU basis` is `turbo` where the inventory has `turbo_mhz`.",
            [host_column("hypervisor"), Column("CPU basis", "arg_max(cpu_basis, time)"), *_LOAD],
            f"{totals(CHOSEN)} GROUP BY host",
            order=_BUSIEST,
        ),
        _graph_of_few("CPU, adjusted for turbo", "cpu_pct", "cpu_high"),
        _graph_of_few("CPU, nominal", "cpu_pct_nominal"),
        _graph_of_few("CPU ready of the worst VM", "cpu_ready_pct", "cpu_ready"),
        _graph_of_few("Users", "users"),
        _graph_of_few("Memory in use", "mem_used_gb", width=8),
        _graph_of_few("Ballooned memory", "mem_balloon_gb", "memory_balloon", width=8),
        _graph_of_few("Swapping", "swap_in_kbps", "memory_swap", width=8),
        _graph_of_few("Disk latency", "disk_latency_ms", "disk_latency", host_opens="storage", width=8),
        _graph_of_few("IOPS", "iops", host_opens="storage", width=8),
        _graph_of_few("Network", "net_kbps", width=8),
        listing(
            "Their VMs, in the last two days of the range",
            "Each VM while it ran on these hypervisors, the busiest first.",
            [*ANY_HOST, Column("Ran on", "parent_host"), *_LOAD],
            # An hour has only its last hypervisor, so this must read minutes.
            f"{figures(f'parent_{CHOSEN}', start_of_last(days=2))} GROUP BY host, role, parent_host",
            order=_BUSIEST,
        ),
        findings(f"({CHOSEN} OR parent_{CHOSEN})"),
    ]
    choose = host_variable("Hypervisor", hosts_where(HYPERVISOR))
    return board("hypervisor", "Hypervisor", "ESXi and Hyper-V hosts, and their VMs.", panels, choose=choose)


def session_host() -> Dashboard:
    panels = [
        listing(
            "Session hosts and desktops",
            "The busiest first.",
            [
                host_column("session-host"),
                host_column("hypervisor", "arg_max(parent_host, time)", "Hypervisor"),
                *_LOAD,
            ],
            f"{totals(CHOSEN)} GROUP BY host",
            order=_BUSIEST,
        ),
        metric_graph("Users", "users", host_opens="session-host"),
        metric_graph("Input delay", "input_delay_ms", "input_delay", host_opens="session-host"),
        metric_graph("CPU", "cpu_pct", "cpu_high", width=8),
        metric_graph("CPU queue", "cpu_queue_per_cpu", "cpu_queue", width=8),
        metric_graph("CPU ready", "cpu_ready_pct", "cpu_ready", width=8),
        metric_graph("Available memory", "mem_available_pct", "memory_low", width=8),
        metric_graph("Committed memory", "mem_commit_pct", "memory_commit", width=8),
        metric_graph("Disk latency", "disk_latency_ms", "disk_latency", host_opens="storage", width=8),
        metric_graph("Round trip", "rtt_ms", "session_rtt"),
        metric_graph("ICA latency", "ica_latency_ms", "ica_latency"),
        listing(
            "People, in the last day of the range",
            "Sessions on these machines, those that used the most CPU first.",
            [
                USER,
                host_column("session-host"),
                metric_column("Mean CPU", "cpu_pct", sql="avg(cpu_pct)"),
                metric_column("Most memory", "mem_gb", sql="max(mem_gb)"),
                metric_column("Worst input delay", "input_delay_ms", "input_delay", "max(input_delay_ms)"),
                time_column("Last seen", "max(time)"),
            ],
            f"user_minutes WHERE {_LAST_DAY} AND {CHOSEN} GROUP BY user_name, host, session_id, logon_time",
            order="sum(cpu_pct) DESC NULLS LAST, 1",
        ),
        *_programs(),
        causes(
            "Causes and culprits",
            "The candidates for each incident that touched these machines in this range. Rank 1 is the likely cause.",
            f"{OVERLAPS_RANGE} AND incident_id IN (SELECT incident_id FROM findings WHERE {CHOSEN})",
        ),
        findings(),
    ]
    choose = host_variable("Host", hosts_where("(role IN ('session-host', 'desktop') OR role IS NULL)"))
    return board("session-host", "Session host", "The machines that people work on.", panels, choose=choose)


def storage() -> Dashboard:
    panels = [
        metric_graph("Disk latency", "disk_latency_ms", "disk_latency"),
        metric_graph("IOPS", "iops"),
        metric_graph("Latency inside ESXi", "disk_kernel_latency_ms", "disk_kernel_latency"),
        metric_graph("Size of SMB writes", "smb_write_bytes", "smb_merge_crawl"),
        listing(
            "Disks, in the last day of the range",
            "The slowest first. A VM's I/O shows again on its hypervisor, so do not add the rows up.",
            [
                host_column("storage"),
                Column("Disk", "instance"),
                metric_column(
                    "Latency",
                    "disk_latency_ms",
                    "disk_latency",
                    "coalesce(weighted_avg(value, nullif(weight, 0)), avg(value))",
                ),
                metric_column("Worst minute", "disk_latency_ms", "disk_latency", "max(value)"),
                Column("IOPS while in use", "avg(weight)", units.IOOpsPerSecond, decimals=1),
            ],
            f"instance_minutes WHERE metric = 'disk_latency_ms' AND {_LAST_DAY} AND {CHOSEN} "
            "GROUP BY host, instance",
            order='"Latency" DESC NULLS LAST, 1',
        ),
        metric_graph("PVS write cache used", "pvs_cache_used_pct", "pvs_cache_full"),
        metric_graph("Time until the cache is full", "pvs_hours_to_full", "pvs_cache_filling"),
        metric_graph("PVS cache in RAM", "pvs_ram_cache_gb"),
        metric_graph("PVS cache on disk", "pvs_overflow_gb"),
        findings(f"findings.resource IN ('storage', 'disk_space', 'smb', 'pvs_cache') AND {CHOSEN}"),
    ]
    choose = host_variable("Host", hosts_where("true"))
    return board("storage", "Storage and PVS cache", "Disks, shares and write caches.", panels, choose=choose)


def web() -> Dashboard:
    probes = "kind IN ('http', 'broker')"
    target = {"host": "host", "target": "coalesce(name, kind)"}
    panels = [
        _graph_of_few("ASP.NET queue", "aspnet_queue", "aspnet_queue", width=8),
        _graph_of_few("Requests", "aspnet_requests_per_s", width=8),
        _graph_of_few("Refused requests", "aspnet_rejected_per_min", "aspnet_rejections", width=8),
        _graph_of_few("Wait in the queue", "aspnet_wait_ms", "aspnet_wait", width=8),
        _graph_of_few("Execution time", "aspnet_execution_ms", "aspnet_execution", width=8),
        _graph_of_few("CPU", "cpu_pct", "cpu_high", width=8),
        timing_graph("Web page answers", f"kind = 'http' AND {CHOSEN}", target, "http_slow", width=8),
        timing_graph("XML broker answers", f"kind = 'broker' AND {CHOSEN}", target, "broker_slow", width=8),
        _graph_of_few("Busy broker threads", "broker_busy_threads", "broker_threads", width=8),
        timing_table("Probes", f"{probes} AND {CHOSEN}"),
        findings(),
    ]
    servers = hosts_where("role IN ('web', 'broker')")
    choose = host_variable("Server", f"{servers} UNION {hosts_that_time(probes)}")
    return board("web", "Web tier and brokers", "The way in: IIS and the XML brokers.", panels, choose=choose)
