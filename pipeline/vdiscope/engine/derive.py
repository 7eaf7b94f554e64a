"""Brings the derived tables up to date: live data at once through every job, and the backlog a window at a time."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime

import polars as pl

from vdiscope.definitions.site import Site
from vdiscope.engine.batching import Batcher
from vdiscope.engine.ledger import Backlog, Ledger
from vdiscope.engine.tables import Tables
from vdiscope.periods import (
    ALL_TIME,
    DAY,
    HOUR,
    MINUTE,
    Period,
    floor,
    now,
    overlap,
    to_micros,
    union,
    without,
)
from vdiscope.store import damage
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Work
from vdiscope.store.samples import LIVE
from vdiscope.store.table import TableFile
from vdiscope.supervision import beat

# Data this close to the present is never put off, however much of it there is.
_PRESENT = 5 * MINUTE

Changes = Mapping[str, Sequence[Period]]
# Has a job done for these periods elsewhere, and calls the last argument every few seconds while it waits.
Runner = Callable[[Tables, Site, Job, Sequence[Period], Callable[[], None]], None]


class Deriver:
    """Its caller holds the jobs' lock. The ledger is saved after the tables, so a run that dies is done again."""

    def __init__(self, tables: Tables, site: Site, ledger: Ledger) -> None:
        self._tables, self._site, self.ledger = tables, site, ledger

    def take_in(self, *, everything: bool = False, silent_until: datetime | None = None) -> None:
        """Does the jobs for new live data, and puts all other changes on the backlog."""
        ledger, current = self.ledger, self._sources()
        before = ledger.model_copy(deep=True)
        self._note_new_logic(everything)
        gone = [period for path, period in ledger.files.items() if path not in current]
        new = {path: current[path] for path in current.keys() - ledger.files.keys()}
        live = [file for file in self._tables.samples.files() if file.path in new and _is_live(file.path)]
        stored = [period for path, period in new.items() if not _is_live(path)]
        self._put_off({SAMPLES: [*gone, *stored]})
        if ledger != before:
            # An import may be undone or replaced before a run that was interrupted is done again.
            self.save()
        self._take_live(live, silent_until)
        ledger.files = current
        if ledger != before:
            self.save()

    def _take_in_recent(self) -> None:
        """For use while past days are worked on elsewhere. Anything older is left for `take_in`."""
        recent = now() - 6 * HOUR
        files = [file for file in self._tables.samples.files() if file.period.start > recent]
        if live := [file for file in files if _is_live(file.path) and file.path not in self.ledger.files]:
            self._take_live(live, None)
            self.ledger.files |= {file.path: file.period for file in live}
            self.save()

    def next_slice(self, count: int, runner: Runner | None) -> None:
        """Does the newest window of a backlog's first job. The two oldest backlogs alternate, as `count` goes up."""
        oldest = self.ledger.backlogs[:2]
        backlog = oldest[count % len(oldest)]
        backlog.begun = True
        job = next(job for job in self._tables.jobs if job.name in backlog.periods)
        left = backlog.periods[job.name]
        past = Period(ALL_TIME.start, floor(now(), DAY) - DAY)
        if runner and job.by_day and (done := past.within(left)):
            runner(self._tables, self._site, job, done, self._take_in_recent)
        else:
            done = [Batcher(self._tables, job).next_window(left)]
            for window in self.ledger.recomputable.within(done):
                self._run(job, window, None, backlog)
        backlog.periods[job.name] = without(backlog.periods[job.name], done)
        # The next day may have been done first, from rows that have changed now.
        end = done[-1].end
        if (next_day := done[-1].aligned(DAY).end) < end + job.look_back:
            self._add(job, Period(next_day, end + job.look_back).within(self._held(job)), backlog)
        self._put_off({output.name: done for output in job.outputs}, backlog)
        self.save()

    def owes(self, numbers: Container[int]) -> bool:
        return any(backlog.number in numbers for backlog in self.ledger.backlogs)

    def raw_seconds(self, numbers: Container[int]) -> float:
        """Of the samples that these backlogs have yet to read, which takes most of the time."""
        backlogs = [each.periods for each in self.ledger.backlogs if each.number in numbers]
        jobs = [job.name for job in self._tables.jobs if SAMPLES in job.inputs]
        periods = (each for backlog in backlogs for job in jobs for each in backlog.get(job, []))
        return sum((each.end - each.start).total_seconds() for each in periods)

    def save(self) -> None:
        known = {job.name for job in self._tables.jobs}
        for backlog in self.ledger.backlogs:
            backlog.periods = {name: left for name, left in backlog.periods.items() if left and name in known}
        self.ledger.backlogs = [backlog for backlog in self.ledger.backlogs if backlog.periods]
        self.ledger.save(self._tables.samples.folder)

    def redo_all(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            names = [*job.inputs, *(output.name for output in job.outputs)]
            held = [file.period for name in names for file in self._tables[name].files()]
            self._add(job, [*held, *self.ledger.files.values()], None)

    def _note_new_logic(self, everything: bool) -> None:
        ledger, keep_domains = self.ledger, self._site.config.analysis.keep_domains
        # New data alone under another name would make each machine look silent.
        everything |= ledger.keep_domains != keep_domains
        newer = [job for job in self._tables.jobs if job.version > ledger.versions.get(job.name, 0)]
        if everything or ledger.files:
            self.redo_all(self._tables.jobs if everything else newer)
        ledger.keep_domains = keep_domains
        ledger.versions |= {job.name: job.version for job in newer}

    def _sources(self) -> dict[str, Period]:
        """What is dirty when it comes or goes: the files of `samples`, and the losses of derived tables."""
        samples = self._tables.samples
        lost = [loss for loss in damage.losses(samples.folder) if loss.table != SAMPLES]
        return {file.path: file.period for file in samples.files()} | {
            loss.file.path: loss.period for loss in lost
        }

    def _take_live(self, files: Sequence[TableFile], silent_until: datetime | None) -> None:
        dirty = self.ledger.recomputable.within(part for file in files for part in self._times_in(file))
        fresh = self._at_once(dirty)
        self._put_off({SAMPLES: without(dirty, fresh)})
        changes = {SAMPLES: fresh}
        for job in self._tables.jobs:
            periods = self._reached(job, changes)
            if silent_until and job.on_silence and not periods:
                periods = [Period(silent_until, silent_until + MINUTE).aligned(job.cadence)]
            for window in Batcher(self._tables, job).windows(periods):
                self._run(job, window, silent_until)
            for output in job.outputs:
                changes[output.name] = union([*changes.get(output.name, []), *periods])

    def _times_in(self, file: TableFile) -> list[Period]:
        """A file of many days holds scattered samples, which change nothing in the time between them."""
        if file.period.end - file.period.start <= DAY:
            return [file.period]
        times = pl.scan_parquet(self._tables.samples.fetch([file]), glob=False).select("time")
        minutes = times.select(pl.col("time").dt.truncate("1m").unique()).collect()["time"]
        return union(Period(minute, minute + MINUTE) for minute in minutes)

    def _at_once(self, dirty: Sequence[Period]) -> list[Period]:
        """The present, and of the rest the newest, for as long as that is no more than one window's work."""
        present = now()
        fresh = Period(present - _PRESENT, present + _PRESENT).within(dirty)
        job = max(self._tables.jobs, key=lambda job: job.look_back)
        batchers, room = (
            [Batcher(self._tables, each) for each in self._tables.jobs if SAMPLES in each.inputs],
            1.0,
        )
        for period in sorted(without(dirty, fresh), key=lambda each: abs(present - each.end)):
            # Each day also costs files, however few rows it has.
            room -= max(each.parts(period.widened(NO_TIME, job.look_back)) for each in batchers)
            room -= (1 + (period.end - period.start) / DAY) / 16
            if room < 0:
                break
            fresh.append(period)
        return union(fresh)

    def _run(
        self, job: Job, window: Period, silent_until: datetime | None, backlog: Backlog | None = None
    ) -> None:
        def invalidate(table: str, periods: Sequence[Period]) -> None:
            for reader in self._tables.jobs:
                if table in (*reader.inputs, *reader.looks_up):
                    exact = self._tables.outputs[table].exact_changes
                    self._add(reader, periods if exact else overlap(periods, self._held(reader)), backlog)
            self.ledger.save(self._tables.samples.folder)

        ledger = self.ledger
        for step in Batcher(self._tables, job).in_steps(window):
            beat()
            job.run(
                Work(
                    job,
                    self._tables,
                    self._site,
                    step,
                    ledger.watermarks,
                    silent_until,
                    invalidate,
                    ledger.namesakes,
                )
            )

    def _put_off(self, changes: Changes, backlog: Backlog | None = None) -> None:
        # Live rows that are made before the backlog gets there may look back on it too.
        coming = [Period(now(), now() + HOUR)]
        for job in self._tables.jobs:
            self._add(job, self._reached(job, changes, coming), backlog)

    def _add(self, job: Job, periods: Sequence[Period], backlog: Backlog | None) -> None:
        """Without `backlog`, they go on one that is not begun."""
        if not (periods := self.ledger.recomputable.within(each.aligned(job.cadence) for each in periods)):
            return
        backlogs = self.ledger.backlogs
        if backlog is None and (not backlogs or backlogs[-1].begun):
            backlogs.append(Backlog(number=to_micros(now())))
        left = (backlog or backlogs[-1]).periods
        left[job.name] = union([*left.get(job.name, []), *periods])

    def _reached(self, job: Job, changes: Changes, coming: Sequence[Period] = ()) -> list[Period]:
        """The changed periods, and the times near them at which the job has input. Frozen time changes nothing."""
        recomputable, periods, near = self.ledger.recomputable, [], []
        for table, reach in job.inputs.items():
            changed = recomputable.within(changes.get(table, []))
            periods += changed
            near += [each.widened(reach.before, reach.after + job.look_back) for each in changed]
        if not periods:
            return []
        periods += overlap(union(near), union([*self._held(job), *coming]))
        return recomputable.within(each.aligned(job.cadence) for each in periods)

    def _held(self, job: Job) -> list[Period]:
        names = [*job.inputs, *(name for name in job.looks_up if self._tables.outputs[name].exact_changes)]
        return union(
            file.period.aligned(job.cadence) for name in names for file in self._tables[name].files()
        )


def _is_live(path: str) -> bool:
    return path.startswith(f"{LIVE}/")
