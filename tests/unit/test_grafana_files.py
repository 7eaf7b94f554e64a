"""The generated JSON, and what `vdiscope export grafana` makes of it."""

import json
import re
from functools import partial
from itertools import product

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models.dashboard import Dashboard, FieldConfig
from vdiscope.dashboards.export import GENERATED
from vdiscope.dashboards.generate import generate
from vdiscope.dashboards.queries import series

from grafana_harness import ALERTS, DASHBOARDS, expanded, panel
from harness import READ_TOKEN, at, fill, rows, run
from made_up import windows
from vdiscope.query.views import macros, new_database

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS.values(), ids=DASHBOARDS)


def found(node, key):
    """Every value of `key`, at any depth."""
    children = node.values() if isinstance(node, dict) else node if isinstance(node, list) else []
    own = [node[key]] if isinstance(node, dict) and key in node else []
    return own + [value for child in children for value in found(child, key)]


def as_json(model):
    return json.loads(JSONEncoder().encode(model))


def levels(definition):
    return [
        (step["value"], step["color"])
        for step in definition["fieldConfig"]["defaults"]["thresholds"]["steps"]
    ]


def test_the_committed_json_is_current():
    committed = {
        path.relative_to(GENERATED).as_posix(): path.read_text(encoding="utf-8")
        for path in GENERATED.rglob("*.json")
    }
    stale = {name for name, _ in committed.items() ^ generate().items()}
    assert not stale, "run python -m vdiscope.dashboards"


@each_dashboard
def test_the_sdks_models_know_every_key_of_a_panel(dashboard):
    register_default_plugins()
    known = json.loads(re.sub(r', "rule": "\w+"', "", json.dumps(dashboard)))
    # The SDK's annotation target is that of Grafana's own annotations.
    for annotation in known["annotations"]["list"]:
        del annotation["target"]
    read_back = as_json(Dashboard.from_json(known))
    for key in known:
        assert without_defaults(read_back[key], known[key]) == known[key]


def without_defaults(read_back, written):
    if isinstance(written, dict):
        return {
            key: without_defaults(value, written[key]) for key, value in read_back.items() if key in written
        }
    if isinstance(written, list):
        return [without_defaults(*pair) for pair in zip(read_back, written, strict=True)]
    return read_back


@each_dashboard
def test_every_panel_has_a_description_and_known_units_and_overrides(dashboard):
    known_units = {value for name, value in vars(units).items() if name[0].isupper()}
    options = set(FieldConfig.__annotations__) | {
        "custom." + re.sub(r"_(.)", lambda letter: letter[1].upper(), name)
        for name in common.TableFieldOptions.__annotations__
    }
    for definition in dashboard["panels"]:
        assert definition["description"]
        if definition["type"] != "text":
            config = definition["fieldConfig"]
            properties = [each for group in found(config, "properties") for each in group]
            assert {each["id"] for each in properties} <= options
            for unit in [config["defaults"]["unit"], *(p["value"] for p in properties if p["id"] == "unit")]:
                assert unit in known_units or unit.startswith("suffix: ")
            assert "green" not in found(config, "color")


