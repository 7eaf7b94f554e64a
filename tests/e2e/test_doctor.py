"""`doctor` on simulated machines, each with one fault."""

import json
import shutil
import socket
from datetime import timedelta
from types import SimpleNamespace

import polars as pl
import pytest
import trustme
from aiosmtpd.controller import Controller

import harness
from harness import derive, fill, nanos, run, store_live
from vdiscope.clients.counters import expected_counters
from vdiscope.clients.lines import escaped, series_key
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.catalog import load_catalog, telegraf_field
from vdiscope.diagnose import doctor, doctor_hosts
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, floor, now
from vdiscope.server.disk_forecast import forecast
from vdiscope.store import derived
from vdiscope.store.samples import Samples

GB = 2**30


def agent(data, host, time, without=""):
    """One collection of all that a web server must send."""
    return [
        f"{series_key('win', {'host': host, 'objectname': each.group, 'instance': 'C:'})} "
        f"{escaped(telegraf_field(each.name))}=50 {nanos(time)}"
        for each in expected_counters(load_catalog(DataFolder.at(data)), "web")
        if not each.optional and each.group != without
    ]


def memory(host, time):
    return f"win_mem,host={host},objectname=Memory Available_MBytes=4000 {nanos(time)}"


def examined(data):
    return {(each.check, each.host): each for each in doctor.examine(DataFolder.at(data))}


def test_missing_counters_are_named_with_the_rules_that_they_disable(data):
    time = now() - MINUTE
    lines = [
        *agent(data, "WEB01.corp.example", time),
        *agent(data, "web02", time - 40 * MINUTE),
        *agent(data, "web02", time, without="LogicalDisk"),
        f"other,host=linux01 load=1 {nanos(time)}",
        f"vdi_timing,host=probed,kind=http,name=x ms=1,ok=true {nanos(time)}",
    ]
    fill(data, "\n".join(lines), "host,role\nweb*,web\nwbe03,web\nold*,web\n")
    found = {
        (each["check"], each["host"]): each
        for each in json.loads(run("doctor", "--data", data, "--format", "json").stdout)
    }
    whole, lacking = found["host", "web01"], found["host", "web02"]
    assert (whole["status"], whole["missing_counters"]) == ("ok", [])
    assert lacking["status"] == "warning"
    assert lacking["missing_counters"] == ["LogicalDisk\\% Free Space", "LogicalDisk\\Free Megabytes"]
    assert set(lacking["disabled_rules"]) - set(whole["disabled_rules"]) == {"disk_space"}
    assert "export telegraf --role web" in found["counters", "web02"]["fix"]
    assert ("figures", "linux01") in found and ("host", "probed") not in found
    assert found["inventory", None]["finding"].endswith("matches wbe03, old*.")
    assert "counters on web02: Its agent does not send LogicalDisk" in run("doctor", "--data", data).stdout


def test_each_feed_that_lacks_a_counter_gets_its_own_advice(data):
    time = now() - MINUTE
    lines = [
        *agent(data, "whole", time),
        *agent(data, "both", time, without="LogicalDisk"),
        *(
            f"vsphere_vm_cpu,vmname={vm},source={vm},cpu=instance-total usagemhz_average=900 {nanos(time)}"
            for vm in ("whole", "both", "bare")
        ),
    ]
    fill(data, "\n".join(lines), "host,role\n*,web\n")
    told = {
        (each.host, " ".join(each.finding.split()[:3]), "lodctr" in each.fix, "--role esxi" in each.fix)
        for each in doctor.examine(DataFolder.at(data))
        if each.check == "counters"
    }
    assert told == {
        *((vm, "The vSphere poller", False, True) for vm in ("whole", "both", "bare")),
        ("both", "Its agent does", True, False),
        ("bare", "No agent in", False, False),
    }


