"""Looks through every table for a subject, and erases it. A run that is cut short is finished by the next.

The jobs' lock is taken for one file or day at a time, so a running server stays up to date.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from vdiscope.engine.cycle import Jobs
from vdiscope.engine.fleet_sums import add_up_again
from vdiscope.engine.ledger import Ledger
from vdiscope.ingest.forget import raw
from vdiscope.ingest.forget.subjects import Machine, Subject
from vdiscope.periods import DAY, MICROSECOND, Period, now, to_micros
from vdiscope.store import derived
from vdiscope.store.declaration import NO_TIME
from vdiscope.store.owner import jobs_lock
from vdiscope.store.purge import purge, purge_leftovers
from vdiscope.store.table import Table, TableFile

Progress = Callable[[float], None]


@dataclass(frozen=True)
class Found:
    table: str
    # The measurement, in `samples`. In a table with accounts, the account as it is spelled.
    of: str | None
    # False where only the name is taken out of rows that stay.
    whole_rows: bool
    rows: int
    period: Period


class Erasure:
    """It covers what was stored when it was made."""

    def __init__(self, jobs: Jobs, subject: Subject) -> None:
        self._jobs, self._subject, self._began = jobs, subject, now()
        self._samples = jobs.tables.samples
        self._clean: set[TableFile] = set()
        self.mentions: dict[str, str] = {}

    def look(self, progress: Progress) -> list[Found]:
        """Changes nothing."""
        found, files = [], self._files()
        # Newest first, since the server soon merges those and deletes them.
        for done, file in enumerate(reversed(files)):
            progress(done / len(files))
            hits = raw.find(self._samples, file, self._subject)
            self.mentions |= hits.mentions
            found += [Found("samples", name, True, rows, span) for name, rows, span in hits.by_measurement]
            if not hits.ranges:
                self._clean.add(file)
        for table in self._jobs.tables.derived:
            for day in self._days(table):
                found += self._look_in(table, day)
        return _added_up(found)

    def erase(self, progress: Progress) -> None:
        """Samples go first, or the jobs could work the rows out again."""
        folder, total = self._jobs.folder, len(self._files())
        # The server may merge a file into a new one before its turn comes.
        while files := self._files():
            progress(max(1 - len(files) / max(total, 1), 0))
            with jobs_lock(folder):
                if (file := files[0]) in self._samples.files():
                    hits = raw.find(self._samples, file, self._subject)
                    self._clean.update(raw.erase(self._samples, file, hits) if hits.ranges else [file])
                    if hits.ranges:
                        # As it goes, so that the disk never has to hold the store twice.
                        purge(folder, [self._samples])
        for table in self._jobs.tables.derived:
            for day in self._days(table):
                with jobs_lock(folder):
                    own, changed, redacted = self._rules(table)
                    kept = derived.read(table, day, where=changed & ~own).with_columns(**redacted)
                    derived.replace(table, day, kept, only=own | changed)
        if isinstance(self._subject, Machine):
            for day in self._days(self._jobs.tables["fleet_hours"]):
                with jobs_lock(folder):
                    if day.start < Ledger.load(folder).recomputable.start:
                        add_up_again(self._jobs.tables, self._jobs.site, day)

    def finish(self, progress: Progress) -> None:
        self._jobs.derive(progress=progress)
        purge(self._jobs.folder)
        purge_leftovers(self._jobs.folder, self._began)

    def _files(self) -> list[TableFile]:
        stored = self._samples.files_in(self._subject.period)
        began = to_micros(self._began)
        return [file for file in stored if file not in self._clean and file.lowest["arrival"] <= began]

    def _days(self, table: Table) -> list[Period]:
        files = table.files_in(self._subject.period.widened(DAY, NO_TIME))
        return sorted({day for file in files for day in file.period.aligned(DAY).split(DAY)})

    def _rules(self, table: Table) -> tuple[pl.Expr, pl.Expr, dict[str, pl.Expr]]:
        """The subject's own rows, the rows that name it, and what becomes of those."""
        subject, texts = self._subject, [name for name, kind in table.columns.items() if kind == "string"]
        makers = [
            job for job in self._jobs.tables.jobs if any(each.name == table.name for each in job.outputs)
        ]
        cadence = min((job.cadence for job in makers), default=MICROSECOND)
        own = subject.rows(texts, cadence, Ledger.load(table.folder).recomputable.start)
        redacted = subject.redacted(texts)
        changed = pl.any_horizontal(False, *(new.ne_missing(pl.col(name)) for name, new in redacted.items()))
        return own, changed & derived.during(subject.period), redacted

    def _look_in(self, table: Table, day: Period) -> Iterator[Found]:
        own, changed, _ = self._rules(table)
        shows_accounts = "user_name" in table.columns and self._subject.sought
        for whole_rows, where in ((True, own), (False, changed & ~own)):
            by_account = bool(whole_rows and shows_accounts)
            rows = derived.read(table, day, ["time", *["user_name"] * by_account], where=where)
            of = pl.col("user_name") if by_account else pl.lit(None, pl.String)
            spans = rows.group_by(of=of).agg(pl.len(), first=pl.col("time").min(), last=pl.col("time").max())
            for name, count, first, last in spans.iter_rows() if rows.height else []:
                yield Found(table.name, name, whole_rows, count, Period(first, last + MICROSECOND))


def _added_up(found: list[Found]) -> list[Found]:
    totals: dict[tuple[str, str | None, bool], tuple[int, datetime, datetime]] = {}
    for each in found:
        key, (start, end) = (each.table, each.of, each.whole_rows), (each.period.start, each.period.end)
        rows, first, last = totals.get(key, (0, start, end))
        totals[key] = (rows + each.rows, min(first, start), max(last, end))
    return [Found(*key, rows, Period(first, last)) for key, (rows, first, last) in totals.items()]
