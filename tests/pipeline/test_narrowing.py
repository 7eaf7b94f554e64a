"""The query server rewrites queries to read less. Its answers must be those of the views and macros themselves."""

import random

import duckdb
import pytest

import vdiscope
from harness import at, fill, nanos
from vdiscope.config.folder import DataFolder
from vdiscope.config.query import Query
from vdiscope.periods import HOUR, MINUTE
from vdiscope.query.latest import Latest
from vdiscope.query.narrowing.rewriting import with_short_lists
from vdiscope.server.flight.database import Database

HOSTS = ["rds01", "rds02", "o'neil", "müller"]
DAY_1, DAY_2 = "'2026-03-02 10:20'", "'2026-03-03 11:40'"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    lines = (
        line
        for minute in range(0, 4 * 1440, 10)
        for number, host in enumerate(HOSTS)
        for line in (
            f"win_cpu,host={host},objectname=Processor,instance=_Total "
            f"Percent_Processor_Time={(minute * 7 + number) % 97} {nanos(at(minute))}",
            f"win_sessions,host={host},objectname=Terminal\\ Services "
            f"Active_Sessions={3 + (minute + number) % 7} {nanos(at(minute))}",
        )
    )
    return fill(tmp_path_factory.mktemp("narrowing") / "data", "\n".join(lines))


@pytest.fixture(scope="module")
def database(data):
    made = Database(DataFolder.at(data), Query())
    made.update(Latest(DataFolder.at(data)).snapshot())
    return made


@pytest.fixture(scope="module")
def check(data, database):
    """Compares headings, types and rows, and gives the SQL that the server ran."""
    with vdiscope.connect(data) as plain:

        def compare(sql):
            ours, expected = database.relation(sql, {}), plain.sql(sql)
            assert (ours.columns, ours.types) == (expected.columns, expected.types), sql
            assert sorted(ours.fetchall(), key=repr) == sorted(expected.fetchall(), key=repr), sql
            return ours.sql_query()

        yield compare


@pytest.mark.parametrize("macro", ["figures_between", "host_rows_between"])
@pytest.mark.parametrize("seed", range(20))
def test_a_macro_gives_the_same_rows_over_any_period(check, macro, seed):
    pick = random.Random(seed).choice
    start = at(pick([-3000, 0, 20, 840, 1500]), pick([0, 0, 0.5, 30]))
    end = start + pick(
        [-HOUR, 0 * HOUR, 10 * MINUTE, 40 * MINUTE, HOUR, 48 * HOUR, 48 * HOUR + MINUTE, 99 * HOUR]
    )
    form = pick(
        ["TIMESTAMPTZ '{}'", "'{}'", "cast('{}' as timestamp)", "'{}'::TIMESTAMPTZ - INTERVAL 10 MINUTE"]
    )
    columns = "time, host, minutes, cpu_pct, cpu_pct_weight, users_peak, presence, cost_weight, last_minute"
    columns += ", seconds" * (macro == "figures_between")
    ran = check(
        f"SELECT {columns} FROM (FROM {macro}({form.format(start)}, {form.format(end)}) WHERE users > 3)"
    )
    assert f"{macro}(" not in ran


@pytest.mark.parametrize(
    ("where", "files"),
    [
        ("true", 5),
        (f"time BETWEEN {DAY_1} AND {DAY_2}", 2),
        (f"time > {DAY_2} AND users > 4", 4),
        (f"time = {DAY_2}", 1),
        ("time <= '2026-03-03'", 2),
        ("time >= TIMESTAMPTZ '2026-03-04 01:00:00+02:00'", 4),
        (f"time < greatest({DAY_1}::TIMESTAMPTZ, {DAY_2}::TIMESTAMPTZ - INTERVAL 1 DAY)", 1),
        ("time > now()", 0),
        (f"time < {DAY_1} OR users > 4", 5),
        (f"time NOT BETWEEN {DAY_1} AND {DAY_2}", 5),
        ("time < 'infinity'", 5),
        ("time < NULL", 5),
    ],
)
def test_a_view_opens_only_the_days_in_its_bounds(check, where, files):
    assert check(f"SELECT time, host, cpu_pct FROM host_minutes WHERE {where}").count(".parquet") == files


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM host_hours",
        "SELECT count(*), max(rtt_ms) FROM host_hours",
        'SELECT "h h".CPU_PCT FROM iox.HOST_HOURS AS "h h" WHERE host = \'müller\';',
        "SELECT a.users, b.users FROM host_hours a JOIN host_minutes b USING (time, host)",
        "SELECT host FROM host_hours WHERE users > (SELECT min(users) + 2 FROM host_minutes) -- the end",
        "WITH a AS (SELECT host FROM host_hours) FROM a UNION SELECT pool FROM fleet_hours",
    ],
)
def test_plain_queries_are_narrowed(check, database, sql):
    check(sql.replace("iox.", ""))
    assert "read_parquet" in database.relation(sql, {}).sql_query()


