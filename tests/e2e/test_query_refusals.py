"""Any Grafana viewer can send any SQL, so the read token must be harmless."""

import re
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from pyarrow import flight

from flight_client import ask, call_options, connected, refusal, statement, value
from harness import READ_TOKEN, WRITE_TOKEN, Served, fill, wait_for
from vdiscope.config.folder import DataFolder
from vdiscope.config.query import Query
from vdiscope.server.flight import held
from vdiscope.server.flight.database import locked_database
from vdiscope.server.flight.refusal import Refusal
from vdiscope.server.flight.wire import Result

ENDLESS = "WITH RECURSIVE t(i) AS (SELECT 1 UNION ALL SELECT i FROM t) SELECT count(*) FROM t"
SECRET = "not-for-viewers"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    data = fill(tmp_path_factory.mktemp("refusals") / "data", "m,host=a v=1 1772445600000000000")
    (data / "tokens.toml").write_text(f'write = "{SECRET}"\nread = "other"\n')
    (data / "secret.csv").write_text(f"a\n{SECRET}\n")
    (data / "vdiscope.toml").write_text(
        "[query]\nmax_seconds = 600\nmax_memory_mb = 128\nmax_rows = 100000\nmax_result_mb = 16\n"
    )
    with Served(data, "--only", "query", "--only", "collector") as served:
        yield served


def workers(server):
    return {child for child in server.part("query").children() if "--multiprocessing-fork" in child.cmdline()}


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


def runaway_worker(server, since):
    """The worker that has computed for a second more than `since` says."""
    return wait_for(
        lambda: next((each for each in workers(server) if cpu_seconds(each) > since.get(each, 1) + 1), None)
    )


@pytest.mark.parametrize("token", [None, "wrong", "None", WRITE_TOKEN, READ_TOKEN[:-1]])
def test_only_the_read_token_reads(server, token):
    assert isinstance(refusal(server, "select 1", token=token), flight.FlightUnauthenticatedError)


def test_the_read_token_cannot_write(server):
    assert server.write("m v=1", headers={"Authorization": f"Token {READ_TOKEN}"}).status == 401


def test_another_database_is_refused(server):
    assert 'The only one is "vdiscope"' in str(refusal(server, "select 1", database="telegraf"))
    assert value(server, "select 1", database=None) == 1


