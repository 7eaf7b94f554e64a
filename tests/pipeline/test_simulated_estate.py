"""The views and the cookbook against the simulated estate's known truth."""

from collections import Counter, defaultdict

import polars as pl
import pytest
from bench.accuracy import raised_by_vdiscope, score_faults, score_incidents
from polars.testing import assert_frame_equal

import vdiscope
from harness import rows, run
from reference import PAGE, reference
from vdiscope.query.views import SQL_FOLDER

# vSphere rounds to whole MHz, IOPS, KB/s and milliseconds.
TOLERANCES = {
    "users": 0,
    "cpu_pct": 0.05,
    "cpu_mhz": 5,
    "cpu_ready_pct": 0.02,
    "mem_used_gb": 0.01,
    "iops": 2,
    "disk_latency_ms": 0.6,
    "net_kbps": 1,
    "aspnet_queue": 0,
}
KEYS = {
    "host_minutes": "time, host",
    "host_hours": "time, host",
    "instance_minutes": "time, host, metric, instance",
    "user_minutes": "time, host, session_id, user_name, logon_time",
    "findings": "rule, host, pool, instance, started_at",
    "incidents": "incident_id",
    "baselines": "baseline, metric",
}


def test_host_minutes_equal_the_truth(estate, estate_data):
    truth = estate.truth().filter("complete")
    measured = vdiscope.connect(estate_data).sql("FROM host_minutes").pl()
    measured = truth.select("time", "host").join(
        measured, on=["time", "host"], how="left", maintain_order="left"
    )
    assert_frame_equal(measured.select("parent_host"), truth.select("parent_host"))
    for column, tolerance in TOLERANCES.items():
        known = truth[column].is_not_null()
        error = (measured[column] - truth[column]).filter(known).abs()
        assert error.len() > 10_000, column
        assert error.null_count() <= error.len() / 1000, column
        assert error.max() <= tolerance, column


def test_every_injected_incident_is_found_and_nothing_else(estate, estate_data):
    findings, incidents = (raised_by_vdiscope(estate_data, view) for view in ("findings", "incidents"))
    counts, misses = Counter(), []
    score_faults(estate, findings, incidents, counts, lambda *texts: misses.append("".join(texts)))
    score_incidents(estate, incidents, defaultdict(list), counts, misses.append)
    assert misses == []
    assert (counts["all", "cause", True], counts["all", "culprit", True]) == (8, 2)


@pytest.mark.parametrize("view", KEYS)
def test_each_view_has_one_row_for_its_key(estate_data, view):
    (counts,) = rows(estate_data, f"SELECT count(*) AS n, count(DISTINCT ({KEYS[view]})) AS keys FROM {view}")
    assert counts["n"] == counts["keys"] > 0


@pytest.mark.parametrize("recipe", sorted(SQL_FOLDER.glob("cookbook/*.sql")), ids=lambda path: path.stem)
def test_each_recipe_answers(estate_data, recipe):
    answer = vdiscope.connect(estate_data).sql(recipe.read_text(encoding="utf-8")).pl()
    assert answer.height
    assert not any(answer.select(pl.all().is_null().all()).row(0))


def test_a_recipe_runs_from_standard_input_and_gives_the_simulated_launch_times(estate_data):
    recipe = (SQL_FOLDER / "cookbook" / "cold_against_warm.sql").read_text(encoding="utf-8")
    answer = pl.read_csv(run("sql", "--data", estate_data, "--format", "csv", input=recipe).stdout.encode())
    assert answer["cold_ms"].to_list() == pytest.approx([9600] * 3, rel=0.02)
    assert answer["warm_ms"].to_list() == pytest.approx([4800] * 3, rel=0.02)


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == reference(), "run: python tests/support/reference.py"
