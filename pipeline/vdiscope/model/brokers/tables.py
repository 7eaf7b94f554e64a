"""The tables of broker data. In all but the last two, `host` is as the broker spells it."""

import polars as pl

from vdiscope.periods import ALL_TIME, DAY, HOUR, Period
from vdiscope.store.declaration import Output, Work, columns

# A session that the broker has not changed for this long is taken as one that it lost track of.
LONGEST_SESSION = 30 * DAY
# In one window of a job.
MOST_EVENTS = 500_000
_PLACE = "broker host pool role"

# A row of the broker gives one or more records, each of a `kind`. Each version of it is filed under the `time` at which
# it was made, so a change never rewrites the past. `key` names the row, and `until` is NULL while it goes on.
_RECORD = columns(
    times="time start until logon_time",
    texts=f"{_PLACE} key kind name session user_name client client_address client_version",
    numbers="ms",
    flags="ok",
)
# Records that may last for weeks, and those that are over within the hour.
SPANS = Output("broker_spans", _RECORD, lambda tables, cutoff: cutoff - LONGEST_SESSION, exact_changes=True)
EVENTS = Output("broker_events", _RECORD, exact_changes=True)
# A machine's figures for 5 minutes or, with `minutes_up`, for an hour. Or else the round trip of a `session`.
READINGS = Output(
    "broker_readings",
    columns(
        times="time", texts=f"{_PLACE} session", numbers="cpu_pct used_bytes total_bytes minutes_up rtt_ms"
    ),
    exact_changes=True,
)
_STATE = columns(
    times="time", texts=f"{_PLACE} state hypervisor", numbers="sessions", flags="powered takes_sessions"
)
STATES = Output("broker_states", _STATE, exact_changes=True)
# Each says that a broker's sessions are known up to its time.
POLLS = Output("broker_polls", columns(times="time", texts="broker host"), exact_changes=True)
# The counters that the catalog reads as the measurement `vdi_broker`.
COUNTERS = {
    "cpu_pct": "% Processor Time",
    "used_bytes": "Used Bytes",
    "total_bytes": "Total Bytes",
    "active": "Active Sessions",
    "disconnected": "Disconnected Sessions",
    "rtt_ms": "RTT",
    "seconds": "Seconds",
}
FIGURES = Output("broker_figures", columns(times="time", texts=_PLACE, numbers=COUNTERS), exact_changes=True)
MACHINES = Output("broker_machines", _STATE)
CONNECTIONS = Output(
    "connections",
    columns(
        times="time", texts=f"{_PLACE} user_name reason client client_address client_version", flags="ok"
    ),
)


def has_brokers(work: Work) -> bool:
    return any(work.tables[each.name].files() for each in (STATES, SPANS, EVENTS, READINGS))


def latest(versions: pl.DataFrame) -> pl.DataFrame:
    """The records of each row's last version. Where a version came twice, that with more labels counts."""
    newest = versions.filter(pl.col("time") == pl.col("time").max().over("broker", "key"))
    return newest.sort("host", "pool", "role").unique(["broker", "key", "kind", "name"], keep="last")


def events_in(work: Work, period: Period, *kinds: str) -> pl.DataFrame:
    """Those that start within an hour of `period`. A version may be filed at any later time."""
    near = period.widened(HOUR, HOUR)
    chosen = pl.col("kind").is_in(kinds) & pl.col("start").is_between(near.start, near.end)
    return latest(work.read(EVENTS.name, Period(near.start, ALL_TIME.end), where=chosen))
