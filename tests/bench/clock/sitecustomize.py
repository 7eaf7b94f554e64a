"""On PYTHONPATH, this sets the clock of vdiscope's jobs ahead, so that a benchmark can choose the time of day."""

import os
from datetime import UTC, datetime, timedelta

from vdiscope import periods

AHEAD = timedelta(seconds=int(os.environ["BENCH_SECONDS_AHEAD"]))
periods.now = lambda: datetime.now(UTC) + AHEAD
