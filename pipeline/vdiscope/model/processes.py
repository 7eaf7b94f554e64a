"""One row for each program, session and minute, from the agent's helper, perfmon or Telegraf's procstat.

A program is all the processes of one name. They are added up sample by sample, and only then over time.
"""

from datetime import timedelta

import polars as pl

from vdiscope.definitions.catalog import Catalog
from vdiscope.model.expressions import MINUTE_OF, reduced, tag

HELPER, PROCSTAT = "vdi_process", "procstat"
# A sample is compared with the one before it only if that is no older than this.
PREVIOUS_REACH = timedelta(minutes=6)

_PERFMON = {
    "% Processor Time": "cpu",
    "Private Bytes": "private",
    "Working Set - Private": "private_working_set",
    "Working Set": "working_set",
    "Handle Count": "handles",
    "IO Data Operations/sec": "io",
    "IO Read Operations/sec": "reads",
    "IO Write Operations/sec": "writes",
}
# Its instances, such as `1:4232 <chrome.exe>`, are all that tells a process's session in a perfmon log.
_INPUT_DELAY = "User Input Delay per Process"
# What each counter means, by object or measurement. A machine's minute takes the first source that it has.
_SOURCES = {
    HELPER: {"cpu": "cpu", "private_bytes": "private", "io_per_s": "io", "handles": "handles"},
    "Process V2": _PERFMON,
    "Process": _PERFMON | {"ID Process": "pid"},
    PROCSTAT: {
        "pid": "pid",
        "cpu_usage": "cpu",
        "cpu_time_user": "user_seconds",
        "cpu_time_system": "system_seconds",
        "memory_rss": "working_set",
        "num_fds": "handles",
        "read_count": "reads_so_far",
        "write_count": "writes_so_far",
    },
    _INPUT_DELAY: {"Max Input Delay": "delay"},
}
_SOURCE = pl.Enum(list(_SOURCES))
_FIELDS = sorted({field for fields in _SOURCES.values() for field in fields.values()})

# Readings above these cannot be true. Windows allows a process 2^24 handles and a machine 2,048 CPUs.
_MOST_BYTES, _MOST_HANDLES, _MOST_IO, _MOST_CPUS = 2**46, 2**24, 1e8, 2048
# A counter is read a moment after its clock, so a busy process can pass 100% of the machine a little.
_CPU_SLACK = 1.1

_CELL = ["host", "time"]
_PROGRAM = ["process", "session_id", "account"]
_RATES, _SIZES = ["busy_cpus", "io_per_s"], ["mem_gb", "handles"]


def process_counters(catalog: Catalog) -> dict[str, set[str]]:
    """In every spelling, by object or else measurement."""
    names = _names(catalog).group_by("group_key").agg("counter_key")
    return {group: set(counters) for group, counters in names.iter_rows()}


def process_minutes(
    series: pl.DataFrame,
    accounts: pl.DataFrame | None,
    cpus: pl.DataFrame,
    owners: pl.DataFrame,
    catalog: Catalog,
) -> pl.DataFrame:
    """`series` are those of `process_counters`, from `PREVIOUS_REACH` before the minutes wanted.

    `accounts` is procstat's host, time, pid and user. `cpus` has each machine's `vcpus` by the minute, and
    `owners` each session's `user_name`.
    """
    series = _labelled(series, catalog)
    is_delay = pl.col("source") == _INPUT_DELAY
    samples = _samples(series.filter(~is_delay))
    if accounts is not None:
        process = ["host", "time", "pid"]
        samples = samples.join(accounts.unique(process, keep="none"), on=process, how="left").with_columns(
            account=pl.coalesce("account", pl.when(pl.col("source") == PROCSTAT).then("user"))
        )
    is_total = pl.col("process").str.to_lowercase().eq_missing("_total")
    cpus = _cpus(cpus, samples.filter(is_total))
    # Idle is the spare time, under the process id 0.
    is_idle = pl.col("process").str.to_lowercase().eq_missing("idle") | pl.col("pid").eq_missing(0)
    samples = (
        samples.filter(~is_total & ~is_idle)
        .with_columns(moment="time", time=MINUTE_OF)
        .filter(pl.col("source").to_physical() == pl.col("source").to_physical().min().over(_CELL))
        .join(_sessions(series.filter(is_delay)), on=[*_CELL, "pid"], how="left")
        .join(cpus, on=_CELL, how="left")
        .with_columns(
            session_id=pl.coalesce("session_id", "listed_session"),
            busy_cpus=_at_most(pl.col("busy_cpus"), pl.col("cpus").fill_null(_MOST_CPUS) * _CPU_SLACK),
        )
    )
    # Windows reuses session ids, so a minute with two owners is nobody's.
    owners = owners.select(*_CELL, "session_id", "user_name").unique()
    owners = owners.unique([*_CELL, "session_id"], keep="none")
    return (
        _by_minute(samples)
        .join(cpus, on=_CELL, how="left")
        .join(owners, on=[*_CELL, "session_id"], how="left")
        .select(
            "time",
            "host",
            "process",
            pl.coalesce("user_name", "account"),
            "session_id",
            (100 * pl.col("busy_cpus") / pl.col("cpus")).clip(upper_bound=100).alias("cpu_pct"),
            *_RATES,
            *_SIZES,
        )
    )


