"""The mail process. It runs also while there is nothing to send, so that settings can be added to a running server."""

import threading
from collections.abc import Callable

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Watched, load_site
from vdiscope.notify.notifier import Notifier
from vdiscope.periods import now
from vdiscope.server.status import publish

_LONGEST_PAUSE_SECONDS = 15
# After a stop, agents and jobs get time to catch up before a late report speaks of them.
_CYCLES_BEFORE_REPORTS = 3


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    watched, notifier, started_at = Watched(folder, load_site, "mail"), Notifier(folder, stop), now()
    notifier.enrol(site := watched.get(), started_at)
    publish(folder, "mail", notifier.figures)
    ready("")
    while not stop.wait(min(site.config.server.job_seconds, _LONGEST_PAUSE_SECONDS)):
        site, present = watched.get(), now()
        cycles = (present - started_at).total_seconds() / min(site.config.server.job_seconds, 30)
        notifier.round(site, present, reports=cycles > _CYCLES_BEFORE_REPORTS)
        publish(folder, "mail", notifier.figures)
