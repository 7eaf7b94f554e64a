"""Addresses of the page's own views. They are fragments, so the browser's history and bookmarks hold them."""

from urllib.parse import urlencode

from vdiscope.periods import MINUTE, Period
from vdiscope.reports.document import Counter


def machine(host: str, period: Period | None = None) -> str:
    ends = {"from": int(period.start.timestamp()), "to": int(period.end.timestamp())} if period else {}
    return "#" + urlencode({"machine": host} | ends)


def machines(pool: str) -> str:
    return "#" + urlencode({"machines": pool})


def counter(series: Counter) -> str:
    return "#" + urlencode({"counter": series.path, "on": series.host})


def around(span: Period) -> Period:
    """With enough time either side to show what was usual."""
    margin = max((span.end - span.start) / 2, 30 * MINUTE)
    return span.widened(margin, margin).aligned(MINUTE)
