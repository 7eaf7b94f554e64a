"""What people marked as changed. It is a table of its own, so that it outlives the raw samples and is quick to read."""

import polars as pl

from vdiscope.model.lines import as_text, read_lines
from vdiscope.store.declaration import SAMPLES, Job, Output, Reach, Work, columns

MEASUREMENT = "vdi_change"


def _changes(work: Work) -> None:
    lines = read_lines(work.samples, work.period, MEASUREMENT, ("text", "pool", "machine")).explode("time")
    rows = lines.select("time", as_text("pool"), as_text("text"), host=as_text("machine").str.to_lowercase())
    work.replace("changes", rows.filter(pl.col("text").is_not_null()).unique())


CHANGES = Job(
    "changes",
    _changes,
    [Output("changes", columns(times="time", texts="pool host text"))],
    {SAMPLES: Reach()},
    counters={MEASUREMENT: None},
)