def test_a_vm_and_its_agent_are_one_row_under_the_name_that_the_views_use_in_the_sites_zone(data):
    time = floor(now(), MINUTE) - MINUTE
    vm = "vmname=Clinic-1,source=Clinic-1,moid=vm-7,guesthostname=web01.corp.example,esxhostname=esx01"
    lines = [
        *(
            line.replace(",host=WEB01", ",dns_domain=corp.example,host=WEB01")
            for line in agent(data, "WEB01", time)
        ),
        f"vsphere_vm_cpu,{vm},cpu=instance-total usagemhz_average=900 {nanos(time)}",
        memory("WEB01,dns_domain=lab.example", time + MINUTE),
    ]
    fill(data, "\n".join(lines), "host,role\nweb*,web\n")
    (data / "vdiscope.toml").write_text('timezone = "Asia/Kolkata"')
    hosts = {host: each for (check, host), each in examined(data).items() if check == "host"}
    assert hosts.keys() - {"esx01"} == {"web01", "web01.lab.example"}
    assert {name.startswith("vsphere_vm_") for name in hosts["web01"].missing_counters} == {True}
    assert not any(name.startswith("vsphere") for name in hosts["web01.lab.example"].missing_counters)
    assert hosts["web01"].last_reported.utcoffset() == timedelta(hours=5, minutes=30)


def test_a_wrong_clock_is_told_from_a_backlog_and_from_silence(data, monkeypatch):
    present = now()
    for minutes_ago in (50, 6, 3, 0):
        arrival = present - minutes_ago * MINUTE
        monkeypatch.setattr(harness, "now", lambda arrival=arrival: arrival)
        offsets = {
            "right": timedelta(0),
            "fast": HOUR,
            "slow": -30 * DAY,
            "corrected": HOUR if minutes_ago else timedelta(0),
            "backlog": -minutes_ago * HOUR - HOUR,
        }
        offsets |= {"silent": timedelta(0)} if minutes_ago == 50 else {}
        # On average a write comes 5 s into its log segment of 10 s.
        store_live(
            data,
            "\n".join(memory(host, arrival + off + timedelta(seconds=5)) for host, off in offsets.items()),
        )
    derive(data)
    found = examined(data)
    skews = {host: each.clock_skew_seconds for (check, host), each in found.items() if check == "host"}
    assert skews == {
        "right": 0,
        "corrected": 0,
        "fast": 3600,
        "slow": -30 * 86400,
        "backlog": None,
        "silent": None,
    }
    assert [host for check, host in found if check == "clock"] == ["fast", "slow"]
    assert [host for check, host in found if check == "silence"] == ["silent"]
    assert ("figures", "slow") not in found
    assert found["host", "slow"].last_reported == present
    assert found["host", "silent"].missing_counters is None


def test_the_demo_is_spared_the_checks_of_agents_until_real_data_joins_it(data, monkeypatch):
    def faults():
        return {check for (check, host), each in examined(data).items() if host and each.status != "ok"}

    fill(data, memory("web01", now() - MINUTE), "host,role\nweb01,web\n")
    marker = DataFolder.at(data).demo_marker
    marker.touch()
    monkeypatch.setattr(doctor_hosts, "now", lambda: now() + HOUR)
    assert faults() == set()
    marker.unlink()
    assert faults() == {"host", "counters", "silence"}


def test_a_missing_turbo_clock_and_clashing_names_are_reported(data):
    time = floor(now(), MINUTE) - MINUTE
    lines = [
        f"vsphere_host_cpu,source={host},cpu=instance-total usagemhz_average=30000,usage_average=50 {nanos(time)}"
        for host in ("esx01", "esx02")
    ]
    lines += [memory("rds01.a.example", time), memory("rds01.b.example", time)]
    found = examined(
        fill(data, "\n".join(lines), "host,cpu_cores,cpu_mhz,turbo_mhz\nesx01,20,3000,3300\nesx02,20,3000,\n")
    )
    assert [host for check, host in found if check == "turbo"] == ["esx02"]
    assert "rds01.a.example and rds01.b.example" in found["names", None].finding


@pytest.mark.parametrize(
    ("free_gb", "status", "days"), [(10, "error", 5), (40, "warning", 20), (200, "ok", 100)]
)
def test_days_until_the_disk_is_full(data, monkeypatch, free_gb, status, days):
    health = Jobs(DataFolder.at(data).create()).tables.health
    growth = [
        {"time": now() - ago * DAY, "metric": "store_bytes", "value": (50.0 - 2 * ago) * GB}
        for ago in (2, 1, 0)
    ]
    derived.replace(health, ALL_TIME, pl.DataFrame(growth))
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free_gb * GB))
    disk = examined(data)["disk", None]
    assert (disk.status, disk.finding.endswith(f"full in {days} days.")) == (status, True)


