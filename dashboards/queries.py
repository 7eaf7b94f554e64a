"""The SQL that several panels share. Grafana expands `$__macros` and `${variables}`."""

from vdiscope.definitions.catalog import Metric
from vdiscope.model.rollup import rollup_sql

from .packaged import SITE

TOP = 10
MOST_ROWS = 200
FROM, TO = "$__timeFrom()::TIMESTAMPTZ", "$__timeTo()::TIMESTAMPTZ"
CHOSEN = "host IN (${host:sqlstring})"
HYPERVISOR = "coalesce(role, '') IN ('esxi', 'hyperv')"
POOL_AND_LAYER = "pool || ' (' || coalesce(role, 'no role') || ')'"
DASHBOARD_OF_ROLE = (
    f"CASE WHEN {HYPERVISOR} THEN 'hypervisor' WHEN role IN ('web', 'broker') THEN 'web' "
    "WHEN role = 'pvs' THEN 'storage' ELSE 'session-host' END"
)

_IS_LONG = "reads_hours($__timeFrom(), $__timeTo())"
STEP = f"greatest($__interval, CASE WHEN {_IS_LONG} THEN INTERVAL 1 HOUR ELSE INTERVAL 1 MINUTE END)"

# NULL after a day without data.
DATA_AGE_MINUTES = """(
    SELECT CASE WHEN count(*) > 0 THEN greatest(epoch(now() - max(time)) / 60 - 1, 0) END
    FROM host_minutes WHERE time BETWEEN now() - INTERVAL 1 DAY AND now() + INTERVAL 1 MINUTE)"""
# vdiscope itself may be quiet for as long as a machine may, or for as long as it may by default.
_QUIET = (
    f"coalesce((FROM rules SELECT raise_level WHERE rule = 'silence'), {SITE.rules['silence'].raise_level:g})"
)
# Figures can look fresh while the rules fail, or from a clock that runs ahead, so the server's own notes count too.
_BEHIND = (
    "greatest(minutes_behind('job_lag_seconds', now()), minutes_behind('last_write_age_seconds', now()), 0)"
)
FRESH = f"coalesce({DATA_AGE_MINUTES} <= {_QUIET} AND {_BEHIND} <= {_QUIET}, false)"


GOING_ON = "going_on(ended_at, stale_at, now())"
OVERLAPS_RANGE = f"started_at <= {TO} AND last_seen_at >= {FROM}"


def start_of_last(days: int) -> str:
    """Bounds the work on a view that has no hourly form."""
    return f"greatest({FROM}, {TO} - INTERVAL {days} DAY)"


def figures(where: str, start: str = "$__timeFrom()") -> str:
    """Rows of `host_minutes`, or over a long range of `host_hours`."""
    return f"(FROM host_rows_between({start}, $__timeTo()) WHERE {where})"


def totals(where: str, start: str = "$__timeFrom()") -> str:
    """Rows that cover exactly the range, for a figure of all of it."""
    return f"(FROM figures_between({start}, $__timeTo()) WHERE {where})"


def over_time(metric: Metric) -> str:
    return summed_up(metric.name)


def summed_up(metric: str) -> str:
    """The aggregate that joins rows of `figures` or `totals`."""
    return rollup_sql(SITE.catalog, metric)


def peak(metric: str) -> str:
    return summed_up(f"{metric}_peak")


def series(source: str, value: str, labels: dict[str, str], *, lowest: bool = False, step: str = STEP) -> str:
    """A line for each of the `TOP` combinations of labels that go highest.

    A step with no data gets a NULL, or Grafana would draw a line across the gap.
    """

    def start_of_step(time: str) -> str:
        return f"date_bin({step}, {time}, TIMESTAMP '1970-01-01')"

    names = ", ".join(labels)
    expressions = ", ".join(name if name == sql else f"{sql} AS {name}" for name, sql in labels.items())
    positions = ", ".join(str(position) for position in range(1, len(labels) + 2))
    return f"""WITH points AS (
    SELECT {start_of_step("time")} AS time, {expressions}, ({value})::DOUBLE AS value
    FROM {source}
    GROUP BY {positions}
), shown AS (
    SELECT {names} FROM points WHERE value IS NOT NULL
    GROUP BY {names} ORDER BY {"min(value)" if lowest else "max(value) DESC"}, {names} LIMIT {TOP}
), steps AS (
    FROM generate_series({start_of_step(FROM)}, {TO}, {step}) AS steps(time)
)
SELECT time, {names}, value
FROM steps CROSS JOIN shown LEFT JOIN points USING (time, {names})
ORDER BY 1"""


def hosts_where(condition: str) -> str:
    """The week before the range counts too, so that a link to a silent machine still finds it."""
    return f"SELECT DISTINCT host FROM host_hours WHERE {_LATELY} AND {condition}"


def hosts_that_time(kinds: str) -> str:
    return f"SELECT DISTINCT host FROM timings WHERE {_LATELY} AND host IS NOT NULL AND {kinds}"


_LATELY = f"time BETWEEN {FROM} - INTERVAL 7 DAY AND {TO}"


# Each pool's users at each time of the range.
USERS_BY_POOL = f"users_between($__timeFrom(), $__timeTo(), hourly := {_IS_LONG})"
