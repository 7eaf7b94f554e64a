"""Every query of the committed dashboards and alerts, through Grafana's libraries, on the simulated estate."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import polars as pl
import pytest
from pytest import approx
from vdiscope.dashboards.queries import figures

from broker_lines import failure, listed, machine
from grafana_harness import ALERTS, DASHBOARDS, Grafana
from harness import T0, Served, fill, nanos, wait_for
from replayed import Replayed
from vdiscope.config.folder import DataFolder
from vdiscope.periods import DAY, HOUR, MINUTE, now
from vdiscope.simulation import Estate, Fault, demo_estate
from vdiscope.store.samples import Samples

# One worker builds the estate and keeps its server.
pytestmark = pytest.mark.xdist_group("grafana")

ODD_NAMES = {"clin01": "o'neil", "clin02": "x/1", "web01": "o'web"}
BASELINE = "dell-2014-esxi-enhanced-ram512"
HYPERVISORS = ["esxi", "hyperv"]
# Healthy values of counters that the simulation lacks, sent beside the lines that have these.
NOT_SIMULATED = {
    "Latency_-_Last_Recorded": "Current_TCP_RTT=40",
    "Requests_Queued": "Requests_Rejected=0",
    "Requests_In_Application_Queue": "Requests_persec=20",
    "totalReadLatency_average": "kernelReadLatency_average=0,kernelWriteLatency_average=1",
}
# What may well not have happened in the last hour.
THEIR_INCIDENTS = "Incidents that affected them, or that they caused"
RARE = {
    "Findings",
    "Size of SMB writes",
    "Logons",
    "Logon phases",
    "Cold App-V launches",
    "Longest waits",
    "Leaks",
    "Failed connections",
    THEIR_INCIDENTS,
}


@pytest.fixture(scope="module")
def estate():
    """The demo estate, with awkward names, a leak, and an agent that has been silent for 40 minutes."""
    plan = demo_estate(T0 + 2 * DAY).plan
    pools = [
        replace(pool, hosts=tuple(ODD_NAMES.get(host, host) for host in pool.hosts)) for pool in plan.pools
    ]
    silent = Fault("silent_agent", plan.end - 40 * MINUTE, plan.end - 40 * MINUTE, "clinical", 120)
    leak = Fault("memory_leak", plan.end - 23 * HOUR, plan.end - 22 * HOUR, "finance", 200, 0)
    faults = (plan.faults[0], silent, *plan.faults[1:], leak)
    return Replayed(Estate(replace(plan, pools=tuple(pools), faults=faults)))


def lines_of(estate):
    yield from estate.lines()
    for line in b"".join(estate.lines(*last(estate, 1))).decode().splitlines():
        for marker, fields in NOT_SIMULATED.items():
            if marker in line:
                series, _, time = line.rsplit(" ", 2)
                series = re.sub(
                    r"\\ \(\w+\),objectname=ICA\\ Session", r",objectname=RemoteFX\\ Network", series
                )
                yield f"{series} {fields} {time}\n".encode()
    minute, spares = (estate.plan.end - T0) / MINUTE - 2, [machine(f"spare{n}", "spares") for n in (1, 2)]
    brokered = [
        listed(spares[0], minute),
        listed(spares[1], minute, 2),
        *failure(spares[1], "zoe", minute, 3),
    ]
    yield from (f"{line}\n".encode() for line in brokered)


@pytest.fixture(scope="module")
def served(estate, tmp_path_factory):
    inventory = estate.inventory_csv().replace("esx01,esxi,clinical,", f"esx01,esxi,clinical,{BASELINE}")
    data = fill(tmp_path_factory.mktemp("grafana") / "data", lines_of(estate), inventory)
    (data / "vdiscope.toml").write_text("[server]\njob_seconds = 5\nflush_seconds = 1\n")
    # Nothing feeds the estate, and it must count as fresh for as long as a slow machine needs.
    (data / "rules.toml").write_text("[silence]\nraise_level = 30\nclear_level = 30\n")
    with Served(data) as server:
        server.write(f"note,host=esx01 value=1 {nanos(estate.plan.end - MINUTE)}")
        yield server


@pytest.fixture(scope="module")
def grafana(served):
    with Grafana(served.query_url) as client:
        noted = {"rawSql": "FROM health WHERE metric = 'last_write_age_seconds'", "format": "table"}
        wait_for(lambda: len(client.query(noted, (now() - HOUR, now())).rows) > 1)
        yield client


@pytest.fixture(scope="module")
def truth(estate):
    return estate.truth()


def last(estate, hours):
    return estate.plan.end - hours * HOUR, estate.plan.end


def within(truth, period):
    return truth.filter(pl.col("time").is_between(*period))


def incident(estate, kind):
    (found,) = (each for each in estate.incidents if each.kind == kind)
    return found


def choices(grafana, estate, dashboard, period):
    """All that a dashboard's variable offers, several, and one."""
    offered = grafana.options(dashboard, period)
    if "user" in offered:
        people = grafana.show(
            "session-host", "People, in the last day of the range", last(estate, 1), host=["o'neil"]
        )
        busiest = people.rows[0]["User"]
        assert busiest in offered["user"]
        return [{"user": [busiest]}]
    if "host" in offered:
        hosts = sorted(offered["host"], key=lambda host: host not in ODD_NAMES.values())
        assert dashboard == "hypervisor" or "'" in hosts[0]
        return [{"host": hosts}, {"host": hosts[: min(4, len(hosts) - 1)]}, {"host": hosts[:1]}]
    return [{}]


