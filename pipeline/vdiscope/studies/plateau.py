"""The minutes in which a load test ran at full load. Logons and logoffs cost more than work, and a ramp less."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Literal

import duckdb
import numpy as np
import polars as pl
import scipy

from vdiscope.periods import MINUTE, Period
from vdiscope.store.table import sql_text
from vdiscope.studies.intervals import Array

# What stands for the load where no counter gives the users. Each narrows the stretch that the one before found,
# since a saturated CPU is flat while users still log on.
SIGNALS = ("cpu_pct", "net_kbps", "mem_used_gb")
_LEAST_READINGS = 8
_SMOOTHING = 5
_BAND = 0.05
# A plateau may lie below the peak of the logons, but an idle machine's flat line is none.
_LEAST_HEIGHT = 0.6
_LEAST_STAY = 1.7
_MOST_LEVELS = 50


@dataclass(frozen=True)
class Plateau:
    host: str
    period: Period
    # `top` is the end of a ramp that never levels off, and `all` a log with no ramp.
    kind: Literal["plateau", "top", "all"]
    # Whether its users were given with `--users`, and not counted.
    stated: bool

    def sentence(self, zone: tzinfo) -> str:
        start, end = (time.astimezone(zone) for time in (self.period.start, self.period.end))
        day = "%Y-%m-%d " if start.date() != end.date() else ""
        when = f"{start:%Y-%m-%d %H:%M} to {end:{day}%H:%M %Z}"
        return {
            "plateau": f"{self.host} ran at full load from {when}, and only those minutes count.",
            "top": f"The load of {self.host} never levels off, so only its top counts, from {when}.",
            "all": f"The load of {self.host} shows no ramp and plateau, so all of it counts, from {when}.",
        }[self.kind]


def stated_plateaus(connection: duckdb.DuckDBPyConnection, period: Period) -> list[Plateau]:
    """One for each machine whose users were given with `--users`, and not counted."""
    if not (given := stated_users(connection)):
        return []
    minutes = connection.sql(
        f"""SELECT host, time, users, {", ".join(SIGNALS)} FROM host_minutes
        WHERE {period.sql()} AND users > 0
        QUALIFY max(users) OVER (PARTITION BY host) - min(users) OVER (PARTITION BY host) < 0.001
        ORDER BY host, time"""
    ).pl()
    return [plateau(own, given) for own in minutes.partition_by("host") if _is_stated(own, given)]


def on_plateaus_sql(plateaus: Sequence[Plateau]) -> str:
    """A condition on `host` and `time` that leaves out the other minutes of these machines."""
    tests = [f"(host <> {sql_text(each.host)} OR {each.period.sql()})" for each in plateaus]
    return f"({' AND '.join(tests or ['true'])})"


def stated_users(connection: duckdb.DuckDBPyConnection) -> set[float]:
    """The figures that were given with `--users`."""
    return {users for (users,) in connection.sql("SELECT users FROM imports WHERE users > 0").fetchall()}


def plateau(minutes: pl.DataFrame, given: set[float]) -> Plateau:
    """Of one machine's `minutes`, in order, with `users` and the `SIGNALS`."""
    kind: Literal["plateau", "top", "all"] = "all"
    chosen = minutes
    if stated := _is_stated(minutes, given):
        for signal in SIGNALS:
            known = chosen.drop_nulls(signal)
            if known.height < _LEAST_READINGS:
                continue
            found, rows = _full_load(known[signal].to_numpy())
            if found == "plateau" or (found, kind) == ("top", "all"):
                kind, chosen = found, known[rows]
            if kind != "plateau":
                break
    elif (counted := minutes.drop_nulls("users")).height:
        users = counted["users"].to_numpy()
        chosen = counted[_from_first_to_last(users, users >= 0.95 * np.quantile(users, 0.9))]
        kind = "all" if chosen.height == counted.height else "plateau"
    return Plateau(minutes["host"][0], Period(chosen["time"][0], chosen["time"][-1] + MINUTE), kind, stated)


def _is_stated(minutes: pl.DataFrame, given: set[float]) -> bool:
    users = minutes["users"].drop_nulls().unique()
    return any(len(users) and np.allclose(users, stated) for stated in given)


def _from_first_to_last(load: Array, high: np.ndarray) -> slice:
    """The last steps of a ramp are high too, but below the plateau's median."""
    reached = np.flatnonzero(high & (load >= np.median(load[high])))
    return slice(int(reached[0]), int(reached[-1]) + 1)


def _full_load(load: Array) -> tuple[Literal["plateau", "top", "all"], slice]:
    smooth = scipy.ndimage.median_filter(load, _SMOOTHING, mode="nearest")
    top = smooth.max()
    high = smooth >= _LEAST_HEIGHT * top
    # Second differences leave out a ramp's slope, and have six times the variance of the noise.
    noise = (
        scipy.stats.median_abs_deviation(np.diff(load, 2)[high[1:-1]], scale="normal")
        if high[1:-1].any()
        else 0
    )
    band = max(_BAND * top, 2 * noise / np.sqrt(6))
    levels = np.quantile(smooth[high], np.linspace(1, 0, _MOST_LEVELS))
    stretch = max(
        (_longest(np.abs(smooth - level) <= band) for level in levels),
        key=lambda rows: rows.stop - rows.start,
    )
    steady = smooth[stretch]
    if len(steady) == len(load):
        return "all", stretch
    inner = _from_first_to_last(steady, np.full(len(steady), True))
    # A ramp spends as long in the band as in any other of its width.
    others = max((1 - _LEAST_HEIGHT) * top / (2 * band) - 1, 1)
    if len(steady) >= max(_SMOOTHING, _LEAST_STAY * (high.sum() - len(steady)) / others):
        # Noise decides where the median is first reached, so little more than the ramp's end is cut off.
        most = len(steady) // 5
        cut = min(inner.start, most), min(len(steady) - inner.stop, most)
        return "plateau", slice(stretch.start + cut[0], stretch.stop - cut[1])
    rise = smooth[: smooth.argmax() + 1]
    if len(rise) >= _LEAST_READINGS and scipy.stats.spearmanr(np.arange(len(rise)), rise).statistic > 0.9:
        return "top", _longest(smooth >= top - band)
    return "all", slice(None)


def _longest(chosen: np.ndarray) -> slice:
    edges = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2)
    start, stop = max(edges.tolist(), key=lambda run: run[1] - run[0], default=(0, 0))
    return slice(start, stop)
