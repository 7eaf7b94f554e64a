"""The kinds of panel that the dashboards are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from grafana_foundation_sdk.builders import common as common_builders
from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.runtime import UnknownDataquery
from grafana_foundation_sdk.cog.variants import Dataquery
from grafana_foundation_sdk.models import common, units
from grafana_foundation_sdk.models import dashboard as models

from . import queries
from .export import NAME
from .levels import CRITICAL, NORMAL, WARNING
from .packaged import SITE

Panel = Builder[models.Panel]
Model = TypeVar("Model")

DATA_SOURCE = models.DataSourceRef(type_val="influxdb", uid=NAME)
COUNT = units.LocaleFormat
_UNITS = {
    "%": units.Percent,
    "GB": units.Gibibytes,
    "IO/s": units.IOOpsPerSecond,
    "KB/s": units.KibibytesPerSecond,
    "bytes": units.BytesIEC,
    "h": units.Hours,
    "ms": units.Milliseconds,
    "requests/s": units.RequestsPerSecond,
}


@dataclass
class Built(Builder[Model], Generic[Model]):
    """Hands the SDK a model that it has no builder for."""

    model: Model

    def build(self) -> Model:
        return self.model


class RuleLevels(models.ThresholdsConfig):
    """Thresholds that name their rule, for `with_levels` to fill in. Grafana ignores the extra key."""

    def __init__(self, rule: str | None) -> None:
        super().__init__(models.ThresholdsMode.ABSOLUTE, [models.Threshold(color=NORMAL)])
        self.rule = SITE.rules[rule].name if rule else None

    def to_json(self) -> dict[str, object]:
        return super().to_json() | ({"rule": self.rule} if self.rule else {})


def target(sql: str, shape: str = "table") -> dict[str, Any]:
    return {
        "refId": "A",
        "datasource": DATA_SOURCE,
        "editorMode": "code",
        "rawQuery": True,
        "dataset": "iox",
        "format": shape,
        "rawSql": sql,
    }


def _query(sql: str, shape: str = "table") -> Builder[Dataquery]:
    return Built(UnknownDataquery(target(sql, shape)))


def unit_of(metric: str) -> str:
    unit = (SITE.catalog.figures | dict(SITE.catalog.session_metrics))[metric].unit.removesuffix(" a user")
    return _UNITS.get(unit, f"suffix: {unit}")


def link(dashboard: str, variable: str, value: str) -> models.DashboardLink:
    """Opens a dashboard over the same time range, with `variable` set from a field of the data."""
    url = f"/d/{NAME}-{dashboard}?var-{variable}=${{{value}:percentencode}}&${{__url_time_range}}"
    return models.DashboardLink(title=f"Open this {variable}", url=url)


def _missing(text: str) -> models.SpecialValueMap:
    result = models.ValueMappingResult(text=text, color="gray")
    options = models.DashboardSpecialValueMapOptions(models.SpecialValueMatch.NULL, result)
    return models.SpecialValueMap(options)


def graph(
    title: str,
    description: str,
    sql: str,
    *,
    unit: str,
    name: Sequence[str] = ("host",),
    rule: str | None = None,
    host_opens: str | None = None,
    width: int = 12,
) -> timeseries.Panel:
    """`sql` is from `queries.series`, and `name` lists the labels that name a line."""
    lines = common.GraphThresholdsStyleMode.DASHED if rule else common.GraphThresholdsStyleMode.OFF
    legend = (
        common_builders.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
    )
    tooltip = (
        common_builders.VizTooltipOptions()
        .mode(common.TooltipDisplayMode.MULTI)
        .sort(common.SortOrder.DESCENDING)
    )
    return (
        timeseries.Panel()
        .title(title)
        .description(description + (f" Dashed lines are the levels of the rule `{rule}`." if rule else ""))
        .datasource(DATA_SOURCE)
        .with_target(_query(sql, "time_series"))
        .max_data_points(500)
        .unit(unit)
        .axis_soft_min(0)
        .display_name(" ".join(f"${{__field.labels.{label}}}" for label in name))
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.PALETTE_CLASSIC))
        .thresholds(Built(RuleLevels(rule)))
        .thresholds_style(common_builders.GraphThresholdsStyleConfig().mode(lines))
        .data_links([Built(link(host_opens, "host", "__field.labels.host"))] if host_opens else [])
        .legend(legend)
        .tooltip(tooltip)
        .span(width)
        .height(8)
    )


def metric_graph(
    title: str,
    metric: str,
    rule: str | None = None,
    *,
    where: str = queries.CHOSEN,
    host_opens: str | None = None,
    width: int = 12,
    few: bool = False,
) -> timeseries.Panel:
    """A column of `host_minutes` by machine. Its unit, meaning and aggregate come from the catalog.

    With `few`, `where` leaves a small part of the estate, whose lines are quicker to work out than to choose from.
    """
    entry = SITE.catalog.figures[metric]
    lowest = rule is not None and SITE.rules[rule].sign < 0
    description = f"{entry.about} The {queries.TOP} machines that go {'lowest' if lowest else 'highest'}."
    if entry.needs:
        description += f" It needs `{entry.needs}`."
    sql = queries.host_series(metric, where, lowest=lowest, few=few)
    return graph(title, description, sql, unit=unit_of(metric), rule=rule, host_opens=host_opens, width=width)


def number(
    title: str, description: str, sql: str, *, unit: str = COUNT, rule: str | None = None, width: int = 6
) -> stat.Panel:
    """`sql` gives one value, which is NULL if it is not known."""
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(DATA_SOURCE)
        .with_target(_query(sql))
        .unit(unit)
        .decimals(0 if unit == COUNT else 1)
        .mappings([_missing("No fresh data")])
        .no_value("No fresh data")
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .thresholds(Built(RuleLevels(rule)))
        .reduce_options(common_builders.ReduceDataOptions().calcs(["last"]))
        .color_mode(common.BigValueColorMode.VALUE)
        .graph_mode(common.BigValueGraphMode.NONE)
        .span(width)
        .height(4)
    )


@dataclass(frozen=True)
class Column:
    heading: str
    sql: str
    unit: str = units.String
    rule: str | None = None
    decimals: int | None = None
    opens: models.DashboardLink | None = None
    hidden: bool = False
    colours: dict[str, str] | None = None
    width: int | None = None

    def properties(self) -> list[models.DynamicConfigValue]:
        words = {
            word: models.ValueMappingResult(color=colour) for word, colour in (self.colours or {}).items()
        }
        properties = {
            "unit": self.unit,
            "decimals": self.decimals,
            "thresholds": RuleLevels(self.rule) if self.rule else None,
            "mappings": [models.ValueMap(words)] if words else None,
            "custom.cellOptions": common.TableColorTextCellOptions() if self.rule or words else None,
            "custom.hidden": self.hidden or None,
            "custom.width": self.width,
            "links": [self.opens] if self.opens else None,
        }
        return [
            models.DynamicConfigValue(key, value) for key, value in properties.items() if value is not None
        ]


def metric_column(heading: str, metric: str, rule: str | None = None, sql: str | None = None) -> Column:
    """A metric over rows of `queries.figures`, unless `sql` says how else."""
    unit = unit_of(metric)
    return Column(heading, sql or queries.summed_up(metric), unit, rule, 2 if unit == units.Gibibytes else 1)


def time_column(heading: str, sql: str) -> Column:
    return Column(heading, sql, units.DatetimeISO, width=170)


def host_column(dashboard: str, sql: str = "host", heading: str = "Host") -> Column:
    return Column(heading, sql, opens=link(dashboard, "host", f"__data.fields.{heading}"))


# A machine of any role, which opens the dashboard for that role.
ANY_HOST = (
    host_column("${__data.fields.Dashboard}"),
    Column("Dashboard", queries.DASHBOARD_OF_ROLE, hidden=True),
)
USER = Column("User", "user_name", opens=link("user", "user", "__data.fields.User"))
SEVERITY = Column("Severity", "severity", colours={"critical": CRITICAL, "warning": WARNING}, width=90)


def listing(
    title: str,
    description: str,
    columns: Sequence[Column],
    source: str,
    *,
    order: str,
    empty: str = "No data",
    width: int = 24,
    height: int = 8,
) -> table.Panel:
    """A table. `source` is what follows FROM, and `order` puts first the rows that matter most."""
    selected = ",\n    ".join(f'{column.sql} AS "{column.heading}"' for column in columns)
    sql = f"SELECT\n    {selected}\nFROM {source}\nORDER BY {order} LIMIT {queries.MOST_ROWS}"
    panel = (
        table.Panel()
        .title(title)
        .description(f"{description} At most {queries.MOST_ROWS} rows.")
        .datasource(DATA_SOURCE)
        .with_target(_query(sql))
        .unit(units.String)
        .mappings([_missing("-")])
        .no_value(empty)
        .color_scheme(builders.FieldColor().mode(models.FieldColorModeId.THRESHOLDS))
        .thresholds(Built(RuleLevels(None)))
        .min_width(90)
        .inspect(True)
        .span(width)
        .height(height)
    )
    for column in columns:
        panel.override_by_name(column.heading, column.properties())
    return panel
