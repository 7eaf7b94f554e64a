"""`import` and `analyze`, through the installed command."""

import csv
import io
import os
from datetime import timedelta

import pytest

import binary_logs as blg
from compare import close_to
from harness import at, fill, nanos, rows, run, run_json

COUNTERS = {
    r"Processor(_Total)\% Processor Time": 97,
    r"Terminal Services\Active Sessions": 20,
    r"PhysicalDisk(_Total)\Disk Transfers/sec": 110.5,
    r"Memory\Available MBytes": 8192,
    r"Network Interface(nic)\Bytes Total/sec": 2048000,
}


def perfmon(path, zone="(Coordinated Universal Time)(0)", minutes=12, extra=""):
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([f"(PDH-CSV 4.0) {zone}", *(rf"\\RDS01\{name}" for name in COUNTERS)])
    writer.writerows([f"{at(minute):%m/%d/%Y %H:%M:%S}.000", *COUNTERS.values()] for minute in range(minutes))
    path.write_text(text.getvalue() + extra, newline="")
    return path


def versions(data):
    return sorted(path for path in data.glob("tables/*/_delta_log/*.json"))


def test_importing_twice_changes_nothing(data, tmp_path):
    log = perfmon(tmp_path / "log.csv")
    assert run_json("import", log, "--data", data)[0]["status"] == "imported"
    before = versions(data)
    assert run_json("import", log, "--data", data)[0]["status"] == "unchanged"
    assert versions(data) == before
    assert rows(data, "SELECT count(*) AS n, sum(value) AS total FROM samples") == [
        {"n": 60, "total": 12 * sum(COUNTERS.values())}
    ]


def test_another_time_zone_replaces_the_first_import_and_undo_takes_it_out(data, tmp_path):
    log = perfmon(tmp_path / "log.csv", zone="(")
    refused = run("import", log, "--data", data, check=False)
    assert (refused.returncode, "--timezone" in refused.stderr) == (1, True)
    run("import", log, "--data", data, "--timezone", "Europe/Berlin")
    assert run_json("import", log, "--data", data, "--timezone", "Asia/Tokyo")[0]["status"] == "replaced"
    tokyo = at() - timedelta(hours=9)
    for view, column, count in (
        ("samples", "time", 60),
        ("host_hours", "time", 1),
        ("incidents", "started_at", 1),
    ):
        assert rows(data, f"SELECT min({column}) AS first, count(*) AS n FROM {view}") == [
            {"first": tokyo, "n": count}
        ]
    run("import", "--undo", "log.csv", "--data", data)
    for view in ("samples", "host_minutes", "host_hours", "findings", "incidents", "imports"):
        assert rows(data, f"FROM {view}") == []


def test_a_log_that_grew_shows_once_and_undoing_it_brings_back_the_shorter(data, tmp_path):
    short, long = perfmon(tmp_path / "short.csv", minutes=5), perfmon(tmp_path / "long.csv")
    run("import", short, long, "--data", data)
    assert len(rows(data, "FROM samples")) == 60
    run("import", "--undo", long, "--data", data)
    assert (len(rows(data, "FROM samples")), len(rows(data, "FROM host_minutes"))) == (25, 5)


def test_a_file_and_telegraf_give_the_same_figures(data, tmp_path):
    inventory = tmp_path / "machines.csv"
    inventory.write_text("host,mem_gb\nrds*,32\n")
    run("import", perfmon(tmp_path / "log.csv"), "--data", data, "--inventory", inventory)
    points = [
        "Processor,instance=_Total Percent_Processor_Time=97",
        r"Terminal\ Services Active_Sessions=20",
        "PhysicalDisk,instance=_Total Disk_Transfers_persec=110.5",
        "Memory Available_MBytes=8192",
        r"Network\ Interface,instance=nic Bytes_Total_persec=2048000",
    ]
    lines = "\n".join(
        f"w,host=rds01,objectname={point} {nanos(at(minute))}" for minute in range(12) for point in points
    )
    live = fill(tmp_path / "live", lines, inventory.read_text())
    figures = rows(data, "FROM host_minutes ORDER BY time")
    assert figures == rows(live, "FROM host_minutes ORDER BY time")
    expected = {"iops_per_user": 5.525, "mem_gb_per_user": 1.2, "net_kbps_per_user": 100}
    assert {name: figures[0][name] for name in expected} == close_to(expected)


