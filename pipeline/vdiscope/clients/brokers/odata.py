"""Citrix Monitor's OData service, on a Delivery Controller or in Citrix Cloud.

`@odata.nextLink` counts rows, so it misses one whenever an earlier row changes or goes. It is never followed. A page
starts at the second in which the one before it ended, and only within that second are rows counted.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

from requests_ntlm import HttpNtlmAuth

from vdiscope.clients.brokers.service import QueryError, Row, Service, rows_in
from vdiscope.periods import HOUR, MINUTE, Period

_PAGE_ROWS = 1000
_MOST_IDLE_PAGES = 100
_RENEW_EARLY_SECONDS = 60
# Earlier dates stand for "never".
_FIRST_REAL_DATE = datetime(2000, 1, 1, tzinfo=UTC)
# What a query that took too long can end in.
_TIMED_OUT = (None, 408, 500, 504)


def date_of(text: str) -> datetime:
    date = datetime.fromisoformat(text)
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def literal(date: datetime) -> str:
    """Whole seconds, since SQL Server keeps 300ths of one, which compare unequal to their own decimals."""
    return f"{date.astimezone(UTC):%Y-%m-%dT%H:%M:%S}Z"


@dataclass(frozen=True)
class Query:
    """`key` tells apart the rows of one `date`."""

    set: str
    key: str
    date: str | None = None
    filters: Sequence[str] = ()
    expand: str | None = None


class OData(Service):
    _renew_at = float("inf")

    def rows(self, query: Query, *filters: str, top: int) -> list[Row]:
        return self._page(query, filters, top=top)[0]

    def oldest(self, query: Query) -> Row | None:
        return next(iter(self.rows(query, f"{query.date} ge {literal(_FIRST_REAL_DATE)}", top=1)), None)

    def listing(self, query: Query) -> Iterator[Row]:
        """Every row of a set without a date, also while others come and go."""
        seen: set[object] = set()
        skip, more, idle = 0, True, 0
        while more:
            idle = _one_more(idle, query)
            rows, more = self._page(query, (), skip)
            if skip and not (rows and rows[0][query.key] in seen):
                skip, more = max(skip - _PAGE_ROWS, 0), True
                continue
            new = [row for row in rows if row[query.key] not in seen]
            seen.update(row[query.key] for row in new)
            idle = 0 if new else idle
            yield from new
            skip += max(len(rows) - 1, 0)

    def pages(self, query: Query, period: Period, present: datetime) -> Iterator[tuple[list[Row], datetime]]:
        """The rows of `period` by date. With each page comes the date before which all have now been given.

        A query spans an hour where rows are dense, and less if the service cannot answer that in time.
        """
        date, key = str(query.date), query.key
        start, usual, width, skip = period.start.replace(microsecond=0), HOUR, HOUR, 0
        # The rows of the second at `start` that were already given.
        seen: set[object] = set()
        idle = 0
        while start < period.end:
            idle = _one_more(idle, query)
            end = period.end if start + width >= min(present, period.end) else start + width
            try:
                rows, more = self._page(
                    query, [f"{date} ge {literal(start)}", f"{date} lt {literal(end)}"], skip
                )
            except QueryError as error:
                if error.status not in _TIMED_OUT or width <= MINUTE:
                    raise
                usual = width = max(min(width, HOUR) / 8 // MINUTE, 1) * MINUTE
                continue
            # A page repeats the last row of the one before it. If it does not, rows have moved up past its start.
            if skip and not (rows and (rows[0][key], rows[0][date]) in seen):
                skip = max(skip - _PAGE_ROWS, 0)
                continue
            new = [row for row in rows if (row[key], row[date]) not in seen]
            if not (more and rows):
                start, width, skip, seen = end, 2 * width, 0, set()
            else:
                second, width = date_of(rows[-1][date]).replace(microsecond=0), usual
                last = _from(rows, date, second)
                if second > start:
                    start, skip, seen = second, len(last) - 1, set()
                else:
                    skip += len(rows) - 1
                seen.update((row[key], row[date]) for row in last)
            idle = 0 if new or not more else idle
            yield new, start

    def _page(
        self, query: Query, filters: Sequence[str], skip: int = 0, top: int = _PAGE_ROWS
    ) -> tuple[list[Row], bool]:
        """Also whether more may follow. The service may give shorter pages than were asked for."""
        order = [name for name in (query.date, query.key) if name]
        options = {
            "$filter": " and ".join([*filters, *query.filters]),
            "$orderby": ",".join(order),
            "$expand": query.expand,
            "$top": top,
            "$skip": skip,
        }
        if time.monotonic() > self._renew_at:
            self._start_session()
        root = "/monitorodata" if self.settings.customer_id else "/Citrix/Monitor/OData/v4/Data"
        given = {name: value for name, value in options.items() if value}
        body = self.get(f"{root}/{query.set}", urlencode(given, quote_via=quote, safe="$,:")).body
        rows = rows_in(body.get("value") if isinstance(body, dict) else None, query.set)
        return rows, "@odata.nextLink" in body or len(rows) >= top

    def _log_in(self) -> None:
        settings = self.settings
        if not settings.customer_id:
            self._session.auth = HttpNtlmAuth(
                settings.username, self._secret, send_cbt=settings.url.startswith("https")
            )
            return
        self._session.headers.pop("Authorization", None)
        self._tokens.clear()
        form = {
            "grant_type": "client_credentials",
            "client_id": settings.client_id,
            "client_secret": self._secret,
        }
        reply = self._send("POST", f"/cctrustoauth2/{settings.customer_id}/tokens/clients", data=form)
        self._session.headers["Authorization"] = f"CWSAuth bearer={self._token(reply, 'access_token')}"
        self._session.headers["Citrix-CustomerId"] = settings.customer_id
        self._renew_at = float("inf")
        with suppress(KeyError, TypeError, ValueError):
            life = float(reply.body["expires_in"])
            self._renew_at = time.monotonic() + max(life - _RENEW_EARLY_SECONDS, life / 2)


def _from(rows: list[Row], date: str, second: datetime) -> list[Row]:
    first = len(rows)
    while first and date_of(rows[first - 1][date]) >= second:
        first -= 1
    return rows[first:]


def _one_more(idle: int, query: Query) -> int:
    """Counts pages without a new row, so that a service that ignores the options is not asked for ever."""
    if idle >= _MOST_IDLE_PAGES:
        raise QueryError(f"{query.set} gives the same rows again and again")
    return idle + 1
