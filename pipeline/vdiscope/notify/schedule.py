"""Queues reports as they fall due. A run that was missed is sent once, late."""

from datetime import UTC, datetime, tzinfo

from cronsim import CronSim

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.definitions.site import Site
from vdiscope.notify.messages import as_mail, queued, zone_of
from vdiscope.notify.outbox import Mail, Outbox, Progress
from vdiscope.periods import DAY
from vdiscope.reports.kinds import build_report


def next_run(cron: str, zone: tzinfo, after: datetime) -> datetime:
    """A time that the clocks skip runs just after the change, and one that they repeat runs once."""
    runs = (time.astimezone(UTC) for time in CronSim(cron, after.astimezone(zone)))
    # In the repeated hour, a later time on the wall can be an earlier instant.
    return next(time for time in runs if time > after)


def enrol_reports(outbox: Outbox, config: Config, present: datetime) -> None:
    """A report that is new, or has a new schedule, owes nothing from before. One that is gone owes nothing."""
    known, outbox.reports = outbox.reports, {}
    for name, report in config.reports.items():
        if report.cron:
            schedule = f"{report.cron} {zone_of(config, name)}"
            progress = known.get(name) or Progress(schedule=schedule, since=present)
            if progress.schedule != schedule:
                progress = Progress(schedule=schedule, since=present, last_run=progress.last_run)
            outbox.reports[name] = progress


def queue_if_due(outbox: Outbox, folder: DataFolder, site: Site, name: str, present: datetime) -> bool:
    """It takes the place of an earlier run that is still waiting, and then covers that one's time too."""
    report, progress, zone = site.config.reports[name], outbox.reports[name], zone_of(site.config, name)
    if not report.cron or next_run(report.cron, zone, progress.since) > present:
        return False
    waiting = [each for each in outbox.queue if each.to == name and not each.notice_key]
    unread = [each.content.unread_from for each in waiting if isinstance(each.content, Mail)]
    start = min(filter(None, unread), default=progress.last_run or present - DAY)
    built = build_report(
        folder,
        report.kind,
        start=None if report.kind == "capacity" else start,
        end=present,
        zone=zone,
        site=site,
    )
    mail = as_mail(site.config, name, built)
    mail.unread_from = start
    outbox.queue = [*(each for each in outbox.queue if each not in waiting), queued(name, mail, present)]
    progress.since = progress.last_run = present
    return True
