"""The policy: which alerts call for a message. It is a pure function, so it also says what history would have sent.

A thread is one trouble from its first message to its recovery. An alert joins an open thread of its incident if that
already stands for it, and otherwise starts its own. A thread of nothing but recurring trouble sends nothing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Literal

from vdiscope.detect.alerts import Alert, Rank, order
from vdiscope.detect.recurrence import with_recurrence
from vdiscope.display import counted
from vdiscope.periods import DAY, MINUTE, Period, floor
from vdiscope.store.mutes import Mute

Reason = Literal["new", "worse", "wider", "reminder", "resolved"]
WEEK = 7 * DAY
_TOGETHER = timedelta(minutes=15)
_MUCH_WIDER = 3
# So many machines make trouble a pool's, and no longer one person's.
_SEVERAL = 3
_REMINDER_HOUR = 9


@dataclass(frozen=True)
class Notification:
    time: datetime
    reason: Reason
    thread_id: str
    # The alert that it is chiefly about.
    lead: Alert
    machines: int

    @property
    def summary(self) -> str:
        lead = self.lead
        if lead.host is None:
            return f"{lead.title} in {lead.pool}"
        others = f" and {counted(self.machines - 1, 'more machine')}" if self.machines > 1 else ""
        return f"{lead.title} on {lead.host}{f' ({lead.instance})' if lead.instance else ''}{others}"


@dataclass
class _Thread:
    lead: Alert
    reason: Reason
    recurring: bool
    # The most machines that it is known to reach, from its last message or from earlier times.
    known_width: int = 1
    alerts: list[Alert] = field(default_factory=list)
    kinds: dict[str, int] = field(default_factory=dict)
    # Its machines. None stands for a pool.
    places: set[str | None] = field(default_factory=set)
    # The places whose trouble had begun by the last message, which therefore stands for them.
    begun: set[str | None] = field(default_factory=set)
    wider: list[tuple[datetime, int]] = field(default_factory=list)
    over_at: datetime | None = None

    def stands_for(self, alert: Alert) -> bool:
        lead = self.lead
        if self.recurring and not (alert.earlier_machines or self.wider):
            return False
        if alert.rank <= self.kinds.get(alert.kind, -1):
            return True
        together = lead.started_at - _TOGETHER <= alert.started_at <= lead.time
        if alert.rank == Rank.OUTAGE:
            return lead.rank == Rank.OUTAGE and floor(alert.time, MINUTE) == floor(lead.time, MINUTE)
        return together and (lead.rank > Rank.WARNING or alert.rank == Rank.WARNING)

    def add(self, alert: Alert) -> None:
        """A warning that joins a critical thread neither widens nor prolongs it."""
        if alert.severity == self.lead.severity:
            lasts = alert.over_at is None or (self.alerts and self.over_at is None)
            self.over_at = None if lasts else max(filter(None, (self.over_at, alert.over_at)))
            self.places.add(alert.host)
            if alert.started_at <= (self.wider[-1][0] if self.wider else self.lead.time):
                self.begun.add(alert.host)
            if self.recurring:
                self.known_width = max(self.known_width, alert.earlier_machines)
            if _width(self.places) >= _MUCH_WIDER * max(self.known_width, _width(self.begun)):
                self.wider.append((alert.time, _width(self.places)))
                self.begun = set(self.places)
        self.alerts.append(alert)
        self.kinds[alert.kind] = max(alert.rank, self.kinds.get(alert.kind, -1))


def decide(
    alerts: Iterable[Alert], settled: Iterable[Alert], mutes: Sequence[Mute], *, warnings: bool
) -> tuple[list[Alert], list[Notification]]:
    """The alerts with their state and thread, and their notifications apart from reminders.

    `settled` are earlier results, of other incidents. `warnings` says whether anyone is told of those.
    """
    incidents: dict[str, list[Alert]] = defaultdict(list)
    for alert in alerts:
        incidents[alert.incident_id].append(alert)
    ready = [_unmuted(each, mutes) for members in incidents.values() for each in _in_context(members)]
    ready = [_unmuted(each, mutes) for each in with_recurrence(ready, settled)]
    decided = [each for each in ready if not each.is_heard]
    notifications: list[Notification] = []
    for thread in _threads((each for each in ready if each.is_heard), warnings):
        name = "|".join([*thread.lead.subject, thread.lead.severity, thread.lead.started_at.isoformat()])
        thread_id = hashlib.sha256(name.encode()).hexdigest()[:12]
        told = list(_messages(thread, thread_id))
        notifications += told
        decided += [
            replace(each, state="notified" if told else "recurring", thread_id=thread_id)
            for each in thread.alerts
        ]
    return decided, notifications


def reminders(
    alerts: Sequence[Alert], period: Period, mutes: Sequence[Mute], zone: tzinfo
) -> Iterator[Notification]:
    """Each Monday morning, of what recurred in the past week and of what has stood for over a day."""
    by_monday: dict[datetime, dict[tuple[str, str, str, str], Alert]] = defaultdict(dict)
    for alert in sorted((each for each in alerts if each.thread_id), key=order):
        recurring = alert.state == "recurring"
        time = _next_monday(max(alert.time if recurring else alert.time + DAY, period.start - WEEK), zone)
        while time < period.end and (alert.is_open(time) or (recurring and alert.time > time - WEEK)):
            by_monday[time][*alert.subject, alert.severity] = alert
            time = _next_monday(time + DAY, zone)
    for time, due in by_monday.items():
        for alert in due.values():
            if time >= period.start and _end_of_mute(alert, time, mutes) is None:
                yield Notification(time, "reminder", alert.thread_id or "", alert, 1)


def _in_context(incident: list[Alert]) -> list[Alert]:
    """One incident's alerts, as the others in it make them more urgent or less."""
    alerts = sorted([*incident, *_felt_while_critical(incident)], key=order)
    hosts: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    people: dict[str, set[str]] = defaultdict(set)
    several_from: dict[str, datetime] = {}
    for alert in alerts:
        hosts[alert.rule, alert.severity].add(alert.host)
        if alert.person:
            people[alert.severity].add(alert.person)
            if len(people[alert.severity]) >= _SEVERAL:
                several_from.setdefault(alert.severity, alert.time)
    shared = next((each.time for each in alerts if not each.person), None)
    result = []
    for alert in alerts:
        alert = replace(alert, machines=_width(hosts[alert.rule, alert.severity]))
        if alert.person:
            # One person may also be suffering from what others share.
            time = min(
                filter(None, (several_from.get(alert.severity), shared if alert.felt else None)), default=None
            )
            if time and alert.is_open(time):
                alert = replace(alert, time=max(alert.time, time))
            else:
                alert = replace(alert, state="one_person")
        result.append(alert)
    return result


