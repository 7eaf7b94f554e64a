"""The two calls that Grafana makes, with the request written byte by byte from the protocol's definition."""

from contextlib import contextmanager

from pyarrow import flight

from harness import READ_TOKEN

_TYPE_URL = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"


def _field(number, content):
    length, size = b"", len(content)
    while size > 127:
        length, size = length + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def statement(sql):
    return flight.FlightDescriptor.for_command(_field(1, _TYPE_URL) + _field(2, _field(1, sql.encode())))


def call_options(token=READ_TOKEN, database="vdiscope", timeout=120):
    headers = {"authorization": token and f"Bearer {token}", "database": database}
    sent = [(name.encode(), value.encode()) for name, value in headers.items() if value]
    return flight.FlightCallOptions(headers=sent, timeout=timeout)


@contextmanager
def connected(server, **tls):
    url = server.query_url.replace("https", "grpc+tls").replace("http", "grpc+tcp")
    with flight.connect(
        url, generic_options=[("grpc.max_receive_message_length", 4 * 2**20)], **tls
    ) as client:
        yield client


def ask(server, sql, tls=None, **options):
    with connected(server, **tls or {}) as client:
        [endpoint] = client.get_flight_info(statement(sql), call_options(**options)).endpoints
        return client.do_get(endpoint.ticket, call_options(**options)).read_all()


def value(server, sql, **options):
    return ask(server, sql, **options).column(0)[0].as_py()


def refusal(server, sql, **options):
    """The error of GetFlightInfo, the only call whose errors Grafana always shows."""
    with connected(server) as client:
        try:
            client.get_flight_info(statement(sql), call_options(**options))
        except flight.FlightError as error:
            assert "Traceback" not in str(error)
            return error
    raise AssertionError(f"{sql} was not refused")
