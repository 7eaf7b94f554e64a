"""Gives each rule its readings, in one shape whichever table they come from. `SOURCES` is all that differs."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

import polars as pl

from vdiscope.definitions.baselines import CONDITIONS
from vdiscope.definitions.rules import Rule
from vdiscope.definitions.site import Site
from vdiscope.detect import broker_inputs
from vdiscope.detect.rules import check_expressions, inputs_of
from vdiscope.detect.site_baselines import SITE_METRICS, WAITS
from vdiscope.detect.windows import CAPTURE_GAP, Cadence
from vdiscope.model.expressions import MINUTE_OF
from vdiscope.model.formulas import MAX_GAP
from vdiscope.periods import ALL_TIME, HOUR, MINUTE, Period
from vdiscope.store import derived
from vdiscope.store.declaration import TablesByName

# Beside time and value, each reading has these. `user_name` and `process` make a finding about one session or
# program, `person` is who waited for a timing, and `capture` is the length of an imported capture in minutes.
LABELS: Mapping[str, pl.DataType] = {
    **dict.fromkeys(["host", "instance", "role", "pool", "parent_host"], pl.String()),
    **dict.fromkeys(["user_name", "process", "person", "detail"], pl.String()),
    **dict.fromkeys(["users", "capture"], pl.Float64()),
}
_CELL = ["time", "host"]
_CONTEXT = [*_CELL, "role", "pool", "parent_host", "users"]
_OF_HOST, _GROWTH = "host_", "_growth"
_MINUTES = Cadence(MINUTE, MAX_GAP, continuous=True)
_TIMINGS = Cadence(timedelta(seconds=1), 30 * MINUTE)
_NO_USERS = pl.lit(None, pl.Float64)


@dataclass(frozen=True)
class Request:
    rules: Sequence[Rule]
    tables: TablesByName
    site: Site
    period: Period
    machines: pl.Expr | bool = True

    @property
    def names(self) -> set[str]:
        return {name for rule in self.rules for name in inputs_of(rule)}

    def read(
        self, table: str, columns: Sequence[str] | None = None, where: pl.Expr | bool = True
    ) -> pl.DataFrame:
        return derived.read(self.tables[table], self.period, columns, where=self.machines & where)

    def figures(self, table: str) -> set[str]:
        return {name for name, kind in self.tables[table].columns.items() if kind == "double"}


@dataclass(frozen=True)
class Source:
    cadence: Cadence
    # Its columns are what `only`, `when` and `scale` can name. A `metric` column says whose `value` each row has.
    read: Callable[[Request], pl.DataFrame]
    metrics: Callable[[Request], set[str]]
    # Whether it is large, and can be read for some machines at a time.
    by_machine: bool = True
    # Whether its rows take their machine's role, users and `host_` figures from `host_minutes`.
    has_context: bool = True
    # Whether each reading names the `person` who had it.
    names_people: bool = False
    # How far from a reading lie the rows that make its value.
    margin: timedelta = timedelta(0)


def _machines(request: Request, figures: Mapping[str, str], where: pl.Expr | bool = True) -> pl.DataFrame:
    """The minutes of `host_minutes`, with `figures` under the names that are their keys."""
    columns = {*_CONTEXT, "live_agent", "live_vsphere", "broker_only", *figures.values()}
    rows = request.read("host_minutes", sorted(columns), where)
    live, time = (
        pl.col("live_agent") | pl.col("live_vsphere") | pl.col("broker_only").fill_null(False),
        pl.col("time"),
    )
    capture = pl.lit(None, pl.Float64)
    if not rows.select(live.all()).item():
        rows = rows.sort("host", "time")
        begins = (pl.col("host").ne_missing(pl.col("host").shift()) | (time.diff() > CAPTURE_GAP)).cum_sum()
        length = (time.max() - time.min()).dt.total_minutes() + 1.0
        capture = pl.when(~live.any()).then(length).over(begins)
    return rows.select(
        *_CONTEXT, **{key: name for key, name in figures.items() if key not in _CONTEXT}, capture=capture
    )


def _context(request: Request, where: pl.Expr | bool = True) -> pl.DataFrame:
    figures = {_OF_HOST + name: name for name in request.figures("host_minutes")}
    return _machines(request, {key: figures[key] for key in sorted(figures.keys() & request.names)}, where)


def _host_minutes(request: Request) -> pl.DataFrame:
    wanted = request.names & request.tables["host_minutes"].columns.keys()
    hosts = _machines(request, {name: name for name in sorted(wanted)})
    known = baselines(hosts["host"].unique(), request.site)
    used = sorted(request.names & {*known.columns} - {"host"})
    return hosts.join(known.select("host", *used), on="host", how="left")


def _host_hours(request: Request) -> pl.DataFrame:
    """`NAME_growth` is a figure's rise since the hour before."""
    named = {name.removesuffix(_GROWTH) for name in request.names}
    wanted = sorted(named & request.figures("host_hours"))
    hours = request.read("host_hours", sorted({*_CONTEXT, *wanted})).sort("host", "time")
    follows = (pl.col("host") == pl.col("host").shift()) & (pl.col("time").diff() == HOUR)
    return hours.with_columns(
        pl.when(follows).then(pl.col(name).diff()).alias(name + _GROWTH) for name in wanted
    )