@each_dashboard
def test_panels_fill_the_grid_without_gaps_or_overlaps(dashboard):
    cells = [
        cell
        for at in found(dashboard, "gridPos")
        for cell in product(range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"]))
    ]
    assert sorted(cells) == list(product(range(len(cells) // 24), range(24)))
    assert len({each["id"] for each in dashboard["panels"]}) == len(dashboard["panels"])


def test_links_keep_the_time_and_lead_from_fleet_to_host_to_user():
    leads = set()
    for name, dashboard in DASHBOARDS.items():
        assert all(link["keepTime"] for link in dashboard["links"])
        for definition in dashboard["panels"]:
            for url in found(definition, "url"):
                pattern = r"/d/vdiscope-(.+)\?var-(\w+)=\$\{[\w.]+:percentencode\}&\$\{__url_time_range\}"
                to, variable = re.fullmatch(pattern, url).groups()
                (sql,) = found(definition, "rawSql")
                by_role = re.search(r'(.*) AS "Dashboard"', sql) if "Dashboard" in to else None
                for target in re.findall(r"(?:THEN|ELSE) '([\w-]+)'", by_role[1]) if by_role else [to]:
                    assert [each["name"] for each in DASHBOARDS[target]["templating"]["list"]] == [variable]
                    leads.add((name, target))
    assert {("fleet", "hypervisor"), ("hypervisor", "session-host"), ("session-host", "user")} <= leads


def test_queries_use_only_what_every_grafana_expands_alike():
    for dashboard in [*DASHBOARDS.values(), *ALERTS.values()]:
        variables = dashboard.get("templating", {}).get("list", [])
        allowed = {"$__timeFilter", "$__timeFrom", "$__timeTo"}
        for variable in variables:
            assert set(re.findall(r"\$[\w{:}]+", variable["query"]["query"])) <= allowed
        allowed |= {"$__interval", *(f"${{{variable['name']}:sqlstring}}" for variable in variables)}
        for sql in found(dashboard, "rawSql"):
            assert set(re.findall(r"\$[\w{:}]+", sql)) <= allowed


def test_each_alert_links_to_its_own_runbook_entry():
    entries = {each["id"]: each["title"] for each in DASHBOARDS["runbooks"]["panels"]}
    assert sorted(entries.values()) == sorted(ALERTS)
    for title, rule in ALERTS.items():
        page, _, entry = rule["annotations"]["runbook_url"].partition("?viewPanel=")
        assert (page, entries[int(entry)]) == ("{{ externalURL }}d/vdiscope-runbooks", title)


def test_levels_run_towards_the_bad_side():
    assert levels(panel("session-host", "CPU")) == [(None, "text"), (80, "orange"), (95, "red")]
    assert levels(panel("session-host", "Available memory")) == [(None, "red"), (5, "orange"), (10, "text")]


def exported(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {
        path.relative_to(folder).as_posix(): yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in files
    }


def test_export_is_ready_to_mount_and_holds_no_token(tmp_path):
    run("export", "grafana", "out", cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    files = exported(tmp_path / "out")
    assert READ_TOKEN not in str(files)
    (source,) = files["datasources/vdiscope.yaml"]["datasources"]
    assert (source["url"], source["jsonData"]["insecureGrpc"]) == ("http://127.0.0.1:8181", True)
    assert source["secureJsonData"] == {"token": "${VDISCOPE_READ_TOKEN}"}
    assert {each["uid"] for each in found(files, "datasource")} == {source["uid"], "__expr__"}
    (provider,) = files["dashboards/vdiscope.yaml"]["providers"]
    inside = provider["options"]["path"].removeprefix("/etc/grafana/provisioning/")
    for name, dashboard in DASHBOARDS.items():
        assert files[f"{inside}/vdiscope-{name}.json"] == dashboard
    assert files["alerting/vdiscope.yaml"]["groups"][0]["rules"] == list(ALERTS.values())


def test_export_follows_the_sites_rules_and_tls(data, tmp_path):
    data.mkdir()
    (data / "rules.toml").write_text("[cpu_high]\nraise_level = 88\n[cpu_ready]\nenabled = false\n")
    (data / "vdiscope.toml").write_text(
        '[tls]\ncertificate = "c"\nkey = "k"\n[query]\nlisten = "0.0.0.0:9000"\n'
    )
    run("export", "grafana", tmp_path / "out", "--data", data)
    files = exported(tmp_path / "out")
    (source,) = files["datasources/vdiscope.yaml"]["datasources"]
    assert (source["url"], source["jsonData"]["insecureGrpc"]) == ("https://localhost:9000", False)
    panels = {
        each["title"]: each for each in files["dashboards/vdiscope/vdiscope-session-host.json"]["panels"]
    }
    assert levels(panels["CPU"]) == [(None, "text"), (88, "orange"), (95, "red")]
    assert levels(panels["CPU ready"]) == [(None, "text")]
    assert {
        each["steps"][1]["value"] for each in found(files, "value") if "cpu_high" in found(each, "rule")
    } == {88}


@pytest.mark.parametrize(
    "url", ["vdiscope:8181", "http://vdiscope", "http://vdiscope:8181/sql", "http://a:b"]
)
def test_an_address_that_grafana_would_misread_is_refused(tmp_path, url):
    done = run("export", "grafana", tmp_path / "out", "--url", url, check=False)
    assert done.returncode == 1 and "needs a scheme, a host and a port" in done.stderr
    assert not (tmp_path / "out").exists()


def test_users_by_pool_counts_slow_logs_and_desktops_that_come_and_go(data):
    # Two logs of 5 minutes that never share a minute. Then three desktops, one after another, and one that stays.
    lines = [windows(f"slow{minute % 5}", at(minute), users=20) for minute in range(120) if minute % 5 < 2]
    lines += [windows(f"desk{min(minute // 20, 3)}", at(minute), users=1) for minute in range(180)]
    fill(data, "".join(lines), "host,role,pool\nslow*,session-host,logs\ndesk*,desktop,desks")
    for hourly, time in ((False, at(30)), (True, at(0))):
        found = rows(
            data, f"FROM users_between('2026-03-02', '2026-03-03', hourly := {hourly}) WHERE time = '{time}'"
        )
        assert {row["pool"]: row["users"] for row in found} == pytest.approx(
            {"logs": 40, "desks": 1}, rel=0.07
        )


@pytest.mark.parametrize("lowest", [False, True])
@pytest.mark.parametrize("minutes", [1, 5, 60])
def test_leaving_out_lines_that_cannot_be_shown_changes_no_graph(minutes, lowest):
    # Spikes make a machine's bound far higher than its means, and the idle machines tie.
    rows = """(
        SELECT TIMESTAMPTZ '2026-03-02 10:00' + to_minutes(minute) AS time, 'rds' || machine AS host, machine,
            CASE WHEN hash(minute, machine) % 9 = 0 THEN NULL WHEN machine % 3 = 0 THEN 20
                 WHEN hash(minute, machine) % 50 = 1 THEN 100 * (machine % 2)
                 ELSE 10 + hash(machine) % 9 + hash(machine, minute) % 8 END AS cpu
        FROM range(120) a(minute), range(60) b(machine))"""
    period, step = (at(), at(120)), f"INTERVAL {minutes} MINUTE"
    with new_database() as connection:
        connection.execute(macros()["date_bin"])
        for machines in (4, 60):
            chosen = f"{rows} WHERE machine < {machines}"
            bounds = f"SELECT host, {'min' if lowest else 'max'}(cpu) AS bound FROM {chosen} GROUP BY host"
            graph = partial(series, chosen, "avg(cpu)", {"host": "host"}, lowest=lowest, step=step)
            whole, pruned = (
                connection.sql(expanded(sql, period, {})).order("time, host").fetchall()
                for sql in (graph(), graph(bounds=bounds))
            )
            assert len(whole) == min(machines, 10) * (120 // minutes + 1)
            assert pruned == whole
