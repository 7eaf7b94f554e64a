"""Drives the installed command and a real server on loopback, and fills data folders."""

import json
import os
import queue
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest
import urllib3

import vdiscope
from vdiscope._collector import read_file
from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import now, to_micros
from vdiscope.query.records import records
from vdiscope.store.samples import LIVE, Samples, table_file

VDISCOPE = shutil.which("vdiscope", path=Path(sys.executable).parent)
WRITE_TOKEN, READ_TOKEN = "test-write-token", "test-read-token"
TOKENS = {"VDISCOPE_WRITE_TOKEN": WRITE_TOKEN, "VDISCOPE_READ_TOKEN": READ_TOKEN}
# A Monday.
T0 = datetime(2026, 3, 2, 10, tzinfo=UTC)


def at(minutes=0, seconds=0):
    return T0 + timedelta(minutes=minutes, seconds=seconds)


def nanos(time):
    return to_micros(time) * 1000


def run(*arguments, check=True, env=None, **options):
    done = subprocess.run(
        [VDISCOPE, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | TOKENS | (env or {}),
        timeout=600,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done


def run_json(*arguments, **options):
    return json.loads(run(*arguments, "--format", "json", **options).stdout)


def rows(data, sql):
    with vdiscope.connect(data) as connection:
        return records(connection, sql)


def program(name):
    """The path of a program that a test needs. CI installs them all, so there a missing one is a failure."""
    places = [Path(sys.prefix) / "tools" / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.1)
    return result


def store_live(data, lines):
    """Stores line protocol (text, or chunks of bytes) as if agents had sent it, without a server."""
    samples = Samples(DataFolder.at(data).create())
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "lines.lp"
        with path.open("wb") as file:
            file.writelines([lines.encode() + b"\n"] if isinstance(lines, str) else lines)
        read = read_file(
            path,
            durable.make_folder(samples.root / LIVE),
            origin=LIVE,
            arrival=to_micros(now()),
            timezone=None,
            host=None,
            date_order=None,
            encoding=None,
            progress=lambda done: None,
        )
    assert not read.problems, read.problems
    samples.commit([table_file(LIVE, file) for file in read.files])


def age(data, days=2):
    """Makes every file look old enough to be cleaned up."""
    for path in Path(data).rglob("*"):
        os.utime(path, (time.time() - days * 86400,) * 2)


def derive(data, **options):
    Jobs(DataFolder.at(data)).derive(**options)


def fill(data, lines, inventory=None):
    """A data folder with `lines` stored and every derived table up to date."""
    store_live(data, lines)
    if inventory:
        (Path(data) / "inventory.csv").write_text(inventory)
    derive(data)
    return data


class Served:
    """`vdiscope serve` on free loopback ports. Leaving the block stops it cleanly."""

    def __init__(self, data, *arguments, listen="127.0.0.1:0", env=None):
        self.data, self.log = data, []
        command = [VDISCOPE, "serve", "--data", data, "--listen", listen]
        command += ["--query-listen", "127.0.0.1:0", *arguments]
        self.process = subprocess.Popen(
            list(map(str, command)), stderr=subprocess.PIPE, text=True, env=os.environ | TOKENS | (env or {})
        )
        self._http = urllib3.PoolManager(maxsize=8, retries=False, timeout=30)
        started = queue.Queue()
        self._reader = threading.Thread(target=self._read_log, args=[started], daemon=True)
        self._reader.start()
        assert started.get(timeout=120), "".join(self.log)
        self.url = self._logged(r"Taking writes on (\S+)")
        self.query_url = self._logged(r"Taking queries on (\S+)")

    def _read_log(self, started):
        for line in self.process.stderr:
            self.log.append(line)
            if line.rstrip().endswith("Ready."):
                started.put(True)
        started.put(False)

    def _logged(self, pattern):
        found = re.search(pattern, "".join(self.log))
        return found and found[1]

    def write(self, body, path="/api/v2/write?bucket=test", headers=None):
        headers = {"Authorization": f"Token {WRITE_TOKEN}"} | (headers or {})
        return self._http.request("POST", self.url + path, body=body, headers=headers)

    def part(self, name):
        children = psutil.Process(self.process.pid).children()
        return next(
            (child for child in children if child.status() != "zombie" and name in child.cmdline()), None
        )

    def kill(self):
        """As `kill -9` of every process, the supervisor first so that it restarts none."""
        supervisor = psutil.Process(self.process.pid)
        supervisor.suspend()
        children = supervisor.children(recursive=True)
        for process in [*children, supervisor]:
            process.kill()
        self.process.wait()
        self._reader.join()

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        status = self.process.wait(timeout=300)
        self._reader.join()
        assert status == 0, "".join(self.log)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        if self.process.poll() is None:
            self.kill() if error else self.stop()
