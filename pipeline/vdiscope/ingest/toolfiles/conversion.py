"""Tells a tool's file by its content, and converts it."""

import re
import unicodedata
from pathlib import Path

from vdiscope.config.text import read_text
from vdiscope.errors import VdiscopeError
from vdiscope.ingest.toolfiles import diskspd, iometer, timer_log, timings_csv, wcat
from vdiscope.ingest.toolfiles.source import Source

_HEAD_BYTES = 64 * 1024
_MOST_MIB = 64
# (format, what its head has, reader)
_READERS = (
    ("diskspd", r"^\s*(?:<\?xml[^>]*>\s*)?<Results>", diskspd.read_xml),
    ("diskspd", r"^[ \t]*Input parameters:\s+timespan:", diskspd.read_text),
    ("wcat", r"""<report\s+name=["']wcat["']""", wcat.read),
    (
        "iometer",
        r"""^["' ]*(?:Test Type|Time ?Stamp|Target Type)\W{1,9}(?:Test Desc|Target [NT])""",
        iometer.read,
    ),
    ("timings", timings_csv.HEADER, timings_csv.read),
    ("timer-log", timer_log.LINE, timer_log.read),
)


def convert(source: Source, scratch: Path) -> str | None:
    """The file's format, with its lines added to `source`. None if no such tool wrote it."""
    head = _head(source.path, scratch)
    if "(pdh-" in head.lower():
        return None
    for name, pattern, reader in _READERS:
        if re.search(pattern, head, re.MULTILINE | re.IGNORECASE):
            if source.path.stat().st_size > _MOST_MIB * 2**20:
                raise VdiscopeError(f"{source.path}: a {name} file may have up to {_MOST_MIB} MiB. Split it.")
            text = _plain_text(source.path)
            try:
                reader(text, source)
            except ValueError as error:
                raise VdiscopeError(f"{source.path}: {error}") from None
            if not source.lines:
                raise VdiscopeError(" ".join([f"{source.path}: it holds no results.", *source.problems[:3]]))
            return name
    return None


def _plain_text(path: Path) -> str:
    """With ordinary spaces, since .NET puts a narrow one before PM."""
    return unicodedata.normalize("NFKC", read_text(path))


def _head(path: Path, scratch: Path) -> str:
    """The first lines as text, without reading the rest of what may be a capture of many gigabytes."""
    head = scratch / "head"
    with path.open("rb") as file:
        head.write_bytes(file.read(_HEAD_BYTES))
    try:
        return "\n".join(line[:2000] for line in _plain_text(head).split("\n")[:100])
    except VdiscopeError:
        # The reader of counter files says what is wrong with it.
        return ""
