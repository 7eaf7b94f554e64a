"""The rows of Citrix's Monitor Service, in the shapes of `tables`."""

import polars as pl

from vdiscope.definitions.brokers import DIRECTOR_LOGON, broker_codes
from vdiscope.model.brokers.fields import Rows, as_date, numbers_of, records, rows_of
from vdiscope.model.brokers.tables import EVENTS, READINGS, SPANS, STATES
from vdiscope.model.lines import as_flag, as_number, as_text
from vdiscope.periods import MINUTE
from vdiscope.store.declaration import Work

# Of ConnectionState.
_DISCONNECTED, _TERMINATED, _NOT_YET_STARTED = 2, 3, (4, 9)
# Of CurrentRegistrationState, CurrentPowerState and FaultState.
_REGISTERED, _UNREGISTERED = 1, 2
_ON, _OFF, _IN_TRANSITION = 3, (2, 4), (5, 6, 7, 8)
_FAILED_TO_BOOT, _AT_MAX_LOAD = (2, 3), 5
_NO_FAILURE = 1


def _code(name: str) -> pl.Expr:
    return as_number(name).cast(pl.Int64, strict=False)


def machines(work: Work, measurement: str) -> Rows:
    in_maintenance = ("IsInMaintenanceMode", "DesktopGroup.IsInMaintenanceMode")
    fields = "CurrentRegistrationState CurrentPowerState FaultState IsAssigned CurrentSessionCount HostingServerName"
    registration, power, fault = map(_code, fields.split()[:3])
    failed = fault.is_in(_FAILED_TO_BOOT).fill_null(False)
    states = {
        "maintenance": pl.any_horizontal(map(as_flag, in_maintenance)),
        "registered": registration == _REGISTERED,
        "off": power.is_in(_OFF) & ~failed,
        "changing": power.is_in(_IN_TRANSITION) & ~failed,
        "unregistered": (registration == _UNREGISTERED) | failed,
    }
    sessions = as_number("CurrentSessionCount")
    # An assigned desktop is there for its owner, whether they are on it or not.
    free = pl.col("role").ne_missing("desktop") | as_flag("IsAssigned").fill_null(False) | (sessions == 0)
    yield (
        STATES.name,
        rows_of(work, measurement, [*in_maintenance, *fields.split()]).with_columns(
            state=pl.coalesce(pl.when(test).then(pl.lit(name)) for name, test in states.items()),
            hypervisor=as_text("HostingServerName"),
            sessions=sessions,
            powered=(power == _ON) | failed,
            takes_sessions=free & fault.ne_missing(_AT_MAX_LOAD),
        ),
    )


def sessions(work: Work, measurement: str) -> Rows:
    fields = (
        "SessionKey StartDate EndDate FailureDate LogOnDuration ConnectionState ConnectionStateChangeDate"
    )
    state, changed = _code("ConnectionState"), as_date("ConnectionStateChangeDate")
    ended = pl.coalesce(as_date("EndDate"), pl.when(state == _TERMINATED).then(pl.coalesce(changed, "time")))
    rows = rows_of(work, measurement, fields.split()).with_columns(
        key="SessionKey", session="SessionKey", start=as_date("StartDate")
    )
    started = as_date("FailureDate").is_null() & ~state.is_in(_NOT_YET_STARTED).fill_null(False)
    yield SPANS.name, records(rows, "session", "session", "start", until=ended, ok=started)
    left = pl.min_horizontal(ended, pl.when(state == _DISCONNECTED).then(changed))
    yield SPANS.name, records(rows, "attended", "session", "start", until=left)
    ms = as_number("LogOnDuration")
    # It lasts until the logon that it times is certain to have ended.
    until = pl.col("start") + pl.duration(milliseconds=ms.clip(0, 3e6).cast(pl.Int64)) + 5 * MINUTE
    yield EVENTS.name, records(rows.filter(ms >= 0), "duration", "session", "start", ms=ms, until=until)


