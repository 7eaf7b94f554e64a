"""The files that a command's arguments stand for: folders, globs, and zip and tar archives.

An archive is unpacked one file at a time, and never to a place that the archive names.
"""

import glob
import gzip
import lzma
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import IO

from vdiscope._collector import is_binary_log

# For each argument.
MOST_FILES = 10_000
MOST_UNPACKED_GIB = 50
MOST_NESTING = 3
_KEPT_FREE_BYTES = 256 * 2**20
_CHUNK_BYTES = 2**20
_HEAD_BYTES = 512
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)


@dataclass(frozen=True)
class Input:
    """A file to read. One that was unpacked is there only until the next is asked for."""

    path: Path
    # What to call it, such as `logs.zip/rds01/cpu.blg`.
    label: str
    # Met in a folder, a glob or an archive, where files of other kinds are to be expected.
    found: bool


@dataclass(frozen=True)
class Refusal:
    label: str
    cause: str


class _LimitError(Exception):
    """Ends the work on one argument."""


class _Gunzipped(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        # tarfile reads a long name whole, however long its header says that it is.
        if size is not None and size > 16 * _CHUNK_BYTES:
            raise tarfile.ReadError("a header is too long")
        return super().read(-1 if size is None else size)


def gather(argument: Path, data_folder: Path) -> Iterator[Input | Refusal]:
    """In the order of their names, or of the archive. The data folder is never searched."""
    try:
        with tempfile.TemporaryDirectory(prefix="vdiscope-unpacked-") as scratch:
            unpacker = _Unpacker(Path(scratch))
            paths = []
            for path in _files(argument, data_folder.resolve()):
                unpacker.count_file()
                paths.append(path)
            for path in paths:
                if isinstance(path, Refusal):
                    yield path
                else:
                    yield from unpacker.open(Input(path, str(path), found=path != argument), depth=0)
    except _LimitError as limit:
        yield Refusal(str(argument), str(limit))


def _files(argument: Path, data_folder: Path) -> Iterator[Path | Refusal]:
    # Windows' shells leave globs to the program.
    matches = [] if argument.exists() else sorted(glob.glob(str(argument), recursive=True))  # noqa: PTH207
    if not matches and not argument.is_dir():
        yield argument
        return
    seen = set()
    outside = (path for path in map(Path, matches) if not path.resolve().is_relative_to(data_folder))
    for path in outside if matches else [argument]:
        for each in _walk(path, data_folder) if path.is_dir() else [path]:
            if each not in seen:
                seen.add(each)
                yield each


def _walk(folder: Path, data_folder: Path) -> Iterator[Path | Refusal]:
    """Links to folders are not followed, since they may go round."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        yield Refusal(str(folder), f"{error.strerror}.")
        return
    for path in paths:
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink() and path.resolve() != data_folder:
            yield from _walk(path, data_folder)


@dataclass
class _Unpacker:
    scratch: Path
    files: int = 0
    unpacked_bytes: int = 0

    def count_file(self) -> None:
        self.files += 1
        if self.files > MOST_FILES:
            raise _LimitError(f"it holds more than the limit of {MOST_FILES:,} files. Name fewer at a time.")

    def open(self, file: Input, depth: int) -> Iterator[Input | Refusal]:
        try:
            kind = self._kind(file.path)
            if kind is None:
                yield file
            elif kind == "gzipped log":
                yield from self._gzipped_log(file)
            elif depth == MOST_NESTING:
                yield Refusal(
                    file.label, f"archives may lie only {MOST_NESTING} deep. Unpack the outer ones."
                )
            else:
                for member in self._zip(file) if kind == "zip" else self._tar(file):
                    yield from [member] if isinstance(member, Refusal) else self.open(member, depth + 1)
        except _DAMAGE as error:
            yield Refusal(file.label, f"the archive is damaged or cut short ({error}). Copy it again.")
        except OSError as error:
            yield Refusal(file.label, f"{error.strerror or error}.")

    def _kind(self, path: Path) -> str | None:
        """By content. The readers stream gzipped text themselves, and say what is wrong with it."""
        if not path.is_file():
            return None
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            with zipfile.ZipFile(path) as archive:
                is_document = {"[Content_Types].xml", "mimetype"} & set(archive.namelist())
            return None if is_document else "zip"
        if is_gzipped := head.startswith(b"\x1f\x8b"):
            try:
                with gzip.open(path) as unpacked:
                    head = unpacked.read(_HEAD_BYTES)
            except _DAMAGE:
                return None
        if head[257:263] in (b"ustar\0", b"ustar "):
            return "tar"
        if is_gzipped:
            (self.scratch / "head").write_bytes(head)
            return "gzipped log" if is_binary_log(self.scratch / "head") else None
        return None

    def _gzipped_log(self, file: Input) -> Iterator[Input]:
        """A binary log is not read from front to back."""
        with gzip.open(file.path) as source:
            for path in self._unpacked(source, file.path.name, file.path.stat().st_mtime):
                yield Input(path, file.label, file.found)

    def _zip(self, file: Input) -> Iterator[Input | Refusal]:
        with zipfile.ZipFile(file.path) as archive:
            members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
            self._expect(member.file_size for member in members)
            for member in members:
                label = f"{file.label}/{member.filename}"
                if member.flag_bits & 1:
                    yield Refusal(label, "it is encrypted. Unpack the archive first.")
                    continue
                try:
                    with archive.open(member) as source:
                        for path in self._unpacked(source, member.filename, _changed(member)):
                            yield Input(path, label, found=True)
                except NotImplementedError:
                    yield Refusal(
                        label, "it is packed by a method such as Deflate64. Unpack the archive first."
                    )
                except _DAMAGE as error:
                    yield Refusal(label, f"it is damaged in the archive ({error}). Copy that again.")

    def _tar(self, file: Input) -> Iterator[Input]:
        with file.path.open("rb") as raw:
            is_gzipped = raw.peek(2).startswith(b"\x1f\x8b")
        with (
            _Gunzipped(file.path) if is_gzipped else file.path.open("rb") as stream,
            tarfile.open(fileobj=stream, mode="r:") as archive,
        ):
            self._expect(member.size for member in archive)
            # The checksum comes last, and nothing is stored from an archive that fails it.
            while stream.read(_CHUNK_BYTES):
                self._check_size(stream.tell())
            for member in archive:
                if member.isfile() and (source := archive.extractfile(member)):
                    for path in self._unpacked(source, member.name, member.mtime):
                        yield Input(path, f"{file.label}/{member.name.removeprefix('./')}", found=True)

    def _expect(self, sizes: Iterable[int]) -> None:
        """Refuses by what an archive says of its files, before they are unpacked."""
        total = 0
        for size in sizes:
            self.count_file()
            self._check_size(total := total + size)

    def _check_size(self, more: int) -> None:
        if self.unpacked_bytes + more > MOST_UNPACKED_GIB * 2**30:
            raise _LimitError(
                f"it unpacks to more than the limit of {MOST_UNPACKED_GIB} GiB. Unpack it, and name the folder."
            )

    def _unpacked(self, source: IO[bytes] | gzip.GzipFile, name: str, changed: float) -> Iterator[Path]:
        """Yields one file, which keeps the last part of its name and its time, and then removes it."""
        own_name = re.sub(r'[\x00-\x1f:*?"<>|\ud800-\udfff]', "_", re.split(r"[/\\]", name)[-1])[-60:]
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            path = Path(folder) / (own_name.strip(". ") or "unnamed")
            with path.open("wb") as copy:
                while chunk := source.read(_CHUNK_BYTES):
                    self._check_size(len(chunk))
                    self.unpacked_bytes += len(chunk)
                    if shutil.disk_usage(folder).free < _KEPT_FREE_BYTES:
                        raise _LimitError(
                            f"{self.scratch.parent} has no room to unpack it. Set TMPDIR to another folder."
                        )
                    copy.write(chunk)
            if 0 < changed < 2**33:
                os.utime(path, (changed, changed))
            yield path


def _changed(member: zipfile.ZipInfo) -> float:
    """A zip file keeps local time with no zone, so this machine's is assumed, as by any unpacker."""
    try:
        return datetime(*member.date_time).timestamp()  # noqa: DTZ001
    except ValueError:
        return 0