def _instance_minutes(request: Request) -> pl.DataFrame:
    judged = pl.col("metric").is_in([rule.metric for rule in request.rules])
    return request.read("instance_minutes", where=judged).join(_context(request), on=_CELL, how="left")


def _past_a_level(request: Request, table: str, *subject: str) -> pl.DataFrame:
    """The rows of the subjects that may have a finding. These tables have many rows, and few of them matter."""
    past = pl.any_horizontal(
        False,
        *(
            pl.lit(True) if rule.scale else pl.col(rule.metric) * rule.sign > rule.raise_level * rule.sign
            for rule in request.rules
        ),
    )
    keys = ["host", *subject]
    suspects = request.read(table, keys, past).unique()
    near = pl.all_horizontal(pl.col(key).is_in(suspects[key].implode(), nulls_equal=True) for key in keys)
    return request.read(table, where=near).join(suspects, on=keys, how="semi", nulls_equal=True)


def _of_parts(
    request: Request, table: str, rows: pl.DataFrame, context: pl.DataFrame, *keys: str
) -> pl.DataFrame:
    """One person may have two sessions on a machine, of which the worse counts."""
    figures = pl.col(sorted(request.figures(table))).max()
    return (
        rows.group_by(*_CELL, *keys)
        .agg(figures)
        .join(context, on=_CELL, how="left")
        .with_columns(users=_NO_USERS)
    )


def _context_of(request: Request, rows: pl.DataFrame) -> pl.DataFrame:
    return _context(request, pl.col("host").is_in(rows["host"].unique().implode()))


def _user_minutes(request: Request) -> pl.DataFrame:
    rows = _past_a_level(request, "user_minutes", "user_name")
    return _of_parts(request, "user_minutes", rows, _context_of(request, rows), "user_name")


def _process_minutes(request: Request) -> pl.DataFrame:
    """Only the heaviest programs are sent, so one that is absent from a minute with others was using nothing."""
    program = ["process", "user_name"]
    rows = _past_a_level(request, "process_minutes", *program).drop_nulls("process")
    context = _context_of(request, rows)
    minutes = request.read(
        "process_minutes", _CELL, pl.col("host").is_in(rows["host"].unique().implode())
    ).unique()
    absent = (
        minutes.join(rows.select("host", *program).unique(), on="host")
        .join(rows, on=[*_CELL, *program], how="anti", nulls_equal=True)
        .with_columns(pl.lit(0.0).alias(name) for name in request.figures("process_minutes"))
    )
    rows = pl.concat([rows, absent], how="diagonal")
    return _of_parts(request, "process_minutes", rows, context, *program).with_columns(instance="process")


def _leaks(request: Request) -> pl.DataFrame:
    rows, per_hour = request.read("leaks"), pl.col("per_hour")
    growth = (
        pl.when(pl.col("metric") == "handles")
        .then(
            pl.format("grows by {} handles an hour", per_hour.round_sig_figs(2).cast(pl.Int64, strict=False))
        )
        .otherwise(pl.format("grows by {} GB an hour", per_hour.round_sig_figs(2)))
    )
    hours = pl.col("hours_left").round().cast(pl.Int64, strict=False)
    left = pl.when(hours < 1).then(pl.lit("within the hour")).otherwise(pl.format("in about {} h", hours))
    # A slow leak ends with the next restart, long before memory does.
    left = pl.when((hours <= 48) & (pl.col("metric") == "mem_gb")).then(left)
    detail = pl.concat_str(growth, "memory runs out " + left, separator=", and ", ignore_nulls=True)
    machines = _context_of(request, rows).sort("time")
    return (
        rows.sort("time")
        .join_asof(
            machines, on="time", by="host", strategy="forward", tolerance=MAX_GAP, check_sortedness=False
        )
        .with_columns(value="per_hour", instance="process", detail=detail, users=_NO_USERS)
    )


def _timings(request: Request) -> pl.DataFrame:
    timings = request.read("timings").with_columns(minute=MINUTE_OF).rename({"user_name": "person"})
    context = _context_of(request, timings).drop("role", "pool", "capture").rename({"time": "minute"})
    return timings.join(context, on=["minute", "host"], how="left").with_columns(
        instance="name",
        user_name="person",
        ok_before=pl.when(pl.col("time").diff() <= _TIMINGS.gap)
        .then(pl.col("ok").shift())
        .over("host", "kind", "name", order_by=["time", "ok"]),
        failed=(~pl.col("ok")).cast(pl.Float64),
        # A slow launch affects the one who waited for it, not everyone on the host.
        users=_NO_USERS,
    )


