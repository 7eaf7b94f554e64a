"""Which stretch of time the data is about. A wrong clock or a few scattered rows must not stretch a report."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from vdiscope.periods import DAY, HOUR, MINUTE, Period

# A clock that was never set starts in 1970 or 1980.
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
_ALONE = 3 * HOUR
_ANOTHER_ERA = 365 * DAY
_LONGEST_CAPTURE = 31 * DAY


@dataclass(frozen=True)
class Stretch:
    period: Period
    rows: int


def main_period(stretches: Sequence[Stretch], captures: Sequence[Period]) -> Period | None:
    """From the first to the last of `stretches`, which are in order, without the strays at either end.

    A stray is dated before 2000, or is a single minute with nothing else within 3 hours, or lies over a year
    from the bulk of the data. What one of `captures` holds is no stray, and neither is all there is.
    """
    if not stretches:
        return None
    runs = _joined(stretches, _ALONE)
    runs = [run for run in runs if run.period.start >= _EARLIEST] or runs
    captured = [run for run in runs if any(run.period.overlaps(each) for each in captures)]
    lasting = [run for run in runs if run.period.end - run.period.start > MINUTE] or captured or runs
    bulk = max(_joined(lasting, _ANOTHER_ERA), key=lambda era: (era.rows, era.period))
    return hull([each.period for each in (bulk, *captured)])


def is_capture(file: Period) -> bool:
    """Whether a file's times are close enough together for none of them to be stray."""
    return file.start >= _EARLIEST and file.end - file.start <= _LONGEST_CAPTURE


def hull(periods: Sequence[Period]) -> Period | None:
    return Period(min(each.start for each in periods), max(each.end for each in periods)) if periods else None


def _joined(stretches: Sequence[Stretch], gap: timedelta) -> list[Stretch]:
    joined: list[Stretch] = []
    for each in stretches:
        if joined and each.period.start - joined[-1].period.end <= gap:
            joined[-1] = Stretch(
                Period(joined[-1].period.start, each.period.end), joined[-1].rows + each.rows
            )
        else:
            joined.append(each)
    return joined
