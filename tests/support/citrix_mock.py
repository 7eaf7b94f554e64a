"""A simulated Citrix site's Monitor service (OData v4) on loopback, on premises or as DaaS.

    site = simulated_site(40)
    with CitrixMock(site, cloud=True, tls=True) as mock:
        mock.url, mock.data_url, mock.ca_file, mock.credentials
        mock.now = site.end - timedelta(days=1)  # rows appear, change and are groomed with this clock
        mock.fail(3, 500)                        # the third query from now; also 429 or "cut"
        mock.expire_tokens()
        [(query.path, query.query, query.status, query.rows) for query in mock.queries]

`python tests/support/citrix_mock.py 5000 --cloud --cache FOLDER` serves one until it is interrupted.
Valid OData that the mock lacks, such as $apply, gets 501. `MockServer` has more switches.
"""

import base64
import json
import os
import secrets
import sys
import threading
from datetime import timedelta
from unittest.mock import patch
from urllib.parse import parse_qsl, quote, urlencode

import polars as pl
import spnego
from spnego.exceptions import SpnegoError

import mock_server
import odata
from broker_slices import ms
from citrix_sets import Sets
from mock_server import DOMAIN, PASSWORD, USERNAME, MockServer, RefusalError, Reply

CUSTOMER, CLIENT_ID, CLIENT_SECRET = "corpexample1", "7d1c3f52-0b6e-4c19-9a44-5e2f8b7a6c01", "c2ltdWxhdGVk=="
# Rows come in the order of these unless $orderby says otherwise, so sessions are in no order of time.
KEYS = {
    "Sessions": ("SessionKey",),
    "ResourceUtilization": ("CollectedDate", "MachineId"),
    "ResourceUtilizationSummary": ("SummaryDate", "MachineId"),
    "MachineMetric": ("CollectedDate", "MachineId"),
    "ProcessUtilization": ("CollectedDate", "MachineId"),
    "Processes": ("ProcessKey",),
}
# What a property leads to: the set, the column here, the column there, and whether it is a collection.
TO_ONE = {
    "Machine": ("Machines", "MachineId", "Id", False),
    "User": ("Users", "UserId", "Id", False),
    "DesktopGroup": ("DesktopGroups", "DesktopGroupId", "Id", False),
    "Catalog": ("Catalogs", "CatalogId", "Id", False),
    "Hypervisor": ("Hypervisors", "HypervisorId", "Id", False),
    "CurrentLoadIndex": ("LoadIndexes", "CurrentLoadIndexId", "Id", False),
    "CurrentConnection": ("Connections", "CurrentConnectionId", "Id", False),
    "Failure": ("ConnectionFailureCategories", "FailureId", "Id", False),
    "ProcessInfo": ("Processes", "ProcessKey", "ProcessKey", False),
}
LINKS = {
    **{
        (name, "Session"): ("Sessions", "SessionKey", "SessionKey", False)
        for name in ("Connections", "ConnectionFailureLogs", "ApplicationInstances", "LogOnMetrics")
    },
    **{
        ("Sessions", name): (name, "SessionKey", "SessionKey", True)
        for name in ("Connections", "ConnectionFailureLogs", "ApplicationInstances", "LogOnMetrics")
    },
    ("SessionMetrics", "Session"): ("Sessions", "SessionId", "SessionKey", False),
    ("Processes", "Session"): ("Sessions", "SessionId", "SessionKey", False),
    ("Sessions", "SessionMetrics"): ("SessionMetrics", "SessionKey", "SessionId", True),
    ("Sessions", "Processes"): ("Processes", "SessionKey", "SessionId", True),
    ("Machines", "Sessions"): ("Sessions", "Id", "MachineId", True),
    ("Machines", "ConnectionFailureLogs"): ("ConnectionFailureLogs", "Id", "MachineId", True),
    ("Machines", "ProcessInfo"): ("Processes", "Id", "MachineId", True),
    ("Users", "ConnectionFailureLogs"): ("ConnectionFailureLogs", "Id", "UserId", True),
    ("Hypervisors", "Machines"): ("Machines", "Id", "HypervisorId", True),
    ("Users", "Sessions"): ("Sessions", "Id", "UserId", True),
    ("DesktopGroups", "Machines"): ("Machines", "Id", "DesktopGroupId", True),
    ("Catalogs", "Machines"): ("Machines", "Id", "CatalogId", True),
}
# No source lists what each release lacks, so this choice is made up.
OLDER_LACKS_SETS = {"SessionMetrics", "MachineMetric", "LogOnMetrics"}
OLDER_LACKS_FIELDS = {
    "Sessions": {"SessionIdleTime", "PublishedDesktopId"},
    "Connections": {"ClientPublicIP", "ClientPlatform"},
    "Machines": {"MachineRole"},
    "Catalogs": {"ZoneName"},
    "ResourceUtilization": {"AvgIcaRttInMs", "DesktopGroupId"},
    "ResourceUtilizationSummary": {"AvgIcaRttInMs", "UptimeInMinutes", "UpTimeWithoutSessionInMinutes"},
}
OPTIONS = {"$filter", "$select", "$expand", "$orderby", "$top", "$skip", "$count", "$format"}
CLOUD_ERRORS = {400: "outOfRange", 401: "authentication", 404: "notFound", 429: "rateLimitExceeded"}


