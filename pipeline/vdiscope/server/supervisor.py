"""Runs each part in its own process and restarts one that dies or hangs, so that no query or job can stop ingest."""

import threading
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from types import TracebackType

from filelock import FileLock, Timeout

from vdiscope.config import last_good
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config, load_config
from vdiscope.errors import VdiscopeError
from vdiscope.server.child_process import MODULES
from vdiscope.server.children import LOOK_SECONDS, ChildProcess
from vdiscope.server.monitor import Monitor
from vdiscope.server.status import withdraw

# However long the parts before it took, each may do its last work.
_LEAST_SHARE_OF_A_STOP = 0.1
# A server that is starting holds the claims of other parts for a moment.
_CLAIM_SECONDS = 1


def claim(folder: DataFolder, part: str) -> AbstractContextManager[object]:
    try:
        return FileLock(folder.state / f"serve-{part}.lock").acquire(timeout=_CLAIM_SECONDS)
    except Timeout:
        raise VdiscopeError(f"Another server is running on {folder.root}.") from None


def is_claimed(folder: DataFolder, part: str) -> bool:
    with suppress(VdiscopeError), claim(folder, part):
        return False
    return True


def settings_to_serve(folder: DataFolder) -> tuple[DataFolder, Config]:
    """The folder, with the store that all parts will keep to, and its settings or else the last good ones."""
    config = last_good.load(folder, "serve", load_config)
    return DataFolder.with_store(folder.root, config.store), config


class Server:
    """`addresses` names the parts to run, in the order in which they must stop."""

    def __init__(
        self,
        folder: DataFolder,
        config: Config,
        addresses: Mapping[str, str],
        stop: threading.Event | None = None,
    ) -> None:
        self._folder, self._settings, self._stop = folder, config.server, stop or threading.Event()
        self._monitor = Monitor(folder, config.server)
        self.parts = {
            name: ChildProcess(name, folder, address, config.server, self._monitor.note_mistake)
            for name, address in addresses.items()
        }
        self._held = ExitStack()

    def __enter__(self) -> "Server":
        with ExitStack() as held:
            for name in self.parts:
                held.enter_context(claim(self._folder, name))
            self._withdraw_old_status()
            with ExitStack() as started:
                for part in self.parts.values():
                    part.launch()
                    started.callback(part.stop, time.monotonic() + self._settings.stop_seconds)
                for part in self.parts.values():
                    part.wait_until_ready(self._stop)
                started.pop_all()
            self._held = held.pop_all()
        return self

    def watch(self) -> None:
        """Returns once the server is told to stop."""
        with self._monitor.running(self.parts):
            while not self._stop.wait(LOOK_SECONDS):
                self._look()
                for part in self.parts.values():
                    if fate := part.revive():
                        self._monitor.note_restart(part.name, fate)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        failed, seconds = [], self._settings.stop_seconds
        end = time.monotonic() + seconds
        with self._held:
            for later, part in zip(reversed(range(len(self.parts))), self.parts.values(), strict=True):
                if not part.finish(end - later * _LEAST_SHARE_OF_A_STOP * seconds, self._look):
                    failed.append(part.name)
        if failed and error is None:
            raise VdiscopeError(
                f"The {' and '.join(failed)} process did not stop cleanly. The next start catches up."
            )

    def _withdraw_old_status(self) -> None:
        """A server that was killed still says that its parts are up."""
        for name in MODULES:
            with suppress(VdiscopeError), nullcontext() if name in self.parts else claim(self._folder, name):
                withdraw(self._folder, f"{name}-process")

    def _look(self) -> None:
        for part in self.parts.values():
            part.look()
