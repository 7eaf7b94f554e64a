"""Drives vdiscope.exe as a Windows user does: through pipes, and with Ctrl-C in its console."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import urllib3

from harness import TOKENS, WRITE_TOKEN, wait_for

VDISCOPE = shutil.which("vdiscope")
CASES = Path(__file__).parents[1] / "cases"
IS_WINE = hasattr(ctypes.windll.ntdll, "wine_get_version")
# Only a process in a console can press a key in it, and it must then ignore that key itself.
_PRESS = """
import ctypes, signal, sys
for number in (signal.SIGINT, signal.SIGBREAK):
    signal.signal(number, signal.SIG_IGN)
kernel = ctypes.windll.kernel32
assert kernel.AttachConsole(int(sys.argv[1])) and kernel.GenerateConsoleCtrlEvent(int(sys.argv[2]), 0)
"""


def run(*arguments, **options):
    """What it printed, which must be UTF-8."""
    done = subprocess.run(
        [VDISCOPE, *map(str, arguments)],
        capture_output=True,
        env=os.environ | TOKENS,
        timeout=3600,
        **options,
    )
    errors = done.stderr.decode("utf-8")
    assert done.returncode == 0 and "Traceback" not in errors, errors
    return done.stdout.decode("utf-8")


def rows(data, sql):
    return [tuple(row.values()) for row in json.loads(run("sql", sql, "--data", data, "--format", "json"))]


class Served:
    """`vdiscope serve` in a console of its own, on free loopback ports."""

    def __init__(self, data, *arguments):
        if IS_WINE:
            # Wine does not tell another process's CPU time, so a slow start would be taken for a hang.
            data.mkdir(parents=True, exist_ok=True)
            (data / "vdiscope.toml").write_text("[server]\nhang_seconds = 900\nstop_seconds = 900\n")
        command = [
            VDISCOPE,
            "serve",
            "--data",
            data,
            "--listen",
            "127.0.0.1:0",
            "--query-listen",
            "127.0.0.1:0",
        ]
        descriptor, name = tempfile.mkstemp(suffix=".log")
        self._log = Path(name)
        self.process = subprocess.Popen(
            [*map(str, command), *arguments],
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            env=os.environ | TOKENS,
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
        os.close(descriptor)

    def __enter__(self):
        try:
            wait_for(lambda: "Ready." in self.log() or self.process.poll() is not None, seconds=900)
            assert "Ready." in self.log()
        except BaseException:
            self.__exit__()
            raise
        self.url = re.search(r"Taking writes on (\S+)", self.log())[1]
        queries = re.search(r"Taking queries on (\S+)", self.log())
        self.query_url = queries and queries[1]
        return self

    def __exit__(self, *error):
        print(self.log())
        if self.process.poll() is None:
            self.kill()

    def log(self):
        return self._log.read_text(encoding="utf-8")

    def write(self, body):
        headers = {"Authorization": f"Token {WRITE_TOKEN}"}
        url = f"{self.url}/api/v2/write?bucket=test"
        return urllib3.request(
            "POST", url, body=body.encode(), headers=headers, retries=False, timeout=60
        ).status

    def family(self):
        launcher = psutil.Process(self.process.pid)
        return [launcher, *launcher.children(recursive=True)]

    def part(self, name):
        return next(child for child in reversed(self.family()) if name in child.cmdline())

    def kill(self):
        """As `taskkill /f /t`."""
        family = self.family()
        for process in family:
            if process.is_running():
                process.kill()
        psutil.wait_procs(family, timeout=60)

    def press(self, key):
        """Sends CTRL_C_EVENT or CTRL_BREAK_EVENT to all that share its console, and waits for the end."""
        family = self.family()
        command = [sys.executable, "-c", _PRESS, str(self.process.pid), str(int(key))]
        subprocess.run(command, creationflags=subprocess.DETACHED_PROCESS, timeout=120)
        _, left = psutil.wait_procs(family, timeout=900)
        assert (self.process.wait(timeout=10), left) == (0, [])
        assert "Traceback" not in self.log()
