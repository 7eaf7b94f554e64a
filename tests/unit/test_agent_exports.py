"""`export telegraf` and `export perfmon`. Telegraf cannot load Windows inputs here, so its source is the check."""

import re
import tomllib
from functools import cache
from typing import get_args
from xml.etree import ElementTree

import pytest

from harness import at, fill, nanos, rows, run
from telegraf_harness import exported, telegraf_source
from vdiscope.clients.counters import expected_counters
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.catalog import load_catalog, telegraf_field
from vdiscope.definitions.inventory import Role
from vdiscope.definitions.rules import load_rules

URL = "https://vdiscope.example.com:8086"
WINDOWS_ROLES = [role for role in get_args(Role) if role != "esxi"]
# The Go structure that each table of a configuration fills.
STRUCTURES = {
    ("win_perf_counters",): "WinPerfCounters",
    ("win_perf_counters", "object"): "perfObject",
    ("win_eventlog",): "WinEventLog",
    ("win_wmi",): "Wmi",
    ("win_wmi", "query"): "query",
    ("win_wmi", "method"): "method",
}
FROM_THE_HYPERVISOR = {"cpu_ready_pct", "cpu_costop_pct", "cpu_limited_pct"}
GO_TYPES = {"bool": bool, "string": str, "config.Duration": str}


@cache
def config(role, *options):
    return tomllib.loads(exported(role, URL, *options))


@pytest.fixture(scope="module")
def source():
    return telegraf_source()


def options_of(source, plugin, structure):
    files = (source / "plugins/inputs" / plugin).glob("*.go")
    code = "".join(path.read_text(encoding="utf-8") for path in files if "notwindows" not in path.name)
    body = re.search(rf"type {structure} struct {{(.*?)\n}}", code, re.DOTALL)[1]
    return {
        name: list if kind.startswith("[]") else dict if kind.startswith("map[") else GO_TYPES.get(kind)
        for kind, name in re.findall(r'(\S+)\s+`toml:"(\w+)"`', body)
    }


@pytest.mark.parametrize("role", WINDOWS_ROLES)
def test_windows_options_exist_in_the_plugins_source(source, role):
    loader = (source / "config/config.go").read_text(encoding="utf-8")
    build_input = re.search(r"func \(c \*Config\) buildInput\(.*?\n}", loader, re.DOTALL)[0]
    of_every_input = dict.fromkeys(re.findall(r'getField(?:String|Duration)\(tbl, "(\w+)"', build_input), str)
    inputs = {name: tables for name, tables in config(role, "--appv")["inputs"].items() if "win_" in name}
    assert "win_perf_counters" in inputs
    for plugin, table in [(plugin, table) for plugin, tables in inputs.items() for table in tables]:
        known = options_of(source, plugin, STRUCTURES[plugin,]) | of_every_input
        assert {name: type(value) for name, value in table.items()}.items() <= known.items()
        for key in {"object", "query", "method"} & table.keys():
            known = options_of(source, plugin, STRUCTURES[plugin, key])
            for inner in table[key]:
                assert {name: type(value) for name, value in inner.items()}.items() <= known.items()
    log_format = config(role, "--appv")["agent"]["logformat"]
    assert f'add("{log_format}"' in (source / "logger/event_logger.go").read_text(encoding="utf-8")


def windows_lines(role, minutes):
    """What the role's win_perf_counters would send if every counter read 4."""
    instances = {
        "Hyper-V Hypervisor Virtual Processor": "vm1:Hv VP 0",
        "User Input Delay per Session": "3",
        "LogicalDisk": "C:",
    }
    for each in config(role, "--appv")["inputs"]["win_perf_counters"][0]["object"]:
        tags = f"objectname={each['ObjectName']}"
        if each["Instances"] == ["*"]:
            tags += f",instance={instances.get(each['ObjectName'], '0')}"
        series = "win_perf_counters,host=M1," + tags.replace(" ", "\\ ")
        fields = ",".join(f"{telegraf_field(name)}=4" for name in each["Counters"])
        yield from (f"{series} {fields} {nanos(at(minute))}" for minute in range(minutes))


@pytest.mark.parametrize("role", WINDOWS_ROLES)
def test_a_role_sends_what_its_rules_need(data, role):
    fill(data, "\n".join(windows_lines(role, minutes=2)), f"host,role\nm1,{role}\n")
    (latest,) = rows(data, "FROM host_minutes WHERE host = 'm1' ORDER BY time DESC LIMIT 1")
    needed = {
        rule.metric
        for rule in load_rules(DataFolder.at(data)).values()
        if rule.table in ("host_minutes", "instance_minutes")
        and rule.expected(role)
        and role not in rule.not_on
        if not rule.baseline_inputs()
    }
    assert (latest["cpu_pct"], latest["iops"], latest["disk_latency_ms"]) == (4, 8, 4000)
    assert needed
    assert {metric for metric in needed if latest[metric] is None} <= FROM_THE_HYPERVISOR


