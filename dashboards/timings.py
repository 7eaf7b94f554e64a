"""Launches, logons and probes. Cold and warm launches are never pooled."""

from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models.dashboard import Dashboard

from .board import board, host_variable
from .panels import COUNT, USER, Column, Panel, graph, host_column, listing, time_column
from .queries import CHOSEN, TOP, hosts_that_time, series

_MEDIAN = "median(ms) FILTER (ok IS NOT false)"
_NAME = "coalesce(name, kind)"
_LAUNCH = Column("Launch", "CASE cold WHEN true THEN 'cold' WHEN false THEN 'warm' END")
_WHAT = (Column("Kind", "kind"), Column("Name", "name"), _LAUNCH)


def _timings(where: str) -> str:
    return f"timings WHERE $__timeFilter(time) AND {where}"


def timing_graph(title: str, where: str, labels: dict[str, str], rule: str | None, width: int = 12) -> Panel:
    return graph(
        title,
        f"The median of those that did not fail, for the {TOP} that go highest. Failures are in the table.",
        series(_timings(where), _MEDIAN, labels),
        unit=units.Milliseconds,
        name=list(labels),
        rule=rule,
        width=width,
    ).show_points(common.VisibilityMode.ALWAYS)


def timing_table(title: str, where: str) -> Panel:
    return listing(
        title,
        "Times are of the runs that did not fail. `Failed` includes timeouts. Logons come first, then the worst.",
        [
            *_WHAT,
            Column("Runs", "count(*)", COUNT),
            Column("Median", _MEDIAN, units.Milliseconds, decimals=1),
            Column("95th percentile", "quantile_cont(ms, 0.95) FILTER (ok IS NOT false)", units.Milliseconds),
            Column("Failed", "failed_pct(ok)", units.Percent, decimals=1),
        ],
        f"{_timings(where)} GROUP BY kind, name, cold",
        order="kind = 'logon' DESC, kind = 'logon_phase' DESC, "
        '"Failed" > 0 DESC NULLS LAST, "95th percentile" DESC, kind, name, cold DESC',
    )


def longest_waits(where: str) -> Panel:
    return listing(
        "Longest waits",
        "Single launches and logons, the longest first.",
        [
            time_column("At", "time"),
            USER,
            host_column("session-host"),
            *_WHAT,
            Column("Took", "ms", units.Milliseconds, decimals=1),
            Column("Outcome", "CASE ok WHEN true THEN 'ok' WHEN false THEN 'failed' END"),
        ],
        _timings(where),
        order="ms DESC NULLS LAST, time",
    )


def logons() -> Dashboard:
    kinds = "kind NOT IN ('http', 'broker', 'poll')"
    launches = f"kind = 'appv_launch' AND {CHOSEN}"
    # The rule for cold launches also judges those of which that is not known.
    first = f"{_NAME} || CASE WHEN cold IS NULL THEN ' (cold or warm)' ELSE '' END"
    panels = [
        timing_graph(
            "Cold App-V launches",
            f"cold IS NOT false AND {launches}",
            {"app": first},
            "appv_cold_launch_slow",
        ),
        timing_graph(
            "Warm App-V launches", f"cold IS false AND {launches}", {"app": _NAME}, "appv_warm_launch_slow"
        ),
        timing_graph("Logons", f"kind = 'logon' AND {CHOSEN}", {"host": "host"}, "logon_slow"),
        timing_graph("Logon phases", f"kind = 'logon_phase' AND {CHOSEN}", {"phase": _NAME}, None),
        timing_table("Launches and logons", f"{kinds} AND {CHOSEN}"),
        longest_waits(f"{kinds} AND kind <> 'logon_phase' AND {CHOSEN}"),
    ]
    choose = host_variable("Host", hosts_that_time(kinds))
    return board("logons", "App-V and logons", "What people wait for.", panels, choose=choose, last="24h")
