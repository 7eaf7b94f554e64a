"""What the jobs remember between runs. Whatever differs from the ledger's list of files is dirty."""

import logging
from datetime import datetime

from pydantic import BaseModel, ValidationError

from vdiscope.config.folder import LEDGER, DataFolder
from vdiscope.periods import ALL_TIME, EPOCH, Period, from_micros
from vdiscope.store.opening import storage_of
from vdiscope.store.samples import Samples

log = logging.getLogger(__name__)

# The writer under whose name `samples` records `frozen_before`, the one thing here that cannot be worked out.
RETENTION = "retention"


class Backlog(BaseModel):
    """Work that was put off together. Nothing joins it once it is begun, so it ends whatever comes in meanwhile."""

    number: int
    begun: bool = False
    # What each job has yet to do, in order of time.
    periods: dict[str, list[Period]] = {}


class Ledger(BaseModel):
    # The files of `samples` that the derived tables reflect.
    files: dict[str, Period] = {}
    # Oldest first.
    backlogs: list[Backlog] = []
    # The version of each job that its tables reflect, once the backlogs are done.
    versions: dict[str, int] = {}
    # Raw data before this is gone, so what was derived from it must not change.
    frozen_before: datetime | None = None
    # How the derived tables name machines.
    keep_domains: bool = False
    namesakes: frozenset[str] = frozenset()
    watermarks: dict[str, datetime] = {}
    # The data folder that derived last, and the `Site.digest` that it used.
    derived_by: str | None = None
    site_digest: str | None = None

    @property
    def recomputable(self) -> Period:
        return Period(self.frozen_before or ALL_TIME.start, ALL_TIME.end)

    @classmethod
    def load(cls, folder: DataFolder) -> "Ledger":
        """Without a sound ledger every file is dirty, so all is derived again."""
        storage, ledger = storage_of(folder), cls()
        try:
            ledger = cls.model_validate_json(storage.read(LEDGER))
        except FileNotFoundError:
            pass
        except ValidationError:
            log.warning("%s is damaged, so the figures are worked out again.", storage.url(LEDGER))
        # On a shared store, an owner that stalled may have written an older ledger over a newer one.
        if (storage.shared or not ledger.files) and (micros := Samples(folder).last_batch(RETENTION)):
            ledger.frozen_before = max(from_micros(micros), ledger.frozen_before or EPOCH)
        return ledger

    def save(self, folder: DataFolder) -> None:
        storage_of(folder).write(LEDGER, self.model_dump_json())