def _site_baselines(request: Request) -> pl.DataFrame:
    phase = pl.when(pl.col("metric") == "logon_phase_ms").then("name")
    return request.read("site_baselines").with_columns(instance=pl.coalesce("name", "role"), detail=phase)


def _figures_of(table: str) -> Callable[[Request], set[str]]:
    return lambda request: request.figures(table)


SOURCES: Mapping[str, Source] = {
    "host_minutes": Source(_MINUTES, _host_minutes, _figures_of("host_minutes")),
    "instance_minutes": Source(
        _MINUTES,
        _instance_minutes,
        lambda request: {metric.name for metric in request.site.catalog.public if metric.per_instance},
    ),
    "user_minutes": Source(_MINUTES, _user_minutes, _figures_of("user_minutes")),
    "process_minutes": Source(_MINUTES, _process_minutes, _figures_of("process_minutes")),
    "leaks": Source(Cadence(10 * MINUTE, 30 * MINUTE), _leaks, lambda request: {"mem_gb", "handles"}),
    "timings": Source(
        _TIMINGS, _timings, lambda request: {"ms", "failed"}, by_machine=False, names_people=True
    ),
    "connections": Source(
        Cadence(timedelta(seconds=1), MAX_GAP),
        lambda request: broker_inputs.failures(request.read("connections")),
        lambda request: {"failed_pct", "people"},
        by_machine=False,
        has_context=False,
        names_people=True,
        margin=broker_inputs.AROUND_A_FAILURE,
    ),
    "broker_machines": Source(
        _MINUTES,
        lambda request: broker_inputs.machines_and_pools(request.read("broker_machines")),
        lambda request: {"unregistered", "machines_left"},
        by_machine=False,
        has_context=False,
    ),
    "host_hours": Source(
        Cadence(HOUR, 90 * MINUTE),
        _host_hours,
        lambda request: {name + end for name in request.figures("host_hours") for end in ("", _GROWTH)},
        has_context=False,
    ),
    # Only busy hours are judged, and a long weekend may lie between two.
    "site_baselines": Source(
        Cadence(HOUR, 72 * HOUR),
        _site_baselines,
        lambda request: {*SITE_METRICS, *WAITS},
        by_machine=False,
        has_context=False,
    ),
}


def readings_for(rule: Rule, inputs: pl.DataFrame) -> pl.LazyFrame:
    lacking = (pl.lit(None, kind).alias(name) for name, kind in LABELS.items() if name not in inputs.columns)
    rows, nothing = inputs.lazy().with_columns(lacking).with_columns(machine="host"), pl.lit(None, pl.String)
    if rule.by_pool:
        rows = rows.with_columns(host=nothing, parent_host=nothing)
    if rule.person_in_instance:
        person = pl.coalesce(pl.col("instance").str.extract(rule.person_in_instance), "instance")
        rows = rows.with_columns(user_name=person, users=_NO_USERS)
    if "metric" in inputs.columns:
        return rows.filter(pl.col("metric") == rule.metric)
    if rule.timing_kind:
        rows = rows.filter(pl.col("kind") == rule.timing_kind)
    return rows.with_columns(value=rule.metric).drop_nulls("value")


def check_rules(tables: TablesByName, site: Site) -> None:
    """Raises for the first rule that names something unknown."""
    for table, source in SOURCES.items():
        if rules := [rule for rule in site.rules.values() if rule.table == table]:
            request = Request(rules, tables, site, Period(ALL_TIME.start, ALL_TIME.start))
            metrics = source.metrics(request)
            for rule in rules:
                if rule.metric not in metrics:
                    raise rule.place.at("metric").error(f'{table} has no metric "{rule.metric}"')
            schema = source.read(request).schema
            for rule in rules:
                check_expressions(rule, schema)


def baselines(hosts: pl.Series, site: Site) -> pl.DataFrame:
    """`baseline_NAME` for each figure and condition of each host's baselines."""
    figures = sorted({name for baseline in site.baselines.values() for name in baseline.figures})
    rows = []
    for host in hosts.to_list() if site.inventory.rows else []:
        if own := site.baselines_of(host):
            rows.append(
                dict(ChainMap({"host": host}, *({**each.figures, **each.conditions} for each in own)))
            )
    schema = dict.fromkeys(["host", *CONDITIONS], pl.String) | dict.fromkeys(figures, pl.Float64)
    return pl.DataFrame(rows, schema=schema).select("host", pl.exclude("host").name.prefix("baseline_"))
