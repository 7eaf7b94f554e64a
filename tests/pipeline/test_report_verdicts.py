"""What the reports say, above all when data is missing."""

import re
import shutil
from zoneinfo import ZoneInfo

import pytest

from harness import at, derive, fill, nanos, run, run_json
from made_up import windows
from report_support import counter, machine, text_of
from vdiscope.config.folder import DataFolder
from vdiscope.periods import DAY, Period
from vdiscope.reports.clock import Clock
from vdiscope.reports.figures import cost_per_user
from vdiscope.reports.headroom import costs_table
from vdiscope.reports.incidents import card as incident_card
from vdiscope.reports.kinds import build_report
from vdiscope.reports.page import render_page
from vdiscope.reports.scope import open_scope
from vdiscope.studies.capacity_results import Capacity, ResourceFit

KINDS = ["health", "capacity", "analysis"]
PERFMON = '"(PDH-CSV 4.0) (UTC)(0)","\\\\RDS01\\Processor(_Total)\\% Processor Time"'
# Only the rules that the counters of `machine` feed are expected.
OTHER_RULES = [
    "cpu_ready",
    "cpu_costop",
    "cpu_limited",
    "cpu_queue",
    "input_delay",
    "session_rtt",
    "net_busy",
    "disk_latency",
]


def build(data, kind="health", **period):
    return build_report(DataFolder.at(data), kind, **period)


def section(report, title):
    return next(each for each in report.sections if each.title == title)


@pytest.fixture(scope="module")
def troubled(tmp_path_factory):
    """Two hours. CPU is at 100% from minute 20 to 40 on `ended`, from 30 on `old`, and from 90 on `new`."""
    caches = [
        f"vdi_pvs_cache,host={host} overflow_bytes={used}e9,free_bytes={100 - used}e9 {nanos(at(minute))}"
        for host, used in (("old", 75), ("new", 10))
        for minute in range(120)
    ]
    logons = [
        f'vdi_timing,host=new,kind=logon,name=logon ms={seconds}000,ok=true,user="u{seconds}" {nanos(at(seconds + 60))}'
        for seconds in range(10, 21)
    ]
    lines = [
        machine("ended", [20] * 20 + [100] * 20 + [20] * 80, users=4),
        machine("old", [20] * 30 + [100] * 90, users=10),
        machine("new", [20] * 90 + [100] * 30, users=20),
        machine("gone", [20] * 60, users=7),
    ]
    return fill(tmp_path_factory.mktemp("troubled"), "\n".join(lines + caches + logons))


def test_incidents_are_new_continuing_or_ended(troubled):
    report = build(troubled, start=at(35), end=at(120))
    titles = {each.title: [card.title for card in each.cards] for each in report.sections if each.cards}
    assert titles == {
        "New incidents": ["CPU saturated on new", "No data on gone"],
        "Continuing incidents": ["CPU saturated on old"],
        "Ended incidents": ["CPU saturated on ended"],
    }
    assert (report.verdict.level, report.verdict.headline) == (
        "critical",
        "3 critical incidents open, 1 ended",
    )
    assert dict(section(report, "Ended incidents").cards[0].facts) == {
        "When": "Mon 2 Mar, 10:20 to 10:40 (20 min)",
        "Affected": "4 users",
        "Worst": "100% (critical above 95%)",
    }
    assert {tile.label: tile.value for tile in report.tiles}["users at the peak"] == str(4 + 10 + 20 + 7)


def test_an_incident_that_is_worse_than_its_cause_says_what_is_critical(data):
    delays = [
        counter("rds", at(minute), "User Input Delay per Session", "Max_Input_Delay", 3000, instance="2")
        for minute in range(30)
    ]
    fill(data, "\n".join([machine("rds", [90] * 30), *delays]))
    [card] = section(build(data, "analysis"), "Incidents").cards
    facts = dict(card.facts)
    assert (card.level, facts["Worst"]) == ("critical", "90% (warning above 80%)")
    assert facts["Critical"] == "Sessions respond slowly on rds"


