"""What each machine has sent lately, read from `samples` itself."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import duckdb

from vdiscope.model.machines import Estate
from vdiscope.model.sample_owners import NAMING_TAGS, senders
from vdiscope.periods import MICROSECOND, Period, from_micros
from vdiscope.store.samples import LIVE, Samples, origin_of

LATELY = timedelta(minutes=15)
# An agent's own delay in sending cannot be told from a clock that is this far behind.
CLOCK_TOLERANCE_SECONDS = 90
_NAMING = json.dumps(dict.fromkeys(NAMING_TAGS, "TEXT"))
_LATEST_SECONDS = 90
_STEADY_WITHIN_SECONDS = 30
_STEADY_FOR_SECONDS = 300


@dataclass
class LastSeen:
    # When each object or measurement and counter, in lower case, was last measured.
    counters: dict[tuple[str, str], datetime] = field(default_factory=dict)
    measurements: set[str] = field(default_factory=set)
    # For each live delivery, by its arrival, the time of the newest sample. Both are in microseconds.
    from_agent: dict[int, int] = field(default_factory=dict)
    from_vsphere: dict[int, int] = field(default_factory=dict)

    @property
    def last_arrival(self) -> datetime | None:
        arrivals = [*self.from_agent, *self.from_vsphere]
        return from_micros(max(arrivals)) if arrivals else None

    def current_counters(self) -> set[tuple[str, str]]:
        newest = max(self.counters.values())
        return {counter for counter, time in self.counters.items() if newest - time <= LATELY}

    def clock_skew_seconds(self, flush_seconds: float) -> float | None:
        deliveries = self.from_agent or self.from_vsphere
        # A write came at some moment of the `flush_seconds` after its arrival.
        leads = [(at / 1e6, (newest - at) / 1e6 - flush_seconds / 2) for at, newest in deliveries.items()]
        return _skew(leads) if leads else None


def _skew(leads: Sequence[tuple[float, float]]) -> float | None:
    """Data from the future proves a fast clock. Old data may be a backlog, unless it stays just as old."""
    # Only the latest deliveries tell, since the clock may have been set meanwhile.
    last = max(at for at, _ in leads)
    best = max(lead for at, lead in leads if last - at <= _LATEST_SECONDS)
    steady = [at for at, lead in leads if abs(best - lead) <= _STEADY_WITHIN_SECONDS]
    if best >= -CLOCK_TOLERANCE_SECONDS or max(steady) - min(steady) >= _STEADY_FOR_SECONDS:
        return round(best)
    return None


def last_seen(
    connection: duckdb.DuckDBPyConnection, samples: Samples, period: Period, estate: Estate
) -> dict[str, LastSeen]:
    """The samples of `period`, and the latest to arrive whatever their times, since a clock may be wrong."""
    live = [file for file in samples.files() if origin_of(file) == LIVE]
    since = max((file.highest["arrival"] for file in live), default=0) - LATELY // MICROSECOND
    files = {*samples.files_in(period), *(file for file in live if file.highest["arrival"] >= since)}
    # Events, a broker's rows, and timings that a probe files under its target, say nothing of a machine's agent.
    found = connection.sql(f"""
        SELECT host, to_json(naming)::TEXT AS tags, measurement, name, counter, arrival, epoch_us(max(time))
        FROM (
            SELECT host, measurement, lower(coalesce(object, measurement)) AS name, lower(counter) AS counter,
                   from_json(tags, '{_NAMING}') AS naming,
                   CASE WHEN origin = '{LIVE}' THEN arrival END AS arrival, time
            FROM {samples.parquet_sql(sorted(files, key=lambda file: file.path))}
            WHERE (({period.sql()}) OR (origin = '{LIVE}' AND arrival >= {since})) AND host IS NOT NULL
              AND measurement NOT IN ('vdi_timing', 'vdi_probe', 'vdi_poll', 'win_eventlog')
              AND NOT (regexp_matches(measurement, '^(citrix|horizon)_') AND contains(tags, '"broker":'))
        )
        GROUP BY GROUPING SETS ((host, naming, measurement, name, counter), (host, naming, measurement, arrival))
    """).pl()
    seen: dict[str, LastSeen] = defaultdict(LastSeen)
    machines = senders(found, estate)
    for machine, (_, _, measurement, name, counter, arrival, newest) in zip(
        machines, found.iter_rows(), strict=True
    ):
        each = seen[machine]
        each.measurements.add(measurement)
        if counter is not None:
            time = from_micros(newest)
            each.counters[name, counter] = max(time, each.counters.get((name, counter), time))
        elif arrival is not None:
            deliveries = each.from_vsphere if measurement.startswith("vsphere_") else each.from_agent
            deliveries[arrival] = max(newest, deliveries.get(arrival, newest))
    return dict(seen)
