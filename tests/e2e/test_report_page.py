"""The page, in a real browser."""

from datetime import date

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import at, fill, program, run
from report_support import FORMULA, SCRIPT, TWO_LINES, counter, machine
from vdiscope.config.folder import DataFolder
from vdiscope.reports.kinds import build_report
from vdiscope.reports.page import write_page
from vdiscope.reports.studies import write_capacity, write_compare, write_knee
from vdiscope.studies.results import Capacity, Comparison, Growth, Knee, LoadCurve, Observation, ResourceFit

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET.split())


@pytest.fixture
def page(browser):
    """Fails the test on any console message, script error, or request beyond the file itself."""
    opened, troubles = browser.new_page(viewport={"width": 1100, "height": 800}), []
    opened.on("console", lambda message: troubles.append(message.text))
    opened.on("pageerror", troubles.append)
    opened.on("request", lambda request: request.is_navigation_request() or troubles.append(request.url))
    yield opened
    opened.close()
    assert not troubles


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    hosts = {SCRIPT: [20] * 20 + [100] * 20, FORMULA: [9] * 40, "rds01": [30] * 40}
    (folder / "a.lp").write_text("\n".join(machine(name, cpu) for name, cpu in hosts.items()))
    cells = "".join(f'"{at(minute):%m/%d/%Y %H:%M:%S}.000","45"\n' for minute in range(40))
    (folder / "b.csv").write_text(
        f'"(PDH-CSV 4.0) (UTC)(0)","\\Processor(_Total)\\% Processor Time"\n{cells}'
    )
    run("import", "a.lp", cwd=folder)
    run("import", "b.csv", "--host", TWO_LINES, cwd=folder)
    run("report", "analysis", cwd=folder)
    return (folder / "vdiscope-analysis.html").as_uri()


def test_names_stay_text_in_headings_tables_and_charts(page, report):
    page.goto(report)
    expect(page.locator("article h3")).to_have_text(f"CPU saturated on {SCRIPT}")
    names = sorted([SCRIPT, FORMULA, "rds01", "two bcc: lines"])
    assert sorted(page.locator("#machines .host").all_text_contents()) == names
    assert set(names) <= set(page.locator("svg text").all_text_contents())
    assert page.locator("script").count() == 2


def test_tables_sort_by_number_with_unknowns_last(page, report):
    page.goto(report)

    def sorted_by(heading, column):
        page.locator("#machines").get_by_role("button", name=heading).click()
        return [
            text.strip() for text in page.locator(f"#machines td:nth-child({column})").all_text_contents()
        ]

    assert sorted_by("CPU %", 4) == ["60", "45", "30", "9"]
    assert sorted_by("CPU %", 4) == ["9", "30", "45", "60"]
    assert sorted_by("Most users", 3)[-1] == sorted_by("Most users", 3)[-1] == "-"


def test_tooltips_give_the_reading(page, report):
    page.goto(report)
    page.locator(".cells i.critical").first.hover()
    expect(page.locator("#tip")).to_have_text(f"{SCRIPT} Mon 2 Mar, 10:20 CPU 100% A critical finding")
    strip = page.locator("article line[aria-label]").nth(5)
    strip.evaluate("line => line.scrollIntoView({block: 'center'})")
    box = strip.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#tip")).to_have_text(f"Mon 2 Mar, 10:05 {SCRIPT}: 20%")


@pytest.mark.parametrize(("name", "cpu"), [(SCRIPT, 100), ("two bcc: lines", 45)])
def test_the_heat_map_leads_to_a_machine(page, report, name, cpu):
    page.goto(report)
    page.locator(".heat").get_by_role("button", name=name).click()
    expect(page.locator("#machine-name")).to_have_text(name)
    expect(page.locator("dialog")).to_contain_text(f"CPU highest mean {cpu} %")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()


def test_it_fits_a_phone_and_paper(page, report):
    page.goto(report)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 690, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"
    )


