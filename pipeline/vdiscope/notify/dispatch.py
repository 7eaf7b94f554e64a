"""Queues the policy's notifications for each channel whose routes take them.

The policy's rows can change with late data: an id changes, troubles merge or split, a backlog takes a silence back.
So each channel has a log of what it was told, and a trouble counts as told if it overlaps an entry about its subject.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import Route
from vdiscope.definitions.site import Site
from vdiscope.notify.content import Item, contents
from vdiscope.notify.messages import queued
from vdiscope.notify.outbox import ChannelLog, Outbox, Told
from vdiscope.notify.threads import Thread, is_live, read_threads
from vdiscope.periods import DAY, HOUR, MINUTE, Period, union
from vdiscope.reports.scope import open_scope

# What ended longer ago than this, as in an agent's backlog, is left to the health report.
_RECENT = HOUR
# A trouble may be missing for a moment while the jobs write it anew.
_GONE_AFTER = 2 * MINUTE
# A reminder waits so long for a route's hours. An entry is kept so long after its trouble.
_REMEMBERED = 6 * DAY


def queue_notifications(outbox: Outbox, folder: DataFolder, site: Site, present: datetime) -> None:
    """A channel's log and its messages change together or not at all."""
    logs = outbox.channels.values()
    since = min(
        [present - _RECENT, *(each.last_seen_at for log in logs for each in log.told if each.is_open)]
    )
    reminded = max(min(log.reminded_until or log.since for log in logs), present - _REMEMBERED)
    with open_scope(folder, present, site.config.zone, site) as scope:
        threads = read_threads(scope, since, reminded)
        live: dict[str, bool] = {}

        def came_live(thread: Thread) -> bool:
            if thread.thread_id not in live:
                live[thread.thread_id] = is_live(scope, thread)
            return live[thread.thread_id]

        for name, log in outbox.channels.items():
            channel = _Channel(name, log.model_copy(deep=True), site, present, came_live)
            items = [*channel.troubles(threads), *channel.recoveries(threads), *channel.reminders(threads)]
            outbox.queue += [queued(name, each, present) for each in contents(scope, name, items)]
            outbox.channels[name] = channel.log


@dataclass
class _Channel:
    name: str
    log: ChannelLog
    site: Site
    present: datetime
    came_live: Callable[[Thread], bool]

    @cached_property
    def _pages(self) -> bool:
        return self.site.config.all_channels[self.name].kind == "pagerduty"

    def troubles(self, threads: Sequence[Thread]) -> Iterator[Item]:
        index = _by_subject(self.log.told)
        for thread in threads:
            row, entries = thread.latest("new", "worse", "wider"), _entries_about(thread, index)
            entry = next((each for each in entries if each.rank >= thread.lead_rank), None)
            if entry and thread.lasts and not entry.is_open:
                # It seemed over and is not. That is news only to those who were told that it was.
                entry.is_open = not entry.wants_recovery
                entry = entry if entry.is_open else None
            if entry:
                _merge(entry, thread)
            is_news = entry is None or (
                entry.is_open and row and row.reason == "wider" and row.machines > entry.machines
            )
            if not (row and is_news and row.time >= self.log.since):
                continue
            # What outlasts a route's closed hours is sent when they begin.
            routes = self._routes(thread, self.present)
            in_time = (thread.lasts and thread.is_fresh) or (
                thread.period.end > self.present - _RECENT and self._routes(thread, row.time)
            )
            if not (routes and in_time and self.came_live(thread)):
                continue
            if entry is None:
                entry = Told(
                    key=thread.thread_id, rank=thread.rank, severity=thread.severity, summary=row.summary
                )
                # A message about what is already over says so, and needs no second one. A page must be closed.
                entry.is_open = thread.lasts or self._pages
                entry.wants_recovery = any(route.recoveries for route in routes)
                self.log.told.append(entry)
                _merge(entry, thread)
            entry.machines, entry.summary = max(row.machines, len(thread.hosts)), row.summary
            yield Item(entry.key, row.reason, thread.severity, row.summary, row.time, thread)

    def recoveries(self, threads: Sequence[Thread]) -> Iterator[Item]:
        index, about = _by_subject(self.log.told), defaultdict(list)
        for thread in threads:
            for entry in _entries_about(thread, index):
                about[id(entry)].append(thread)
        for entry in (each for each in self.log.told if each.is_open):
            own = about[id(entry)]
            entry.missing_since = None if own else entry.missing_since or self.present
            gone = entry.missing_since is not None and self.present - entry.missing_since >= _GONE_AFTER
            if gone or (own and not any(thread.lasts for thread in own)):
                entry.is_open = False
                if entry.wants_recovery:
                    latest = max(own, key=lambda each: each.period.end, default=None)
                    yield Item(entry.key, "resolved", entry.severity, entry.summary, self.present, latest)
        self.log.told = [
            each for each in self.log.told if each.is_open or each.last_seen_at > self.present - _REMEMBERED
        ]

    def reminders(self, threads: Sequence[Thread]) -> Iterator[Item]:
        """Nobody is paged for one. It is sent when the first of the channel's routes is open."""
        after = max(self.log.reminded_until or self.log.since, self.present - _REMEMBERED)
        due = [(row, thread) for thread in threads if (row := thread.latest("reminder")) and row.time > after]
        local = self.present.astimezone(self.site.config.zone)
        if due and (
            self._pages or any(route.is_open(local) for route in self.site.config.routes_to(self.name))
        ):
            self.log.reminded_until = max(row.time for row, _ in due)
            for row, thread in due:
                if not self._pages and self._routes(thread, None) and self.came_live(thread):
                    key = f"reminder {row.time:%F}"
                    yield Item(key, "reminder", thread.severity, row.summary, row.time, thread)

    def _routes(self, thread: Thread, time: datetime | None) -> list[Route]:
        config = self.site.config
        return [
            route
            for route in config.routes_to(self.name)
            if route.takes(thread.severity, sorted(thread.pools))
            and (time is None or route.is_open(time.astimezone(config.zone)))
        ]


def _by_subject(told: list[Told]) -> dict[str, list[Told]]:
    index = defaultdict(list)
    for entry in told:
        for subject in entry.spans:
            index[subject].append(entry)
    return index


def _entries_about(thread: Thread, index: dict[str, list[Told]]) -> list[Told]:
    """The open ones come first."""
    found = {
        id(entry): entry
        for subject, spans in thread.spans.items()
        for entry in index.get(subject, [])
        if entry.severity == thread.severity
        and any(span.overlaps(Period(*told)) for span in spans for told in entry.spans[subject])
    }
    return sorted(found.values(), key=lambda each: not each.is_open)


def _merge(entry: Told, thread: Thread) -> None:
    for subject, spans in thread.spans.items():
        known = [Period(*each) for each in entry.spans.get(subject, [])]
        entry.spans[subject] = [(each.start, each.end) for each in union([*known, *spans])]
