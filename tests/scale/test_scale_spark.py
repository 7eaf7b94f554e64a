"""Spark reads the Delta tables as they are, with the manual's example. `make test-scale` installs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from faults import cpu
from harness import at, derive, rows, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.store.table import stored_tables

SPARK = Path(sys.prefix) / "spark" / "bin"
EXAMPLE = Path(__file__).parents[2] / "deploy" / "spark" / "count_rows.py"
DELTA = "io.delta:delta-spark_4.2_2.13:4.4.1"
S3A = "org.apache.hadoop:hadoop-aws:3.5.0"

pytestmark = pytest.mark.skipif(not os.environ.get("VDISCOPE_SPARK_TESTS"), reason="run by make test-scale")


def spark_says(tables, names, scratch, packages=(DELTA,), settings=()):
    command = [SPARK / "spark-submit", "--master", "local[2]", "--packages", ",".join(packages)]
    for setting in (
        "spark.ui.enabled=false",
        "spark.sql.shuffle.partitions=2",
        "spark.databricks.delta.snapshotPartitions=1",
        *settings,
    ):
        command += ["--conf", setting]
    environment = {"SPARK_LOCAL_IP": "127.0.0.1", "PATH": f"{SPARK}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        [*command, EXAMPLE, tables, *names],
        cwd=scratch,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return {words[0]: words[1:] for words in map(str.split, done.stdout.splitlines()) if words}


def test_before_compaction_a_value_sent_twice_has_two_rows_and_the_example_keeps_the_later(data, tmp_path):
    store_live(data, f"{cpu(at(), 10)}\n{cpu(at(1), 20)}")
    store_live(data, cpu(at(1), 25))
    said = spark_says(data / "tables", ["samples"], tmp_path)
    assert (said["samples"], said["distinct"]) == (["3"], ["2", "35.0"])


def test_after_compaction_spark_counts_what_duckdb_counts(on_s3, seaweed, estate, tmp_path):
    folder = DataFolder.at(on_s3("data"))
    store_live(folder.root, estate.lines())
    # Enough commits for a checkpoint, and each value twice.
    for minute in [*range(12)] * 2:
        store_live(folder.root, cpu(at(minute), minute))
    derive(folder.root)
    Jobs(folder).compact(settle=True)
    names = [table.name for table in stored_tables(folder)]
    settings = [
        f"spark.hadoop.fs.s3a.endpoint={seaweed.endpoint}",
        "spark.hadoop.fs.s3a.path.style.access=true",
    ]
    settings += [
        "spark.hadoop.fs.s3a.endpoint.region=us-east-1",
        "spark.hadoop.fs.s3a.aws.credentials.provider=software.amazon.awssdk.auth.credentials.EnvironmentVariableCredentialsProvider",
    ]
    said = spark_says(
        folder.store_url.replace("s3:", "s3a:") + "/tables", names, tmp_path, [DELTA, S3A], settings
    )

    assert {"samples", "host_minutes", "findings"} <= set(names)
    for name in names:
        assert [{"n": int(*said[name])}] == rows(folder.root, f"SELECT count(*) AS n FROM stored.{name}"), (
            name
        )
    (total,) = rows(folder.root, "SELECT count(*) AS n, sum(value) AS sum FROM samples")
    assert (int(said["distinct"][0]), float(said["distinct"][1])) == (
        total["n"],
        pytest.approx(total["sum"], rel=1e-9),
    )
