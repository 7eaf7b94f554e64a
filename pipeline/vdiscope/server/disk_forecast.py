"""When the data folder's disk will be full. `doctor` and the server's notices give the same answer."""

import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta

import polars as pl

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Retention
from vdiscope.display import counted, number_text
from vdiscope.periods import DAY, MINUTE, Period, now
from vdiscope.server.notices import OwnNotice
from vdiscope.store import derived
from vdiscope.store.samples import Samples
from vdiscope.store.table import Table

GB = 2**30
DAYS_FOR_WARNING, DAYS_FOR_ERROR = 30, 7
FIX = "Enlarge the disk, or set or lower raw_days under [retention] in vdiscope.toml."
_HISTORIES = (DAY, 7 * DAY)
# Replaced files are kept for an hour, so a shorter time shows more growth than there is.
_LEAST_HISTORY = timedelta(hours=6)
_REMIND_AFTER = 7 * DAY


@dataclass(frozen=True)
class Forecast:
    free_bytes: int
    # None while there is too little history.
    bytes_a_day: float | None = None
    # None if it does not fill.
    days: float | None = None

    def __str__(self) -> str:
        free = f"{number_text(self.free_bytes / GB)} GB are free"
        if self.bytes_a_day is None:
            return f"{free}. How long they last is known after 6 hours of `serve`."
        if self.bytes_a_day <= 0:
            return f"{free}, and the disk is not filling."
        rate = f"{number_text(self.bytes_a_day / GB)} GB a day"
        if self.days is None:
            return f"{free}. The disk fills by {rate}, until the raw retention begins."
        return f"{free}. At {rate}, the disk is full in {counted(self.days, 'day')}."


def forecast(health: Table, retention: Retention) -> Forecast:
    folder, present = health.folder, now()
    free = shutil.disk_usage(next(path for path in (folder.root, *folder.root.parents) if path.exists())).free
    own = pl.col("source") == folder.name if folder.store_url else pl.lit(True)
    metrics = ["disk_free_bytes", *([] if folder.store_url else ["store_bytes"])]
    notes = derived.read(
        health,
        Period(present - max(_HISTORIES), present + MINUTE),
        where=own & pl.col("metric").is_in(metrics),
    )
    # Others may fill or free the disk, and agents may just have been rolled out, so the fastest trend counts.
    growths = {metric: _growths(notes.filter(metric=metric), present) for metric in metrics}
    if not (known := [each for metric in metrics for each in growths[metric]]):
        return Forecast(free)
    if (daily := max(known)) <= 0:
        return Forecast(free, daily)
    days: float | None = free / daily
    if (until := _days_until_retention(folder, retention, present)) and until < free / daily:
        # From then on raw samples leave as fast as they come.
        raw = max(growths.get("store_bytes") or [0]) * _raw_share(folder, notes)
        days = until + (free - until * daily) / (daily - raw) if raw < daily else None
    return Forecast(free, daily, days)


def _growths(notes: pl.DataFrame, present: datetime) -> list[float]:
    """The bytes a day that one metric shows, over each history that is long enough."""
    used = pl.when(metric="store_bytes").then("value").otherwise(-pl.col("value"))
    day = (pl.col("time") - present) / DAY
    return [
        rows.select(pl.cov(day, used) / day.var()).item()
        for history in _HISTORIES
        if (rows := notes.filter(pl.col("time") >= present - history)).height
        and rows.select(day.max() - day.min()).item() >= _LEAST_HISTORY / DAY
    ]


def _days_until_retention(folder: DataFolder, retention: Retention, present: datetime) -> float | None:
    """None if it never begins, or has begun and so is in the trend."""
    if not retention.raw_days or folder.store_url or not (files := Samples(folder).files()):
        return None
    # Whole days are deleted, so one more is kept.
    days = retention.raw_days + 1 - (present - files[0].period.start) / DAY
    return days if days > 1 else None


def _raw_share(folder: DataFolder, notes: pl.DataFrame) -> float:
    store = notes.filter(metric="store_bytes").sort("time")["value"]
    return (
        min(sum(file.size for file in Samples(folder).files()) / store[-1], 1)
        if len(store) and store[-1]
        else 0
    )


def notify_of(folder: DataFolder, outlook: Forecast) -> None:
    """At 30 days, at 7, and weekly while that lasts. A trend that wavers around either is not notified again."""
    if outlook.days is not None and outlook.days < DAYS_FOR_WARNING:
        urgent = outlook.days < DAYS_FOR_ERROR
        OwnNotice(
            "disk-full-within-days" if urgent else "disk-full-within-weeks",
            f"The disk is full in {counted(outlook.days, 'day')}",
            f"This is the disk of {folder.root}. {outlook} {FIX}",
            severity="critical" if urgent else "warning",
            repeat_after=_REMIND_AFTER,
        ).post(folder)
