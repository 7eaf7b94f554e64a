"""Queues what the server has to say of itself."""

import platform
from datetime import datetime

from vdiscope.config.settings import Config
from vdiscope.notify.delivery import addresses_of
from vdiscope.notify.messages import as_mail, lines_of, queued, zone_of
from vdiscope.notify.outbox import Event, Notice, Outbox
from vdiscope.reports.clock import Clock
from vdiscope.reports.document import Report, Verdict
from vdiscope.reports.mail import title_line


def queue_notice(outbox: Outbox, config: Config, notice: Notice, present: datetime) -> None:
    outbox.queue = [each for each in outbox.queue if each.notice_key != notice.key]
    for name in _told_of(notice, config, present):
        clock = Clock(zone_of(config, name))
        report = Report(
            f"vdiscope on {platform.node()}",
            f"{clock.text(notice.time, year=True)} ({clock.zone})",
            Verdict(notice.severity, notice.subject, notice.text),
            [],
            clock=clock,
        )
        event = Event(
            key=f"notice {notice.key}"[:255],
            time=notice.time,
            reason="notice",
            severity=notice.severity,
            title=title_line(report),
            lines=lines_of(report),
            source=platform.node(),
        )
        message = queued(
            name, as_mail(config, name, report) if addresses_of(config, name) else event, present
        )
        message.notice_key = notice.key
        outbox.queue.append(message)


def _told_of(notice: Notice, config: Config, present: datetime) -> list[str]:
    """The channels that are on duty for the whole estate. Failing those, whoever can be reached at all."""
    channels = [
        name
        for name, channel in config.all_channels.items()
        if channel.kind != "pagerduty" or notice.severity == "critical"
    ]
    on_duty = [
        name
        for name in channels
        for route in config.routes_to(name)
        if not route.pools and route.is_open(present.astimezone(config.zone))
    ]
    reports = {tuple(report.to): name for name, report in config.reports.items()}
    return list(dict.fromkeys(on_duty or channels or reports.values()))
