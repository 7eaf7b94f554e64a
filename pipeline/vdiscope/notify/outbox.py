"""What the notifier remembers: where each schedule and channel stands, and the messages that are not yet delivered.

All is in one file that is replaced whole, so a thing is marked as done in the same step that queues its message.
Other processes leave their notices beside it, one file each.
"""

import hashlib
import json
import logging
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from vdiscope.config import durable, reserve
from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import Severity
from vdiscope.periods import now

log = logging.getLogger(__name__)

# No trouble is worse or wider than this, so nothing that format 1 mailed is mailed again.
_UNSURPASSED = 10**9


class Event(BaseModel):
    """A message for any channel but mail."""

    # The same for a trouble's first message, its later ones and its recovery.
    key: str
    time: datetime
    reason: str
    severity: Severity
    title: str
    lines: list[str]
    source: str = "vdiscope"
    incident_ids: list[str] = []
    pools: list[str] = []


class Mail(BaseModel):
    text: str
    # Those who have yet to get it.
    recipients: list[str]
    # All that it has been meant for. One who joins them while it waits gets it too, as after a mistyped address.
    addressed: list[str]
    # For a scheduled report, the start of the period that it covers, for as long as nobody has got it.
    unread_from: datetime | None = None


class Queued(BaseModel):
    # The name of a channel or a report.
    to: str
    content: Mail | Event
    queued_at: datetime
    notice_key: str | None = None
    failures: int = 0
    retry_at: datetime


class Progress(BaseModel):
    """One report's place in its schedule."""

    schedule: str
    # No run at or before this is owed.
    since: datetime
    last_run: datetime | None = None


class Told(BaseModel):
    """A trouble that a channel has heard of."""

    key: str
    severity: Severity
    rank: int
    summary: str
    machines: int = 0
    # When each of its subjects was in trouble.
    spans: dict[str, list[tuple[datetime, datetime]]] = {}
    is_open: bool = False
    wants_recovery: bool = False
    missing_since: datetime | None = None

    @property
    def last_seen_at(self) -> datetime:
        return max(end for spans in self.spans.values() for _, end in spans)


class ChannelLog(BaseModel):
    # Nothing from before the channel was set up is owed.
    since: datetime
    reminded_until: datetime | None = None
    told: list[Told] = []


class Notice(BaseModel):
    key: str
    time: datetime
    subject: str
    text: str
    severity: Severity


class Outbox(BaseModel):
    reports: dict[str, Progress] = {}
    channels: dict[str, ChannelLog] = {}
    queue: list[Queued] = []

    @classmethod
    def load(cls, folder: DataFolder) -> "Outbox":
        """A damaged file is set aside, since a notifier that does not start can tell nobody of it."""
        path = _path(folder)
        try:
            upgrade_from_format_1(folder)
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except (ValueError, KeyError, TypeError):
            aside = path.replace(path.with_suffix(".damaged"))
            text = f"It is now {aside}. Messages that were waiting in it are lost, and the schedules start afresh."
            post_notice(folder, "outbox-damaged", "The outbox was damaged", text, severity="warning")
            return cls()

    def save(self, folder: DataFolder) -> None:
        reserve.draw(folder)
        durable.write_text(_path(folder), self.model_dump_json())


def post_notice(
    folder: DataFolder, key: str, subject: str, text: str, *, severity: Severity = "critical"
) -> bool:
    """Has the notifier tell of trouble in vdiscope itself, from any process. False if it could not be written.

    It takes the place of a notice with the same `key` that is not yet sent.
    """
    notice = Notice(key=key, time=now(), subject=subject, text=text, severity=severity)
    name = hashlib.sha256(key.encode()).hexdigest()[:16]
    reserve.draw(folder)
    try:
        durable.write_text(_notices(folder) / f"{name}.json", notice.model_dump_json())
    except OSError as error:
        log.error('Could not queue the notice "%s": %s', subject, error)
        return False
    return True


def posted_notices(folder: DataFolder) -> dict[Path, Notice]:
    """Oldest first. The caller removes each file once its notice is safe in the outbox."""
    found = {}
    for path in _notices(folder).glob("*.json"):
        try:
            found[path] = Notice.model_validate_json(path.read_bytes())
        except ValidationError:
            log.error("Dropping the damaged notice %s.", path)
            path.unlink()
    return dict(sorted(found.items(), key=lambda each: each[1].time))


def upgrade_from_format_1(folder: DataFolder) -> None:
    """Keeps the waiting mail, the schedules and what was mailed. It is one atomic write, and does nothing twice."""
    path = _path(folder)
    if not path.exists() or "letters" not in (old := json.loads(path.read_bytes())):
        return
    outbox = Outbox()
    for name, progress in old["reports"].items():
        if progress["schedule"] == "incident":
            told = [
                Told(
                    key="",
                    severity="critical",
                    rank=_UNSURPASSED,
                    summary="",
                    machines=_UNSURPASSED,
                    spans=dict.fromkeys(_spellings(subject), spans),
                    is_open=True,
                )
                for subject, spans in progress["told"].items()
            ]
            outbox.channels[name] = ChannelLog(since=progress["since"], told=told)
        else:
            outbox.reports[name] = Progress.model_validate(progress)
    for letter in old["letters"]:
        mail = Mail.model_validate(letter | {"text": letter["message"]})
        outbox.queue.append(Queued.model_validate(letter | {"to": letter["report"], "content": mail}))
    outbox.save(folder)


def _spellings(subject: str) -> list[str]:
    """Format 1 gave all namesakes their domains. Now the first of them keeps the short name."""
    rule, place, instance = json.loads(subject)
    return [subject, json.dumps([rule, place and place.partition(".")[0], instance])]


def _path(folder: DataFolder) -> Path:
    return folder.state / "outbox.json"


def _notices(folder: DataFolder) -> Path:
    return folder.state / "notices"
