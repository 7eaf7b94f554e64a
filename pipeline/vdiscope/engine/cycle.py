"""One round of the jobs. Whoever holds `jobs_lock` may derive, compact and delete."""

import errno
import itertools
import math
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TypeVar

import polars as pl

from vdiscope._collector import InputError
from vdiscope.config.folder import LEDGER, DataFolder
from vdiscope.definitions.site import Site, load_site
from vdiscope.detect.jobs import check_rules_of
from vdiscope.engine import retention
from vdiscope.engine.derive import Deriver, Runner
from vdiscope.engine.ledger import Ledger
from vdiscope.engine.upgrade import open_tables
from vdiscope.errors import VdiscopeError
from vdiscope.model.formulas import check_catalog
from vdiscope.periods import DAY, HOUR, cutoff, now
from vdiscope.store import damage, derived
from vdiscope.store.compaction import compact
from vdiscope.store.imports import SCRATCH_PREFIX
from vdiscope.store.owner import jobs_lock
from vdiscope.supervision import beat

# What reading a damaged file can end in.
_UNREADABLE = (InputError, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)
# Long enough for whoever waits for the jobs' lock to get it.
_PAUSE_SECONDS = 0.3
_SHORTEST_CYCLE_SECONDS = 10
_Result = TypeVar("_Result")


