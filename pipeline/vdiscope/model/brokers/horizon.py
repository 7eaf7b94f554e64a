"""The rows of Horizon's REST API, in the shapes of `tables`."""

import polars as pl

from vdiscope.definitions.brokers import broker_codes
from vdiscope.model.brokers.fields import Rows, as_epoch_ms, records, rows_of
from vdiscope.model.brokers.tables import EVENTS, STATES
from vdiscope.model.lines import as_flag, as_number, as_text
from vdiscope.store.declaration import Work

_MAINTENANCE, _HYPERVISOR = "managed_machine_data.in_maintenance_mode", "managed_machine_data.host_name"


def machines(work: Work, measurement: str) -> Rows:
    """Desktops and RDS servers."""
    fields = "state enabled pool.enabled assigned session_count max_sessions_count load_preference"
    state, patterns = pl.col("state"), broker_codes().horizon.states
    taken_out = as_flag(_MAINTENANCE) | ~as_flag("enabled") | ~as_flag("pool.enabled")
    in_use, is_desktop = state.str.contains("CONNECTED$"), pl.lit(measurement == "horizon_machines")
    count, most = as_number("session_count"), as_number("max_sessions_count")
    full = pl.col("load_preference").eq_missing("BLOCK") | ((most > 0) & (count >= most)).fill_null(False)
    yield (
        STATES.name,
        rows_of(work, measurement, [_MAINTENANCE, _HYPERVISOR, *fields.split()]).with_columns(
            state=pl.coalesce(
                pl.when(taken_out).then(pl.lit("maintenance")),
                *(
                    pl.when(state.str.contains(pattern)).then(pl.lit(name))
                    for name, pattern in patterns.items()
                ),
            ),
            hypervisor=as_text(_HYPERVISOR),
            sessions=pl.when(is_desktop).then(in_use.cast(pl.Float64)).otherwise(count),
            # Of a machine on a hypervisor that it knows, Horizon says when it is off.
            powered=pl.when(as_text(_HYPERVISOR).is_not_null()).then(state != "PROVISIONED"),
            takes_sessions=pl.when(is_desktop)
            .then(~in_use | as_flag("assigned").fill_null(False))
            .otherwise(~full),
        ),
    )


def sessions(work: Work, measurement: str) -> Rows:
    """Ended sessions vanish, so each list speaks for the time `since` the one before."""
    client = {"client": "name", "client_address": "address", "client_version": "version"}
    fields = ["id", "session_state", "start_time", "disconnected_time", "since"]
    state, time = pl.col("session_state"), pl.col("time")
    rows = (
        rows_of(work, measurement, [*fields, *(f"client_data.{name}" for name in client.values())])
        .filter(state.ne_missing("PENDING"))
        .with_columns(
            key=pl.format("{} at {}", "id", time.dt.epoch("s")),
            session="id",
            start=pl.max_horizontal(as_epoch_ms("start_time"), as_epoch_ms("since")),
            **{column: as_text(f"client_data.{name}") for column, name in client.items()},
        )
    )
    logon = as_epoch_ms("start_time")
    yield EVENTS.name, records(rows, "listed", "session", "start", *client, until=time, logon_time=logon)
    left = pl.when(state == "CONNECTED").then(time).otherwise(as_epoch_ms("disconnected_time"))
    yield (
        EVENTS.name,
        records(rows.filter(left > pl.col("start")), "connected", "session", "start", until=left),
    )


def events(work: Work, measurement: str) -> Rows:
    codes, kind = broker_codes().horizon, pl.col("type")
    rows = rows_of(work, measurement, ["id", "type"]).with_columns(key="event " + pl.col("id"), start="time")
    yield (
        EVENTS.name,
        records(rows.filter(kind.is_in(codes.connections)), "attempt", "start", ok=pl.lit(True)),
    )
    yield EVENTS.name, records(rows.filter(kind.is_in(codes.failures)), "failure", "start", name=kind)


READERS = {
    "horizon_machines": machines,
    "horizon_rds_servers": machines,
    "horizon_sessions": sessions,
    "horizon_events": events,
}
