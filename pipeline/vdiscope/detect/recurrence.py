"""Tells trouble that a machine has had before from news."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from vdiscope.detect.alerts import Alert, Rank, order
from vdiscope.periods import DAY, HOUR

# Trouble recurs if it comes back within this time, which spans two runs of a weekly job.
MEMORY = 15 * DAY
_MUCH_LONGER = 3
_LONG = HOUR


def with_recurrence(alerts: Iterable[Alert], settled: Iterable[Alert]) -> Iterator[Alert]:
    """What users suffer from is always news. What nobody could hear of, as in a mute, is not remembered."""
    timeline = [*((each, True) for each in alerts), *((each, False) for each in settled)]
    # Of each subject's earlier alerts, only those that no later one surpasses in every respect.
    memory: dict[tuple[str, str, str], list[Alert]] = defaultdict(list)
    for alert, undecided in sorted(timeline, key=lambda entry: order(entry[0])):
        earlier = [each for each in memory[alert.subject] if alert.time <= each.last_seen_at + MEMORY]
        if undecided:
            alike = [each for each in earlier if each.time < alert.time and _is_as_bad(each, alert)]
            yield _recurring(alert, alike) if alike and alert.is_heard and alert.rank < Rank.FELT else alert
        if alert.is_heard:
            memory[alert.subject] = [*(each for each in earlier if not _surpasses(alert, each)), alert]


def _recurring(alert: Alert, alike: list[Alert]) -> Alert:
    longest = max(each.last_seen_at - each.started_at for each in alike)
    if (time := alert.started_at + max(_MUCH_LONGER * longest, _LONG)) <= alert.last_seen_at:
        return replace(alert, time=max(time, alert.time), lasts_longer=True)
    return replace(alert, earlier_machines=max(each.machines for each in alike))


def _is_as_bad(one: Alert, other: Alert) -> bool:
    return one.rank >= other.rank and one.has_users >= other.has_users


def _surpasses(one: Alert, other: Alert) -> bool:
    longer = one.last_seen_at - one.started_at >= other.last_seen_at - other.started_at
    return _is_as_bad(one, other) and longer and one.machines >= other.machines