@pytest.mark.parametrize(
    ("raw_days", "told"), [(30, "full in 20 days."), (10, "until the raw retention begins.")]
)
def test_a_retention_that_begins_in_time_keeps_the_disk_from_filling(data, monkeypatch, raw_days, told):
    store_live(data, memory("web01", now() - 2 * DAY))
    (data / "vdiscope.toml").write_text(f"[retention]\nraw_days = {raw_days}\n")
    # All of the store is samples, and it grows by half of their size a day.
    [file] = Samples(DataFolder.at(data)).files()
    noted(data, "store_bytes", {ago * DAY: file.size * (1 - ago / 2) for ago in (2, 1, 0)})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10 * file.size))
    jobs = Jobs(DataFolder.at(data))
    assert str(forecast(jobs.tables.health, jobs.site.config.retention)).endswith(told)


def noted(data, metric, values_by_age):
    health = Jobs(DataFolder.at(data).create()).tables.health
    notes = [
        {"time": now() - age, "metric": metric, "value": float(value)} for age, value in values_by_age.items()
    ]
    derived.replace(health, ALL_TIME, pl.DataFrame(notes))


def test_a_roll_out_after_a_flat_week_counts_at_its_own_rate(data, monkeypatch):
    noted(data, "store_bytes", {hours * HOUR: max(24 - hours, 0) * GB for hours in range(160)})
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=72 * GB))
    assert examined(data)["disk", None].finding.endswith("full in 3 days.")


@pytest.mark.parametrize(
    ("age", "lag", "behind"), [(MINUTE, 30, False), (MINUTE, 3600, True), (HOUR, 30, True)]
)
def test_jobs_that_fail_or_hang_are_an_error(data, age, lag, behind):
    noted(data, "job_lag_seconds", {age: lag})
    assert (("jobs", None) in examined(data)) == behind


@pytest.mark.parametrize(
    ("days", "own_key", "status"),
    [(90, True, "ok"), (20, True, "warning"), (-1, True, "error"), (90, False, "error")],
)
def test_a_certificate_must_fit_its_key_and_last(data, days, own_key, status):
    data.mkdir()
    own, other = (trustme.CA().issue_cert("localhost", not_after=now() + days * DAY) for _ in range(2))
    own.cert_chain_pems[0].write_to_path(data / "certificate.pem")
    (own if own_key else other).private_key_pem.write_to_path(data / "key.pem")
    (data / "vdiscope.toml").write_text("[tls]\ncertificate = 'certificate.pem'\nkey = 'key.pem'\n")
    assert examined(data)["tls", None].status == status


@pytest.mark.parametrize(
    ("name", "text", "told"),
    [
        ("vdiscope.toml", "[server]\nlisen = 'x'\n", "line 2"),
        ("vdiscope.toml", "[server]\nlisten = '192.0.2.1:8086'\n", "unencrypted"),
        ("inventory.csv", "host,cpu_mhz\nesx01,3.0\n", "line 2"),
    ],
)
def test_a_bad_setting_is_an_error(data, name, text, told):
    data.mkdir()
    (data / name).write_text(text)
    done = run("doctor", "--data", data, check=False)
    assert (done.returncode, told in " ".join(done.stdout.split())) == (1, True)


def test_smtp_is_checked_without_sending(data):
    class Inbox(list):
        async def handle_MAIL(self, *arguments):
            self.append(arguments)
            return "250 OK"

    def status(security):
        settings = (
            f"[smtp]\nhost = '127.0.0.1'\nport = {port}\nsecurity = '{security}'\nsender = 'a@example.com'\n"
        )
        (data / "vdiscope.toml").write_text(settings)
        return examined(data)["smtp", None].status

    data.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = Controller(inbox := Inbox(), hostname="127.0.0.1", port=port)
    server.start()
    try:
        assert [status("none"), status("starttls")] == ["ok", "error"]
    finally:
        server.stop()
    assert inbox == []
