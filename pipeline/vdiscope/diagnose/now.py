"""What is wrong at present, who is affected, and the culprits."""

from dataclasses import dataclass
from datetime import datetime

from duckdb import DuckDBPyConnection

from vdiscope.definitions.site import Site
from vdiscope.detect.silence import allowed_gap
from vdiscope.periods import DAY, MINUTE, Period, now
from vdiscope.query.coverage import coverage
from vdiscope.query.records import records

_INCIDENTS = """
    SELECT incident_id, latest_severity AS severity, summary, started_at, last_seen_at, host, pool, culprit, change,
           users_affected, coalesce(people, []) AS people, evidence, advice
    FROM incidents
    LEFT JOIN (SELECT incident_id, evidence FROM causes WHERE rank = 1) USING (incident_id)
    LEFT JOIN (SELECT incident_id, list(user_name ORDER BY user_name) AS people FROM affected_people GROUP BY 1)
        USING (incident_id)
    WHERE going_on(ended_at, stale_at, $as_of) AND started_at <= $as_of + INTERVAL 1 DAY
    ORDER BY severity, kind = 'deviation', users_affected DESC NULLS LAST, started_at, incident_id"""


@dataclass(frozen=True)
class OpenIncident:
    incident_id: str
    severity: str
    summary: str
    started_at: datetime
    last_seen_at: datetime
    host: str | None
    pool: str | None
    culprit: str | None
    change: str | None
    users_affected: float | None
    people: list[str]
    evidence: str | None
    advice: str | None


@dataclass(frozen=True)
class Present:
    # The end of the newest minute of data, or None if there is none.
    newest_data: datetime | None
    # If not, the incidents are those at the end of the data, and nothing is known of the present.
    fresh: bool
    # Those with data in its last minutes.
    machines: int
    # The rules that some of them should have and lack the counters for.
    not_evaluated: list[str]
    incidents: list[OpenIncident]


def present(connection: DuckDBPyConnection, site: Site) -> Present:
    clock, quiet = now(), allowed_gap(site.silence)
    newest = _newest(connection, clock)
    if newest is None:
        return Present(None, False, 0, [], [])
    fresh = clock - newest <= quiet
    incidents = records(connection, _INCIDENTS, {"as_of": clock if fresh else newest})
    sql = f"SELECT DISTINCT host FROM host_minutes WHERE {Period(newest - quiet, newest).sql()}"
    hosts = {row["host"] for row in records(connection, sql)}
    checks = coverage(connection, site, Period(newest - 60 * MINUTE, newest))
    # An hour without a logon or a launch is no gap in the counters.
    lacking = {
        each.rule.name for each in checks if each.why_not and each.host in hosts and not each.rule.timing_kind
    }
    return Present(newest, fresh, len(hosts), sorted(lacking), [OpenIncident(**row) for row in incidents])


def _newest(connection: DuckDBPyConnection, clock: datetime) -> datetime | None:
    """The last day is tried first, which spares a search of all history."""
    for since in (f"time >= '{clock - DAY}'", "true"):
        latest = (
            f"(SELECT max(time) FROM {view} WHERE {since} AND time <= '{clock}')"
            for view in ("host_minutes", "timings")
        )
        newest: datetime | None = records(connection, f"SELECT greatest({', '.join(latest)}) AS time")[0][
            "time"
        ]
        if newest:
            return newest + MINUTE
    return None
