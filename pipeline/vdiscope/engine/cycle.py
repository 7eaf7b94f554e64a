"""One round of the jobs. Whoever holds `jobs_lock` may derive, compact and delete."""

import errno
import shutil
import time
from collections.abc import Callable, Iterator
from datetime import datetime

import polars as pl

from vdiscope._collector import InputError
from vdiscope.config.folder import LEDGER, DataFolder
from vdiscope.definitions.site import Site, load_site
from vdiscope.engine import retention
from vdiscope.engine.derive import Deriver, Runner, check_site, in_this_process
from vdiscope.engine.ledger import Ledger
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, HOUR, Period, now
from vdiscope.store import damage, derived
from vdiscope.store.compaction import compact
from vdiscope.store.imports import SCRATCH_PREFIX
from vdiscope.store.owner import jobs_lock
from vdiscope.store.samples import LIVE
from vdiscope.store.tables import Tables

# What reading a damaged file can end in.
_UNREADABLE = (InputError, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError)


class Jobs:
    """The configuration is read and checked once, when this is made."""

    def __init__(self, folder: DataFolder, site: Site | None = None) -> None:
        self.folder = folder
        self.site = site or load_site(folder)
        self.tables = Tables(folder, self.site.catalog)
        # It takes half a second, and the packaged entries alone are checked by the tests.
        if self.site.has_own_entries:
            check_site(self.tables, self.site)
        self._storage = self.tables.samples.storage
        self._all = [self.tables.samples, *self.tables.derived]
        self._scrub: Iterator[bool] = iter(())
        self._next_scrub = self._next_search = now()

    def derive(
        self,
        *,
        everything: bool = False,
        silent_until: datetime | None = None,
        progress: Callable[[float], None] = lambda share: None,
        runner: Runner = in_this_process,
    ) -> None:
        """The ledger is completed last, so a run that dies is simply done again."""
        if everything and not self._storage.shared:
            list(damage.scrub(self._all))
        self._despite_damage(lambda: self._derive(everything, silent_until, progress, runner))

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

    def _despite_damage(self, step: Callable[[], None]) -> None:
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

    def _sources(self) -> dict[str, Period]:
        """What is dirty when it comes or goes: the files of `samples`, and the losses of derived tables."""
        samples = self.tables.samples
        lost = [loss for loss in damage.losses(self.folder) if loss.table != samples.name]
        return {file.path: file.period for file in samples.files()} | {
            loss.file.path: loss.period for loss in lost
        }

    def _derive(
        self,
        everything: bool,
        silent_until: datetime | None,
        progress: Callable[[float], None],
        runner: Runner,
    ) -> None:
        ledger = self.own_ledger()
        # New data alone under another name would make each machine look silent.
        everything |= ledger.keep_domains != self.site.config.analysis.keep_domains
        current = self._sources()
        known = ledger.files | current
        changed = known.keys() if everything else ledger.files.keys() ^ current.keys()
        # What comes or goes in frozen time changes nothing, not even the figures that look back on it.
        dirty = ledger.recomputable.within([*ledger.unfinished, *(known[path] for path in changed)])
        if everything or not all(path.startswith(f"{LIVE}/") for path in changed):
            # An import may be undone or replaced before a run that was interrupted is done again.
            ledger.unfinished, ledger.keep_domains = dirty, self.site.config.analysis.keep_domains
            ledger.save(self.folder)
        if everything and ledger.frozen_before is None:
            ledger.qualified_names = set()
        if changed or dirty or silent_until:
            deriver = Deriver(self.tables, self.site, ledger, progress, runner)
            deriver.derive(dirty, silent_until=silent_until)
            ledger.files, ledger.unfinished = current, []
            ledger.save(self.folder)

    def _compact(self, settle: bool) -> None:
        ledger = Ledger.load(self.folder)
        for inputs, merged in compact(self.tables.samples, now(), settle=settle):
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
            table.vacuum(spare=awaited)
        for scratch in self.folder.state.glob(f"{SCRATCH_PREFIX}*"):
            # Left by an import that was killed.
            if time.time() - scratch.stat().st_mtime > DAY.total_seconds():
                shutil.rmtree(scratch)
        kept, samples = self.site.config.retention, self.tables.samples
        raw_from = retention.cutoff(kept.raw_days)
        if expired := [file for file in samples.files() if file.period.end <= raw_from]:
            # Listed before deriving, so that nothing is deleted whose figures were not yet worked out.
            self.derive()
            retention.drop_samples(samples, expired)
        if kept.derived_days:
            retention.drop_derived(self.tables, retention.cutoff(kept.derived_days))
        for table in self.tables.derived:
            derived.merge_settled(table, now())
