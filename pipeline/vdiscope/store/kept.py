"""Derived rows whose samples were lost to damage. They cannot be worked out again, so they stay."""

import polars as pl

from vdiscope.periods import MINUTE, Period
from vdiscope.store import derived
from vdiscope.store.damage import losses
from vdiscope.store.table import Table


def with_kept_rows(table: Table, period: Period, rows: pl.DataFrame, only: pl.Expr | bool) -> pl.DataFrame:
    """`rows`, except that where samples are lost, a machine keeps the rows that it has for a moment."""
    lost = period.within(
        # What lay in the future when the loss was found is still to be measured.
        Period(loss.period.start, min(loss.period.end, loss.found_at)).aligned(MINUTE)
        for loss in losses(table.folder)
        if loss.table == "samples" and loss.period.start < loss.found_at
    )
    if not lost:
        return rows
    kept = pl.concat(derived.read(table, part, where=only) for part in lost)
    new = derived.conformed(rows, table.columns)
    return pl.concat([kept, new.join(kept, on=["time", "host"], how="anti", nulls_equal=True)])
