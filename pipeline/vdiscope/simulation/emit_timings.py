"""Events at any instant: logons, App-V launches and publishing, and the probes of brokers and web servers."""

import numpy as np
import polars as pl

from vdiscope.simulation.emit_sessions import USER, cells
from vdiscope.simulation.model import State
from vdiscope.simulation.noise import Array, generator
from vdiscope.simulation.plan import DAY
from vdiscope.simulation.protocol import SECOND, format_lines, keys_for, series_key

PHASE_MS = {"profile": 5000, "group_policy": 7000, "scripts": 2500, "shell": 4500}
APPLICATIONS = ("Ledger", "Chart Viewer", "Scheduler")
LAUNCHES_PER_HOUR = 1.2
COLD_MS, WARM_MS, TIMEOUT_MS = 9600, 4800, 120_000


def events(day: State) -> pl.DataFrame:
    """A whole day's events as `minute` and `line`. They are drawn by the day, so any part is repeatable."""
    rng = _generator(day)
    logons = _timed_logons(day, rng)
    frames = [
        *_logons(day, logons),
        _launches(day, rng),
        *_probes(day, rng),
        _publishing(day, rng, logons),
    ]
    rows = pl.concat(frames)
    return rows.filter(day["agent_reports"][cells(day, rows)])


def timed_logons(day: State) -> pl.DataFrame:
    """The sessions that begin on a day, with the `whole_ms` and each phase's time that `events` reports."""
    return _timed_logons(day, _generator(day))


def _generator(day: State) -> np.random.Generator:
    return generator(day.fleet.seed, "timings", day.minutes.start // DAY)


def _instants(rng: np.random.Generator, rows: pl.DataFrame) -> Array:
    time: Array = rows["minute"].to_numpy() * 60 * SECOND + rng.integers(0, 60 * SECOND, len(rows))
    return time


def _timings(day: State, rows: pl.DataFrame, kind: str, ms: Array, time: Array) -> pl.DataFrame:
    """`rows` has a `name`, and may have `cold`, `ok` and a session."""
    tags = [name for name in ("name", "cold", "session_id") if name in rows.columns]

    def key(machine: int, *values: str) -> str:
        host = day.fleet.machines[machine].windows_name
        return series_key("vdi_timing", host=host, kind=kind, **dict(zip(tags, values, strict=True)))

    fields: dict[str, Array | pl.Series] = {
        "ms": np.rint(ms),
        "ok": rows["ok"] if "ok" in rows.columns else np.ones(len(rows), bool),
    }
    if "account" in rows.columns:
        fields["user"] = rows.select(USER).to_series()
    keys = keys_for(rows.select("machine", pl.col(tags).cast(pl.String)), key)
    return rows.select("minute", "machine", line=format_lines(keys, fields, time))


def _timed_logons(day: State, rng: np.random.Generator) -> pl.DataFrame:
    rows = day.sessions.filter(pl.col("logon") >= day.minutes.start).with_columns(minute="logon")
    at, time = cells(day, rows), _instants(rng, rows)
    phases = {
        name: ms * rng.lognormal(0, 0.25, len(rows)) * day["slowdown"][at] for name, ms in PHASE_MS.items()
    }
    # Phases overlap, so the whole is less than their sum.
    overlap, luck = 0.4 * phases["scripts"], rng.lognormal(0, 0.12, len(rows))
    phases = {name: ms + day[f"{name}_extra_ms"][at] * luck for name, ms in phases.items()}
    whole = sum(phases.values()) - overlap
    return rows.with_columns(time=time, whole_ms=whole, **{f"{name}_ms": ms for name, ms in phases.items()})


def _logons(day: State, rows: pl.DataFrame) -> list[pl.DataFrame]:
    time, whole = rows["time"].to_numpy(), rows["whole_ms"].to_numpy()
    phases = {name: rows[f"{name}_ms"].to_numpy() for name in PHASE_MS}
    return [
        _timings(day, rows.with_columns(name=pl.lit("logon")), "logon", whole, time),
        *(
            _timings(day, rows.with_columns(name=pl.lit(name)), "logon_phase", ms, time)
            for name, ms in phases.items()
        ),
    ]


def _launches(day: State, rng: np.random.Generator) -> pl.DataFrame:
    sessions = day.sessions
    first = sessions["logon"].clip(lower_bound=day.minutes.start).to_numpy()
    stop = sessions["logoff"].clip(upper_bound=day.minutes.stop).to_numpy()
    owner = np.repeat(np.arange(len(sessions)), rng.poisson((stop - first) * LAUNCHES_PER_HOUR / 60))
    rows = sessions[owner].with_columns(minute=rng.integers(first[owner], stop[owner]))
    rows = rows.filter(~pl.col("minute").is_between("away", "back", closed="left"))

    count, at = len(rows), cells(day, rows)
    cold = rng.random(count) < 0.2
    ms = np.where(cold, COLD_MS * rng.lognormal(0, 0.06, count), WARM_MS * rng.lognormal(0, 0.14, count))
    ms *= day["slowdown"][at] * day["launch_slowdown"][at]
    ok = (rng.random(count) > 0.002) & (ms < TIMEOUT_MS)
    rows = rows.with_columns(name=pl.Series(rng.choice(APPLICATIONS, count)), cold=cold, ok=ok)
    return _timings(day, rows, "appv_launch", np.where(ok, ms, TIMEOUT_MS), _instants(rng, rows))


def _probes(day: State, rng: np.random.Generator) -> list[pl.DataFrame]:
    frames = []
    for role, kind, name, ms in (
        ("broker", "broker", "xml", day["broker_ms"]),
        ("web", "http", "logon-page", 60 + day["request_wait_ms"] + day["request_run_ms"]),
    ):
        row, machine = np.nonzero(day["on"] & (day.fleet.role == role))
        rows = pl.DataFrame({"minute": day.minutes.start + row, "machine": machine, "name": name})
        frames.append(_timings(day, rows, kind, ms[row, machine], _instants(rng, rows)))
    return frames


def _publishing(day: State, rng: np.random.Generator, logons: pl.DataFrame) -> pl.DataFrame:
    """Some logons publish a package to the user, which the App-V client logs as event 1003."""
    rows = logons.filter(rng.random(len(logons)) < 0.1)

    def key(index: int) -> str:
        machine = day.fleet.machines[index]
        return series_key(
            "win_eventlog",
            Channel="Microsoft-AppV-Client/Operational",
            Computer=machine.fqdn,
            EventID="1003",
            Level="4",
            LevelText="Information",
            Source="Microsoft-AppV-Client",
            host=machine.windows_name,
        )

    fields = rows.select(
        EventRecordID=pl.col("minute") * 100 + pl.col("session_id"),
        UserName=USER,
        Message=pl.lit("Package published for the user."),
        Data_Package=pl.format(
            "{{00000000-0000-4000-8000-00000000000{}}}", pl.col("account") % len(APPLICATIONS)
        ),
        Data_Version=pl.lit("{00000000-0000-4000-8000-0000000000a1}"),
    )
    lines = format_lines(keys_for(rows.select("machine"), key), fields.to_dict(), _instants(rng, rows))
    return rows.select("minute", "machine", line=lines)
