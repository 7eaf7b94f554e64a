"""The server's notices of its own trouble, none of which is repeated too soon, even after a restart."""

import hashlib
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from vdiscope.config.folder import DataFolder
from vdiscope.config.notify import Severity
from vdiscope.notify.outbox import post_notice


@dataclass(frozen=True)
class OwnNotice:
    key: str
    subject: str
    text: str
    severity: Severity = "warning"
    repeat_after: timedelta = timedelta(hours=6)

    def post(self, folder: DataFolder) -> bool:
        """False if it is due and could not be written."""
        # An empty file, which a full disk still takes.
        marker = folder.state / f"notified-{hashlib.sha256(self.key.encode()).hexdigest()[:16]}"
        with suppress(OSError):
            if abs(time.time() - marker.stat().st_mtime) < self.repeat_after.total_seconds():
                return True
        if not post_notice(folder, self.key, self.subject, self.text, severity=self.severity):
            return False
        with suppress(OSError):
            marker.touch()
        return True
