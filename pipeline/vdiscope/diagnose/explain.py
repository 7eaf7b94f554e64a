"""How one figure was made. One minute is worked out again by the jobs' own code, and each step is shown."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.catalog import Catalog, Metric, Source
from vdiscope.definitions.names import full_name, short_name
from vdiscope.engine.cycle import Jobs
from vdiscope.errors import VdiscopeError
from vdiscope.model import formulas
from vdiscope.model.jobs import minutes_from
from vdiscope.model.machine_jobs import estate_of, machine_series
from vdiscope.model.machines import Estate
from vdiscope.model.series import SeriesIndex
from vdiscope.model.sources import match
from vdiscope.periods import ALL_TIME, MINUTE, Period, now
from vdiscope.query.records import Record
from vdiscope.store import derived
from vdiscope.store.declaration import Work
from vdiscope.store.table import Table


@dataclass(frozen=True)
class Step:
    depth: int
    name: str
    value: float | None
    unit: str
    how: str
    # object, instance, counter, samples, mean, and why it was `left_out`.
    counters: list[Record] = field(default_factory=list)


@dataclass(frozen=True)
class Explanation:
    host: str
    metric: Metric
    period: Period
    minutes_with_data: int
    minutes_with_figure: int
    minute: datetime
    stored: float | None
    # Empty if the minute's raw samples have passed their retention.
    steps: list[Step]


def explain(folder: DataFolder, host: str, name: str, period: Period) -> Explanation:
    """Explains the latest minute of `period` that has the figure, or else the latest that has any data."""
    jobs = Jobs(folder)
    site, tables, catalog = jobs.site, jobs.tables, jobs.site.catalog
    host, name = _host_called(tables["machine_names"], host), name.lower()
    if name not in catalog.figures:
        raise VdiscopeError(f'There is no metric "{name}".{_suggestion(name, list(catalog.figures))}')
    minutes = derived.read(
        tables["host_minutes"], period, ["time", "minutes", name], where=pl.col("host") == host
    )
    if minutes.is_empty():
        known = derived.read(tables["host_hours"], period, ["host"])["host"].unique().to_list()
        raise VdiscopeError(f'There is no data for "{host}" in that period.{_suggestion(host, known)}')
    time, _, stored = minutes.sort(pl.col(name).is_not_null(), "time").row(-1)

    job = next(each for each in tables.jobs if each.name == "host_minutes")
    work = Work(job, tables, site, Period(time, time + MINUTE))
    estate, (index, readings) = estate_of(work), machine_series(work)
    again = minutes_from(work, match(readings, estate)).hosts
    steps: list[Step] = []
    if again.height and host in again["host"]:
        steps = list(_Trace(catalog, index, estate, again, host).steps(name, 0))
    span = _span(minutes["time"].sort(), period)
    # A row of a slow log may stand for minutes before the period.
    lengths = (
        minutes["minutes"]
        .fill_null(1)
        .clip(upper_bound=(minutes["time"] - span.start).dt.total_minutes() + 1)
    )
    with_data, with_figure = int(lengths.sum()), int(lengths.filter(minutes[name].is_not_null()).sum())
    return Explanation(host, catalog.figures[name], span, with_data, with_figure, time, stored, steps)


def _host_called(names: Table, spelling: str) -> str:
    name = full_name(spelling)
    known = derived.read(names, ALL_TIME, ["host"], where=pl.any_horizontal(pl.col("host", "name") == name))[
        "host"
    ]
    return name if name in known else known[-1] if len(known) else short_name(name)


def _span(times: pl.Series, asked: Period) -> Period:
    """The period that was asked for, up to the present. An end that was left open is that of the data."""
    start, end = times[0], times[-1] + MINUTE
    return Period(
        start if asked.start == ALL_TIME.start else asked.start,
        end if asked.end == ALL_TIME.end else max(end, min(asked.end, now())),
    )


@dataclass
class _Trace:
    catalog: Catalog
    index: SeriesIndex
    estate: Estate
    minute: pl.DataFrame
    host: str
    shown: set[str] = field(default_factory=set)

    def steps(self, name: str, depth: int) -> Iterator[Step]:
        row = self.minute.row(by_predicate=pl.col("host") == self.host, named=True)
        value, metric = row[name], self.catalog.metrics.get(name)
        self.shown.add(name)
        if name in self.catalog.figures and metric is None:
            total = next(each.name for each in self.catalog.public if each.per_user == name)
            yield Step(
                depth, name, value, self.catalog.figures[name].unit, f"{total} / users, given enough users"
            )
            inputs = [total, "users"]
        elif metric is None:
            yield Step(
                depth,
                name,
                value,
                "",
                {"stated_users": "import --users", "senders": "its events"}.get(name, "the inventory"),
            )
            inputs = []
        elif (position := row[formulas.source_column(name)]) is None:
            tried = dict.fromkeys(source.describe() for source, _ in metric.sources)
            how = f"not evaluated: it needs {metric.needs or ' or '.join(tried)}"
            # A formula can refuse the inputs that it has, so those are shown too.
            fed = [source for source, _ in metric.sources if source.formula and _known(source, row)]
            how += f". This gave nothing: {fed[0].describe()}" if fed else ""
            yield Step(depth, name, None, metric.unit, how)
            inputs = _known(fed[0], row) if fed else []
        else:
            source = metric.sources[position][0]
            yield Step(depth, name, value, metric.unit, _how(source, metric), self._counters(metric, source))
            if source.of_vms and source.across != "count":
                vms = self.minute.filter(pl.col("parent_host") == self.host).sort("host")
                for vm, figure in vms.select("host", source.of_vms).iter_rows():
                    yield Step(
                        depth + 1, f"{source.of_vms} of {vm}", figure, metric.unit, "a VM that ran here"
                    )
            inputs = _known(source, row) if source.formula or source.earlier else []
        for each in inputs:
            if each not in self.shown:
                yield from self.steps(each, depth + 1)

    def _counters(self, metric: Metric, taken: Source) -> list[Record]:
        """The series of the source that was taken, and then those of the sources that it outranks."""
        frames = []
        for source in [taken, *(each for each, _ in metric.sources if each is not taken)]:
            series = self.index.candidates(source) if source.inputs else None
            if series is None:
                continue
            series = series.filter(self.estate.hosts(series["machine"], series["vm_id"]) == self.host)
            counts = pl.col("left_out").is_null()
            left_out = (
                pl.when(~counts)
                .then("left_out")
                .when(pl.col("highest") > pl.col("most"))
                .then(pl.lit("some readings cannot be true"))
                .when(pl.lit(source is not taken and not metric.each_instance))
                .then(pl.lit("another source comes first"))
                .when(pl.col("feed") > pl.col("feed").filter(counts).min())
                .then(pl.lit("another feed comes first"))
                .when(pl.col("part").is_not_null() & (counts & pl.col("part").is_null()).any())
                .then(pl.lit("the total includes it"))
            )
            frames.append(
                series.select(
                    pl.coalesce("object", "measurement").alias("object"),
                    "instance",
                    "counter",
                    samples=pl.col("value").list.len(),
                    mean=pl.col("value").list.mean(),
                    left_out=left_out,
                ).sort(pl.col("left_out").is_not_null(), "object", "instance", "counter")
            )
        if not frames:
            return []
        return (
            pl.concat(frames)
            .unique(["object", "instance", "counter"], keep="first", maintain_order=True)
            .to_dicts()
        )


def _known(source: Source, row: Record) -> list[str]:
    return sorted(each for each in formulas.inputs_of(source) if isinstance(row[each], float))


def _how(source: Source, metric: Metric) -> str:
    if not source.inputs:
        return source.describe() + (f": {source.value}" if source.earlier else "")
    names = ", ".join(f'{variable} is "{counter}"' for variable, counter in source.inputs.items())
    if source.weight:
        return f"{source.value}, weighted by {source.weight}, where {names}"
    across = f"the {source.across} over instances"
    if source.total and source.across != "count":
        across = f"the total or else {across}"
    return f"{source.value}, where {names}; {across}, then the {metric.over_time} over the minute"


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known)
    return f" Did you mean {' or '.join(close)}?" if close else ""
