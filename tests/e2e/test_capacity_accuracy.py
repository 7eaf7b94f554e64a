"""How often `capacity` is right, on simulated estates. docs/studies.md quotes these figures."""

from collections import Counter

import numpy as np
import polars as pl
import pytest

import vdiscope
from capacity_support import capacity_of
from estates import LIMITS, estate
from harness import fill
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site


def scores(site, seeds):
    found = Counter()
    for seed in seeds:
        truth = estate(seed)
        (row,) = capacity_of(site, truth.hours(), add_users=truth.add_users).rows
        found.update(
            named=(row["limiting_layer"], row["limiting_resource"]) == LIMITS[seed % len(LIMITS)],
            exact=row["hosts_to_add"] == truth.hosts_to_add,
            too_few=row["hosts_to_add"] < truth.hosts_to_add,
            in_interval=row["low"] <= truth.users_n_plus_1 <= row["high"],
        )
    return {name: int(count) for name, count in found.items()}


def test_the_limit_and_the_hosts_to_add_on_a_hundred_estates(data):
    found = scores(load_site(DataFolder.at(data)), range(100))
    assert found["named"] >= 95
    assert found["exact"] >= 90
    assert found["too_few"] <= 2
    assert found["in_interval"] >= 90


def test_vsphere_beside_the_agents_finds_each_limit_and_never_raises_capacity(data):
    """From the counters, through the whole pipeline."""
    truths = [estate(seed) for seed in (0, 1, 26, 9, 4)]
    inventory = "host,pool,role,cpu_cores,cpu_mhz\n" + "".join(each.inventory() for each in truths)
    alone = vdiscope.capacity(fill(data, "".join(each.agents_lines() for each in truths), inventory)).rows
    both = vdiscope.capacity(fill(data, "".join(each.vsphere_lines() for each in truths))).rows
    for truth, was, now in zip(sorted(truths, key=lambda each: each.name), alone, both, strict=True):
        assert (now["pool"], now["users_peak"]) == (truth.name, was["users_peak"])
        assert now["users_n_plus_1"] <= was["users_n_plus_1"]
        assert now["users_n_plus_1"] == pytest.approx(truth.users_n_plus_1, rel=0.06)
        assert (now["limiting_layer"], now["limiting_resource"]) == LIMITS[truth.seed % len(LIMITS)]


@pytest.mark.parametrize("seed", range(200, 224))
def test_no_part_of_vspheres_data_raises_capacity(data, seed):
    """Whatever it covers, and whichever of its counters are missing."""
    rng, site = np.random.default_rng(seed), load_site(DataFolder.at(data))
    guests, hypervisors = estate(seed).hours()
    alone = guests.drop("parent_host", "cpu_mhz", "vcpus")
    if rng.random() < 0.5:
        # Only vSphere knows the VMs' memory.
        alone = alone.drop("mem_total_gb", "mem_used_gb")
    seen = list(rng.choice(hypervisors["host"].unique().sort(), 3))
    lacking = rng.choice(
        ["cpu_pct", "mem_used_gb", "mem_total_gb", "disk_latency_ms", "cpu_cores"], 2, replace=False
    )
    guests = guests.with_columns(parent_host=pl.when(pl.col("parent_host").is_in(seen)).then("parent_host"))
    hypervisors = hypervisors.filter(pl.col("host").is_in(seen[:2])).drop(lacking.tolist())
    (was,), (now,) = capacity_of(site, [alone]).rows, capacity_of(site, [guests, hypervisors]).rows
    assert now["users_n_plus_1"] <= was["users_n_plus_1"]
