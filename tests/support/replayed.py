"""A simulated estate played again so that it ends now, for tests that need the present and the same data."""

from dataclasses import replace

import polars as pl

from vdiscope.periods import MICROSECOND, MINUTE, floor, now

_TIME_DIGITS = 19


class Replayed:
    def __init__(self, estate):
        self._estate, self._shift = estate, floor(now(), MINUTE) - estate.plan.end
        self.plan = replace(estate.plan, start=estate.plan.start + self._shift)
        self.incidents = [
            replace(each, start=each.start + self._shift, end=each.end and each.end + self._shift)
            for each in estate.incidents
        ]
        self.inventory_csv = estate.inventory_csv

    def lines(self, *period):
        line = pl.first()
        time = line.str.tail(_TIME_DIGITS).cast(pl.Int64) + self._shift // MICROSECOND * 1000
        shifted = (line.str.head(-_TIME_DIGITS) + time.cast(pl.String) + "\n").str.join()
        for chunk in self._estate.lines(*(end - self._shift for end in period)):
            yield pl.DataFrame([chunk.decode().splitlines()]).select(shifted).item().encode()

    def truth(self):
        return self._estate.truth().with_columns(pl.col("time") + self._shift)
