"""`vdiscope sql`, its prompt, and `vdiscope export duckdb`."""

import json
import os
import subprocess
from datetime import timedelta

import duckdb
import polars as pl
import pytest

from harness import VDISCOPE, at, fill, nanos, program, rows, run, run_json, store_live
from vdiscope.cli.prompt import is_whole
from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site
from vdiscope.engine.tables import Tables
from vdiscope.periods import ALL_TIME
from vdiscope.query.views import connect_for, connect_to, macros
from vdiscope.store import derived
from vdiscope.store.table import Table


def cpu_line(minute, percent):
    series = "win_cpu,host=rds01,objectname=Processor,instance=_Total"
    return f"{series} Percent_Processor_Time={percent} {nanos(at(minute))}"


@pytest.fixture
def filled(tmp_path):
    return fill(tmp_path / "o'neil [1]", f"{cpu_line(0, 10)}\n{cpu_line(1, 30)}")


def test_a_query_gets_what_it_names_and_all_that_this_needs(filled):
    folder = DataFolder.at(filled)
    whole = connect_to(folder)
    queries = [f'FROM "{name.upper()}"' for (name,) in whole.execute("SHOW TABLES").fetchall()]
    queries += [f"FROM {name}('2026-03-02', '2026-03-03')" for name in macros() if name.endswith("_between")]
    queries += [
        "FROM stored.contacts",
        "SHOW TABLES",
        "SELECT comment FROM duckdb_views() WHERE NOT internal",
    ]
    for query in queries:
        expected = sorted(map(repr, whole.execute(query).fetchall()))
        assert sorted(map(repr, connect_for(folder, query).execute(query).fetchall())) == expected, query


def test_a_misspelt_view_gets_a_suggestion(filled):
    assert (
        'Did you mean "host_minutes"' in run("sql", "--data", filled, "FROM host_minute", check=False).stderr
    )


def test_statements_from_standard_input(filled):
    script = "CREATE TABLE t AS FROM host_minutes;\nSELECT avg(cpu_pct) AS cpu FROM t;"
    assert run_json("sql", "--data", filled, input=script) == [{"cpu": 20}]


def test_parquet_output(filled, tmp_path):
    out = tmp_path / "it's.parquet"
    run("sql", "--data", filled, "--out", out, "SELECT time, cpu_pct FROM host_minutes ORDER BY 1;")
    assert pl.read_parquet(out).rows() == [(at(0), 10), (at(1), 30)]
    assert run("sql", "--data", filled, "--out", out, "SELECT error('no')", check=False).returncode == 1
    assert pl.read_parquet(out).height == 2
    assert (
        ".parquet"
        in run("sql", "--data", filled, "--out", tmp_path / "a.csv", "SELECT 1", check=False).stderr
    )


def test_a_long_history_keeps_every_row_and_gains_new_columns(data):
    folder = DataFolder.at(data).create()
    table = Table(folder, "health", {"time": "timestamp", "value": "double"})
    assert "metric" in Tables(folder, load_site(folder)).health.columns
    times = [at() + timedelta(hours=6 * step) for step in range(200)]
    derived.replace(table, ALL_TIME, pl.DataFrame({"time": times, "value": range(200)}))
    assert rows(data, "FROM health ORDER BY time") == [
        {"time": time, "metric": None, "source": None, "value": step} for step, time in enumerate(times)
    ]


@pytest.mark.parametrize(("name", "options"), [("views.duckdb", []), ("views.sql", ["-init"])])
def test_the_stock_command_line_sees_the_exported_views(filled, tmp_path, name, options):
    def stock(sql):
        command = [program("duckdb"), "-json", *options, tmp_path / name, "-c", sql]
        return json.loads(subprocess.run(command, capture_output=True, check=True, cwd=tmp_path).stdout)

    run("export", "duckdb", tmp_path / name, "--data", filled)
    assert stock("SELECT cpu_pct FROM hosts_between('2026-03-01', '2026-03-04')") == [{"cpu_pct": 20}]
    store_live(filled, cpu_line(2, 50))
    assert stock("SELECT count(*) AS n FROM samples") == [{"n": 2}]
    run("export", "duckdb", tmp_path / name, "--data", filled)
    assert stock("SELECT count(*) AS n FROM samples") == [{"n": 3}]


def test_export_keeps_the_users_tables_and_names_a_file_in_use(filled, tmp_path):
    file = tmp_path / "mine.duckdb"
    with duckdb.connect(file) as mine:
        mine.execute("CREATE TABLE notes AS SELECT 7")
        assert "Close it" in run("export", "duckdb", file, "--data", filled, check=False).stderr
    run("export", "duckdb", file, "--data", filled)
    with duckdb.connect(file) as mine:
        assert mine.execute("FROM notes").fetchall() == [(7,)]


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("", False),
        ("SELECT 1", False),
        ("SELECT 'é';", True),
        ("SELECT 1; -- one", True),
        ("SELECT 1 -- one;", False),
        ("SELECT 'a;", False),
    ],
)
def test_a_statement_ends_at_its_semicolon(text, whole):
    assert is_whole(text) == whole


@pytest.mark.skipif(os.name == "nt", reason="pexpect needs a Unix terminal")
def test_the_prompt_completes_remembers_and_follows_commits(filled, tmp_path):
    import pexpect

    def opened():
        env = os.environ | {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "TERM": "xterm"}
        env["PROMPT_TOOLKIT_NO_CPR"] = "1"
        arguments = ["sql", "--data", str(filled), "--format", "csv"]
        terminal = pexpect.spawn(VDISCOPE, arguments, env=env, encoding="utf-8", timeout=60)
        terminal.expect("vdiscope>")
        return terminal

    def answer(terminal, keys, expected):
        terminal.send(keys)
        terminal.expect(expected)
        terminal.expect("vdiscope>")

    with opened() as terminal:
        answer(terminal, "SELEC 1;\r", "syntax error")
        terminal.send("SELECT 1000 + max(cpu_pct) FROM host_minu\t")
        terminal.expect("tes")
        answer(terminal, ";\r", r"1030\.0")
        terminal.send("WITH RECURSIVE t(i) AS (SELECT 1 UNION ALL FROM t) SELECT sum(i) FROM t;\r")
        terminal.expect(pexpect.TIMEOUT, timeout=1)
        answer(terminal, "\x03", "Stopped")
        answer(terminal, "SELECT 1000 + count(*)\rFROM samples;\r", "1002")
        store_live(filled, cpu_line(2, 50))
        answer(terminal, "SELECT 1000 + count(*) FROM samples;\r", "1003")
    with opened() as terminal:
        answer(terminal, "\x1b[A\r", "1003")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 0
