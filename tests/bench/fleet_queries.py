"""The dashboards' fleet questions through Flight, against the same questions in MetricsQL."""

from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from measuring import Result, median_seconds, prepared, scratch
from peers import VictoriaMetrics
from pytest import approx
from stores import END, history, store
from vdiscope.dashboards.queries import summed_up

from flight_client import call_options, connected, statement
from harness import Served

# Each range with its step in the dashboards, and the view of pools that has that step.
RANGES = {"24 hours": (86400, 300, "fleet_minutes"), "7 days": (7 * 86400, 3600, "fleet_hours")}
WHOLE_HOUR = END.replace(minute=0)
REPEATS = 15


@dataclass(frozen=True)
class Fleet:
    hosts: int
    days: float
    # Seconds between samples, on both sides.
    interval: int
    # One for each range.
    targets: tuple[float, float]


def small_fleet(options):
    return Fleet(options.hosts, 7.5, 60, (1, 3))


def prepare_fleet(options, fleet):
    shape = {"hosts": fleet.hosts, "days": fleet.days, "interval": fleet.interval}

    def load_peer(folder):
        sent = history(options, **shape)
        with VictoriaMetrics(options, folder) as peer:
            sent.send(peer.url)
            peer.settle(sent)
            peer.check(sent.totals)

    peer = prepared(options, f"victoria-{options.seed}-{options.seats}-{fleet.hosts}", load_peer)
    return store(options, **shape), peer


def fetch(client, sql):
    """Grafana's two calls, on a connection that stays open."""
    [endpoint] = client.get_flight_info(statement(sql), call_options()).endpoints
    return client.do_get(endpoint.ticket, call_options()).read_all()


def questions(seconds, step, pools):
    """Each in SQL and in MetricsQL, with the end of its range, and its step if it has one."""

    def ends(until):
        return [f"TIMESTAMPTZ '{time}'" for time in (until - timedelta(seconds=seconds), until)]

    def rows(until):
        return f"figures_between({', '.join(ends(until))})"

    cpu, our_cpu = "win_cpu_Percent_Processor_Time", summed_up("cpu_pct")
    disk = '{__name__=~"win_diskio_Disk_(Reads|Writes)_persec"}'
    top = f"SELECT host, {our_cpu} FROM {{}} GROUP BY 1 ORDER BY 2 DESC LIMIT 10"
    their_top = f"topk(10, avg_over_time({cpu}[{seconds}s]))"
    start, end = ends(WHOLE_HOUR)
    return {
        "IOPS a user": (
            f"SELECT host, {summed_up('iops_per_user')} FROM {rows(WHOLE_HOUR)} GROUP BY 1",
            f"sum by (host) (sum_over_time({disk}[{seconds}s]))"
            f" / sum by (host) (sum_over_time(win_sessions_Active_Sessions[{seconds}s]))",
            WHOLE_HOUR,
            None,
        ),
        "top hosts by CPU": (top.format(rows(WHOLE_HOUR)), their_top, WHOLE_HOUR, None),
        "top hosts, from half past": (top.format(rows(END)), their_top, END, None),
        "fleet trend": (
            f"SELECT epoch_ms(time) // {1000 * step}, {our_cpu} FROM {pools}"
            f" WHERE time >= {start} AND time < {end} GROUP BY 1 ORDER BY 1",
            f"avg(avg_over_time({cpu}[{step}s]))",
            WHOLE_HOUR,
            step,
        ),
    }


def _ask_peer(peer, query, seconds, until, step):
    # Its windows hold their end and not their start.
    last = int(until.timestamp()) - 1
    if step:
        first = last - seconds + step
        return peer.call("/api/v1/query_range", query=query, start=first, end=last, step=step, nocache=1)
    return peer.call("/api/v1/query", query=query, time=last, nocache=1)


def _peer_answer(reply, step):
    found = reply.json()["data"]["result"]
    if step:
        return {time // step: float(value) for time, value in found[0]["values"]}
    return {each["metric"]["host"].lower(): float(each["value"][1]) for each in found}


def measure_fleet(options, fleet):
    ours, theirs = prepare_fleet(options, fleet)
    with (
        scratch(options, ours) as data,
        Served(data, "--only", "query") as server,
        connected(server) as client,
        VictoriaMetrics(options, theirs) as peer,
    ):
        for (period, (seconds, *trend)), target in zip(RANGES.items(), fleet.targets, strict=True):
            for name, (sql, query, until, step) in questions(seconds, *trend).items():
                ask = partial(fetch, client, sql)
                ask_peer = partial(_ask_peer, peer, query, seconds, until, step)
                answer = dict(zip(*ask().to_pydict().values(), strict=True))
                assert answer and answer == approx(_peer_answer(ask_peer(), step), rel=1e-8), name
                rates = [1 / each for each in median_seconds(ask, ask_peer, repeats=REPEATS)]
                work = f"{fleet.hosts:,} hosts, {period}: {name}"
                yield Result(work, "queries/s", *rates, peer.name, at_least=target)


def prepare(options):
    prepare_fleet(options, small_fleet(options))


def measure(options):
    return measure_fleet(options, small_fleet(options))
