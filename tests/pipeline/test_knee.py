"""`vdiscope knee` on simulated ramps and production days."""

import numpy as np
import pytest

import vdiscope
from harness import at, derive, fill, run, run_json
from made_up import add_run, drift, timing, windows
from vdiscope.studies import curve

# "Load testing Citrix XML broker" (2014): the concurrent requests that stay under 1,000 ms, by CPUs.
BROKERS = {"xml1": 2, "xml2": 5, "xml4": 21, "xml8": 30}


def queue(rng, connections):
    """Empty but for stray blips up to 220 connections, as in "Slow Citrix Web Interface 5.4" (2014)."""
    waiting = np.maximum(connections - 220, 0) * 0.8 * drift(rng, len(connections), 0.15, 0.6)
    return np.rint(waiting) + 3 * (rng.random(len(connections)) < 0.02)


def web_ramp(rng, host, top, cpu_each):
    connections = np.rint(np.linspace(5, top, 240) * drift(rng, 240, 0.02, 0.5))
    return "".join(
        windows(host, at(seconds=10 * n), connections=load, queue=waiting, cpu=min(cpu_each * load, 100))
        for n, (load, waiting) in enumerate(zip(connections, queue(rng, connections), strict=True))
    )


def probe_ramp(rng, host, times, kind="broker", minute=0):
    """Steps of two seconds. `times` gives each concurrency's milliseconds, or None where requests are refused."""
    return "".join(
        timing(
            host,
            at(minute, 2 * step + n / 10),
            kind,
            host,
            (ms or 5) * rng.lognormal(0, 0.02),
            fields=f",concurrency={load}i",
            ok=ms is not None,
        )
        for step, (load, ms) in enumerate(times.items())
        for n in range(20)
    )


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    rng = np.random.default_rng(1)
    lines = [
        web_ramp(rng, "web1", 400, 0.1),
        web_ramp(rng, "web2", 200, 0.1),
        web_ramp(rng, "web3", 400, 0.4),
    ]
    for host, most in BROKERS.items():
        lines.append(probe_ramp(rng, host, {n: max(80, 1000 * n / (most + 0.5)) for n in range(1, 41)}))
    lines.append(probe_ramp(rng, "store", {1: 50, 2: 50, 4: 50, 8: 50, 16: None, 32: None}, "http"))
    return fill(tmp_path_factory.mktemp("ramps"), "".join(lines))


def test_the_web_servers_knee_is_found_and_a_calm_ramp_has_none(ramps):
    command = ["knee", "--data", ramps, "--load", "connections", "--response", "aspnet_queue"]
    threads, calm, busy = run_json(*command, "--host", "web*")
    assert threads["reached"]
    assert threads["knee"] == pytest.approx(220, rel=0.05)
    assert threads["safe"] == pytest.approx(150, rel=0.07)
    assert (threads["limiting_resource"], busy["limiting_resource"]) == ("web", "cpu")
    assert (calm["reached"], calm["knee"], calm["safe"]) == (False, None, None)
    assert "not reached" in run(*command, "--host", "WEB2.corp.example").stdout


def test_the_brokers_limits_come_back(ramps):
    options = ["--host", "xml*", "--load", "connections", "--response", "broker_ms", "--limit", 1000]
    assert {row["host"]: row["knee"] for row in run_json("knee", "--data", ramps, *options)} == BROKERS


def test_quick_failures_are_not_good_times(ramps):
    (row,) = vdiscope.knee(ramps, host="store", load="connections", response="http_ms", limit=1000).rows
    assert row["knee"] == 8
    assert "between the steps at 8 and 16" in row["note"]


def test_too_little_data_says_what_is_needed(ramps):
    web = {"host": "web1", "load": "connections", "response": "aspnet_queue"}
    (row,) = vdiscope.knee(ramps, **web, end=at(1)).rows
    assert row["reached"] is None
    assert "Needs at least 8 good readings" in row["note"]
    for mistake, message in [
        ({"host": "web9"}, "No host called"),
        ({"load": "users"}, "Active Sessions"),
        ({"response": "queue"}, "has no queue"),
        ({"load": "x; DROP"}, "--load is users or connections"),
    ]:
        with pytest.raises(vdiscope.VdiscopeError, match=message):
            vdiscope.knee(ramps, **web | mistake)


