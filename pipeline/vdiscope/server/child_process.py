"""The entry point of a child process: `python -m vdiscope.server.child_process NAME FOLDER ADDRESS STORE SECONDS`."""

import faulthandler
import importlib
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil
from filelock import FileLock

from vdiscope import supervision
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times
from vdiscope.server.signals import leave_the_console_to_the_supervisor, set_on_signal

# Each is imported only by its own process, so the collector never loads Polars or DuckDB.
MODULES = {
    "collector": "vdiscope.server.collector_process",
    "jobs": "vdiscope.server.jobs_process",
    "query": "vdiscope.server.flight.service",
    "mail": "vdiscope.server.notify_process",
    # It is a client of the collector, as an agent is.
    "poll": "vdiscope.clients.brokers.poll_process",
}
_BEAT_SECONDS = 1
# So that a supervisor that is still there ends the process first, and says why.
_GRACE_SECONDS = 10


class _Stop(threading.Event):
    """Waiting for the next round is no hang."""

    def wait(self, timeout: float | None = None) -> bool:
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            supervision.beat()
            left = max(deadline - time.monotonic(), 0)
            if super().wait(min(left, _BEAT_SECONDS)) or left <= _BEAT_SECONDS:
                return self.is_set()


def _allow_many_connections() -> None:
    """Each agent holds a connection, and Linux starts a process with room for only 1,024."""
    if hasattr(psutil, "RLIMIT_NOFILE"):
        process = psutil.Process()
        _, ceiling = process.rlimit(psutil.RLIMIT_NOFILE)
        with suppress(psutil.Error, OSError):
            process.rlimit(psutil.RLIMIT_NOFILE, (ceiling, ceiling))


def main(name: str, root: str, address: str, store: str, stop_seconds: str) -> int:
    log_with_times(name)
    supervision.connect(sys.stdout.fileno())
    _allow_many_connections()
    stop = _Stop()
    # On Windows a blocked read of standard input hangs every library that looks at it as it loads.
    lifeline = os.dup(sys.stdin.fileno())
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())

    def stop_when_input_closes() -> None:
        os.read(lifeline, 1)
        # If the supervisor was killed, nobody else ends a process that hangs. This works without the GIL.
        faulthandler.dump_traceback_later(float(stop_seconds) + _GRACE_SECONDS, exit=True)
        stop.set()

    leave_the_console_to_the_supervisor()
    set_on_signal(signal.SIGTERM, stop)
    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    try:
        folder = DataFolder.with_store(DataFolder.at(root).root, store or None)
        # The same part of a supervisor that was killed may still be finishing.
        with FileLock(folder.state / f"part-{name}.lock"):
            part = importlib.import_module(MODULES[name])
            part.run(folder, address, stop, lambda bound: supervision.tell("ready", bound))
    except VdiscopeError as error:
        supervision.tell("error", str(error))
        if stop.is_set():
            logging.getLogger("vdiscope").error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
