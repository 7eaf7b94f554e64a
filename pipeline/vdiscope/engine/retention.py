"""Deletes what has passed its retention, and changes nothing that is kept."""

from collections.abc import Sequence
from datetime import datetime

from vdiscope.detect.incidents import start_of_lasting
from vdiscope.detect.site_baselines import REFERENCE
from vdiscope.engine.ledger import RETENTION, Ledger
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, floor, now, to_micros
from vdiscope.store import derived
from vdiscope.store.samples import Samples
from vdiscope.store.table import TableFile
from vdiscope.store.tables import Tables


def cutoff(days: int | None) -> datetime:
    """The oldest time that is kept."""
    return floor(now() - days * DAY, DAY) if days else ALL_TIME.start


def drop_samples(samples: Samples, expired: Sequence[TableFile]) -> None:
    """Freezes the figures of `expired`, which must be up to date, and those of the hour that looks back on them."""
    ledger = Ledger.load(samples.folder)
    edge = max(file.period.aligned(HOUR).end for file in expired) + HOUR
    ledger.frozen_before = max(edge, ledger.frozen_before or edge)
    ledger.save(samples.folder)
    samples.commit([], expired, batch=(RETENTION, to_micros(ledger.frozen_before)))


def drop_derived(tables: Tables, before: datetime) -> None:
    """What a kept baseline or incident is worked out from stays with it."""
    parts_from = floor(start_of_lasting(tables.incidents, before) - MINUTE, DAY)
    earlier = {
        **dict.fromkeys([tables.pool_hours, tables.site_baselines], before - REFERENCE - DAY),
        **dict.fromkeys([tables.finding_parts, tables.contacts], parts_from),
    }
    for table in tables.derived:
        derived.drop_before(table, earlier.get(table, before))
