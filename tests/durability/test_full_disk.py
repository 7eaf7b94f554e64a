"""A real disk that fills: a small tmpfs."""

import os
import random
import subprocess
import time
from contextlib import suppress

import pytest

from faults import NOTICES, acknowledged, cpu, not_ready
from flight_client import value
from harness import Served, at, fill, nanos, rows, run, store_live, wait_for
from report_support import MailServer
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import DAY, now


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
    data, ballast, taken = fill(disk / "data", cpu(at(), 0)), disk / "ballast", [0]
    (data / "vdiscope.toml").write_text("[server]\nflush_seconds = 0.5\njob_seconds = 0.5\n")

    def send(server):
        reply = server.write(cpu(at(len(taken)), len(taken)))
        if reply.status == 204:
            taken.append(len(taken))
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
        wait_for(lambda: send(server).status == 204)
        wait_for(lambda: len(rows(data, "FROM host_minutes")) == len(taken))
    assert [row["value"] for row in rows(data, "FROM samples ORDER BY time")] == taken
    assert not (data / "damaged").exists()


def test_on_a_full_disk_mail_goes_and_a_new_retention_frees_room_at_once(disk, tmp_path_factory):
    data, noise, old = disk / "data", random.Random(1), now() - 10 * DAY
    # Random numbers do not compress, so these take 2.4 MB, which is more than the reserve and its margin.
    fill(
        data,
        "\n".join(
            [cpu(old, 7), *(f"m,host=a v={noise.random()} {nanos(old) + n * 1000}" for n in range(330_000))]
        ),
    )
    inbox = MailServer(tmp_path_factory.mktemp("mail")).start()
    inbox.configure(data, f"{NOTICES}[server]\nflush_seconds = 0.5\njob_seconds = 0.5\n{' ' * 100}")
    try:
        with Served(data, "--only", "collector", "--only", "jobs", "--only", "mail") as server:
            wait_for(lambda: (data / "state" / "reserve").exists() and (data / "tables" / "health").exists())
            fill_up(disk / "ballast")
            wait_for(lambda: any("the disk of the data folder is full" in each for each in inbox.subjects))
            wait_for(lambda: "is full" in not_ready(server))
            assert run("ready", "--data", data, check=False).returncode == 1
            assert server.write(cpu(now(), 1)).status == 503
            # In place, since there is no room for a new file.
            with (data / "vdiscope.toml").open("rb+") as file:
                file.seek(-100, os.SEEK_END)
                file.write(b"[retention]\nraw_days = 2\n")
            wait_for(lambda: acknowledged(server, cpu(now(), 9)))
            wait_for(lambda: any("Ready again" in each for each in inbox.subjects))
    finally:
        inbox.stop()
    assert [row["value"] for row in rows(data, "FROM samples")] == [9]
    assert [row["cpu_pct"] for row in rows(data, "FROM host_minutes ORDER BY time")] == [7, 9]


def test_old_files_are_deleted_from_a_full_disk_and_retention_then_runs(disk):
    store_live(disk / "data", cpu(at(-10 * 365 * 24 * 60), 1))
    folder = DataFolder.at(disk / "data")
    folder.config_file.write_text("[retention]\nraw_days = 1\n")
    unneeded = folder.tables / "samples" / "live" / "left-over.parquet"
    fill_up(unneeded)
    os.utime(unneeded, (time.time() - 7200,) * 2)
    Jobs(folder).tidy()
    assert (rows(folder.root, "FROM samples"), len(rows(folder.root, "FROM host_minutes"))) == ([], 1)