@pytest.mark.parametrize(
    "sql",
    [
        "COPY (SELECT 1) TO '{data}/tables/new.csv'",
        "WITH c AS (COPY (SELECT 1) TO '{data}/tables/new.csv') FROM c",
        "SELECT (WITH c AS (COPY (SELECT 1) TO '{data}/tables/new.csv') SELECT 1)",
        "DESCRIBE WITH c AS (COPY (SELECT 1) TO '{data}/tables/new.csv') FROM c",
        "WITH d AS (DELETE FROM samples RETURNING *) FROM d",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{data}/tables/new.csv'",
        "SELECT 1; COPY (SELECT 1) TO '{data}/tables/new.csv'",
        "EXPORT DATABASE '{data}/tables/new'",
        "ATTACH '{data}/tables/new.duckdb'",
        "SET TimeZone = 'Asia/Tokyo'",
        "SET VARIABLE x = 1",
        "RESET lock_configuration",
        "USE stored",
        "BEGIN",
        "INSTALL '{data}/none.duckdb_extension'",
        "LOAD json",
        "PRAGMA enable_profiling",
        "CALL enable_logging()",
        "CHECKPOINT",
        "DROP VIEW samples",
        "CREATE TEMP VIEW samples AS SELECT 1",
        "PREPARE p AS SELECT 1",
        "FROM enable_logging()",
        'FROM system.main."ENABLE_LOGGING"()',
        "FROM checkpoint()",
        "FROM duckdb_secrets()",
        "FROM duckdb_temporary_files()",
        "FROM query('FROM enable_logging()')",
        "FROM query_table('{data}/secret.csv')",
        "FROM json_execute_serialized_sql(json_serialize_sql('FROM checkpoint()'))",
        "SELECT json_serialize_plan('FROM enable_logging()')",
        "SELECT (0.5).setseed()",
        "SELECT write_log('x')",
        "FROM glob('{data}/*')",
        "FROM read_text('{data}/tokens.toml')",
        "FROM read_blob('{data}/tables/../tokens.toml')",
        "FROM range(1), LATERAL (FROM read_csv('{data}/secret.csv'))",
        "FROM hosts_between((SELECT content FROM read_text('{data}/tokens.toml')), now())",
        "FROM '{data}/secret.csv'",
        "FROM '{data}/tables/../secret.csv'",
        "FROM '{data}/tables/*/../../secret.csv'",
        "SUMMARIZE '{data}/secret.csv'",
    ],
)
def test_a_statement_that_does_more_than_read_the_views_is_forbidden(server, sql):
    error = refusal(server, sql.format(data=server.data.as_posix()))
    assert isinstance(error, flight.FlightUnauthorizedError), error
    assert SECRET not in str(error)
    assert not list((server.data / "tables").glob("new*"))
    assert value(server, "SELECT count(*) FROM samples") == 1


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{data}/tokens.toml')",
        "FROM glob('{data}/*')",
        "COPY (SELECT 1) TO '{data}/new.csv'",
        "SET enable_external_access = true",
    ],
)
def test_duckdb_itself_is_locked_behind_the_check(server, sql):
    with pytest.raises(Exception, match=r"disabled by configuration|has been locked"):
        locked_database(DataFolder.at(server.data), Query()).execute(sql.format(data=server.data.as_posix()))


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT 1; SELECT 2", "This request has 2"),
        ("-- nothing", "This request has 0"),
        ("SELECT 1\0; SELECT 2", "NUL"),
        ("SELEC 1", "syntax error"),
        ("FROM sql", "sql does not exist"),
        ("FROM limits", "limits does not exist"),
        ("SELECT error(repeat('é', 100000))", "éé"),
        ("SELECT " + "1 + " * 5000 + "1", "(?i)deep|depth"),
        ("SELECT '" + "x" * 2**21 + "'", "longer than the limit"),
        ("FROM range(100001)", r"100,000 rows \(max_rows"),
        ("FROM range(1000000000000)", r"100,000 rows \(max_rows"),
        ("SELECT repeat('x', 1000) FROM range(20000)", r"16 MB \(max_result_mb"),
        ("SELECT repeat('x', 4000000)", "One row"),
        ("SELECT count(DISTINCT md5(i::VARCHAR)) FROM range(1000000000) t(i)", "128 MB of memory"),
        ("SELECT max(repeat(i::VARCHAR, 100000)) FROM range(1000, 9999) t(i)", "128 MB of memory"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_bad_or_greedy_query_ends_in_a_clear_error(server, sql, cause):
    with pytest.raises(flight.FlightServerError, match=cause):
        raise refusal(server, sql)
    assert ask(server, "FROM range(100000)").num_rows == 100_000


def test_a_query_that_never_ends_is_stopped(data):
    data.mkdir()
    (data / "vdiscope.toml").write_text("[query]\nmax_seconds = 1\n")
    with Served(data, "--only", "query") as server:
        error = refusal(server, ENDLESS)
        assert isinstance(error, flight.FlightTimedOutError)
        assert "limit of 1 s" in str(error)
        assert not workers(server)


def test_a_runaway_holds_up_neither_viewers_nor_writes_and_stops_when_cancelled(server):
    since = {each: cpu_seconds(each) for each in workers(server)}
    viewer = psutil.Popen(viewer_command(server, ENDLESS), cwd=Path(__file__).parents[1] / "support")
    try:
        runaway = runaway_worker(server, since)
        assert value(server, "SELECT 7") == 7
        assert server.write("m,host=a v=1 1772445600000000000").status == 204
        assert runaway.is_running()
    finally:
        viewer.kill()
        viewer.wait()
    wait_for(lambda: not runaway.is_running())


def viewer_command(server, sql):
    script = "import sys, types, flight_client as f; f.ask(types.SimpleNamespace(query_url=sys.argv[1]), sys.argv[2])"
    return [sys.executable, "-c", script, server.query_url, sql]


def test_a_worker_that_dies_fails_only_its_query(server):
    since = {each: cpu_seconds(each) for each in workers(server)}
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(refusal, server, ENDLESS)
        runaway_worker(server, since).kill()
        assert "ended without an answer" in str(asked.result())
    assert value(server, "SELECT 7") == 7


def test_a_client_that_stops_reading_cannot_hold_up_a_stop(data):
    with Served(data, "--only", "query") as server, connected(server) as client:
        info = client.get_flight_info(
            statement("SELECT repeat('x', 1000) FROM range(100000)"), call_options()
        )
        stream = client.do_get(info.endpoints[0].ticket, call_options(timeout=3600))
        assert stream.read_chunk().data.num_rows
        server.stop()


def test_the_manual_gives_the_default_limits():
    page = (Path(__file__).parents[2] / "docs" / "querying.md").read_text()
    shown = tomllib.loads(re.search(r"    \[query\]\n(    .+\n)+", page)[0])
    assert shown["query"] == Query().model_dump()


def test_unread_results_are_bounded():
    large = Result(None, [bytes(2**20)], 1)
    results = held.HeldResults(2 * 2**20)
    first, second, third = (results.put(large) for _ in range(3))
    assert results.open(first) is None
    streams = [results.open(second), results.open(third)]
    assert all(streams)
    with pytest.raises(Refusal, match="still being read"):
        results.put(large)
    small = [results.put(Result(None, [], 0)) for _ in range(held.MOST_RESULTS)]
    assert results.open(small[0]) is None
    results.drop_expired(time.monotonic() + held.SECONDS_TO_READ + 1)
    assert results.open(small[-1]) is None
    with pytest.raises(TimeoutError):
        next(streams[0][1])
    assert results.open(results.put(large))
