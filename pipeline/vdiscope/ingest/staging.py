"""Reads a saved file into Parquet, and adds that to `samples` in one commit."""

import hashlib
import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from vdiscope._collector import InputError, ReadFile, UnrecognisedError, UnsupportedError, read_file
from vdiscope.config import durable
from vdiscope.errors import VdiscopeError
from vdiscope.ingest.site_zone import site_zone
from vdiscope.ingest.toolfiles.conversion import convert
from vdiscope.ingest.toolfiles.source import Source
from vdiscope.periods import now, to_micros
from vdiscope.store.imports import HASH_DIGITS, Import, ImportOptions, entry_key, list_imports
from vdiscope.store.samples import Samples, origin_of, table_file
from vdiscope.store.table import TableFile


class OtherFileError(VdiscopeError):
    """Not a file to work on. Among those of a folder or an archive, it is passed over."""


@dataclass(frozen=True)
class Staged:
    """A file read into Parquet that the table does not hold yet."""

    entry: Import
    sha256: str
    files: list[TableFile]
    folder: Path


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stage(
    samples: Samples,
    path: Path,
    sha256: str,
    options: ImportOptions,
    scratch: Path,
    progress: Callable[[int], None],
) -> Staged:
    """Reads `path` into a new folder in `scratch`, which must be on the table's file system."""
    option_hash = hashlib.sha256(json.dumps(asdict(options)).encode()).hexdigest()
    origin = f"{sha256[:HASH_DIGITS]}-{option_hash[:6]}"
    folder = Path(tempfile.mkdtemp(dir=scratch))
    arrival = max([to_micros(now()), *(file.highest["arrival"] + 1 for file in samples.files())])
    site_timezone = site_zone(samples.folder)

    def read_into(file: Path, encoding: str | None, progress: Callable[[int], None]) -> ReadFile:
        return read_file(
            file,
            folder,
            origin=origin,
            arrival=arrival,
            timezone=options.timezone,
            site_timezone=site_timezone,
            host=options.host,
            date_order=options.date_order,
            encoding=encoding,
            progress=progress,
        )

    source = Source(path, options.timezone or site_timezone, options.date_order)
    try:
        if tool := convert(source, scratch):
            (text := scratch / "converted.lp").write_text("".join(source.lines), encoding="utf-8")
            read = read_into(text, "utf-8", lambda done: None)
        else:
            read = _with_relog_if_need_be(
                source, scratch, lambda file: read_into(file, options.encoding, progress)
            )
    except UnrecognisedError as error:
        raise OtherFileError(f"{path}: {error}") from None
    except InputError as error:
        raise VdiscopeError(f"{path}: {error}") from None
    if not read.files:
        raise VdiscopeError(" ".join([f"{path}: it holds no values.", *read.problems[:3]]))
    entry = Import(
        origin,
        path.name,
        sha256,
        options,
        now().isoformat(),
        tool or read.format,
        read.rows,
        source.bad_rows + read.bad_rows,
        source.problems + read.problems,
        source.notes + read.notes,
    )
    return Staged(entry, sha256, [table_file(origin, file) for file in read.files], folder)


def publish(samples: Samples, staged: Staged) -> None:
    """Adds the import, and in the same commit takes out any earlier one of the same file."""
    earlier = {entry.origin for entry in list_imports(samples, staged.sha256)}
    durable.make_folder(samples.root / staged.entry.origin)
    for file in staged.files:
        (staged.folder / Path(file.path).name).replace(samples.root / file.path)
    # On disk this also syncs the folder, and with it the moves.
    samples.storage.write(entry_key(samples, staged.entry.origin), json.dumps(asdict(staged.entry), indent=1))
    samples.commit(staged.files, [file for file in samples.files() if origin_of(file) in earlier])


def _with_relog_if_need_be(source: Source, scratch: Path, read: Callable[[Path], ReadFile]) -> ReadFile:
    """Reads the file. Windows' relog gets a binary log that has parts of unknown kinds."""
    path = source.path
    try:
        own = read(path)
        if not own.unread:
            return own
        causes = own.notes
    except UnsupportedError as error:
        own, causes = None, [str(error)]
    if relog := shutil.which("relog"):
        converted = Path(tempfile.mkdtemp(dir=scratch)) / "converted.csv"
        command = [relog, str(path.resolve()), "-f", "csv", "-o", str(converted)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if not done.returncode and converted.exists():
            source.note(f"Windows' relog converted it, because without that: {'; '.join(causes)}")
            return read(converted)
        advice = f"relog could not convert it either: {(done.stdout + done.stderr).strip()}"
    else:
        advice = (
            f'On Windows, run\n  relog "{path.name}" -f csv -o "{path.stem}.csv"\nand import the CSV file.'
        )
    if own is None:
        raise VdiscopeError(f"{path}: {causes[0]}. {advice}")
    source.note(f"{own.unread:,} of its readings or blocks could not be read. {' '.join(advice.split())}")
    return own