def check_shape(definition, frame):
    config = definition["fieldConfig"]
    if definition["type"] == "timeseries":
        time, *lines = frame.fields
        assert time["kind"] == "time" and time["values"] == sorted(set(time["values"]))
        assert 1 <= len(lines) <= 10 and len(time["values"]) <= 1000
        for line in lines:
            assert line["kind"] == "number" and any(value is not None for value in line["values"])
            assert set(re.findall(r"__field\.labels\.(\w+)", str(config))) == set(line["labels"])
    elif definition["type"] == "stat":
        assert isinstance(frame.value, int | float)
    else:
        assert len(frame.rows) <= 200
        units = {each["matcher"]["options"]: each["properties"][0]["value"] for each in config["overrides"]}
        kinds = {"string": "string", "dateTimeAsIso": "time"}
        assert frame.kinds == {heading: kinds.get(unit, "number") for heading, unit in units.items()}
        assert set(re.findall(r"__data\.fields\.(\w+)", str(config))) <= set(frame.kinds)


@pytest.mark.parametrize("hours", [1, 7 * 24])
@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_every_query_gives_rows_of_the_shape_that_its_panel_needs(grafana, estate, dashboard, hours):
    period = now() - hours * HOUR, now()
    widest, *narrower = choices(grafana, estate, dashboard, period)
    for definition in DASHBOARDS[dashboard]["panels"]:
        for target in definition.get("targets", []):
            whole = grafana.query(target, period, **widest)
            may_be_empty = definition["title"] in RARE and (hours == 1 or dashboard == "user")
            assert whole.fields or may_be_empty, definition["title"]
            if whole.fields:
                check_shape(definition, whole)
            for chosen in narrower:
                part = grafana.query(target, period, **chosen)
                if part.fields:
                    check_shape(definition, part)
                if whole.fields and "host" in (whole.fields[-1]["labels"] or {}):
                    check_only_chosen(whole, part, chosen["host"])

    annotation, changes = DASHBOARDS[dashboard]["annotations"]["list"]
    for chosen in (widest, *narrower):
        assert not grafana.query(changes["target"], period, **chosen).rows
        marks = grafana.query(annotation["target"], period, **chosen)
        if marks.fields or (chosen is widest and hours > 1 and dashboard != "user"):
            assert marks.kinds == {"time": "time", "timeEnd": "time", "text": "string", "tags": "string"}


def test_a_person_who_was_affected_has_that_incident_on_their_page(grafana, estate):
    period = last(estate, 7 * 24)
    affected = {"rawSql": "SELECT min(user_name) AS name FROM affected_people", "format": "table"}
    [person] = grafana.query(affected, period).rows
    assert grafana.show("user", THEIR_INCIDENTS, period, user=[person["name"]]).rows


def check_only_chosen(whole, part, hosts):
    def names(frame):
        return {line["labels"]["host"] for line in frame.fields[1:]}

    assert names(whole) & set(hosts) <= names(part) <= set(hosts)


@pytest.mark.parametrize(
    "dashboard, title, metric, host",
    [
        ("hypervisor", "CPU, adjusted for turbo", "cpu_pct", "esx02"),
        ("hypervisor", "CPU, nominal", "cpu_pct_nominal", "esx02"),
        ("hypervisor", "CPU ready of the worst VM", "cpu_ready_pct", "esx02"),
        ("hypervisor", "Memory in use", "mem_used_gb", "esx01"),
        ("session-host", "Users", "users", "o'neil"),
        ("session-host", "CPU", "cpu_pct", "x/1"),
        ("storage", "IOPS", "iops", "o'neil"),
        ("web", "ASP.NET queue", "aspnet_queue", "o'web"),
    ],
)
@pytest.mark.parametrize("hours, step", [(1, "1m"), (7 * 24, "1h")])
def test_a_line_is_the_truth(grafana, estate, truth, dashboard, title, metric, host, hours, step):
    period = last(estate, hours)
    drawn = grafana.show(dashboard, title, period, host=[host]).lines[host]
    true = (
        within(truth, period)
        .filter(host=host)
        .group_by(pl.col("time").dt.truncate(step))
        .agg(pl.mean(metric), pl.all("complete"))
        .filter("complete", pl.col("time") >= period[0])
    )
    assert true.height >= 15
    for time, value, _ in true.iter_rows():
        assert drawn[time] == approx(value, rel=0.01, abs=0.06), time


