"""From a mock broker to figures and findings, against what the simulator knows to have happened."""

import threading
from collections import Counter
from datetime import UTC, timedelta

import pytest

import vdiscope
from broker_site import END, simulated_site
from citrix_mock import CitrixMock
from harness import derive, rows, run, run_json, store_live
from horizon_mock import HorizonMock
from mock_server import PASSWORD
from vdiscope.clients.brokers.destination import Destination
from vdiscope.clients.brokers.poller import Poller
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.definitions.site import load_site
from vdiscope.periods import ALL_TIME, HOUR, MINUTE
from vdiscope.studies.capacity import CapacityOptions, capacity
from vdiscope.studies.pools import read_pools


@pytest.fixture(scope="module")
def site():
    return simulated_site(40, END, days=3)


def polled(data, mock, kind):
    """The history, and then a poll every 5 minutes for the last 20."""
    folder, bodies = DataFolder.at(data).create(), []
    (data / "secret").write_text(PASSWORD)
    account = "username = 'CORP\\monitor'\npassword_file = 'secret'"
    (data / "vdiscope.toml").write_text(f"[brokers.site]\nkind = '{kind}'\nurl = '{mock.url}'\n{account}")
    destination = Destination(lambda body: bodies.append(body + b"\n"), data / "cursors")
    poller = Poller(
        folder, "site", load_config(folder).brokers["site"], destination, threading.Event(), lambda: mock.now
    )
    for minutes in range(20, -1, -5):
        mock.now = END - minutes * MINUTE
        assert not poller.poll().failures
    poller.close()
    store_live(data, bodies)
    derive(data)
    return data


@pytest.fixture(scope="module")
def citrix(site, tmp_path_factory):
    with CitrixMock(site) as mock:
        return polled(tmp_path_factory.mktemp("citrix"), mock, "citrix")


def machines(data):
    return {
        row["host"]: (row["pool"], row["role"]) for row in rows(data, "FROM machines WHERE host <> 'site'")
    }


def mean_users(data, truth):
    hours = (truth.summarised_until - truth.start) / HOUR
    sql = f"""SELECT pool, sum(users) / {hours} AS users
              FROM users_between('{truth.start}', '{truth.summarised_until}', hourly := true) GROUP BY pool"""
    return {row["pool"]: row["users"] for row in rows(data, sql)}


def true_users(truth):
    return {name: pytest.approx(pool.mean_users, rel=0.02) for name, pool in truth.pools.items()}


def logons(data, truth):
    return rows(data, f"FROM timings WHERE kind = 'logon' AND time >= '{truth.start}'")


def test_citrix_gives_pools_users_and_cost_per_user(site, citrix):
    truth = site.truth
    assert machines(citrix) == truth.machines
    assert mean_users(citrix, truth) == true_users(truth)
    costs = rows(
        citrix,
        f"""SELECT pool, sum(cpu_pct * cpu_pct_weight) / sum(users * users_weight) AS cpu,
                   sum(mem_used_gb * mem_used_gb_weight) / sum(users * users_weight) AS memory
            FROM figures_between('{truth.start}', '{truth.summarised_until}') GROUP BY pool""",
    )
    assert {row["pool"]: (row["cpu"], row["memory"]) for row in costs} == {
        name: pytest.approx((pool.cpu_pct_per_user, pool.mem_gb_per_user), rel=0.02)
        for name, pool in truth.pools.items()
    }


def test_citrix_gives_each_logon_and_failure_once(site, citrix):
    truth = site.truth
    assert len(logons(citrix, truth)) == truth.timed_logons
    failed = rows(citrix, "FROM connections WHERE NOT ok")
    assert Counter((row["time"], row["user_name"], row["host"], row["reason"]) for row in failed) == Counter(
        (each.time, f"CORP\\{each.user}", each.host, each.reason) for each in truth.failures
    )


