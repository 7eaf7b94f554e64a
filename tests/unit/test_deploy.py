"""The files in deploy/, as far as they can be checked without Docker and without starting a unit."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import trustme
import yaml

from harness import TOKENS, VDISCOPE, Served, program, rows, run

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = DEPLOY / "compose" / "compose.yaml"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")


def unit(name):
    return (DEPLOY / "systemd" / name).read_text().replace("/opt/vdiscope/bin/vdiscope", VDISCOPE)


@linux_only
@pytest.mark.parametrize("name", ["vdiscope.service", "vdiscope-ship@.service"])
def test_systemd_accepts_the_unit_and_finds_it_confined(tmp_path, name):
    path = tmp_path / name.replace("@", "@esx01")
    path.write_text(unit(name))
    analyze = program("systemd-analyze")
    verified = subprocess.run([analyze, "verify", path], capture_output=True, text=True)
    assert (verified.returncode, path.name in verified.stderr) == (0, False), verified.stderr
    # Exposure runs from 0 to 100, and a unit with no confinement scores 96.
    subprocess.run(
        [analyze, "security", "--offline=true", "--threshold=25", path], capture_output=True, check=True
    )


@linux_only
def test_the_ship_unit_pipes_ssh_into_the_server(data, tmp_path):
    command = re.search(r"(?s)ExecStart=/bin/bash -o pipefail -c '(.*?)'\n", unit("vdiscope-ship@.service"))[
        1
    ]
    command = command.replace("\\\n", " ").replace("$$", "$").replace("/var/lib/vdiscope-ship", str(tmp_path))
    header = r'"(PDH-CSV 4.0) (UTC)(0)","\\esx01\Vcpu(1)\% Used"'
    stand_in = f"""ssh() {{ printf '%s\\n' '{header}' '"03/14/2026 10:00:00","7"'; }}"""
    with Served(data, "--only", "collector") as server:
        settings = os.environ | TOKENS | {"VDISCOPE_URL": server.url}
        subprocess.run(
            ["bash", "-o", "pipefail", "-c", f"{stand_in}; {command.replace('--wait 2', '')}"],
            env=settings,
            check=True,
        )
    assert rows(data, "SELECT host, value FROM samples") == [{"host": "esx01", "value": 7}]


def test_compose_accepts_its_file_only_with_every_secret():
    command = [
        program("docker-compose"),
        "--file",
        COMPOSE,
        "--env-file",
        os.devnull,
        "config",
        "--format",
        "json",
    ]
    environment = os.environ | TOKENS | {"GRAFANA_ADMIN_PASSWORD": "secret"}
    services = json.loads(subprocess.check_output(command, env=environment))["services"]
    build = services["vdiscope"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")
    for secret in (*TOKENS, "GRAFANA_ADMIN_PASSWORD"):
        assert subprocess.run(command, env=environment | {secret: ""}, capture_output=True).returncode


def test_the_commands_of_the_containers_work_with_their_configuration(data, tmp_path):
    data.mkdir()
    (tmp_path / "tls").mkdir()
    certificate = trustme.CA().issue_cert("vdiscope")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls" / "certificate.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "tls" / "key.pem")
    settings = Path(shutil.copy(COMPOSE.with_name("vdiscope.toml"), data))
    settings.write_text(settings.read_text().replace('"/tls', '"../tls'))
    serve = json.loads(re.search(r"(?m)^CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1])
    here = [re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", word).replace("/data", str(data)) for word in serve[1:]]
    with Served(data, *here) as server:
        assert server.url.startswith("https://")
        _, *check = json.loads(
            re.search(r"(?m)^HEALTHCHECK .*CMD (.*)", (DEPLOY / "Dockerfile").read_text())[1]
        )
        check = [word.replace("/data", str(data)) for word in check]
        assert run(*check).stdout == "Ready.\n"
    assert run(*check, check=False).returncode == 1
    services = yaml.safe_load(COMPOSE.read_text())["services"]
    run(*(tmp_path / word[1:] if word[0] == "/" else word for word in services["provisioning"]["command"]))
    written = tmp_path / "provisioning"
    (source,) = yaml.safe_load((written / "datasources" / "vdiscope.yaml").read_text())["datasources"]
    assert source["url"] == f"https://vdiscope:{serve[-1].rpartition(':')[2]}"
    assert source["secureJsonData"]["token"].strip("${}") in services["grafana"]["environment"]
    (provider,) = yaml.safe_load((written / "dashboards" / "vdiscope.yaml").read_text())["providers"]
    (mount,) = (
        each.split(":")[1] for each in services["grafana"]["volumes"] if each.startswith("provisioning:")
    )
    assert any((written / provider["options"]["path"].removeprefix(f"{mount}/")).glob("*.json"))


def test_the_wheel_lists_every_package():
    root = Path(__file__).parents[2]
    listed = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    source = root / "pipeline"
    assert {".".join(path.parent.relative_to(source).parts) for path in source.rglob("__init__.py")} <= {
        *listed
    }
