"""What one period of raw samples gives. Rows outside the period are incomplete, and the caller drops them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from vdiscope.definitions.catalog import Catalog, Metric
from vdiscope.definitions.names import NamingFor
from vdiscope.definitions.site import Site
from vdiscope.model import formulas, timings
from vdiscope.model.expressions import tag
from vdiscope.model.host_minutes import host_minutes
from vdiscope.model.lines import read_lines
from vdiscope.model.machines import Matched, match
from vdiscope.model.series import SeriesIndex, counters_of, machine_names, read_series, spellings_in
from vdiscope.model.user_minutes import LISTS_REACH, SESSION_FIELDS, user_minutes
from vdiscope.periods import MINUTE, Period
from vdiscope.store.tables import Tables

RowsByTable = dict[str, pl.DataFrame]
_SESSIONS, _EVENTS, _TIMERS = "vdi_session", "win_eventlog", "vdi_timing"


@dataclass(frozen=True)
class Window:
    tables: Tables
    site: Site
    period: Period
    users_by_origin: Mapping[str, float]
    naming_for: NamingFor

    def machines(self) -> RowsByTable:
        """It needs the stored minutes before it, so windows are done in order of time."""
        before = Period(self.period.start - formulas.LOOK_BACK, self.period.start)
        earlier = formulas.read_earlier(self.tables.host_minutes, before, self.site.catalog)
        minutes = host_minutes(
            self._matched(self.site.catalog.metrics), earlier, self.site, self.users_by_origin
        )
        return {"host_minutes": minutes.hosts, "instance_minutes": minutes.instances}

    def people(self) -> RowsByTable:
        reach = self.period.widened(LISTS_REACH, LISTS_REACH)
        lists = self._named(read_lines(self.tables.samples, reach, _SESSIONS, SESSION_FIELDS))
        if lists.is_empty():
            return {"user_minutes": pl.DataFrame()}
        return {"user_minutes": user_minutes(lists, self._matched(self.site.catalog.session_metrics))}

    def timings(self) -> RowsByTable:
        samples, entries = self.tables.samples, self.site.events
        events = read_lines(
            samples,
            Period(self.period.start - timings.EVENTS_LOOK_BACK, self.period.end),
            _EVENTS,
            timings.event_fields(entries),
            tag("Source").is_in([entry.provider for entry in entries]).fill_null(True),
        )
        events = self._named(timings.at_their_origin(events)).explode("time", "tie")
        timers = self._named(read_lines(samples, self.period, _TIMERS, timings.TIMING_FIELDS))
        timed = timings.from_helpers(timers.explode("time"))
        logged = [timings.from_events(events, entry) for entry in entries if events.height]
        return {"timings": pl.concat([timed, *logged], how="diagonal")}

    def _matched(self, metrics: Mapping[str, Metric]) -> Matched:
        catalog = self.site.catalog
        index = SeriesIndex(read_series(self.tables.samples, self.period, catalog, metrics.values()), catalog)
        return match(index, metrics, self.naming_for)

    def _named(self, lines: pl.DataFrame) -> pl.DataFrame:
        return machine_names(lines, self.naming_for(spellings_in([lines["host"]])), "host")


def wanted_counters(catalog: Catalog) -> dict[str, set[str] | None]:
    """All that any step reads. None stands for a whole measurement."""
    counters = counters_of(catalog, [*catalog.metrics.values(), *catalog.session_metrics.values()])
    return {**counters, **dict.fromkeys([_SESSIONS, _EVENTS, _TIMERS])}


@dataclass(frozen=True)
class Step:
    rows: Callable[[Window], RowsByTable]
    # A sample can change this step's rows so far before and after its own time.
    before: timedelta
    after: timedelta
    # A period of up to this length is never cut into windows.
    shortest: timedelta = MINUTE


STEPS = (
    Step(Window.machines, timedelta(0), formulas.LOOK_BACK),
    # Each window reads the lists on both sides of it, so shorter ones would mostly read those again.
    Step(Window.people, LISTS_REACH, LISTS_REACH, shortest=4 * MINUTE),
    Step(Window.timings, timedelta(0), timings.EVENTS_LOOK_BACK),
)
