"""Queues a message for each channel that has yet to hear of a critical incident."""

from datetime import datetime

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.notify.alerting import RECENT, news
from vdiscope.notify.delivery import addresses_of
from vdiscope.notify.messages import as_mail, lines_of, queued, zone_of
from vdiscope.notify.outbox import Event, Outbox
from vdiscope.periods import Period
from vdiscope.reports.health import incident_report
from vdiscope.reports.mail import title_line
from vdiscope.reports.scope import open_scope


def queue_notifications(outbox: Outbox, folder: DataFolder, site: Site, present: datetime) -> None:
    config = site.config
    for name, channel in outbox.channels.items():
        with open_scope(folder, present, zone_of(config, name), site) as everything:
            # An agent's clock may be a little ahead.
            scope = everything.over(Period(present - RECENT, present + RECENT))
            fresh, told = news(scope, channel.told, channel.since)
            reports = {each["incident_id"]: incident_report(scope, each) for each in fresh}
        for key, report in reports.items():
            title, lines = title_line(report), lines_of(report)
            event = Event(key=key, time=present, reason="new", severity="critical", title=title, lines=lines)
            content = as_mail(config, name, report) if addresses_of(config, name) else event
            outbox.queue.append(queued(name, content, present))
        channel.told = told
