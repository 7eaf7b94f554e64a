"""Per-session lines: who owns each session, and its counters under Windows' three names for it."""

from collections.abc import Iterator, Mapping

import numpy as np
import polars as pl

from vdiscope.simulation import emit_processes, programs
from vdiscope.simulation.fleet import NOMINAL_MHZ
from vdiscope.simulation.incidents import SERVICES
from vdiscope.simulation.model import State
from vdiscope.simulation.noise import Array, Noise
from vdiscope.simulation.plan import DAY
from vdiscope.simulation.protocol import (
    GB,
    Points,
    collection_time,
    format_lines,
    keys_for,
    perfmon_fields,
    perfmon_key,
    series_key,
)
from vdiscope.simulation.roster import ACCOUNT

USER = pl.lit("CORP\\") + ACCOUNT

MEASUREMENT = "win_session"
_STATION = pl.format("ICA-CGP {}", "station")
_HABITS = 101  # columns of noise, shared between people far apart in the list of accounts


def emit(state: State, detailed_from: int) -> Iterator[pl.Series]:
    """Before the minute `detailed_from` there is only ICA latency, from the pools that ask for it."""
    always = [m.index for m in state.fleet.machines if m.pool.ica_latency]
    if not always and state.minutes.stop <= detailed_from:
        return
    rows = _session_minutes(state, (pl.col("minute") >= detailed_from) | pl.col("machine").is_in(always))
    rows = _with_figures(state, rows)
    ica_name = pl.format("{} ({})", _STATION, ACCOUNT)
    yield _counters(
        state, rows.filter("active"), "ICA Session", ica_name, {"Latency - Last Recorded": "ica_ms"}
    )

    rows = rows.filter(pl.col("minute") >= detailed_from)
    yield _owners(state, rows)
    name = pl.when("active").then(_STATION).otherwise(pl.format("{} Disc", "session_id"))
    usage = {"% Processor Time": "cpu_pct", "Working Set": "bytes"}
    extras = programs.extras(state, rows)
    yield _counters(state, _with_usage(rows, extras), "Terminal Services Session", name, usage)
    detailed = (np.array(state.minutes) >= detailed_from)[:, None] & (state.fleet.seats > 0)
    detailed &= state["agent_reports"]
    services_mhz, of_services = state["system_mhz"].copy(), extras.filter(session_id=SERVICES)
    np.add.at(services_mhz, cells(state, of_services), of_services["mhz"].to_numpy())
    services = {"% Processor Time": (100 * services_mhz / NOMINAL_MHZ).round(2)}
    yield Points(state, detailed).counters(MEASUREMENT, "Terminal Services Session", "Services", services)
    yield emit_processes.emit(state, rows, extras, detailed)

    delay, counter = "User Input Delay per Session", {"Max Input Delay": "delay_ms"}
    yield _counters(state, rows, delay, pl.col("session_id").cast(pl.String), counter)
    for instance, summary in (("Max", pl.max("delay_ms")), ("Average", pl.mean("delay_ms").round())):
        hosts = rows.group_by("minute", "machine", maintain_order=True).agg(summary)
        yield _counters(state, hosts, delay, pl.lit(instance), counter)


def _session_minutes(state: State, wanted: pl.Expr) -> pl.DataFrame:
    minute = pl.col("minute")
    first = pl.col("logon").clip(lower_bound=state.minutes.start)
    stop = pl.col("logoff").clip(upper_bound=state.minutes.stop)
    rows = state.sessions.filter(first < stop).with_columns(minute=pl.int_ranges(first, stop))
    rows = rows.explode("minute").filter(wanted)
    return rows.filter(state["agent_reports"][cells(state, rows)]).with_columns(
        active=(minute < pl.col("away")) | (minute >= pl.col("back")),
        station=pl.when(minute >= pl.col("back")).then("station_back").otherwise("station"),
    )


def cells(state: State, rows: pl.DataFrame) -> tuple[Array, Array]:
    """Where each row's minute and machine are in the state's arrays."""
    return rows["minute"].to_numpy() - state.minutes.start, rows["machine"].to_numpy()


def _with_figures(state: State, rows: pl.DataFrame) -> pl.DataFrame:
    """Divides each host's usual load between its sessions."""
    fleet = state.fleet
    at = cells(state, rows)
    account, active, weight = (rows[name].to_numpy() for name in ("account", "active", "weight"))
    noise = Noise(fleet.seed, state.minutes.start // DAY, _HABITS)
    habit = (rows["minute"].to_numpy() % DAY, account % _HABITS)
    effort = noise.wobble("effort", 0.4)[habit]

    claim = np.where(active, weight * effort, 0.05)
    host_minute = at[0] * len(fleet) + at[1]
    share = claim / np.bincount(host_minute, claim)[host_minute]
    usual_mhz = state["cpu_mhz"] - state["system_mhz"] - state["burst_mhz"] - state["fault_mhz"]

    mem_gb = np.array([m.pool.mem_gb_per_user for m in fleet.machines])[at[1]] * weight
    typing = active & (effort > 0.65)  # a session without input reads 0
    distance_ms = 8 + account * 13 % 25
    return rows.with_columns(
        mhz=share * np.maximum(usual_mhz[at], 0),
        gb=mem_gb * effort**0.1,
        iops=share * state["usual_iops"][at],
        handles=6000 * weight * effort**0.1,
        delay_ms=np.rint(state["input_delay_ms"][at] * effort**0.5 * typing),
        ica_ms=np.rint((distance_ms + state["ica_extra_ms"][at]) * noise.drift("route", 0.12, 5)[habit]),
    )


def _with_usage(rows: pl.DataFrame, extras: pl.DataFrame) -> pl.DataFrame:
    """All of a session's programs together. 100% is one logical processor."""
    session = ["minute", "machine", "session_id"]
    added = extras.group_by(session).agg(more_mhz=pl.sum("mhz"), more_gb=pl.sum("gb"))
    return rows.join(added, on=session, how="left", maintain_order="left").with_columns(
        cpu_pct=(100 * pl.sum_horizontal("mhz", "more_mhz") / NOMINAL_MHZ).round(2),
        bytes=(pl.sum_horizontal("gb", "more_gb") * GB / 4096).round() * 4096,
    )


def _time(rows: pl.DataFrame) -> Array:
    return collection_time(rows["minute"].to_numpy(), rows["machine"].to_numpy())


def _counters(
    state: State, rows: pl.DataFrame, name: str, instance: pl.Expr, columns: Mapping[str, str]
) -> pl.Series:
    machines = state.fleet.machines
    labels = rows.select("machine", instance=instance)
    keys = keys_for(labels, lambda machine, text: perfmon_key(machines[machine], MEASUREMENT, name, text))
    fields = perfmon_fields({counter: rows[column].to_numpy() for counter, column in columns.items()})
    return format_lines(keys, fields, _time(rows))


def _owners(state: State, rows: pl.DataFrame) -> pl.Series:
    machines = state.fleet.machines
    # A disconnected session has no station.
    labels = rows.select(
        "machine", "session_id", station=pl.when("active").then(_STATION).otherwise(pl.lit(""))
    )
    keys = keys_for(
        labels,
        lambda machine, session, station: series_key(
            "vdi_session", host=machines[machine].windows_name, session_id=str(session), station=station
        ),
    )
    fields = rows.select(
        user=USER,
        state=pl.when("active").then(pl.lit("active")).otherwise(pl.lit("disconnected")),
        logon_time=pl.col("logon") * 60 - 1 - pl.col("account") % 20,
    )
    return format_lines(keys, fields.to_dict(), _time(rows))
