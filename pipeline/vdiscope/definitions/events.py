"""Which Windows events give timings."""

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model
from vdiscope.definitions.entries import entries


class EventTiming(Model):
    provider: str
    kind: str
    start: int | None = None
    end: list[int]
    failed_end: list[int] = []
    name: str
    name_fields: list[str] = []
    pair_by: list[str] = []
    error_fields: list[str] = []
    user_field: str = "UserName"

    @property
    def ids(self) -> list[int]:
        return sorted({*self.end, *self.failed_end, *([] if self.start is None else [self.start])})

    @property
    def fields(self) -> set[str]:
        return {*self.name_fields, *self.pair_by, *self.error_fields, self.user_field}


def load_events(folder: DataFolder) -> list[EventTiming]:
    named = {name: place.check(EventTiming, content) for name, content, place in entries(folder, "events")}
    return list(named.values())
