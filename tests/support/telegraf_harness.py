"""Builds and runs real Telegraf and the vCenter simulator, and reads what Telegraf wrote to a file."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import trustme
from filelock import FileLock

from harness import TOKENS, program, run

MODULE = Path(__file__).parent / "telegraf"
BUILT = MODULE / "target"
# As people's logins really are.
VCENTER_LOGIN = {"VSPHERE_USERNAME": r"CORP\monitor", "VSPHERE_PASSWORD": 'it\'s "a" $ecret'}


def go(*arguments):
    done = subprocess.run([program("go"), *arguments], cwd=MODULE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def build():
    """Go's cache makes this quick after the first time."""
    BUILT.mkdir(exist_ok=True)
    with FileLock(BUILT / "lock"):
        go("build", "-o", f"{BUILT}{os.sep}", "./...")


def telegraf_source():
    return Path(json.loads(go("mod", "download", "-json", "github.com/influxdata/telegraf"))["Dir"])


def exported(role, url, *options):
    return run("export", "telegraf", "--role", role, "--url", url, *options).stdout


def hurried(config):
    """The same configuration, collecting and flushing every second."""
    config = re.sub(r'(?m)^  (interval|flush_interval) = ".*"', r'  \1 = "1s"', config)
    return re.sub(r'(?m)^  (\w+_jitter|collection_offset) = ".*"', r'  \1 = "0s"', config)


def certificates(folder):
    """ca.pem, and server.pem and server.key for 127.0.0.1."""
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    issued.cert_chain_pems[0].write_to_path(folder / "server.pem")
    issued.private_key_pem.write_to_path(folder / "server.key")


@contextmanager
def _running(command, env, **streams):
    """Both programs end when their standard input is closed."""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env=os.environ | env, text=True, **streams
    ) as process:
        try:
            yield process
            process.stdin.close()
            assert process.wait(timeout=120) == 0
        finally:
            process.kill()


@contextmanager
def vcenter(folder):
    """The environment that leads Telegraf to a simulated vCenter with two hosts and four VMs."""
    command = [BUILT / "vcenter", folder / "server.pem", folder / "server.key"]
    with _running(command, VCENTER_LOGIN, stdout=subprocess.PIPE) as process:
        yield VCENTER_LOGIN | {"VSPHERE_URL": process.stdout.readline().strip()}


class Telegraf:
    """Runs `config` with one more output: a file of all that was collected."""

    def __init__(self, folder, config):
        self._config, self._copy, self._log = (
            folder / f"telegraf.{kind}" for kind in ("conf", "json", "log")
        )
        self._config.write_text(
            f"{config}\n[[outputs.file]]\nfiles = ['{self._copy}']\n"
            "data_format = 'json'\njson_timestamp_units = '1ns'\n"
        )
        self._copy.touch()

    @contextmanager
    def running(self, env):
        with (
            self._log.open("w") as log,
            _running([BUILT / "agent", self._config], TOKENS | env, stderr=log) as self._process,
        ):
            yield

    def log(self):
        return self._log.read_text()

    def collected(self):
        """Each line so far, with `name`, `tags`, `fields` and `timestamp`."""
        assert not self._process.poll(), self.log()
        return [json.loads(line) for line in self._copy.read_text(encoding="utf-8").split("\n")[:-1]]
