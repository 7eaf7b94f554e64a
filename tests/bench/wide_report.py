"""The page that `vdiscope analyze` writes for a wide esxtop file: its size, and how soon a browser shows it."""

import time

from esxtop_import import COLUMNS, ROWS, esxtop_file
from measuring import Result, scratch, seconds_of
from playwright.sync_api import expect, sync_playwright

from harness import program, run
from report_support import QUIET_BROWSER


def prepare(options):
    row_count = round(ROWS * options.scale)
    return row_count, esxtop_file(options, row_count)


def measure(options):
    row_count, file = prepare(options)
    name = f"{COLUMNS:,} columns by {row_count:,} rows"
    with scratch(options) as folder, sync_playwright() as playwright:
        path = folder / "report.html"
        yield Result(f"Analyze {name}", "s", seconds_of(lambda: run("analyze", file, "--out", path)))
        yield Result("Its page", "MB", path.stat().st_size / 1e6, at_most=10)
        page = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET_BROWSER).new_page()
        began = time.perf_counter()
        page.goto(path.as_uri())
        expect(page.locator("#counters")).to_contain_text(f"{COLUMNS:,} counters")
        yield Result("Opening that page", "s", time.perf_counter() - began, at_most=2)
