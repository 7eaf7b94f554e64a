"""The SQL that several panels share. Grafana expands `$__macros` and `${variables}`."""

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

MINUTES_OF_LAST_DAY = "fleet_minutes WHERE time BETWEEN now() - INTERVAL 1 DAY AND now() + INTERVAL 1 MINUTE"
# NULL after a day without data.
DATA_AGE_MINUTES = f"""(
    SELECT CASE WHEN count(*) > 0 THEN greatest(epoch(now() - max(time)) / 60 - 1, 0) END
    FROM {MINUTES_OF_LAST_DAY})"""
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


def summed_up(metric: str) -> str:
    """The aggregate that joins rows of `figures` or `totals`."""
    return rollup_sql(SITE.catalog, metric)


def peak(metric: str) -> str:
    return summed_up(f"{metric}_peak")


def series(
    source: str,
    value: str,
    labels: dict[str, str],
    *,
    lowest: bool = False,
    step: str = STEP,
    bounds: str | None = None,
) -> str:
    """A line for each of the `TOP` combinations of labels that go highest.

    A step with no data gets a NULL, or Grafana would draw a line across the gap.
    `bounds` selects the labels of the lines to choose from, each with a `bound` that none of its points passes.
    The points of a line that cannot be among those shown are then never worked out.
    """

    def start_of_step(time: str) -> str:
        return f"date_bin({step}, {time}, TIMESTAMP '1970-01-01')"

    def points(rows: str) -> str:
        return f"""SELECT {start_of_step("time")} AS time, {expressions}, ({value})::DOUBLE AS value
    FROM {rows}
    GROUP BY {positions}"""

    names = ", ".join(labels)
    expressions = ", ".join(name if name == sql else f"{sql} AS {name}" for name, sql in labels.items())
    positions = ", ".join(str(position) for position in range(1, len(labels) + 2))
    # Lines are shown in the order of this, and then of their labels.
    score, sign = ("min(value)", "") if lowest else ("-max(value)", "-")
    steps = {"points": points(source)}
    if bounds:
        steps = {
            "bounds": f"SELECT {names}, ({sign}bound::DOUBLE, {names}) AS best FROM ({bounds})",
            "likely": f"FROM bounds ORDER BY best LIMIT {TOP}",
            "likely_points": points(f"(FROM {source}) SEMI JOIN likely USING ({names})"),
            "to_beat": f"""SELECT if(count(*) = {TOP}, max(place), NULL) AS place
    FROM (SELECT ({score}, {names}) AS place FROM likely_points WHERE value IS NOT NULL GROUP BY {names})""",
            "possible": f"SELECT {names} FROM bounds ANTI JOIN likely USING ({names}), to_beat "
            "WHERE place IS NULL OR best < place",
            "points": "FROM likely_points UNION ALL\n    "
            + points(f"(FROM {source}) SEMI JOIN possible USING ({names})"),
        }
    steps |= {
        "shown": f"""SELECT {names} FROM points WHERE value IS NOT NULL
    GROUP BY {names} ORDER BY {score}, {names} LIMIT {TOP}""",
        "steps": f"FROM generate_series({start_of_step(FROM)}, {TO}, {step}) AS steps(time)",
    }
    named = ", ".join(f"{name} AS (\n    {sql}\n)" for name, sql in steps.items())
    return f"""WITH {named}
SELECT time, {names}, value
FROM steps CROSS JOIN shown LEFT JOIN points USING (time, {names})
ORDER BY 1"""


def host_series(metric: str, where: str, *, lowest: bool, few: bool) -> str:
    """Unless `few`, `where` is on `host` alone, and is tested once for each machine, not for each row."""
    if few:
        return series(
            figures(f"{metric} IS NOT NULL AND {where}"), summed_up(metric), {"host": "host"}, lowest=lowest
        )
    # No mean passes its machine's most extreme row.
    rows = figures("true")
    bounds = (
        f"SELECT host, {'min' if lowest else 'max'}({metric}) AS bound FROM {rows} "
        f"WHERE {metric} IS NOT NULL GROUP BY host HAVING {where}"
    )
    return series(rows, summed_up(metric), {"host": "host"}, lowest=lowest, bounds=bounds)


def hosts_where(condition: str) -> str:
    """The week before the range counts too, so that a link to a silent machine still finds it."""
    return f"SELECT DISTINCT host FROM host_hours WHERE {_LATELY} AND {condition}"


def hosts_that_time(kinds: str) -> str:
    return f"SELECT DISTINCT host FROM timings WHERE {_LATELY} AND host IS NOT NULL AND {kinds}"


_LATELY = f"time BETWEEN {FROM} - INTERVAL 7 DAY AND {TO}"


def pool_users_by_hour(start: str) -> str:
    """As `users_between(..., hourly := true)`, from far fewer rows."""
    return f"""SELECT time, pool, sum(total_users) AS users FROM fleet_hours
    WHERE time >= last_hour({start}) AND time < {TO} AND counts_users AND total_users IS NOT NULL GROUP BY time, pool"""


# Each pool's users at each time of the range.
USERS_BY_POOL = f"""(FROM users_between({FROM}, {TO}) WHERE NOT {_IS_LONG}
    UNION ALL FROM ({pool_users_by_hour(FROM)}) WHERE {_IS_LONG})"""
