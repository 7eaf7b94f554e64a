"""Every command gives on an object store what it gives on a local one, and the sandbox holds there too."""

import json
import shutil

import duckdb
import polars as pl
import pytest

from compare import close_to
from faults import cpu
from flight_client import refusal, value
from harness import Served, at, fill, nanos, rows, run, run_json, store_live, wait_for
from made_up import windows
from services import BUCKET
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.store import table
from vdiscope.store.opening import storage_of
from vdiscope.store.samples import Samples

PERIOD = ["--from", "2026-03-02", "--to", "2026-03-06"]
SECRET = "not-for-viewers"


def estate():
    """Simulated: three hosts for three days, at 2% of CPU a user."""
    for hour in range(72):
        users, time = 5 + hour % 24, at(60 * hour)
        for host in ("rds1", "rds2", "rds3"):
            yield windows(host, time, users=users, cpu=5 + 2 * users, iops=4 * users)
        yield f'vdi_session,host=rds1,session_id=2 user="anna",logon_time={nanos(at()) // 10**9}i {nanos(time)}\n'


def test_the_commands_that_read_answer_as_on_a_local_store(on_s3, data, tmp_path):
    shared = fill(on_s3("shared"), "".join(estate()))
    fill(data, "".join(estate()))
    shutil.rmtree(shared / "cache")
    for command in (
        ["sql", "SELECT count(*) AS n, sum(value) AS total FROM samples"],
        ["capacity", *PERIOD],
        ["compare", "--before", "2026-03-02/2026-03-04", "--after", "2026-03-04/2026-03-06"],
        ["knee", "--host", "rds1", "--load", "users", "--response", "cpu_pct", "--limit", "50", *PERIOD],
    ):
        expected = run_json(*command, "--data", data)
        assert expected and run_json(*command, "--data", shared) == [close_to(row) for row in expected]
    for command in (["user", "anna", *PERIOD], ["explain", "rds1", "cpu_pct"]):
        assert run(*command, "--data", shared).stdout == run(*command, "--data", data).stdout != ""
    run("report", "health", *PERIOD, "--out", tmp_path / "health.html", "--data", shared)
    assert "rds3" in (tmp_path / "health.html").read_text()
    assert "rds3" in run("doctor", "--data", shared, check=False).stdout
    run("export", "duckdb", tmp_path / "views.duckdb", "--data", shared)
    with duckdb.connect(tmp_path / "views.duckdb") as exported:
        storage_of(DataFolder.at(shared)).attach(exported)
        assert exported.sql("SELECT count(*) FROM host_minutes").fetchall() == [(3 * 72,)]


def test_an_import_shows_in_every_folder_and_can_be_undone_from_any(on_s3, tmp_path):
    one, other = on_s3("one"), on_s3("other")
    (tmp_path / "saved.lp").write_text(cpu(at(), 42))
    run("import", tmp_path / "saved.lp", "--data", one)
    assert rows(other, "SELECT cpu_pct, file LIKE '%saved.lp' AS named FROM host_minutes, imports") == [
        {"cpu_pct": 42, "named": True}
    ]
    run("import", "--undo", tmp_path / "saved.lp", "--data", other)
    assert run_json("sql", "FROM host_minutes", "--data", one) == []


def test_a_backup_is_a_whole_local_store(on_s3, tmp_path):
    shared, copy = fill(on_s3("shared"), cpu(at(), 42)), tmp_path / "copy"
    run("backup", copy, "--data", shared)
    assert (
        "holds tables, which would go unseen"
        in run("sql", "FROM samples", "--data", copy, check=False).stderr
    )
    (copy / "vdiscope.toml").write_text("")
    assert rows(copy, "SELECT value, cpu_pct FROM samples, host_minutes") == [{"value": 42, "cpu_pct": 42}]


