"""The data that one report is about."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property

import polars as pl
from duckdb import DuckDBPyConnection

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site, load_site
from vdiscope.engine.tables import Tables
from vdiscope.model.rollup import rollup_sql
from vdiscope.periods import ALL_TIME, MICROSECOND, MINUTE, Period, floor, from_micros, now
from vdiscope.query.coverage import Coverage, coverage
from vdiscope.query.records import Record, records
from vdiscope.query.views import connect_to
from vdiscope.reports.clock import Clock
from vdiscope.reports.extent import Stretch, hull, is_capture, main_period
from vdiscope.reports.sources import Source, fitted
from vdiscope.store.declaration import TablesByName
from vdiscope.studies.changes import Mark, marks
from vdiscope.studies.plateau import Plateau, stated_plateaus

# Agents, the collector and the jobs together take a few minutes. Beyond this, data has stopped.
STALE_AFTER = 15 * MINUTE


@dataclass(frozen=True)
class Scope:
    connection: DuckDBPyConnection
    site: Site
    tables: TablesByName
    clock: Clock
    simulated: bool
    # The moment that the report speaks for.
    as_of: datetime
    period: Period = ALL_TIME

    def ask(self, sql: str, **values: object) -> list[Record]:
        """`$start` and `$end` are the period's, unless given."""
        return records(self.connection, sql, self._ends(sql) | values)

    def frame(self, sql: str, **values: object) -> pl.DataFrame:
        """As `ask`, for many rows."""
        rows: pl.DataFrame = self.connection.sql(sql, params=self._ends(sql) | values).pl()
        return rows

    def rollup(self, figure: str) -> str:
        """Its aggregate over rows of `stored.host_minutes` or `figures_between`."""
        return rollup_sql(self.site.catalog, figure)

    def _ends(self, sql: str) -> dict[str, object]:
        return {name: time for name, time in vars(self.period).items() if f"${name}" in sql}

    def over(self, period: Period) -> "Scope":
        return replace(self, period=period)

    def latest(self, length: timedelta | None, start: datetime | None = None) -> "Scope":
        """From `start`, or else the last `length` of the data, or all of it."""
        everything = self.over(Period(ALL_TIME.start, self.as_of))
        if start:
            return self.over(Period(start, self.as_of))
        if length is None:
            return self.over(everything.covered or everything.period)
        end = everything.extent.end if everything.extent else self.as_of
        return self.over(Period(end - length, end))

    @cached_property
    def extent(self) -> Period | None:
        """The part of the period from its first figure to its last, without stray ones."""
        return main_period(self.hours, self._captures)

    @property
    def covered(self) -> Period | None:
        """The extent, widened to hold the captures whose counters give no figure."""
        return hull([*filter(None, [self.extent]), *self.period.within(self._captures)])

    @cached_property
    def _captures(self) -> list[Period]:
        files = self.ask(
            """SELECT first_time, last_time FROM imports
               WHERE first_time IS NOT NULL AND format IN ('perfmon', 'esxtop', 'line-protocol')"""
        )
        spans = (Period(row["first_time"], row["last_time"] + MICROSECOND).aligned(MINUTE) for row in files)
        return [
            Period(each.start.astimezone(UTC), each.end.astimezone(UTC)) for each in spans if is_capture(each)
        ]

    @cached_property
    def hours(self) -> list[Stretch]:
        """From the first to the last figure of each hour that has any."""
        rows = self.frame(
            f"""SELECT epoch_us(min(time)), epoch_us(max(time)), count(*)
                FROM (SELECT time FROM host_minutes UNION ALL SELECT time FROM timings
                      UNION ALL SELECT time FROM connections)
                WHERE {self.period.sql()} GROUP BY floor(epoch_ms(time) / 3.6e6) ORDER BY 1"""
        ).iter_rows()
        return [
            Stretch(
                Period(floor(from_micros(first), MINUTE), floor(from_micros(last), MINUTE) + MINUTE), count
            )
            for first, last, count in rows
        ]

    @property
    def stale(self) -> bool:
        return self.extent is None or self.as_of - self.extent.end > STALE_AFTER

    @cached_property
    def hosts(self) -> list[Record]:
        """Hypervisors first, and the busiest first."""
        return self.ask(
            """FROM hosts_between($start, $end)
               ORDER BY coalesce(role IN ('esxi', 'hyperv'), false) DESC, cpu_pct_peak DESC, cpu_pct DESC, host"""
        )

    @cached_property
    def host_names(self) -> set[str]:
        return {host["host"] for host in self.hosts}

    @cached_property
    def checks(self) -> list[Coverage]:
        return fitted(coverage(self.connection, self.site, self.period), self.source)

    @cached_property
    def source(self) -> Source | None:
        """The one kind of counter file that the period's data comes from, if it is so."""
        formats = {row["format"] for row in self.ask("SELECT DISTINCT format FROM imports")}
        live = "SELECT 1 FROM samples WHERE time >= $start AND time < $end AND origin = 'live' LIMIT 1"
        source: Source = "esxtop" if "esxtop" in formats else "perfmon"
        return source if formats == {source} and not self.ask(live) else None

    @cached_property
    def plateaus(self) -> list[Plateau]:
        return stated_plateaus(self.connection, self.period)

    @cached_property
    def changes(self) -> list[Mark]:
        return marks(self.connection, self.period)

    @cached_property
    def findings(self) -> list[Record]:
        """All findings of the incidents that touch the period."""
        return self.ask(
            """SELECT f.*, r.unit, r.metric FROM findings f LEFT JOIN rules r USING (rule)
               WHERE incident_id IN (SELECT unnest($ids::VARCHAR[]))
               ORDER BY severity, started_at, host, rule, instance""",
            ids=[each["incident_id"] for each in self.incidents],
        )

    @cached_property
    def findings_by_incident(self) -> dict[str, list[Record]]:
        grouped = defaultdict(list)
        for finding in self.findings:
            grouped[finding["incident_id"]].append(finding)
        return grouped

    @cached_property
    def incidents(self) -> list[Record]:
        """Worst first. `lasts` says whether one was still going on at the end of the period.

        One that was critical only before the period is a warning.
        """
        return self.ask(
            """SELECT * REPLACE (if(critical_until <= $start AND last_seen_at > $start, 'warning', severity)
                                 AS severity), going_on(ended_at, stale_at, $end) AS lasts FROM incidents
               WHERE (started_at < $end OR started_at = $end AND kind = 'silence')
                 AND (last_seen_at > $start OR going_on(ended_at, stale_at, $start))
               ORDER BY severity, lasts DESC, users_affected DESC NULLS LAST, started_at, incident_id"""
        )

    @property
    def subtitle(self) -> str:
        return f"{self.clock.span_text(self.period.start, self.period.end, year=True)} ({self.clock.zone})"


@contextmanager
def open_scope(
    folder: DataFolder, as_of: datetime | None = None, zone: tzinfo | None = None, site: Site | None = None
) -> Iterator[Scope]:
    site = site or load_site(folder)
    with connect_to(folder, site) as connection:
        yield Scope(
            connection,
            site,
            Tables(folder, site),
            Clock(zone or site.config.zone),
            folder.demo_marker.exists(),
            as_of or now(),
        )