def _names(catalog: Catalog) -> pl.DataFrame:
    rows = [
        (group, spelling, source, field)
        for source, fields in _SOURCES.items()
        for group in catalog.spellings(source)
        for counter, field in fields.items()
        for spelling in catalog.spellings(counter)
    ]
    names = pl.DataFrame(rows, schema=["group_key", "counter_key", "source", "field"], orient="row")
    return names.cast({"source": _SOURCE, "field": pl.Enum(_FIELDS)})


def _labelled(series: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    """What each series' names say: its source and field, and the process, id, session and account."""
    source, instance = pl.col("source"), pl.col("instance")
    name = (
        pl.when(source == HELPER)
        .then(tag("process"))
        .when(source == PROCSTAT)
        .then(pl.coalesce(tag("process_name"), tag("exe")))
        .when(source == "Process V2")
        .then(instance.str.replace(r":\d+$", ""))
        .otherwise(instance.str.replace(r"#\d+$", ""))
    )
    pid = (
        pl.when(source == PROCSTAT)
        .then(tag("pid"))
        .when(source == "Process V2")
        .then(instance.str.extract(r":(\d+)$"))
    )
    names = ["measurement", "object", "instance", "tags", "counter"]
    # Machines share these names, so each is read only once.
    labels = (
        series.select(names)
        .unique()
        .with_columns(
            group_key=pl.coalesce("object", "measurement").str.to_lowercase(),
            counter_key=pl.col("counter").str.to_lowercase(),
        )
        .join(_names(catalog), on=["group_key", "counter_key"])
        .select(
            *names,
            "source",
            "field",
            label=pl.struct("source", "instance", "tags").rank("dense"),
            process=name.str.replace(r"(?i)(.)\.exe$", "$1"),
            named_pid=pid.cast(pl.Float64, strict=False),
            session_id=pl.when(source == HELPER).then(tag("session_id").cast(pl.Int64, strict=False)),
            account=pl.when(source == PROCSTAT).then(tag("user")),
        )
        # Only the helper has a line without a name: the rest of a session.
        .filter(pl.col("process").is_not_null() | (source == HELPER))
    )
    return series.join(labels, on=names, nulls_equal=True)


def _samples(series: pl.DataFrame) -> pl.DataFrame:
    """A row for each process and sample, in the units of the table."""
    labels = ["host", "origin", "source", *_PROGRAM, "named_pid"]
    first = pl.col("index").cast(pl.Int64).first().over("host", "origin", "label")
    series = series.with_row_index().with_columns(key=first)
    fields = {name: pl.when(pl.col("field") == name).then("value") for name in _FIELDS}
    sent = {name: value.max() for name, value in fields.items() if name in series["field"]}

    def previous(value: pl.Expr) -> pl.Expr:
        follows = (pl.col("key").diff() == 0) & (pl.col("time").diff() <= PREVIOUS_REACH)
        return pl.when(follows).then(value.shift())

    # When a process ends, later ones take over its `#n`, and Windows works out a rate across the two.
    same_process = (pl.col("pid") == previous(pl.col("pid"))).fill_null(True)
    true_rate = same_process | (pl.col("source") == PROCSTAT)

    def per_second(total: pl.Expr) -> pl.Expr:
        rate = (total - previous(total)) * 1e6 / pl.col("time").diff().dt.total_microseconds()
        return pl.when(same_process & rate.is_finite() & (rate >= 0)).then(rate)

    # procstat's own `cpu_usage` is of one CPU or of all, by a setting that its lines do not show.
    cpu_seconds = per_second(pl.col("user_seconds") + pl.col("system_seconds"))
    io = pl.coalesce("io", pl.col("reads") + pl.col("writes"))
    counted_io = per_second(pl.col("reads_so_far") + pl.col("writes_so_far"))
    memory = pl.coalesce("private", "private_working_set", "working_set")
    return (
        series.lazy()
        .select("key", "field", "time", "tie", "value")
        .explode("time", "tie", "value")
        .group_by("key", "time", "tie")
        .agg(**sent)
        .with_columns(pl.lit(None, pl.Float64).alias(name) for name in _FIELDS if name not in sent)
        .join(series.lazy().select("key", *labels).unique("key"), on="key")
        .sort("key", "time", "tie")
        .with_columns(pid=pl.coalesce("named_pid", "pid").cast(pl.Int64, strict=False))
        .select(
            "time",
            "tie",
            "host",
            "origin",
            "source",
            "session_id",
            "account",
            "pid",
            # With the registry's ProcessNameFormat at 2, a name ends in the process's id.
            process=pl.col("process").str.strip_suffix("_" + pl.col("pid").cast(pl.String).fill_null("\n")),
            busy_cpus=pl.coalesce(cpu_seconds, pl.when(true_rate).then(pl.col("cpu") / 100)),
            io_per_s=_at_most(pl.coalesce(pl.when(true_rate).then(io), counted_io), _MOST_IO),
            mem_gb=_at_most(memory, _MOST_BYTES) / 2**30,
            handles=_at_most(pl.col("handles"), _MOST_HANDLES),
        )
        .collect()
    )


def _at_most(value: pl.Expr, most: pl.Expr | float) -> pl.Expr:
    return pl.when(value <= most).then(value)


def _cpus(known: pl.DataFrame, totals: pl.DataFrame) -> pl.DataFrame:
    """`Process(_Total)` includes Idle, so it gives the count for a log that lists no processors.

    It falls short when a process ends, and is then seldom near a whole number.
    """
    total = pl.col("busy_cpus").median()
    whole = pl.when((total - total.round()).abs() <= 0.05 + 0.01 * total).then(total.round())
    counted = totals.group_by("host", MINUTE_OF).agg(counted=whole)
    return (
        known.select(*_CELL, "vcpus")
        .join(counted, on=_CELL, how="full", coalesce=True)
        .select(*_CELL, cpus=pl.coalesce("vcpus", "counted"))
        .filter(pl.col("cpus").is_between(1, _MOST_CPUS))
    )


def _sessions(delays: pl.DataFrame) -> pl.DataFrame:
    """The registry can put the image's name first, as in `explorer <1:7964>`."""
    ids = pl.col("instance").str.extract_groups(r"(?:^|<)(?<listed_session>\d+):(?<pid>\d+)(?: <|>$)")
    return (
        delays.select("host", "time", ids.struct.unnest().cast(pl.Int64, strict=False))
        .explode("time")
        .with_columns(MINUTE_OF)
        .drop_nulls()
        .unique()
        .unique([*_CELL, "pid"], keep="none")
    )


def _by_minute(samples: pl.DataFrame) -> pl.DataFrame:
    """A program that was there for one sample in three used a third of that sample's CPU and I/O."""
    log = [*_CELL, "origin"]
    return (
        samples.lazy()
        .group_by(*log, *_PROGRAM, "moment", "tie")
        .agg(reduced(pl.col(name), "sum") for name in _RATES + _SIZES)
        .group_by(*log, *_PROGRAM)
        .agg(
            pl.col(_RATES + _SIZES).mean(),
            seen=pl.len(),
        )
        .with_columns(pl.col(_RATES) * pl.col("seen") / pl.col("seen").max().over(log))
        # Two logs of one machine may hold the same processes.
        .group_by(*_CELL, *_PROGRAM)
        .agg(pl.col(_RATES + _SIZES).mean())
        .filter(pl.any_horizontal(pl.col(_RATES + _SIZES).is_not_null()))
        .collect()
    )
