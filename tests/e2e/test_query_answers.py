"""What Grafana, ADBC and influxdb3-python get from the query server."""

import json
from datetime import UTC, datetime

import adbc_driver_flightsql.dbapi
import pyarrow as pa
import pytest
import trustme
from influxdb_client_3 import InfluxDBClient3
from pyarrow import flight

from flight_client import ask, call_options, connected, refusal, statement, value
from harness import READ_TOKEN, Served, at, derive, fill, nanos, run, store_live

TIME = pa.timestamp("ns", "UTC")


def cpu_lines(minutes):
    return "\n".join(
        f"win_cpu,host=rds01,objectname=Processor,instance=_Total Percent_Processor_Time={minute} {nanos(at(minute))}"
        for minute in minutes
    )


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = fill(tmp_path_factory.mktemp("answers") / "data", cpu_lines(range(10)))
    with Served(data, "--only", "query", env={"TZ": "Asia/Kolkata"}) as served:
        yield served


@pytest.mark.parametrize(
    ("expression", "kind", "expected"),
    [
        ("TIMESTAMPTZ '2026-03-02 12:00:00+02'", TIME, at()),
        ("TIMESTAMP '2026-03-02 10:00:00'", TIME, at()),
        ("TIMESTAMP_S '2026-03-02 10:00:00'", TIME, at()),
        ("DATE '2026-03-02'", TIME, datetime(2026, 3, 2, tzinfo=UTC)),
        ("sum(7::BIGINT)", pa.float64(), 7),
        ("1.1", pa.float64(), 1.1),
        ("true", pa.bool_(), True),
        ("7::UTINYINT", pa.uint8(), 7),
        ("NULL", pa.string(), None),
        ("NULL::DOUBLE", pa.float64(), None),
        ("'b'::ENUM('a', 'b')", pa.string(), "b"),
        ("INTERVAL 2 DAY", pa.string(), "2 days"),
        ("TIMETZ '10:00:00+02'", pa.string(), "10:00:00+02"),
        ("'101'::BIT", pa.string(), "101"),
        ("'\\xFF'::BLOB", pa.string(), "\\xFF"),
        ("[1, NULL]", pa.string(), "[1,null]"),
        ("NULL::INTEGER[]", pa.string(), None),
        ("{'a': 'b'}", pa.string(), '{"a":"b"}'),
        ("MAP {'a': 1}", pa.string(), '{"a":1}'),
        ("'{}'::JSON", pa.string(), "{}"),
        ("'00000000-0000-4000-8000-000000000002'::UUID", pa.string(), "00000000-0000-4000-8000-000000000002"),
    ],
)
def test_each_type_arrives_as_one_that_grafana_knows(server, expression, kind, expected):
    table = ask(server, f"SELECT {expression} AS x")
    assert table.schema.equals(pa.schema([pa.field("x", kind, nullable=True)]))
    assert table["x"].to_pylist() == [expected]


def test_converting_a_column_keeps_names_and_order(server):
    table = ask(server, "SELECT i AS a, [i] AS a FROM range(300000) t(i) ORDER BY i DESC")
    assert table.column_names == ["a", "a"]
    assert table.column(0).to_pylist() == list(reversed(range(300000)))


@pytest.mark.parametrize("time", ["TIMESTAMP '1500-01-01'", "'infinity'::TIMESTAMPTZ", "DATE '9999-01-01'"])
def test_a_time_that_nanoseconds_cannot_hold_is_an_error(server, time):
    assert '"t" has a time outside' in str(refusal(server, f"SELECT {time} AS t"))


def test_no_rows_still_have_columns(server):
    table = ask(server, "SELECT time, host FROM host_minutes WHERE host IN ()")
    assert (table.num_rows, table.schema.types) == (0, [TIME, pa.string()])


def test_a_large_result_comes_in_messages_under_4_mib(server):
    table = ask(
        server, "SELECT repeat('x', CASE WHEN i < 8 THEN 2000000 ELSE 500 END) FROM range(20000) t(i)"
    )
    assert sum(map(len, table.column(0).to_pylist())) == 8 * 2_000_000 + 19_992 * 500


def test_an_error_late_in_the_result_fails_the_first_call(server):
    sql = "SELECT CASE WHEN i < 900000 THEN i ELSE error('too late') END FROM range(950000) t(i)"
    assert "too late" in str(refusal(server, sql))


@pytest.mark.parametrize(("seconds", "expected"), [(300, {0: 2, 5: 7}), (0, {n: n for n in range(10)})])
def test_date_bin(server, seconds, expected):
    table = ask(
        server,
        f"SELECT date_bin(interval '{seconds} second', time, timestamp '1970-01-01T00:00:00Z') AS time, "
        "avg(cpu_pct) FROM host_minutes GROUP BY 1 ORDER BY 1",
    )
    assert [tuple(row.values()) for row in table.to_pylist()] == [(at(m), v) for m, v in expected.items()]


@pytest.mark.parametrize("start", ["10:07:00Z", "12:07:00+02:00", "04:37:00-05:30"])
def test_time_from_is_the_same_instant_in_any_zone(server, start):
    sql = f"""SELECT count(*) FROM host_minutes WHERE "time" >= cast('2026-03-02T{start}' as timestamp)"""
    assert value(server, sql) == 3


