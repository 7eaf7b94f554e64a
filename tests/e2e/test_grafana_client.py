"""The stand-in for Grafana refuses what Grafana would draw wrongly, and a dead feed never looks healthy."""

from decimal import Decimal

import pyarrow as pa
import pytest
from pyarrow import flight

from grafana_harness import ALERTS, DASHBOARDS, Grafana, QueryError
from harness import Served, at, fill, nanos, rows
from vdiscope.periods import HOUR, MINUTE, now

NANOSECONDS = pa.timestamp("ns", "UTC")
CPU = "win_cpu,host={},objectname=Processor,instance=_Total Percent_Processor_Time={} {}"


class Answering(flight.FlightServerBase):
    def __init__(self, table):
        super().__init__("grpc://127.0.0.1:0")
        self.table = table

    def get_flight_info(self, context, descriptor):
        return flight.FlightInfo(self.table.schema, descriptor, [flight.FlightEndpoint(b"t", [])], -1, -1)

    def do_get(self, context, ticket):
        return flight.RecordBatchStream(self.table)


@pytest.mark.parametrize(
    "table, complaint",
    [
        (pa.table({"time": pa.array([1], pa.timestamp("us"))}), "as nanoseconds"),
        (pa.table({"x": [Decimal(1)]}), "does not convert decimal"),
        (pa.table({"x": pa.array(["a"], pa.large_string())}), "does not convert large_utf8"),
        (pa.table({"x": [1]}, pa.schema([pa.field("x", pa.int64(), nullable=False)])), "not nullable"),
        (pa.table({"x": ["a" * 2**20] * 5}), "larger than max"),
        (pa.table({"Time": pa.array([1], NANOSECONDS), "x": [1]}), "no time column"),
        (pa.table({"time": pa.array([2, 1], NANOSECONDS), "host": ["a", "b"], "x": [1, 2]}), "sorted"),
    ],
)
def test_the_client_is_strict(table, complaint):
    with (
        Answering(table) as server,
        Grafana(f"127.0.0.1:{server.port}") as grafana,
        pytest.raises(QueryError, match=complaint),
    ):
        grafana.query({"rawSql": "", "format": "time_series"}, (at(), at(1)))


def test_a_dead_feed_shows_no_figure_as_the_present(data):
    """One machine was saturated when its data stopped, long ago. Another's clock is a day ahead."""
    times = [("old", at(minute)) for minute in range(20)] + [("ahead", now() + 24 * HOUR)]
    fill(data, "\n".join(CPU.format(host, 99, nanos(time)) for host, time in times))
    assert rows(data, "SELECT count(*) AS n FROM incidents WHERE rule = 'cpu_high'") == [{"n": 1}]
    with Served(data) as server, Grafana(server.query_url) as grafana:
        period = now() - HOUR, now() + MINUTE
        numbers = [each["title"] for each in DASHBOARDS["fleet"]["panels"] if each["type"] == "stat"]
        assert [grafana.show("fleet", title, period).value for title in numbers] == [None] * 4
        assert not grafana.show("fleet", "What is wrong now", period).rows
        assert [title for title in ALERTS if grafana.firing(title, now())] == ["vdiscope has no fresh data"]


def test_a_machine_past_the_warning_level_raises_only_the_warning(data):
    start = now() - 20 * MINUTE
    fill(data, "\n".join(CPU.format("warm", 85, nanos(start + minute * MINUTE)) for minute in range(20)))
    with Served(data) as server, Grafana(server.query_url) as grafana:
        fired = [(title, each["place"]) for title in ALERTS for each in grafana.firing(title, now())]
    assert fired == [("Saturation warning", "warm")]
