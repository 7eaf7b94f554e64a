"""Real Telegraf reads the vCenter simulator with the exported configuration, and writes over TLS."""

import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from statistics import mean
from types import SimpleNamespace

import pytest
from influxdb_client import InfluxDBClient, Point, WritePrecision
from influxdb_client.client.write_api import SYNCHRONOUS

from harness import WRITE_TOKEN, Served, at, rows, run_json, wait_for
from telegraf_harness import Telegraf, build, certificates, exported, hurried, vcenter
from vdiscope.clients.counters import expected_counters
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.catalog import load_catalog

HOSTS = {"dc0_h0", "dc0_c0_h0"}
VMS = {"dc0_h0_vm0", "dc0_h0_vm1", "dc0_c0_rp0_vm0", "dc0_c0_rp0_vm1"}
INVENTORY = "host,cpu_cores,cpu_mhz,turbo_mhz,users\ndc0_h0,20,3000,3300,50\ndc0_c0_h0,20,3000,3300,50\n"
V1_OUTPUT = """[[outputs.influxdb]]
  urls = ["{url}"]
  username = "telegraf"
  password = "${{VDISCOPE_WRITE_TOKEN}}"
  tls_ca = '{ca}'

"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    build()
    folder = tmp_path_factory.mktemp("site")
    certificates(folder)
    with vcenter(folder) as environment:
        yield SimpleNamespace(folder=folder, ca=folder / "ca.pem", environment=environment)


def tls_folder(site, data):
    data.mkdir()
    (data / "inventory.csv").write_text(INVENTORY)
    (data / "vdiscope.toml").write_text(
        "[server]\nflush_seconds = 1\n"
        f"[tls]\ncertificate = '{site.folder / 'server.pem'}'\nkey = '{site.folder / 'server.key'}'\n"
    )
    return data


def poller(site, url):
    assert url.startswith("https://")
    return hurried(exported("esxi", url, "--tls-ca", site.ca, "--vcenter-ca", site.ca))


@pytest.fixture(scope="module", params=["influxdb_v2", "influxdb"])
def polled(site, request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("polled")
    with Served(tls_folder(site, folder / "data")) as server:
        config = poller(site, server.url)
        if request.param == "influxdb":
            output = config[config.index("[[outputs.influxdb_v2]]") : config.index("[[inputs.vsphere]]")]
            config = config.replace(output, V1_OUTPUT.format(url=server.url, ca=site.ca))
        telegraf = Telegraf(folder, config)
        with telegraf.running(site.environment):
            wait_for(lambda: {line["tags"]["source"].lower() for line in telegraf.collected()} == HOSTS | VMS)
    return SimpleNamespace(data=server.data, sent=telegraf.collected(), log=telegraf.log())


def sent_values(lines):
    return Counter(
        (line["tags"]["source"], line["name"], field, line["timestamp"], value)
        for line in lines
        for field, value in line["fields"].items()
    )


def stored_values(data):
    stored = rows(data, "SELECT host, measurement, counter, epoch_ns(time) AS ns, value, text FROM samples")
    return Counter(
        (row["host"], row["measurement"], row["counter"], row["ns"], row["text"] or row["value"])
        for row in stored
    )


def figures_of(lines):
    """What one machine's lines of one instant come to."""
    groups = defaultdict(list)
    totals = {}
    for line in lines:
        group = line["name"].rpartition("_")[2]
        if group == "mem" or "instance-total" in line["tags"].values():
            totals[group] = line["fields"]
        else:
            groups[group].append(line["fields"])
    is_vm = "vmname" in lines[0]["tags"]
    ios = [
        (disk[f"number{way}Averaged_average"], disk[f"total{way}Latency_average"])
        for disk in groups["virtualDisk" if is_vm else "datastore"]
        for way in ("Read", "Write")
    ]
    mhz, iops = totals["cpu"]["usagemhz_average"], sum(count for count, _ in ios)
    figures = {
        "cpu_mhz": mhz,
        "mem_used_gb": totals["mem"]["consumed_average"] / 2**20,
        "iops": iops,
        "io_ms": sum(count * ms for count, ms in ios),
        "net_kbps": totals["net"]["bytesRx_average"] + totals["net"]["bytesTx_average"],
    }
    if is_vm:
        return figures | {
            "cpu_ready_pct": 100 * totals["cpu"]["ready_summation"] / 20_000 / len(groups["cpu"])
        }
    return figures | {
        "cpu_pct": 100 * mhz / 66_000,
        "cpu_pct_nominal": 100 * mhz / 60_000,
        "iops_per_user": iops / 50,
    }


