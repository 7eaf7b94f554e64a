"""Records a change. It is stored as an import of one line, so backups, S3 and `rebuild` keep it like any sample."""

import tempfile
from datetime import datetime
from pathlib import Path

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.ingest.importing import import_file
from vdiscope.ingest.toolfiles.source import line
from vdiscope.model.changes import MEASUREMENT
from vdiscope.periods import EPOCH, to_micros
from vdiscope.store.imports import ImportOptions

_LONGEST_TEXT = 500


def add_mark(folder: DataFolder, time: datetime, text: str, pool: str | None, host: str | None) -> None:
    text = " ".join(text.split())
    if not 0 < len(text) <= _LONGEST_TEXT:
        raise VdiscopeError(f"Say what was changed, in up to {_LONGEST_TEXT} characters.")
    if not EPOCH.year < time.year < 2262:
        raise VdiscopeError(f"--at {time:%Y-%m-%d} is not a time that can be stored.")
    # Two changes of one moment are two series. As in any sample, `host` is the sender.
    tags = {"change": text, "host": "vdiscope", "machine": host or "", "pool": pool or ""}
    with tempfile.TemporaryDirectory(prefix="vdiscope-") as scratch:
        path = Path(scratch) / "change.lp"
        path.write_text(line(MEASUREMENT, tags, {"text": text}, to_micros(time) * 1000), encoding="utf-8")
        try:
            import_file(folder, path, ImportOptions())
        except VdiscopeError as error:
            raise VdiscopeError(f"The change was not recorded{str(error).removeprefix(str(path))}") from None
