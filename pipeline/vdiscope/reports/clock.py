"""Times as the reader's clock shows them."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, tzinfo

from vdiscope.display import counted
from vdiscope.periods import DAY, HOUR, MINUTE, Period, floor

_SECOND = timedelta(seconds=1)
ROUND_STEPS = [
    *(_SECOND * count for count in (1, 2, 5, 10, 15, 30)),
    *(MINUTE * count for count in (1, 2, 5, 10, 15, 30)),
    *(HOUR * count for count in (1, 2, 3, 6, 12)),
    *(DAY * count for count in (1, 2, 7, 14)),
]


def step_for(period: Period, most: int, shortest: timedelta = MINUTE) -> timedelta:
    """The shortest round step that cuts the period into no more than about `most`."""
    least = max((period.end - period.start) / most, shortest)
    return next((step for step in ROUND_STEPS if step >= least), DAY * (least.days + 1))


def step_text(step: timedelta) -> str:
    """As it follows "in each"."""
    names = {_SECOND: "second", MINUTE: "minute", HOUR: "hour", DAY: "day"}
    return names.get(step) or (f"{step.seconds} s" if step < MINUTE else duration_text(step))


def day_text(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def duration_text(length: timedelta) -> str:
    minutes = round(length / MINUTE)
    if length >= 2 * DAY:
        return counted(length / DAY, "day")
    if minutes < 60:
        return f"{minutes} min" if minutes else "under a minute"
    return f"{minutes // 60} h" + (f" {minutes % 60} min" if minutes % 60 else "")


@dataclass(frozen=True)
class Clock:
    zone: tzinfo = UTC

    def text(self, time: datetime, *, year: bool = False, seconds: bool = False) -> str:
        local = time.astimezone(self.zone)
        return f"{local:%a} {local.day} {local:%b}{f' {local.year}' * year}, {local:%H:%M{':%S' * seconds}}"

    def stamp_text(self, seconds: float) -> str:
        return self.text(datetime.fromtimestamp(seconds, UTC), seconds=seconds % 60 >= 1)

    def span_text(self, start: datetime, end: datetime, *, year: bool = False) -> str:
        first, last = start.astimezone(self.zone), end.astimezone(self.zone)
        until = f"{last:%H:%M}" if first.date() == last.date() else self.text(end, year=year)
        return f"{self.text(start, year=year)} to {until}"

    def ticks(self, period: Period, most: int = 5) -> dict[int, str]:
        """Labels for round local times, by their Unix time."""
        step = step_for(period, most, _SECOND)
        # Stepping by the wall clock keeps midnight at midnight when the clocks change.
        wall = period.start.astimezone(self.zone).replace(tzinfo=UTC)
        local = floor(wall, step).replace(tzinfo=self.zone)
        labels = {}
        while local <= period.end:
            if local >= period.start:
                shown = local.astimezone(UTC).astimezone(self.zone)
                day = f"{shown.day} {shown:%b}"
                time = f"{shown:%H:%M:%S}" if step < MINUTE else f"{shown:%H:%M}"
                labels[int(local.timestamp())] = time if shown.hour or shown.minute or shown.second else day
            local += step
        return labels
