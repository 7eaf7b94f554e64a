"""`vdiscope capacity` on simulated pools whose true limits follow from their costs."""

from datetime import date, timedelta

import numpy as np
import pytest

import vdiscope
from harness import fill, nanos, run, run_json
from made_up import MONDAY, OFFICE, drift, hourly, office_users, weekdays

DAYS = 14
INVENTORY = """host,pool,mem_gb,cpu_cores,cpu_mhz,turbo_mhz
cpu*,cpu,256,,,
mem1,memory,128,,,
mem*,memory,64,,,
grow*,growing,256,,,
flat*,flat,256,,,
esx*,,512,20,3000,3300
vm*,virtual,,,,
"""


def noisy(rng, users, idle, each):
    days = np.repeat(drift(rng, DAYS, 0.03, 0.3), 24)[:, None]
    return (idle + each * users * days) * drift(rng, users.shape, 0.04, 0.7)


def pool(rng, hosts, peaks, *, cpu, gb, installed):
    """Each of `cpu` and `gb` is (idle, for each user). A nightly job takes half the CPU while nobody is there."""
    users = office_users(rng, peaks, len(hosts))
    nightly = 50 * np.isin(np.arange(len(users)) % 24, [1, 2])[:, None]
    return hourly(
        hosts, users=users, cpu=noisy(rng, users, *cpu) + nightly, free_gb=installed - noisy(rng, users, *gb)
    )


def virtual(rng):
    """Two VMs on each of three ESXi hosts, where a user costs 400 MHz on top of 3,300."""
    users = office_users(rng, weekdays(DAYS, 40), 6)
    lines = hourly([f"vm{n}" for n in range(6)], users=users, cpu=5 + users)
    for hour, row in enumerate(users):
        for minute in (10, 40):
            time = nanos(MONDAY + timedelta(hours=hour, minutes=minute))
            for n, count in enumerate(row):
                tags = f"esxhostname=esx{n // 2},source=vm{n},vmname=vm{n},cpu=instance-total"
                lines += f"vsphere_vm_cpu,{tags} usagemhz_average={400 * count} {time}\n"
            for n, count in enumerate(row.reshape(3, 2).sum(axis=1)):
                mhz = (3300 + 400 * count) * rng.normal(1, 0.03)
                tags = f"esxhostname=esx{n},source=esx{n},cpu=instance-total"
                lines += f"vsphere_host_cpu,{tags} usagemhz_average={mhz} {time}\n"
    return lines


@pytest.fixture(scope="module")
def pools(tmp_path_factory):
    rng = np.random.default_rng(1)
    light = {"cpu": (8, 0.6), "gb": (6, 0.4), "installed": 256}
    always = np.full((DAYS * 24, 2), 30)
    lines = [
        pool(rng, ["cpu1", "cpu2", "cpu3", "cpu4"], weekdays(DAYS, 80), **light),
        pool(
            rng,
            ["mem1", "mem2", "mem3"],
            weekdays(DAYS, 40),
            cpu=(8, 0.3),
            gb=(7.6, 1),
            installed=[128, 64, 64],
        ),
        pool(rng, ["grow1", "grow2", "grow3"], weekdays(DAYS, 40 + 2 * np.arange(DAYS)), **light),
        hourly(["flat1", "flat2"], users=always, cpu=always),
        virtual(rng),
    ]
    return fill(tmp_path_factory.mktemp("pools"), "".join(lines), INVENTORY)


@pytest.fixture(scope="module")
def answers(pools):
    return {row["pool"]: row for row in run_json("capacity", "--data", pools, "--users", 1000)}


@pytest.mark.parametrize(
    ("name", "truth", "resource", "layer"),
    [
        ("cpu", 3 * (80 - 8) / 0.6, "cpu", "host"),
        # The host with 128 GB is the one that is gone.
        ("memory", 2 * 50, "memory", "host"),
        ("virtual", 2 * (0.8 * 20 * 3300 - 3300) / 400, "cpu", "hypervisor"),
    ],
)
def test_the_limit_is_found_with_its_resource(answers, name, truth, resource, layer):
    row = answers[name]
    assert row["users_n_plus_1"] == pytest.approx(truth, rel=0.05)
    assert row["low"] <= truth <= row["high"]
    assert (row["limiting_resource"], row["layer"]) == (resource, layer)


def test_users_count_once(answers):
    assert answers["virtual"]["users_peak"] == pytest.approx(6 * 40, rel=0.06)
    assert set(answers) == {"cpu", "memory", "growing", "flat", "virtual"}


def test_an_answer_beyond_the_load_seen_says_so(answers):
    assert answers["cpu"]["extrapolated"]
    assert "extrapolated beyond the load seen" in answers["cpu"]["note"]
    assert "The VMs' memory limit is not known" in answers["virtual"]["note"]


def test_growth_gives_a_date(answers):
    # Three hosts gain 6 users a day from 120, and two hold 240: day 20.
    assert abs(date.fromisoformat(answers["growing"]["runs_out_on"]) - date(2026, 3, 22)).days <= 3
    assert answers["cpu"]["runs_out_on"] is None
    # Its 120 users are past the 100 that fit.
    assert answers["memory"]["runs_out_on"] == "2026-03-13"


def test_hosts_needed_include_a_spare(answers, data):
    assert (answers["cpu"]["hosts_for_load"], answers["cpu"]["hosts_needed"]) == (9, 10)
    # Dell ran 170 users at 77% CPU with the RAM cache, and at 95% without: 143 at 80%.
    for cache, expected in (("ram512", (170, 7)), ("disk", (143, 8))):
        (row,) = vdiscope.capacity(data, users=1000, baseline=f"dell-2014-esxi-standard-{cache}").rows
        assert (row["users_per_host"], row["hosts_needed"]) == expected


def test_too_little_data_says_what_is_needed(pools, answers, data):
    assert answers["flat"]["users_n_plus_1"] is None
    assert "loads differ by 15%" in answers["flat"]["note"]
    printed = run("capacity", "--data", pools, "--pool", "CPU", "--to", "2026-03-02T10:00").stdout
    assert "needs at least 6 hours with users" in printed
    assert "needs Terminal Services" in run("capacity", "--data", data, check=False).stderr
    with pytest.raises(vdiscope.VdiscopeError, match="cpu, flat, growing"):
        vdiscope.capacity(pools, pool="cpus")


def test_a_spare_counts_and_a_retired_host_does_not(data):
    users = np.tile(OFFICE * 60, 4)[:, None] * [1, 1, 0]
    lines = hourly(["a", "b", "spare"], users=users, cpu=10 + 0.7 * users)
    lines += hourly(["old"], users=users[:24], cpu=10 + 0.7 * users[:24])
    (row,) = vdiscope.capacity(fill(data, lines, "host,pool\n*,office\n")).rows
    assert (row["hosts"], row["users_n_plus_1"]) == (3, 200)
    assert "under load: spare" in row["note"]
    assert "on the last two busy days: old" in row["note"]
