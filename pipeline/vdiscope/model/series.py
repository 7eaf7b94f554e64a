"""Reads the series that the catalog knows, and finds those of one source."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from itertools import product

import polars as pl

from vdiscope._collector import Series, read_numbers
from vdiscope.definitions.catalog import Catalog, Metric, Source
from vdiscope.definitions.names import full_name, short_name
from vdiscope.model.expressions import each_name, tag, with_domain
from vdiscope.periods import Period, to_micros
from vdiscope.store.samples import LIVE, Samples

# One machine and minute takes the lowest feed: agents, then esxtop or a perfmon log from `ship`, then imports.
# Only streams are expected to go on. A perfmon log is always a finished file.
STREAMS = [0, 1]
# What a broker knows comes last of all.
BROKER, BROKER_FEED = "vdi_broker", 6
_FEED = (pl.col("origin") != LIVE).cast(pl.UInt8) * 3 + pl.col("measurement").replace_strict(
    {"esxtop": 1, "perfmon": 2, BROKER: BROKER_FEED}, default=0, return_dtype=pl.UInt8
)
_TOTAL = r"(?i)^(_total|__total__|instance-total|cpu-total)$"
_SUBTOTAL = r"(?i),_total$"
_TAGS = ("host", "dns_domain", "esxhostname", "guesthostname", "moid", "clustername")
# A VM without an id is told from others of its name by its hypervisor, whose name follows this.
NO_ID = "on "
_NAMED_GROUPS = ("vm", "instance", "session_id", "station", "account")


def read_with(
    reader: Callable[..., Series], samples: Samples, period: Period, *choice: object
) -> pl.DataFrame:
    """Through the merge that compacts, which works on runs of rows and so shows each sample once at little cost."""
    paths = sorted(samples.fetch(samples.files_in(period)))
    micros = (to_micros(period.start), to_micros(period.end))
    # Very many files are merged in rounds. What a crash leaves of those is cleaned up with the table.
    return pl.DataFrame(reader(paths, micros, samples.root, *choice))


def read_series(samples: Samples, period: Period, counters: Mapping[str, set[str]]) -> pl.DataFrame:
    """A row for each series, with its samples as lists. Names are then matched once a series, not a value."""
    return read_with(read_numbers, samples, period, counters, -math.inf).drop("text")


def counters_of(catalog: Catalog, metrics: Iterable[Metric]) -> dict[str, set[str]]:
    """In every spelling, by object or else measurement."""
    counters: dict[str, set[str]] = defaultdict(set)
    for source in (source for metric in metrics for source, _ in metric.sources):
        for group, counter in product(_group_names(catalog, source), source.inputs.values()):
            counters[group] |= set(catalog.spellings(counter))
    return counters


class SeriesIndex:
    """`host` and `parent` are full names. A VM that its hypervisor lists has a `vm_id`, since names can repeat."""

    def __init__(self, series: pl.DataFrame, catalog: Catalog, groups: Collection[str]) -> None:
        self._catalog = catalog
        measurement = pl.col("measurement")
        series = series.with_columns(
            measurement=each_name(series["measurement"], partial(_known_ending, groups))
        )
        tags = series.select(pl.col("tags").unique())
        tags = tags.with_columns(
            tagged=pl.col("tags").str.json_decode(pl.Struct(dict.fromkeys(_TAGS, pl.String)))
        )
        tagged = pl.col("tagged").struct.field
        is_vm = measurement.str.starts_with("vsphere_vm_")
        series = series.hstack(
            series.select("tags").join(tags, on="tags", how="left", maintain_order="left").drop("tags")
        ).with_columns(
            host=with_domain(
                pl.col("host"), pl.when(~measurement.str.starts_with("vsphere_")).then(tagged("dns_domain"))
            ),
            parent=pl.when(is_vm).then(tagged("esxhostname")),
            guest=pl.when(is_vm).then(tagged("guesthostname")),
            vm_id=pl.when(is_vm).then(tagged("moid")),
            cluster=pl.when(measurement.str.starts_with("vsphere_host_")).then(tagged("clustername")),
            # The agent that read a Windows counter, which may be on another machine or call itself otherwise.
            agent=pl.when(pl.col("object").is_not_null()).then(pl.coalesce(tagged("host"), "host")),
            feed=_FEED,
            lowest=pl.col("value").list.min(),
            highest=pl.col("value").list.max(),
        )
        self.series = series.drop("tagged").with_columns(
            each_name(series[name], full_name) for name in ("host", "parent", "guest", "agent")
        )

    @cached_property
    def _by_name(self) -> dict[tuple[str, ...], pl.DataFrame]:
        keyed = self.series.select(
            group_key=pl.coalesce("object", "measurement").str.to_lowercase(),
            counter_key=pl.col("counter").str.to_lowercase(),
        )
        # The series of an object's counter lie together, so a slice holds them without a copy of their samples.
        places = keyed.with_row_index().group_by("group_key", "counter_key").agg("index")
        return {
            (group, counter): self.series[rows[0] : rows[-1] + 1]
            if rows[-1] - rows[0] < len(rows)
            else self.series[rows]
            for group, counter, rows in zip(*places, strict=True)
        }

    def candidates(self, source: Source) -> pl.DataFrame | None:
        """The series with the names of `source`, or None if one of its counters is absent.

        `machine` is the machine measured, `part` the instance within it, and `left_out` why it does not count.
        """
        found = []
        for variable, counter in source.inputs.items():
            frames = [
                self._by_name[group, spelling]
                for group in _group_names(self._catalog, source)
                for spelling in self._catalog.spellings(counter)
                if (group, spelling) in self._by_name
            ]
            if not frames:
                return None
            limit = self._catalog.limit(source, counter)
            found.append(
                pl.concat(frames).with_columns(
                    variable=pl.lit(variable),
                    least=pl.lit(-limit.rounding, pl.Float64),
                    most=pl.lit(limit.most, pl.Float64),
                    quantity=pl.lit(limit.about),
                )
            )
        series = pl.concat(found)
        if source.object and source.with_object:
            # The second object only adds to the first. Alone, it would hide a later source that has it all.
            is_first = pl.col("object").str.to_lowercase().is_in(list(self._catalog.spellings(source.object)))
            series = series.filter(is_first.any().over("host", "feed"))
        return _placed(series, source)


def _known_ending(groups: Collection[str], measurement: str) -> str:
    """Takes off Telegraf's `name_prefix`."""
    starts = [0, *(found.end() for found in re.finditer(r"[_.-]", measurement))]
    return next((measurement[at:] for at in starts if measurement[at:].lower() in groups), measurement)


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
    if source.skip_tags:
        wanted &= ~pl.col("tags").str.contains(f"(?i){source.skip_tags}")
    is_total = groups["instance"].str.contains(_TOTAL).fill_null(True)
    takes_total = source.total and source.across != "count"
    series = series.with_columns(
        machine=pl.coalesce(groups["vm"], "host"),
        parent=pl.when(groups["vm"].is_not_null()).then("host").otherwise("parent"),
        part=pl.when(~is_total).then(groups["instance"]),
        session_id=groups["session_id"].cast(pl.Int64, strict=False),
        station=groups["station"],
        account=groups["account"],
        left_out=pl.when(instance.str.contains(_SUBTOTAL))
        .then(pl.lit("a subtotal"))
        .when(_is_repeat(series))
        .then(pl.lit("a repeat of another column"))
        .when(~wanted)
        .then(pl.lit("not an instance of this figure"))
        .when(is_total & (not takes_total))
        .then(pl.lit("a total")),
    )
    if series["parent"].is_null().all():
        return series
    on_parent = NO_ID + pl.lit(each_name(series["parent"], short_name))
    return series.with_columns(
        machine=each_name(series["machine"], full_name),
        vm_id=pl.coalesce("vm_id", on_parent),
    )


def _is_repeat(series: pl.DataFrame) -> pl.Expr:
    """A path that a log has twice gets `#1`, as instances of one name do."""
    instance = pl.col("instance").fill_null("")
    if not series["instance"].str.contains("#", literal=True).any():
        return pl.lit(False)
    plain = instance.str.replace(r"#\d+$", "")
    return (instance != plain) & (instance == plain).any().over("host", "object", "counter", "origin", plain)
