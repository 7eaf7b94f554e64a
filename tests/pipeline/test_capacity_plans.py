"""`capacity` over every layer, and what to add. The estates are simulated without noise, so answers are exact."""

import gzip
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import vdiscope
from capacity_support import USERS, capacity_of, hours
from harness import at, fill, rows
from made_up import windows
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site

CASES = Path(__file__).parents[1] / "cases" / "studies"
# A VM of 4 vCPUs and 64 GB takes (80 - 4) / 1.9 = 40 users by its CPU, and 57.6 - 6 = 51 by its memory.
VM = {"users": USERS, "cpu_pct": 4 + 1.9 * USERS, "mem_used_gb": 6 + USERS, "mem_total_gb": 64, "vcpus": 4}
ESXI = {"role": "esxi", "pool": "esx*", "counts_users": False, "mem_total_gb": 256, "cpu_cores": 20}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return load_site(DataFolder.at(tmp_path_factory.mktemp("site")))


def farm(hosts=3, vms=2, vm=VM, **esxi):
    """Each host does the work of its VMs, and uses 8 GB itself. So 222 GB are there for VMs, which is three."""
    figures = {
        "cpu_pct": vms * np.asarray(vm["cpu_pct"]) * 4 / 20,
        "mem_used_gb": 8 + vms * vm["mem_total_gb"],
    }
    return [
        *(
            hours(" ".join(f"vm{n}-{k}" for k in range(vms)), parent_host=f"esx{n}", **vm)
            for n in range(hosts)
        ),
        hours(" ".join(f"esx{n}" for n in range(hosts)), **ESXI | figures | esxi),
    ]


def answer(site, frames, *columns, **options):
    row = capacity_of(site, frames, **options).rows[0]
    return tuple(row[name] for name in columns)


def test_vsphere_beside_the_agents_does_not_hide_the_vms_memory(data):
    """Eight VMs of 28 users run on four hosts, and three fit on a host."""
    guests, vsphere = (
        [gzip.decompress((CASES / f"{name}.lp.gz").read_bytes())] for name in ("guests", "vsphere")
    )
    (alone,) = vdiscope.capacity(fill(data, guests), users=460).rows
    assert (alone["users_n_plus_1"], alone["limiting_resource"]) == (7 * 28, "memory")
    (row,) = vdiscope.capacity(fill(data, vsphere), users=460).rows
    assert (row["users_n_plus_1"], row["users_after_restart"]) == (6 * 28, 8 * 28)
    assert (row["limiting_layer"], row["limiting_resource"]) == ("vm", "memory")
    assert (row["vms_for_load"], row["vms_per_host"], row["hosts_for_load"], row["hosts_needed"]) == (
        17,
        3,
        6,
        7,
    )
    # 17 VMs must be left when a host with three fails.
    assert (row["vms_to_add"], row["hosts_to_add"]) == (20 - 8, 7 - 4)
    assert row["decision"].startswith(
        "Pool xa* is 292 users short if one host fails: 168 fit, and 460 are wanted. Add 12 VMs and 3 hosts"
    )
    assert "taken to stay down" in row["decision"]


@pytest.mark.parametrize(
    ("more", "vms", "hosts"),
    [
        # The peak is 180. Five VMs must be left, then six, and for 480 users twelve on four hosts.
        (20, 2, 0),
        (60, 3, 0),
        (61, 4, 1),
        (300, 9, 2),
    ],
)
def test_vms_go_on_the_present_hosts_before_a_host_is_added(site, more, vms, hosts):
    assert answer(site, farm(), "vms_to_add", "hosts_to_add", add_users=more) == (vms, hosts)


def test_a_short_pool_is_told_what_to_add_without_being_asked(site):
    (decision,) = answer(site, farm(), "decision")
    assert decision.startswith(
        "Pool office is 20 users short if one host fails: 160 fit, and its peak is 180. "
        "Add 2 VMs on the present hosts now."
    )


