"""What the mailer remembers: where each report's schedule stands, and the mail that is not yet delivered.

Both are in one file that is replaced whole, so a run is marked as done in the same step that queues its mail.
"""

from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError


class Letter(BaseModel):
    report: str
    # Those who have yet to get it.
    recipients: list[str]
    # All that it has been meant for. One who joins them while it waits gets it too, as after a mistyped address.
    addressed: list[str]
    message: str
    queued_at: datetime
    # The start of the period that it covers, for as long as nobody has got it.
    unread_from: datetime | None = None
    failures: int = 0
    retry_at: datetime


class Progress(BaseModel):
    """One report's place in its schedule."""

    schedule: str
    # No run at or before this is owed.
    since: datetime
    last_run: datetime | None = None
    # For incidents: when each subject of those already mailed had a finding in a critical spell.
    told: dict[str, list[tuple[datetime, datetime]]] = {}


class Outbox(BaseModel):
    reports: dict[str, Progress] = {}
    letters: list[Letter] = []

    @classmethod
    def load(cls, folder: DataFolder) -> "Outbox":
        path = _path(folder)
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise VdiscopeError(f"{path} is damaged. Delete it, and the schedules start afresh.") from None

    def save(self, folder: DataFolder) -> None:
        durable.write_text(_path(folder), self.model_dump_json())


def _path(folder: DataFolder) -> Path:
    return folder.state / "outbox.json"
