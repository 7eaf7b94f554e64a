"""What a report makes of a capture: every counter, the worst ones, and the time that it covers."""

import random
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import at, derive, fill, rows, store_live
from report_support import counter, machine
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.importing import import_file
from vdiscope.periods import DAY, EPOCH, HOUR, MINUTE, Period
from vdiscope.reports.extent import Stretch, main_period
from vdiscope.reports.kinds import build_report
from vdiscope.store.imports import ImportOptions

DISKSPD = Path(__file__).parents[1] / "cases" / "tool-files" / "diskspd-xml" / "input.xml"


def section(report, title):
    return next(each for each in report.sections if each.title == title)


def imported(data, path):
    folder = DataFolder.at(data).create()
    import_file(folder, path, ImportOptions(None, None, None, None, None, None), lambda *_: None)
    derive(data)
    return build_report(folder, "analysis", end=datetime(2200, 1, 1, tzinfo=UTC))


def capture(tmp_path, columns, host="pc"):
    """A log with a row every 2 seconds."""
    header = ['"(PDH-CSV 4.0) (UTC)(0)"', *(f'"\\\\{host}\\{path}"' for path in columns)]
    lines = [
        ",".join([f'"{at(seconds=2 * index):%m/%d/%Y %H:%M:%S}.000"', *(f'"{value}"' for value in values)])
        for index, values in enumerate(zip(*columns.values(), strict=True))
    ]
    (tmp_path / "log.csv").write_text("\n".join([",".join(header), *lines, ""]))
    return imported(tmp_path / "data", tmp_path / "log.csv")


def test_counter_stats_agree_with_arithmetic(data):
    chance, expected, lines = random.Random(1), {}, []
    for name in map(str, range(20)):
        seconds = np.cumsum([chance.choice([1, 5, 60]) for _ in range(chance.randint(3, 40))])
        values = np.array([chance.randint(-5, 1000) for _ in seconds])
        lines += [
            counter("pc", at(seconds=int(second)), "Ledger", "Invoices", value, name)
            for second, value in zip(seconds, values, strict=True)
        ]
        gaps = np.diff(seconds)
        expected[name] = {
            "samples": len(values),
            "min": values.min(),
            "mean": np.average(values, weights=[gaps[0], *gaps]),
            "p95": np.percentile(values, 95),
            "max": values.max(),
            "trend_per_hour": np.polyfit(seconds, values, 1)[0] * 3600,
        }
    lines += [counter("pc", at(), "Ledger", "Once", 7), counter("pc", at(1), "Ledger", "Once", 1e308)]
    store_live(data, "\n".join(lines))
    found = rows(data, "FROM counter_stats('2026-03-02', '2026-03-03')")
    assert {(row["host"], row["object"]) for row in found} == {("pc", "Ledger")}
    stats = {row["instance"]: {name: row[name] for name in expected["0"]} for row in found}
    assert stats.pop("_Total") == dict.fromkeys(expected["0"], 7) | {"samples": 1, "trend_per_hour": None}
    assert stats == {name: pytest.approx(each) for name, each in expected.items()}


def test_a_short_capture_is_drawn_sample_by_sample_and_asked_only_for_what_it_can_give(tmp_path):
    cpu = [10] * 20 + [100] + [10] * 9
    report = capture(
        tmp_path,
        {
            "Processor(_Total)\\% Processor Time": cpu,
            "Memory\\Available MBytes": [4096] * 30,
            "Process(chrome#1)\\Handle Count": [20000] * 30,
            "Process(_Total)\\Handle Count": [90000] * 30,
            "Ledger\\Invoices": range(30),
        },
    )
    worst = section(report, "Worst counters")
    assert [
        (row["title"], row["worst"], row["when"][-8:], row["standing"]) for row in worst.tables[0].rows
    ] == [
        ("CPU", "100%", "10:00:40", "at times"),
        ("Handles (chrome#1)", "20,000 handles", "10:00:00", "on average"),
        ("Memory available", "4 GB", "10:00:00", "never"),
    ]
    assert [value for _, value in worst.plots[0].series[0].points] == cpu
    assert len(section(report, "Every counter").counters.counters) == 5
    gaps = section(report, "Not evaluated")
    assert len(gaps.text) < 220
    needs = " ".join(row["needs"] for row in gaps.tables[0].rows)
    assert "Avg. Disk sec/Transfer" in needs
    assert "vSphere" not in needs and "esxtop" not in needs


def test_the_busiest_process_is_named_with_its_share_of_the_machine_and_its_peak(tmp_path):
    """Two minutes on two CPUs. The two chromes take 20% of a CPU each, and the scan 120% in the second minute."""
    columns = {f"Processor({cpu})\\% Processor Time": [50] * 60 for cpu in (0, 1, "_Total")}
    loads = {"chrome": [20] * 60, "chrome#1": [20] * 60, "scan": [" "] * 30 + [120] * 30, "Idle": [100] * 60}
    columns |= {f"Process({name})\\% Processor Time": load for name, load in loads.items()}
    report = capture(tmp_path, columns)
    [table] = section(report, "Busiest processes").tables
    assert [(row["process"], row["cpu_pct"], row["cpu_pct_peak"], row["peak_at"]) for row in table.rows] == [
        ("scan", pytest.approx(30), pytest.approx(60), at(1)),
        ("chrome", pytest.approx(20), pytest.approx(20), at(0)),
    ]
    assert "The busiest process is scan, at 30" in report.verdict.detail
    [listing] = section(report, "The estate").fleet.machines["pc"].windows[0].listings
    assert [(row[0], float(row[1])) for row in listing.rows] == [("scan", 30), ("chrome", 20)]


