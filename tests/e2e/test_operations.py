"""Backup and restore, token rotation and `/metrics`."""

import re
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

import urllib3

from harness import Served, at, nanos, rows, run, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.store.backup import back_up

FROM_FILE = {"VDISCOPE_WRITE_TOKEN": "", "VDISCOPE_READ_TOKEN": ""}


def line(number):
    return f"win_mem,host=rds01,objectname=Memory Available_MBytes={number} {nanos(at(seconds=number))}"


def configured(data, flush_seconds):
    data.mkdir()
    (data / "vdiscope.toml").write_text(f"[server]\nflush_seconds = {flush_seconds}\njob_seconds = 0.5\n")
    return data


def live_values(data):
    return [
        each["value"] for each in rows(data, "SELECT value FROM samples WHERE origin = 'live' ORDER BY 1")
    ]


def metrics(server):
    answer = urllib3.request("GET", f"{server.url}/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    page = answer.data.decode()
    assert re.fullmatch(r"(# TYPE (vdiscope_[a-z_]+) (counter|gauge)\n\2 [-+.e\d]+\n)+", page)
    return {name: float(value) for name, value in re.findall(r"(?m)^vdiscope_(\S+) (\S+)$", page)}


def test_a_backup_taken_during_ingest_restores_to_a_working_store(data, tmp_path):
    (tmp_path / "old.lp").write_text(line(-3600).replace("=-3600", "=7"))
    run("import", tmp_path / "old.lp", "--data", configured(data, 0.1))
    acknowledged, stop = [], threading.Event()
    with Served(data) as server:

        def write():
            while not stop.wait(0.02) and server.write(line(len(acknowledged))).status == 204:
                acknowledged.append(len(acknowledged))

        writer = threading.Thread(target=write)
        writer.start()
        try:
            wait_for(lambda: rows(data, f"FROM host_minutes WHERE time >= '{at()}'"))
            before = len(acknowledged)
            run("backup", tmp_path / "backup", "--data", data)
            assert writer.is_alive() and len(acknowledged) > before
        finally:
            stop.set()
            writer.join()
    shutil.rmtree(data)
    restored = shutil.copytree(tmp_path / "backup", tmp_path / "restored")
    with Served(restored) as server:
        assert server.write(line(100_000)).status == 204
    *values, new = live_values(restored)
    assert (values, new) == (list(range(len(values))), 100_000) and len(values) >= before
    assert [each["file"] for each in rows(restored, "FROM imports")] == ["old.lp"]
    minutes = rows(restored, "FROM host_minutes ORDER BY time")
    assert len(minutes) == 1 + (len(values) + 59) // 60 + 1
    run("rebuild", "--data", restored)
    assert rows(restored, "FROM host_minutes ORDER BY time") == minutes


def test_a_write_is_in_the_backup_once_whether_or_not_it_leaves_the_log_meanwhile(
    data, tmp_path, monkeypatch
):
    with Served(configured(data, 3600), "--only", "collector") as server:
        server.write(line(1))

        @contextmanager
        def flushed(folder):
            server.stop()
            yield

        run("backup", tmp_path / "in-log", "--data", data)
        monkeypatch.setattr("vdiscope.store.backup.jobs_lock", flushed)
        back_up(DataFolder.at(data), tmp_path / "in-both")
    assert (live_values(tmp_path / "in-log"), live_values(tmp_path / "in-both")) == ([], [1])
    for backup in (tmp_path / "in-log", tmp_path / "in-both"):
        assert len(list(backup.glob("wal/*.wal"))) == 1
        Served(backup, "--only", "collector").stop()
        assert live_values(backup) == [1]
        assert len(list(backup.glob("tables/samples/live/*.parquet"))) == 1


def test_a_backup_overwrites_nothing(data, tmp_path):
    assert "not a data folder" in run("backup", tmp_path / "new", "--data", data, check=False).stderr
    DataFolder.at(data).create()
    assert "not an empty folder" in run("backup", tmp_path, "--data", data, check=False).stderr
    assert "inside the data folder" in run("backup", data / "copy", "--data", data, check=False).stderr


def test_the_old_write_token_works_until_it_is_dropped(data):
    def token(*arguments, **options):
        return run("token", "write", "--data", data, *arguments, env=FROM_FILE, **options)

    def statuses(server):
        return [
            server.write(line(1), headers={"Authorization": f"Token {each}"}).status for each in (old, new)
        ]

    DataFolder.at(data).create()
    old, new = token().stdout.strip(), token("--rotate").stdout.strip()
    assert "--drop-old" in token("--rotate", check=False).stderr
    assert (
        "VDISCOPE_WRITE_TOKEN overrules"
        in run("token", "write", "--rotate", "--data", data, check=False).stderr
    )
    with Served(data, "--only", "collector", env=FROM_FILE) as server:
        assert statuses(server) == [204, 204]
        wait_for(lambda: metrics(server)["requests_total"] == 2)
        assert metrics(server)["old_token_requests_total"] == 1
    token("--drop-old")
    with Served(data, "--only", "collector", env=FROM_FILE) as server:
        assert statuses(server) == [401, 204]
    from_environment = {"VDISCOPE_WRITE_TOKEN": "another", "VDISCOPE_OLD_WRITE_TOKEN": old}
    assert token("--rotate").stdout != token("--rotate", "--drop-old").stdout
    assert "old_write" not in (data / "tokens.toml").read_text()
    with Served(data, "--only", "collector", env=from_environment) as server:
        assert statuses(server) == [204, 401]
    for arguments in ([], ["--rotate", "--drop-old"]):
        assert "for the server as it last started" in token(*arguments, check=False).stderr


def test_metrics_count_writes_and_each_is_in_the_manual(data):
    with Served(configured(data, 0.1)) as server:
        server.write(f"{line(1)}\n{line(2)}\nnot a line")
        server.write(line(3), headers={"Authorization": "Token wrong"})
        wait_for(lambda: "last_write_age_seconds" in (now := metrics(server)) and now["requests_total"] == 2)
        figures = metrics(server)
    counted = ("values_total", "refused_lines_total", "refused_requests_total")
    assert [figures[name] for name in counted] == [2, 1, 1]
    manual = (Path(__file__).parents[2] / "docs" / "operations.md").read_text(encoding="utf-8")
    assert [name for name in figures if f"`vdiscope_{name}`" not in manual] == []