def connections(work: Work, measurement: str) -> Rows:
    phases = broker_codes().citrix.phases
    fields = (
        "Id SessionKey IsReconnect Protocol ClientName ClientAddress ClientVersion CreatedDate EstablishmentDate "
        "DisconnectDate"
    )
    timed = [name for field in ("LogOn", *phases.values()) for name in _fields_of(field)]
    rows = rows_of(work, measurement, [*fields.split(), *timed]).with_columns(
        key="connection " + pl.col("Id"),
        session="SessionKey",
        start=pl.coalesce(as_date("EstablishmentDate"), as_date("LogOnEndDate")),
    )
    yield SPANS.name, records(rows, "connected", "session", "start", until=as_date("DisconnectDate"))
    yield (
        EVENTS.name,
        records(
            rows,
            "attempt",
            "session",
            start=pl.coalesce(as_date("CreatedDate"), "start"),
            ok=pl.col("start").is_not_null(),
            client=as_text("ClientName"),
            client_address=as_text("ClientAddress"),
            client_version=as_text("ClientVersion"),
        ),
    )
    # Director times only the first HDX connection of a session.
    logons = rows.filter(
        as_flag("IsReconnect").ne_missing(True), pl.col("Protocol").fill_null("HDX") == "HDX"
    )
    for name, field in {DIRECTOR_LOGON: "LogOn", **phases}.items():
        kind = "logon" if name == DIRECTOR_LOGON else "logon_phase"
        # Two machines' clocks time a phase, so it can be negative.
        ms = pl.when(_milliseconds(field) >= 0).then(_milliseconds(field))
        found = records(logons, kind, "session", start=as_date("LogOnEndDate"), name=pl.lit(name), ms=ms)
        yield EVENTS.name, found if kind == "logon" else found.drop_nulls("ms")


def _fields_of(phase: str) -> list[str]:
    return [phase] if phase.endswith("Duration") else [f"{phase}StartDate", f"{phase}EndDate"]


def _milliseconds(phase: str) -> pl.Expr:
    if len(fields := _fields_of(phase)) == 1:
        return as_number(phase)
    start, end = map(as_date, fields)
    return (end - start).dt.total_microseconds() / 1000


def failures(work: Work, measurement: str) -> Rows:
    fields = ("Id", "SessionKey", "FailureDate", "CreatedDate", "ConnectionFailureEnumValue")
    code = _code("ConnectionFailureEnumValue")
    number = code.fill_null(0).cast(pl.String)
    rows = rows_of(work, measurement, fields).with_columns(key="failure " + pl.col("Id"))
    yield (
        EVENTS.name,
        records(
            rows.filter(code.ne_missing(_NO_FAILURE)),
            "failure",
            session="SessionKey",
            start=pl.coalesce(as_date("FailureDate"), as_date("CreatedDate")),
            name=number.replace_strict(broker_codes().citrix.failures, default="Failure " + number),
        ),
    )


def utilization(work: Work, measurement: str) -> Rows:
    fields = {"PercentCpu": "cpu_pct", "UsedMemory": "used_bytes", "TotalMemory": "total_bytes"}
    yield READINGS.name, numbers_of(work, measurement, fields).drop_nulls("host")


def hourly_utilization(work: Work, measurement: str) -> Rows:
    fields = {
        "AvgPercentCpu": "cpu_pct",
        "AvgUsedMemory": "used_bytes",
        "AvgTotalMemory": "total_bytes",
        "UptimeInMinutes": "minutes_up",
    }
    up = pl.col("minutes_up")
    rows = numbers_of(work, measurement, fields).drop_nulls("host")
    yield (
        READINGS.name,
        rows.with_columns(pl.when(up > 0).then(up.clip(1, 60)).otherwise(60).alias("minutes_up")),
    )


def round_trips(work: Work, measurement: str) -> Rows:
    """The latencies beside it are left out, since no source confirms their unit."""
    yield READINGS.name, numbers_of(work, measurement, {"IcaRttMS": "rtt_ms"}).filter(pl.col("rtt_ms") > 0)


READERS = {
    "citrix_Machines": machines,
    "citrix_Sessions": sessions,
    "citrix_Connections": connections,
    "citrix_ConnectionFailureLogs": failures,
    "citrix_ResourceUtilization": utilization,
    "citrix_ResourceUtilizationSummary": hourly_utilization,
    "citrix_SessionMetrics": round_trips,
}
