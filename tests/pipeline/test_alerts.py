"""The committed alert queries, on a few simulated machines that end at the present."""

import polars as pl
import pytest

from grafana_harness import ALERTS
from harness import derive, fill, nanos, rows, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.errors import VdiscopeError
from vdiscope.periods import ALL_TIME, HOUR, MINUTE, floor, now
from vdiscope.reports.kinds import build_report
from vdiscope.store import derived


def lines(host, times, cpu=20, delay=20):
    return "".join(
        f"w,host={host},objectname=Processor,instance=_Total Percent_Processor_Time={cpu} {nanos(time)}\n"
        rf"w,host={host},objectname=User\ Input\ Delay\ per\ Session,instance=2 Max_Input_Delay={delay} {nanos(time)}"
        "\n"
        for time in times
    )


@pytest.fixture
def minutes():
    present = floor(now(), MINUTE)
    return lambda first, last: [present + each * MINUTE for each in range(first, last)]


def alert(data, title):
    return rows(data, ALERTS[title]["data"][0]["model"]["rawSql"])


def test_an_alert_keeps_its_labels_while_its_incident_grows(data, minutes):
    """Slow input is found after 5 minutes. The CPU behind it began earlier, and is found after 10."""
    steps = [
        lines("xa01", minutes(-24, -23), cpu=99) + lines("xa01", minutes(-23, -17), cpu=99, delay=3000),
        lines("xa01", minutes(-17, -12), cpu=99, delay=3000),
        lines("xa01", minutes(-12, 0), cpu=99, delay=3000) + lines("xa02", minutes(-12, 0), cpu=99),
    ]
    seen = [alert(fill(data, step), "Critical incident") for step in steps]
    assert [each.pop("findings") for [each] in seen] == [1, 2, 3]
    assert seen[0] == seen[1] == seen[2]
    assert rows(data, "SELECT rule FROM incidents") == [{"rule": "cpu_high"}]


def test_a_critical_alert_names_a_machine_that_is_critical(data, minutes):
    """It counts the findings that are critical now, and not the warning that has ended."""
    warnings = lines("xa01", minutes(-90, -60), cpu=85) + lines("xa02", minutes(-85, -15), cpu=85)
    fill(data, warnings + lines("xa01", minutes(-60, 0)) + lines("xa02", minutes(-15, 0), cpu=99))
    assert [(each["place"], each["findings"]) for each in alert(data, "Critical incident")] == [("xa02", 1)]


def test_a_critical_incident_that_has_eased_is_a_warning(data, minutes):
    fill(data, lines("xa01", minutes(-80, -60), cpu=99) + lines("xa01", minutes(-60, 0), cpu=85))
    assert [len(alert(data, title)) for title in ("Critical incident", "Saturation warning")] == [0, 1]


@pytest.mark.parametrize(
    ("metric", "age", "seconds", "stale", "headline"),
    [
        ("job_lag_seconds", MINUTE, 30, 0, "No incident"),
        ("job_lag_seconds", MINUTE, 3600, 1, "Findings are 1 h behind"),
        ("job_lag_seconds", HOUR, 30, 1, "No incident"),
        ("last_write_age_seconds", MINUTE, 3600, 1, "No incident"),
    ],
)
def test_fresh_figures_do_not_hide_failing_jobs_or_a_dead_feed(
    data, minutes, metric, age, seconds, stale, headline
):
    folder = DataFolder.at(fill(data, lines("xa01", minutes(-30, 30))))
    note = {"time": now() - age, "metric": metric, "value": float(seconds)}
    derived.replace(Jobs(folder).tables.health, ALL_TIME, pl.DataFrame([note]))
    assert alert(data, "vdiscope has no fresh data")[0]["stale"] == stale
    assert build_report(folder, "health").verdict.headline.startswith(headline)


def test_a_rule_that_fails_on_the_data_is_named(data, minutes):
    store_live(DataFolder.at(data).create().root, lines("xa01b", minutes(-5, 0)))
    (data / "rules.toml").write_text("[cpu_high]\nwhen = 'CAST(SUBSTR(host, 3) AS INT) < 50'\n")
    with pytest.raises(VdiscopeError, match=r"rules\.toml.*line 1.*fails on the data"):
        derive(data)
