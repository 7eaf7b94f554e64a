"""One round of the mail process: queue what is due, and deliver the queue."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.notify.delivery import Delivery, readdress
from vdiscope.notify.dispatch import queue_notifications
from vdiscope.notify.notices import queue_notice
from vdiscope.notify.outbox import ChannelLog, Outbox, posted_notices
from vdiscope.notify.schedule import enrol_reports, queue_if_due
from vdiscope.supervision import beat

log = logging.getLogger(__name__)


class Notifier:
    def __init__(self, folder: DataFolder, stop: threading.Event) -> None:
        self.folder, self._stop = folder, stop
        self._outbox = Outbox.load(folder)
        self._saved = self._outbox.model_copy(deep=True)
        self._delivery = Delivery(folder)
        self._unmade: set[str] = set()

    @property
    def figures(self) -> dict[str, float]:
        failing = (
            self._unmade | self._delivery.refusing | {each.to for each in self._outbox.queue if each.failures}
        )
        return {"mail_failing": len(failing), "mail_sent_total": self._delivery.sent}

    def enrol(self, site: Site, present: datetime) -> None:
        outbox, config = self._outbox, site.config
        enrol_reports(outbox, config, present)
        outbox.channels = {
            name: outbox.channels.get(name) or ChannelLog(since=present) for name in config.all_channels
        }
        readdress(outbox.queue, config)
        self._delivery.refusing &= {*config.reports, *config.channels}
        self._save()

    def round(self, site: Site, present: datetime, *, reports: bool = True) -> None:
        """The most urgent goes first. Notices need no query, so they go out even if the store cannot be read."""
        self.enrol(site, present)
        self._unmade.clear()
        with self._attempt("the notices"):
            notices = posted_notices(self.folder)
            for notice in notices.values():
                queue_notice(self._outbox, site.config, notice, present)
            self._save()
            for path in notices:
                path.unlink()
            if notices:
                self._deliver(site, present)
        if self._outbox.channels:
            with self._attempt("the notifications"):
                queue_notifications(self._outbox, self.folder, site, present)
        self._deliver(site, present)
        for name in self._outbox.reports if reports else ():
            with self._attempt(f"the report {name}"):
                if queue_if_due(self._outbox, self.folder, site, name, present):
                    self._deliver(site, present)

    def _deliver(self, site: Site, present: datetime) -> None:
        def go_on() -> bool:
            self._save()
            beat()
            return not self._stop.is_set()

        if go_on():
            self._delivery.deliver(self._outbox.queue, site.config, present, go_on)

    @contextmanager
    def _attempt(self, what: str) -> Iterator[None]:
        """What fails is still due in the next round, and does not hold up the rest."""
        beat()
        try:
            yield
        except Exception:
            log.exception("Could not make %s.", what)
            self._unmade.add(what)

    def _save(self) -> None:
        """On a full disk, messages still go out. Only a restart could then repeat them."""
        if self._outbox != self._saved:
            try:
                self._outbox.save(self.folder)
            except OSError as error:
                log.error("Could not record what was sent: %s", error)
                return
            self._saved = self._outbox.model_copy(deep=True)
