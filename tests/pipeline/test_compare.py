"""`vdiscope compare` on simulated data."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

import vdiscope
from harness import at, derive, fill, run, run_json
from made_up import MONDAY, OFFICE, add_run, drift, hourly, office_users, timing, weekdays, windows

WEEKS = {"before": ("2026-03-02", "2026-03-09"), "after": ("2026-03-09", "2026-03-16")}
# "Citrix XenDesktop and PVS: A Write Cache Performance Study" (2014), ESXi with the standard workload:
# users, CPU %, and for each user GB, IOPS and KB/s.
DELL = {
    "disk": (170, 95, 1.2, 5, 109),
    "ram256": (170, 76, 1.5, 0.4, 113),
    "ram512": (170, 77, 1.5, 0.3, 124),
}


def by_metric(rows):
    return {row["metric"]: row for row in rows}


def density_test(rng, start, users, cpu, gb, iops, kbps):
    """48 minutes of logons at three times the I/O, an hour at full load, and 10 minutes of logoffs."""
    shares = [*np.linspace(0, 1, 48, endpoint=False), *[1] * 60, *np.linspace(0.9, 0, 10)]
    noise = drift(rng, (len(shares), 4), 0.015, 0.5)
    return "".join(
        windows(
            "lab1",
            at(start + minute),
            users=round(users * share),
            cpu=cpu * (0.1 + 0.9 * share) * noise[minute, 0],
            free_gb=384 - gb * users * (0.1 + 0.9 * share) * noise[minute, 1],
            iops=iops * users * share * (3 if share < 1 else 1) * noise[minute, 2],
            kbps=kbps * users * share * noise[minute, 3],
        )
        for minute, share in enumerate(shares)
    )


def test_write_cache_runs_on_one_host_give_the_published_table(data):
    rng = np.random.default_rng(1)
    for index, (name, row) in enumerate(DELL.items()):
        add_run(data, name, density_test(rng, 200 * index, *row))
    (data / "inventory.csv").write_text("host,mem_gb\nlab1,384\n")
    derive(data)
    command = ["compare", "--data", data, *(part for name in DELL for part in ("--run", name))]

    columns = ("users", "cpu_pct", "mem_gb_per_user", "iops_per_user", "net_kbps_per_user")
    table = {row["group"]: tuple(row[name] for name in columns) for row in run_json(*command, "--table")}
    assert table == {name: pytest.approx(row, rel=0.015) for name, row in DELL.items()}
    rows = {(row["metric"], row["group"]): row for row in run_json(*command)}
    assert [rows["iops_per_user", name]["verdict"] for name in ("ram256", "ram512")] == ["better", "better"]
    assert rows["iops_per_user", "ram512"]["change_pct"] == pytest.approx(-94, abs=0.5)
    # One run each cannot tell 109 from 113.
    assert rows["net_kbps_per_user", "ram256"]["verdict"] == "cannot_tell"
    assert "Needs 3 or more runs" in rows["net_kbps_per_user", "ram256"]["note"]


def steady(start, users=50, host="lab1", **counters):
    return "".join(windows(host, at(start + minute), users=users, **counters) for minute in range(20))


def test_files_that_overlap_are_one_repetition(data):
    for name, start, iops in [("a", 0, 100), ("a", 60, 102), ("b", 120, 80), ("b", 180, 81), ("b", 240, 79)]:
        add_run(data, name, steady(start, iops=iops))
        add_run(data, name, steady(start + 5, cpu=40))
    derive(data)
    row = by_metric(vdiscope.compare(data, runs=["a", "b"]).rows)["iops_per_user"]
    assert (row["before"], row["after"]) == pytest.approx((101 / 50, 80 / 50))
    assert (row["basis"], row["verdict"]) == ("2 and 3 runs", "better")


def test_runs_at_unlike_loads_get_no_verdict_and_mixed_runs_are_refused(data):
    add_run(data, "few", steady(0, users=20, cpu=40))
    add_run(data, "many", steady(60, users=100, cpu=80))
    add_run(data, "clash", steady(70, users=100, cpu=60))
    derive(data)
    (row,) = vdiscope.compare(data, runs=["few", "many"]).rows
    assert row["verdict"] == "cannot_tell"
    assert "Needs a like load on both sides (20 against 100 users" in row["note"]
    with pytest.raises(vdiscope.VdiscopeError, match="both have lab1"):
        vdiscope.compare(data, runs=["many", "clash"])


def test_like_launch_times_with_a_wider_spread_are_not_worse(data):
    """The means and ranges of "AppV 5 Shared Content Store performance profiled vs. local disk" (2014)."""
    rng = np.random.default_rng(1)
    lines = ""
    for host, cold in (
        ("local", np.linspace(9400, 9800, 30)),
        ("shared", [*np.linspace(8200, 11048.28, 29), 11900]),
    ):
        warm = rng.permutation(np.linspace(3500, 6100, 30))
        for n, ms in enumerate(rng.permutation(cold)):
            lines += timing(host, at(2 * n), "appv_launch", "Ledger", ms, tags=",cold=true")
            lines += timing(host, at(2 * n + 1), "appv_launch", "Ledger", warm[n], tags=",cold=false")
    lines += timing("shared", at(61), "appv_launch", "Ledger", 300_000, tags=",cold=false", ok=False)
    command = ["compare", "--data", fill(data, lines), "--group", "local", "--group", "shared"]

    rows = by_metric(run_json(*command))
    cold, warm = rows["appv_launch_cold_ms"], rows["appv_launch_warm_ms"]
    assert (cold["before"], cold["after"], warm["after"]) == pytest.approx((9600, 9700, 4800), rel=1e-4)
    assert {cold["verdict"], warm["verdict"]} <= {"same", "cannot_tell"}
    assert cold["sd_after"] > 5 * cold["sd_before"]
    assert rows["appv_launch_warm_failed_pct"]["after"] == pytest.approx(100 / 31)
    printed = " ".join(run(*command).stdout.split())
    assert "The spread is wider: 8,200 to 11,900 ms, against 9,400 to 9,800 ms" in printed


# Fisher's exact test gives p = 1 for one failure, and 2 * C(30, 10) / C(60, 10) = 0.0008 for ten.
@pytest.mark.parametrize(("failures", "verdict"), [(1, "cannot_tell"), (10, "better")])
def test_one_failure_against_none_is_no_change(data, failures, verdict):
    lines = "".join(
        timing(
            "rds", at(day * 1440 + n * 30 - 240), "appv_launch", "Ledger", 4000, ok=day > 0 or n >= failures
        )
        for day in (0, 1)
        for n in range(30)
    )
    days = {"before": "2026-03-02/2026-03-03", "after": "2026-03-03/2026-03-04"}
    row = by_metric(vdiscope.compare(fill(data, lines), **days, with_incidents=True).rows)[
        "appv_launch_failed_pct"
    ]
    assert (row["before"], row["after"]) == (pytest.approx(100 * failures / 30), 0)
    assert row["verdict"] == verdict


def iometer(iops, minute):
    return (
        f"'Test Type,Test Description\n0,\n'Time Stamp\n2026-03-02 10:{minute:02}:00:000\n'Results\n"
        f"'Target Type,Target Name,Access Specification Name,IOps\nALL,All,4K,{iops}\nMANAGER,PVS01,4K,{iops}\n"
    )


def test_a_write_cache_setting_gains_twenty_fold(data):
    add_run(data, "plain", iometer(1000, 0))
    add_run(data, "buffered", iometer(20000, 20))
    (row,) = run_json("compare", "--data", data, "--run", "plain", "--run", "buffered")
    assert (row["metric"], row["change_pct"], row["verdict"]) == ("benchmark_iops", 1900, "better")
    assert row["note"].startswith("20-fold higher")


def test_layouts_are_ranked(data):
    """In the proportions of "Testing Windows Storage Spaces Performance on Windows 2012 R2" (2013)."""
    layouts = {"parity": 435, "stripe": 1500, "dual-parity": 261, "cached-parity": 2250}
    for index, (name, iops) in enumerate(layouts.items()):
        add_run(data, name, "".join(iometer(iops * k, 10 * index + n) for n, k in enumerate((0.97, 1, 1.03))))
    command = ["compare", "--data", data, *(part for name in layouts for part in ("--run", name))]
    ranked = [(row["rank"], row["group"]) for row in run_json(*command, "--table")]
    assert ranked == [(1, "cached-parity"), (2, "stripe"), (3, "parity"), (4, "dual-parity")]
    rows = vdiscope.compare(data, runs=list(layouts)).rows
    assert [(row["rank"], row["verdict"]) for row in rows] == [(2, "better"), (4, "worse"), (1, "better")]


@pytest.fixture(scope="module")
def fortnight(tmp_path_factory):
    """The second week has 30% more users, 15% more IOPS and a holiday. Pool b uses a fifth less network."""
    rng = np.random.default_rng(2)
    peaks = weekdays(14, np.repeat([30, 39], 7))
    peaks[7] = 4
    users = office_users(rng, peaks, 4)
    later = (np.arange(len(users)) >= 7 * 24)[:, None]

    def noise():
        return np.repeat(drift(rng, 14, 0.01, 0.3), 24)[:, None] * drift(rng, users.shape, 0.02, 0.7)

    lines = hourly(
        ["a1", "a2", "b1", "b2"],
        users=users,
        cpu=(20 + users) * noise(),
        iops=(10 + 5 * users) * 1.15**later * noise(),
        kbps=100 * users * [1, 1, 0.8, 0.8] * noise(),
    )
    return fill(tmp_path_factory.mktemp("fortnight"), lines, "host,pool\na*,a\nb*,b\n")


def test_more_users_are_not_a_saving_and_a_real_change_shows(fortnight):
    periods = [part for name, ends in WEEKS.items() for part in (f"--{name}", "/".join(ends))]
    rows = by_metric(run_json("compare", "--data", fortnight, *periods))
    cpu, iops = rows["cpu_pct_per_user"], rows["iops_per_user"]
    assert cpu["verdict"] in ("same", "cannot_tell")
    assert abs(cpu["change_pct"]) < 3
    assert iops["verdict"] == "worse"
    assert iops["low_pct"] < 15 < iops["high_pct"]
    assert iops["basis"] == "5 and 4 days"


def test_pools_are_compared(fortnight):
    (row,) = vdiscope.compare(fortnight, groups=["A", "new=b1,B2"], metrics=["net_*"]).rows
    assert (row["group"], row["verdict"]) == ("new", "better")
    assert row["change_pct"] == pytest.approx(-20, abs=1.5)


def test_one_day_each_says_what_is_needed(fortnight):
    days = [MONDAY + timedelta(days=n) for n in (0, 1, 2)]
    rows = vdiscope.compare(fortnight, before=days[:2], after=days[1:]).rows
    assert {row["verdict"] for row in rows} == {"cannot_tell"}
    assert all("Needs 3 or more days" in row["note"] for row in rows)


def test_a_holiday_is_not_held_against_a_monday(fortnight):
    rows = vdiscope.compare(
        fortnight, before=("2026-03-02", "2026-03-03"), after=("2026-03-09", "2026-03-10")
    ).rows
    assert {row["verdict"] for row in rows} == {"cannot_tell"}
    assert all("Needs a like load at the same hours" in row["note"] for row in rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give --before and --after"),
        ({"before": "3/2/2026", "after": "7d/now"}, "Write FROM/TO"),
        ({"groups": ["a"]}, "two or more"),
        ({"before": WEEKS["before"]}, "go together"),
        ({"before": WEEKS["before"], "after": ("2026-03-08", None)}, "overlap"),
        ({"before": WEEKS["before"], "after": ("2026-04-01", None)}, '"after" has no data'),
        ({"groups": ["a", "*1"]}, "share a1"),
        ({"runs": ["x", "y"]}, 'No run is called "x"'),
        (WEEKS | {"metrics": ["iosp"]}, "iops_per_user"),
    ],
)
def test_mistakes_are_named(fortnight, options, message):
    with pytest.raises(vdiscope.VdiscopeError, match=message):
        vdiscope.compare(fortnight, **options)


def stormy_days(hosts, *, first=0, days=14, earlier_from=99, size=1):
    """Office days whose logons cost 20 I/Os each. From day `earlier_from` on, all is an hour earlier in UTC."""
    shape = np.concatenate([np.roll(OFFICE, 5 - (day >= earlier_from)) for day in range(first, days)])
    users = np.rint(30 * size * shape)[:, None] * np.ones(len(hosts))
    logons = np.maximum(users - np.roll(users, 1, axis=0), 0)
    noise = drift(np.random.default_rng(1), users.shape, 0.01, 0)
    cpu, iops = (3 + 1.5 * users) / size * noise, (10 + 4 * users + 20 * logons) * noise
    return hourly(hosts, MONDAY + timedelta(days=first), users=users, cpu=cpu, iops=iops)


def test_a_clock_change_is_no_change(data):
    """New York's clocks went forward on 8 March 2026, so from then on its office day is an hour earlier in UTC."""
    data.mkdir()
    (data / "vdiscope.toml").write_text('timezone = "America/New_York"\n')
    rows = vdiscope.compare(fill(data, stormy_days(["a", "b"], earlier_from=6)), **WEEKS).rows
    assert [(row["verdict"], row["change_pct"]) for row in rows] == [("same", pytest.approx(0, abs=1))] * 2