def test_a_silent_machine_leaves_a_gap_in_its_line(grafana, estate):
    silent = incident(estate, "silent_agent")
    drawn = grafana.show("session-host", "Users", last(estate, 1), host=[silent.host]).lines[silent.host]
    assert len(drawn) == 61
    assert {time for time, users in drawn.items() if users is None} == {t for t in drawn if t >= silent.start}


def test_the_fleets_users_count_one_layer(grafana, estate, truth):
    guests = truth.filter(~pl.col("role").is_in(HYPERVISORS), "complete")
    newest = guests.filter(time=estate.plan.end - MINUTE)
    # Each of the three desktops can be switched off just after its user left.
    assert grafana.show("fleet", "Users now", last(estate, 1)).value == approx(newest["users"].sum(), abs=3)

    drawn = grafana.show("fleet", "Users by pool", last(estate, 7 * 24)).lines
    hour = pl.col("time").dt.truncate("1h")
    whole_hours = guests.filter(hour.is_between(estate.plan.start + HOUR, estate.plan.end - 2 * HOUR))
    true = whole_hours.drop_nulls("users").group_by("pool", hour).agg(pl.sum("users") / 60)
    assert set(drawn) == {"clinical", "office", "finance", "desktops"}
    for pool, time, users in true.iter_rows():
        assert drawn[pool][time] == approx(users, abs=0.01)


@pytest.mark.parametrize("hours", [24, 7 * 24])
def test_cost_is_a_ratio_of_sums_for_each_layer(grafana, estate, truth, hours):
    period = last(estate, hours)
    shown = {(row["Pool"], row["Layer"]): row for row in grafana.show("cost", "Cost by pool", period).rows}
    for layer in ("esxi", "session-host"):
        true = within(truth, period).filter("complete", pl.col("users") >= 3, pool="clinical", role=layer)
        for heading, total in {"CPU": "cpu_mhz", "Memory": "mem_used_gb", "IOPS": "iops"}.items():
            expected = true[total].sum() / true["users"].sum()
            assert shown["clinical", layer][f"{heading} a user"] == approx(expected, rel=0.01)


def test_cost_stands_beside_the_baseline(grafana, estate, truth):
    period = last(estate, 7 * 24)
    rows = grafana.show("cost", "Against published baselines, in the last week of the range", period).rows
    assert {(row["Host"], row["Baseline"]) for row in rows} == {("esx01", BASELINE)}
    busy = within(truth, period).filter("complete", host="esx01")
    busy = busy.filter(pl.col("users") >= 0.8 * pl.max("users"))
    (iops,) = (row for row in rows if row["Figure"] == "iops_per_user")
    assert iops["Measured"] == approx(busy["iops"].sum() / busy["users"].sum(), rel=0.01)


def test_headroom_is_from_the_busiest_hour_to_the_rules_level(grafana, estate, truth):
    (row,) = grafana.show("capacity", "Peak load and headroom", last(estate, 8 * 24), host=["esx03"]).rows
    hours = truth.filter(host="esx03").group_by(pl.col("time").dt.truncate("1h"))
    busiest = hours.agg(pl.mean("cpu_pct"), pl.len()).filter(pl.col("len") >= 30)["cpu_pct"].max()
    assert row["CPU headroom"] == approx(80 - busiest, abs=0.1)


def test_a_machine_that_was_saturated_for_part_of_an_hour_has_no_headroom(grafana, estate):
    rows = grafana.show("capacity", "Peak load and headroom", last(estate, 7 * 24)).rows
    shown = {row["Host"]: row for row in rows}
    assert shown[incident(estate, "esxi_cpu").host]["CPU headroom"] < -15
    assert shown[incident(estate, "guest_memory").host]["Memory headroom"] < -5


def test_cold_and_warm_launches_stay_apart(grafana, estate):
    period = last(estate, 3)
    sent = b"".join(estate.lines(*period)).decode()
    shown = grafana.show("logons", "Launches and logons", period).rows
    for launch, cold in (("cold", "true"), ("warm", "false")):
        lines = [line for line in re.findall(r"vdi_timing.*name=Ledger.*", sent) if f"cold={cold}" in line]
        times = [float(re.search(r"\bms=([\d.]+)", line)[1]) for line in lines if "ok=true" in line]
        (row,) = (row for row in shown if (row["Name"], row["Launch"]) == ("Ledger", launch))
        assert (row["Runs"], row["Median"]) == (len(lines), approx(pl.Series(times).median()))