def expected_minutes(lines):
    instants, minutes = defaultdict(list), defaultdict(list)
    for line in lines:
        instants[line["tags"]["source"].lower(), line["timestamp"] // 10**9].append(line)
    for (host, second), own in instants.items():
        minutes[host, second // 60].append(figures_of(own))
    for key, samples in minutes.items():
        figures = {name: mean(sample[name] for sample in samples) for name in samples[0]}
        figures["disk_latency_ms"] = figures.pop("io_ms") / figures["iops"]
        yield key, figures


def assert_figures_match(data, sent):
    stored = {
        (row["host"], int(row["time"].timestamp()) // 60): row for row in rows(data, "FROM host_minutes")
    }
    expected = dict(expected_minutes(sent))
    assert stored.keys() == expected.keys()
    for key, figures in expected.items():
        assert {name: stored[key][name] for name in figures} == pytest.approx(figures), key


def test_telegraf_has_no_complaint(polled):
    assert [line for line in polled.log.splitlines() if " W! " in line or " E! " in line] == []


def test_every_value_is_stored_once(polled):
    assert stored_values(polled.data) == sent_values(polled.sent)


def test_host_minutes_match_what_was_sent(polled):
    assert_figures_match(polled.data, polled.sent)
    parents = {row["host"]: row["parent_host"] for row in rows(polled.data, "FROM host_minutes")}
    assert parents == dict.fromkeys(HOSTS) | {vm: "dc0_c0_h0" if "_c0_" in vm else "dc0_h0" for vm in VMS}


def test_every_expected_counter_arrives(polled):
    expected = expected_counters(load_catalog(DataFolder.at(polled.data)), "esxi")
    arrived = {(measurement, counter) for _, measurement, counter, _, _ in stored_values(polled.data)}
    assert {(counter.group, counter.name) for counter in expected} - arrived == set()


def test_doctor_misses_no_counter(polled):
    checks = run_json("doctor", "--data", polled.data, check=False)
    missing = {
        check["host"]: (check["missing_counters"], check["missing_optional_counters"])
        for check in checks
        if check["check"] == "host"
    }
    assert missing == dict.fromkeys(HOSTS | VMS, ([], []))


def test_a_minute_without_the_server_loses_and_doubles_nothing(site, data, tmp_path):
    with ExitStack() as servers:
        server = servers.enter_context(Served(tls_folder(site, data)))
        telegraf = Telegraf(tmp_path, poller(site, server.url))
        with telegraf.running(site.environment):
            wait_for(lambda: rows(data, "FROM samples LIMIT 1"))
            server.stop()
            before = len(telegraf.collected())
            time.sleep(60)
            wait_for(lambda: len(telegraf.collected()) > before and "connection refused" in telegraf.log())
            missed = sent_values(telegraf.collected()[before:])
            assert not missed & stored_values(data)
            servers.enter_context(Served(data, listen=server.url.removeprefix("https://")))
            wait_for(lambda: missed <= stored_values(data))
    assert stored_values(data) == sent_values(telegraf.collected())
    assert_figures_match(data, telegraf.collected())


def test_influxdb_client_gives_the_same_figures(site, data):
    def host_cpu(seconds, mhz):
        point = Point("vsphere_host_cpu").tag("source", "DC0_H0").tag("cpu", "instance-total")
        return point.field("usagemhz_average", mhz).time(at(seconds=seconds), WritePrecision.S)

    with (
        Served(tls_folder(site, data)) as server,
        InfluxDBClient(
            server.url, WRITE_TOKEN, org="any", ssl_ca_cert=str(site.ca), enable_gzip=True
        ) as client,
    ):
        assert client.ping()
        client.write_api(SYNCHRONOUS).write("any", record=[host_cpu(0, 54_000), host_cpu(20, 60_000.0)])
        with client.write_api() as batching:
            batching.write("any", record=host_cpu(60, 33_000))
    figures = rows(
        data, "SELECT time, cpu_pct, cpu_pct_nominal, cpu_mhz_per_user FROM host_minutes ORDER BY 1"
    )
    assert [tuple(row.values()) for row in figures] == [
        (at(0), pytest.approx(100 * 57_000 / 66_000), pytest.approx(95), 1140),
        (at(1), pytest.approx(50), pytest.approx(55), 660),
    ]