def test_larger_hosts_that_join_are_no_saving(data):
    fill(data, stormy_days(["a", "b", "c"]) + stormy_days(["big1", "big2"], first=7, size=2))
    row = by_metric(vdiscope.compare(data, **WEEKS).rows)["cpu_pct_per_user"]
    assert (row["verdict"], row["note"]) == ("same", "Left out, as in use on one side only: big1, big2.")


def test_diskspds_disks_stay_apart_unless_each_run_has_one(data):
    two = (
        Path(__file__).parents[1] / "cases" / "tool-files" / "diskspd-xml-two-disks" / "input.xml"
    ).read_text()
    add_run(data, "old", two)
    add_run(data, "new", two.replace("<ReadCount>4000<", "<ReadCount>8000<").replace("10:00", "11:00"))
    rows = vdiscope.compare(data, runs=["old", "new"], metrics=["benchmark_iops"]).rows
    assert [(row["name"][-2:], row["before"], row["after"]) for row in rows] == [
        ("#1", 400, 800),
        ("D:", 50000, 50000),
    ]
    for name, target in (("local", "C:"), ("share", r"\\nas\store\a.dat")):
        add_run(data, name, two.replace("#1", target).replace("D:", target))
    (row,) = vdiscope.compare(data, runs=["local", "share"], metrics=["benchmark_iops"]).rows
    assert (row["before"], row["after"]) == (50400, 50400)
