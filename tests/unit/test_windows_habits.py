"""What Windows needs, as far as it can be shown anywhere. tests/windows runs the Windows build."""

import re
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import VDISCOPE, program, run
from vdiscope.cli.wildcards import expanded

ROOT = Path(__file__).parents[2]


def test_redirected_output_is_utf_8_whatever_the_code_page(data, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = [VDISCOPE, "sql", "SELECT 'Łukasz' AS user_name", "--data", data, "--format", "csv"]
    assert subprocess.run(command, capture_output=True).stdout.decode().split() == ["user_name", "Łukasz"]


def test_an_export_is_written_to_out(tmp_path):
    path = tmp_path / "new" / "web.conf"
    done = run("export", "telegraf", "--role", "web", "--url", "https://vdiscope:8086", "--out", path)
    assert (done.stdout, tomllib.loads(path.read_text(encoding="utf-8"))["agent"]["interval"]) == ("", "20s")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (["analyze", "logs [1]/*.csv"], ["analyze", "logs [1]/a.csv", "logs [1]/b.csv"]),
        (["import", "--undo", "cpu*.csv"], ["import", "--undo", "cpu.csv"]),
        (["analyze", "none*.csv"], None),
        (["compare", "--metric", "cpu*"], None),
        (["sql", "SELECT $$%PATH%$$, * FROM samples"], None),
    ],
)
def test_only_file_names_are_expanded(tmp_path, monkeypatch, typed, meant):
    monkeypatch.chdir(tmp_path)
    Path("logs [1]").mkdir()
    for name in ("cpu.csv", "logs [1]/b.csv", "logs [1]/a.csv"):
        Path(name).touch()
    assert expanded(typed) == (meant or typed)


def test_every_example_runs_its_script_under_the_restricted_policy():
    pages = [
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("deploy/windows/*.ps1"),
        *ROOT.glob("collector/agent/helpers/*"),
    ]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    starts = re.findall(r"(?m)^ *(.*)\.\\[\w-]+\.ps1", text)
    assert set(starts) == {"powershell -ExecutionPolicy Bypass -File "}


def test_the_release_workflow_passes_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    done = subprocess.run([program("actionlint"), *workflows], capture_output=True, text=True)
    assert workflows and done.returncode == 0, done.stdout