def _felt_while_critical(incident: list[Alert]) -> Iterator[Alert]:
    """A mere warning that users feel shows that the critical trouble beside it hurts them.

    Only trouble of the same machine, of its hypervisor or of its pool counts.
    """
    felt = [each for each in incident if each.felt and each.rank == Rank.WARNING]
    causes: dict[str | None, list[Alert]] = defaultdict(list)
    for alert in incident:
        if Rank.WARNING < alert.rank < Rank.FELT:
            causes[alert.host].append(alert)
            causes[None].append(alert)
    for alert in felt:
        near = [*causes[alert.host], *(causes[alert.parent_host] if alert.parent_host else ())]
        latest = None
        for cause in sorted(near, key=order):
            if (
                cause.is_open(alert.time)
                and alert.is_open(cause.time)
                and not (latest and latest.is_open(cause.time))
            ):
                latest = replace(
                    alert,
                    rank=Rank.FELT,
                    started_at=max(alert.started_at, cause.started_at),
                    time=max(alert.time, cause.time),
                    last_seen_at=max(min(alert.last_seen_at, cause.last_seen_at), alert.time, cause.time),
                    over_at=min(filter(None, (alert.over_at, cause.over_at)), default=None),
                    cleared=alert.cleared or cause.cleared,
                )
                yield latest


def _unmuted(alert: Alert, mutes: Sequence[Mute]) -> Alert:
    """What outlasts a mute is notified when that ends."""
    time = alert.time
    while alert.is_heard and (end := _end_of_mute(alert, time, mutes)):
        if end >= alert.last_seen_at:
            return replace(alert, state="muted")
        time = end
    return replace(alert, time=time) if time > alert.time else alert


def _end_of_mute(alert: Alert, time: datetime, mutes: Sequence[Mute]) -> datetime | None:
    ends = ((mute, mute.holds_until(time)) for mute in mutes)
    hosts = (alert.host, alert.parent_host)
    return max((end for mute, end in ends if end and mute.covers(hosts, alert.pool)), default=None)


def _threads(alerts: Iterable[Alert], warnings: bool) -> list[_Thread]:
    threads: list[_Thread] = []
    open_by_incident: dict[str, list[_Thread]] = defaultdict(list)
    for alert in sorted(alerts, key=order):
        known = open_by_incident[alert.incident_id]
        known[:] = [each for each in known if each.over_at is None or alert.time < each.over_at]
        thread = next((each for each in reversed(known) if each.stands_for(alert)), None)
        if thread is None:
            milder = [
                each
                for each in known
                if each.lead.rank < alert.rank and (warnings or each.lead.rank > Rank.WARNING)
            ]
            worse = alert.lasts_longer or any(alert.kind in ("slowness", *each.kinds) for each in milder)
            thread = _Thread(alert, "worse" if worse else "new", alert.earlier_machines > 0)
            threads.append(thread)
            known.append(thread)
        thread.add(alert)
    return threads


def _messages(thread: _Thread, thread_id: str) -> Iterator[Notification]:
    lead = thread.lead
    if not thread.recurring:
        first = floor(lead.time, MINUTE) + MINUTE
        at_once = {
            each.host for each in thread.alerts if each.time < first and each.severity == lead.severity
        }
        yield Notification(lead.time, thread.reason, thread_id, lead, len(at_once - {None}) or 1)
    for time, machines in thread.wider:
        yield Notification(time, "wider", thread_id, lead, machines)
    if thread.over_at and (thread.wider or not thread.recurring):
        yield Notification(thread.over_at, "resolved", thread_id, lead, len(thread.places - {None}) or 1)


def _width(hosts: set[str | None]) -> int:
    return max(len(hosts) - 1, _SEVERAL) if None in hosts else len(hosts)


def _next_monday(time: datetime, zone: tzinfo) -> datetime:
    local = time.astimezone(zone)
    monday = local.replace(hour=_REMINDER_HOUR, minute=0, second=0, microsecond=0) - local.weekday() * DAY
    return (monday if monday >= local else monday + WEEK).astimezone(UTC)
