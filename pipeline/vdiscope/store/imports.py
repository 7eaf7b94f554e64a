"""Saved files in `samples`. An import exists exactly while the table holds files of its origin."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from vdiscope.store.samples import LIVE, Samples, origin_of
from vdiscope.store.table import Table

SCRATCH_PREFIX = "import-"
HASH_DIGITS = 12


@dataclass(frozen=True)
class ImportOptions:
    timezone: str | None = None
    host: str | None = None
    users: float | None = None
    run: str | None = None
    date_order: Literal["mdy", "dmy"] | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Import:
    """If its note is lost or damaged, only `origin` is known."""

    origin: str
    file: str | None = None
    sha256: str | None = None
    options: ImportOptions = field(default_factory=ImportOptions)
    imported_at: str | None = None
    format: str | None = None
    rows: int | None = None
    bad_rows: int | None = None
    problems: Sequence[str] = ()
    notes: Sequence[str] = ()

    def is_of(self, sha256: str) -> bool:
        return sha256.startswith(self.sha256 or self.origin[:HASH_DIGITS])

    def was_read_with(self, options: ImportOptions) -> bool:
        return self.file is not None and self.options == options


def entry_key(samples: Table, origin: str) -> str:
    return f"{samples.key}/{origin}/_import.json"


def list_imports(samples: Samples, sha256: str | None = None) -> list[Import]:
    """All of them, or those of the file with that hash."""
    origins = sorted(set(map(origin_of, samples.files())) - {LIVE})
    if sha256 is None:
        return [_entry(samples, origin) for origin in origins]
    alike = (_entry(samples, origin) for origin in origins if origin[:HASH_DIGITS] == sha256[:HASH_DIGITS])
    return [entry for entry in alike if entry.is_of(sha256)]


def _entry(samples: Samples, origin: str) -> Import:
    try:
        fields = json.loads(samples.storage.read(entry_key(samples, origin)))
        return Import(**{**fields, "origin": origin, "options": ImportOptions(**fields["options"])})
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return Import(origin)


def withdraw(samples: Samples, entry: Import) -> None:
    samples.commit([], [file for file in samples.files() if origin_of(file) == entry.origin])
