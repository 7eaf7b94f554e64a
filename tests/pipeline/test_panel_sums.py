"""Panels and reports on small simulated estates, whose right answers are worked out by hand."""

from datetime import timedelta

import pytest

from grafana_harness import Grafana
from harness import Served, at, fill, nanos, rows
from made_up import timing, windows
from vdiscope.config.folder import DataFolder
from vdiscope.periods import HOUR, MINUTE, floor, now
from vdiscope.query.views import SQL_FOLDER
from vdiscope.reports.kinds import build_report
from vdiscope.reports.page import render_page

INVENTORY = """host,role,pool,users
shift*,session-host,shifts,
quiet,session-host,quiet,
hung,session-host,hung,
stated,esxi,,120
"""
SHORT, LONG = ((at(5), at(5) + hours * HOUR) for hours in (48, 49))


def vm(name, parent, time, ready_pct=0):
    return f"vsphere_vm_cpu,source={name},esxhostname={parent},cpu=0 ready_summation={200 * ready_pct} {nanos(time)}\n"


def esx(name, time, cpu):
    return f"vsphere_host_cpu,source={name},cpu=instance-total usage_average={cpu} {nanos(time)}\n"


def past():
    for minute in range(120):
        time = at(minute)
        yield windows("shift1" if minute < 90 else "shift2", time, users=50, cpu=40)
        # In the second hour only one minute has enough users for a figure.
        yield windows("quiet", time, users=10 if minute < 60 else 3 if minute == 60 else 1, iops=30)
        yield vm("mover", "esx1" if minute < 50 else "esx2", time, 20 if minute < 50 else 1)
        if minute < 85:
            yield windows("hung", time, users=20 if minute < 60 else 60, cpu=30 if minute < 60 else 99)
    for app in range(210):
        yield timing("quiet", at(10), "appv_launch", f"app{app:03}", 80_000 if app == 209 else 3000)
    yield timing("quiet", at(10), "logon", "logon", 9000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    times = [floor(now(), MINUTE) - minute * MINUTE for minute in range(15)]
    # Nothing is known of the hypervisor's busiest VM, so its users are those of the inventory.
    present = (
        esx("stated", time, 99)
        + f"vsphere_vm_cpu,source=busy,esxhostname=stated,cpu=instance-total usagemhz_average=9000 {nanos(time)}\n"
        + vm("admin", "stated", time)
        + windows("admin", time, users=2, cpu=5)
        + windows("calm", time, users=10, cpu=5)
        for time in times
    )
    return fill(tmp_path_factory.mktemp("panels") / "data", "".join([*past(), *present]), INVENTORY)


@pytest.fixture(scope="module")
def grafana(folder):
    with Served(folder, "--only", "query") as server, Grafana(server.query_url) as client:
        yield client


@pytest.mark.parametrize("period", [SHORT, LONG])
def test_minutes_and_hours_agree(grafana, period):
    users = grafana.show("fleet", "Users by pool", period).lines["shifts"]
    assert max(filter(None, users.values())) == 50
    title = "Their VMs, in the last two days of the range"
    moved = grafana.show(
        "hypervisor", title, (period[0] - timedelta(hours=2), period[1] - 2 * HOUR), host=["esx1"]
    )
    assert [(each["Host"], each["Mean ready"]) for each in moved.rows] == [("mover", 20)]


def test_cost_over_hours_leaves_out_the_minutes_with_too_few_users(grafana):
    [pool] = grafana.show("cost", "Cost by pool", LONG, host=["quiet"]).rows
    # The range begins five minutes into the first hour.
    assert pool["IOPS a user"] == pytest.approx(56 * 30 / (55 * 10 + 3))


def test_the_peak_of_a_short_hour_is_not_lost(grafana):
    [host] = grafana.show("capacity", "Peak load and headroom", LONG, host=["hung"]).rows
    assert (host["CPU then"], host["Peak minute"], host["Most users"]) == (30, 99, 60)


def test_logons_and_the_slowest_launch_come_before_the_row_limit(grafana):
    shown = grafana.show("logons", "Launches and logons", SHORT, host=["quiet"]).rows
    assert [each["Name"] for each in shown[:2]] == ["logon", "app209"]


def test_the_busiest_hour_counts_a_hand_over_once(folder):
    pools = rows(folder, (SQL_FOLDER / "cookbook" / "busiest_hour.sql").read_text(encoding="utf-8"))
    assert [each["users"] for each in pools if each["pool"] == "shifts"] == [50]


def test_a_report_counts_failed_launches_when_none_succeeded(data):
    failures = "".join(
        timing("a", at(minute), "appv_launch", f"app{minute}", 9, ok=False) for minute in range(3)
    )
    fill(data, failures + windows("a", at(0), cpu=5))
    assert "Launches that failed or timed out: 3." in render_page(build_report(DataFolder.at(data), "health"))


def test_a_hypervisors_stated_users_count_once_with_those_of_its_vms(grafana, folder):
    period = now() - HOUR, now()
    assert [grafana.show("fleet", title, period).value for title in ("Users affected now", "Users now")] == [
        120,
        130,
    ]
    tiles = build_report(DataFolder.at(folder), "health").tiles
    assert [each.value for each in tiles if "peak" in each.label] == ["130"]