def test_the_query_builder_finds_tables_and_columns(server):
    listed = "SELECT table_name FROM information_schema.tables WHERE table_schema = {} ORDER BY table_name"
    tables = ask(server, listed.format("'iox'")).column(0).to_pylist()
    assert {"samples", "host_minutes", "incidents"} <= set(tables)
    assert ask(server, listed.format("database()")).column(0).to_pylist() == tables
    columns = ask(
        server,
        "SELECT column_name, data_type FROM information_schema.columns "
        "WHERE table_schema = 'iox' AND table_name = 'health' ORDER BY column_name",
    )
    assert columns.column(0).to_pylist() == ["metric", "source", "time", "value"]
    for table in tables:
        assert ask(server, f"FROM iox.{table} LIMIT 1").num_columns > 1


def test_our_table_macros_can_be_called(server):
    assert value(server, "SELECT cpu_pct FROM hosts_between('2026-03-02', '2026-03-03')") == 4.5


def test_a_ticket_works_once_and_needs_the_token(server):
    with connected(server) as client:
        ticket = client.get_flight_info(statement("SELECT 1"), call_options()).endpoints[0].ticket
        with pytest.raises(flight.FlightUnauthenticatedError):
            client.do_get(ticket, call_options(token=None))
        assert client.do_get(ticket, call_options()).read_all().num_rows == 1
        with pytest.raises(flight.FlightError, match="Run the query again"):
            client.do_get(ticket, call_options())


def test_adbc(server):
    options = {"adbc.flight.sql.authorization_header": f"Bearer {READ_TOKEN}"}
    url = server.query_url.replace("http", "grpc")
    with (
        adbc_driver_flightsql.dbapi.connect(url, db_kwargs=options, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute("SELECT max(time), sum(cpu_pct) FROM host_minutes")
        assert cursor.fetchall() == [(at(9), 45)]


def test_influxdb3_python(server):
    with InfluxDBClient3(host=server.query_url, token=READ_TOKEN, database="vdiscope") as client:
        sql = "SELECT count(*) AS n, $text AS text FROM host_minutes WHERE cpu_pct >= $least"
        table = client.query(sql, query_parameters={"least": 6, "text": "o'neil"})
        assert table.to_pylist() == [{"n": 4, "text": "o'neil"}]
        with pytest.raises(Exception, match="SQL, not influxql"):
            client.query("SELECT 1", language="influxql")
        with pytest.raises(Exception, match='no database "telegraf"'):
            client.query("SELECT 1", database="telegraf")


@pytest.mark.parametrize(
    "ticket",
    [
        "{",
        {"sql_query": 1},
        {"sql_query": "SELECT $a"},
        {"sql_query": "SELECT 1", "params": {"a": 1}},
        {"sql_query": "SELECT $a", "params": {"a": [1]}},
    ],
)
def test_a_bad_ticket_gets_a_plain_error(server, ticket):
    text = ticket if isinstance(ticket, str) else json.dumps(ticket)
    with connected(server) as client, pytest.raises(flight.FlightServerError, match=r"(?i)param"):
        client.do_get(flight.Ticket(text), call_options())


def test_views_follow_commits_and_outlive_a_broken_site_file(data):
    with Served(data, "--only", "query") as server:
        assert value(server, "SELECT count(*) FROM samples") == 0
        store_live(data, cpu_lines(range(3)))
        assert value(server, "SELECT count(*) FROM samples") == 3
        derive(data)
        (data / "vdiscope.toml").write_text("[broken")
        assert value(server, "SELECT count(*) FROM host_minutes") == 3
        (data / "vdiscope.toml").unlink()
        (data / "baselines").mkdir()
        (data / "baselines" / "ours.toml").write_text(
            '[ours]\nsource = "Our pilot"\nyear = 2026\nusers = 50\n'
        )
        assert value(server, "SELECT value FROM baselines WHERE baseline = 'ours'") == 50
    assert "Running on the last good files" in "".join(server.log)


def test_a_damaged_file_fails_only_the_queries_that_read_it(data):
    fill(data, cpu_lines(range(3)))
    [file] = (data / "tables" / "host_minutes").glob("*.parquet")
    # A file of the wrong size would be set aside at once. This one is found only by reading it.
    whole = file.read_bytes()
    file.write_bytes(whole[:4] + bytes(len(whole) - 8) + whole[-4:])
    with Served(data, "--only", "query") as server:
        assert file.name in str(refusal(server, "FROM host_minutes"))
        assert value(server, "SELECT count(*) FROM samples") == 3


def test_tls(data):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    data.mkdir()
    issued.cert_chain_pems[0].write_to_path(data / "cert.pem")
    issued.private_key_pem.write_to_path(data / "key.pem")
    (data / "vdiscope.toml").write_text('[tls]\ncertificate = "cert.pem"\nkey = "key.pem"\n')
    with Served(data, "--only", "query") as server:
        assert value(server, "SELECT 7", tls={"tls_root_certs": authority.cert_pem.bytes()}) == 7
        server.query_url = server.query_url.replace("https", "http")
        assert isinstance(refusal(server, "SELECT 7"), flight.FlightUnavailableError)


def test_plain_text_is_for_loopback_only(data):
    done = run("serve", "--data", data, "--only", "query", "--query-listen", "0.0.0.0:0", check=False)
    assert done.returncode == 1
    assert "unencrypted" in done.stderr


def test_a_port_in_use_is_named(server, data):
    address = server.query_url.removeprefix("http://")
    done = run("serve", "--data", data, "--only", "query", "--query-listen", address, check=False)
    assert f"Error: Cannot take queries on {address}" in done.stderr
