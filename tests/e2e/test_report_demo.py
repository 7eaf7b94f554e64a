"""What a new user sees first."""

from harness import run, run_json
from report_support import text_of


def test_the_demo_prints_a_summary_and_writes_a_report_both_labelled_simulated(tmp_path):
    summary = run("demo", cwd=tmp_path).stdout
    page = text_of((tmp_path / "vdiscope-demo.html").read_text(encoding="utf-8"))
    for text in (summary, page):
        assert "Simulated data" in text
        # The simulation leaves one of the clinical pool's two ESXi hosts out of CPU.
        assert "CPU saturated on esx0" in text
        assert "Cost per user" in text
    assert summary.index("Hypervisors") < summary.index("Machines, busiest first")
    assert len(summary.splitlines()) < 120

    checks = run_json("doctor", cwd=tmp_path)
    # The demo's estate has 28 machines.
    assert [each["status"] for each in checks if each["check"] == "host"] == ["ok"] * 28
