"""`capacity` on simulated estates that change, sleep or lack counters. There is no noise, so answers are exact."""

import numpy as np
import pytest

from capacity_support import DAYS, TIMES, USERS, capacity_of, hours
from made_up import drift
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site

DAY_OF, HOUR_OF = np.divmod(np.arange(24 * DAYS), 24)
# A host of 64 GB is full at 57.6, and a user takes 1 GB on top of 6.
BY_MEMORY = {"users": USERS, "cpu_pct": 3 + 0.5 * USERS, "mem_used_gb": 6 + USERS, "mem_total_gb": 64}


ESXI = {"role": "esxi", "pool": "esx*", "counts_users": False}


@pytest.fixture(scope="module")
def answer(tmp_path_factory):
    site = load_site(DataFolder.at(tmp_path_factory.mktemp("site")))

    def of(*frames):
        [row] = capacity_of(site, frames).rows
        return row

    return of


@pytest.mark.parametrize(
    ("stay", "gb_each", "per_host"),
    [
        (0, 1, 51.6),
        (9, 1, 51.6),
        (21, 1, 51.6),
        # The idle cost cannot be told from theirs, so all that is in use goes to the 28 users of the median busy hour.
        (30, 1, 57.6 / (36 / 28)),
        (21, 0.5, 57.6 / (34 / 28)),
    ],
)
def test_sessions_left_disconnected_at_night_are_no_idle_cost(answer, stay, gb_each, per_host):
    left = np.maximum(stay - USERS, 0)
    night = {"disconnected_sessions": 2 + left, "mem_used_gb": 6 + USERS + gb_each * left}
    assert answer(hours("a b c", **BY_MEMORY | night))["users_n_plus_1"] == 2 * int(per_host)


def test_desktops_that_stay_on_are_no_idle_cost(answer):
    figures = BY_MEMORY | {"mem_used_gb": 36, "vms": 30, "role": "esxi"}
    assert answer(hours("a b c", **figures))["users_n_plus_1"] == 2 * int(57.6 / (36 / 28))


@pytest.mark.parametrize(("was", "now"), [(64, 48), (48, 64)])
def test_the_memory_that_counts_is_what_is_installed_now(answer, was, now):
    total = np.where(DAY_OF < 7, was, now)
    figures = BY_MEMORY | {"mem_total_gb": total, "mem_commit_pct": 70 * (6 + USERS) / total}
    assert answer(hours("a b c", **figures))["users_n_plus_1"] == 2 * int(0.9 * now - 6)


@pytest.mark.parametrize("size", ["cpu_cores", "vcpus"])
def test_cpu_from_before_more_cores_were_added_does_not_count(answer, size):
    cores = np.where(DAY_OF < 7, 4, 8)
    row = answer(hours("a b", users=USERS, cpu_pct=(40 + 8 * USERS) / cores, **{size: cores}))
    assert row["users_n_plus_1"] == 75


def test_hosts_without_memory_counters_hold_no_more_than_the_others(answer):
    row = answer(hours("a b", **BY_MEMORY), hours("c d e", users=USERS, cpu_pct=3 + 0.5 * USERS))
    assert (row["users_n_plus_1"], row["limiting_resource"]) == (4 * 51, "memory")
    assert "no more than the smallest, for want of memory figures under load: c, d, e." in row["note"]


@pytest.mark.parametrize("seed", range(4))
def test_memory_that_is_flat_and_full_is_named_and_its_noise_decides_nothing(answer, seed):
    used = 60 * drift(np.random.default_rng(seed), len(TIMES), 0.001, 0)
    row = answer(hours("a b c", **BY_MEMORY | {"mem_used_gb": used}))
    assert (row["users_n_plus_1"], row["limiting_resource"]) == (2 * 154, "cpu")
    assert "does not rise with the users, but is past its level on a, b, c" in row["note"]


def test_the_first_logons_of_hosts_that_sleep_are_no_idle_cost(answer):
    cpu = 5 + 1.5 * USERS + 25 * np.isin(HOUR_OF, [7, 8])
    assert answer(hours("a b c", only=USERS > 0, users=USERS, cpu_pct=cpu))["users_n_plus_1"] == 2 * 50


@pytest.mark.parametrize("day", [2, DAYS - 1])
def test_a_hypervisor_that_a_vm_only_visited_is_not_the_pools(answer, day):
    away = (day == DAY_OF) & (HOUR_OF == 10)
    row = answer(
        hours("vm1", users=USERS, parent_host=np.where(away, "other", "esx1")),
        hours("vm2", users=USERS, parent_host="esx2"),
        hours("esx1 esx2", **ESXI, users=USERS, cpu_pct=5 + 1.5 * USERS),
        hours("other", **ESXI, users=USERS * away, cpu_pct=60),
    )
    assert (row["hosts"], row["users_n_plus_1"]) == (2, 50)


def test_desktops_that_replace_others_within_an_hour_count_for_their_part(answer):
    def shift(name, first, last):
        presence = np.where(HOUR_OF == 14, 0.5, 1)
        only = (first <= HOUR_OF) & (last >= HOUR_OF)
        return hours(
            f"{name}1 {name}2", only=only, users=1, role="desktop", presence=presence, parent_host="esx"
        )

    users = 2 * ((HOUR_OF >= 6) & (HOUR_OF <= 22))
    carrier = hours("esx", **ESXI, users=users, cpu_pct=5 + 10 * users)
    assert answer(shift("early", 6, 14), shift("late", 14, 22), carrier)["users_peak"] == 2


@pytest.mark.parametrize(
    ("polled", "fit"),
    [
        (DAY_OF < 5, 50),
        (np.arange(24 * DAYS) < 24 * (DAYS - 1) + 11, 50),
        ((HOUR_OF == 8) | (HOUR_OF > 15), None),
    ],
)
def test_vsphere_data_may_end_before_the_agents(answer, polled, fit):
    vms = [
        hours(f"vm{n}", users=USERS, parent_host=[f"esx{n}" if known else None for known in polled])
        for n in (1, 2)
    ]
    row = answer(*vms, hours("esx1 esx2", only=polled, **ESXI, users=USERS, cpu_pct=5 + 1.5 * USERS))
    assert row["users_n_plus_1"] == fit


def test_a_host_that_has_not_woken_yet_today_counts(answer):
    today = np.arange(24 * DAYS) < 24 * (DAYS - 1) + 10
    early, late = hours("a b", only=today, **BY_MEMORY), hours("c", only=DAY_OF < DAYS - 1, **BY_MEMORY)
    assert answer(early, late)["users_n_plus_1"] == 2 * 51
