"""What is a leak and what is not, on six hours of one machine's programs."""

import random

import pytest
from pytest import approx

from harness import at, fill, nanos, rows

GB, MINUTES = 2**30, 360
NOISE = [random.Random(minute).uniform(0, 0.4) for minute in range(MINUTES)]
# Gigabytes by the minute.
PROGRAMS = {
    "steady": lambda minute: 1 + minute / 60,
    "sawtooth": lambda minute: 1 + 0.6 * minute / 60 + minute % 5 * 0.3,
    "lumps": lambda minute: 1 + 0.4 * (minute // 40),
    "late": lambda minute: 1 + 2 * max(minute - 240, 0) / 60,
    "stopped": lambda minute: 1 + min(minute, 180) / 60,
    "step": lambda minute: 1 + 8 * (minute >= 150),
    "three_steps": lambda minute: 1 + 2 * sum(minute >= each for each in (100, 120, 200)),
    "warming_up": lambda minute: 1 + min(minute, 40) / 10,
    "noisy": lambda minute: 3 + NOISE[minute],
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    lines = []
    for minute in range(MINUTES):
        program, time = "vdi_process,host=rds01,session_id=0,process=", nanos(at(minute))
        lines += [f"{program}{name} private_bytes={gb(minute) * GB} {time}" for name, gb in PROGRAMS.items()]
        lines.append(f"{program}spoolsv handles={3000 + 50 * minute} {time}")
        lines.append(f"vdi_process,host=rds01,session_id=0 private_bytes={(1 + minute / 60) * GB} {time}")
        lines.append(f"win,host=rds01,objectname=Memory Available_MBytes=6144 {time}")
    return fill(tmp_path_factory.mktemp("leaks") / "data", "\n".join(lines))


def test_growth_an_hour_and_the_time_left(store):
    found = rows(store, f"SELECT process, metric, per_hour, hours_left FROM leaks WHERE time = '{at(350)}'")
    assert {row.pop("process"): tuple(row.values()) for row in found} == {
        "steady": ("mem_gb", approx(1), approx(6)),
        "sawtooth": ("mem_gb", approx(0.6), approx(10)),
        "lumps": ("mem_gb", approx(0.6), approx(10)),
        "late": ("mem_gb", approx(2), approx(3)),
        "spoolsv": ("handles", approx(3000), approx((2**24 - 20_500) / 3000)),
    }


def test_steps_noise_and_the_rest_of_a_session_never_leak(store):
    names = {row["process"] for row in rows(store, "SELECT DISTINCT process FROM leaks")}
    assert names == {"steady", "sawtooth", "lumps", "late", "stopped", "spoolsv"}


def test_a_leak_is_listed_after_70_minutes(store):
    (row,) = rows(store, "SELECT min(time) AS first FROM leaks WHERE process = 'steady'")
    assert row["first"] == at(70)
