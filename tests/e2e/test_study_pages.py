"""The studies' pages in a real browser, and their commands. The data is simulated."""

import re
from datetime import timedelta

import numpy as np
import pytest
from test_report_page import browser, page  # noqa: F401

import vdiscope
from harness import at, fill, run, run_json
from made_up import MONDAY, drift, hourly, office_users, weekdays, windows
from report_support import SCRIPT
from vdiscope.config.folder import DataFolder
from vdiscope.reports.kinds import build_report
from vdiscope.reports.page import write_page
from vdiscope.reports.studies import write_compare, write_knee

# ruff: noqa: F811


@pytest.fixture(scope="module")
def estate(tmp_path_factory):
    """In the second week there are 30% more users, and each takes a fifth more IOPS. A web server is ramped."""
    rng = np.random.default_rng(2)
    users = office_users(rng, weekdays(14, np.repeat([30, 39], 7)), 3)
    later = (np.arange(len(users)) >= 7 * 24)[:, None]
    noise = drift(rng, users.shape, 0.02, 0.7)
    lines = hourly(
        ["a1", "a2", "a3"], users=users, cpu=(5 + users) * noise, iops=(40 + 5 * users) * 1.2**later * noise
    )
    for minute in range(60):
        lines += windows("web1", at(minute), connections=5 * minute + 5, queue=max(5 * minute - 215, 0))
    return fill(tmp_path_factory.mktemp("estate"), lines, f"host,pool\na*,{SCRIPT}\n")


def opened(page, path):
    """The first two sentences. No page has a raw name, an empty section or a negative zero."""
    page.goto(path.as_uri())
    text = page.locator("body").inner_text()
    assert not re.findall(r"-0\.0+\b|N\+1|\b[a-z]+_[a-z_]+\b", text.replace("turbo_mhz", ""))
    for section in page.locator("section").all():
        assert section.inner_text().strip() != section.locator("h2").inner_text()
    return page.locator(".headline").inner_text(), page.locator(".headline + p").inner_text()


def test_the_capacity_page_opens_with_the_decision(page, estate, tmp_path):
    path = tmp_path / "page.html"
    printed = run("capacity", "--data", estate, "--add-users", 300, "--out", path).stdout
    headline, detail = opened(page, path)
    assert re.fullmatch(rf"Pool {re.escape(SCRIPT)} is 2\d\d users short if one host fails: .*", headline)
    # About 420 users at 75 a host are six hosts and a spare.
    assert detail == "Add 4 hosts before they arrive."
    assert " ".join(printed.split()).startswith(f"{headline}. {detail}")


def test_a_marked_change_is_compared_and_taken_out_again(page, estate, tmp_path):
    run("mark", "New image", "--data", estate, "--host", "A1.corp.example", "--at", "2026-03-09")
    assert [row["host"] for row in run_json("mark", "--data", estate)] == ["a1"]
    assert "No pool is called" in run("mark", "x", "--data", estate, "--pool", "b", check=False).stderr
    run("compare", "--data", estate, "--change", "image", "--out", path := tmp_path / "page.html")
    headline, detail = opened(page, path)
    assert re.fullmatch(
        r"The period after is worse than the period before: IOPS a user is (19|2[01])% higher .*", headline
    )
    assert re.match(r"It is 95% sure to be \+1\d% to \+2\d%, from 5 and 5 days \(Mon 2 Mar", detail)
    assert "not matched by load" in page.locator("section").last.inner_text()
    assert "The upright line is the 95% interval" in page.locator("figcaption").first.inner_text()
    run("mark", "image", "--undo", "--data", estate)
    assert run_json("mark", "--data", estate) == []


def test_groups_head_their_columns(page, estate, tmp_path):
    write_compare(vdiscope.compare(estate, groups=["old=a1", f"{SCRIPT}=a2"]), path := tmp_path / "page.html")
    assert opened(page, path)[0].count(SCRIPT) == 1
    assert {"old", SCRIPT} <= set(page.locator("#differences th").all_inner_texts())


@pytest.mark.parametrize(
    ("minutes", "headline"),
    [
        (60, "web1 has its knee at 220 connections, so keep it to 154"),
        (30, "web1 shows no knee up to 150 connections"),
        (3, "There is too little data to find a knee"),
    ],
)
def test_the_knee_page(page, estate, tmp_path, minutes, headline):
    result = vdiscope.knee(estate, host="web1", load="connections", response="aspnet_queue", end=at(minutes))
    write_knee(result, path := tmp_path / "page.html")
    assert opened(page, path)[0] == headline


def test_the_weekly_report_is_not_all_clear_while_users_cost_a_fifth_more(page, estate, tmp_path):
    week = {"start": MONDAY + timedelta(days=7), "end": MONDAY + timedelta(days=14, minutes=-10)}
    report = build_report(DataFolder.at(estate), "capacity", **week)
    write_page(report, path := tmp_path / "page.html")
    assert report.verdict.level == "warning"
    assert re.search(r"IOPS a user is (19|2[01])% higher than the week before", " ".join(opened(page, path)))
