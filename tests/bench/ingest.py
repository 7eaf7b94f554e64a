"""Values per CPU-second, from start to clean stop, for both shapes of request."""

from load import BATCH_LINES, bodies, check_stored
from measuring import Result, cpu_of, python, say, scratch
from peers import InfluxDB, VictoriaMetrics

from harness import Served

COMPACT = """
import sys
from vdiscope.config.folder import DataFolder
from vdiscope.periods import now
from vdiscope.store.compaction import compact
from vdiscope.store.samples import Samples
list(compact(Samples(DataFolder.at(sys.argv[1])), now(), settle=True))
"""
# Each shape's hosts as a multiple of --hosts, its seconds of data, lines in a body, and connections.
SHAPES = {"5,000-line batches": (1, 3 * 3600, BATCH_LINES, 4), "a request per agent": (5, 1800, 0, 32)}
# InfluxDB is several times slower, so it is compared on a shorter stream.
INFLUX_SHARE = 1 / 5


def _load(options, shape, share=1):
    fleets, seconds, lines, connections = SHAPES[shape]
    seconds *= options.scale * share
    return bodies(options, hosts=fleets * options.hosts, seconds=seconds, lines=lines), connections


def prepare(options):
    for shape in SHAPES:
        _load(options, shape)
        if options.influxd:
            _load(options, shape, INFLUX_SHARE)


def collect_and_compact(data, sent, connections=4):
    """Returns the CPU seconds. Compaction belongs to the jobs' process, so here it gets one of its own."""
    with Served(data, "--only", "collector") as server:
        sent.send(server.url, connections)
        return cpu_of(server.stop) + cpu_of(lambda: python(COMPACT, data))


def _serve_all(data, sent, connections):
    with Served(data) as server:
        sent.send(server.url, connections)
        return cpu_of(server.stop)


def _our_rate(options, serve, sent, connections):
    with scratch(options) as data:
        seconds = serve(data, sent, connections)
        check_stored(data, sent.totals)
    say(f"vdiscope took {seconds:.2f} CPU-s for {sent.values:,} values")
    return sent.values / seconds / 1e6


def _peer_rate(options, kind, sent, connections):
    with scratch(options) as folder:
        with kind(options, folder) as peer:
            sent.send(peer.url, connections)
            peer.settle(sent)
            seconds = cpu_of(peer.stop)
        # Started again, so that the check is not in its time.
        with kind(options, folder) as peer:
            peer.check(sent.totals)
    say(f"{kind.name} took {seconds:.2f} CPU-s")
    return sent.values / seconds / 1e6


def measure(options):
    unit = "M values/CPU-s"
    for shape in SHAPES:
        load, name = _load(options, shape), f"Ingest, {shape}"
        alone = _our_rate(options, collect_and_compact, *load)
        victoria = _peer_rate(options, VictoriaMetrics, *load), VictoriaMetrics.name
        yield Result(f"{name}: collector and store", unit, alone, *victoria, at_least=3)
        yield Result(
            f"{name}: with all jobs", unit, _our_rate(options, _serve_all, *load), *victoria, at_least=2
        )
        if options.influxd:
            load = _load(options, shape, INFLUX_SHARE)
            alone, influx = (
                _our_rate(options, collect_and_compact, *load),
                _peer_rate(options, InfluxDB, *load),
            )
            yield Result(f"{name}: collector and store, short", unit, alone, influx, InfluxDB.name)