def test_the_overview_says_what_is_wrong_and_who_feels_it(grafana, estate, truth):
    busy, silent = incident(estate, "esxi_cpu"), incident(estate, "silent_agent")

    def show(title):
        return grafana.show("fleet", title, last(estate, 1))

    wrong = {(row["Host"], row["Dashboard"]) for row in show("What is wrong now").rows}
    assert wrong == {(busy.host, "hypervisor"), (silent.host, "session-host")}
    assert show("Incidents now").value == 2
    assert [(row["Host"], row["Silent since"]) for row in show("Silent machines").rows] == [
        (silent.host, silent.start)
    ]
    (users,) = truth.filter(host=busy.host, time=estate.plan.end - MINUTE)["users"]
    assert show("Users affected now").value == users
    people = show("Who is affected now").rows
    assert {row["Host"] for row in people} == set(
        truth.filter(parent_host=busy.host, time=estate.plan.end - MINUTE)["host"]
    )
    assert len(people) == users


def test_a_machine_is_marked_with_its_own_incidents_only(grafana, estate):
    busy = incident(estate, "esxi_cpu")
    annotation, _ = DASHBOARDS["hypervisor"]["annotations"]["list"]
    (mark,) = grafana.query(annotation["target"], last(estate, 1), host=[busy.host]).rows
    assert abs(mark["time"] - busy.start) <= 2 * MINUTE and busy.host in mark["text"]
    assert not grafana.query(annotation["target"], last(estate, 1), host=["esx03"]).rows


def test_alerts_fire_for_the_incidents_that_go_on(grafana, estate):
    fired = {title: [labels["place"] for labels in grafana.firing(title, now())] for title in ALERTS}
    # A VM is named with its hypervisor.
    fired["Critical incident"] = [place.split(" on ")[-1] for place in fired["Critical incident"]]
    fired["Machines are silent"] = [place.split(" on ")[0] for place in fired["Machines are silent"]]
    assert fired == {
        "Critical incident": [incident(estate, "esxi_cpu").host],
        "Saturation warning": [],
        "Machines are silent": [incident(estate, "silent_agent").host],
        "vdiscope has no fresh data": [],
    }


def test_refused_lines_are_counted(grafana, served):
    served.write("not a line\nnor this")

    def refused():
        drawn = grafana.show("health", "Refused", (now() - HOUR, now() + MINUTE)).lines["lines"]
        return sum(filter(None, drawn.values()))

    assert wait_for(refused) == 2


@pytest.mark.parametrize("hours, minutes_in_a_row", [(48, 1), (49, 60)])
def test_a_range_beyond_two_days_reads_the_hourly_view(grafana, estate, hours, minutes_in_a_row):
    target = {"rawSql": f"SELECT max(minutes) AS most FROM {figures('true')}", "format": "table"}
    assert grafana.query(target, last(estate, hours)).rows == [{"most": minutes_in_a_row}]


def test_twenty_viewers_refresh_the_dashboards_during_ingest_and_compaction(served, grafana, estate):
    period, stop = last(estate, 1), threading.Event()
    chosen = {name: choices(grafana, estate, name, period)[0] for name in DASHBOARDS}

    def refresh(name):
        targets = [target for each in DASHBOARDS[name]["panels"] for target in each.get("targets", [])]
        with Grafana(served.query_url) as viewer:
            while True:
                for target in targets:
                    viewer.query(target, period, **chosen[name])
                if stop.is_set():
                    return

    samples, seconds = Samples(DataFolder.at(served.data)), itertools.count()
    before, written = set(samples.files()), set()

    def write_until_merged():
        time = nanos(estate.plan.end - MINUTE) + next(seconds) * 1000
        assert served.write(f"w,host=esx01,objectname=Memory Pages_Input_persec=1 {time}").status == 204
        held = set(samples.files())
        written.update(held - before)
        return written - held

    with ThreadPoolExecutor(20) as threads:
        viewers = [
            threads.submit(refresh, name) for name in itertools.islice(itertools.cycle(DASHBOARDS), 20)
        ]
        try:
            wait_for(write_until_merged, 900)
        finally:
            stop.set()
    # A failed query raises here.
    assert [viewer.result() for viewer in viewers] == [None] * 20


def test_the_brokers_dashboard_has_the_last_poll_and_the_failures(grafana, estate):
    (pool,) = grafana.show("brokers", "Pools", last(estate, 1)).rows
    assert [pool[name] for name in ("Pool", "Machines", "Can take a session", "Unregistered")] == [
        "spares",
        2,
        1,
        1,
    ]
    (failed,) = grafana.show("brokers", "Failed connections", last(estate, 1)).rows
    assert (failed["User"], failed["Reason"], failed["Client"]) == (
        "CORP\\zoe",
        "RegistrationTimeout",
        "zoe-pc",
    )