def test_samples_that_share_a_time_all_count_and_keep_their_order(tmp_path):
    """A spreadsheet drops the seconds."""
    values = [90, 10, 20, 30, 40, 50]
    lines = [f"3/22/2026 10:0{index // 3},{value}" for index, value in enumerate(values)]
    (tmp_path / "log.csv").write_text(
        "\n".join(["(PDH-CSV 4.0) (UTC)(0),\\\\pc\\Ledger\\Invoices", *lines, ""])
    )
    listed = section(imported(tmp_path / "data", tmp_path / "log.csv"), "Every counter").counters
    assert (listed.counters[0].mean, listed.traces["high"].to_list()) == (40, values)


def test_a_snapshot_of_esxtop_shows_its_ballooning(tmp_path):
    columns = {"Machine MBytes": 8192, "Free MBytes": 512, "Memctl Current MBytes": 5120}
    columns = {f"Memory\\{name}": [value] * 3 for name, value in columns.items()}
    report = capture(tmp_path, columns | {"Physical Cpu(_Total)\\% Util Time": [5] * 3}, "esx1")
    first = section(report, "Worst counters").tables[0].rows[0]
    assert (first["title"], first["worst"], first["standing"]) == ("Memory ballooned", "5 GB", "on average")
    assert "\\" not in " ".join(
        row["needs"]
        for row in section(report, "Not evaluated").tables[0].rows
        if row["check"] != "Cost per user"
    )


def test_a_file_whose_counters_give_no_figure_is_listed_beside_one_of_another_time(tmp_path):
    fill(tmp_path / "data", machine("rds01", [20] * 15, at(-600)))
    report = capture(tmp_path, {"Ledger\\Invoices": range(5)})
    assert "Invoices" in [each.counter for each in section(report, "Every counter").counters.counters]


def test_a_benchmark_s_result_is_the_verdict(data):
    verdict = imported(data, DISKSPD).verdict
    assert (verdict.level, verdict.headline) == ("answer", "640 IOPS at 12.5 ms")


def test_stray_rows_stretch_no_report(data):
    scattered = [
        counter("rds01", at(-300) + day * DAY, "Processor", "Percent_Processor_Time", 5)
        for day in (-4990, -2500, -400, -3, -1, 0, 2, 9)
    ]
    unset = machine("lost", [20] * 90, EPOCH + HOUR)
    fill(data, "\n".join([machine("rds01", [20] * 20 + [100] * 20), unset, *scattered]))
    for kind in ("analysis", "health"):
        report = build_report(DataFolder.at(data), kind, end=at() + 20 * DAY)
        assert report.subtitle.endswith("10:40 (UTC)")
        assert len(section(report, "The estate").fleet.heat.steps) == 40
    assert "Mon 2 Mar 2026, 10:00 to 10:40" in build_report(DataFolder.at(data), "analysis").subtitle


@given(st.integers(2, 3000), st.integers(0, 5000), st.integers(0, 1439), st.sampled_from([1970, 1980, 2036]))
def test_the_period_is_that_of_the_real_data_whatever_lies_beside_it(minutes, days, offset, year):
    real = Period(at(), at(minutes))
    singles = [at(offset) + (day - days // 2) * DAY for day in range(0, days, 1 + days // 200)]
    strays = [Period(time, time + MINUTE) for time in singles]
    strays = [each for each in strays if not each.overlaps(real.widened(4 * HOUR, 4 * HOUR))]
    wrong = datetime(year, 1, 1, tzinfo=UTC)
    # Before 2000 a clock is wrong however much it sends.
    stretches = [Stretch(real, minutes), Stretch(Period(wrong, wrong + HOUR), 10**6 if year < 2000 else 1)]
    stretches += [Stretch(each, 1) for each in strays if not each.overlaps(Period(wrong - DAY, wrong + DAY))]
    assert main_period(sorted(stretches, key=lambda each: each.period), []) == real


def test_a_file_of_one_minute_and_data_that_is_all_sparse_are_no_strays():
    long, brief = Period(at(), at(60)), Period(at(9000), at(9001))
    assert main_period([Stretch(long, 60), Stretch(brief, 1)], [brief]) == Period(long.start, brief.end)
    daily = [Stretch(Period(at(1440 * day), at(1440 * day + 1)), 1) for day in range(30)]
    assert main_period(daily, []) == Period(at(), at(1440 * 29 + 1))


def test_a_reading_that_cannot_be_true_is_listed_and_in_no_statistic(tmp_path):
    report = capture(tmp_path, {"Processor(_Total)\\% Processor Time": [10] * 9 + [4000]}, "PC.example.com")
    [row] = section(report, "Rejected readings").tables[0].rows
    assert (row["host"], row["counter"], row["value"]) == ("pc", "Processor\\% Processor Time", "4000")
    listed = section(report, "Every counter").counters
    assert [(each.host, each.samples, each.max) for each in listed.counters] == [("pc", 9, 10)]
    assert listed.traces["high"].to_list() == [10] * 9


def test_times_are_on_the_site_s_clock(data):
    fill(data, machine("rds01", [100] * 20))
    (data / "vdiscope.toml").write_text('timezone = "Asia/Tokyo"\n')
    assert (
        build_report(DataFolder.at(data), "analysis").subtitle
        == "Mon 2 Mar 2026, 19:00 to 19:20 (Asia/Tokyo)"
    )
