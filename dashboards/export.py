"""Writes Grafana's provisioning folder from the generated files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vdiscope.config.query import DATABASE
from vdiscope.definitions.rules import Rule

from .levels import with_levels

GENERATED = Path(__file__).parent / "generated"
# The name of the data source, and of the folder in Grafana.
NAME = "vdiscope"


def as_text(content: Any) -> str:
    """JSON, which is also YAML."""
    return json.dumps(content, indent=1, ensure_ascii=False) + "\n"


def export_grafana(target: Path, *, url: str, mounted_at: str, rules: Mapping[str, Rule]) -> None:
    files = {
        f"datasources/{NAME}.yaml": _data_source(url),
        f"dashboards/{NAME}.yaml": _provider(mounted_at),
        f"alerting/{NAME}.yaml": _read(GENERATED / "alerts.json"),
    }
    for path in GENERATED.glob("dashboards/*.json"):
        files[f"dashboards/{NAME}/{path.name}"] = with_levels(_read(path), rules)
    for name, content in files.items():
        path = target / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(as_text(content), encoding="utf-8")
    # Grafana logs an error at each start if this is missing.
    (target / "plugins").mkdir(exist_ok=True)


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8"))


def _data_source(url: str) -> dict[str, Any]:
    source = {
        "name": NAME,
        "uid": NAME,
        "type": "influxdb",
        "access": "proxy",
        "url": url,
        "jsonData": {
            "version": "SQL",
            "dbName": DATABASE,
            # Grafana does not take this from the URL's scheme.
            "insecureGrpc": url.startswith("http://"),
            "timeInterval": "1m",
        },
        "secureJsonData": {"token": "${VDISCOPE_READ_TOKEN}"},
    }
    return {"apiVersion": 1, "datasources": [source]}


def _provider(mounted_at: str) -> dict[str, Any]:
    path = f"{mounted_at.rstrip('/')}/dashboards/{NAME}"
    provider = {"name": NAME, "folder": NAME, "type": "file", "options": {"path": path}}
    return {"apiVersion": 1, "providers": [provider]}
