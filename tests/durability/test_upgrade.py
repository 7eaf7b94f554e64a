"""A folder that release 0.1.0 (commit fb0064e) made opens whole. Never make it again: add one for a new format.

`cases/format-1-retained/data` holds simulated values of two mornings. The samples of 2 March 2026 have passed their
retention, so its figures are frozen. 17 December has samples, an import, and one write that is still in the log.
The site has a catalog and rules of its own, and a mail waits. `answers` has what that release's views gave.
"""

import json
import shutil
import signal
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from compare import close_to
from harness import Served, age, derive, rows
from notify_support import Rounds, stay_on_loopback
from report_support import MailServer
from services import BUCKET
from vdiscope.periods import MINUTE

CASE = Path(__file__).parents[1] / "cases" / "format-1-retained"
FIGURES = ("samples", "imports", "host_minutes", "user_minutes", "timings", "hosts_between")
# Dies as `kill -9` would after its first write to the store. A write that is already done is not made again.
DIES_AFTER_ONE_STEP = """
import os, signal, sys, vdiscope
from vdiscope.store.table import Table
commit = Table.record
Table.record = lambda *given, **named: (commit(*given, **named), os.kill(os.getpid(), signal.SIGKILL))
vdiscope.connect(sys.argv[1])
"""


@pytest.fixture
def old(data):
    age(shutil.copytree(CASE / "data", data))
    return data


def assert_as_released(data, views, where=True, columns=None):
    for view in views:
        released = pl.read_parquet(CASE / "answers" / f"{view}.parquet").filter(where)
        # A machine that had no pool now has one.
        names = columns or [name for name in released.columns if name != "pool"]
        expected = released.select(names).sort(names, nulls_last=True).to_dicts()
        source = "hosts_between('-infinity', 'infinity')" if view == "hosts_between" else view
        found = rows(data, f"SELECT {', '.join(names)} FROM {source} ORDER BY ALL")
        assert expected, view
        assert [row for row in found if row in map(close_to, expected)] == list(map(close_to, expected)), view
        assert where is not True or len(found) == len(expected), view


def assert_whole(data):
    assert_as_released(data, FIGURES)
    # The hour of a slow log had another mean than its minutes had. It now has theirs.
    assert_as_released(data, ["host_hours"], pl.col("host") != "web1")
    assert rows(data, "SELECT cpu_pct FROM host_hours WHERE host = 'web1'") == [
        close_to({"cpu_pct": (40 + 5 * sum(range(45, 80, 5))) / 36})
    ]
    assert_as_released(data, ["findings"], columns=["rule", "host", "started_at", "severity", "peak"])
    assert_as_released(data, ["incidents"], columns=["incident_id", "started_at", "severity", "summary"])
    assert rows(data, "SELECT DISTINCT host, pool FROM machines ORDER BY host") == [
        {"host": host, "pool": pool}
        for host, pool in [
            ("app.north.example", "app.north.example"),
            ("app.south.example", "app.south.example"),
            ("esx1", "esx*"),
            ("rds1", "office"),
            ("web1", "web*"),
        ]
    ]
    assert (data / "format-version").read_text() == "2\n"


def assert_worked_out_again(data):
    """The frozen morning stays as it was, and the other gets the same figures from today's jobs."""
    assert rows(
        data, "SELECT DISTINCT month(time) AS month, logic > 0 AS again FROM stored.host_minutes ORDER BY 1"
    ) == [
        {"month": 3, "again": False},
        {"month": 12, "again": True},
    ]
    columns = ["time", "host", "users", "cpu_pct", "iops_per_user", "mem_used_gb", "print_jobs"]
    assert_as_released(data, ["host_minutes"], pl.col("host").is_not_null(), columns)
    assert_as_released(
        data, ["findings"], pl.col("kind") == "saturation", ["rule", "host", "started_at", "severity"]
    )
    # 20 minutes of 200 IOPS for 20 users, and 20 of 40 IOPS for 10.
    frozen = (
        "SELECT iops_per_user FROM hosts_between('2026-03-02 10:00', '2026-03-02 10:59') WHERE host = 'rds1'"
    )
    assert rows(data, frozen) == [close_to({"iops_per_user": 240 / 30})]
    pooled = "SELECT iops_per_user FROM fleet_hours WHERE pool = 'office' AND time = '2026-03-02 10:00'"
    assert rows(data, pooled) == [close_to({"iops_per_user": 240 / 30})]
    assert rows(data, "SELECT max(users) AS most FROM users_between('2026-03-02', '2026-03-03')") == [
        {"most": 20}
    ]


def test_it_opens_whole_and_a_server_replays_its_log_and_works_out_its_history(old):
    assert_whole(old)
    with Served(old, "--only", "collector", "--only", "jobs"):
        pass
    derive(old)
    assert_worked_out_again(old)
    assert rows(old, "SELECT cpu_pct FROM host_minutes WHERE host = 'rds1' ORDER BY time DESC LIMIT 1") == [
        {"cpu_pct": 77}
    ]


def test_it_survives_a_kill_after_each_step(old):
    kills = 0
    while (
        status := subprocess.run([sys.executable, "-c", DIES_AFTER_ONE_STEP, old], check=False).returncode
    ) and kills < 50:
        assert (status, (old / "format-version").read_text()) == (-signal.SIGKILL, "1\n")
        kills += 1
    assert 5 <= kills < 50
    assert_whole(old)


def test_it_opens_whole_on_s3(old, seaweed, tmp_path):
    for path in [*(old / "tables").rglob("*"), old / "state" / "ledger.json", old / "format-version"]:
        if path.is_file():
            seaweed.client.upload_file(
                str(path), BUCKET, f"{tmp_path.name}/{path.relative_to(old).as_posix()}"
            )
    shutil.rmtree(old / "tables")
    (old / "vdiscope.toml").write_text(f'store = "s3://{BUCKET}/{tmp_path.name}"\n')
    assert_whole(old)
    derive(old)
    assert_worked_out_again(old)
    assert (
        seaweed.client.get_object(Bucket=BUCKET, Key=f"{tmp_path.name}/format-version")["Body"].read()
        == b"2\n"
    )


def test_the_mail_that_waited_goes_once_and_its_incident_is_not_mailed_again(old, tmp_path, monkeypatch):
    stay_on_loopback(monkeypatch)
    [letter] = json.loads((old / "state" / "outbox.json").read_text())["letters"]
    server = MailServer(tmp_path).start()
    try:
        server.configure(old, '[reports.urgent]\nkind = "incident"\nto = "ops@example.test"\n')
        derive(old)
        rounds, queued = Rounds(old, server.received), datetime.fromisoformat(letter["queued_at"])
        assert [rounds(queued + minutes * MINUTE) for minutes in (5, 6)] == [1, 0]
    finally:
        server.stop()
