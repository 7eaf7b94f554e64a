"""A simulated Horizon pod's REST service on loopback.

    site = simulated_site(40)
    with HorizonMock(site, release="2111", tls=True) as mock:
        mock.url, mock.ca_file, mock.credentials  # the service is under /rest
        mock.now = site.end - timedelta(hours=1)  # sessions come and vanish, and tokens expire, by this clock
        mock.fail(2, 429)                         # the second query from now; also 500 or "cut"
        mock.has_event_database = False
        [(query.path, query.query, query.status, query.rows) for query in mock.queries]

`python tests/support/horizon_mock.py 500 --release 2111` serves one until it is interrupted.
`MockServer` has more switches.
"""

import json
import operator
import re
import secrets
from datetime import timedelta
from functools import cached_property, reduce

import polars as pl

import horizon_rows
import mock_server
from broker_slices import ms
from mock_server import DOMAIN, PASSWORD, USERNAME, MockServer, RefusalError, Reply

# The newest version of each endpoint that a release has.
VERSIONS = {
    "2111": {"sessions": 1, "machines": 2, "rds-servers": 1, "desktop-pools": 5, "farms": 3},
    "2506": {"sessions": 7, "machines": 8, "rds-servers": 4, "desktop-pools": 11, "farms": 8},
}
EXTERNAL_VERSIONS = {"2111": 1, "2506": 2}
UNPAGED = {("desktop-pools", 1), ("farms", 1)}
MAX_SIZE = 1000
EVENT_FILTERS = {
    "time": {"Between"},
    "message": {"Equals", "Contains"},
    "machine_dns_name": {"Equals", "Contains"},
}


