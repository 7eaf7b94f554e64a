"""The tables that reports and the terminal summary share."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from vdiscope.display import counted, some_of
from vdiscope.query.records import Record
from vdiscope.reports.document import Section, Table, quantity
from vdiscope.reports.scope import Scope
from vdiscope.studies.plateau import on_plateaus_sql

PER_USER = {
    "cpu_mhz_per_user": "CPU MHz",
    "cpu_pct_per_user": "CPU %",
    "mem_gb_per_user": "Memory GB",
    "iops_per_user": "IOPS",
    "net_kbps_per_user": "Net KB/s",
}
_LOAD = {
    "host": "Machine",
    "role": "Role",
    "pool": "Pool",
    "users_peak": "Most users",
    "cpu_pct": "CPU %",
    "cpu_pct_peak": "Peak %",
    "cpu_basis": "Basis",
    "cpu_ready_pct": "Ready %",
    "mem_used_gb": "Used GB",
    "mem_available_gb": "Least free GB",
    "mem_commit_pct": "Peak commit %",
    "iops": "IOPS",
    "disk_latency_ms": "Disk ms",
    "net_kbps": "Net KB/s",
}
_MOST_NAMED = 5
_RESOURCES = {
    "cpu": "CPU",
    "appv": "App-V",
    "smb": "SMB",
    "pvs_cache": "PVS cache",
    "experience": "session delays",
}
_WORDS = {word: word.upper() for word in ("cpu", "gpu", "iops", "gb", "http", "ica", "pvs", "smb")} | {
    "appv": "App-V",
    "aspnet": "ASP.NET",
    "kbps": "KB/s",
    "mem": "memory",
    "mhz": "MHz",
    "net": "network",
    "pct": "%",
    "rtt": "round trip",
}
_FIGURE_NAMES = {
    "users": "Users",
    "cpu_pct": "CPU %",
    "cpu_mhz_per_user": "CPU MHz a user",
    "cpu_pct_per_user": "CPU % a user",
    "mem_gb_per_user": "Memory GB a user",
    "iops_per_user": "IOPS a user",
    "net_kbps_per_user": "Network KB/s a user",
    "vcpus": "vCPUs",
    "vcpus_per_core": "vCPUs a core",
    "users_per_core": "Users a core",
    "users_per_vcpu": "Users a vCPU",
}


def figure_name(metric: str) -> str:
    """Those of timings and benchmarks are made of words that a site may choose."""
    words = " ".join(_WORDS.get(word, word) for word in metric.replace("mb_per_s", "MB/s").split("_"))
    return _FIGURE_NAMES.get(metric, words[:1].upper() + words[1:])


def load(title: str, hosts: Sequence[Record]) -> Table:
    return Table(title, _LOAD, hosts, "Figures are means, and a peak is the highest minute.", "machines")


def cost_per_user(scope: Scope) -> Table:
    costs = ", ".join(f'{scope.rollup(name)} AS "{name}"' for name in PER_USER)
    rows = scope.ask(
        f"""WITH m AS NOT MATERIALIZED (
                FROM stored.host_minutes
                WHERE time >= $start AND time < $end AND users IS NOT NULL AND {on_plateaus_sql(scope.plateaus)}),
            -- A row of a slow log counts in each of its minutes, so that several machines' logs line up.
            together AS (
                SELECT pool, role, sum(users) AS users
                FROM (SELECT time - to_minutes(unnest(range(minutes))) AS time, pool, role, users FROM m)
                GROUP BY pool, role, time)
            SELECT costs.*, users_peak
            FROM (SELECT pool, role, count(DISTINCT host) AS machines, {costs} FROM m GROUP BY pool, role) costs
            JOIN (SELECT pool, role, max(users) AS users_peak FROM together GROUP BY pool, role) peaks
                ON costs.pool = peaks.pool AND costs.role IS NOT DISTINCT FROM peaks.role
            WHERE users_peak > 0
            ORDER BY coalesce(costs.role IN ('esxi', 'hyperv'), false) DESC, users_peak DESC, 1, 2"""
    )
    return Table(
        "Cost per user",
        {
            "pool": "Pool",
            "role": "Measured on",
            "machines": "Machines",
            "users_peak": "Most users",
            **PER_USER,
        },
        rows,
        "Each machine's total over its users, idle cost and any servers on a hypervisor included. "
        "A hypervisor and its VMs carry the same users, so do not add their rows."
        + "".join(f" {each}" for each in plateau_sentences(scope)),
        "cost-per-user",
        ("pool", "role", "cpu_mhz_per_user", "mem_gb_per_user", "iops_per_user"),
    )


def plateau_sentences(scope: Scope) -> list[str]:
    cpu = (
        {host["host"]: host["cpu_pct"] for host in at_full_load(scope, "hosts_between")}
        if scope.plateaus
        else {}
    )
    return [
        each.sentence(scope.clock.zone)
        + ("" if cpu[each.host] is None else f" CPU was {quantity(cpu[each.host], '%')} then.")
        for each in scope.plateaus
    ]


def at_full_load(scope: Scope, macro: str) -> list[Record]:
    """The rows of a macro over the period, but over its plateau for a machine whose users were stated."""
    sql = f"FROM {macro}($start, $end)"
    tested = {each.host for each in scope.plateaus}
    return [row for row in scope.ask(sql) if row["host"] not in tested] + [
        row
        for each in scope.plateaus
        for row in scope.over(each.period).ask(f"{sql} WHERE host = $host", host=each.host)
    ]


def baselines(scope: Scope) -> Table:
    rows = [row for row in at_full_load(scope, "against_baselines") if row["measured"] is not None]
    rows.sort(key=lambda row: (row["host"], row["baseline"], row["metric"]))
    headings = {"host": "Machine", "baseline": "Baseline", "figure": "Figure", "measured": "Measured"}
    return Table(
        "Against baselines",
        headings | {"reference": "Published", "change_pct": "Difference %", "note": "What differs"},
        [row | {"figure": figure_name(row["metric"])} for row in rows],
        "Measured in each machine's busiest minutes, since baselines are published at full load.",
        "baselines",
        ("host", "figure", "measured", "reference", "note"),
    )


def timings(scope: Scope) -> Table:
    rows = scope.ask(
        """SELECT *, CASE cold WHEN true THEN 'cold' WHEN false THEN 'warm' END AS start
           FROM timing_stats_between($start, $end) ORDER BY kind, name, cold"""
    )
    headings = {"kind": "Kind", "name": "Name", "start": "Start", "runs": "Runs", "median_ms": "Median ms"}
    return Table(
        "Timings", headings | {"p95_ms": "95th pct ms", "failed_pct": "Failed %"}, rows, file="timings"
    )


def benchmarks(scope: Scope) -> Table:
    headings = {
        "file": "File",
        "test": "Test",
        "target": "Target",
        "iops": "IOPS",
        "mb_per_s": "MB/s",
        "latency_ms": "Latency ms",
        "latency_p95_ms": "95th pct ms",
    }
    headings |= {"requests_per_s": "Requests/s", "errors_pct": "Errors %", "cpu_pct": "CPU %"}
    # Reading them means searching the raw samples, which is worth it only if such a file was imported.
    imported = scope.ask("FROM imports WHERE format IN ('diskspd', 'iometer', 'wcat')")
    rows = scope.ask("FROM benchmarks ORDER BY time, file, test, iops DESC") if imported else []
    return Table("Benchmarks", headings, rows)


def rejected(scope: Scope) -> Table:
    """By counter, since a broken one gives the same fault again and again."""
    rows = scope.ask(
        """SELECT host, object || '\\' || counter AS counter, reason, count(*) AS readings, min(time) AS first,
               format('{:g}', arg_min(value, time)) AS value
           FROM rejected_samples WHERE time >= $start AND time < $end
           GROUP BY 1, 2, 3 ORDER BY readings DESC, 1, 2, 3"""
    )
    headings = {"host": "Machine", "counter": "Counter", "readings": "Readings", "first": "First at"}
    note = "They cannot be true, so they are in no figure. The `rejected_samples` view has each one."
    return Table("Rejected readings", headings | {"value": "First value", "reason": "Why"}, rows, note)


@dataclass(frozen=True)
class Gap:
    needs: str
    checks: list[str]
    hosts: list[str]


def gaps(scope: Scope) -> list[Gap]:
    """One for each thing that is missing, the most widespread first."""
    titles: dict[str, dict[str, None]] = defaultdict(dict)
    hosts: dict[str, dict[str, None]] = defaultdict(dict)
    missing = [(check.why_not, check.rule.title, check.host) for check in scope.checks if check.why_not]
    if all(host["users_peak"] is None for host in scope.hosts):
        why = f"needs {scope.site.catalog.metrics['users'].needs}"
        missing += [(why, "Cost per user", host["host"]) for host in scope.hosts]
    for why, title, host in missing:
        titles[why][title], hosts[why][host] = None, None
    return [
        Gap(why.removeprefix("needs "), list(titles[why]), list(hosts[why]))
        for why in sorted(hosts, key=lambda why: (-len(hosts[why]), why))
    ]


def gaps_text(scope: Scope) -> str:
    """By resource, since the checks are too many for a line."""
    skipped = [check for check in scope.checks if check.why_not]
    lacking = [each for each in skipped if not re.fullmatch(r"needs \d+ minutes of data", each.why_not or "")]
    said = []
    if lacking:
        where = f" on {counted(len({each.host for each in lacking}), 'machine')}" * (len(scope.hosts) > 1)
        resources = dict.fromkeys(each.rule.resource for each in lacking)
        which = some_of([_RESOURCES.get(name, name.replace("_", " ")) for name in resources], _MOST_NAMED)
        said.append(f"{counted(len(lacking), 'check')}{where} had too few counters or readings ({which}).")
    if brief := len(skipped) - len(lacking):
        said.append(f"{counted(brief, 'check')} would need more minutes of data.")
    if scope.source == "esxtop" and len(scope.hosts) > 1:
        said.append("esxtop does not see inside the VMs.")
    if scope.hosts and all(host["users_peak"] is None for host in scope.hosts):
        said.append("Cost per user needs a session counter or `--users`.")
    return " ".join(said)


def not_evaluated(scope: Scope) -> Section:
    rows = [
        {
            "check": "; ".join(gap.checks),
            "where": some_of(gap.hosts, 2) if len(gap.hosts) <= 3 else counted(len(gap.hosts), "machine"),
            "needs": gap.needs,
        }
        for gap in gaps(scope)
    ]
    headings = {"check": "Check", "where": "On", "needs": "Needs"}
    return Section(
        "Not evaluated", gaps_text(scope), tables=[Table("What each needs", headings, rows, folded=True)]
    )
