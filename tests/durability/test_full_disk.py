"""A real disk that fills: a small tmpfs."""

import os
import subprocess
import time
from contextlib import suppress

import pytest

from faults import cpu
from flight_client import value
from harness import Served, at, fill, rows, store_live, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs


@pytest.fixture
def disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]
    if os.name == "nt" or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("may not mount a tmpfs")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def fill_up(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))


def test_writes_get_503_queries_go_on_and_all_resumes_when_there_is_room(disk):
    data, ballast, acknowledged = fill(disk / "data", cpu(at(), 0)), disk / "ballast", [0]
    (data / "vdiscope.toml").write_text("[server]\nflush_seconds = 0.5\njob_seconds = 0.5\n")

    def send(server):
        reply = server.write(cpu(at(len(acknowledged)), len(acknowledged)))
        if reply.status == 204:
            acknowledged.append(len(acknowledged))
        return reply

    def refused(server):
        fill_up(ballast)
        reply = send(server)
        return reply.status == 503 and int(reply.headers["Retry-After"]) > 0

    with Served(data) as server:
        assert send(server).status == 204
        wait_for(lambda: refused(server))
        assert value(server, "SELECT min(cpu_pct) FROM host_minutes") == 0
        server.kill()
    fill_up(ballast)
    with Served(data) as server:
        wait_for(lambda: refused(server))
        assert value(server, "SELECT min(value) FROM samples") == 0
        ballast.unlink()
        assert send(server).status == 204
        wait_for(lambda: len(rows(data, "FROM host_minutes")) == len(acknowledged))
    assert [row["value"] for row in rows(data, "FROM samples ORDER BY time")] == acknowledged
    assert not (data / "damaged").exists()


def test_old_files_are_deleted_from_a_full_disk_and_retention_then_runs(disk):
    store_live(disk / "data", cpu(at(-10 * 365 * 24 * 60), 1))
    folder = DataFolder.at(disk / "data")
    folder.config_file.write_text("[retention]\nraw_days = 1\n")
    unneeded = folder.tables / "samples" / "live" / "left-over.parquet"
    fill_up(unneeded)
    os.utime(unneeded, (time.time() - 7200,) * 2)
    Jobs(folder).tidy()
    assert (rows(folder.root, "FROM samples"), len(rows(folder.root, "FROM host_minutes"))) == ([], 1)