def test_tables_that_are_copied_to_a_bucket_open_there(on_s3, seaweed, data, tmp_path):
    fill(data, cpu(at(), 42))
    for path in filter(lambda path: path.is_file(), (data / "tables").rglob("*")):
        seaweed.client.upload_file(path, BUCKET, f"{tmp_path.name}/{path.relative_to(data).as_posix()}")
    shared = fill(on_s3("shared"), cpu(at(1), 43))
    assert rows(shared, "SELECT cpu_pct FROM host_minutes ORDER BY time") == [
        {"cpu_pct": 42},
        {"cpu_pct": 43},
    ]


def test_a_reader_catches_up_after_the_log_was_cleaned_up_past_its_version(on_s3, monkeypatch):
    monkeypatch.setitem(table._PROPERTIES, "delta.logRetentionDuration", "interval 0 seconds")
    writer, lagging = on_s3("writer"), Samples(DataFolder.at(on_s3("lagging")))
    store_live(writer, cpu(at(), 0))
    assert len(lagging.files()) == 1
    for second in range(1, 45):
        store_live(writer, cpu(at(0, second), 0))
    assert "00000000000000000002.json" not in lagging.storage.names("tables/samples/_delta_log")
    store_live(lagging.folder.root, cpu(at(1), 0))
    wait_for(lambda: len(lagging.files()) == 46, seconds=10)
    assert rows(writer, "SELECT count(*) AS n FROM samples") == [{"n": 46}]


def test_a_file_that_is_gone_from_the_bucket_is_named_and_the_rest_is_served(on_s3):
    shared = fill(on_s3("shared"), cpu(at(), 42))
    fill(shared, cpu(at(5000), 43))
    samples = Samples(DataFolder.at(shared))
    samples.storage.delete([samples.key_of(samples.files()[0])])
    assert "it is gone" in run("rebuild", "--data", shared).stderr
    assert run_json("sql", "SELECT value FROM samples", "--data", shared) == [{"value": 43}]
    assert len(run_json("sql", "FROM host_minutes", "--data", shared)) == 2


def test_the_query_server_reads_the_tables_and_nothing_else(on_s3, seaweed, tmp_path):
    shared, root = fill(on_s3("shared"), cpu(at(), 42)), f"s3://{BUCKET}/{tmp_path.name}"
    outside = [
        f"{tmp_path.name}/secret.parquet",
        f"{tmp_path.name}/tables-old/secret.parquet",
        "secret.parquet",
    ]
    pl.DataFrame({"a": [SECRET]}).write_parquet(tmp_path / "secret.parquet")
    for key in outside:
        seaweed.client.upload_file(tmp_path / "secret.parquet", BUCKET, key)
    with Served(on_s3("reader"), "--only", "query") as server:
        assert value(server, "SELECT cpu_pct FROM host_minutes") == 42
        fill(shared, cpu(at(1), 43))
        Jobs(DataFolder.at(shared)).compact(settle=True)
        wait_for(lambda: value(server, "SELECT sum(value) FROM samples") == 85)
        for sql in (
            *(f"FROM 's3://{BUCKET}/{key}'" for key in outside),
            f"FROM '{root}/tables/../secret.parquet'",
            f"FROM read_text('{root}/state/ledger.json')",
            f"FROM glob('s3://{BUCKET}/**')",
            f"COPY (SELECT 1) TO '{root}/tables/new.parquet'",
        ):
            assert SECRET not in str(refusal(server, sql))


@pytest.mark.parametrize(
    ("store", "environment", "cause"),
    [
        ("s3://no-such-bucket/path", {}, "Cannot use the store s3://no-such-bucket/path"),
        (f"s3://{BUCKET}/path", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch"),
        ("https://example.com/bucket", {}, "s3://"),
    ],
)
def test_a_store_that_cannot_be_used_is_not_taken_for_an_empty_one(seaweed, data, store, environment, cause):
    data.mkdir()
    (data / "vdiscope.toml").write_text(f"store = {json.dumps(store)}\n")
    refused = run("sql", "FROM samples", "--data", data, env=environment, check=False)
    assert refused.returncode == 1 and cause in refused.stderr
