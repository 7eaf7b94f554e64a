"""The REST service of a Horizon Connection Server."""

import json
from collections.abc import Iterator
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import quote, urlencode

from vdiscope.clients.brokers.service import BrokerError, QueryError, Row, Service, rows_in

_PAGE_ROWS = 1000
# Its pages end elsewhere than those of the first reading.
_SECOND_PAGE_ROWS = 937
_MOST_PAGES = 10_000
_LOGOUT_SECONDS = 2


class HorizonApi(Service):
    _refresh_token: str | None = None

    def unpaged(self, path: str) -> list[Row]:
        return rows_in(self.get(f"/rest{path}").body, path)

    def listing(self, *paths: str) -> list[Row]:
        """Every row, from the first of `paths` that this release has.

        Pages go by number alone, so a row slips from one to the one before it when an earlier row goes. A list of
        several pages is therefore read twice.
        """
        found: dict[str, Row] = {}
        try:
            for size in (_PAGE_ROWS, _SECOND_PAGE_ROWS):
                several = False
                for rows, more in self.pages(paths[0], size=size):
                    found.update((row["id"], row) for row in rows)
                    several |= more
                if not several:
                    break
        except QueryError as error:
            if error.status != HTTPStatus.NOT_FOUND or len(paths) == 1:
                raise
            return self.listing(*paths[1:])
        return list(found.values())

    def pages(
        self, path: str, where: Row | None = None, size: int | None = None
    ) -> Iterator[tuple[list[Row], bool]]:
        """Each page, and whether more follow."""
        chosen = {"filter": json.dumps(where, separators=(",", ":"))} if where else {}
        for page in range(1, _MOST_PAGES):
            try:
                reply = self.get(
                    f"/rest{path}",
                    urlencode({"page": page, "size": size or _PAGE_ROWS, **chosen}, quote_via=quote),
                )
            except QueryError as error:
                # The list has shrunk, and this page is now past its end.
                if error.status == HTTPStatus.BAD_REQUEST and page > 1:
                    return
                raise
            rows = rows_in(reply.body, path)
            more = bool(rows) and reply.headers.get("HAS_MORE_RECORDS", "false").lower() != "false"
            yield rows, more
            if not more:
                return
        raise QueryError(f"{path} gives pages without end")

    def close(self) -> None:
        if self._refresh_token:
            with suppress(BrokerError, ConnectionError):
                self._once(
                    "POST",
                    "/rest/logout",
                    json={"refresh_token": self._refresh_token},
                    timeout=_LOGOUT_SECONDS,
                )
        super().close()

    def _log_in(self) -> None:
        self._session.headers.pop("Authorization", None)
        self._tokens = list(filter(None, [self._refresh_token]))
        reply = None
        if self._refresh_token:
            reply = self._send("POST", "/rest/refresh", json={"refresh_token": self._refresh_token})
        if reply is None or reply.status != HTTPStatus.OK:
            self._refresh_token = None
            domain, _, name = self.settings.username.partition("\\")
            account = {"domain": domain, "username": name, "password": self._secret}
            reply = self._send("POST", "/rest/login", json=account)
            self._refresh_token = self._token(reply, "refresh_token")
        self._session.headers["Authorization"] = f"Bearer {self._token(reply, 'access_token')}"