def test_the_fitted_lines_round_users_down_as_the_answer_does():
    fit = ResourceFit("office", "host", "cpu", "cpu_pct", "CPU in use", "%", 5, 0.427, 80, 175.6, [])
    assert costs_table(Capacity([], [fit])).rows[0]["users_per_host"] == 175


def test_health_lists_silent_machines_full_caches_and_slow_logons(troubled):
    report = build(troubled, end=at(120))
    silent, caches, logons = (
        section(report, title).tables[0].rows
        for title in ("Silent machines", "PVS write caches", "Slowest logons and launches")
    )
    assert [(row["host"], row["started_at"]) for row in silent] == [("gone", at(60))]
    assert [(row["host"], row["peak_pct"]) for row in caches] == [("old", pytest.approx(75))]
    assert [(row["user_name"], row["seconds"], row["usual_seconds"]) for row in logons] == [
        (f"u{seconds}", seconds, 15) for seconds in (20, 19, 18, 17, 16)
    ]


def test_a_past_period_shows_what_was_open_then(troubled):
    assert build(troubled, end=at(29)).verdict.headline == "1 critical incident open"


def test_a_period_that_cuts_an_incident_says_that_its_card_is_of_all_of_it(troubled):
    assert "described whole" in build(troubled, "analysis", start=at(35), end=at(60)).verdict.detail


def test_evidence_has_the_readings_the_levels_and_the_finding(troubled):
    cards = section(build(troubled, "analysis"), "Incidents").cards
    assert [card.title[-3:] for card in cards[:2]] == ["new", "old"]
    plot = cards[-1].plot
    assert [value for _, value in plot.series[0].points] == [20] * 20 + [100] * 20 + [20] * 30
    assert sorted(guide.value for guide in plot.guides) == [80, 95]
    assert [(span.start, span.end) for span in plot.spans] == [(at(20).timestamp(), at(40).timestamp())]


def test_a_card_names_the_process_and_its_owner_and_draws_its_load(data):
    lines = [machine("rds", [30] * 80)]
    for minute in range(80):
        stamp, cpu = nanos(at(minute)), 5 if minute < 10 else 100
        lines += [
            f'vdi_session,host=rds,session_id=2 user="anna",state="active",logon_time=1772440000i {stamp}',
            f"vdi_process,host=rds,session_id=2,process=excel cpu={cpu},private_bytes=1e8 {stamp}",
        ]
    report = build(fill(data, "\n".join(lines), "host,cpu_cores\nrds,8\n"), "analysis")
    [card] = section(report, "Incidents").cards
    assert {"anna", "excel"} <= set(re.findall(r"\w+", card.title + dict(card.facts).get("Culprit", "")))
    assert [value for _, value in card.plot.series[0].points] == pytest.approx([0.05] * 10 + [1] * 70)


