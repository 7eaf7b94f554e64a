"""Reads the series that the catalog knows, and finds those of one source."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import product

import polars as pl

from vdiscope._collector import Series, read_numbers
from vdiscope.definitions.catalog import Catalog, Metric, Source
from vdiscope.definitions.names import Naming
from vdiscope.model.expressions import tag
from vdiscope.periods import Period, to_micros
from vdiscope.store.samples import LIVE, Samples

# One machine and minute takes the lowest feed: agents, then esxtop or a perfmon log from `ship`, then imports.
# Only streams are expected to go on. A perfmon log is always a finished file.
STREAMS = [0, 1]
_FEED = (pl.col("origin") != LIVE).cast(pl.UInt8) * 3 + pl.col("measurement").replace_strict(
    {"esxtop": 1, "perfmon": 2}, default=0, return_dtype=pl.UInt8
)
_TOTAL = r"(?i)^(_total|__total__|instance-total)$"
_SUBTOTAL = r"(?i),_total$"
_NAMED_GROUPS = ("vm", "instance", "session_id", "station", "account")


def read_with(
    reader: Callable[..., Series], samples: Samples, period: Period, *choice: object
) -> pl.DataFrame:
    """Through the merge that compacts, which works on runs of rows and so shows each sample once at little cost."""
    paths = sorted(samples.fetch(samples.files_in(period)))
    micros = (to_micros(period.start), to_micros(period.end))
    # Very many files are merged in rounds. What a crash leaves of those is cleaned up with the table.
    return pl.DataFrame(reader(paths, micros, samples.root, *choice))


def read_series(
    samples: Samples, period: Period, catalog: Catalog, metrics: Iterable[Metric]
) -> pl.DataFrame:
    """A row for each series, with its samples as lists. Names are then matched once a series, not a value."""
    # No counter here can be negative: esxtop writes -1 and -3 for "not set".
    return read_with(read_numbers, samples, period, counters_of(catalog, metrics), 0).drop("text")


def counters_of(catalog: Catalog, metrics: Iterable[Metric]) -> dict[str, set[str]]:
    """In every spelling, by object or else measurement."""
    counters: dict[str, set[str]] = defaultdict(set)
    for source in (source for metric in metrics for source, _ in metric.sources):
        for group, counter in product(_group_names(catalog, source), source.inputs.values()):
            counters[group] |= set(catalog.spellings(counter))
    return counters


def spellings_in(columns: Iterable[pl.Series]) -> list[str]:
    return pl.concat([pl.Series(dtype=pl.String), *columns]).unique().drop_nulls().to_list()


def machine_names(frame: pl.DataFrame, naming: Naming, column: str) -> pl.DataFrame:
    names = {spelling: naming.machine(spelling) for spelling in spellings_in([frame[column]])}
    return frame.with_columns(pl.col(column).replace_strict(names, default=None, return_dtype=pl.String))


class SeriesIndex:
    def __init__(self, series: pl.DataFrame, catalog: Catalog) -> None:
        self._catalog = catalog
        is_vm = pl.col("measurement").str.starts_with("vsphere_vm_")
        vm_tags = series.filter(is_vm).select(pl.col("tags").unique())
        vm_tags = vm_tags.with_columns(parent=tag("esxhostname"), guest=tag("guesthostname"))
        self.series = series.join(vm_tags, on="tags", how="left").with_columns(
            pl.when(is_vm).then(pl.col("parent", "guest")),
            feed=_FEED,
        )

    def spellings(self) -> list[str]:
        return spellings_in(self.series[name] for name in ("host", "parent", "guest"))

    @cached_property
    def _by_name(self) -> dict[tuple[str, ...], pl.DataFrame]:
        keyed = self.series.with_columns(
            group_key=pl.coalesce("object", "measurement").str.to_lowercase(),
            counter_key=pl.col("counter").str.to_lowercase(),
        )
        return keyed.partition_by("group_key", "counter_key", as_dict=True, include_key=False)

    def candidates(self, source: Source) -> pl.DataFrame | None:
        """The series with the names of `source`, or None if one of its counters is absent.

        `machine` is the machine measured, `part` the instance within it, and `left_out` why it does not count.
        """
        found = []
        for variable, counter in source.inputs.items():
            frames = [
                self._by_name[group, spelling].with_columns(variable=pl.lit(variable))
                for group in _group_names(self._catalog, source)
                for spelling in self._catalog.spellings(counter)
                if (group, spelling) in self._by_name
            ]
            if not frames:
                return None
            found += frames
        series = pl.concat(found)
        if source.object and source.with_object:
            # The second object only adds to the first. Alone, it would hide a later source that has it all.
            is_first = pl.col("object").str.to_lowercase().is_in(list(self._catalog.spellings(source.object)))
            series = series.filter(is_first.any().over("host", "feed"))
        return _placed(series, source)


def _group_names(catalog: Catalog, source: Source) -> set[str]:
    names = filter(None, (source.object, source.with_object, source.measurement))
    return {spelling for name in names for spelling in catalog.spellings(name)}


def _placed(series: pl.DataFrame, source: Source) -> pl.DataFrame:
    if source.instance_tag:
        series = series.with_columns(instance=tag(source.instance_tag))
    instance = pl.col("instance")
    groups: dict[str, pl.Expr] = dict.fromkeys(_NAMED_GROUPS, pl.lit(None, pl.String)) | {
        "instance": instance
    }
    wanted = pl.lit(True)
    if source.instances:
        pattern = f"(?i){source.instances}"
        wanted = instance.str.contains(pattern).fill_null(False)
        for name in _NAMED_GROUPS:
            if f"<{name}>" in pattern:
                groups[name] = instance.str.extract_groups(pattern).struct.field(name)
    if source.skip:
        wanted &= ~instance.str.contains(f"(?i){source.skip}").fill_null(False)
    is_total = groups["instance"].str.contains(_TOTAL).fill_null(True)
    takes_total = source.total and source.across != "count"
    return series.with_columns(
        machine=pl.coalesce(groups["vm"], "host"),
        parent=pl.when(groups["vm"].is_not_null()).then("host").otherwise("parent"),
        part=pl.when(~is_total).then(groups["instance"]),
        session_id=groups["session_id"].cast(pl.Int64, strict=False),
        station=groups["station"],
        account=groups["account"],
        left_out=pl.when(instance.str.contains(_SUBTOTAL))
        .then(pl.lit("a subtotal"))
        .when(~wanted)
        .then(pl.lit("not an instance of this figure"))
        .when(is_total & (not takes_total))
        .then(pl.lit("a total")),
    )