def test_two_thousand_machines_stay_small_and_usable(page, data, tmp_path):
    readings = {"Percent_Processor_Time": "Processor", "Active_Sessions": "Terminal Services"}
    lines = (
        counter(
            f"vm{number:04}",
            at(minute),
            obj,
            field,
            99 if number == 1234 else 10 + (number * minute) % 571 / 10,
        )
        for number in range(2000)
        for minute in range(40)
        for field, obj in readings.items()
    )
    fill(data, "\n".join(lines), "host,pool\nvm0*,east\nvm1*,west\n")
    path = tmp_path / "large.html"
    write_page(build_report(DataFolder.at(data), "analysis"), path)
    assert path.stat().st_size < 2_000_000
    page.goto(path.as_uri())
    expect(page.locator(".heat .host").first).to_have_text("vm1234")
    assert page.locator(".heat .cells").count() == 40
    assert page.locator("#machines tbody tr:not([hidden])").count() == 30
    page.locator(".heat .pool", has_text="west").click()
    expect(page.locator("#machines .more")).to_contain_text("30 of 1,000 rows")
    page.locator("#machines input").fill("vm0042")
    page.locator("#machines tr:not([hidden]) .host").click()
    expect(page.locator("#machine-name")).to_have_text("vm0042")


def shown(page, write, result, tmp_path):
    write(result, path := tmp_path / "study.html")
    page.goto(path.as_uri())
    return page.locator(".headline").inner_text(), page.locator("svg text").all_text_contents()


@pytest.mark.parametrize(
    ("changes", "headline"),
    [
        ({}, "Every pool has room to lose its largest host"),
        (
            {"runs_out_on": date(2026, 4, 1)},
            f"Pool {SCRIPT} runs out of room by 1 Apr 2026 on the present trend",
        ),
        ({"users_peak": 151}, f"Pool {SCRIPT} cannot lose a host at the peak"),
        ({"users": 300, "hosts_needed": 5}, f"300 users need 5 hosts ({SCRIPT})"),
        ({"users_n_plus_1": None}, "Capacity could not be worked out"),
    ],
)
def test_the_capacity_page(page, tmp_path, changes, headline):
    row = {"pool": SCRIPT, "hosts": 3, "users_peak": 120, "users_n_plus_1": 150, "limiting_resource": "cpu"}
    row |= {"runs_out_on": None, "note": None} | changes
    fit = ResourceFit(SCRIPT, "cpu", "cpu_pct", "%", 5, 1, 80, 75, [(30, 35), (40, 45)])
    result = Capacity([row], [fit], [Growth(SCRIPT, [(date(2026, 3, 2), 110), (date(2026, 3, 3), 120)], [])])
    found, labels = shown(page, write_capacity, result, tmp_path)
    assert found == headline
    assert {"warning 80%", "75 users"} <= set(labels)


@pytest.mark.parametrize(
    ("verdict", "headline"),
    [
        ("better", "1 figure better"),
        ("same", "No difference beyond 5%"),
        ("cannot_tell", "No difference could be shown"),
    ],
)
def test_the_compare_page(page, tmp_path, verdict, headline):
    row = {
        "metric": "iops_per_user",
        "name": None,
        "group": SCRIPT,
        "before": 6.0,
        "after": 1.2,
        "change_pct": -80.0,
    }
    row |= {"low_pct": None, "high_pct": None, "verdict": verdict, "basis": "1 and 1 day"}
    seen = [
        Observation("iops_per_user", None, group, "Mon", value)
        for group, value in (("disk", 6), (SCRIPT, 1.2))
    ]
    found, labels = shown(page, write_compare, Comparison(["disk", SCRIPT], [row], [], seen), tmp_path)
    assert found == headline
    assert {"disk", SCRIPT} <= set(labels)


@pytest.mark.parametrize(
    ("reached", "headline"),
    [
        (True, "web01 has its knee at 220 connections"),
        (False, "Not reached, up to 300 connections"),
        (None, "Too little data to find a knee"),
    ],
)
def test_the_knee_page(page, tmp_path, reached, headline):
    row = {
        "host": "web01",
        "load": "connections",
        "reached": reached,
        "highest_load": 300,
        "baseline": 200,
        "limit": 400,
    }
    row |= {
        "knee": 220 if reached else None,
        "safe": 154 if reached else None,
        "criterion": "above 400 ms",
        "note": None,
    }
    points = [(100, 200), (220, 400), (300, 900)]
    found, labels = shown(
        page,
        write_knee,
        Knee([row], [LoadCurve("web01", "connections", "http_ms", "ms", points, points)]),
        tmp_path,
    )
    assert found == headline
    assert ("knee 220" in labels) == bool(reached)
