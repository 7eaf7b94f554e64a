"""The entry point of a part's process: `python -m vdiscope.server.child_process NAME FOLDER ADDRESS`."""

import importlib
import logging
import os
import signal
import sys
import threading
from contextlib import suppress

import psutil
from filelock import FileLock

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.logs import log_with_times

# Each is imported only by its own process, so the collector never loads Polars or DuckDB.
MODULES = {
    "collector": "vdiscope.server.collector_process",
    "jobs": "vdiscope.server.jobs_process",
    "query": "vdiscope.server.flight.service",
    "mail": "vdiscope.server.notify_process",
}


def _tell_supervisor(line: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{' '.join(line.split())}\n".encode())


def _allow_many_connections() -> None:
    """Each agent holds a connection, and Linux starts a process with room for only 1,024."""
    if hasattr(psutil, "RLIMIT_NOFILE"):
        process = psutil.Process()
        _, ceiling = process.rlimit(psutil.RLIMIT_NOFILE)
        with suppress(psutil.Error, OSError):
            process.rlimit(psutil.RLIMIT_NOFILE, (ceiling, ceiling))


def main(name: str, root: str, address: str) -> int:
    log_with_times(name)
    _allow_many_connections()
    stop = threading.Event()

    def stop_when_input_closes() -> None:
        os.read(sys.stdin.fileno(), 1)
        stop.set()

    # Ctrl-C reaches the whole group, and the supervisor then stops the parts in order.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    threading.Thread(target=stop_when_input_closes, daemon=True).start()
    try:
        folder = DataFolder.at(root)
        # The same part of a supervisor that was killed may still be finishing.
        with FileLock(folder.state / f"part-{name}.lock"):
            part = importlib.import_module(MODULES[name])
            part.run(folder, address, stop, lambda bound: _tell_supervisor(f"ready {bound}"))
    except VdiscopeError as error:
        _tell_supervisor(f"error {error}")
        if stop.is_set():
            logging.getLogger("vdiscope").error("%s", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