@pytest.mark.parametrize(
    "sql",
    [
        "FROM host_hours",
        "FROM (FROM host_hours WHERE users > 4)",
        "SELECT max(COLUMNS('^cpu')) FROM host_hours",
        "SELECT #3 FROM host_hours",
        "SELECT h::VARCHAR FROM host_hours h",
        "SELECT host_hours::VARCHAR FROM host_hours",
        "SELECT unnamed_subquery::VARCHAR FROM (FROM host_hours)",
        "SELECT b FROM host_hours h(a, b)",
        "SELECT b FROM (FROM host_hours) h(a, b)",
        "SELECT count(*) FROM (SELECT DISTINCT * FROM host_hours)",
        "SELECT count(*) FROM (FROM host_hours GROUP BY ALL)",
        "SELECT count(*) FROM (FROM host_hours UNION FROM host_hours)",
        "SELECT count(*) FROM host_hours NATURAL JOIN host_minutes",
        "SELECT count(*) FROM host_hours WHERE COLUMNS('^cpu_pc') IS NOT NULL",
        "SELECT (SELECT max(users) FROM host_hours)",
        "SELECT column_name FROM (DESCRIBE host_hours)",
        "WITH host_hours AS (SELECT 1 AS users) SELECT users FROM host_hours",
        "SELECT host, valid_to FROM machines",
        "SELECT\N{NO-BREAK SPACE}host FROM host_hours h",
        f"SELECT host FROM figures_between({DAY_1}, (SELECT max(time) FROM stored.host_hours))",
        "SELECT host FROM figures_between('-infinity', 'infinity')",
    ],
)
def test_a_query_that_could_tell_the_difference_is_left_alone(check, sql):
    assert "read_parquet" not in check(sql)


def test_a_mistake_is_reported_in_the_words_of_the_query(database):
    with pytest.raises(duckdb.BinderException, match=r'(?s)"cpu_pc" not found.*"cpu_pct"') as error:
        database.relation("SELECT cpu_pc FROM host_hours", {})
    assert "parquet" not in str(error.value)
    with pytest.raises(duckdb.BinderException, match="cpu_pct_weight"):
        database.relation("SELECT cpu_pct_weight FROM host_hours", {})


def test_a_long_list_of_machines_chooses_the_same_rows(check):
    names = ",".join(["'o''neil'", "''", "'a'',''b'", *(f"'rds{number:02}'" for number in range(2, 200))])
    assert "string_split" in check(
        f"SELECT host, host IN ({names}) AS chosen, parent_host IN ({names}) AS on_one FROM host_hours"
    )
    for quoted in (
        f'SELECT 1 AS "host IN ({names})"',
        f"SELECT $$host IN ({names})$$",
        f"-- host IN ({names})",
    ):
        assert with_short_lists(quoted) == quoted


@pytest.mark.parametrize("grain", ["minutes", "hours"])
def test_the_fleets_rows_add_up_as_the_machines_rows_do(data, grain):
    figures = "weighted_avg(cpu_pct, cpu_pct_weight), weighted_avg(users, users_weight), max(iops)"
    with vdiscope.connect(data) as connection:
        pools, machines = (
            connection.sql(
                f"SELECT {count}, {figures} FROM {view}_{grain} GROUP BY time ORDER BY time"
            ).fetchall()
            for count, view in (("sum(machines)", "fleet"), ("count(*)", "stored.host"))
        )
    assert len(machines) >= 96 and pools == [pytest.approx(row) for row in machines]
