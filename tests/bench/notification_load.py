"""How many notifications an estate calls for, and whether any trouble is missed, late or told twice.

    python tests/bench/notification_load.py --trace FILE               a real CPU trace
    python tests/bench/notification_load.py --trace FILE --faults 40   with faults put on its quiet machines
    python tests/bench/notification_load.py --fortnight 1              a simulated fortnight, by its seed
    python tests/bench/notification_load.py --rough 1                  a simulated day with overlapping faults

A trace is a Parquet file with the columns vm, unix_time and cpu_pct.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from accuracy import IN_A_FORTNIGHT, fill_with

from harness import derive, rows, run
from vdiscope.simulation import fortnight, rough_estate

LINE = (
    "win_perf_counters,host=vm{},objectname=Processor,instance=_Total Percent_Processor_Time={} {}000000000"
)
FAULT_READINGS = 12
PER_DAY = """
    SELECT sum(n) AS notifications,
        round(sum(n) / (SELECT epoch(max(time) - min(time)) / 86400 FROM host_hours), 2) AS a_day,
        max(n) AS on_the_worst_day, count(*) FILTER (n > 2) AS days_over_2,
        (SELECT count(*) FROM incidents WHERE severity = 'critical') AS critical_incidents
    FROM (SELECT count(*) AS n FROM notifications WHERE reason <> 'resolved' GROUP BY time::DATE)"""
# A fault counts as notified by the first message about its incident from when it became a finding.
DELAYS = """
    SELECT count(*) AS faults, count(delay) AS notified, count(*) FILTER (delay <= 10) AS within_10_minutes,
        max(delay) AS longest_minutes
    FROM (SELECT min(epoch(n.time - f.found_at)) / 60 AS delay
          FROM findings f LEFT JOIN notifications n ON list_contains(n.incident_ids, f.incident_id)
              AND n.time >= date_trunc('minute', f.found_at) AND n.reason IN ('new', 'worse', 'wider')
          WHERE f.host IN ({hosts}) GROUP BY f.host)"""
HURTING = """
    WITH told AS (SELECT unnest(incident_ids) AS incident_id, reason, rule FROM notifications
                  WHERE reason IN ('new', 'worse', 'wider')),
    critical AS (SELECT *, incident_id IN (SELECT incident_id FROM told) AS notified,
                     incident_id IN (SELECT incident_id FROM findings WHERE felt) AS felt
                 FROM incidents WHERE severity = 'critical')
    SELECT count(*) FILTER (felt) AS felt_by_users, count(*) FILTER (felt AND notified) AS of_those_notified,
        count(*) FILTER (users_affected > 0) AS with_users,
        count(*) FILTER (users_affected > 0 AND notified) AS of_these_notified,
        (SELECT count(*) FROM (SELECT 1 FROM stored.notifications WHERE wanted AND reason IN ('new', 'worse', 'wider')
                               GROUP BY incident_id, reason
                               HAVING count(DISTINCT date_trunc('minute', time)) > 1)) AS twice_for_one_reason
    FROM critical"""


def load_trace(path, data, faults):
    """Gives the machines that got a fault: an hour at 100%, at a random time."""
    trace, chance = pl.read_parquet(path).sort("vm", "unix_time"), random.Random(1)
    calm = (
        trace.group_by("vm", maintain_order=True)
        .agg(pl.col("cpu_pct").max(), pl.len())
        .filter(pl.col("cpu_pct") < 50)
    )
    chosen = chance.sample(calm.filter(pl.col("len") > 10 * FAULT_READINGS).rows(), faults)
    firsts = {vm: chance.randrange(readings - 2 * FAULT_READINGS) for vm, _, readings in chosen}
    since = pl.int_range(pl.len()).over("vm") - pl.col("vm").replace_strict(
        firsts, default=None, return_dtype=pl.Int64
    )
    cpu = pl.when(since.is_between(0, FAULT_READINGS - 1)).then(100).otherwise(pl.col("cpu_pct").clip(0, 100))
    lines = (
        trace.with_columns(cpu_pct=cpu)
        .sort("unix_time")
        .select(pl.format(LINE, "vm", "cpu_pct", "unix_time"))
    )
    lines.write_csv(file := data.with_suffix(".lp"), include_header=False, quote_style="never")
    run("import", file, "--data", data)
    return [f"'vm{vm}'" for vm in firsts]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--trace", type=Path)
    source.add_argument("--fortnight", type=int)
    source.add_argument("--rough", type=int)
    parser.add_argument("--faults", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="Use this data folder, and leave it.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data, queries = options.keep or Path(scratch) / "data", [PER_DAY]
        if options.trace:
            if hosts := load_trace(options.trace, data, options.faults):
                queries = [DELAYS.format(hosts=", ".join(hosts))]
        else:
            rough = options.rough is not None
            fill_with(
                rough_estate(options.rough) if rough else fortnight(options.fortnight, IN_A_FORTNIGHT), data
            )
            derive(data)
            queries.append(HURTING)
        for query in queries:
            print(*(f"{name}: {value}" for name, value in rows(data, query)[0].items()), sep="\n")


if __name__ == "__main__":
    main()
