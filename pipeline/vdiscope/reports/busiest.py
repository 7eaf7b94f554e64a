"""Who used the machines: the busiest processes, VMs and people."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from vdiscope.periods import Period
from vdiscope.query.records import Record
from vdiscope.reports.document import Listing, Section, Table, cell_text, one_line
from vdiscope.reports.scope import Scope

_MOST_ROWS = 10
_MOST_LISTED = 8
# Those that lead in memory or in I/O are listed too, however little CPU they use.
_OTHER_LEADERS = 2
_PROCESSES = {
    "process": "Process",
    "host": "Machine",
    "user_name": "User",
    "cpu_pct": "CPU %",
    "cpu_pct_peak": "Peak %",
    "busy_cpus": "CPUs busy",
    "peak_at": "Peak at",
    "mem_gb": "Most memory GB",
    "io_per_s": "I/O a second",
}
_PEOPLE = {
    "user_name": "User",
    "cpu_pct": "Session CPU %",
    "mem_gb": "Most memory GB",
    "input_delay_ms": "Worst input delay ms",
    "rtt_ms": "Worst round trip ms",
}
_VMS = {
    "vm": "VM",
    "cpu_mhz": "CPU MHz",
    "cpu_pct": "CPU %",
    "cpu_ready_pct": "Ready %",
    "mem_used_gb": "Used GB",
    "iops": "IOPS",
}
# A hypervisor's people are those of the VMs that ran on it at the time.
_SESSIONS = """(FROM user_minutes UNION ALL
                SELECT u.* REPLACE (m.parent_host AS host)
                FROM user_minutes u JOIN host_minutes m USING (host, time))"""
# A row for each stretch of one machine's time that is asked about.
_WINDOWS = """(SELECT unnest($hosts::VARCHAR[]) AS host, unnest($starts::TIMESTAMPTZ[]) AS since,
                     unnest($ends::TIMESTAMPTZ[]) AS until, unnest(range(len($hosts))) AS place)"""
Stretches = Sequence[tuple[str, Period]]


def window_values(stretches: Stretches) -> dict[str, object]:
    """For `in_windows`, with a `$start` and `$end` that hold them all, which spares reading other files."""
    starts, ends = [each.start for _, each in stretches], [each.end for _, each in stretches]
    hosts = [host for host, _ in stretches]
    return {"hosts": hosts, "starts": starts, "ends": ends, "start": min(starts), "end": max(ends)}


def in_windows(table: str) -> str:
    return f"""{table} JOIN {_WINDOWS} USING (host)
               WHERE time >= since AND time < until AND time >= $start AND time < $end"""


def _processes(scope: Scope, stretches: Stretches, most: int, together: bool = False) -> list[Record]:
    """A mean is over all the minutes with process data, so a program that ran for half of them counts half."""
    if not stretches:
        return []
    # By CPUs and not by the share, which would favour the smallest machines.
    busiest = "sum(busy * seconds) / covered DESC, mem_gb DESC, io_per_s DESC, process, host, user_name"
    among = "" if together else "PARTITION BY place"
    return scope.ask(
        f"""WITH minutes AS (
                SELECT place, host, process, user_name, time,
                    sum(cpu_pct) AS cpu, sum(busy_cpus) AS busy, sum(mem_gb) AS memory, sum(io_per_s) AS io
                FROM {in_windows("process_minutes")} GROUP BY ALL),
            timed AS (
                SELECT m.*, coalesce(h.seconds, 60) AS seconds FROM minutes m
                LEFT JOIN (FROM host_minutes WHERE time >= $start AND time < $end) h USING (host, time)),
            -- A log's first sample has sizes, but no rates yet.
            covered AS (
                SELECT place, sum(seconds) AS covered
                FROM (SELECT DISTINCT place, time, seconds FROM timed WHERE coalesce(busy, io) IS NOT NULL)
                GROUP BY place)
            SELECT place, host, process, user_name,
                sum(cpu * seconds) / covered AS cpu_pct, max(cpu) AS cpu_pct_peak,
                -- A share needs the number of CPUs, which a log may lack.
                if(count(cpu) = 0, sum(busy * seconds) / covered, NULL) AS busy_cpus,
                arg_min(time, (-round(busy, 6), time)) FILTER (busy > 0) AS peak_at,
                max(memory) AS mem_gb, sum(io * seconds) / covered AS io_per_s
            FROM timed LEFT JOIN covered USING (place) WHERE process IS NOT NULL
            GROUP BY place, host, process, user_name, covered
            QUALIFY row_number() OVER ({among} ORDER BY {busiest}) <= {most}
                OR mem_gb > 0 AND row_number() OVER ({among} ORDER BY mem_gb DESC, process) <= {_OTHER_LEADERS}
                OR io_per_s > 0 AND row_number() OVER ({among} ORDER BY io_per_s DESC, process) <= {_OTHER_LEADERS}
            ORDER BY {busiest}""",
        **window_values(stretches),
    )


def _people(scope: Scope, stretches: Stretches) -> list[Record]:
    """Those who waited longest for their input, and then those who used most."""
    return scope.ask(
        f"""SELECT place, user_name, avg(cpu_pct) AS cpu_pct, max(mem_gb) AS mem_gb,
                max(input_delay_ms) AS input_delay_ms, max(rtt_ms) AS rtt_ms
            FROM {in_windows(_SESSIONS)} GROUP BY place, user_name
            ORDER BY max(input_delay_ms) DESC, avg(cpu_pct) DESC, user_name""",
        **window_values(stretches),
    )


def _guests(scope: Scope, stretches: Stretches) -> list[Record]:
    means = ", ".join(f'{scope.rollup(name)} AS "mean {name}"' for name in list(_VMS)[1:])
    rows = scope.ask(
        f"""SELECT place, vm, {means}
            FROM {in_windows("(SELECT * REPLACE (parent_host AS host), host AS vm FROM stored.host_minutes)")}
            GROUP BY place, vm ORDER BY "mean cpu_mhz" DESC, "mean cpu_pct" DESC, vm""",
        **window_values(stretches),
    )
    return [{name.removeprefix("mean "): value for name, value in row.items()} for row in rows]


def listings(scope: Scope, stretches: Stretches, most_people: int) -> list[list[Listing]]:
    """For each stretch, its VMs, its processes and its people."""
    found: list[list[Listing]] = [[] for _ in stretches]
    if not stretches:
        return found
    shown = {name: heading for name, heading in _PROCESSES.items() if name != "host"}
    for place, rows in _by_place(_guests(scope, stretches)).items():
        found[place].append(_listing(scope, "Busiest VMs", _VMS, rows[:_MOST_ROWS]))
    for place, rows in _by_place(_processes(scope, stretches, _MOST_LISTED)).items():
        found[place].append(_listing(scope, "Busiest processes", shown, rows))
    for place, rows in _by_place(_people(scope, stretches)).items():
        title = (
            "People"
            if len(rows) <= most_people
            else f"The {most_people} of {len(rows)} people who waited longest"
        )
        found[place].append(_listing(scope, title, _PEOPLE, rows[:most_people]))
    return found


def _by_place(rows: Sequence[Record]) -> dict[int, list[Record]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["place"]].append(row)
    return grouped


def _listing(scope: Scope, title: str, headings: Mapping[str, str], rows: Sequence[Record]) -> Listing:
    columns = Table(title, headings, rows).columns
    return Listing(
        title,
        [headings[name] for name in columns],
        [[one_line(cell_text(row[name], scope.clock)) for name in columns] for row in rows],
    )


def busiest_processes(scope: Scope) -> Table:
    stretches = [(host, scope.period) for host in sorted(scope.host_names)]
    rows = _processes(scope, stretches, _MOST_ROWS, together=True)
    headings = {name: text for name, text in _PROCESSES.items() if name != "host" or len(stretches) > 1}
    note = (
        "All processes of one name and user count as one. CPU is the mean share of the whole machine, "
        "and a peak is the highest minute. Those that lead in memory or I/O are listed too."
    )
    return Table("Busiest processes", headings, rows, note)


def busiest_vms(scope: Scope) -> Table:
    """By the MHz that they take from their hypervisor, since a small VM is soon at 100%."""
    vms = [host for host in scope.hosts if host["parent_host"]]
    if not vms:
        return Table("Busiest VMs", {}, [])
    more = {
        row["host"]: row
        for row in scope.ask(
            f"""SELECT host, {scope.rollup("cpu_mhz")} AS cpu_mhz, max(mem_balloon_gb) AS mem_balloon_gb,
                    arg_min(time, (-round(cpu_pct, 6), time)) FILTER (cpu_pct > 0) AS peak_at
                FROM stored.host_minutes WHERE time >= $start AND time < $end GROUP BY host"""
        )
    }
    rows = [vm | more[vm["host"]] for vm in vms]
    rows.sort(key=lambda row: (-(row["cpu_mhz"] or 0), -(row["cpu_pct"] or 0), -(row["mem_used_gb"] or 0)))
    headings = {"host": "VM", "parent_host": "Runs on", "cpu_mhz": "CPU MHz", "cpu_pct": "CPU %"}
    headings |= {"cpu_pct_peak": "Peak %", "peak_at": "Peak at", "cpu_ready_pct": "Ready %"}
    headings |= {
        "mem_used_gb": "Used GB",
        "mem_balloon_gb": "Most ballooned GB",
        "iops": "IOPS",
        "disk_latency_ms": "Disk ms",
    }
    return Table(
        "Busiest VMs", headings, rows[:_MOST_ROWS], "Figures are means, and a peak is the highest minute."
    )


def busiest_section(scope: Scope) -> Section:
    tables = [table for table in (busiest_processes(scope), busiest_vms(scope)) if table.rows]
    title = tables[0].title if len(tables) == 1 else "Busiest processes and VMs"
    return Section(title, tables=tables, page_only=True)
