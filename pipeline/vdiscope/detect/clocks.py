"""Finds the machines that are sending now with a slow clock, so that they seem neither silent nor recovered."""

from datetime import timedelta

import polars as pl

from vdiscope.definitions.names import full_name
from vdiscope.periods import DAY, MICROSECOND, MINUTE, Period, now, to_micros
from vdiscope.store.declaration import Work
from vdiscope.store.memo import FileMemo
from vdiscope.store.samples import LIVE, Samples, origin_of
from vdiscope.store.table import TableFile

_LATELY = 10 * MINUTE // MICROSECOND
# Less cannot be told from an agent's own delay in sending.
_SLOW = 3 * MINUTE // MICROSECOND
_STEADY = MINUTE // MICROSECOND
_late = FileMemo[pl.DataFrame]()


def slow_clocks(work: Work) -> dict[str, timedelta]:
    """Old data may be a backlog, unless it stays just as old from one delivery to the next."""
    samples, since = work.samples, to_micros(now()) - _LATELY
    files = [
        file
        for file in samples.files()
        if origin_of(file) == LIVE
        and file.highest["arrival"] >= since
        and file.highest["arrival"] - to_micros(file.lowest["time"]) > _SLOW
    ]
    first = min((max(file.lowest["arrival"], since) for file in files), default=0)
    if all(file.highest["arrival"] - first < _STEADY for file in files):
        return {}
    arrival, lag = pl.col("arrival"), pl.col("lag")
    steady = arrival.filter((lag - lag.sort_by(arrival).last()).abs() <= _STEADY)
    lags = (
        pl.concat(_late.of(samples, files, lambda file: _late_deliveries(samples, file, since)))
        .lazy()
        .filter(arrival >= since)
        .group_by("host", arrival)
        .agg(lag.min())
        .group_by("host")
        .agg(lag.sort_by(arrival).last(), steady_for=steady.max() - steady.min())
        .filter(pl.col("steady_for") >= _STEADY)
        .collect()
    )
    behind = {full_name(host): micros * MICROSECOND for host, micros, _ in lags.iter_rows()}
    if not behind:
        return {}
    names = work.read("machine_names", Period(now() - max(behind.values()) - DAY, now()), ["name", "host"])
    return {host: behind[name] for name, host in names.iter_rows() if name in behind}


def _late_deliveries(samples: Samples, file: TableFile, since: int) -> pl.DataFrame:
    """host and arrival, with the least `lag` of its old samples."""
    arrival, time = pl.col("arrival"), pl.col("time").dt.epoch("us")
    return (
        pl.scan_parquet(samples.fetch([file]), glob=False)
        .filter(arrival >= since, arrival - time > _SLOW)
        # A broker's rows come late by the interval of its polls, and say nothing of a machine's clock.
        .filter(~pl.col("measurement").cast(pl.String).str.contains("^(citrix|horizon)_"))
        .group_by(pl.col("host").cast(pl.String), arrival)
        .agg(lag=arrival.first() - time.max())
        .drop_nulls("host")
        .collect()
    )
