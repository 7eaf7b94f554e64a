"""Telegraf for Windows, built from its own module, on the exported configurations."""

import os
import re
import signal
import subprocess
from typing import get_args

import pytest
from windows_harness import Served, rows, run

from harness import TOKENS, wait_for
from vdiscope.definitions.inventory import Role

URL = "https://vdiscope.example.com:8086"


def refusal(config):
    """Empty if Telegraf's parser knows every plugin, option and type. Nothing is started."""
    done = subprocess.run(
        ["telegraf", "-check", config], capture_output=True, encoding="utf-8", env=os.environ | TOKENS
    )
    return done.stderr if done.returncode or " W! " in done.stderr else ""


def exported(folder, role, *options, url=URL):
    run("export", "telegraf", "--role", role, "--url", url, *options, "--out", folder / "telegraf.conf")
    return folder / "telegraf.conf"


@pytest.mark.parametrize("role", get_args(Role))
def test_telegraf_loads_each_roles_configuration(tmp_path, role):
    assert refusal(exported(tmp_path, role, "--appv")) == ""


def test_telegraf_refuses_a_misspelt_option_and_utf_16(tmp_path):
    config = exported(tmp_path, "session-host", "--no-citrix")
    text = config.read_text(encoding="utf-8")
    assert refusal(config) == ""
    config.write_text(text.replace("class_name", "klass_name"), encoding="utf-8")
    assert "klass_name" in refusal(config)
    config.write_text(text, encoding="utf-16")
    assert "telegraf.conf" in refusal(config)


def test_telegraf_sends_to_the_server(data, tmp_path):
    """Wine has no counters to read, so a line from a file stands in for them."""
    source, copy = tmp_path / "input.lp", tmp_path / "copy.json"
    source.write_text('vdi_identity host="RDS01",dns_domain="corp.example"\nprobe x=7\n')
    copy.touch()
    with Served(data, "--only", "collector") as server:
        config = exported(tmp_path, "web", url=server.url)
        text = re.sub(r"(?ms)^\[\[inputs\..*?(?=^\[\[)", "", config.read_text(encoding="utf-8"))
        config.write_text(
            f"{text}\n[[inputs.tail]]\nfiles = ['{source}']\ninitial_read_offset = 'beginning'\npath_tag = ''\n"
            f"[[outputs.file]]\nfiles = ['{copy}']\ndata_format = 'json'\n"
        )
        with subprocess.Popen(["telegraf", config], stdin=subprocess.PIPE, env=os.environ | TOKENS):
            wait_for(lambda: "probe" in copy.read_text())
        server.press(signal.CTRL_C_EVENT)
    assert rows(data, "SELECT host, tags->>'dns_domain', value FROM samples") == [
        ("RDS01", "corp.example", 7)
    ]
