"""The commands on Windows, where text has a code page and an open file can be neither replaced nor deleted."""

import json
import shutil
import threading
import tomllib
import zipfile
from importlib.metadata import distribution

import duckdb
import pytest
from windows_harness import CASES, rows, run

from binary_logs import busy_machine
from harness import at
from vdiscope.config import durable

POLISH = "CORP\\łukasz.żółć"
HEADER = (
    '"(PDH-CSV 4.0) (Coordinated Universal Time)(0)","\\\\{0}\\Processor(_Total)\\% Processor Time",'
    '"\\\\{0}\\Terminal Services\\Active Sessions"\n'
)


def perfmon_log(path, host, percent):
    lines = (f'"03/02/2026 10:{minute:02}:00.000","{percent}","8"\n' for minute in range(10))
    path.write_text(HEADER.format(host) + "".join(lines))


@pytest.fixture
def logs(tmp_path):
    folder = tmp_path / "PerfLogs [żółw]"
    folder.mkdir()
    perfmon_log(folder / "one.csv", "RDS01", 40)
    perfmon_log(folder / "two.csv", "RDS02", 60)
    return folder


def test_the_wheel_serves_every_python_from_3_11():
    assert "Tag: cp311-abi3-win_amd64" in distribution("vdiscope").read_text("WHEEL")


def test_the_demo_finds_its_incidents_and_draws_its_report(data, tmp_path):
    run("demo", "--data", data, cwd=tmp_path)
    assert rows(data, "SELECT count(*) > 0 FROM incidents") == [(True,)]
    assert "<svg" in (tmp_path / "vdiscope-demo.html").read_text(encoding="utf-8")
    for kind in ("health", "capacity"):
        run("report", kind, "--data", data, cwd=tmp_path)
        assert "<svg" in (tmp_path / f"vdiscope-{kind}.html").read_text(encoding="utf-8")
    assert "user153" in run("user", "user153", "--data", data)


def test_analyze_expands_a_wildcard_and_leaves_only_its_report(logs, tmp_path, monkeypatch):
    scratch = tmp_path / "Temp"
    scratch.mkdir()
    for name in ("TMP", "TEMP", "TMPDIR"):
        monkeypatch.setenv(name, str(scratch))
    with zipfile.ZipFile(logs / "three.zip", "w") as archive:
        archive.writestr("PerfLogs/three.blg", busy_machine(at(), 10, host="RDS03"))
    printed = run("analyze", logs / "*.*", "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(host in printed and host in page for host in ("rds01", "rds02", "rds03"))
    assert list(scratch.iterdir()) == []


def test_files_are_imported_worked_out_again_exported_and_taken_out(logs, data, tmp_path):
    means = "SELECT host, avg(cpu_pct), avg(users) FROM host_minutes GROUP BY host ORDER BY host"
    run("import", logs / "one.csv", logs / "two.csv", "--data", data)
    run("rebuild", "--data", data)
    run("export", "duckdb", "--out", tmp_path / "views.duckdb", "--data", data)
    with duckdb.connect(tmp_path / "views.duckdb") as views:
        assert views.sql(means).fetchall() == [("rds01", 40, 8), ("rds02", 60, 8)]
    run("import", "--undo", logs / "two.csv", "--data", data)
    assert rows(data, means) == [("rds01", 40, 8)]


def test_a_released_folder_keeps_the_figures_whose_samples_are_gone(data):
    case = CASES / "format-1-retained"
    shutil.copytree(case / "data", data)
    figures = "SELECT host, epoch(time), round(cpu_pct, 3), users FROM {} ORDER BY ALL"
    released = duckdb.sql(figures.format(f"'{case / 'answers' / 'host_minutes.parquet'}'")).fetchall()
    assert released and rows(data, figures.format("host_minutes")) == released
    assert (data / "format-version").read_text() == "2\n"


def test_text_goes_in_and_comes_out_unchanged(data):
    query = f"SELECT '{POLISH}' AS user_name, $$%PATH%$$ AS pattern"
    expected = ["user_name,pattern", f"{POLISH},%PATH%"]
    assert run("sql", query, "--data", data, "--format", "csv").splitlines() == expected
    assert run("sql", "--data", data, "--format", "csv", input=query.encode()).splitlines() == expected


def test_exports_are_written_as_utf_8(tmp_path):
    url = "https://vdiscope.example.com:8086"
    run("export", "telegraf", "--role", "desktop", "--url", url, "--out", "desktop.conf", cwd=tmp_path)
    run("export", "grafana", "--out", "grafana", cwd=tmp_path)
    with (tmp_path / "desktop.conf").open("rb") as file:
        assert tomllib.load(file)["outputs"]["influxdb_v2"][0]["urls"] == [url]
    fleet = tmp_path / "grafana/dashboards/vdiscope/vdiscope-fleet.json"
    assert json.loads(fleet.read_bytes().decode("utf-8"))["uid"] == "vdiscope-fleet"


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path):
    path = tmp_path / "ledger.json"
    path.write_text("old")
    threading.Timer(0.5, path.open().close).start()
    durable.write_text(path, "new")
    assert path.read_text() == "new"
