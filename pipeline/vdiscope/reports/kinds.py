"""The kinds of report, and the period that each covers."""

from datetime import datetime, tzinfo

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site
from vdiscope.periods import DAY
from vdiscope.reports.analysis import analysis_report
from vdiscope.reports.capacity import WEEK, capacity_report
from vdiscope.reports.document import Report
from vdiscope.reports.health import health_report
from vdiscope.reports.scope import open_scope

_KINDS = {
    "health": (health_report, DAY),
    "capacity": (capacity_report, WEEK),
    "analysis": (analysis_report, None),
}


def build_report(
    folder: DataFolder,
    kind: str,
    *,
    start: datetime | None = None,
    end: datetime | None = None,
    zone: tzinfo | None = None,
    site: Site | None = None,
) -> Report:
    """Without `start`, it covers the newest data before `end`, however old that is."""
    build, length = _KINDS[kind]
    with open_scope(folder, end, zone, site) as scope:
        return build(scope.latest(length, start))
