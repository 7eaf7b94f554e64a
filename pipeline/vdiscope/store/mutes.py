"""Maintenance windows. Those that are over stay, so that working out history again gives what was sent."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cronsim import CronSim
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import matches
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, Period, floor, time_zone, union
from vdiscope.store.opening import storage_of

MUTES = "state/mutes.json"


class Mute(BaseModel):
    model_config = ConfigDict(frozen=True)

    number: int
    # With neither, it is for the whole estate.
    hosts: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    start: datetime
    end: datetime | None = None
    # Between `start` and `end`, it holds for `length` from each time of this schedule.
    cron: str | None = None
    length: timedelta = timedelta(0)
    timezone: str = "UTC"
    reason: str = ""

    def covers(self, hosts: Iterable[str | None], pool: str | None) -> bool:
        everything = not (self.hosts or self.pools)
        return everything or matches(pool, self.pools) or any(matches(host, self.hosts) for host in hosts)

    def holds_until(self, time: datetime) -> datetime | None:
        """The end of the window that `time` lies in, if it lies in one."""
        if time < self.start or (self.end and time >= self.end):
            return None
        if not self.cron:
            return self.end
        ends = (each.end for each in _windows(self, floor(time, DAY)) if each.start <= time < each.end)
        end = next(ends, None)
        return end and min(end, self.end or end)


@lru_cache(maxsize=1024)
def _windows(mute: Mute, day: datetime) -> list[Period]:
    starts = []
    before = (day - mute.length - DAY).astimezone(time_zone(mute.timezone))
    for start in CronSim(mute.cron or "", before):
        if start >= day + DAY:
            break
        starts.append(start.astimezone(UTC))
    return union(Period(start, start + mute.length) for start in starts)


def load_mutes(folder: DataFolder) -> list[Mute]:
    storage = storage_of(folder)
    try:
        return TypeAdapter(list[Mute]).validate_json(storage.read(MUTES))
    except FileNotFoundError:
        return []
    except ValidationError:
        raise VdiscopeError(f"{storage.url(MUTES)} is damaged. Delete it, and set the mutes again.") from None


def save_mutes(folder: DataFolder, mutes: list[Mute]) -> None:
    storage_of(folder).write(MUTES, TypeAdapter(list[Mute]).dump_json(mutes, indent=2).decode())
