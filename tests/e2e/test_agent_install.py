"""The steps of the Windows install script, with stand-ins for Windows (powershell/Invoke-Install.ps1)."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from harness import WRITE_TOKEN, program, run
from telegraf_harness import exported

SUPPORT = Path(__file__).parents[1] / "support"
KEY = r"HKLM:\SYSTEM\CurrentControlSet\Services\vdiscope-agent"
SOURCE = r"HKLM:\SYSTEM\CurrentControlSet\Services\EventLog\Application\telegraf"
URL = "https://vdiscope.example.com:8086"

pytestmark = pytest.mark.skipif(os.name == "nt", reason="a shell script stands in for telegraf.exe")


@pytest.fixture
def root(tmp_path):
    run("export", "helpers", "--out", tmp_path / "helpers")
    config = exported("session-host", URL, "--folder", tmp_path / "Program Files")
    # As Windows PowerShell's ">" saves it.
    (tmp_path / "role.conf").write_text(config, encoding="utf-16")
    (tmp_path / "telegraf.exe").write_text('#!/bin/sh\nprintf "%s\\n" "$@" > "$0.arguments"\n')
    (tmp_path / "telegraf.exe").chmod(0o755)
    return tmp_path


def install(root, *options):
    script = SUPPORT.parents[1] / "deploy" / "windows" / "Install-Agent.ps1"
    command = [
        program("pwsh"),
        "-NoProfile",
        "-File",
        SUPPORT / "powershell" / "Invoke-Install.ps1",
        script,
        root,
    ]
    done = subprocess.run(
        [*command, *options],
        capture_output=True,
        text=True,
        env=os.environ | {"VDISCOPE_WRITE_TOKEN": WRITE_TOKEN},
    )
    return done, [
        line.removeprefix("call: ") for line in done.stdout.splitlines() if line.startswith("call: ")
    ]


def test_an_image_gets_a_stopped_service_and_a_token_that_users_cannot_read(root):
    done, calls = install(root)
    assert done.returncode == 0, done.stderr
    folder = root / "Program Files"
    inputs = tomllib.loads((folder / "telegraf.conf").read_text(encoding="utf-8"))["inputs"]
    assert Path(inputs["execd"][0]["command"][-1]).is_file()
    assert Path(inputs["tail"][0]["files"][0]).is_file()
    arguments = (folder / "telegraf.exe.arguments").read_text().splitlines()
    assert arguments[:6] == [
        *("--service-name", "vdiscope-agent", "--config", str(folder / "telegraf.conf"), "service", "install")
    ]
    assert calls[1:] == [
        rf"icacls {folder / 'launches.lp'} /grant CORP\probe:W",
        f"new {SOURCE}",
        rf"set {SOURCE} EventMessageFile %SystemRoot%\System32\EventCreate.exe",
        f"set {SOURCE} TypesSupported 7",
        f"acl {KEY} D:P(A;CI;KA;;;SY)(A;CI;KA;;;BA)",
        f"set {KEY} Environment VDISCOPE_WRITE_TOKEN={WRITE_TOKEN}",
    ]
    assert not any(WRITE_TOKEN in path.read_text() for path in folder.rglob("*") if path.is_file())


def test_an_upgrade_stops_and_starts_the_service_that_is_there(root):
    done, calls = install(root, "-ServiceStatus", "Running")
    assert (done.returncode, calls[0], calls[-1]) == (0, "stop", "start")
    assert not (root / "Program Files" / "telegraf.exe.arguments").exists()


def test_mistakes_are_found_before_anything_changes(root):
    def refusal(*options):
        done, calls = install(root, "-ServiceStatus", "Running", *options)
        assert (done.returncode, calls, (root / "Program Files").exists()) == (1, [], False)
        return done.stderr

    assert "GroupPolicy/Operational," in refusal("-MissingLog", "Microsoft-Windows-GroupPolicy/Operational")
    (root / "role.conf").write_text(exported("session-host", URL))
    assert "--folder" in refusal()
