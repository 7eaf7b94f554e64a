"""A real server whose parts hang, whose files have mistakes, and whose mail settings come late."""

import json
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import psutil
import pytest
import urllib3
from filelock import FileLock
from pyarrow import flight

from faults import NOTICES, acknowledged, cpu, not_ready
from flight_client import refusal, value
from harness import Served, at, rows, run, wait_for
from report_support import MailServer
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import ALL_TIME, HOUR, now
from vdiscope.store import derived

QUICK = "[server]\nflush_seconds = 0.2\njob_seconds = 0.5\n"


@pytest.fixture
def inbox(tmp_path):
    server = MailServer(tmp_path).start()
    yield server
    server.stop()


def configured(data, settings):
    data.mkdir(exist_ok=True)
    (data / "vdiscope.toml").write_text(settings)
    return data


def mailed(inbox, words):
    return wait_for(lambda: [subject for subject in inbox.subjects if words in subject])


def replaced(server, name, old):
    return wait_for(lambda: (part := server.part(name)) and part != old)


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def answers(server):
    try:
        return value(server, "SELECT count(*) FROM host_minutes")
    except flight.FlightError:
        return None


def test_every_part_that_hangs_is_restarted_and_reported(data, inbox):
    inbox.configure(data, f"{NOTICES}{QUICK}hang_seconds = 10\n")
    with Served(data) as server:
        assert server.write(cpu(at(), 1)).status == 204
        frozen = {name: server.part(name) for name in ("collector", "jobs", "query", "mail")}
        for process in frozen.values():
            process.suspend()
        for name, process in frozen.items():
            replaced(server, name, process)
            assert is_gone(process)
        wait_for(lambda: acknowledged(server, cpu(at(1), 2)))
        wait_for(lambda: answers(server) == 2)
        for name in frozen:
            assert len(mailed(inbox, f"The {name} process was restarted")) == 1
        wait_for(lambda: not not_ready(server))
        assert (
            "vdiscope_jobs_restarts_total 1" in urllib3.request("GET", f"{server.url}/metrics").data.decode()
        )


def test_a_collector_that_cannot_store_is_restarted_though_its_port_answers(data):
    with Served(configured(data, f"{QUICK}hang_seconds = 5\n"), "--only", "collector") as server:
        stuck = server.part("collector")
        with FileLock(data / "state" / "samples.lock"):
            assert server.write(cpu(at(), 1)).status == 204
            replaced(server, "collector", stuck)
        wait_for(lambda: acknowledged(server, cpu(at(1), 2)))
    assert [row["value"] for row in rows(data, "FROM samples ORDER BY time")] == [1, 2]


def test_ready_and_doctor_fail_while_findings_are_stale_and_waiting_for_a_rebuild_is_no_hang(data):
    def doctor():
        done = run("doctor", "--data", data, "--format", "json", check=False)
        [found] = [each for each in json.loads(done.stdout) if each["check"] == "server"]
        return done.returncode, found["finding"]

    configured(data, f"{QUICK}hang_seconds = 8\nstale_seconds = 12\n")
    with Served(data, "--only", "collector", "--only", "jobs") as server:
        jobs = server.part("jobs")
        with FileLock(data / "state" / "jobs.lock"):
            wait_for(lambda: "have not been brought up to date" in not_ready(server))
            assert server.write(cpu(at(), 1)).status == 204
            asked = run("ready", "--data", data, check=False)
            assert (asked.returncode, "have not been brought up to date" in asked.stdout) == (1, True)
            status, finding = doctor()
            assert (status, "have not been brought up to date" in finding) == (1, True)
        wait_for(lambda: run("ready", "--data", data, check=False).stdout == "Ready.\n")
        assert server.part("jobs") == jobs
    assert "no server is running" in run("ready", "--data", data, check=False).stdout


def test_a_stop_ends_with_a_hung_part_and_still_does_its_last_work(data):
    with Served(
        configured(data, "[server]\nhang_seconds = 5\n"), "--only", "collector", "--only", "jobs"
    ) as server:
        assert server.write(cpu(at(), 1)).status == 204
        server.part("jobs").suspend()
    assert len(rows(data, "FROM host_minutes")) == 1


def test_a_stop_ends_though_the_jobs_never_get_their_turn(data):
    server = Served(configured(data, "[server]\nstop_seconds = 1\n"), "--only", "jobs")
    jobs = server.part("jobs")
    with (
        server,
        FileLock(data / "state" / "jobs.lock"),
        pytest.raises(AssertionError, match="did not stop cleanly"),
    ):
        server.stop()
    assert is_gone(jobs)


def test_parts_restart_on_the_last_good_files_and_mail_settings_apply_at_once(data, inbox):
    (configured(data, QUICK) / "inventory.csv").write_text("host,pool\na,first\n")
    with Served(data) as server:
        inbox.configure(data, f"{NOTICES}{QUICK}")
        good = (data / "vdiscope.toml").read_text()
        server.part("query").kill()
        mailed(inbox, "The query process was restarted")

        (data / "vdiscope.toml").write_text(f"{good}flush_secs = 1\n")
        (data / "inventory.csv").write_text("host,pool,cpu_mhz\na,second,fast\n")
        mailed(inbox, "A site file has a mistake")
        for name in ("collector", "jobs", "query", "mail"):
            (dead := server.part(name)).kill()
            replaced(server, name, dead)
        wait_for(lambda: acknowledged(server, cpu(at(), 1)))
        wait_for(lambda: answers(server) == 1)
        assert value(server, "SELECT pool FROM host_minutes") == "first"
        mailed(inbox, "The mail process was restarted")
        doctor = run("doctor", "--data", data, check=False)
        assert (doctor.returncode, "last good files" in " ".join(doctor.stdout.split())) == (1, True)
    with Served(data, "--only", "collector") as server:
        assert server.write(cpu(at(1), 1)).status == 204
        assert "Running on the last good files" in "".join(server.log)


@pytest.mark.parametrize("days", [20, 3])
def test_a_filling_disk_is_notified_ahead(data, inbox, days):
    inbox.configure(data, f"{NOTICES}{QUICK}")
    free = psutil.disk_usage(str(data)).free
    notes = [
        {"time": now() - hours * HOUR, "metric": "disk_free_bytes", "value": free * (1 + hours / 24 / days)}
        for hours in range(48)
    ]
    derived.replace(Jobs(DataFolder.at(data).create()).tables.health, ALL_TIME, pl.DataFrame(notes))
    with Served(data, "--only", "jobs", "--only", "mail"):
        [subject] = mailed(inbox, "The disk is full in")
    # Other programs use the disk meanwhile.
    assert int(subject.split()[-2]) == pytest.approx(days, rel=0.2)


def test_a_cheap_query_is_answered_while_twelve_endless_ones_wait_or_run(data):
    endless = "SELECT count(*) FROM range(100000000000000) WHERE range % {} = 1"
    configured(data, "[query]\nconcurrent_queries = 1\nmax_seconds = 3600\n")
    with ThreadPoolExecutor(12) as pool, Served(data, "--only", "query") as server:
        heavy = [pool.submit(refusal, server, endless.format(7 + n % 3), timeout=3600) for n in range(12)]
        # The second worker starts only once the first is taken.
        query = server.part("query")
        wait_for(lambda: sum("--multiprocessing-fork" in each.cmdline() for each in query.children()) == 2)
        for _ in range(3):
            assert value(server, "SELECT count(*) FROM incidents", timeout=600) == 0
        assert not any(each.done() for each in heavy)
