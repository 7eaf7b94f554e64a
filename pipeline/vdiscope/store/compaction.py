"""Merges files of `samples`, so that few are read and none overlap.

While an hour still gets data, only files of like size are merged, so a value is rewritten a few times at
most. Once it is quiet the hour becomes one file, and later the day does.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime, timedelta

from vdiscope._collector import merge
from vdiscope.config import durable
from vdiscope.periods import DAY, HOUR
from vdiscope.store.samples import LIVE, Samples, origin_of, overlapping, table_file
from vdiscope.store.table import TableFile

FAN_IN = 12
MAX_INPUTS = 64
MAX_ROWS_IN_A_DAY_FILE = 100_000_000
HOUR_IS_QUIET_AFTER = timedelta(minutes=3)
DAY_IS_QUIET_AFTER = timedelta(minutes=30)


def compact(samples: Samples, now: datetime, *, settle: bool) -> Iterator[tuple[list[TableFile], TableFile]]:
    """Yields each committed merge. With `settle`, no more data is expected and nothing waits for quiet."""
    while groups := list(plan(samples.files(), now, settle=settle)):
        for group in groups:
            inputs = group[:MAX_INPUTS]
            origin = origin_of(inputs[0])
            target = durable.make_folder(samples.root / origin)
            merged = table_file(origin, merge(sorted(samples.fetch(inputs)), target))
            samples.commit([merged], inputs, data_change=False)
            yield inputs, merged


def plan(files: Iterable[TableFile], now: datetime, *, settle: bool) -> Iterator[list[TableFile]]:
    """Groups of two or more files to merge. No file is in two."""

    def quiet(group: list[TableFile], wait: timedelta) -> bool:
        return settle or now - max(file.written_at for file in group) >= wait

    # A file of several days stays apart, or it would spread the day that it joined over all of them.
    for day in _grouped(files, lambda file: (origin_of(file), file.period.aligned(DAY))):
        if origin_of(day[0]) != LIVE:
            older, newer = overlapping(day)
            if older:
                yield sorted(older | newer, key=lambda file: file.period)
        elif quiet(day, DAY_IS_QUIET_AFTER) and sum(file.rows for file in day) <= MAX_ROWS_IN_A_DAY_FILE:
            if len(day) > 1:
                yield day
        else:
            for hour in _grouped(day, lambda file: file.period.aligned(HOUR)):
                if len(hour) > 1 and quiet(hour, HOUR_IS_QUIET_AFTER):
                    yield hour
                elif alike := _like_sized(hour):
                    yield alike


def _like_sized(files: list[TableFile]) -> list[TableFile]:
    """The smallest files, if enough of them together make one much larger than any."""
    by_size = sorted(files, key=lambda file: file.rows)
    for count in range(len(by_size), FAN_IN - 1, -1):
        if sum(file.rows for file in by_size[:count]) >= by_size[count - 1].rows * FAN_IN / 2:
            return by_size[:count]
    return []


def _grouped(files: Iterable[TableFile], key: Callable[[TableFile], Hashable]) -> list[list[TableFile]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())
