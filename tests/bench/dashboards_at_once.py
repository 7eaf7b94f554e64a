"""Each dashboard's panels and annotations, sent at once, on 90 days of a large estate with "All" machines chosen."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from fleet_queries import fetch
from large_estate import DAYS, large_estate
from measuring import Result, median_seconds, say, scratch
from pyarrow import flight
from pytest import approx
from stores import END
from vdiscope.dashboards.queries import MOST_ROWS

import vdiscope
from flight_client import connected
from grafana_harness import DASHBOARDS, expanded
from harness import Served
from vdiscope.periods import DAY, HOUR

REPEATS = 3


def prepare(options):
    return large_estate(options)


def _sql(text, period, chosen):
    """The estate's last minute stands for the present, so the panels that show it have rows."""
    return expanded(text, period, chosen).replace("now()", f"TIMESTAMPTZ '{END}'")


def queries(dashboard, period, ask):
    """By title. The variable's own query goes first, as in Grafana, and is not among them."""
    chosen = {}
    for variable in dashboard["templating"].get("list", []):
        offered = ask(_sql(variable["query"]["query"], period, {})).column(0).to_pylist()
        chosen[variable["name"]] = offered if variable.get("includeAll") else offered[-1:]
    targets = {each["name"]: each["target"] for each in dashboard["annotations"]["list"]}
    targets |= {
        panel["title"]: target for panel in dashboard["panels"] for target in panel.get("targets", [])
    }
    return {title: _sql(target["rawSql"], period, chosen) for title, target in targets.items()}


def _check(title, ours, plain):
    """Rows that tie may come in any order, so each column of numbers is compared by its sum."""
    assert (ours.column_names, len(ours)) == (plain.column_names, len(plain)), title
    if len(ours) == MOST_ROWS:
        # The limit may fall among rows that tie, as the copies of a finding do.
        return
    numbers = [field.name for field in plain.schema if field.type == pa.float64()]
    sums = [[pc.sum(table[name], min_count=0).as_py() for name in numbers] for table in (ours, plain)]
    assert sums[0] == approx(sums[1], rel=1e-9), title


def _at_once(ask, asked):
    with ThreadPoolExecutor(len(asked)) as threads:
        return dict(zip(asked, threads.map(ask, asked.values()), strict=True))


def _seconds(ask, asked, repeats):
    """A dashboard with a panel that passes one of the server's limits never loads."""
    try:
        return median_seconds(partial(_at_once, ask, asked), repeats=repeats)[0]
    except flight.FlightError as error:
        if "under [query]" not in str(error):
            raise
        say(error)
        return math.inf


def measure(options):
    with (
        scratch(options, prepare(options)) as data,
        Served(data, "--only", "query") as server,
        connected(server) as client,
        vdiscope.connect(data) as plain,
    ):
        ask = partial(fetch, client)
        for name, dashboard in DASHBOARDS.items():
            work, own = f"Dashboard {name}, {options.agents:,} machines", dashboard["time"]["from"][4:]
            asked = queries(dashboard, (END - int(own[:-1]) * {"h": HOUR, "d": DAY}[own[-1]], END), ask)
            # This round also starts the workers.
            for title, answer in _at_once(ask, asked).items():
                _check(title, answer, plain.sql(asked[title]).to_arrow_table())
            yield Result(f"{work}: its own {own}", "s", _seconds(ask, asked, REPEATS), at_most=1)
            asked = queries(dashboard, (END - DAYS * DAY, END), ask)
            yield Result(f"{work}: all {DAYS}d", "s", _seconds(ask, asked, 1), at_most=1)
