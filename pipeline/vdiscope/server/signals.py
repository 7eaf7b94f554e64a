"""The signals that ask a server to stop."""

import signal
import sys
import threading

# These reach every process of the console. On Windows, services and a closing window send the second.
if sys.platform == "win32":
    _FROM_THE_CONSOLE = (signal.SIGINT, signal.SIGBREAK)
else:
    _FROM_THE_CONSOLE = (signal.SIGINT,)


def stop_on_signal() -> threading.Event:
    stop = threading.Event()
    for number in (*_FROM_THE_CONSOLE, signal.SIGTERM):
        set_on_signal(number, stop)
    return stop


def set_on_signal(number: signal.Signals, event: threading.Event) -> None:
    # From a thread, since the handler may have interrupted a wait that holds the event's own lock.
    signal.signal(number, lambda *_: threading.Thread(target=event.set).start())


def leave_the_console_to_the_supervisor() -> None:
    """It stops the parts in order."""
    for number in _FROM_THE_CONSOLE:
        signal.signal(number, signal.SIG_IGN)
