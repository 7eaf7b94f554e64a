"""The tables that say which machines there are, and how the other jobs look them up."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

import polars as pl

from vdiscope.definitions.catalog import Catalog, Metric
from vdiscope.definitions.names import Naming
from vdiscope.model import machines, sightings
from vdiscope.model.brokers.series import broker_sightings, with_broker_series
from vdiscope.model.brokers.tables import FIGURES, STATES
from vdiscope.model.expressions import tag, with_domain
from vdiscope.model.identities import identities
from vdiscope.model.lines import read_lines
from vdiscope.model.machines import EVIDENCE_LASTS, FACTS, Estate
from vdiscope.model.series import BROKER, SeriesIndex, counters_of, read_series
from vdiscope.model.sources import Matched, Readings, match, readings_of
from vdiscope.model.timings import EVENTS, at_their_origin
from vdiscope.periods import ALL_TIME, DAY, HOUR, MINUTE, Period, union, without
from vdiscope.store import derived
from vdiscope.store.declaration import NO_TIME, SAMPLES, Job, Output, Reach, TablesByName, Work, columns
from vdiscope.store.imports import list_imports
from vdiscope.store.samples import Samples
from vdiscope.store.table import Table, TableFile, estimated_rows

log = logging.getLogger(__name__)
MACHINES = "machines"
# Each becomes a row of `host_minutes`, which is wide.
MOST_BROKER_FIGURES = 150_000
# A machine may have no figure, and be known by these alone.
_OTHER_SERIES = {
    "vdi_timing": {"ms", "ok"},
    "vdi_session": {"logon_time"},
    "vdi_benchmark": {"seconds", "iops", "requests"},
}
_SIGHTINGS = Output("sightings", columns(times="time", texts=sightings.KEY[1:], counts="minutes"))
# Kept for ever, since the first machine of a name has its short form for good.
_IDENTITIES = Output(
    "identities",
    columns(
        times="time first_seen",
        texts="host vm_id full_name name_source parent cluster broker_pool evidence",
        flags="has_sessions has_own_users",
        counts="machines_with_name",
    ),
    lambda tables, cutoff: ALL_TIME.start,
)
_NAMES = Output(
    "machine_names", columns(times="time", texts="name vm_id full_name host", flags="is_namesake")
)
_MACHINES = Output(
    MACHINES,
    columns(
        times="time first_seen",
        texts="host role pool name_source role_source pool_source",
        flags="counts_users",
        counts="machines_with_name",
    ),
)
# What the sightings read last. The figures of the same window come next, and need not read it again.
_last_read: dict[tuple[int, Period, tuple[TableFile, ...]], tuple[SeriesIndex, Readings]] = {}


def machine_jobs(catalog: Catalog) -> list[Job]:
    return [
        Job(
            "sightings",
            _sightings,
            [_SIGHTINGS],
            {SAMPLES: Reach()},
            looks_up=[FIGURES.name, STATES.name],
            most_looked_up={FIGURES.name: MOST_BROKER_FIGURES, STATES.name: 2_000_000},
            counters={**_counters(catalog), EVENTS: None},
        ),
        Job("identities", _identities, [_IDENTITIES], {"sightings": Reach()}, DAY),
        Job(
            MACHINES,
            _machines,
            [_NAMES, _MACHINES],
            {"identities": Reach(after=EVIDENCE_LASTS)},
            DAY,
            by_day=False,
        ),
    ]


def machine_minutes(tables: TablesByName, period: Period) -> float:
    """About how many there are in `period`."""
    days = period.aligned(DAY)
    return (
        estimated_rows(tables[MACHINES], days)
        / (days.end - days.start).days
        * ((period.end - period.start) / MINUTE)
    )


def stated_users(samples: Samples) -> dict[str, float]:
    """The figure given with `import --users`, by origin."""
    return {
        each.origin: each.options.users for each in list_imports(samples) if each.options.users is not None
    }


def estate_of(work: Work) -> Estate:
    days = work.period.aligned(DAY)
    names = work.read("machine_names", days)
    naming = Naming(
        work.site.config.analysis.keep_domains, frozenset(names.filter("is_namesake")["full_name"])
    )
    latest = names.unique(["name", "vm_id"], keep="last").select("name", "vm_id", "host")
    return Estate(latest, work.read(MACHINES, days), naming)


def with_steady_names(run: Callable[[Work], None]) -> Callable[[Work], None]:
    """`run`, a day at a time if a name stands for different machines within the window."""

    def steadily(work: Work) -> None:
        days = work.period.aligned(DAY)
        if days.end - days.start > DAY:
            names = work.read("machine_names", days, ["name", "vm_id", "host"]).unique()
            if names.select("name", "vm_id").is_duplicated().any():
                for day in work.split(DAY):
                    run(day)
                return
        run(work)

    return steadily


def named(work: Work, lines: pl.DataFrame) -> pl.DataFrame:
    """`lines`, with each `host` as its machine's name."""
    if "tags" in lines.columns:
        lines = lines.with_columns(host=with_domain(pl.col("host"), tag("dns_domain")))
    return lines.with_columns(host=estate_of(work).hosts(lines["host"])) if lines.height else lines


