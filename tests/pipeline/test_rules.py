"""Every rule has a firing, a quiet and a missing-data case in cases/rules.toml. They share one data folder."""

import tomllib
from datetime import timedelta
from pathlib import Path
from string import Template

import numpy as np
import pytest

import vdiscope
from compare import close_to
from harness import at, fill, nanos, rows
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.periods import ALL_TIME
from vdiscope.query.coverage import coverage

CASES = tomllib.loads((Path(__file__).parents[1] / "cases" / "rules.toml").read_text(encoding="utf-8"))
BY_POOL = ("site_baselines", "connections", "broker_machines")
INVENTORY_COLUMNS = ["host", "pool", "baseline", "cpu_cores", "mem_gb", "users"]


def readings(script):
    for stretch in script.split():
        value, count = stretch.split("*")
        ends = value.split("..")
        yield from np.linspace(*map(float, ends), int(count)) if len(ends) == 2 else [value] * int(count)


def scripts(rule):
    """By host name."""
    case = CASES[rule]
    quiet = {f"{rule}-quiet-{'abcd'[index]}": script for index, script in enumerate(case["quiet"])}
    return {f"{rule}-firing": case["firing"], f"{rule}-missing": "-*40", **quiet}


def lines_of(rule):
    case = CASES[rule]
    for host, script in scripts(rule).items():
        for minute, value in enumerate(readings(script)):
            sent = [case.get("always", ""), "" if value == "-" else case["line"]]
            if host.endswith("-missing") and rule != "silence":
                sent.append("w,host=$host,objectname=Terminal\\ Services Inactive_Sessions=0")
            for line in filter(None, "\n".join(sent).splitlines()):
                yield f"{Template(line).substitute(host=host, x=value, minute=minute)} {nanos(at(minute))}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    machines = [
        {"host": f"{host}*", "pool": host, **case.get("inventory", {})}
        for rule, case in CASES.items()
        for host in scripts(rule)
    ]
    inventory = [
        INVENTORY_COLUMNS,
        *([str(each.get(name, "")) for name in INVENTORY_COLUMNS] for each in machines),
    ]
    lines = "\n".join(line for rule in CASES for line in lines_of(rule))
    return fill(tmp_path_factory.mktemp("rules"), lines, "\n".join(map(",".join, inventory)))


@pytest.fixture(scope="module")
def found(folder):
    everything = rows(folder, "FROM findings ORDER BY started_at")
    return lambda rule, host: [
        row for row in everything if row["rule"] == rule and host in (row["host"], row["pool"])
    ]


@pytest.fixture(scope="module")
def evaluated(folder):
    checks = coverage(vdiscope.connect(folder), load_site(DataFolder.at(folder)), ALL_TIME)
    by_pool = rows(folder, " UNION ".join(f"SELECT pool FROM {view}" for view in BY_POOL))
    return {
        check.host for check in checks if not check.why_not and check.host.startswith(f"{check.rule.name}-")
    } | {row["pool"] for row in by_pool}


def test_every_rule_has_its_cases(folder):
    assert {row["rule"] for row in rows(folder, "FROM rules")} == set(CASES)


@pytest.mark.parametrize("rule", CASES)
def test_firing(found, evaluated, rule):
    findings = found(rule, f"{rule}-firing")
    # Every case ends, so the silence case also has the silence after its last line.
    (finding,) = findings[:-1] if rule == "silence" else findings
    finding["start"] = (finding["started_at"] - at()) / timedelta(minutes=1)
    finding["end"] = (finding["last_seen_at"] - at()) / timedelta(minutes=1)
    expected = CASES[rule]["finding"]
    assert {key: finding[key] for key in expected} == close_to(expected)
    assert rule == "silence" or f"{rule}-firing" in evaluated


@pytest.mark.parametrize("rule", CASES)
def test_quiet(found, rule):
    for host, script in scripts(rule).items():
        if "-quiet-" in host:
            end = at(len(list(readings(script))))
            assert [finding for finding in found(rule, host) if finding["started_at"] < end] == []


@pytest.mark.parametrize("rule", CASES)
def test_missing_data_is_not_evaluated(found, evaluated, rule):
    assert found(rule, f"{rule}-missing") == []
    assert f"{rule}-missing" not in evaluated