class CitrixMock(MockServer):
    """Its own switches:

    page_size        100 or 1,000
    token_seconds    how long a cloud token lasts on the mock's clock
    retry_delay      the seconds that a 429 names
    schemes          what the 401 offers on premises
    broken_sets      these answer 500; LoadIndexes does unless it is taken out
    missing_sets     these answer 404, and `missing_fields` get 400; `older=True` fills both
    churn            after each page, this many of its rows are modified, so that a $skip misses rows
    edit(set, f)     passes a set's frame through `f` from now on; its dates are in milliseconds
    """

    def __init__(self, site, *, cloud=False, older=False, page_size=100, tls=False, port=0):
        super().__init__(site, tls=tls, port=port)
        self.cloud, self.page_size = cloud, page_size
        self.token_seconds, self.retry_delay, self.churn = 3600, 1, 0
        self.schemes = ("Negotiate",)
        self.broken_sets = {"LoadIndexes"}
        self.missing_sets = set(OLDER_LACKS_SETS if older else ())
        self.missing_fields = dict(OLDER_LACKS_FIELDS if older else {})
        self.root = "/monitorodata/" if cloud else "/Citrix/Monitor/OData/v4/Data/"
        self.credentials = (
            {"customer": CUSTOMER, "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
            if cloud
            else {"domain": DOMAIN, "username": USERNAME, "password": PASSWORD}
        )
        self._tokens, self._edits, self._frames, self._frames_at = {}, [], {}, None
        self._busy = threading.Lock()

    def __enter__(self):
        super().__enter__()
        self.data_url = self.url + self.root.rstrip("/")
        if not self.cloud:  # pyspnego's server reads its accounts from the file that this variable names
            accounts = self.folder / "accounts"
            accounts.write_text(f"{DOMAIN}:{USERNAME}:{PASSWORD}\n")
            self._stack.enter_context(patch.dict(os.environ, NTLM_USER_FILE=str(accounts)))
        return self

    def expire_tokens(self):
        self._tokens.clear()

    def edit(self, name, change):
        with self._lock:
            self._edits.append((name, change))
            self._frames = {key: frame for key, frame in self._frames.items() if key[0] != name}

    def frame(self, name, order=None):
        """A set as it stands now. Rows that `order` leaves tied are in the order of their keys."""
        if self._frames_at != self.now:
            self._frames, self._frames_at = {}, self.now
        keys = _key_order(name)
        order = (*(order or ()), *(key for key in keys if key[0] not in dict(order or ())))
        if (name, order) not in self._frames:
            if order == keys:
                rows = Sets(self.site, ms(self.now)).frame(name)
                for change in (change for edited, change in self._edits if edited == name):
                    rows = change(rows)
            else:
                rows = self.frame(name)
            names, descending = zip(*order, strict=True)
            self._frames[name, order] = rows.sort(
                names, descending=descending, nulls_last=descending
            ).rechunk()
        rows = self._frames[name, order]
        return rows.drop(self.missing_fields[name], strict=False) if name in self.missing_fields else rows

    def answer(self, request):
        if self.cloud and request.method == "POST" and request.path.startswith("/cctrustoauth2/"):
            return self._token(request)
        if request.method != "GET" or not request.path.startswith(self.root):
            return self.failure(404)
        if not self.cloud:
            final = self._check_windows_account(request)
            reply = self.query(request, self._page)
            reply.headers += final
            return reply
        self._check_token(request)
        if not self._busy.acquire(blocking=False):
            return self.failure(429)
        try:
            return self.query(request, self._page)
        finally:
            self._busy.release()

    def failure(self, status, detail=None, **parameters):
        if status == 429:
            detail, parameters = "Too many queries at once", {"retryDelay": str(self.retry_delay)}
        detail = detail or ("Resource not found" if status == 404 else "An error has occurred.")
        if not self.cloud or status not in CLOUD_ERRORS:
            return Reply(status, {"error": {"code": "", "message": detail}})
        kind = f"https://errors-api.cloud.com/common/{CLOUD_ERRORS[status]}"
        pairs = [{"name": name, "value": value} for name, value in parameters.items()]
        return Reply(status, {"type": kind, "detail": detail, "parameters": pairs})

    def _token(self, request):
        if request.path != f"/cctrustoauth2/{CUSTOMER}/tokens/clients":
            return self.failure(404)
        form = dict(parse_qsl(request.body.decode()))
        wanted = {"grant_type": "client_credentials", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        if not wanted.items() <= form.items():
            return Reply(400, {"error": "invalid_client", "error_description": "Unknown client or secret"})
        token = secrets.token_urlsafe()
        self._tokens[token] = self.now + timedelta(seconds=self.token_seconds)
        return Reply(
            200, {"token_type": "bearer", "access_token": token, "expires_in": str(self.token_seconds)}
        )

    def _check_token(self, request):
        scheme, _, token = request.headers.get("Authorization", "").partition("=")
        is_valid = (
            scheme in ("CWSAuth bearer", "CWSAuth Bearer") and self._tokens.get(token, self.now) > self.now
        )
        if not is_valid or request.headers.get("Citrix-CustomerId") != CUSTOMER:
            reason = "invalid" if token else "missing"
            raise RefusalError(self.failure(401, "Missing or invalid authentication details", reason=reason))

    def _check_windows_account(self, request):
        """NTLM's steps must come over one TCP connection, which then needs no more. Gives the last header."""
        state = request.connection
        scheme, _, text = request.headers.get("Authorization", "").partition(" ")
        offer = [("WWW-Authenticate", name) for name in self.schemes]
        if scheme in self.schemes:
            state["is_known"] = False
            try:
                token = base64.b64decode(text)
                context = state.pop("context", None) or _acceptor(token)
                answer = context.step(token)
            except (SpnegoError, ValueError):
                raise RefusalError(Reply(401, headers=offer)) from None
            headers = (
                [("WWW-Authenticate", f"{scheme} {base64.b64encode(answer).decode()}")] if answer else []
            )
            if not context.complete:
                state["context"] = context
                raise RefusalError(Reply(401, headers=headers))
            state["is_known"] = True
            return headers
        if not state.get("is_known"):
            raise RefusalError(Reply(401, headers=offer))
        return []

    def _has(self, name):
        return name[:1].isupper() and hasattr(Sets, name) and name not in self.missing_sets

    def _page(self, request):
        name = request.path.removeprefix(self.root)
        if name == "$metadata":
            return self.failure(501, "The mock has no $metadata.")
        if not self._has(name):
            return self.failure(404)
        if name in self.broken_sets:
            return self.failure(500)
        try:
            return self._rows(name, request)
        except odata.QueryError as error:
            return Reply(error.status, {"error": {"code": "", "message": str(error)}})

    def _rows(self, name, request):
        options, frame = request.query, self.frame(name)
        if others := {option for option in options if option.startswith("$")} - OPTIONS:
            error = odata.UnsupportedError if others == {"$apply"} else odata.QueryError
            raise error(f"The query parameter '{min(others)}' is not supported.")
        order = odata.parse_order(options["$orderby"], frame) if "$orderby" in options else _key_order(name)
        condition = odata.parse_filter(options["$filter"], frame) if "$filter" in options else None
        skip, top = odata.whole_number(options, "$skip", 0), odata.whole_number(options, "$top", sys.maxsize)
        size, is_counted = min(top, self.page_size), options.get("$count") == "true"
        enough = len(frame) if is_counted else skip + size + 1
        rows = odata.matching(self.frame(name, order), order, condition, enough)
        page = rows.slice(skip, size)
        values = odata.shaped(page, name, options, self._follow).write_json()

        head = {"@odata.context": f"{self.data_url}/$metadata#{name}"}
        if is_counted:
            head["@odata.count"] = len(rows)
        tail = ""
        if top > size and len(rows) > skip + size:
            rest = options | {"$skip": skip + size} | ({"$top": top - size} if "$top" in options else {})
            link = f"{self.data_url}/{name}?{urlencode(rest, safe='$,()', quote_via=quote)}"
            tail = f',"@odata.nextLink":{json.dumps(link)}'
        request.rows = len(page)
        if self.churn and name in ("Sessions", "Connections", "Machines"):
            self._touch(name, page.head(self.churn))
        body = f'{json.dumps(head)[:-1]},"value":{values}{tail}}}'.encode()
        return Reply(200, body, [("odata-version", "4.0")], "application/json; odata.metadata=minimal")

    def _touch(self, name, rows):
        key = _key_order(name)[0][0]
        touched = pl.when(pl.col(key).is_in(rows[key].implode())).then(ms(self.now))
        self.edit(name, lambda frame: frame.with_columns(pl.max_horizontal("ModifiedDate", touched)))

    def _follow(self, name, link):
        found = LINKS.get((name, link)) or TO_ONE.get(link)
        if not found or not self._has(found[0]) or found[1] not in self.frame(name).columns:
            raise odata.QueryError(f"Could not find a property named '{link}'.")
        return found[0], self.frame(found[0]), *found[1:]


def _key_order(name):
    return tuple((key, False) for key in KEYS.get(name, ("Id",)))


def _acceptor(token):
    if token.startswith(b"NTLMSSP"):
        return spnego.server(protocol="ntlm", options=spnego.NegotiateOptions.use_ntlm)
    return spnego.server(options=spnego.NegotiateOptions.use_negotiate)


if __name__ == "__main__":
    parser = mock_server.arguments("Serve a simulated Citrix site on loopback.")
    parser.add_argument("--cloud", action="store_true")
    parser.add_argument("--older", action="store_true")
    parser.add_argument("--page-size", type=int, default=1000)
    given = parser.parse_args()
    settings = {name: getattr(given, name) for name in ("cloud", "older", "page_size", "tls", "port")}
    mock_server.serve_until_interrupted(CitrixMock(mock_server.site_of(given), **settings))
