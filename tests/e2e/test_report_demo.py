"""What a new user sees first."""

import pytest

from harness import rows, run, run_json
from report_support import text_of
from vdiscope.config.folder import DataFolder
from vdiscope.reports.document import quantity
from vdiscope.reports.kinds import build_report


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder, run("demo", cwd=folder).stdout


def test_the_demo_prints_a_summary_and_writes_a_report_both_labelled_simulated(demo):
    folder, summary = demo
    page = text_of((folder / "vdiscope-demo.html").read_text(encoding="utf-8"))
    for text in (summary, page):
        assert "Simulated data" in text
        # The simulation leaves one of the clinical pool's two ESXi hosts out of CPU.
        assert "CPU saturated on esx0" in text
        assert "Cost per user" in text
    assert summary.index("Hypervisors") < summary.index("Machines, busiest first")
    # The demo ends now, so the hour decides how much there is to say of its incidents.
    incidents, _, tables = summary.partition("Busiest processes")
    assert len(incidents.splitlines()) < 60
    assert len(tables.splitlines()) < 100

    checks = run_json("doctor", cwd=folder)
    # The demo's estate has 28 machines.
    assert [each["status"] for each in checks if each["check"] == "host"] == ["ok"] * 28


def test_every_card_agrees_with_its_chart_and_the_store_and_the_headline_with_the_tiles(demo):
    data = demo[0] / "vdiscope-data"
    report = build_report(DataFolder.at(data), "analysis")
    stored = {f"incident-{row['incident_id']}": row for row in rows(data, "FROM incidents")}
    cards = [card for section in report.sections for card in section.cards]
    assert len(cards) >= 8
    for card in cards:
        incident, facts = stored[card.anchor], dict(card.facts)
        [span] = card.plot.spans
        assert (span.start, span.end) == (
            incident["started_at"].timestamp(),
            incident["last_seen_at"].timestamp(),
        )
        assert f"{incident['started_at']:%H:%M}" in facts["When"]
        assert facts.get("Affected", "0 users").split()[0] == f"{incident['users_affected'] or 0:,.0f}"
        assert facts.get("Culprit") == incident["culprit"]
        pick = min if "below" in facts["Worst"] else max
        peak = pick(each["peak"] for each in card.findings.rows if each["rule"] == incident["rule"])
        drawn = pick(
            y for series in card.plot.series for x, y in series.points if y is not None and x < span.end
        )
        assert drawn * (1000 if card.plot.unit == "s" else 1) == pytest.approx(peak), card.title
        assert facts["Worst"].startswith(quantity(peak, card.findings.rows[0]["unit"]))
    critical = sum(row["severity"] == "critical" for row in stored.values())
    assert report.verdict.headline.startswith(f"{critical} critical incidents")
    assert [tile.value for tile in report.tiles if tile.level == "critical"] == [str(critical)]
