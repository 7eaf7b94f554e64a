"""The job that makes `process_minutes`."""

import polars as pl

from vdiscope._collector import read_numbers
from vdiscope.definitions.site import Site
from vdiscope.model.expressions import is_measurement
from vdiscope.model.lines import as_number, as_text, read_lines
from vdiscope.model.machine_jobs import MACHINES, named, with_steady_names
from vdiscope.model.processes import HELPER, PREVIOUS_REACH, PROCSTAT, process_counters, process_minutes
from vdiscope.model.series import read_with
from vdiscope.periods import Period
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Output, Reach, Work, columns

_COLUMNS = columns(
    times="time",
    texts="host process user_name",
    counts="session_id",
    numbers="cpu_pct busy_cpus mem_gb io_per_s handles",
)


def process_job(site: Site) -> Job:
    return Job(
        "process_minutes",
        with_steady_names(_process_minutes),
        [Output("process_minutes", _COLUMNS)],
        {SAMPLES: Reach(after=PREVIOUS_REACH), "host_minutes": Reach(), "user_minutes": Reach()},
        looks_up=[MACHINES],
        counters=process_counters(site.catalog),
    )


def _process_minutes(work: Work) -> None:
    counters = process_counters(work.site.catalog)

    def read(period: Period) -> pl.DataFrame:
        series = read_with(read_numbers, work.samples, period, counters, 0).drop("text")
        unprefixed = (pl.when(is_measurement(name)).then(pl.lit(name)) for name in (HELPER, PROCSTAT))
        return series.with_columns(measurement=pl.coalesce(*unprefixed, "measurement"))

    series = read(work.period)
    if series.is_empty():
        work.replace("process_minutes", pl.DataFrame())
        return
    # The helper's lines stand alone, so an estate that has only those reads nothing twice.
    if (series["measurement"] != HELPER).any():
        series = read(work.period.widened(PREVIOUS_REACH, NO_TIME))
    rows = process_minutes(
        named(work, series),
        _accounts(work) if PROCSTAT in series["measurement"] else None,
        work.read("host_minutes", names=["time", "host", "vcpus"]),
        work.read("user_minutes", names=["time", "host", "session_id", "user_name"]),
        work.site.catalog,
    )
    work.replace("process_minutes", rows)


def _accounts(work: Work) -> pl.DataFrame:
    lines = named(work, read_lines(work.samples, work.period, PROCSTAT, ["pid", "user"]))
    pid = as_number("pid").cast(pl.Int64, strict=False)
    return lines.select("host", "time", pid=pid, user=as_text("user")).explode("time").drop_nulls().unique()
