"""`vdiscope poll --once` on a week of a mock Citrix site, with what it finds beside the simulated truth.

python tests/bench/broker.py 5000 --work FOLDER
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from broker_site import simulated_site
from citrix_mock import CitrixMock
from harness import VDISCOPE, rows
from mock_server import PASSWORD
from vdiscope.periods import HOUR, now


def configured(data, mock):
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir(parents=True)
    (data / "secret").write_text(PASSWORD)
    account = "username = 'CORP\\monitor'\npassword_file = 'secret'"
    (data / "vdiscope.toml").write_text(f"[brokers.site]\nkind = 'citrix'\nurl = '{mock.url}'\n{account}")
    return data


def poll(data, mock):
    configured(data, mock)
    began = time.monotonic()
    process = subprocess.Popen([VDISCOPE, "poll", "--once", "--data", data, "--out", data / "report.html"])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(
        f"\n{time.monotonic() - began:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU-s, "
        f"{usage.ru_maxrss / 2**20:.2f} GB at most, {sum(each.rows or 0 for each in mock.queries):,} rows read"
    )


def compare(data, truth):
    def told(what, found, true):
        print(f"{what:<42}{found:>12,.3f}{true:>12,.3f}{found / true - 1:>+9.2%}")

    period, hours = (
        f"'{truth.start}', '{truth.summarised_until}'",
        (truth.summarised_until - truth.start) / HOUR,
    )
    print(f"\n{'':<42}{'found':>12}{'true':>12}")
    for row in rows(
        data,
        f"""SELECT pool, sum(users * users_weight) / 3600 AS user_hours,
                weighted_avg(cpu_pct_per_user, cpu_pct_per_user_weight) AS cpu,
                weighted_avg(mem_gb_per_user, mem_gb_per_user_weight) AS memory
            FROM figures_between({period}) GROUP BY pool ORDER BY pool""",
    ):
        pool = truth.pools[row["pool"]]
        told(f"{row['pool']}: mean users", row["user_hours"] / hours, pool.mean_users)
        told(f"{row['pool']}: CPU % a user", row["cpu"], pool.cpu_pct_per_user_in_use)
        told(f"{row['pool']}: memory GB a user", row["memory"], pool.mem_gb_per_user_in_use)
    [logons] = rows(
        data, f"SELECT count(*) AS n FROM timings WHERE kind = 'logon' AND time >= '{truth.start}'"
    )
    told("Logons", logons["n"], truth.timed_logons)
    failed = Counter(
        tuple(row.values()) for row in rows(data, "SELECT time, reason FROM connections WHERE NOT ok")
    )
    told("Failed connections", failed.total(), len(truth.failures))
    assert failed == Counter((each.time, each.reason) for each in truth.failures)
    machines = rows(data, "FROM machines WHERE host <> 'site'")
    assert {row["host"]: (row["pool"], row["role"]) for row in machines} == truth.machines
    print("Each machine has its true pool and role, and each failure its time and reason.")
    print(f"The truth: {truth.slow_phase}. Connections fail in {truth.failing_pool}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", type=int)
    parser.add_argument("--work", type=Path, default=Path("vdiscope-bench"))
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    site = simulated_site(options.machines, now(), seed=options.seed)
    with CitrixMock(site, page_size=1000) as mock:
        poll(options.work / "broker", mock)
    compare(options.work / "broker", site.truth)
