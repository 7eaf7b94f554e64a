"""Trouble that is easy to miss, and causes that are easy to get wrong. Each case has a day of its own in one folder."""

import json

import pytest
from typer.testing import CliRunner

from harness import at, derive, nanos, rows
from made_up_lines import (
    counter,
    cpu,
    delay,
    disk,
    esx,
    listed,
    logon,
    on,
    process,
    sessions,
    store_file,
    used,
    vm_mhz,
)
from vdiscope.cli.main import app


def memory(host, free_gb, commit=50):
    yield counter(
        host, "Memory", f"Available_MBytes={free_gb * 1024},Percent_Committed_Bytes_In_Use={commit}"
    )
    yield counter(host, "NUMA Node Memory,instance=_Total", "Total_MBytes=32768")


def ragged(minute):
    calm = minute % 9 == 8
    yield from (cpu("ragged", 70 if calm else 100), disk("ragged", 0.01 if calm else 0.2))


def short(minute):
    yield from (cpu("short", 100), disk("short", 0.3), *memory("short", 0.04))
    yield counter("short", "LogicalDisk,instance=C:", "Percent_Free_Space=2")


def leak(minute):
    """1.2 GB an hour. After the last minute, 2.4 GB are free."""
    yield from (process("leak", "spoolsv", 100, 1 + minute / 50), *memory("leak", 8.4 - minute / 50))
    yield counter("leak", "Memory", "Pages_Input_persec=3000")


def order(minute):
    slow = 10 <= minute < 70
    yield from (listed("order", 2, "olga"), delay("order", 3000 if slow else 20))
    yield from (disk("order", 0.3 if slow else 0.002), cpu("order", 82 if 18 <= minute < 30 else 30))


def recovered(minute):
    busy = 15 <= minute < 75
    yield from (
        esx("esx-calm", 85 if minute < 12 else 30),
        on("guest", "esx-calm"),
        listed("guest", 2, "gus"),
    )
    yield from (cpu("guest", 99 if busy else 30), delay("guest", 3000 if busy else 20))


def forecast(minute):
    yield f"vdi_pvs_cache,host=cache overflow_bytes={minute * 1e8},free_bytes={2e10 - minute * 1e8}"
    yield delay("cache", 3000 if minute >= 60 else 20)


def scan(minute):
    storm = minute >= 30
    for host in ("av1", "av2", "av3", "av4"):
        yield from (
            disk(host, 0.06 if storm else 0.002, 1100 if storm else 100),
            cpu(host, 85 if storm else 40),
        )
        yield from (process(host, "MsMpEng", 350 if storm else 1), process(host, "WINWORD", 40))
        yield from (counter(host, f"Processor,instance={n}", "Percent_Processor_Time=50") for n in range(8))


def array(minute):
    for host in ("san1", "san2"):
        yield disk(host, 0.06 if minute >= 30 else 0.002, 100)
        yield process(host, "WINWORD", 5 + minute)


def hogs(minute):
    """Two hosts of one pool, at once, each with its own culprit."""
    busy = minute >= 30
    for host, program in (("xa1", "EXCEL"), ("xa2", "Teams")):
        yield from (cpu(host, 99 if busy else 30), process(host, program, 280 if busy else 4))
        yield from (counter(host, f"Processor,instance={n}", "Percent_Processor_Time=50") for n in range(4))
        for session in (2, 3, 4):
            yield from (
                listed(host, session, f"{host}-u{session}"),
                delay(host, 900 if busy else 20, session),
            )
            yield used(host, session, 280 if busy and session == 2 else 5)


def grower(minute):
    grown = min(max(minute - 20, 0), 16)
    yield from (*memory("grow", 17 - grown), process("grow", "chrome", gb=1 + grown))
    for session in (2, 3, 4):
        yield from (
            listed("grow", session, f"g{session}"),
            used("grow", session, gb=1 + grown * (session == 3)),
        )


def noisy(minute):
    extra = 20_000 * (minute >= 30)
    yield esx("esx-full", 97 if extra else 50)
    yield from (vm_mhz(vm, "esx-full", 7000 + extra * (vm == "sql")) for vm in ("sql", "vda1", "vda2"))


