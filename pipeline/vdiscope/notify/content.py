"""Puts a channel's notifications into messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from vdiscope.config.notify import Severity
from vdiscope.notify.messages import as_mail, lines_of, zone_of
from vdiscope.notify.outbox import Event, Mail
from vdiscope.notify.threads import Thread
from vdiscope.reports.clock import Clock
from vdiscope.reports.document import Report
from vdiscope.reports.mail import title_line
from vdiscope.reports.notification import Trouble, recovery_report, reminder_report, trouble_report
from vdiscope.reports.scope import Scope


@dataclass(frozen=True)
class Item:
    key: str
    reason: str
    severity: Severity
    summary: str
    time: datetime
    # None for a trouble that late data took back.
    thread: Thread | None


def contents(scope: Scope, name: str, items: Sequence[Item]) -> Iterator[Mail | Event]:
    """People get one message for what is due together. Programs get one for each trouble, with its key."""
    config = scope.site.config
    kind, scope = config.all_channels[name].kind, replace(scope, clock=Clock(zone_of(config, name)))
    groups: dict[tuple[str, str], list[Item]] = {}
    for item in items:
        purpose = item.reason if item.reason in ("resolved", "reminder") else "trouble"
        groups.setdefault((purpose, item.key if kind in ("pagerduty", "webhook") else ""), []).append(item)
    for group in groups.values():
        report = _report(scope, group)
        yield as_mail(config, name, report) if kind == "mail" else _event(group, report)


def _report(scope: Scope, items: list[Item]) -> Report:
    troubles = [_trouble(item) for item in items]
    if items[0].reason == "reminder":
        return reminder_report(scope, troubles, items[0].time)
    return (recovery_report if items[0].reason == "resolved" else trouble_report)(scope, troubles)


def _trouble(item: Item) -> Trouble:
    trouble = Trouble(item.reason, item.severity, item.summary)
    if thread := item.thread:
        return replace(
            trouble,
            thread_id=thread.thread_id,
            incident_id=thread.incident_id,
            rules=frozenset(thread.rules),
            period=thread.period,
            lasts=thread.lasts,
            cleared=thread.cleared,
        )
    return trouble


def _event(items: list[Item], report: Report) -> Event:
    first, threads = items[0], [item.thread for item in items if item.thread]
    hosts = {host for thread in threads for host in thread.hosts}
    pools = sorted({pool for thread in threads for pool in thread.pools})
    return Event(
        key=first.key,
        time=first.time,
        reason=first.reason,
        severity=first.severity,
        title=title_line(report),
        lines=lines_of(report),
        source=min(hosts if len(hosts) == 1 else pools, default="vdiscope")[:255],
        incident_ids=sorted({thread.incident_id for thread in threads}),
        pools=pools,
    )