def test_citrix_gives_the_trouble(site, citrix):
    truth = site.truth
    incidents = {row["summary"]: row for row in rows(citrix, "FROM incidents")}
    slow = incidents[f"Slow logons in {truth.slow_phase.pool}"]
    assert slow["culprit"].startswith("the logon phase Profile load")
    assert abs(slow["started_at"] - truth.slow_phase.start) < timedelta(minutes=30)
    assert {summary for summary, row in incidents.items() if row["rule"] == "connections_failing"} == {
        f"Connections fail in {truth.failing_pool} (ConnectionTimeout)",
        "Connections fail in site (Licensing)",
        "Connections fail in site (NoMachineAvailable)",
    }
    assert f"No machine left for a new session in {truth.empty_pool}" in run("now", "--data", citrix).stdout
    unregistered = rows(citrix, "FROM findings WHERE rule = 'machine_unregistered'")
    assert {row["host"] for row in unregistered} == set(truth.unregistered)


def test_citrix_gives_capacity_with_the_desktops_that_stayed_off(site, citrix):
    truth = site.truth
    with vdiscope.connect(citrix) as connection:
        pools = {each.name: each for each in read_pools(connection, ALL_TIME, UTC)}
        fits = {
            (fit.pool, fit.metric): fit
            for fit in capacity(
                connection, load_site(DataFolder.at(citrix)), ALL_TIME, CapacityOptions()
            ).fits
        }
    for name, pool in truth.pools.items():
        assert len(pools[name].machines) == pool.machines
        assert None not in pools[name].machines.values()
    office = truth.pools["office"]
    assert fits["office", "cpu_pct"].per_user == pytest.approx(office.cpu_pct_of_one_more, rel=0.15)
    assert fits["office", "mem_used_gb"].per_user == pytest.approx(office.mem_gb_of_one_more, rel=0.15)


def test_with_agents_on_half_of_the_machines_users_and_logons_count_once(site, tmp_path):
    truth = site.truth
    store_live(tmp_path, site.agent_lines())
    with CitrixMock(site) as mock:
        data = polled(tmp_path, mock, "citrix")
    assert machines(data) == truth.machines
    assert mean_users(data, truth) == true_users(truth)
    found = logons(data, truth)
    assert truth.timed_logons <= len(found) <= truth.logons
    assert {row["method"] == "Director" for row in found if row["host"] in site.agent_hosts} == {False}
    assert not rows(data, "SELECT time, host, user_name FROM user_minutes GROUP BY ALL HAVING count(*) > 1")


def test_horizon_gives_pools_states_sessions_and_failed_launches(site, tmp_path):
    truth = site.truth
    with HorizonMock(site) as mock:
        data = polled(tmp_path, mock, "horizon")
    assert machines(data) == {
        host: (pool if role == "desktop" else f"{pool}-farm", role)
        for host, (pool, role) in truth.machines.items()
    }
    states = {row["host"]: row["state"] for row in rows(data, f"FROM broker_machines WHERE time = '{END}'")}
    # Horizon has no power state for an RDS host, so one that is off is unreachable.
    unreachable = [*truth.unregistered, *(host for host in truth.off if truth.machines[host][1] != "desktop")]
    for state, hosts in {"unregistered": unreachable, "maintenance": truth.in_maintenance}.items():
        assert {host for host in states if states[host] == state} == set(hosts)
    last = Counter(row["state"] for row in rows(data, f"FROM user_minutes WHERE time = '{END - MINUTE}'"))
    assert last.total() == truth.active_users + truth.disconnected_users
    assert last["active"] == pytest.approx(truth.active_users, abs=2)
    failed = rows(data, "FROM connections WHERE NOT ok")
    assert Counter(row["user_name"] for row in failed) == Counter(
        f"CORP\\{each.user}" for each in truth.failures
    )
    assert run_json("user", truth.failures[-1].user, "--data", data)[0]["failed_connections"]