def matched(work: Work, metrics: Mapping[str, Metric]) -> Matched:
    """The window's series for each source of `metrics`."""
    catalog = work.site.catalog
    if metrics is catalog.metrics:
        return match(machine_series(work)[1], estate_of(work))
    return match(readings_of(_index(work, counters_of(catalog, metrics.values())), metrics), estate_of(work))


def machine_series(work: Work, *, keep: bool = False) -> tuple[SeriesIndex, Readings]:
    catalog = work.site.catalog
    files = [*work.samples.files_in(work.period), *work.tables[FIGURES.name].files_in(work.period)]
    held = work.period.within(file.period.aligned(MINUTE) for file in files) or [work.period]
    key = (id(catalog), Period(held[0].start, held[-1].end), tuple(files))
    found = _last_read.get(key)
    _last_read.clear()
    if found is None:
        index = _index(work, _counters(catalog))
        found = index, readings_of(index, catalog.metrics)
    if keep:
        _last_read[key] = found
    return found


def _counters(catalog: Catalog) -> dict[str, set[str]]:
    counters = counters_of(catalog, catalog.metrics.values())
    return counters | {name: fields | counters[name] for name, fields in _OTHER_SERIES.items()}


def _index(work: Work, counters: Mapping[str, set[str]]) -> SeriesIndex:
    series = read_series(work.samples, work.period, counters)
    if BROKER in counters:
        series = with_broker_series(work, series)
    return SeriesIndex(series, work.site.catalog, counters.keys())


def _sightings(work: Work) -> None:
    index, readings = machine_series(work, keep=True)
    others = index.series.filter(pl.col("measurement").is_in(list(_OTHER_SERIES)))
    events = at_their_origin(read_lines(work.samples, work.period, EVENTS, ["Computer"]))
    new = sightings.sightings(
        readings, others, events, list(stated_users(work.samples)), broker_sightings(work)
    )
    hours = work.period.aligned(HOUR)
    work.replace("sightings", sightings.merged(work.read("sightings", hours), new, work.period), hours)


def _identities(work: Work) -> None:
    days = work.period.aligned(DAY)
    work.replace("identities", identities(work.read("sightings", days)), days)


def _machines(work: Work) -> None:
    days, table = work.period.aligned(DAY), work.tables["identities"]
    namesakes = _namesakes(table, tuple(table.files())) | work.namesakes
    naming = Naming(work.site.config.analysis.keep_domains, namesakes)
    names = machines.machine_names(work.read("identities", days.widened(EVIDENCE_LASTS, NO_TIME)), naming)
    rows = derived.conformed(machines.machines(names, days.start, work.site.inventory), _MACHINES.columns)
    names = derived.conformed(names.filter(derived.during(days)), _NAMES.columns)
    old_names, old_rows = work.read("machine_names", days), work.read(MACHINES, days)
    # Asked for before anything is written, so that a crash in between loses nothing.
    if changed := union([*_renamed(old_names, names, old_rows), *_changed(old_rows, rows)]):
        work.invalidate(MACHINES, changed)
    key = ["time", "full_name", "is_namesake"]
    if old_names.height != names.height or old_names.join(names, on=key, how="anti").height:
        _rename_other_days(work, namesakes, days)
    for name in sorted({*names.filter("is_namesake")["host"]} - {*old_names["host"]}):
        log.info("%s keeps its domain, since another machine has the same short name.", name)
    work.replace("machine_names", names, days)
    work.replace(MACHINES, rows, days)


@lru_cache(maxsize=1)
def _namesakes(table: Table, files: tuple[TableFile, ...]) -> frozenset[str]:
    dotted = pl.col("full_name").str.contains(".", literal=True)
    return machines.namesakes(derived.read(table, ALL_TIME, ["full_name", "first_seen"], where=dotted))


def _rename_other_days(work: Work, namesakes: frozenset[str], days: Period) -> None:
    """Earlier data of a namesake, or an import that is taken out, gives the short name to another machine."""
    stale = pl.col("is_namesake") != pl.col("full_name").is_in(list(namesakes))
    times = work.read("machine_names", ALL_TIME, ["time"], where=stale)["time"].unique()
    if others := without((Period(time, time + DAY) for time in times), [days]):
        work.invalidate("identities", others)


def _renamed(old: pl.DataFrame, new: pl.DataFrame, old_machines: pl.DataFrame) -> Iterator[Period]:
    both = old.join(new, on=["time", "name", "vm_id"], nulls_equal=True)
    renamed = both.filter(pl.col("host") != pl.col("host_right"))
    return _from_first_seen(old_machines.join(renamed, on=["time", "host"], how="semi"))


def _changed(old: pl.DataFrame, new: pl.DataFrame) -> Iterator[Period]:
    """A new machine changes no row that exists."""
    differs = pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"{name}_right")) for name in FACTS)
    return _from_first_seen(old.join(new, on=["time", "host"]).filter(differs))


def _from_first_seen(rows: pl.DataFrame) -> Iterator[Period]:
    for day, first in rows.group_by("time").agg(pl.col("first_seen").min()).iter_rows():
        yield Period(first, day + DAY)
