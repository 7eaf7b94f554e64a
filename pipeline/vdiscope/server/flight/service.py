"""The Flight calls.

Grafana and ADBC send the query to GetFlightInfo and fetch its ticket with DoGet. The query is finished inside the
first call, because Grafana hides an error in the second. influxdb3-python sends the query as a ticket, in JSON.
"""

import hmac
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
from google.protobuf import any_pb2, wrappers_pb2
from google.protobuf.message import DecodeError
from pyarrow import flight
from pydantic import BaseModel, ValidationError

from vdiscope import supervision
from vdiscope.config import last_good
from vdiscope.config.folder import DataFolder
from vdiscope.config.query import DATABASE, Query
from vdiscope.config.settings import Config, load_config
from vdiscope.config.tokens import load_tokens, note_source
from vdiscope.errors import VdiscopeError
from vdiscope.server.flight.held import HeldResults
from vdiscope.server.flight.refusal import Kind, Refusal
from vdiscope.server.flight.wire import Result
from vdiscope.server.flight.workers import Workers
from vdiscope.server.network import tls_files

_STATEMENT_QUERY = "arrow.flight.protocol.sql.CommandStatementQuery"
_DATABASE_HEADERS = ("database", "bucket", "bucket-name", "iox-namespace-name")
_MOST_REQUEST_BYTES = 2 * 2**20
# An error travels in a header, and clients drop a reply whose headers pass 8 KiB.
_MOST_ERROR_BYTES = 800
_CLOSING_SECONDS = 3
_POLL_SECONDS = 0.25
_ERRORS: Mapping[Kind, Callable[[str], Exception]] = {
    # Not InvalidArgument, to which pyarrow would add a traceback for the viewer to read.
    "invalid": flight.FlightServerError,
    "forbidden": flight.FlightUnauthorizedError,
    "timed out": flight.FlightTimedOutError,
    "cancelled": flight.FlightCancelledError,
    "unavailable": flight.FlightUnavailableError,
}


def run(folder: DataFolder, address: str, stop: threading.Event, ready: Callable[[str], None]) -> None:
    # The views follow the folder's own files, also where the settings are the last good ones.
    service = last_good.load(
        folder, "query-port", lambda site: _start(folder, load_config(site), address, stop)
    )
    note_source(folder, "read")
    ready(f"{address.rpartition(':')[0]}:{service.port}")
    while not stop.is_set():
        if not service.workers.is_stuck():
            supervision.beat()
        service.held.drop_expired(time.monotonic())
        # Not `stop.wait`, which would count as a heartbeat.
        time.sleep(_POLL_SECONDS)
    closing = threading.Thread(target=service.shutdown, daemon=True)
    closing.start()
    closing.join(_CLOSING_SECONDS)
    if closing.is_alive():
        # gRPC would wait for ever on a client that has stopped reading. The workers end with this process.
        os._exit(0)
    service.workers.close()


def _start(folder: DataFolder, config: Config, address: str, stop: threading.Event) -> "Service":
    tls = tls_files(folder, config, address)
    try:
        return Service(
            folder,
            config.query,
            stop,
            location=f"grpc+{'tls' if tls else 'tcp'}://{address}",
            tls_certificates=[tuple(path.read_bytes() for path in tls)] if tls else None,
            middleware={"token": TokenCheck(load_tokens(folder).read)},
        )
    except (pa.ArrowException, flight.FlightError, OSError) as error:
        raise VdiscopeError(f"Cannot take queries on {address}: {error}") from None


class TokenCheck(flight.ServerMiddlewareFactory):  # type: ignore[misc]
    def __init__(self, token: str) -> None:
        self._token = token.encode()

    def start_call(self, call: object, headers: Mapping[str, list[str]]) -> "Headers":
        scheme, _, token = headers.get("authorization", [""])[0].partition(" ")
        if scheme.lower() not in ("bearer", "token") or not hmac.compare_digest(token.encode(), self._token):
            raise flight.FlightUnauthenticatedError("Send the read token, as `authorization: Bearer TOKEN`.")
        return Headers([name for header in _DATABASE_HEADERS for name in headers.get(header, [])])


class Headers(flight.ServerMiddleware):  # type: ignore[misc]
    def __init__(self, databases: list[str]) -> None:
        self.databases = databases


class JsonTicket(BaseModel):
    sql_query: str
    database: str | None = None
    query_type: str = "sql"
    params: dict[str, str | int | float | bool | None] | None = None


class Service(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, folder: DataFolder, limits: Query, stop: threading.Event, **options: Any) -> None:
        self.workers = Workers(folder, limits)
        self.held = HeldResults(limits.concurrent_queries * limits.max_result_mb * 2**20)
        self._stop = stop
        super().__init__(**options)

    def get_flight_info(self, context: Any, descriptor: flight.FlightDescriptor) -> flight.FlightInfo:
        with _as_status():
            result = self._run(context, _statement_in(descriptor.command or b""), {})
            endpoint = flight.FlightEndpoint(self.held.put(result), [])
        return flight.FlightInfo(result.schema, descriptor, [endpoint], result.rows, -1)

    def do_get(self, context: Any, ticket: flight.Ticket) -> flight.GeneratorStream:
        key = ticket.ticket
        with _as_status():
            if key.lstrip().startswith(b"{"):
                asked = _query_in(key)
                key = self.held.put(self._run(context, asked.sql_query, asked.params or {}))
            if not (opened := self.held.open(key)):
                raise Refusal("invalid", "The ticket is unknown, used or too old. Run the query again.")
        return flight.GeneratorStream(*opened)

    def _run(self, context: Any, sql: str, parameters: Mapping[str, object]) -> Result:
        for name in context.get_middleware("token").databases:
            _check_database(name)
        return self.workers.run(sql, parameters, lambda: context.is_cancelled() or self._stop.is_set())


def _statement_in(command: bytes) -> str:
    _check_size(command)
    try:
        message = any_pb2.Any.FromString(command)
        if message.TypeName() != _STATEMENT_QUERY:
            raise pa.ArrowNotImplementedError("The query server takes SQL statements, and no other command.")
        # Both have the text as their first field.
        return wrappers_pb2.StringValue.FromString(message.value).value
    except DecodeError:
        raise Refusal("invalid", "The request is not a Flight SQL command.") from None


def _query_in(ticket: bytes) -> JsonTicket:
    _check_size(ticket)
    try:
        asked = JsonTicket.model_validate_json(ticket)
    except ValidationError:
        raise Refusal(
            "invalid", "The ticket needs sql_query as text, and only single values in params."
        ) from None
    if asked.query_type != "sql":
        raise Refusal("invalid", f"The query server speaks SQL, not {asked.query_type}.")
    _check_database(asked.database)
    return asked


def _check_size(request: bytes) -> None:
    if len(request) > _MOST_REQUEST_BYTES:
        raise Refusal("invalid", f"The query is longer than the limit of {_MOST_REQUEST_BYTES >> 20} MB.")


def _check_database(name: str | None) -> None:
    """So that Grafana's "Save & test" shows a data source that was meant for another server."""
    if name and name != DATABASE:
        raise Refusal("invalid", f'There is no database "{name}". The only one is "{DATABASE}".')


@contextmanager
def _as_status() -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        message = refusal.message.encode()[:_MOST_ERROR_BYTES].decode(errors="ignore")
        raise _ERRORS[refusal.kind](message) from None