def test_old_data_is_shown_but_never_as_the_present(troubled, tmp_path):
    done = run("report", "--data", troubled, "--timezone", "Europe/Berlin", cwd=tmp_path)
    assert done.stdout == "No data since Mon 2 Mar 2026, 13:00\n"
    assert "CPU saturated on old" in text_of((tmp_path / "vdiscope-health.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    data = tmp_path_factory.mktemp("quiet")
    (data / "rules").mkdir()
    (data / "rules" / "site.toml").write_text("".join(f"[{name}]\nenabled = false\n" for name in OTHER_RULES))
    return fill(data, machine("rds01", [20] * 60), "host,mem_gb\nrds01,32\n")


@pytest.mark.parametrize(
    ("start", "end", "level", "headline"),
    [
        (0, 60, "ok", "No incident on 1 machine"),
        (0, 80, "unknown", "No data since Mon 2 Mar 2026, 11:00"),
        (-120, 60, "unknown", "No incident found, but data covers only 1 h of 3 h"),
        (55, 60, "unknown", "Too little data to judge"),
        (120, 180, "unknown", "No data in this period"),
    ],
)
def test_good_news_needs_recent_data_over_most_of_the_period(quiet, start, end, level, headline):
    verdict = build(quiet, start=at(start), end=at(end)).verdict
    assert (verdict.level, verdict.headline.partition(";")[0]) == (level, headline)


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_store_says_so(data, kind):
    DataFolder.at(data).create()
    report = build(data, kind)
    assert report.verdict.level == "unknown"
    assert "No data in this period" in text_of(render_page(report))


@pytest.mark.parametrize(
    ("start", "headline"), [(None, "No data since"), (at(100), "No data in this period")]
)
def test_an_estate_that_fell_silent_is_critical(quiet, data, start, headline):
    derive(shutil.copytree(quiet, data), silent_until=at(200))
    report = build(data, start=start, end=at(200))
    assert (report.verdict.level, report.verdict.headline[: len(headline)]) == ("critical", headline)
    assert "No data on rds01" in text_of(render_page(report))


def test_a_single_sample_says_so(data):
    fill(data, counter("rds01", at(), "Processor", "Percent_Processor_Time", 5))
    reports = {kind: build(data, kind, end=at(1)) for kind in KINDS}
    assert {kind: (each.verdict.level, each.verdict.headline) for kind, each in reports.items()} == {
        "health": ("unknown", "Too little data to judge"),
        "analysis": ("unknown", "Too little data to judge"),
        "capacity": ("unknown", "Capacity could not be worked out"),
    }
    for report in reports.values():
        assert not re.search("healthy|all clear", text_of(render_page(report)), re.IGNORECASE)


def analyzed(tmp_path, header, cells):
    lines = [f'"{at(minute):%m/%d/%Y %H:%M:%S}.000",{cells}' for minute in range(30)]
    (tmp_path / "log.csv").write_text("\n".join([header, *lines, ""]))
    done = run("analyze", "log.csv", cwd=tmp_path)
    return done.stdout, text_of((tmp_path / "vdiscope-analysis.html").read_text(encoding="utf-8"))


def test_a_blank_counter_is_not_evaluated(tmp_path):
    summary, page = analyzed(tmp_path, PERFMON + ',"\\\\RDS01\\Memory\\Available MBytes"', '" ","8000"')
    assert "Not known No incident found, but most checks could not run" in page
    assert "CPU saturated rds01 % Processor Time" in page
    assert "CPU" in summary.partition("Not evaluated")[2]


def test_counters_that_the_catalog_lacks_are_not_taken_as_quiet(data):
    fill(data, counter("rds01", at(), "Ledger", "Invoices", 5))
    for start in (at(), None):
        verdict = build(data, "analysis", start=start).verdict
        assert (verdict.level, verdict.headline) == ("unknown", "1 counter, which no rule reads")


def test_a_finding_about_a_pool_draws_the_readings_of_its_machines(data):
    lines = [
        f'vdi_timing,host={host},kind=logon,name=logon ms={ms},ok=true,user="u{minute}" {nanos(at(minute))}'
        for minute, (host, ms) in enumerate([*((f"rds{n}", 70000) for n in range(6)), ("web1", 9000)])
    ]
    (card,) = section(build(fill(data, "\n".join(lines)), "analysis"), "Incidents").cards
    assert (card.plot.unit, [value for _, value in card.plot.series[0].points]) == ("s", [70] * 6)


def test_analyze_keeps_standard_output_for_the_result_and_spares_its_input(tmp_path):
    (tmp_path / "a.lp").write_text(machine("rds01", [100] * 15))
    found = run_json("analyze", "a.lp", "--out", "a.html", cwd=tmp_path)
    assert [(row["host"], row["findings"]) for row in found] == [("rds01", ["cpu_high"])]
    assert "CPU saturated on rds01" in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "one of the files" in run("analyze", "a.lp", "--out", "a.lp", cwd=tmp_path, check=False).stderr


def test_simulated_data_is_labelled(quiet, data):
    assert "Simulated data" not in render_page(build(quiet))
    (shutil.copytree(quiet, data) / "simulated").touch()
    assert "Simulated data" in render_page(build(data))


def test_cost_per_user_is_a_ratio_of_sums_beside_the_baseline(data):
    lines = [machine("a", [10] * 20, users=5), machine("b", [60] * 20, users=45)]
    fill(data, "\n".join(lines), "host,pool,baseline\n*,office,dell-2014-esxi-enhanced-ram512\n")
    cost, baselines = section(build(data, "analysis"), "Cost per user").tables
    assert [(row["pool"], row["users_peak"], row["cpu_pct_per_user"]) for row in cost.rows] == [
        ("office", 50, pytest.approx((10 + 60) / (5 + 45)))
    ]
    assert [row["measured"] for row in baselines.rows if row["metric"] == "cpu_pct"] == [10, 60]


def test_the_weekly_report_has_headroom_and_last_week(data):
    """A host costs 5% and 1% a user, and 1.25% in the second week. 80% is then reached at 60 users."""
    lines = []
    for day in range(14):
        for hour, users in enumerate((10, 20, 30, 36, 40)):
            busy = 5 + users * (1 if day < 7 else 1.25) + day % 3 * 0.1
            lines += [machine(host, [busy] * 60, at(60 * hour) + day * DAY, users) for host in "abc"]
    fill(data, "\n".join(lines), "host,pool\n*,office\n")
    report = build(data, "capacity", start=at() + 7 * DAY, end=at(300) + 13 * DAY)
    (room,) = section(report, "What to add").tables[0].rows
    assert room["users_peak"] == 120
    assert 2 * 60 * 0.95 <= room["users_n_plus_1"] <= 2 * 75
    (change,) = section(report, "Against the week before").tables[0].rows
    assert (change["figure"], change["verdict"]) == ("CPU % a user", "worse")
    assert report.verdict.level == "warning"
    assert "higher than the week before" in report.verdict.headline + report.verdict.detail
    assert "office" in text_of(render_page(report))
    with open_scope(DataFolder.at(data)) as scope:
        card = incident_card(
            scope, next(each for each in scope.incidents if each["rule"] == "cpu_above_usual")
        )
    assert max(value for _, value in card.plot.series[0].points) > max(
        each.value for each in card.plot.guides
    )
    assert [each.label.split()[0] for each in card.plot.guides] == ["warning", "usual"]


def test_day_ticks_stay_at_midnight_when_the_clocks_change():
    start = at(-600) + 25 * DAY
    ticks = Clock(ZoneInfo("Europe/Berlin")).ticks(Period(start, start + 4 * DAY))
    assert list(ticks.values()) == ["28 Mar", "29 Mar", "30 Mar", "31 Mar"]
    first, second, third, _ = ticks
    assert (second - first, third - second) == (24 * 3600, 23 * 3600)


def test_rows_count_for_the_time_that_they_cover(data):
    def log(host, minutes, **counters):
        return "".join(windows(host, at(minute), users=30, **counters) for minute in minutes)

    # Two logs of 5 minutes that never share a minute, and one that goes from 5 minutes to 1.
    slow = log("a", range(0, 60, 5), iops=300) + log("b", range(1, 61, 5), iops=300)
    mixed = log("c", range(0, 45, 5), iops=60, cpu=20) + log("c", range(45, 60), iops=60, cpu=60)
    with open_scope(DataFolder.at(fill(data, slow + mixed, "host,pool\n*,office\n"))) as scope:
        # A log's first row stands for 1 minute.
        hosts = {host["host"]: (host["minutes"], host["cpu_pct"]) for host in scope.hosts}
        assert hosts == {"a": (56, None), "b": (56, None), "c": (60, pytest.approx((41 * 20 + 19 * 60) / 60))}
        [cost] = cost_per_user(scope).rows
        assert (cost["users_peak"], cost["iops_per_user"]) == (90, pytest.approx((112 * 10 + 60 * 2) / 172))
    assert {tile.label: tile.value for tile in build(data, "analysis").tiles}["users at the peak"] == "90"


def test_counters_that_stopped_early_in_the_day_give_no_all_clear(data):
    lines = (windows("a", at(minute), users=40, cpu=20 if minute < 15 else None) for minute in range(600))
    with open_scope(DataFolder.at(fill(data, "".join(lines)))) as scope:
        assert [each.rule.name for each in scope.checks if each.why_not is None] == []
        assert "half of the machine's hours" in next(
            e.why_not for e in scope.checks if e.rule.name == "cpu_high"
        )