class Jobs:
    """The configuration is read and checked once, when this is made."""

    def __init__(self, folder: DataFolder, site: Site | None = None) -> None:
        self.folder = folder
        self.site = site or load_site(folder)
        self.tables = open_tables(folder, self.site)
        # It takes half a second, and the packaged entries alone are checked by the tests.
        if self.site.has_own_entries:
            self.check_site()
        self._slices = itertools.count()
        self._storage = self.tables.samples.storage
        self._all = [self.tables.samples, *self.tables.derived]
        self._scrub: Iterator[bool] = iter(())
        self._next_scrub = self._next_search = now()

    def check_site(self) -> None:
        """Raises for the first entry of the catalog or the rules that could not be evaluated."""
        check_catalog(self.site.catalog)
        check_rules_of(self.tables, self.site)

    def derive(
        self,
        *,
        everything: bool = False,
        silent_until: datetime | None = None,
        seconds: float = math.inf,
        progress: Callable[[float], None] = lambda share: None,
        runner: Runner | None = None,
    ) -> bool:
        """Does live data, and then the backlog for up to `seconds`. True if some of that is left.

        After each cycle's worth of slices the lock is let go, and live data goes first again.
        `silent_until` says that no live data has come in up to that time, although it could have.
        """
        if everything and not self._storage.shared:
            list(damage.scrub(self._all))
        cycle = max(self.site.config.server.job_seconds, _SHORTEST_CYCLE_SECONDS)
        deadline, owed, whole = time.monotonic() + seconds, set[int](), 0.0

        def one_cycle() -> bool:
            nonlocal everything, whole
            deriver, due = self._deriver(), min(time.monotonic() + cycle, deadline)
            deriver.take_in(everything=everything, silent_until=None if owed else silent_until)
            everything = False
            if not owed:
                owed.update(each.number for each in deriver.ledger.backlogs)
                whole = deriver.raw_seconds(owed)
            while seconds and deriver.owes(owed):
                left = deriver.raw_seconds(owed)
                deriver.next_slice(next(self._slices), runner)
                if deriver.raw_seconds(owed) < min(left, whole):
                    progress(1 - deriver.raw_seconds(owed) / whole)
                if time.monotonic() >= due:
                    break
            return deriver.owes(owed)

        while (left := self._despite_damage(one_cycle)) and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
        return left

    def redo_all(self) -> None:
        """Puts all history on the backlog. Call it before the change that needs it, so that no crash loses that."""
        with jobs_lock(self.folder):
            deriver = self._deriver()
            deriver.redo_all(self.tables.jobs)
            deriver.save()

    def compact(self, *, settle: bool = False) -> None:
        self._despite_damage(lambda: self._compact(settle))

    def tidy(self) -> None:
        """Deletes replaced files, applies the retention, and merges the files of derived tables."""
        self._despite_damage(self._tidy)

    def scrub(self, seconds: float) -> None:
        """Glances at every file, and goes on reading them through for `seconds`. A round starts once a day."""
        if self._storage.shared:
            # An object store checks its own bytes, and a failed step still starts a search.
            return
        self._quarantine()
        if next(self._scrub, None) is None and now() >= self._next_scrub:
            self._scrub, self._next_scrub = damage.scrub(self._all), now() + DAY
        deadline = time.monotonic() + seconds
        for _ in self._scrub:
            if time.monotonic() >= deadline:
                break

    def own_ledger(self) -> Ledger:
        """Refuses if the figures of a shared store come from another folder, with other site files."""
        ledger = Ledger.load(self.folder)
        others = self._storage.shared and ledger.derived_by not in (None, self.folder.name)
        if others and ledger.site_digest != self.site.digest:
            raise VdiscopeError(
                f"{ledger.derived_by} works out this store's figures with another inventory, catalog, rules, "
                f"baselines or [analysis] than {self.folder.root} has. Make the two alike. To work out all "
                f"figures again with this folder's, delete {self._storage.url(LEDGER)}."
            )
        if self._storage.shared:
            ledger.derived_by, ledger.site_digest = self.folder.name, self.site.digest
        return ledger

    def _quarantine(self) -> bool:
        found = [damage.quarantine(table) for table in self._all]
        return any(found)

    def _despite_damage(self, step: Callable[[], _Result]) -> _Result:
        """A step that fails on a damaged file is done again without it."""
        with jobs_lock(self.folder):
            damage.restore(self.tables.samples)
            while True:
                try:
                    return step()
                except _UNREADABLE as error:
                    outside = isinstance(error, ConnectionError) or getattr(error, "errno", 0) == errno.ENOSPC
                    if outside or not self._find_damage():
                        raise

    def _find_damage(self) -> bool:
        if self._quarantine():
            return True
        if now() >= self._next_search:
            if any(damage.scrub(self._all)):
                return True
            # The failure has another cause, and must not have the whole store read in every cycle.
            self._next_search = now() + HOUR
        return False

    def _deriver(self) -> Deriver:
        return Deriver(self.tables, self.site, self.own_ledger())

    def _compact(self, settle: bool) -> None:
        ledger = Ledger.load(self.folder)
        for inputs, merged in compact(self.tables.samples, now(), settle=settle):
            beat()
            # A merge changes no value. An input that was still dirty stays so, as a file that has gone.
            for file in inputs:
                if ledger.files.pop(file.path, None) is None:
                    ledger.files[file.path] = file.period
            ledger.files[merged.path] = merged.period
            ledger.save(self.folder)

    def _tidy(self) -> None:
        # Deleting comes first: it alone works on a full disk, and makes room for the rest.
        awaited = {loss.file.path for loss in damage.losses(self.folder)}
        for table in self._all:
            beat()
            table.vacuum(spare=awaited)
        for scratch in self.folder.state.glob(f"{SCRATCH_PREFIX}*"):
            # Left by an import that was killed.
            if time.time() - scratch.stat().st_mtime > DAY.total_seconds():
                shutil.rmtree(scratch)
        kept, samples = self.site.config.retention, self.tables.samples
        raw_from = cutoff(kept.raw_days)
        if expired := [file for file in samples.files() if file.period.end <= raw_from]:
            # Listed before deriving, so that nothing is deleted whose figures were not yet worked out.
            self.derive(seconds=0)
            retention.drop_samples(samples, expired)
        if kept.derived_days:
            retention.drop_derived(self.tables, cutoff(kept.derived_days))
        for table in self.tables.derived:
            beat()
            derived.merge_settled(table, now())