def test_a_growing_pool_is_told_by_when(site):
    users = USERS / 30 * (10 + np.arange(len(USERS)) // 24)
    (decision,) = answer(site, [hours("a b c", users=users, cpu_pct=5 + 1.5 * users)], "decision")
    # 57 users on 11 March, 3 more each day, and 100 fit.
    assert "room for 43 more users" in decision
    assert "Add 1 host by 26 March 2026, as it grows by 21 users a week." in decision


def test_a_hosts_cpu_limits_it_and_further_vms_bring_their_idle_cost(site):
    # Two VMs idle at 8% and a user takes 0.76%, so 94 fit. A third VM idles at 4% more, so it cannot help.
    frames = farm(vm=VM | {"cpu_pct": 2 + 0.38 * USERS}, cpu_pct=8 + 0.76 * 2 * USERS)
    columns = ("users_n_plus_1", "limiting_layer", "limiting_resource", "vms_per_host")
    assert answer(site, frames, *columns) == (2 * 94, "hypervisor", "cpu", 2)


@pytest.mark.parametrize("seen", [{"mem_used_gb": 250}, {"mem_used_gb": 220, "mem_balloon_gb": 44}])
def test_memory_that_vms_hold_counts_however_little_their_users_do(site, seen):
    frames = farm(vms=4, cpu_pct=5 + USERS / 2, **seen)
    assert answer(site, frames, "users_n_plus_1", "limiting_layer", "limiting_resource") == (
        2 * 3 * 40,
        "hypervisor",
        "memory",
    )


def test_vms_that_hold_less_than_their_size_fit_until_their_users_fill_the_host(site):
    # Four VMs hold what they use: 8 + 4 * (6 + 1.5 n) GB is 230.4 at 33 users each.
    vm = VM | {"mem_used_gb": 6 + 1.5 * USERS}
    frames = farm(vms=4, vm=vm, cpu_pct=5 + USERS / 2, mem_used_gb=8 + 4 * vm["mem_used_gb"])
    assert answer(site, frames, "users_n_plus_1", "limiting_layer") == (2 * 132, "hypervisor")


def test_a_host_whose_memory_is_not_known_gets_no_more_vms(site):
    vms, note = answer(site, farm(mem_total_gb=np.full(len(USERS), None).tolist()), "vms_per_host", "note")
    assert vms == 2
    assert "hypervisors' memory limit is not known" in note


def test_desktops_are_seats(site):
    desktops = [
        hours(
            f"pc{host}-{n}",
            role="desktop",
            parent_host=f"esx{host}",
            users=1.0 * (n < USERS / 6),
            mem_total_gb=16,
        )
        for host in range(3)
        for n in range(6)
    ]
    under = hours("esx0 esx1 esx2", **ESXI, cpu_pct=2 + np.ceil(USERS / 6), mem_used_gb=8 + 6 * 16)
    columns = ("users_peak", "users_n_plus_1", "limiting_resource", "vms_to_add", "hosts_to_add")
    # 222 GB hold 13 desktops, so 39 users need three hosts and a spare, all full.
    assert answer(site, [*desktops, under], *columns, add_users=24) == (15, 12, "seats", 4 * 13 - 18, 1)
    alone = [each.drop("parent_host") for each in desktops]
    assert answer(site, alone, *columns, add_users=24) == (15, 17, "seats", 40 - 18, None)


@pytest.mark.parametrize(
    ("shape", "hosts", "vms"),
    [
        # 1,000 users are 25 VMs of 40. Nine fit on the present hosts, and the largest host is the spare.
        ({}, 7, 22),
        # A host of 512 GB has memory for 7 VMs, and with 40 cores CPU for them too.
        ({"host_gb": 512, "host_cores": 40}, 4, 25),
        # With 20 cores its CPU is used up at (80 - 5 * 0.8) / 0.38 = 200 users. Four VMs on each new host will do.
        ({"host_gb": 512}, 5, 9 + 5 * 4 - 6),
        # A VM of 6 vCPUs takes 51 users, by its memory.
        ({"vm_vcpus": 6}, 5, 17),
        # A VM of 32 GB takes 22 users, and 6 fit on a host.
        ({"vm_gb": 32}, 6, 46),
    ],
)
def test_other_shapes(site, shape, hosts, vms):
    assert answer(site, farm(), "hosts_to_add", "vms_to_add", users=1000, **shape) == (hosts, vms)


def test_the_best_shape_beats_the_present_one_within_the_hosts_memory_and_cores(site):
    columns = ("best_vms_per_host", "best_vm_vcpus", "best_vm_gb", "best_users_per_host")
    vms, vcpus, gb, users = answer(site, farm(), *columns)
    # Three VMs of 74 GB take 60 users each, and two of 111 GB 82 each, by their 8 vCPUs.
    assert (vms, vcpus, gb, users) == (3, 8, 74, 180)


def test_a_shape_that_cannot_be_worked_out_says_why(site):
    hosts, decision = answer(
        site, farm(vm=VM | {"vcpus": None}), "hosts_to_add", "decision", users=500, vm_vcpus=8
    )
    assert hosts is None
    assert "--vm-vcpus needs the present size" in decision
    assert "one such host takes no users" in answer(site, farm(), "decision", users=500, vm_gb=300)[0]


@pytest.mark.parametrize(
    "options", [{"users": float("nan")}, {"add_users": -5}, {"users": 5, "add_users": 5}, {"host_mhz": 2.6}]
)
def test_impossible_questions_are_refused(site, options):
    with pytest.raises(vdiscope.VdiscopeError, match="--"):
        capacity_of(site, farm(), **options)


def test_a_new_host_for_heavy_users_is_not_sized_by_their_light_neighbours(site):
    light = {"users": 3 * USERS, "cpu_pct": 4 + 0.3 * USERS, "cpu_mhz": 100 * USERS, "mem_total_gb": 8}
    heavy = {"users": USERS, "cpu_pct": 4 + 0.3 * USERS, "cpu_mhz": 900 * USERS, "mem_total_gb": 8}
    frames = [
        *(
            hours(f"{pool}{n}", pool=pool, parent_host=f"esx{n}", **vm)
            for n in (0, 1)
            for pool, vm in (("a", heavy), ("b", light))
        ),
        hours("esx0 esx1", **ESXI, cpu_pct=2 * USERS, mem_used_gb=24),
    ]
    # Together they fill a host at 40 heavy users. Those do nine tenths of the work, so 44 fit alone.
    assert answer(site, frames, "users_n_plus_1", "users_per_host") == (40, 44)


def test_latency_that_bends_is_not_taken_for_a_straight_line(site):
    # A queue that is full at 50 users reaches 20 ms at 45. A straight line would give about 190.
    frames = [hours("a b", users=USERS, cpu_pct=5 + USERS / 2, disk_latency_ms=2 / (1 - USERS / 50))]
    users, resource = answer(site, frames, "users_n_plus_1", "limiting_resource")
    assert (users, resource) == (pytest.approx(45, abs=2), "storage")


def test_a_line_with_a_negative_idle_cost_is_not_used_as_it_is(site):
    users = 20 + USERS
    result = capacity_of(site, [hours("a b", users=users, cpu_pct=1.6 * users - 22)])
    (fit,), (row,) = result.fits, result.rows
    # The line through zero and the busy hours would allow 70.
    assert row["users_n_plus_1"] == int((80 + 22) / 1.6)
    assert (fit.idle, fit.per_user * fit.users_per_host) == (0, pytest.approx(80))
    assert "rises faster than the users" in row["note"]


def test_days_are_those_of_the_sites_clock(data):
    data.mkdir()
    (data / "vdiscope.toml").write_text('timezone = "Pacific/Auckland"\n')
    early = hours("a b", users=USERS, cpu_pct=5 + USERS).with_columns(pl.col("time").dt.offset_by("-13h"))
    (growth,) = capacity_of(load_site(DataFolder.at(data)), [early]).growth
    assert [(day.day, users) for day, users in growth.peaks] == [(day, 60) for day in range(2, 12)]


def test_pools_have_the_names_that_the_machines_view_gives(data):
    lines = "".join(
        windows(host, at(n), users=10, cpu=10) for host in ("rds01", "rds02", "fin01") for n in range(3)
    )
    pools = [row["pool"] for row in rows(fill(data, lines), "SELECT DISTINCT pool FROM machines ORDER BY 1")]
    assert [row["pool"] for row in vdiscope.capacity(data).rows] == pools == ["fin*", "rds*"]