def test_bad_rows_and_bad_files_are_named_and_the_rest_is_stored(data, tmp_path):
    log = perfmon(tmp_path / "log.csv", extra='"13/45/2026 10:00:00.000","1","1","1","1","1"\r\n')
    (tmp_path / "notes.txt").write_text("Dear diary\n")
    done = run("import", tmp_path / "notes.txt", log, tmp_path / "absent.csv", "--data", data, check=False)
    assert done.returncode == 1
    assert all(
        part in done.stderr
        for part in ("notes.txt: ", "log.csv: line 14", "absent.csv: there is no such file")
    )
    assert len(rows(data, "FROM samples")) == 60


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for relog is a shell script")
@pytest.mark.parametrize("known", [0, 1])
def test_a_binary_log_with_unknown_parts_goes_through_relog_or_the_message_gives_the_command(known, tmp_path):
    log = blg.Log().counters(*[blg.Entry("System", None, "Threads")] * known, blg.Entry("New", "*", "*"))
    log.sample(at(), *[blg.one(5)] * known, blg.block(4, bytes(8)))
    (path := tmp_path / "capture.blg").write_bytes(log.bytes())
    done = run("import", path, "--data", tmp_path / "elsewhere", check=False)
    assert done.returncode == (0 if known else 1)
    assert "unknown kind 4" in done.stderr
    assert 'relog "capture.blg" -f csv -o "capture.csv"' in done.stderr
    (relog := tmp_path / "relog").write_text(f'#!/bin/sh\ncp "{perfmon(tmp_path / "log.csv")}" "$5"\n')
    relog.chmod(0o755)
    data = tmp_path / "on-windows"
    run("import", path, "--data", data, env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"})
    assert rows(data, "SELECT file, samples FROM imports") == [{"file": "capture.blg", "samples": 60}]


def test_a_file_that_names_no_zone_is_in_the_sites(data, tmp_path):
    data.mkdir()
    (data / "vdiscope.toml").write_text('timezone = "Asia/Tokyo"\n')
    run("import", perfmon(tmp_path / "log.csv", zone="("), "--data", data)
    assert rows(data, "SELECT min(time) AS first FROM samples") == [{"first": at() - timedelta(hours=9)}]


def test_analyze_says_what_it_found_and_what_it_could_not_evaluate(tmp_path):
    (machine,) = run_json("analyze", perfmon(tmp_path / "log.csv"), cwd=tmp_path)
    assert (machine["host"], machine["iops_per_user"], machine["findings"]) == ("rds01", 5.525, ["cpu_high"])
    assert "Avg. Disk sec/Transfer" in machine["not_evaluated"]["disk_latency"]
    # Shorter than the rule's ten minutes, but at 97% throughout.
    (brief,) = run_json("analyze", perfmon(tmp_path / "brief.csv", minutes=2), cwd=tmp_path)
    assert brief["findings"] == ["cpu_high"]
    assert not (tmp_path / "vdiscope-data").exists()


def test_analyze_takes_a_part_of_the_log_on_the_sites_clock(data, tmp_path):
    data.mkdir()
    (data / "vdiscope.toml").write_text('timezone = "Asia/Tokyo"\n')
    log = blg.Log().counters(blg.Entry("PhysicalDisk", "_Total", "Disk Transfers/sec"))
    for minute in range(12):
        log.sample(at(minute), blg.one(100 if 4 <= minute < 8 else 900))
    (tmp_path / "log.blg").write_bytes(log.bytes())
    start, end = (f"{at(minute) + timedelta(hours=9):%Y-%m-%dT%H:%M}" for minute in (4, 8))
    (machine,) = run_json("analyze", "log.blg", "--data", data, "--from", start, "--to", end, cwd=tmp_path)
    assert machine["iops"] == 100


def test_two_machines_called_localhost_are_not_merged(data, tmp_path):
    logs = [perfmon(tmp_path / f"{minutes}.csv", minutes=minutes) for minutes in (3, 4)]
    for log in logs:
        log.write_text(log.read_text().replace("RDS01", "localhost.example"))
    done = run("import", *logs, "--data", data, check=False)
    assert (done.returncode, "4.csv: its machine is called localhost" in done.stderr) == (1, True)
    assert len(rows(data, "FROM host_minutes")) == 3


def test_samples_too_far_apart_are_not_evaluated(tmp_path):
    log = perfmon(tmp_path / "log.csv", minutes=361)
    header, *samples = log.read_text().splitlines()
    log.write_text("\n".join([header, *samples[::30], ""]))
    (machine,) = run_json("analyze", log, cwd=tmp_path)
    assert machine["not_evaluated"]["cpu_high"] == "needs a sample at least every 15 minutes"
