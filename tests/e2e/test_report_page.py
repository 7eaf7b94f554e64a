"""The page, in a real browser."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import at, fill, nanos, program, run
from report_support import FORMULA, QUIET_BROWSER, SCRIPT, TWO_LINES, counter, machine
from vdiscope.config.folder import DataFolder
from vdiscope.reports.kinds import build_report
from vdiscope.reports.page import write_page


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET_BROWSER)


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
    """Three days, with the CPU of one machine at 100% for 20 minutes, which no step of the heat map holds alone."""
    folder = tmp_path_factory.mktemp("page")
    hosts = {SCRIPT: [20] * 20 + [100] * 20 + [20] * 40, FORMULA: [9] * 80, "rds01": [30] * 80}
    lines = [machine(name, cpu) for name, cpu in hosts.items()] + [machine("rds01", [30] * 20, at(3 * 1440))]
    for minute in range(80):
        stamp = nanos(at(minute))
        lines += [
            f'vdi_session,host={SCRIPT},session_id=2 user="anna",state="active",logon_time=1772440000i {stamp}',
            counter(SCRIPT, at(minute), "User Input Delay per Session", "Max_Input_Delay", 40, instance="2"),
        ]
    (folder / "a.lp").write_text("\n".join(lines))
    cells = "".join(f'"{at(minute):%m/%d/%Y %H:%M:%S}.000","45","{minute}"\n' for minute in range(40))
    (folder / "b.csv").write_text(
        f'"(PDH-CSV 4.0) (UTC)(0)","\\Processor(_Total)\\% Processor Time","\\Ledger({SCRIPT})\\Invoices"\n{cells}'
    )
    (folder / "inventory.csv").write_text("host,mem_gb\n*,32\n")
    run("import", "a.lp", "--inventory", "inventory.csv", cwd=folder)
    run("import", "b.csv", "--host", TWO_LINES, cwd=folder)
    run("mark", "New antivirus", "--at", at(15).isoformat(), cwd=folder)
    run("report", "analysis", cwd=folder)
    return (folder / "vdiscope-analysis.html").as_uri()


def chart(page, title):
    figure = page.locator("dialog figure").filter(has=page.get_by_role("heading", name=title, exact=True))
    expect(figure.locator("svg")).to_be_visible()
    expect(page.locator("dialog")).not_to_have_attribute("aria-busy", "true")
    return figure


def test_names_stay_text_in_headings_tables_and_charts(page, report):
    page.goto(report)
    expect(page.locator("article h3")).to_have_text(f"CPU saturated on {SCRIPT}")
    names = sorted([SCRIPT, FORMULA, "rds01", "two bcc: lines"])
    assert sorted(page.locator("#machines .host").all_text_contents()) == names
    assert set(names) <= set(page.locator("svg text").all_text_contents())
    assert "x" not in page.locator("script").all_text_contents()


def test_tables_sort_by_number_with_unknowns_last(page, report):
    page.goto(report)

    def sorted_by(heading):
        column = page.locator("#machines th").all_text_contents().index(heading) + 1
        page.locator("#machines").get_by_role("button", name=heading).click()
        return [
            text.strip() for text in page.locator(f"#machines td:nth-child({column})").all_text_contents()
        ]

    assert sorted_by("CPU %") == ["45", "40", "30", "9"]
    assert sorted_by("CPU %") == ["9", "30", "40", "45"]
    assert sorted_by("Most users")[-1] == sorted_by("Most users")[-1] == "-"


def test_tooltips_give_the_reading(page, report):
    page.goto(report)
    page.locator(".cells .critical").first.hover()
    # The step is an hour: 20 minutes at 100% and 40 at 20%.
    expect(page.locator("#tip")).to_have_text(f"{SCRIPT} Mon 2 Mar, 10:00 CPU 46.7% A critical finding")
    strip = page.locator("article line[aria-label]").nth(5)
    strip.evaluate("line => line.scrollIntoView({block: 'center'})")
    box = strip.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(page.locator("#tip")).to_have_text(f"Mon 2 Mar, 10:05 {SCRIPT}: 20%")


@pytest.mark.parametrize(("name", "cpu"), [(SCRIPT, 100), ("two bcc: lines", 45)])
def test_the_heat_map_leads_to_a_machine_whose_steps_keep_their_peaks(page, report, name, cpu):
    page.goto(report)
    page.locator(".heat").get_by_role("link", name=name, exact=True).click()
    expect(page.locator("#view-name")).to_have_text(name)
    expect(chart(page, "CPU")).to_contain_text(f"Highest {cpu}%")
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()


@pytest.mark.parametrize("way", ["article h3 a", ".cells .critical"])
def test_an_incident_and_a_red_cell_open_the_machine_at_that_time(page, report, way):
    page.goto(report)
    page.locator(way).first.click()
    cpu = chart(page, "CPU")
    expect(page.locator(".zoom b")).to_have_text("Mon 2 Mar, 10:00 to 11:10")
    expect(cpu.locator(".readout")).to_have_text("Highest 100%, on Mon 2 Mar, 10:20")
    labels = set(cpu.locator("svg text").all_text_contents())
    assert {"10:30", "100", "warning 80%", "critical 95%", "New antivirus"} <= labels
    shade, plot = cpu.locator(".span path").bounding_box(), cpu.locator(".role-axis-grid").bounding_box()
    assert (shade["x"] - plot["x"]) / plot["width"] == pytest.approx(20 / 70, abs=0.01)
    assert shade["width"] / plot["width"] == pytest.approx(20 / 70, abs=0.01)
    expect(chart(page, "Memory in use")).to_contain_text("installed 32 GB")
    expect(page.get_by_role("group", name="People")).to_contain_text("anna")


def test_a_view_has_a_link_and_back_and_forward_work(page, report):
    page.goto(report)
    page.locator("article h3 a").click()
    plot = chart(page, "CPU").locator(".role-axis-grid").bounding_box()
    page.mouse.move(plot["x"] + plot["width"] * 10.5 / 70, plot["y"] + 50)
    page.mouse.down()
    page.mouse.move(plot["x"] + plot["width"] * 29.5 / 70, plot["y"] + 50)
    page.mouse.up()
    span = page.locator(".zoom b")
    expect(span).to_have_text("Mon 2 Mar, 10:10 to 10:30")
    zoomed = page.url
    page.go_back()
    expect(span).to_have_text("Mon 2 Mar, 10:00 to 11:10")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    page.go_forward()
    expect(page.locator("#view-name")).to_be_visible()
    page.goto("about:blank")
    page.goto(zoomed)
    expect(span).to_have_text("Mon 2 Mar, 10:10 to 10:30")


def test_the_keyboard_opens_reads_zooms_and_closes(page, report):
    page.goto(report)
    page.locator("article h3 a").focus()
    page.keyboard.press("Enter")
    cpu = chart(page, "CPU")
    for _ in range(12):
        page.keyboard.press("Tab")
        if cpu.locator(".chart:focus").count():
            break
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(cpu.locator(".readout")).to_have_text("Mon 2 Mar, 10:01: 20%")
    page.keyboard.press("+")
    expect(page.locator(".zoom b")).to_have_text("Mon 2 Mar, 10:00 to 10:35")
    expect(cpu.locator(".chart")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.locator("article h3 a")).to_be_focused()
    page.wait_for_url(re.compile("#$"))
    page.go_back()
    expect(page.locator("dialog")).to_be_visible()


def test_any_counter_is_found_with_its_statistics_and_a_chart(page, report):
    page.goto(report)
    page.locator("#counters input").fill("INVOICES ledger")
    cells = page.locator("#counters td")
    # 0 to 39, one more each minute. The 95th percentile is 0.95 * 39 = 37.05.
    expect(cells).to_have_text(
        [re.compile(f"{SCRIPT} · Invoices"), "", "0", "19.5", "37.1", "39", "60", "Mon 2 Mar, 10:39"]
    )
    expect(cells.locator("polyline")).to_have_attribute("points", re.compile(r"^0.0,17.0 .* 90.0,1.0$"))
    cells.locator("a").click()
    expect(chart(page, "Invoices")).to_contain_text("Highest 39 on Mon 2 Mar, 10:39")
    page.go_back()
    expect(page.locator("#counters input")).to_have_value("INVOICES ledger")


def test_a_short_table_of_machines_can_be_filtered_too(page, report):
    page.goto(report)
    page.locator("#machines input").fill("rds01")
    expect(page.locator("#machines tr:not([hidden]) .host")).to_have_text(["rds01"])


# Labels that leave their chart, overlap another, or lie on a line.
SPOILT_LABELS = """() => [...document.querySelectorAll("figure svg")].flatMap((svg) => {
  const box = (each) => each.getBoundingClientRect(), frame = box(svg);
  const labels = [...svg.querySelectorAll("text")]
    .filter((each) => each.textContent && each.getAttribute("opacity") !== "0");
  const others = [...labels, svg.querySelector(".role-axis-grid")];
  const meet = (a, b) => a.left + 1 < b.right && b.left + 1 < a.right && a.top + 2 < b.bottom && b.top + 2 < a.bottom;
  const outside = (a) => a.left < frame.left - 1 || a.right > frame.right + 1
    || a.top < frame.top - 1 || a.bottom > frame.bottom + 1;
  return labels.filter((label) => label.textContent.endsWith("…") || outside(box(label))
    || others.some((other) => other !== label && meet(box(label), box(other)))).map((label) => label.textContent);
})"""
NAMES_OUT_OF_SIGHT = """() => [...document.querySelectorAll(".heat .host, #machines tr:not([hidden]) .host")]
.filter((name) => {
  name.closest(".scroll")?.scrollTo(9999, 0);
  const { left, right } = name.getBoundingClientRect();
  return left < 0 || right > innerWidth || name.scrollWidth > name.clientWidth;
}).map((name) => name.textContent)"""


def fits_a_phone(page, way):
    page.set_viewport_size({"width": 390, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.evaluate(NAMES_OUT_OF_SIGHT) == []
    page.locator(way).first.click()
    chart(page, "CPU")
    assert page.locator("dialog").evaluate("view => [view.scrollWidth, view.clientWidth]") == [390, 390]
    assert page.evaluate(SPOILT_LABELS) == []


def test_it_fits_a_phone_and_paper(page, report):
    page.goto(report)
    fits_a_phone(page, "article h3 a")
    page.go_back()
    page.set_viewport_size({"width": 690, "height": 1000})
    page.emulate_media(media="print")
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(box => box.scrollWidth <= box.clientWidth)"
    )


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_lines_stand_out_in_either_colour_scheme(page, report, scheme):
    def luminance(colour):
        """As WCAG 2 defines it."""
        parts = [int(each) / 255 for each in re.findall(r"\d+", colour)[:3]]
        linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in parts]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]

    def colours(selector, name):
        return set(
            page.locator(selector).evaluate_all(f"all => all.map(each => getComputedStyle(each).{name})")
        )

    page.emulate_media(color_scheme=scheme)
    page.goto(report)
    page.locator("article h3 a").click()
    chart(page, "CPU")
    [paper] = map(luminance, colours("body, dialog", "backgroundColor"))
    assert (paper < 0.1) == (scheme == "dark")
    texts = colours("svg text", "fill") | colours("p, a:not(:empty), td, h3", "color")
    for least, inks in ((4.5, texts), (2.3, colours(".mark-line path", "stroke"))):
        for ink in map(luminance, inks):
            assert (max(ink, paper) + 0.05) / (min(ink, paper) + 0.05) >= least


def test_a_wide_log_keeps_every_counter_and_its_peak(page, tmp_path):
    """More points than the page has room for, so steps stand for them."""
    columns = [f'"\\\\big\\Queue({number})\\Length"' for number in range(3000)]
    rows = [
        f'"{at(seconds=second):%m/%d/%Y %H:%M:%S}.000",'
        + ",".join(
            "9876" if (number, second) == (1234, 200) else str((number + second) % 50)
            for number in range(3000)
        )
        for second in range(300)
    ]
    (tmp_path / "wide.csv").write_text(
        "\n".join([",".join(['"(PDH-CSV 4.0) (UTC)(0)"', *columns]), *rows, ""])
    )
    run("analyze", "wide.csv", cwd=tmp_path)
    page.goto((tmp_path / "vdiscope-analysis.html").as_uri())
    page.get_by_text("Queue (3,000)").click()
    expect(page.locator("#counters tbody tr")).to_have_count(50)
    page.locator("#counters").get_by_role("button", name="Max").click()
    page.locator("#counters td a").first.click()
    length = chart(page, "Length")
    expect(length).to_contain_text("Highest 9,876 on Mon 2 Mar, 10:03:20")
    expect(length).to_contain_text("The highest in each 2 s")
    page.get_by_role("button", name="Zoom in").click()
    expect(length.locator(".readout")).to_have_text("Highest 9,876, in the 2 s from Mon 2 Mar, 10:03:20")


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
    assert path.stat().st_size < 4_000_000
    page.goto(path.as_uri())
    expect(page.locator(".heat .host").first).to_have_text("vm1234")
    assert page.locator(".heat .cells").count() == 40
    assert page.locator("#machines tbody tr:not([hidden])").count() == 30
    page.locator(".heat .pool", has_text="west").click()
    expect(page.locator("#machines .more")).to_contain_text("30 of 1,000 rows")
    page.locator("#machines input").fill("vm0042")
    page.locator("#machines tr:not([hidden]) .host").click()
    expect(page.locator("#view-name")).to_have_text("vm0042")
    page.go_back()
    expect(page.locator("#machines input")).to_have_value("vm0042")
    fits_a_phone(page, ".cells .critical")
    expect(page.locator("#view-name")).to_have_text("vm1234")
    expect(chart(page, "CPU")).to_contain_text("Highest 99%")
