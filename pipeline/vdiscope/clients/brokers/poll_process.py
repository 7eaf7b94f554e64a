"""Polls every broker on its interval: the server's poll process, and `vdiscope poll` without `--once`.

Each broker has a thread, so one that is down, or is giving its history, holds up no other.
"""

import threading
import time
from collections.abc import Callable, Mapping

from vdiscope.clients.brokers.destination import Destination, own_folder
from vdiscope.clients.brokers.poller import Poller
from vdiscope.config.brokers import Broker
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config
from vdiscope.definitions.site import Watched
from vdiscope.errors import VdiscopeError
from vdiscope.server.status import read_status

_LOOK_SECONDS = 1
_END_SECONDS = 3
# Longer than an interval, and than any wait that has a limit.
_STUCK_SECONDS = 900


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    watched = Watched(folder, load_config, "poll")
    ready("")
    # Until then, the collector's address may be that of an earlier server.
    while not (read_status(folder).get("collector_up") or stop.wait(0.2)):
        pass
    keep_polling(
        folder, lambda: watched.get().brokers, lambda end: own_folder(folder, end), stop, watched=True
    )


def keep_polling(
    folder: DataFolder,
    brokers: Callable[[], Mapping[str, Broker]],
    destination: Callable[[threading.Event], Destination],
    stop: threading.Event,
    *,
    watched: bool = False,
) -> None:
    """Follows changes of the settings. If it is `watched`, a poll that is stuck ends it, to be started again."""
    while not stop.is_set():
        chosen, end = brokers(), threading.Event()
        target = destination(end)
        pollers = {name: Poller(folder, name, settings, target, end) for name, settings in chosen.items()}
        threads = {
            name: threading.Thread(target=each.keep_polling, daemon=True) for name, each in pollers.items()
        }
        for thread in threads.values():
            thread.start()
        try:
            while not stop.wait(_LOOK_SECONDS) and brokers() == chosen:
                for name, poller in pollers.items():
                    stuck = watched and time.monotonic() - poller.service.active_at > _STUCK_SECONDS
                    if stuck or not threads[name].is_alive():
                        raise VdiscopeError(f"The poll of {name} has {'hung' if stuck else 'failed'}.")
        finally:
            # One that is still waiting for an answer is left. Its cursors hold only what was acknowledged.
            end.set()
            deadline = time.monotonic() + _END_SECONDS
            for thread in threads.values():
                thread.join(max(deadline - time.monotonic(), 0))
