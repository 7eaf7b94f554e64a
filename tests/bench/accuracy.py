"""How many injected incidents are found, and how many raised ones are real, on simulated fortnights.

    python tests/bench/accuracy.py SEED...

Each seed gives one fortnight of 200 machines with incidents and one without. PAL's fixed thresholds are
applied to the same minutes for comparison.
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import derive, rows, store_live
from vdiscope.periods import DAY, Period
from vdiscope.simulation import fortnight

INJECTED = 44
SLACK = timedelta(minutes=15)
# The resources that count as the right cause of each simulated kind.
CAUSES = {
    "esxi_cpu": {"cpu"},
    "hyperv_cpu": {"cpu"},
    "cpu_runaway": {"cpu"},
    "cpu_ready": {"cpu"},
    "cpu_per_user": {"cpu"},
    "esxi_memory": {"memory"},
    "guest_memory": {"memory"},
    "hypervisor_storage": {"storage"},
    "pool_storage": {"storage"},
    "network_drops": {"network"},
    "aspnet_queue": {"web"},
    "broker_busy": {"broker"},
    "slow_appv": {"appv"},
    "slow_logons": {"logon"},
    "ica_latency": {"session_network"},
    "pvs_cache_full": {"pvs_cache"},
    "ram_cache_overflow": {"pvs_cache"},
    "vdisk_merge": {"smb"},
    "silent_agent": {"agent"},
    "silent_hypervisor": {"agent"},
}
# PAL's warning and critical levels, for the counters that the estate sends. It reads Windows logs only.
PAL = [
    ("cpu", "cpu_pct", "role NOT IN ('esxi', 'hyperv')", 50, 80),
    ("cpu", "cpu_pct", "role = 'hyperv'", 75, 90),
    ("cpu", "cpu_queue_per_cpu", "role <> 'esxi'", 2, 10),
    ("memory", "100 - mem_available_pct", "role <> 'esxi'", 90, 95),
    ("memory", "mem_commit_pct", "role <> 'esxi'", 80, 90),
    ("storage", "disk_latency_ms", "role <> 'esxi'", 15, 25),
    ("network", "net_busy_pct", "role <> 'esxi'", 30, 50),
    ("web", "aspnet_queue", "true", 2, 10),
    ("web", "aspnet_execution_ms", "true", 5000, 8000),
    ("broker", "broker_busy_threads", "true", 9.99, 15.99),
]


@dataclass(frozen=True)
class Raised:
    host: str | None
    pool: str | None
    resource: str
    severity: str
    start: datetime
    end: datetime
    summary: str


def fill_with(estate, data):
    for day in Period(estate.plan.start, estate.plan.end).split(DAY / 2):
        store_live(data, estate.lines(day.start, day.end))
    (data / "inventory.csv").write_text(estate.inventory_csv())


def raised_by_vdiscope(data):
    columns = 'host, pool, resource, severity, started_at AS start, last_seen_at AS "end", summary'
    return [Raised(**row) for row in rows(data, f"SELECT {columns} FROM incidents")]


def raised_by_pal(data):
    """PAL cuts a log into 30 slices and judges each slice's mean. Here a log is one host's day.

    Slices in a row count as one alert, which is kinder to PAL than its own report is.
    """
    slices = " UNION ALL ".join(
        f"""SELECT host, any_value(pool) AS pool, '{resource}' AS resource, avg({value}) > {critical} AS critical,
                   time_bucket(INTERVAL 48 MINUTE, time) AS slice
            FROM host_minutes WHERE {where} GROUP BY host, slice HAVING avg({value}) > {warning}"""
        for resource, value, where, warning, critical in PAL
    )
    return [
        Raised(**row)
        for row in rows(
            data,
            f"""SELECT host, any_value(pool) AS pool, resource,
                       if(bool_or(critical), 'critical', 'warning') AS severity,
                       min(slice) AS start, max(slice) + INTERVAL 48 MINUTE AS "end", resource AS summary
                FROM (SELECT *, epoch(slice) / 2880
                                - dense_rank() OVER (PARTITION BY host, resource ORDER BY slice) AS run
                      FROM ({slices}))
                GROUP BY host, resource, run""",
        )
    ]


def at_once(raised, injected):
    return raised.end >= injected.start - SLACK and (
        injected.end is None or raised.start <= injected.end + SLACK
    )


def names_it(raised, injected, *, pools_by_host):
    """The right time, the right cause, and the machine at fault or, for a whole pool, that pool."""
    if injected.host:
        place = raised.host == injected.host
    else:
        place = raised.pool == injected.pool and (pools_by_host or raised.host is None)
    return at_once(raised, injected) and place and raised.resource in CAUSES[injected.kind]


def is_real(raised, injected):
    """Something injected was going on at that place and time."""
    touched = (
        raised.host in {injected.host, *injected.affected} if raised.host else raised.pool == injected.pool
    )
    return at_once(raised, injected) and touched


def score(raised, injected, *, pools_by_host=False):
    missed = [
        one
        for one in injected
        if not any(names_it(each, one, pools_by_host=pools_by_host) for each in raised)
    ]
    false = [each for each in raised if not any(is_real(each, one) for one in injected)]
    return missed, false


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--keep", type=Path, help="keep the stores here, and reuse them")
    parser.add_argument("--incidents", type=int, nargs="+", default=[INJECTED, 0])
    arguments = parser.parse_args()
    print("Simulated data\nseed  tool      injected  found  raised  real  critical")
    for seed in arguments.seeds:
        for count in arguments.incidents:
            estate = fortnight(seed, count)
            with tempfile.TemporaryDirectory() as scratch:
                data = (arguments.keep or Path(scratch)) / f"{seed}-{count}"
                if not data.exists():
                    fill_with(estate, data)
                derive(data)
                for tool, raised in (("vdiscope", raised_by_vdiscope(data)), ("PAL", raised_by_pal(data))):
                    missed, false = score(raised, estate.incidents, pools_by_host=tool == "PAL")
                    critical = sum(each.severity == "critical" for each in raised)
                    print(
                        f"{seed:<6}{tool:<10}{count:>8}{count - len(missed):>7}{len(raised):>8}"
                        f"{len(raised) - len(false):>6}{critical:>10}",
                        flush=True,
                    )
                    for line in [*(f"missed {one}" for one in missed), *(f"false {each}" for each in false)]:
                        if tool == "vdiscope":
                            print(line, file=sys.stderr)


if __name__ == "__main__":
    main()
