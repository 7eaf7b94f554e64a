"""What each counter can read. Anything else is a glitch, and counts in no figure."""

import re

from pydantic import Field

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model
from vdiscope.definitions.entries import entries


class Limit(Model):
    # A pattern for `Object\\Counter` in English, or `measurement\\field`.
    counters: re.Pattern[str]
    most: float = Field(gt=0)
    # Rounding can put a reading this far below 0. It then counts as 0.
    rounding: float = Field(default=0, ge=0)
    about: str

    def covers(self, group: str, counter: str) -> bool:
        return re.search(self.counters.pattern, f"{group}\\{counter}", re.IGNORECASE) is not None


def load_limits(folder: DataFolder) -> list[Limit]:
    """The first that covers a counter is its limit, so the site's own come first."""
    return [place.check(Limit, content) for _, content, place in entries(folder, "limits")][::-1]
