"""Queues what the server has to say of itself."""

import platform
from datetime import datetime

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.errors import VdiscopeError
from vdiscope.notify import smtp, webhooks
from vdiscope.notify.delivery import addresses_of
from vdiscope.notify.messages import as_mail, lines_of, queued, zone_of
from vdiscope.notify.outbox import Event, Mail, Notice, Outbox
from vdiscope.periods import now
from vdiscope.reports.clock import Clock
from vdiscope.reports.document import Report, Verdict, one_line
from vdiscope.reports.mail import title_line


def queue_notice(outbox: Outbox, config: Config, notice: Notice, present: datetime) -> None:
    outbox.queue = [each for each in outbox.queue if each.notice_key != notice.key]
    for name in _told_of(notice, config, present):
        message = queued(name, _content(config, name, notice), present)
        message.notice_key = notice.key
        outbox.queue.append(message)


def send_test(folder: DataFolder, config: Config, name: str) -> None:
    """At once and past the outbox, so that a failure is shown to whoever asked."""
    if name not in config.all_channels:
        known = f" It has: {', '.join(config.all_channels)}." if config.all_channels else ""
        raise VdiscopeError(f"{folder.config_file} has no [channels.{name}].{known}")
    notice = Notice(key="test", time=now(), subject="A test", text="Nothing is wrong.", severity="warning")
    content = _content(config, name, notice)
    if isinstance(content, Event):
        if refusal := webhooks.post(folder, name, config.channels[name], content):
            raise VdiscopeError(refusal.reason)
    elif config.smtp and (
        refused := smtp.deliver(folder, config.smtp, content.recipients, content.text.encode())
    ):
        raise VdiscopeError(one_line(smtp.failure_text(refused), 1000))


def _content(config: Config, name: str, notice: Notice) -> Mail | Event:
    clock, server = Clock(zone_of(config, name)), platform.node() or "its server"
    report = Report(
        f"vdiscope on {server}",
        f"{clock.text(notice.time, year=True)} ({clock.zone})",
        Verdict(notice.severity, notice.subject, notice.text),
        [],
        clock=clock,
    )
    if addresses_of(config, name):
        return as_mail(config, name, report)
    return Event(
        key=f"notice {notice.key}"[:255],
        time=notice.time,
        reason="notice",
        severity=notice.severity,
        title=title_line(report),
        lines=lines_of(report),
        source=server,
    )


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
