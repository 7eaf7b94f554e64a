"""Deletes what has passed its retention, and changes nothing that is kept."""

from collections.abc import Sequence
from datetime import datetime

from vdiscope.engine.ledger import RETENTION, Ledger
from vdiscope.engine.tables import Tables
from vdiscope.periods import HOUR, to_micros
from vdiscope.store import derived
from vdiscope.store.samples import Samples
from vdiscope.store.table import TableFile
from vdiscope.supervision import beat


def drop_samples(samples: Samples, expired: Sequence[TableFile]) -> None:
    """Freezes the figures of `expired`, and those of the hour that looks back on them, once they are up to date."""
    ledger = Ledger.load(samples.folder)
    edge = max(file.period.aligned(HOUR).end for file in expired) + HOUR
    if any(periods[0].start < edge for each in ledger.backlogs for periods in each.periods.values()):
        return
    ledger.frozen_before = max(edge, ledger.frozen_before or edge)
    ledger.save(samples.folder)
    samples.commit([], expired, batch=(RETENTION, to_micros(ledger.frozen_before)))


def drop_derived(tables: Tables, before: datetime) -> None:
    edges = {name: output.keep_from(tables, before) for name, output in tables.outputs.items()}
    for name, edge in edges.items():
        beat()
        derived.drop_before(tables[name], edge)
