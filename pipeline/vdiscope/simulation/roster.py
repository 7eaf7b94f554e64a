"""Who is logged on where.

A seat keeps its session id and is taken by one person after another, so ids are reused as on a real host.
A session's `logon`, `logoff`, `away` (disconnected) and `back` (reconnected) are minutes since 1970.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from vdiscope.simulation.fleet import Fleet
from vdiscope.simulation.noise import Array, generator
from vdiscope.simulation.plan import DAY, to_time

SHIFTS = ((6 * 60, 0.92), (14 * 60, 0.85), (22 * 60, 0.68))  # start, and the share of seats taken
SHIFT_MINUTES = 8 * 60
ACCOUNT = pl.format("user{}", pl.col("account").cast(pl.String).str.zfill(3))

# For each seat: whether it is taken, and the minutes of the day of logon and logoff.
Turn = tuple[Array, Array, Array]


def sessions(fleet: Fleet, day: int) -> pl.DataFrame:
    """Every session that is open at some time of the day."""
    return pl.concat([_begun_on(fleet, day - 1), _begun_on(fleet, day)]).filter(pl.col("logoff") >= day * DAY)


def tally(fleet: Fleet, day: int, sessions: pl.DataFrame, since: pl.Expr, until: pl.Expr) -> Array:
    """How many sessions are between `since` and `until`, by minute and machine."""
    return _sum(fleet, day, sessions, since, until, pl.lit(1))


def active(fleet: Fleet, day: int, sessions: pl.DataFrame, *, weighted: bool = False) -> Array:
    """Connected sessions by minute and machine; `weighted` counts a heavy user as more than one."""
    amount = pl.col("weight") if weighted else pl.lit(1)
    before = _sum(fleet, day, sessions, pl.col("logon"), pl.col("away"), amount)
    after = _sum(fleet, day, sessions, pl.col("back"), pl.col("logoff"), amount)
    total: Array = np.maximum(before + after, 0)  # sums of weights can end a rounding error below zero
    return total


def _sum(
    fleet: Fleet, day: int, rows: pl.DataFrame, since: pl.Expr, until: pl.Expr, amount: pl.Expr
) -> Array:
    spans = rows.select("machine", since=since, until=until, amount=amount)
    steps = np.zeros((DAY + 1, len(fleet)))
    for edge, sign in (("since", 1), ("until", -1)):
        minute = np.clip(spans[edge].to_numpy() - day * DAY, 0, DAY)
        np.add.at(steps, (minute, spans["machine"].to_numpy()), sign * spans["amount"].to_numpy())
    return steps.cumsum(axis=0)[:DAY]


def _begun_on(fleet: Fleet, day: int) -> pl.DataFrame:
    rng = generator(fleet.seed, "roster", day)
    weights = generator(fleet.seed, "people").lognormal(-0.045, 0.3, fleet.seats.sum() * len(SHIFTS) + 1)
    frames = []
    first_account = 1
    for pool in fleet.pools:
        hosts = fleet.vms(pool)
        seats = fleet.seats[hosts[0]]
        if not seats:
            continue
        machine, seat = np.repeat(hosts, seats), np.tile(np.arange(seats), len(hosts))
        count = len(seat)
        shared = pool.role == "session-host"
        turns = _shifts(rng, seat) if pool.shifts else _office_day(rng, count, day, shared=shared)
        for taken, logon, logoff in turns:
            # Each turn has its own people, so nobody is in two places at once.
            account = first_account + (rng.permutation(count) if shared else np.arange(count))
            first_account += count
            length = logoff - logon
            away = np.where(rng.random(count) < 0.35, logon + length * rng.uniform(0.3, 0.6, count), logoff)
            back = np.minimum(away + np.minimum(rng.uniform(10, 45, count), length / 4), logoff)
            times = {"logon": logon, "away": away, "back": back, "logoff": logoff}
            # Stations of different seats differ modulo `seats`, so two open sessions never share one.
            station = seats - seat + seats * rng.integers(0, 3, count)
            columns = {
                "machine": machine,
                "session_id": seat + 2,
                "account": account,
                "weight": weights[account],
                "station": station,
                "station_back": station + seats,
                **{name: day * DAY + minute.astype(np.int64) for name, minute in times.items()},
            }
            frames.append(pl.DataFrame(columns).filter(taken))
    rows = pl.concat(frames)
    out_from = pl.lit(pl.Series(fleet.out_from[rows["machine"].to_numpy()]))
    cut_short = rows.with_columns(pl.col("away", "back", "logoff").clip(upper_bound=out_from))
    return cut_short.filter(pl.col("logon") < out_from)


def _shifts(rng: np.random.Generator, seat: Array) -> Iterator[Turn]:
    handover = seat * 37 % 90  # seats change hands over an hour and a half, so a host is never empty
    for start, attendance in SHIFTS:
        logon = start + handover + rng.uniform(0, 8, len(seat))
        logoff = start + handover + SHIFT_MINUTES - rng.uniform(1, 8, len(seat))
        yield rng.random(len(seat)) < attendance, logon, logoff


def _office_day(rng: np.random.Generator, count: int, day: int, *, shared: bool) -> Iterator[Turn]:
    attendance = rng.uniform(0.82, 0.95) if to_time(day * DAY).weekday() < 5 else 0.04
    in_storm = rng.random(count) < 0.7
    arrival = np.where(in_storm, rng.normal(8.25 * 60, 8, count), rng.uniform(7 * 60, 10 * 60, count))
    evening = np.clip(rng.normal(17 * 60, 40, count), 15 * 60, 21 * 60)
    half_day = shared & (rng.random(count) < 0.2)
    noon = rng.uniform(11.5 * 60, 13 * 60, count)
    yield rng.random(count) < attendance, arrival, np.where(half_day, noon, evening)
    yield half_day & (rng.random(count) < attendance), noon + rng.uniform(1, 40, count), evening
