"""A simulated estate: what its agents send, and what really happened."""

import io
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial

import polars as pl

from vdiscope.simulation import emit_hyperv, emit_sessions, emit_timings, emit_vsphere, emit_windows, truth
from vdiscope.simulation.fleet import NEVER, NOMINAL_MHZ, TURBO_MHZ, Fleet
from vdiscope.simulation.model import State, simulate
from vdiscope.simulation.plan import DAY, Plan, to_minute
from vdiscope.simulation.scheduling import schedule

CHUNK_LINES = 20_000  # about 4 MB
BLOCK_MACHINE_MINUTES = 24_000  # formatted at once, which bounds memory


class Estate:
    """Every minute's values follow from the plan alone, whichever periods are asked for and in any order.

    A period runs from the minute that holds `start` up to the minute that holds `end`, which is left out.
    So consecutive periods fit together, and one that ends now has nothing from the future. Without them it
    is the plan's period. The estate goes on living after that.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._fleet = Fleet(plan)
        self.incidents = schedule(plan, self._fleet)
        self._day = lru_cache(maxsize=1)(partial(simulate, self._fleet, self.incidents))

    def inventory_csv(self) -> str:
        fleet = self._fleet
        columns = {
            "host": fleet.names,
            "role": [None if role == "server" else str(role) for role in fleet.role],
            "pool": fleet.pool,
            "baseline": None,
            "cpu_cores": fleet.cores,
            "cpu_mhz": NOMINAL_MHZ,
            "turbo_mhz": [TURBO_MHZ if role == "esxi" else None for role in fleet.role],
            "users": None,
            "mem_gb": fleet.mem_gb,
        }
        return pl.DataFrame(columns).write_csv()

    def lines(self, start: datetime | None = None, end: datetime | None = None) -> Iterator[bytes]:
        """Line protocol, in chunks of whole lines that each fit one write request."""
        detailed_from = to_minute(self.plan.per_session_from) if self.plan.per_session_from else NEVER
        step = max(BLOCK_MACHINE_MINUTES // len(self._fleet), 1)
        for day, minutes in self._days(start, end):
            events = emit_timings.events(day)
            for first in minutes[::step]:
                stop = min(first + step, minutes.stop)
                state = day.between(first, stop)
                block = [
                    *emit_windows.emit(state),
                    *emit_vsphere.emit(state),
                    *emit_hyperv.emit(state),
                    *emit_sessions.emit(state, detailed_from),
                    events.filter(pl.col("minute").is_between(first, stop, closed="left"))["line"],
                ]
                for chunk in pl.concat(block, rechunk=False).to_frame().iter_slices(CHUNK_LINES):
                    body = io.BytesIO()
                    chunk.write_csv(body, include_header=False, quote_style="never")
                    yield body.getvalue()

    def truth(self, start: datetime | None = None, end: datetime | None = None) -> pl.DataFrame:
        """A row for each running machine and minute. `complete` is false where a source was silent."""
        days = self._days(start, end)
        frames = [truth.host_minutes(day.between(minutes.start, minutes.stop)) for day, minutes in days]
        if not frames:
            raise ValueError(f"the period from {start} to {end} holds no whole minute")
        return pl.concat(frames)

    def _days(self, start: datetime | None, end: datetime | None) -> Iterator[tuple[State, range]]:
        """Each day that the period touches, with the period's minutes in it."""
        first, stop = to_minute(start or self.plan.start), to_minute(end or self.plan.end)
        while first < stop:
            day = self._day(first // DAY)
            yield day, range(first, min(stop, day.minutes.stop))
            first = day.minutes.stop
