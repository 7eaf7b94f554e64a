"""A report as one HTML file that needs no network. Its text, tables and charts need no script, and its views do."""

from pathlib import Path

from markupsafe import Markup

from vdiscope.errors import VdiscopeError
from vdiscope.reports import charts, links
from vdiscope.reports.document import Report
from vdiscope.reports.page_data import page_data
from vdiscope.reports.rendering import templates


def render_page(report: Report) -> str:
    fleet = next((section.fleet for section in report.sections if section.fleet), None)
    has_views = fleet or any(section.counters for section in report.sections)
    page = templates().get_template("page.html")
    return page.render(
        report=report,
        fleet=fleet,
        data=page_data(report, fleet) if has_views else None,
        charts=charts,
        links=links,
        # Vega escapes the text in its SVG.
        svg=lambda plot: Markup(charts.svg(plot)),
    )


def write_page(report: Report, path: Path) -> None:
    page = render_page(report)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise VdiscopeError(f"Cannot write the report to {path}: {error.strerror}.") from None
