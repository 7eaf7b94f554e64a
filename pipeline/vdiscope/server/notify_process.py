"""The mail process: queues reports as they fall due, and delivers the queue.

A run that was missed is sent once, late. A mail stays queued until the server has taken it for every recipient.
Only a crash between the server's answer and the next write can repeat one, and then with the same Message-ID.
"""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime

from cronsim import CronSim

from vdiscope.config.folder import DataFolder
from vdiscope.config.mail import MailedReport, Smtp
from vdiscope.config.settings import Config
from vdiscope.definitions.site import Watched, load_site
from vdiscope.notify.alerting import RECENT, news
from vdiscope.notify.outbox import Letter, Outbox, Progress
from vdiscope.notify.smtp import deliver, failure_text
from vdiscope.periods import DAY, MINUTE, Period, now
from vdiscope.reports.document import Report
from vdiscope.reports.health import incident_report
from vdiscope.reports.kinds import build_report
from vdiscope.reports.mail import compose
from vdiscope.reports.scope import open_scope
from vdiscope.server.status import publish

log = logging.getLogger(__name__)

_LONGEST_ROUND_SECONDS = 30
_LONGEST_PAUSE = 15 * MINUTE
_GIVE_UP_AFTER = 7 * DAY


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    mailer = Mailer(folder)
    mailer.enrol(now())
    ready("")
    seconds = min(mailer.config.server.job_seconds, _LONGEST_ROUND_SECONDS)
    # After a stop, agents and jobs get time to catch up before a late report speaks of them.
    stop.wait(3 * seconds)
    while not stop.wait(seconds):
        try:
            mailer.round(now(), stop)
        except OSError:
            log.exception("Could not record what was mailed.")


def next_run(report: MailedReport, after: datetime) -> datetime:
    """A time that the clocks skip runs just after the change, and one that they repeat runs once."""
    runs = (time.astimezone(UTC) for time in CronSim(report.cron or "", after.astimezone(report.zone)))
    # In the repeated hour, a later time on the wall can be an earlier instant.
    return next(time for time in runs if time > after)


class Mailer:
    def __init__(self, folder: DataFolder) -> None:
        self.folder = folder
        self._watched = Watched(folder, load_site)
        self._site = self._watched.get()
        self._outbox = Outbox.load(folder)
        self._saved = self._outbox.model_copy(deep=True)
        self._sent = 0
        self._unbuilt: set[str] = set()

    @property
    def config(self) -> Config:
        return self._site.config

    def enrol(self, present: datetime) -> None:
        """A report that is new, or has a new schedule, owes nothing from before. One that is gone owes nothing."""
        known, reports = self._outbox.reports, self.config.reports
        self._outbox.reports = {}
        for name, report in reports.items():
            schedule = report.kind if report.kind == "incident" else f"{report.cron} {report.timezone}"
            progress = known.get(name) or Progress(schedule=schedule, since=present)
            if progress.schedule != schedule:
                progress = Progress(schedule=schedule, since=present, last_run=progress.last_run)
            self._outbox.reports[name] = progress
        for letter in self._outbox.letters:
            wanted = reports[letter.report].to if letter.report in reports else []
            added = [each for each in wanted if each not in letter.addressed]
            letter.recipients = [each for each in letter.recipients if each in wanted] + added
            letter.addressed = letter.addressed + added
        self._save()

    def round(self, present: datetime, stop: threading.Event | None = None) -> None:
        self._site = self._watched.get()
        self.enrol(present)
        if not (smtp := self.config.smtp):
            return
        self._unbuilt.clear()
        for name, report in self.config.reports.items():
            try:
                if report.kind == "incident":
                    self._queue_incidents(name, smtp, present)
                elif report.cron and next_run(report, self._outbox.reports[name].since) <= present:
                    self._queue_report(name, smtp, present)
            except Exception:
                # It is still due in the next round, and does not hold up the others.
                log.exception("Could not make the report %s.", name)
                self._unbuilt.add(name)
        self._save()
        for letter in list(self._outbox.letters):
            if letter.retry_at <= present and not (stop and stop.is_set()):
                self._deliver(letter, smtp, present)
                self._save()

    def _queue_report(self, name: str, smtp: Smtp, present: datetime) -> None:
        """It takes the place of an earlier run that is still waiting, and then covers that one's time too."""
        report, progress = self.config.reports[name], self._outbox.reports[name]
        waiting = [letter for letter in self._outbox.letters if letter.report == name]
        unread = [letter.unread_from for letter in waiting if letter.unread_from]
        start = min(unread, default=progress.last_run or present - DAY)
        built = build_report(
            self.folder,
            report.kind,
            start=None if report.kind == "capacity" else start,
            end=present,
            zone=report.zone,
            site=self._site,
        )
        letter = self._letter(name, built, smtp, present)
        letter.unread_from = start
        self._outbox.letters = [*(each for each in self._outbox.letters if each.report != name), letter]
        progress.since = progress.last_run = present

    def _queue_incidents(self, name: str, smtp: Smtp, present: datetime) -> None:
        progress = self._outbox.reports[name]
        with open_scope(self.folder, present, self.config.reports[name].zone, self._site) as everything:
            # An agent's clock may be a little ahead.
            scope = everything.over(Period(present - RECENT, present + RECENT))
            fresh, told = news(scope, progress.told, progress.since)
            letters = [self._letter(name, incident_report(scope, each), smtp, present) for each in fresh]
        self._outbox.letters += letters
        progress.told = told

    def _letter(self, name: str, report: Report, smtp: Smtp, present: datetime) -> Letter:
        recipients = self.config.reports[name].to
        message = compose(report, smtp.sender, recipients).as_bytes().decode("ascii")
        return Letter(
            report=name,
            recipients=recipients,
            addressed=recipients,
            message=message,
            queued_at=present,
            retry_at=present,
        )

    def _deliver(self, letter: Letter, smtp: Smtp, present: datetime) -> None:
        refused = deliver(self.folder, smtp, letter.recipients, letter.message.encode("ascii"))
        if delivered := [each for each in letter.recipients if each not in refused]:
            log.info("Sent %s to %s.", letter.report, ", ".join(delivered))
            self._sent += 1
            letter.unread_from = None
        letter.recipients = list(refused)
        if refused and present - letter.queued_at > _GIVE_UP_AFTER:
            log.error("Giving up on %s. %s", letter.report, failure_text(refused))
            letter.recipients = []
        elif refused:
            log.error("%s will be tried again. %s", letter.report, failure_text(refused))
            letter.retry_at = present + min(MINUTE * 2 ** min(letter.failures, 10), _LONGEST_PAUSE)
            letter.failures += 1

    def _save(self) -> None:
        self._outbox.letters = [letter for letter in self._outbox.letters if letter.recipients]
        failing = self._unbuilt | {letter.report for letter in self._outbox.letters if letter.failures}
        publish(self.folder, "mail", {"mail_failing": len(failing), "mail_sent_total": self._sent})
        if self._outbox != self._saved:
            self._outbox.save(self.folder)
            self._saved = self._outbox.model_copy(deep=True)
