"""`doctor`'s checks of each machine: its last report, its clock, its counters and its rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import get_args

import duckdb

from vdiscope.clients.counters import Counter, expected_counters
from vdiscope.definitions.inventory import Role
from vdiscope.definitions.site import Site
from vdiscope.detect.silence import RETIRED_AFTER, allowed_gap
from vdiscope.diagnose.checks import Check
from vdiscope.diagnose.last_seen import CLOCK_TOLERANCE_SECONDS, LATELY, LastSeen, last_seen
from vdiscope.display import counted, some_of
from vdiscope.engine.tables import Tables
from vdiscope.model.sample_owners import stored_estate
from vdiscope.periods import DAY, HOUR, MINUTE, Period, now
from vdiscope.query.coverage import coverage
from vdiscope.query.records import Record, records

# A counter, and the names by which `samples` may hold it.
Wanted = Sequence[tuple[Counter, set[tuple[str, str]]]]
_VSPHERE = "vsphere_"
_MINUTES_WANTED = "minutes of data"


def check_hosts(
    connection: duckdb.DuckDBPyConnection, tables: Tables, site: Site, *, simulated: bool
) -> list[Check]:
    """For each machine its `host` row, and then a row for each fault."""
    newest = connection.sql("SELECT max(time) FROM stored.host_minutes WHERE time <= now()").fetchall()[0][0]
    end = newest + MINUTE if newest else now()
    lately = Period(end - LATELY, end)
    # A machine that has been silent for longer is taken as retired.
    hosts = _hosts(connection, "time >= $chosen", end - RETIRED_AFTER)
    estate = stored_estate(tables, site, Period(end - RETIRED_AFTER, end))
    seen = last_seen(connection, tables.samples, lately, estate)
    # These still send, but with old times.
    hosts |= _hosts(connection, "list_contains($chosen::VARCHAR[], host)", sorted(seen.keys() - hosts.keys()))
    wanted = {role: _spelled(site, role) for role in get_args(Role)}
    disabled = _disabled_rules(connection, site, end)
    checks = []
    for name, host in hosts.items():
        checks += _of_host(host, seen.get(name), wanted, disabled.get(name), site, simulated=simulated)
    for name in sorted(seen.keys() - hosts.keys()):
        # vSphere also reports clusters and datastores, which are no machines.
        if seen[name].from_agent:
            checks += _without_figures(name, seen[name], site)
    zone = site.config.zone
    return [
        replace(each, last_reported=each.last_reported and each.last_reported.astimezone(zone))
        for each in checks
    ]


def _hosts(connection: duckdb.DuckDBPyConnection, where: str, chosen: object) -> dict[str, Record]:
    found = records(
        connection,
        f"""
        SELECT host, arg_max(role, time) AS role, arg_max(cpu_basis, time) AS cpu_basis,
               -- A broker that still knows the machine must not hide that its agent is silent.
               coalesce(max(time) FILTER (broker_only IS NOT true), max(time)) AS last,
               bool_or(live_agent OR live_vsphere) AS live, arg_max(users, time) AS users,
               arg_max_null(machines_with_name, time) AS machines_with_name
        FROM stored.host_minutes WHERE {where} GROUP BY host ORDER BY host
        """,
        {"chosen": chosen},
    )
    return {host["host"]: host for host in found}


def _spelled(site: Site, role: Role) -> Wanted:
    spellings = site.catalog.spellings
    return [
        (counter, {(group, name) for group in spellings(counter.group) for name in spellings(counter.name)})
        for counter in expected_counters(site.catalog, role)
    ]


def _disabled_rules(connection: duckdb.DuckDBPyConnection, site: Site, end: datetime) -> dict[str, list[str]]:
    """Counters must have come lately. Logons and launches are rare, so any in the last week will do."""
    verdicts = {
        (each.host, each.rule.name): each.why_not
        for each in coverage(connection, site, Period(end - RETIRED_AFTER, end + RETIRED_AFTER))
    }
    for each in coverage(connection, site, Period(end - LATELY, end)):
        if not each.rule.timing_kind:
            verdicts[each.host, each.rule.name] = each.why_not
    disabled: dict[str, list[str]] = {host: [] for host, _ in verdicts}
    for (host, rule), why_not in sorted(verdicts.items()):
        if why_not and not why_not.endswith(_MINUTES_WANTED):
            disabled[host].append(rule)
    return disabled


def _of_host(
    host: Record,
    seen: LastSeen | None,
    wanted: Mapping[str, Wanted],
    disabled: list[str] | None,
    site: Site,
    *,
    simulated: bool,
) -> list[Check]:
    missing = _missing(host["role"], seen, wanted) if seen and not simulated else None
    row = Check(
        "host",
        "ok",
        "Nothing is amiss.",
        host=host["host"],
        role=host["role"],
        last_reported=(seen and seen.last_arrival) or host["last"],
        clock_skew_seconds=seen.clock_skew_seconds(site.config.server.flush_seconds) if seen else None,
        missing_counters=None if missing is None else [str(each) for each in missing if not each.optional],
        missing_optional_counters=None
        if missing is None
        else [str(each) for each in missing if each.optional],
        disabled_rules=disabled,
    )
    # Brokers switch off empty desktops, and an imported file or a demo has an end.
    must_report = host["live"] and not simulated and not (host["role"] == "desktop" and host["users"] == 0)
    faults = [*(_silence(row, site) if must_report else []), *_clock(row)]
    if seen and missing:
        faults += _counters(row, missing, seen)
    if (host["machines_with_name"] or 1) > 1:
        finding = (
            f"{host['machines_with_name']:.0f} machines send under this name, and their figures are mixed."
        )
        fix = "Give each the configuration from `vdiscope export telegraf`, which also sends its DNS suffix."
        faults.append(Check("names", "warning", finding, fix))
    if host["role"] == "esxi" and host["cpu_basis"] == "nominal":
        finding = (
            "CPU use is measured against the rated clock, so with turbo it reads high and can pass 100%."
        )
        fix = "Give the all-core turbo clock as turbo_mhz in inventory.csv, then run `vdiscope rebuild`."
        faults.append(Check("turbo", "warning", finding, fix))
    return _with_faults(row, faults)


def _without_figures(name: str, seen: LastSeen, site: Site) -> list[Check]:
    skew = seen.clock_skew_seconds(site.config.server.flush_seconds)
    row = Check("host", "ok", "", host=name, last_reported=seen.last_arrival, clock_skew_seconds=skew)
    finding = "It sends data, but has no figures."
    fix = (
        "If it is new, wait a minute while `vdiscope serve` runs. Otherwise the catalog knows none of its "
        "counters: use the configuration from `vdiscope export telegraf`."
    )
    return _with_faults(row, [*_clock(row), Check("figures", "warning", finding, fix)])


def _with_faults(row: Check, faults: Sequence[Check]) -> list[Check]:
    if faults:
        row = replace(row, status="warning", finding=f"See {', '.join(each.check for each in faults)}.")
    return [row, *(replace(each, host=row.host) for each in faults)]


def _missing(role: str | None, seen: LastSeen, wanted: Mapping[str, Wanted]) -> list[Counter] | None:
    """None if nothing says what to expect: the role is unknown, or the machine is seen through esxtop alone."""
    expected = [each for each in wanted.get(role or "", []) if not each[0].of_vms]
    if seen.measurements == {"esxtop"}:
        return None
    if any(name.startswith("vsphere_vm_") for name in seen.measurements):
        expected += [each for each in wanted["esxi"] if each[0].of_vms]
    current = seen.current_counters()
    return [counter for counter, names in expected if names.isdisjoint(current)] if expected else None


def _silence(row: Check, site: Site) -> Iterator[Check]:
    rule = site.rules.get("silence")
    if rule and row.last_reported and (age := now() - row.last_reported) > allowed_gap(rule):
        yield Check("silence", "warning", f"No data for {_length(age)}.", rule.advice)


def _length(time: timedelta) -> str:
    unit, name = (
        (DAY, "day") if time >= 2 * DAY else (HOUR, "hour") if time >= 2 * HOUR else (MINUTE, "minute")
    )
    return counted(time / unit, name)


def _clock(row: Check) -> Iterator[Check]:
    skew = row.clock_skew_seconds
    if skew is not None and abs(skew) > CLOCK_TOLERANCE_SECONDS:
        side = "ahead of" if skew > 0 else "behind"
        finding = f"Its clock is about {_length(timedelta(seconds=abs(skew)))} {side} this server's."
        fix = "Check the time zone and the time source of both. On Windows, run `w32tm /resync`."
        yield Check("clock", "warning", finding, fix)


def _counters(row: Check, missing: Sequence[Counter], seen: LastSeen) -> Iterator[Check]:
    """A row for each feed that lacks a counter, since each has its own fix."""
    required = [each for each in missing if not each.optional]
    of_vsphere = [str(each) for each in required if each.group.startswith(_VSPHERE)]
    of_windows = [str(each) for each in required if not each.group.startswith(_VSPHERE)]
    rules = f" Rules that cannot run there: {', '.join(row.disabled_rules)}." if row.disabled_rules else ""
    if of_windows:
        lack, fix = _windows_feed(row, seen)
        yield Check("counters", "warning", f"{lack} {some_of(of_windows, 6)}.{rules}", fix)
    if of_vsphere:
        fix = (
            "Give the poller the configuration from `vdiscope export telegraf --role esxi`, and check that its "
            "vCenter account can read this machine."
        )
        finding = f"The vSphere poller does not send {some_of(of_vsphere, 6)}.{'' if of_windows else rules}"
        yield Check("counters", "warning", finding, fix)


def _windows_feed(row: Check, seen: LastSeen) -> tuple[str, str]:
    """Who lacks the Windows counters, and the fix."""
    install = f"Use the configuration from `vdiscope export telegraf --role {row.role}`."
    inside = {name for name in seen.measurements if not name.startswith(_VSPHERE) and name != "esxtop"}
    if not inside:
        return (
            "No agent in it sends",
            f"Only its hypervisor reports this machine, so install Telegraf in it. {install}",
        )
    if inside == {"perfmon"}:
        return "Its perfmon log lacks", "Capture the counters that `vdiscope export perfmon` lists."
    rebuild = "If Performance Monitor lacks the counters too, rebuild them with `lodctr /R`."
    return "Its agent does not send", f"{install} {rebuild}"