def test_each_run_on_a_host_has_its_own_knee(data):
    rng = np.random.default_rng(1)
    for start, (name, most) in enumerate({"2 CPUs": 5, "4 CPUs": 21}.items()):
        times = {n: 1000 * n / (most + 0.5) for n in range(1, 30)}
        add_run(data, name, probe_ramp(rng, "xml1", times, minute=10 * start))
    derive(data)
    ramp = {"host": "xml1", "load": "connections", "response": "broker_ms"}
    assert {row["run"]: row["knee"] for row in vdiscope.knee(data, **ramp).rows} == {
        "2 CPUs": 5,
        "4 CPUs": 21,
    }
    assert [row["knee"] for row in vdiscope.knee(data, **ramp, run="4 CPUs").rows] == [21]


def test_production_days_show_the_knee_at_users(data):
    rng = np.random.default_rng(1)
    users = np.rint(np.clip(30 + 25 * np.sin(np.arange(1500) / 40) + rng.normal(0, 2, 1500), 1, None))
    logon = (20_000 + 3000 * np.maximum(users - 40, 0)) * rng.lognormal(0, 0.1, 1500)
    lines = "".join(
        windows("rds1", at(3 * n), users=count, cpu=min(2 * count, 100))
        + timing("rds1", at(3 * n, 20), "logon", "desktop", logon[n])
        for n, count in enumerate(users)
    )
    (row,) = vdiscope.knee(fill(data, lines), host="rds1", response="logon_ms").rows
    assert row["knee"] == pytest.approx(40, rel=0.05)
    assert row["limiting_resource"] == "cpu"


@pytest.mark.parametrize("readings", [12, 40, 400])
def test_the_knee_holds_over_many_ramps(readings):
    rng, loads = np.random.default_rng(1), np.linspace(10, 400, readings)
    knees = [curve.off_baseline(curve.curve_of(loads, queue(rng, loads)), 2).knee for _ in range(40)]
    assert sum(abs(knee - 220) <= 11 for knee in knees) >= 38


@pytest.mark.parametrize(("rise", "level"), [(0, None), (0.3, None), (4, 1000)])
def test_noise_and_a_straight_rise_are_no_knee(rise, level):
    rng, loads = np.random.default_rng(1), np.arange(1.0, 61)
    for _ in range(40):
        responses = 100 * (1 + rise * loads / 60) * drift(rng, 60, 0.05, 0.5)
        assert curve.off_baseline(curve.curve_of(loads, responses), level).reached is False


def test_one_spike_at_the_top_is_no_knee():
    shape = curve.curve_of(np.arange(1.0, 21), np.array([100.0] * 19 + [5000]))
    assert curve.past_limit(shape, 1000).reached is None


def test_the_resource_is_the_one_that_ran_out_at_the_knee_and_not_later(data):
    # Of 32 GB, a tenth is left at 40 users. CPU passes 80% at 56.
    lines = "".join(
        windows(
            "a",
            at(2 * users + n),
            users=users,
            cpu=min(2 + 1.4 * users, 100),
            free_gb=max(27 - 0.6 * users, 1),
        )
        + timing("a", at(2 * users + n), "logon", "desktop", 20_000 + 9000 * max(users - 40, 0))
        for users in range(1, 81)
        for n in (0, 1)
    )
    (row,) = vdiscope.knee(fill(data, lines, "host,mem_gb\na,32\n"), host="a", response="logon_ms").rows
    assert (row["knee"], row["limiting_resource"]) == (pytest.approx(40, abs=1), "memory")


@pytest.mark.parametrize("response", ["aspnet_queue", "http_ms"])
def test_a_ramp_of_four_minutes_is_read_second_by_second(data, response):
    connections = np.rint(np.linspace(5, 400, 240))
    lines = "".join(
        windows("web1", at(0, 20 + n), connections=load, queue=waiting)
        + timing("web1", at(0, 20.2 + n), "http", "logon", 100 + 20 * waiting)
        for n, (load, waiting) in enumerate(
            zip(connections, queue(np.random.default_rng(1), connections), strict=True)
        )
    )
    result = vdiscope.knee(fill(data, lines), host="web1", load="connections", response=response)
    assert result.rows[0]["knee"] == pytest.approx(220, rel=0.04)
    assert (len(result.curves[0].points), result.rows[0]["highest_load"]) == (240, 400)