def test_the_known_traps_are_avoided():
    settings = config("session-host", "--appv")
    (counters,), (events,) = settings["inputs"]["win_perf_counters"], settings["inputs"]["win_eventlog"]
    assert all(each["IncludeTotal"] and not each["UseRawValues"] for each in counters["object"])
    assert not counters["UseWildcardsExpansion"]
    assert events["precision"] == "1ns"
    assert {"EventRecordID", "Data_PrincipalSamName"} <= set(events["event_fields"])
    assert [(name, output["token"]) for name, (output,) in settings["outputs"].items()] == [
        ("influxdb_v2", "${VDISCOPE_WRITE_TOKEN}")
    ]
    # Five lines for each of 200 sessions, three times a minute, for an hour.
    assert (settings["agent"]["interval"], settings["agent"]["flush_jitter"]) == ("20s", "5s")
    assert settings["agent"]["metric_buffer_limit"] > 5 * 200 * 3 * 60


def test_logs_and_classes_that_may_be_absent_can_be_left_out():
    def logs(inputs):
        query = ElementTree.fromstring(inputs["win_eventlog"][0]["xpath_query"])
        return {select.get("Path").partition("/")[0] for select in query.iter("Select")}

    plain, full = config("desktop", "--no-citrix")["inputs"], config("desktop", "--appv")["inputs"]
    assert logs(plain) == {"Microsoft-Windows-GroupPolicy", "Microsoft-Windows-User Profile Service"}
    assert logs(full) - logs(plain) == {"Microsoft-AppV-Client"}
    assert ["Citrix_Euem" in str(inputs["win_wmi"]) for inputs in (plain, full)] == [False, True]


def test_the_logman_list_has_the_same_counters(data):
    paths = run("export", "perfmon", "--role", "Session-Host").stdout.splitlines()
    assert {r"\Terminal Services\Active Sessions", r"\PhysicalDisk(*)\Avg. Disk sec/Read"} < set(paths)
    expected = expected_counters(load_catalog(DataFolder.at(data)), "session-host")
    # The agent has its helper for processes.
    of_processes = {path for path in paths if "Process(*)" in path}
    assert {r"\Process(*)\ID Process", r"\Process(*)\Private Bytes"} < of_processes
    assert sorted(path[1:].replace("(*)", "") for path in paths if path not in of_processes) == sorted(
        str(counter) for counter in expected if counter.is_perfmon
    )


def test_a_sites_own_counters_are_collected(data):
    data.mkdir()
    (data / "catalog.toml").write_text(
        '[print_jobs]\nunit = "jobs"\nabout = "Queued."\n'
        '[[print_jobs.source]]\nobject = "Print Queue"\ncounter = "Jobs"\n'
        '[watts]\nunit = "W"\nabout = "Power."\n'
        '[[watts.source]]\nmeasurement = "vsphere_host_power"\ncounter = "power_average"\n'
    )
    objects = config("web", "--data", data)["inputs"]["win_perf_counters"][0]["object"]
    assert (objects[-1]["ObjectName"], objects[-1]["Counters"]) == ("Print Queue", ["Jobs"])
    assert (
        "power.power.average" in config("esxi", "--data", data)["inputs"]["vsphere"][0]["host_metric_include"]
    )


def test_paths_stay_text():
    path = 'D:\\Prüfung\\"ca" it\'s.pem'
    assert config("web", "--tls-ca", path)["outputs"]["influxdb_v2"][0]["tls_ca"] == path


def test_a_url_may_end_in_the_write_path_and_plain_http_is_pointed_out():
    done = run("export", "telegraf", "--role", "web", "--url", "http://mon01:8086/api/v2/write/")
    assert tomllib.loads(done.stdout)["outputs"]["influxdb_v2"][0]["urls"] == ["http://mon01:8086"]
    assert "unencrypted" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["telegraf", "--role", "rds", "--url", URL], "Use one of esxi, hyperv"),
        (["telegraf", "--role", "web", "--url", "mon01:8086"], "such as https://"),
        (["telegraf", "--role", "web", "--url", "https://mon01:port"], "such as https://"),
        (["telegraf", "--role", "web", "--url", "https://me:secret@mon01"], "VDISCOPE_WRITE_TOKEN"),
        (["perfmon", "--role", "esxi"], "esxtop -b"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    done = run("export", *arguments, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr
    assert "secret" not in done.stderr


def test_several_urls_go_to_one_output_so_that_telegraf_fails_over():
    urls = ["https://one.example.com:8086", "https://two.example.com:8086"]
    printed = run("export", "telegraf", "--role", "web", "--url", urls[0], "--url", urls[1]).stdout
    assert [output["urls"] for output in tomllib.loads(printed)["outputs"]["influxdb_v2"]] == [urls]
