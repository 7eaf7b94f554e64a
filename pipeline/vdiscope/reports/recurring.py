"""Trouble that keeps coming back on a machine, as one line each, with its pattern."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from statistics import median

from vdiscope.detect.recurrence import MEMORY
from vdiscope.display import counted
from vdiscope.periods import DAY, HOUR, MINUTE, Period, union
from vdiscope.reports.clock import Clock, duration_text
from vdiscope.reports.document import Table
from vdiscope.reports.scope import Scope

# A time or a day is part of the pattern if this share of the starts keeps to it.
_MOSTLY = 0.7
_NEAR = 45 * MINUTE


def recurring_incidents(scope: Scope) -> dict[str, list[str]]:
    """The incidents of the period that are nothing but recurring trouble at their severity, each with its threads."""
    found = scope.ask(
        """SELECT incident_id, list(DISTINCT thread_id) AS threads
           FROM (FROM alerts WHERE list_contains($ids::VARCHAR[], incident_id)
                 QUALIFY severity = min(severity) OVER (PARTITION BY incident_id))
           GROUP BY incident_id HAVING bool_and(state = 'recurring')""",
        ids=[each["incident_id"] for each in scope.incidents],
    )
    return {each["incident_id"]: each["threads"] for each in found}


def recurring_table(scope: Scope, threads: Sequence[str]) -> Table:
    """A row for each place and resource that recurs or lasts in these threads, from its times in the last weeks."""
    found = scope.ask(
        """WITH placed AS (
               SELECT *, coalesce(host, pool) || coalesce(' (' || instance || ')', '') AS place,
                   coalesce(over_at > $end, true) AS lasts
               FROM stored.alerts WHERE started_at < $end AND (last_seen_at > $since OR over_at IS NULL)
           ), in_threads AS (
               FROM placed WHERE list_contains($threads::VARCHAR[], thread_id)
               QUALIFY severity = min(severity) OVER (PARTITION BY thread_id)
           ), chosen AS (
               SELECT rule, place, severity FROM in_threads WHERE state = 'recurring' OR lasts
               QUALIFY row_number() OVER (PARTITION BY place, resource ORDER BY rank DESC, time, rule) = 1
           )
           SELECT max(title) AS title, place, severity, bool_or(lasts) AS lasts,
               list(started_at) AS starts, list(least(last_seen_at, $end)) AS ends
           FROM placed JOIN chosen USING (rule, place, severity)
           GROUP BY rule, place, severity ORDER BY severity, lasts DESC, count(*) DESC, place, title""",
        threads=list(threads),
        since=min(scope.period.start, scope.period.end - MEMORY),
    )
    rows = []
    for each in found:
        times = union(map(Period, each["starts"], each["ends"]))
        latest = "Going on" if each["lasts"] else scope.clock.text(times[-1].start)
        rows.append(each | {"pattern": pattern(times, scope.clock), "latest": latest})
    headings = {
        "title": "Trouble",
        "place": "Where",
        "severity": "Severity",
        "pattern": "Pattern",
        "latest": "Latest",
    }
    return Table("", headings, rows, file="recurring")


def pattern(times: Sequence[Period], clock: Clock) -> str:
    """Such as "14 times in 14 days, mostly at about 02:00, for about 40 min"."""
    length = duration_text(median((each.end - each.start) / MINUTE for each in times) * MINUTE)
    if len(times) == 1:
        return f"Since {clock.text(times[0].start)} ({length})"
    starts = [each.start.astimezone(clock.zone) for each in times]
    words = [f"{len(times)} times in {counted((starts[-1].date() - starts[0].date()).days + 1, 'day')}"]
    day, count = Counter(f"{start:%A}" for start in starts).most_common(1)[0]
    weekly = (
        count >= _MOSTLY * len(starts) and len({start.date() for start in starts if f"{start:%A}" == day}) > 1
    )
    when = [f"on {day}s"] * weekly + _time_of_day(starts)
    words += [f"mostly {' '.join(when)}"] * bool(when)
    return ", ".join([*words, f"for about {length}"])


def _time_of_day(starts: Sequence[datetime]) -> list[str]:
    def apart(one: timedelta, other: timedelta) -> timedelta:
        return min((one - other) % DAY, (other - one) % DAY)

    times = Counter(start.hour * HOUR + start.minute // 5 * 5 * MINUTE for start in starts)
    middle = min(
        sorted(times), key=lambda one: sum(apart(one, other) / MINUTE * times[other] for other in times)
    )
    near = sum(count for other, count in times.items() if apart(middle, other) <= _NEAR)
    if near < _MOSTLY * len(starts) or starts[-1] - starts[0] < DAY - HOUR:
        return []
    return [f"at about {middle // HOUR:02}:{middle % HOUR // MINUTE:02}"]
