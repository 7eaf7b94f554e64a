"""The morning mail: what is wrong, for whom, and what to do."""

from vdiscope.reports import figures
from vdiscope.reports.brokers import broker_section
from vdiscope.reports.capacity import headroom_section
from vdiscope.reports.document import Report, Section, Table, quantity
from vdiscope.reports.fleet import estate_section, machines_section
from vdiscope.reports.incidents import incident_section, incident_table
from vdiscope.reports.recurring import recurring_incidents, recurring_table
from vdiscope.reports.scope import Scope
from vdiscope.reports.verdict import health_verdict, tiles

# Below the rules' levels, so that a cache is in the mail before it is an incident.
_NEAR_FULL_PCT = 70
_NEAR_FULL_HOURS = 24
_SLOWEST = 5
_FAILURES = {
    "logon": "Logons that failed",
    "appv_launch": "Launches that failed or timed out",
    "appv_launch_error": "Launch errors in App-V's log",
}


def health_report(scope: Scope) -> Report:
    recurring = recurring_incidents(scope)
    incidents = [each for each in scope.incidents if each["incident_id"] not in recurring]
    lasting = [each for each in incidents if each["lasts"]]
    start = scope.period.start
    sections = [
        incident_section(scope, "New incidents", [each for each in lasting if each["started_at"] >= start]),
        incident_section(
            scope, "Continuing incidents", [each for each in lasting if each["started_at"] < start]
        ),
        incident_section(scope, "Ended incidents", [each for each in incidents if not each["lasts"]]),
        _recurring(scope, [thread for threads in recurring.values() for thread in threads]),
        _silent(scope),
    ]
    if scope.extent:
        sections += [estate_section(scope), broker_section(scope), _caches(scope), _slowest(scope)]
        sections += [headroom_section(scope), figures.not_evaluated(scope), machines_section(scope)]
    return Report(
        "Estate health",
        scope.subtitle,
        health_verdict(scope),
        sections,
        tiles(scope),
        [incident_table(scope.incidents, "incidents")],
        scope.clock,
        scope.simulated,
    )


def _recurring(scope: Scope, threads: list[str]) -> Section:
    return Section("Recurring trouble", tables=[recurring_table(scope, threads)] if threads else [])


def _silent(scope: Scope) -> Section:
    rows = [
        each
        for each in scope.findings
        if each["kind"] == "silence" and (each["ended_at"] is None or each["ended_at"] > scope.period.start)
    ]
    headings = {"host": "Machine", "instance": "Feed", "started_at": "Silent since", "ended_at": "Until"}
    rows.sort(key=lambda each: each["ended_at"] is not None)
    table = Table("", headings | {"users_affected": "Users then"}, rows, file="silent-machines")
    none = (
        "No machine that was sending has stopped."
        if not (rows or scope.stale) and "silence" in scope.site.rules
        else ""
    )
    return Section("Silent machines", none, tables=[table])


def _caches(scope: Scope) -> Section:
    caches = scope.ask(
        """SELECT host, arg_max(pvs_cache_used_pct, time) AS used_pct, max(pvs_cache_used_pct) AS peak_pct,
               arg_max_null(pvs_free_gb, time) AS free_gb, arg_max_null(pvs_hours_to_full, time) AS hours_to_full
           FROM host_minutes WHERE time >= $start AND time < $end AND pvs_cache_used_pct IS NOT NULL
           GROUP BY host ORDER BY used_pct DESC, host"""
    )
    near = [
        each
        for each in caches
        if each["peak_pct"] >= _NEAR_FULL_PCT
        or (each["hours_to_full"] is not None and each["hours_to_full"] < _NEAR_FULL_HOURS)
    ]
    text = ""
    if caches and not near:
        fullest = max(caches, key=lambda each: each["peak_pct"])
        peak = quantity(fullest["peak_pct"], "%")
        text = f"None is near full. The fullest of {len(caches):,}, on {fullest['host']}, reached {peak}."
    headings = {"host": "Machine", "used_pct": "Latest %", "peak_pct": "Peak %", "free_gb": "Free GB"}
    note = f"Those that reached {_NEAR_FULL_PCT}%, or are on course to fill within {_NEAR_FULL_HOURS} hours."
    table = Table("", headings | {"hours_to_full": "Hours to full"}, near, note, "caches")
    return Section("PVS write caches", text, tables=[table])


def _slowest(scope: Scope) -> Section:
    tables = []
    for kind, title in {"logon": "Logons", "appv_launch": "App-V launches"}.items():
        rows = scope.ask(
            f"""SELECT time, user_name, host, ms / 1000 AS seconds,
                    if(kind = 'logon', NULL, name || if(cold, ' (cold)', '')) AS what,
                    median(ms) OVER (PARTITION BY name, cold) / 1000 AS usual_seconds,
                    count(*) OVER () AS runs
                FROM timings WHERE kind = $kind AND time >= $start AND time < $end
                    AND ms IS NOT NULL AND ok IS NOT false
                QUALIFY row_number() OVER (PARTITION BY cold ORDER BY ms DESC, time) <= {_SLOWEST}
                ORDER BY ms DESC, time""",
            kind=kind,
        )
        headings = {"user_name": "User", "what": "Application", "host": "Machine", "time": "When"}
        note = f"The slowest of {rows[0]['runs']:,}." if rows else ""
        tables.append(
            Table(
                title,
                headings | {"seconds": "Seconds", "usual_seconds": "Median"},
                rows,
                note,
                brief=("user_name", "what", "host", "seconds", "usual_seconds"),
            )
        )
    failures = scope.ask(
        """SELECT kind, count(*) AS runs FROM timings WHERE time >= $start AND time < $end AND NOT ok
           GROUP BY kind ORDER BY kind"""
    )
    said = [] if any(table.rows for table in tables) else ["No logon or launch was timed to its end."]
    said += [
        f"{_FAILURES[each['kind']]}: {each['runs']:,}." for each in failures if each["kind"] in _FAILURES
    ]
    return Section("Slowest logons and launches", " ".join(said), tables=tables)
