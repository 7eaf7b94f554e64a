"""The plateau of a load test that has no session counter. The loads are simulated."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import vdiscope
from harness import at, derive
from made_up import drift
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.periods import MINUTE
from vdiscope.store.imports import ImportOptions
from vdiscope.studies.plateau import plateau

RAMP = Path(__file__).parents[1] / "cases" / "studies" / "stated-users-ramp.csv"


def found(cpu, net=None):
    """The kind, and the first minute and the end."""
    columns = {"host": "esx1", "time": [at(n) for n in range(len(cpu))], "users": 170.0, "cpu_pct": cpu}
    minutes = pl.DataFrame(columns | {"net_kbps": net, "mem_used_gb": None})
    result = plateau(minutes, {170})
    return result.kind, (result.period.start - at()) / MINUTE, (result.period.end - at()) / MINUTE


def test_runs_with_stated_users_compare_on_their_plateaus(data, tmp_path):
    """The log has 170 users from 10:48 to 11:18, at 95% CPU, and 5 IOPS and 109 KB/s each."""
    later = tmp_path / "later.csv"
    later.write_text(RAMP.read_text().replace("07/01/2014", "07/02/2014"))
    for run, path in (("first", RAMP), ("second", later)):
        import_file(DataFolder.at(data).create(), path, ImportOptions(users=170, run=run))
    derive(data)
    result = vdiscope.compare(data, runs=["first", "second"])
    for row in result.table:
        assert (row["iops_per_user"], row["net_kbps_per_user"]) == pytest.approx((5, 109), rel=0.002)
        assert row["cpu_pct"] == pytest.approx(95, abs=0.5)
    # Noise may cost a minute at either end, but no minute of the ramp or the logoff counts.
    assert re.match(r"first: esx1 ran at full load from 2014-07-01 10:4[89] to 11:1[78] UTC", result.notes[0])


@pytest.mark.parametrize("seed", range(60))
def test_the_minutes_used_cost_what_the_plateau_does(seed):
    """Whatever the idle time around it, the noise, and the extra cost of logons and logoffs."""
    rng = np.random.default_rng(seed)
    idle, ramp, steady, logoff = rng.integers([0, 10, 20, 3], [120, 60, 90, 15])
    top = rng.uniform(40, 75)
    parts = [
        np.full(idle, 3),
        np.linspace(3, top * rng.choice([1, 1.25]), ramp),
        np.full(steady, top),
        np.linspace(top * rng.choice([0.9, 1.25]), 3, logoff),
        np.full(idle, 3),
    ]
    clean = np.concatenate(parts)
    kind, start, end = found(clean * drift(rng, len(clean), rng.uniform(0.005, 0.04), 0.3))
    assert kind == "plateau"
    assert clean[int(start) : int(end)].mean() == pytest.approx(top, rel=0.02)
    assert end - start >= steady / 2


def test_a_saturated_cpu_is_no_plateau_while_users_still_log_on():
    share = np.concatenate([np.linspace(0, 1, 60), np.ones(30)])
    _, start, end = found(np.minimum(160 * share, 100), 1000 * share)
    assert 56 <= start <= 60
    assert end == 90


def test_a_ramp_that_never_levels_off_counts_at_its_top_and_a_steady_log_whole():
    kind, start, end = found(np.linspace(0, 90, 100))
    assert (kind, end) == ("top", 100)
    assert start >= 93
    assert found(np.full(30, 50.0)) == ("all", 0, 30)
    assert found(np.array([10.0, 50, 90])) == ("all", 0, 3)
