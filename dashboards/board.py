"""What every dashboard has: its variable, incidents and changes as annotations, and links to the others."""

from collections.abc import Sequence

from grafana_foundation_sdk.builders import dashboard as builders
from grafana_foundation_sdk.models import dashboard as models

from .export import NAME
from .panels import DATA_SOURCE, Built, Panel, target
from .queries import CHOSEN, FROM, MOST_ROWS, OVERLAPS_RANGE, TO

# Grafana 11.0's. The SDK's default would send the dashboards through old migrations.
_SCHEMA_VERSION = 39


class _SqlAnnotationTarget(models.AnnotationTarget):
    def __init__(self, sql: str) -> None:
        super().__init__()
        self.sql = sql

    def to_json(self) -> dict[str, object]:
        # Grafana rewrites a target whose `query` is empty as InfluxQL, and loses its SQL.
        return target(self.sql) | {"refId": "Anno", "query": "sql"}


def variable(name: str, label: str, sql: str) -> builders.QueryVariable:
    return (
        builders.QueryVariable(name)
        .label(label)
        .datasource(DATA_SOURCE)
        .query({"refId": name, "query": f"{sql} ORDER BY 1"})
        .refresh(models.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


def host_variable(label: str, sql: str) -> builders.QueryVariable:
    everything = models.VariableOption(selected=True, text=["All"], value=["$__all"])
    return variable("host", label, sql).multi(True).include_all(True).current(everything)


def board(
    name: str,
    title: str,
    description: str,
    panels: Sequence[Panel],
    *,
    choose: builders.QueryVariable | None = None,
    incidents_on: str | None = CHOSEN,
    last: str = "6h",
    refresh: str = "1m",
) -> models.Dashboard:
    """`incidents_on` is a condition on `host`: the machines whose incidents and changes are marked. None marks all."""
    others = (
        builders.DashboardLink("Dashboards")
        .type(models.DashboardLinkType.DASHBOARDS)
        .tags([NAME])
        .as_dropdown(True)
        .keep_time(True)
    )
    builder = (
        builders.Dashboard(title)
        .uid(f"{NAME}-{name}")
        .description(description)
        .tags([NAME])
        .timezone("browser")
        .time(f"now-{last}", "now")
        .refresh(refresh)
        .tooltip(models.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .annotation(_incidents(incidents_on))
        .annotation(_changes(incidents_on))
    )
    if choose:
        builder.with_variable(choose)
    for panel_id, panel in enumerate(panels, start=1):
        panel.build().id_val = panel_id
        builder.with_panel(panel)
    dashboard = builder.build()
    dashboard.schema_version = _SCHEMA_VERSION
    return dashboard


def _incidents(on: str | None) -> builders.AnnotationQuery:
    places = "(SELECT incident_id, unnest([host, parent_host]) AS host FROM findings)"
    concerned = f" AND incident_id IN (SELECT incident_id FROM {places} WHERE {on})" if on else ""
    sql = f"""SELECT started_at AS time, last_seen_at AS "timeEnd", summary AS text, severity AS tags
FROM incidents WHERE {OVERLAPS_RANGE}{concerned}
ORDER BY severity, started_at DESC LIMIT {MOST_ROWS}"""
    return _annotation("Incidents", "red", sql)


def _changes(on: str | None) -> builders.AnnotationQuery:
    hours = f"host_hours WHERE time BETWEEN date_trunc('hour', {FROM}) AND {TO} AND {on}"
    concerned = (
        f" AND (coalesce(host, pool) IS NULL OR {on} OR host IS NULL AND pool IN (SELECT pool FROM {hours}))"
    )
    sql = f"""SELECT time, text, coalesce(host, pool, 'estate') AS tags
FROM changes WHERE time BETWEEN {FROM} AND {TO}{concerned if on else ""}
ORDER BY time DESC LIMIT {MOST_ROWS}"""
    return _annotation("Changes", "blue", sql)


def _annotation(name: str, colour: str, sql: str) -> builders.AnnotationQuery:
    return (
        builders.AnnotationQuery()
        .name(name)
        .datasource(DATA_SOURCE)
        .enable(True)
        .icon_color(colour)
        .target(Built(_SqlAnnotationTarget(sql)))
    )