class HorizonMock(MockServer):
    """Its own switches:

    token_seconds       how long an access token lasts on the mock's clock, and `refresh_seconds` the other
    retry_delay         the seconds that a 429 names
    has_event_database  without it, audit events answer 409
    unknown_sids        the directory answers 404 for these, as for deleted accounts
    logins              the refresh tokens that have not been logged out
    """

    def __init__(self, site, *, release="2506", tls=False, port=0):
        super().__init__(site, tls=tls, port=port)
        self.release, self._versions = release, VERSIONS[release]
        self.token_seconds, self.refresh_seconds, self.retry_delay = 30 * 60, 8 * 3600, 1
        self.has_event_database, self.unknown_sids = True, set()
        self.credentials = {"domain": DOMAIN, "username": USERNAME, "password": PASSWORD}
        self.logins, self._tokens = {}, {}

    def expire_tokens(self, *, refresh=False):
        self._tokens.clear()
        if refresh:
            self.logins.clear()

    def failure(self, status, message="The request failed.", key="request.failed"):
        errors = [{"error_key": key, "error_message": message}]
        names = {400: "BAD_REQUEST", 401: "UNAUTHORIZED", 404: "NOT_FOUND", 409: "CONFLICT"}
        name = (names | {429: "TOO_MANY_REQUESTS"}).get(status, "INTERNAL_SERVER_ERROR")
        headers = [("X-Rate-Limit-Retry-After-Seconds", str(self.retry_delay))] if status == 429 else []
        return Reply(status, {"status": name, "timestamp": ms(self.now), "errors": errors}, headers)

    def answer(self, request):
        if request.method == "POST":
            return self._authenticate(request)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        expires, login = self._tokens.get(token, (self.now, None))
        if scheme != "Bearer" or expires <= self.now or login not in self.logins:
            return self.failure(401, "The access token is missing or has expired.")
        return self.query(request, self._get)

    def _authenticate(self, request):
        if request.path not in ("/rest/login", "/rest/refresh", "/rest/logout"):
            return self.failure(404)
        body = self._object(request.body)
        if request.path == "/rest/login":
            if not self.credentials.keys() <= body.keys() or "@" in body["username"]:
                return self.failure(400, "Give a domain, a password and a user name that is not a UPN.")
            given = body["domain"].lower().removesuffix(".example"), body["username"].lower()
            if given != (DOMAIN.lower(), USERNAME) or "".join(body["password"]) != PASSWORD:
                return self.failure(401, "The user name or password is wrong.")
            login = secrets.token_urlsafe()
            self.logins[login] = self.now + timedelta(seconds=self.refresh_seconds)
            return Reply(200, {"access_token": self._access_token(login), "refresh_token": login})
        login = body.get("refresh_token")
        if self.logins.get(login, self.now) <= self.now:
            return self.failure(400, "The refresh token is not valid.")
        if request.path == "/rest/refresh":
            return Reply(200, {"access_token": self._access_token(login)})
        del self.logins[login]
        return Reply(200)

    def _access_token(self, login):
        token = secrets.token_urlsafe()
        self._tokens[token] = self.now + timedelta(seconds=self.token_seconds), login
        return token

    def _object(self, text):
        try:
            value = json.loads(text)
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise RefusalError(self.failure(400, "A JSON object is expected."))
        return value

    @cached_property
    def _all_events(self):
        return horizon_rows.audit_events(self.site)

    def events(self):
        return self._all_events.head(self._all_events["time"].search_sorted(ms(self.now), side="right"))

    def _get(self, request):
        path = request.path
        if path == "/rest/monitor/event-database" or (
            path == "/rest/monitor/v2/event-database" and self.release != "2111"
        ):
            if not self.has_event_database:
                return Reply(200, {"status": "NOT_CONFIGURED"})
            return Reply(200, {"status": "CONNECTED", "event_count": len(self.events())})
        if path == "/rest/config/v1/event-database" and self.release != "2111":
            return Reply(200, {"event_database_configured": self.has_event_database})
        match = re.fullmatch(r"/rest/(inventory|external)/v([1-9]\d*)/([a-z-]+)(?:/(.+))?", path)
        if not match:
            return self.failure(404)
        area, version, name, key = match[1], int(match[2]), match[3], match[4]
        if area == "inventory" and version <= self._versions.get(name, 0) and not key:
            rows = getattr(horizon_rows, name.replace("-", "_"))(self.site, ms(self.now), version)
            return self._list(request, rows, {} if (name, version) in UNPAGED else request.query)
        if area == "external" and version <= EXTERNAL_VERSIONS[self.release]:
            if name == "ad-users-or-groups" and key:
                return self._user(key)
            if name == "audit-events" and not key:
                if not self.has_event_database:
                    return self.failure(409, "The event database is not configured.")
                # No order is specified. Newest first is the one in which new events shift the pages.
                return self._list(request, self.events(), request.query, is_events=True)
        return self.failure(404)

    def _user(self, sid):
        found = self.site.users.filter(sid=sid)
        if found.is_empty() or sid in self.unknown_sids:
            return self.failure(404, "No such user or group.")
        name, full_name = found["name"].item(), f"User {found['account'].item()}"
        user = {
            "id": sid,
            "group": False,
            "domain": "corp.example",
            "login_name": name,
            "name": full_name,
            "display_name": f"corp.example\\{name}",
            "user_principal_name": f"{name}@corp.example",
        }
        return Reply(200, user)

    def _list(self, request, rows, options, *, is_events=False):
        if "filter" in options:
            rows = rows.filter(self._condition(self._object(options["filter"]), rows, is_events))
        if "sort_by" in options and self.release != "2111":
            if options["sort_by"] not in rows.columns or (is_events and options["sort_by"] == "id"):
                return self.failure(400, f"Cannot sort by {options['sort_by']}.")
            rows = rows.sort(
                options["sort_by"], descending=options.get("order_by") == "DESC", maintain_order=True
            )
        elif is_events:
            rows = rows.reverse()
        headers = []
        if "page" in options and "size" in options:
            page, size = (int(options[name]) if options[name].isdecimal() else 0 for name in ("page", "size"))
            if page < 1 or not 1 <= size <= MAX_SIZE:
                return self.failure(400, f"The page starts at 1, and the size is from 1 to {MAX_SIZE}.")
            if page > 1 and (page - 1) * size >= len(rows):
                return self.failure(400, "The page is past the last one.")
            headers.append(("X-TOTAL-COUNT", str(len(rows))))
            if page * size < len(rows):
                headers.append(("HAS_MORE_RECORDS", "TRUE"))
            rows = rows.slice((page - 1) * size, size)
        request.rows = len(rows)
        present = [
            {name: value for name, value in row.items() if value is not None} for row in rows.to_dicts()
        ]
        return Reply(200, present, headers)

    def _condition(self, wanted, rows, is_events):
        kind, name = wanted.get("type"), wanted.get("name")
        if kind in ("And", "Or") and wanted.get("filters"):
            parts = (self._condition(part, rows, is_events) for part in wanted["filters"])
            return reduce(operator.and_ if kind == "And" else operator.or_, parts)
        if name in rows.columns and (not is_events or kind in EVENT_FILTERS.get(name, {"Equals"})):
            column, value = pl.col(name), wanted.get("value")
            # The guide spells it fromValue, and the schema from_value.
            bounds = [str(wanted.get(f"{end}Value", wanted.get(f"{end}_value"))) for end in ("from", "to")]
            if kind == "Between" and rows[name].dtype.is_integer() and all(map(str.isdecimal, bounds)):
                return column.is_between(*map(int, bounds))
            if kind == "Equals" and value is not None:
                return column.cast(pl.String) == (value if isinstance(value, str) else json.dumps(value))
            if kind == "Contains" and isinstance(value, str):
                return column.cast(pl.String).str.contains(value, literal=True)
        raise RefusalError(self.failure(400, f"The filter {kind} is not supported on {name}."))


if __name__ == "__main__":
    parser = mock_server.arguments("Serve a simulated Horizon pod on loopback.")
    parser.add_argument("--release", choices=VERSIONS, default="2506")
    given = parser.parse_args()
    site = mock_server.site_of(given)
    mock_server.serve_until_interrupted(
        HorizonMock(site, release=given.release, tls=given.tls, port=given.port)
    )
