"""Stands for Grafana. The Go program in grafana/ is its back end, and this does what its browser does."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cache
from pathlib import Path

from filelock import FileLock
from vdiscope.dashboards.export import GENERATED

from harness import READ_TOKEN, program

DASHBOARDS = {
    path.stem.removeprefix("vdiscope-"): json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(GENERATED.glob("dashboards/*.json"))
}
ALERTS = {
    rule["title"]: rule
    for rule in json.loads((GENERATED / "alerts.json").read_text(encoding="utf-8"))["groups"][0]["rules"]
}
# Grafana's process need not run in UTC.
_LOCAL = timezone(timedelta(hours=2))
_INTERVAL_MINUTES = (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 360, 720, 1440)


class QueryError(Exception):
    pass


@cache
def back_end():
    built = Path(sys.prefix) / "go" / "grafana"
    built.mkdir(parents=True, exist_ok=True)
    with FileLock(built / "build.lock"):
        command = [program("go"), "build", "-o", f"{built}{os.sep}", "."]
        done = subprocess.run(command, cwd=Path(__file__).parent / "grafana", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return built / "grafana"


def panel(dashboard, title):
    (found,) = (each for each in DASHBOARDS[dashboard]["panels"] if each["title"] == title)
    return found


@dataclass
class Frame:
    """Each field has a name, a kind, labels and values. No rows give no fields."""

    fields: list

    @property
    def kinds(self):
        return {field["name"]: field["kind"] for field in self.fields}

    @property
    def rows(self):
        columns = (field["values"] for field in self.fields)
        return [dict(zip(self.kinds, row, strict=True)) for row in zip(*columns, strict=True)]

    @property
    def value(self):
        ((value,),) = (field["values"] for field in self.fields)
        return value

    @property
    def lines(self):
        """Each series by its labels, joined with a space, as a value for each time."""
        times, *series = self.fields or [None]
        return {
            " ".join(each["labels"].values()): dict(zip(times["values"], each["values"], strict=True))
            for each in series
        }


class Grafana:
    def __init__(self, query_url, token=READ_TOKEN):
        self._process = subprocess.Popen(
            [back_end(), "-address", query_url.rpartition("/")[2], "-database", "vdiscope"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=os.environ | {"VDISCOPE_READ_TOKEN": token},
        )

    def query(self, target, period, **variables):
        """`period` is a start and an end, and each variable a list of the chosen values."""
        start, end = period
        request = {
            "rawSql": _with_variables(target["rawSql"], variables),
            "format": target["format"],
            "from": start.astimezone(_LOCAL).isoformat(),
            "to": end.astimezone(_LOCAL).isoformat(),
            "intervalMs": 1000 * _interval_seconds(period),
        }
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline())
        if "error" in reply:
            raise QueryError(f"{reply['error']}\n{request['rawSql']}")
        for field in reply["fields"]:
            if field["kind"] == "time":
                field["values"] = [value and datetime.fromisoformat(value) for value in field["values"]]
        return Frame(reply["fields"])

    def options(self, dashboard, period):
        """What each variable of a dashboard offers, which is also what "All" stands for."""
        offered = {}
        for variable in DASHBOARDS[dashboard]["templating"].get("list", []):
            rows = self.query({"rawSql": variable["query"]["query"], "format": "table"}, period).rows
            offered[variable["name"]] = [value for row in rows for value in row.values()]
            assert all(isinstance(value, str) for value in offered[variable["name"]])
        return offered

    def show(self, dashboard, title, period, **variables):
        (target,) = panel(dashboard, title)["targets"]
        return self.query(target, period, **(variables or self.options(dashboard, period)))

    def firing(self, title, now):
        """The labels of each instance of an alert that fires."""
        query, threshold = (step["model"] for step in ALERTS[title]["data"])
        frame = self.query(query, (now - timedelta(minutes=10), now))
        if not frame.fields:
            return []
        # Grafana takes any other shape as no data.
        (number,) = (name for name, kind in frame.kinds.items() if kind != "string")
        assert frame.kinds[number] == "number"
        (condition,) = threshold["conditions"]
        assert condition["evaluator"]["type"] == "gt"
        return [row for row in frame.rows if row.pop(number) > condition["evaluator"]["params"][0]]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.communicate()


def expanded(sql, period, variables):
    """The text that the back end would send, for those who time the query server alone."""
    start, end = (f"{time:%Y-%m-%dT%H:%M:%SZ}" for time in period)
    macros = {
        "$__timeFrom()": f"cast('{start}' as timestamp)",
        "$__timeTo()": f"cast('{end}' as timestamp)",
        "$__timeFilter(time)": f"time >= '{start}' AND time <= '{end}'",
        "$__interval": f"interval '{_interval_seconds(period)} second'",
    }
    for macro, text in macros.items():
        sql = sql.replace(macro, text)
    return _with_variables(sql, variables)


def _interval_seconds(period):
    wanted = (period[1] - period[0]) / timedelta(minutes=1) / 500
    return 60 * min(_INTERVAL_MINUTES, key=lambda minutes: abs(minutes - wanted))


def _with_variables(sql, variables):
    return re.sub(r"\$\{(\w+):sqlstring\}", lambda found: _sql(variables[found[1]]), sql)


def _sql(values):
    return ",".join("'" + value.replace("'", "''").replace('"', '\\"') + "'" for value in values)