def home(minute):
    yield sessions("home", 2)
    for name, ms in (("2 (hilde)", 320), ("3 (otto)", 18)):
        yield counter("home", f"ICA Session,instance=ICA-CGP {name}", f"Latency_-_Last_Recorded={ms}")


def standing(minute):
    yield from memory("stand", 8, commit=92)
    if minute >= 200:
        yield f'vdi_timing,host=stand,kind=logon,name=logon ok=false,user="s{minute}"'


def logons(minute):
    """24 people, 12 in each hour. Group Policy is always the longest phase, and the profile is what grew."""
    if minute % 5 == 0:
        yield from logon(f"lo{minute % 3}", f"p{minute}", policy=30, profile=25 if minute >= 60 else 3)


def movers(minute):
    """Three people, of whom one moves to the other slow host."""
    for host in ("mv1", "mv2"):
        yield from (cpu(host, 99), listed(host, 2, f"stays-{host}"))
        here = (minute < 20) == (host == "mv1")
        yield from (sessions(host, 1 + here), *[listed(host, 3, "moves")] * here)


CASES = {
    ragged: 480,
    short: 4,
    leak: 301,
    order: 90,
    recovered: 90,
    forecast: 90,
    scan: 70,
    array: 70,
    hogs: 70,
    grower: 70,
    noisy: 70,
    home: 30,
    standing: 230,
    logons: 180,
    movers: 40,
}
START = {case: day * 1440 for day, case in enumerate(CASES)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data = tmp_path_factory.mktemp("causes")
    lines = (
        f"{point} {nanos(at(START[case] + minute))}"
        for case, length in CASES.items()
        for minute in range(length)
        for point in case(minute)
    )
    store_file(data, "cases.lp", list(lines))
    derive(data)
    return data


@pytest.fixture(scope="module")
def of(folder):
    """The rows of a view that belong to a case, as tuples of the columns named."""
    tables = {
        view: rows(folder, f"FROM {view} ORDER BY started_at, rule, host")
        for view in ("findings", "incidents")
    }
    for view, order_by in (("causes", "rank"), ("affected_people", "user_name")):
        joined = f"FROM {view} JOIN (SELECT incident_id, started_at FROM incidents) USING (incident_id)"
        tables[view] = rows(folder, f"{joined} ORDER BY started_at, {order_by}")

    def chosen(case, view, columns):
        own = [row for row in tables[view] if at(START[case]) <= row["started_at"] < at(START[case] + 1440)]
        return [tuple(row[name] for name in columns.split()) for row in own]

    return chosen


def command(folder, *arguments):
    return CliRunner().invoke(app, [*arguments, "--data", str(folder)], catch_exceptions=False).stdout


def why(folder, name):
    [stay] = json.loads(command(folder, "user", name, "--format", "json"))
    return stay["likely_cause"], stay["culprit"]


def test_one_calm_minute_in_nine_resets_nothing(of):
    assert of(ragged, "findings", "rule severity started_at last_seen_at typical") == [
        ("cpu_high", "critical", at(0), at(480), 100),
        ("disk_latency", "critical", at(0), at(480), 200),
    ]


def test_a_short_capture_is_judged_on_what_it_has_and_a_full_drive_needs_no_wait(of):
    assert of(short, "findings", "rule severity short_capture") == [
        ("cpu_high", "critical", True),
        ("disk_latency", "critical", True),
        ("disk_space", "critical", False),
        ("memory_low", "critical", True),
    ]


def test_a_leak_is_named_with_its_growth_and_the_time_left(of):
    found = of(leak, "findings", "rule process")
    assert {("paging", None), ("process_runaway", "spoolsv"), ("memory_leak", "spoolsv")} <= set(found)
    [(culprit,)] = of(leak, "incidents", "culprit")
    assert (
        culprit.startswith("spoolsv")
        and "grows by 1.2 GB an hour, and memory runs out in about 2 h" in culprit
    )


def test_the_cause_is_what_began_with_the_symptom_and_covers_it(of, folder):
    assert of(order, "incidents", "severity rule") == [("critical", "disk_latency"), ("warning", "cpu_high")]
    first, second, _ = of(order, "causes", "rule evidence")
    assert (
        first[0] == "disk_latency" and "was 300 ms" in first[1] and "covers 60 of the 60 minutes" in first[1]
    )
    assert (
        second[0] == "cpu_high"
        and "covers 12 of the 60 minutes" in second[1]
        and "8 minutes after" in second[1]
    )
    assert why(folder, "olga") == ("Slow storage on order", None)


def test_a_hypervisor_that_has_recovered_is_not_blamed_and_advice_fits_the_role(of, folder):
    hypervisor, guest = of(recovered, "incidents", "severity summary advice")
    assert hypervisor[:2] == ("warning", "CPU saturated on esx-calm") and "Move VMs" in hypervisor[2]
    assert guest[:2] == ("critical", "CPU saturated on guest") and "VM" not in guest[2]
    assert why(folder, "gus") == ("CPU saturated on guest", None)


def test_a_forecast_is_no_cause(of):
    assert of(forecast, "incidents", "severity rule cause_known") == [
        ("warning", "pvs_cache_filling", True),
        ("critical", "input_delay", False),
    ]


def test_a_load_that_rose_is_told_from_an_array_that_slowed(of):
    [(summary, culprit)] = of(scan, "incidents", "summary culprit")
    assert (summary, culprit) == ("Slow storage on 4 machines in av*, because the load rose", "MsMpEng")
    assert "IOPS went from 400 to 4,400" in of(scan, "causes", "evidence")[0][0]
    [(summary, culprit, advice)] = of(array, "incidents", "summary culprit advice")
    assert (summary, culprit, "look at the array" in advice) == (
        "Slow storage on 2 machines in san*",
        None,
        True,
    )


def test_the_culprit_is_the_same_to_its_owner_and_to_the_neighbours(of, folder):
    assert of(hogs, "causes", "host user_name process") in (
        found := [("xa1", "xa1-u2", "EXCEL"), ("xa2", "xa2-u2", "Teams")],
        found[::-1],
    )
    said = ("CPU saturated on xa1", "EXCEL in the session of xa1-u2, with 100% of the rise")
    assert why(folder, "xa1-u2") == why(folder, "xa1-u3") == said


def test_a_session_that_grew_and_a_vm_that_woke_are_named(of):
    assert of(grower, "causes", "rule user_name process") == [("memory_low", "g3", "chrome")]
    assert of(noisy, "incidents", "host culprit") == [("esx-full", "the VM sql, with 100% of the rise")]


def test_one_persons_line_is_no_wan_fault(of):
    assert of(home, "findings", "rule") == [("one_connection_slow",)]
    assert of(home, "incidents", "culprit users_affected") == [("the connection of hilde", 1)]


def test_an_outage_does_not_hide_behind_what_has_stood_for_hours(of):
    assert of(standing, "incidents", "rule cause_known") == [
        ("memory_commit", True),
        ("logon_failing", False),
    ]


def test_slow_logons_name_the_phase_that_grew_and_everyone_who_waited(of):
    assert of(logons, "incidents", "culprit users_affected") == [
        ("the logon phase profile, with 100% of the rise", 24)
    ]
    assert {name for (name,) in of(logons, "affected_people", "user_name")} == {
        f"p{m}" for m in range(60, 180, 5)
    }


def test_someone_who_moves_between_slow_machines_counts_once(of):
    assert of(movers, "incidents", "users_affected") == [(3,)]
    assert of(movers, "affected_people", "user_name")[0] == ("moves",)


def test_now_never_passes_old_data_off_as_the_present(folder):
    shown = " ".join(command(folder, "now").split())
    assert "so nothing is known about now. At that time: 1 incident." in shown
    assert (
        "CRITICAL CPU saturated on 2 machines in mv*" in shown
        and "3 users: moves, stays-mv1, stays-mv2" in shown
    )
