"""Gives each metric its first source that has a value, in an order that serves the formulas."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter

import polars as pl

from vdiscope.config.tomlfile import Place
from vdiscope.definitions.catalog import MAX_EARLIER_MINUTES, Catalog, Metric, Source
from vdiscope.definitions.inventory import NUMBERS
from vdiscope.model.expressions import NAME_STEM, checked, finite, number, reduced
from vdiscope.model.rollup import weight_column, weighted
from vdiscope.periods import MINUTE, Period
from vdiscope.store import derived
from vdiscope.store.table import Table

# The longest step between samples that still counts as one stretch of data.
MAX_GAP = timedelta(minutes=15)
LOOK_BACK = MAX_EARLIER_MINUTES * MINUTE + MAX_GAP

_NO_NUMBER, _NO_SOURCE = pl.lit(None, pl.Float64), pl.lit(None, pl.Int16)
_TEXTS = ("host", "role", "pool", "parent_host", "baseline")
_GIVEN = ("stated_users", "senders", *(f"inventory_{name}" for name in NUMBERS))
_RESERVED = {
    "time",
    "minutes",
    "seconds",
    "cell",
    "last_at",
    "origin",
    "logic",
    "counts_users",
    "broker_only",
    "cpu_basis",
    "earlier",
    "elapsed_minutes",
    "user_name",
    "session_id",
    "state",
}


def reading_column(metric: str, position: int) -> str:
    return f"{metric} {position}"


def time_column(metric: str, position: int) -> str:
    return f"{metric} {position} at"


def count_times(catalog: Catalog) -> dict[str, str]:
    """A count that only rises is stored with the time of its sample, so that its rate is right within a minute."""
    return {name: f"{name}_at" for name in catalog.remembered if catalog.metrics[name].over_time == "max"}


def source_column(metric: str) -> str:
    return f"{metric} source"


def inputs_of(source: Source) -> set[str]:
    """The metrics and inventory columns that a source reads."""
    if source.formula:
        return set(number(source.formula).meta.root_names())
    return set(filter(None, (source.of_vms, source.of_parent, source.of_peers, source.earlier)))


def read_earlier(host_minutes: Table, period: Period, catalog: Catalog) -> pl.DataFrame:
    weights = map(weight_column, weighted(catalog))
    return derived.read(
        host_minutes,
        period,
        [
            "time",
            "host",
            "last_at",
            "seconds",
            *dict.fromkeys([*catalog.remembered, *weights]),
            *count_times(catalog).values(),
        ],
    )


def evaluate(grid: pl.DataFrame, earlier: pl.DataFrame, catalog: Catalog) -> pl.DataFrame:
    times = count_times(catalog)
    for step in _in_steps(catalog):
        columns, present = [], set(grid.columns)
        for metric in step:
            options = dict(_options(metric, grid, present, earlier, times))
            taken = (
                pl.when(value.is_not_null()).then(pl.lit(index, pl.Int16)) for index, value in options.items()
            )
            value = finite(pl.coalesce(options.values())) if options else _NO_NUMBER
            columns += [
                value.alias(metric.name),
                pl.coalesce(*taken, _NO_SOURCE).alias(source_column(metric.name)),
            ]
            if metric.name in times:
                last = [
                    name for position in options if (name := time_column(metric.name, position)) in present
                ]
                columns.append(
                    pl.when(value.is_not_null()).then(pl.coalesce(*last, "time")).alias(times[metric.name])
                )
        grid = grid.with_columns(columns)
    bases = {index: source.basis for index, (source, _) in enumerate(catalog.metrics["cpu_pct"].sources)}
    basis = pl.col(source_column("cpu_pct")).replace_strict(bases, default=None, return_dtype=pl.String)
    return grid.with_columns(
        cpu_basis=pl.when(pl.col("cpu_pct").is_not_null()).then(basis.fill_null("reported"))
    )


def _options(
    metric: Metric, grid: pl.DataFrame, present: set[str], earlier: pl.DataFrame, times: Mapping[str, str]
) -> Iterator[tuple[int, pl.Expr]]:
    """The value of each source that may have one, with its position."""
    for position, (source, _) in enumerate(metric.sources):
        if source.formula:
            yield position, number(source.formula)
        elif source.inputs:
            if reading_column(metric.name, position) in present:
                yield position, pl.col(reading_column(metric.name, position))
        elif _has_values(grid, *inputs_of(source)) or (
            source.earlier and _has_values(earlier, source.earlier)
        ):
            yield position, pl.lit(_related(grid, earlier, source, times))


def _has_values(rows: pl.DataFrame, name: str) -> bool:
    return rows.get_column(name).null_count() < rows.height


def _related(
    grid: pl.DataFrame, earlier: pl.DataFrame, source: Source, times: Mapping[str, str]
) -> pl.Series:
    """A value from other rows: a hypervisor's VMs, a VM's hypervisor, its peers, or its own past."""
    (name,) = inputs_of(source)
    if source.earlier:
        at = times.get(name, "time")
        past = pl.concat(rows.select("time", "host", value=name, at=at) for rows in (earlier, grid))
        return _against_earlier(grid.with_columns(now=at), past.drop_nulls("value"), name, source)
    known = grid.select("time", "host", "parent_host", value=name).drop_nulls("value")
    value = reduced(pl.col("value"), source.across).cast(pl.Float64)
    own, theirs = pl.col("host"), pl.col("parent_host")
    if source.of_parent:
        own, theirs = theirs, own
    elif source.of_peers:
        own = theirs = NAME_STEM
    values = known.group_by("time", theirs.alias("key")).agg(value=value)
    return grid.select("time", key=own).join(values, on=["time", "key"], how="left", maintain_order="left")[
        "value"
    ]


def _against_earlier(grid: pl.DataFrame, past: pl.DataFrame, name: str, source: Source) -> pl.Series:
    rows = grid.select(
        "host", "time", "now", name, latest=pl.col("time") - source.minutes * MINUTE
    ).with_row_index()
    by = ["host"]
    if source.cumulative and past.height:
        # Nothing is compared across a fall, when the count began again.
        past = past.sort("host", "time").with_columns(
            run=(pl.col("value").diff() < 0).fill_null(False).cum_sum()
        )
        rows = rows.join(past.drop("value", "at"), on=["host", "time"], how="left")
        by.append("run")
    then = past.select(*by, "at", then="time", earlier="value").sort("then")
    return (
        rows.sort("latest")
        .join_asof(then, left_on="latest", right_on="then", by=by, tolerance=MAX_GAP, check_sortedness=False)
        .with_columns(elapsed_minutes=(pl.col("now") - pl.col("at")).dt.total_microseconds() / 60e6)
        .sort("index")
        .select(number(source.value))
        .to_series()
    )


def _in_steps(catalog: Catalog) -> list[list[Metric]]:
    """The metrics of a step read only those of earlier steps."""
    graph = {
        name: {each for source, _ in metric.sources for each in inputs_of(source) if each in catalog.metrics}
        for name, metric in catalog.metrics.items()
    }
    order, steps = TopologicalSorter(graph), []
    try:
        order.prepare()
    except CycleError as error:
        circle = error.args[1]
        places = [place for name in circle for _, place in catalog.metrics[name].sources[:1]]
        # The packaged catalog has no circle, so the site's own file is the one to name.
        own = min(places, key=lambda place: "definitions" in place.path.parts)
        raise own.error(f"these metrics depend on each other: {' > '.join(circle)}") from None
    while ready := order.get_ready():
        steps.append([catalog.metrics[name] for name in ready])
        order.done(*ready)
    return steps


def check_catalog(catalog: Catalog) -> None:
    """Raises for the first name, pattern or expression that could not be evaluated."""
    schema: dict[str, pl.DataType] = dict.fromkeys([*catalog.metrics, *_GIVEN], pl.Float64())
    per_user = [metric.per_user for metric in catalog.metrics.values()]

    def own_place(metric: Metric) -> Place:
        return Place(metric.sources[0][1].path, (metric.name,))

    # The site's own metrics come last, and a clash is theirs.
    for metric in reversed([*catalog.session_metrics.values(), *catalog.metrics.values()]):
        reserved = metric.name in {
            *map(weight_column, catalog.figures),
            *_TEXTS,
            *_GIVEN,
            *_RESERVED,
        } or metric.name.endswith(("_peak", "_least"))
        if reserved or metric.per_user in schema or per_user.count(metric.per_user or "") > 1:
            raise own_place(metric).error("that name is taken")
        if metric.each_instance and not all(source.inputs for source, _ in metric.sources):
            raise own_place(metric).error("with each_instance, every source must read counters")
        if metric.weight and metric.weight not in [each.name for each in catalog.public]:
            raise own_place(metric).at("weight").error(f'"{metric.weight}" is not a metric')
        for source, place in metric.sources:
            _check_source(source, place, schema | dict.fromkeys(_TEXTS, pl.String()))
    _in_steps(catalog)


def _check_source(source: Source, place: Place, schema: dict[str, pl.DataType]) -> None:
    for key in ("formula", "of_parent", "of_peers", "earlier", "of_vms"):
        if (sql := getattr(source, key)) and sql != "host":
            checked(sql, schema, place.at(key))
            if key != "formula" and sql not in schema:
                raise place.at(key).error("expected the name of a metric")
    variables = [source.earlier, "earlier", "elapsed_minutes"] if source.earlier else list(source.inputs)
    for key in ("value", "weight"):
        if variables and (sql := getattr(source, key)) and not (sql == "x" and "x" in variables):
            checked(sql, dict.fromkeys(variables, pl.Float64()), place.at(key))
    for key in ("instances", "skip", "skip_tags"):
        try:
            if pattern := getattr(source, key):
                pl.Series([""]).str.contains(pattern)
        except pl.exceptions.PolarsError as error:
            raise place.at(key).error(
                f"not a regular expression: {str(error).strip().splitlines()[-1]}"
            ) from None
