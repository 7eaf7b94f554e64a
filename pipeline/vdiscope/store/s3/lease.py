"""Lets one process at a time change what the jobs own, with nothing but conditional writes to one object.

The holder rewrites the object every few seconds. Whoever sees it unchanged for `LAPSE_SECONDS` takes it over,
so no two clocks have to agree.
"""

import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from vdiscope import supervision
from vdiscope.errors import VdiscopeError
from vdiscope.store.s3.objects import Objects

log = logging.getLogger(__name__)

KEY = "state/owner.json"
LAPSE_SECONDS = 20.0
_RENEWALS_IN_A_LAPSE = 5
_POLL_SECONDS = 0.25


class Lease:
    """It can be entered again while held. Threads must take turns by other means."""

    def __init__(self, objects: Objects, name: str) -> None:
        self._objects = objects
        self._me = f"{name} {uuid.uuid4().hex[:8]}"
        self._held = False

    @contextmanager
    def held(self, on_takeover: Callable[[], None]) -> Iterator[None]:
        if self._held:
            yield
            return
        lapsed = self._acquire()
        done = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=[done], daemon=True)
        renewer.start()
        self._held = True
        try:
            if lapsed:
                on_takeover()
                lapsed = False
            yield
        finally:
            self._held = False
            done.set()
            renewer.join()
            # An unfinished takeover is left to lapse, so that the next holder does it again.
            if not lapsed:
                self._hand_to(None)

    def confirm(self) -> None:
        """Raises if this process is in a turn that another has taken over."""
        if self._held and (holder := self._state()[0]) != self._me:
            raise VdiscopeError(
                f"This process stalled, and {holder or 'another'} took over the jobs of {self._objects.url}. "
                "Its work is dropped."
            )

    def _acquire(self) -> bool:
        """True if the last holder never gave it up."""
        seen, since, told = None, 0.0, time.monotonic()
        while True:
            holder, tag = self._state()
            if tag != seen:
                seen, since = tag, time.monotonic()
            if holder in (None, self._me) or time.monotonic() - since > LAPSE_SECONDS:
                with suppress(FileExistsError):
                    self._write(self._me, tag)
                    return holder is not None
            elif time.monotonic() - told > LAPSE_SECONDS / 2:
                log.info("Waiting for %s, which is running the jobs.", holder)
                told = float("inf")
            supervision.beat()
            time.sleep(_POLL_SECONDS)

    def _keep_renewing(self, done: threading.Event) -> None:
        while not done.wait(LAPSE_SECONDS / _RENEWALS_IN_A_LAPSE):
            self._hand_to(self._me)

    def _hand_to(self, successor: str | None) -> None:
        """If this fails the lease lapses, which is safe."""
        with suppress(OSError):
            holder, tag = self._state()
            if holder == self._me:
                self._write(successor, tag)

    def _state(self) -> tuple[str | None, str | None]:
        try:
            content, tag = self._objects.get(KEY)
        except FileNotFoundError:
            return None, None
        return json.loads(content)["holder"], tag

    def _write(self, holder: str | None, tag: str | None) -> None:
        # An ETag is a hash of the content, so each write must differ.
        content = json.dumps({"holder": holder, "write": uuid.uuid4().hex}).encode()
        self._objects.put(KEY, content, **({"IfMatch": tag} if tag else {"IfNoneMatch": "*"}))
