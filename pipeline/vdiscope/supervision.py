"""What work in a child process of the server tells its supervisor. In any other process it does nothing."""

import os
import threading
import time
from contextlib import suppress

_LEAST_SECONDS_BETWEEN_BEATS = 0.2
# A pipe takes a line of this size in one piece, so the lines of two threads never mix.
_LONGEST_LINE_BYTES = 4000
_descriptor: int | None = None
_last_beat = float("-inf")


def connect(descriptor: int) -> None:
    global _descriptor
    _descriptor = descriptor


def tell(word: str, text: str = "") -> None:
    if _descriptor is not None:
        line = " ".join([word, *text.split()]).encode(errors="replace")[:_LONGEST_LINE_BYTES]
        with suppress(OSError):
            os.write(_descriptor, line + b"\n")


def beat() -> None:
    """Says that the work is moving, or rightly waiting. A process that stops saying so is restarted.

    Only the main thread counts, since the others run on while it hangs.
    """
    global _last_beat
    due = time.monotonic() - _last_beat >= _LEAST_SECONDS_BETWEEN_BEATS
    if due and threading.current_thread() is threading.main_thread():
        _last_beat = time.monotonic()
        tell("beat")
