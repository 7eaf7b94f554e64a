"""Programs whose memory or handles keep growing, with their growth an hour and the time that is left.

A program is followed by its least size in each ten minutes, so what it takes and gives back does not count.
It leaks if it grew in most of the last stretches. Its growth is the median stretch's, which one step cannot move.
"""

from datetime import timedelta
from typing import NamedTuple

import polars as pl

from vdiscope.periods import HOUR, MINUTE
from vdiscope.store.declaration import NO_TIME, Job, Output, Reach, Work, columns

STEP = 10 * MINUTE


class _Pace(NamedTuple):
    stretch: timedelta
    stretches: int
    must_grow: int


# The second finds a leak that comes in lumps, such as one with each print job.
_PACES = (_Pace(STEP, 9, 7), _Pace(4 * STEP, 6, 5))
LOOK_BACK = max(pace.stretch * pace.stretches for pace in _PACES)
_FOLLOWED_FROM = {"mem_gb": 0.25, "handles": 2000}
# Small programs often grow for a while by chance. The rules' levels are no lower than these.
_LISTED_FROM = {"mem_gb": 1.0, "handles": 10_000.0}
_LEAST_PER_HOUR = {"mem_gb": 0.025, "handles": 100}
_MOST_HANDLES = 2**24

_PROGRAM = ["host", "process", "user_name", "session_id", "metric"]
_SIZES = columns(times="time", texts="host process user_name metric", counts="session_id", numbers="size")
_LEAKS = _SIZES | columns(numbers="per_hour hours_left")


def leak_jobs() -> list[Job]:
    after_sizes = {"process_sizes": Reach(after=LOOK_BACK), "host_minutes": Reach()}
    return [
        Job("process_sizes", _sizes, [Output("process_sizes", _SIZES)], {"process_minutes": Reach()}, STEP),
        Job("leaks", _leaks, [Output("leaks", _LEAKS)], after_sizes, STEP),
    ]


def process_sizes(minutes: pl.DataFrame) -> pl.DataFrame:
    """The least memory and handles of each named program in each `STEP`, a row for each."""
    return (
        minutes.drop_nulls("process")
        .group_by(pl.col("time").dt.truncate(STEP), *_PROGRAM[:-1])
        .agg(pl.col(list(_FOLLOWED_FROM)).min())
        .unpivot(
            list(_FOLLOWED_FROM), index=["time", *_PROGRAM[:-1]], variable_name="metric", value_name="size"
        )
        .filter(pl.col("size") >= _by_metric(_FOLLOWED_FROM))
    )


def leaks(sizes: pl.DataFrame, earlier: pl.DataFrame, hosts: pl.DataFrame) -> pl.DataFrame:
    """Those of `sizes` that leak. `earlier` is the `LOOK_BACK` before them, and `hosts` has `mem_available_gb`."""
    known = pl.concat([earlier, sizes]).with_columns(program=pl.struct(_PROGRAM).rank("dense"))
    wanted = known[earlier.height :].filter(pl.col("size") >= _by_metric(_LISTED_FROM))
    paces = pl.concat(_growth(wanted, known, pace) for pace in _PACES)
    growth = paces.unique(["program", "time"], keep="first")
    free = hosts.group_by("host", pl.col("time").dt.truncate(STEP)).agg(free=pl.col("mem_available_gb").min())
    room = pl.when(pl.col("metric") == "mem_gb").then("free").otherwise(_MOST_HANDLES - pl.col("size"))
    return (
        wanted.join(growth, on=["program", "time"])
        .join(free, on=["host", "time"], how="left")
        .select("time", *_PROGRAM, "size", "per_hour", hours_left=room.clip(0) / pl.col("per_hour"))
    )


def _growth(wanted: pl.DataFrame, known: pl.DataFrame, pace: _Pace) -> pl.DataFrame:
    sizes = known.select("program", "time", "size")
    # It must be growing still: a leak that has been stopped is none, however long it went on.
    before = sizes.select("program", pl.col("time") + 2 * pace.stretch, before="size")
    least = _by_metric(_LEAST_PER_HOUR)
    growing = (
        wanted.join(before, on=["program", "time"], how="left")
        .filter(pl.col("size") - pl.col("before") >= least * (pace.stretch / HOUR))
        .select("program", "time", least=least)
    )
    rates = (
        sizes.join(growing, on="program", how="semi")
        .join(sizes.with_columns(pl.col("time") + pace.stretch), on=["program", "time"], suffix="_before")
        .select("program", "time", rate=(pl.col("size") - pl.col("size_before")) * (HOUR / pace.stretch))
    )
    ages = pl.DataFrame({"age": [back * pace.stretch for back in range(pace.stretches)]})
    return (
        growing.join(ages, how="cross")
        .join(rates, left_on=["program", pl.col("time") - pl.col("age")], right_on=["program", "time"])
        .group_by("program", "time")
        .agg(per_hour=pl.col("rate").median(), grew=(pl.col("rate") >= pl.col("least")).sum())
        .filter(pl.col("grew") >= pace.must_grow)
        .drop("grew")
    )


def _by_metric(levels: dict[str, float]) -> pl.Expr:
    return pl.col("metric").replace_strict(levels, return_dtype=pl.Float64)


def _sizes(work: Work) -> None:
    names = ["time", *_PROGRAM[:-1], *_FOLLOWED_FROM]
    parts = (
        work.read("process_minutes", names=names, where=share) for share in work.shares("process_minutes")
    )
    work.replace("process_sizes", pl.concat(map(process_sizes, parts)))


def _leaks(work: Work) -> None:
    rows = work.read("process_sizes", work.period.widened(LOOK_BACK, NO_TIME), list(_SIZES))
    if rows.is_empty():
        return work.replace("leaks", rows)
    is_earlier = pl.col("time") < work.period.start
    hosts = work.read("host_minutes", names=["time", "host", "mem_available_gb"])
    work.replace("leaks", leaks(rows.filter(~is_earlier), rows.filter(is_earlier), hosts))
