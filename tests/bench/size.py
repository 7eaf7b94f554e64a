"""Bytes a value after compaction, for one day of a few hosts at 10 s."""

from ingest import collect_and_compact
from load import bodies, check_stored
from measuring import Result, say, scratch
from peers import VictoriaMetrics

from vdiscope.config.folder import DataFolder
from vdiscope.store.samples import Samples


def prepare(options):
    return bodies(options, hosts=max(options.hosts // 25, 1), seconds=86400 * options.scale)


def measure(options):
    sent = prepare(options)
    say(f"{sent.totals['noisy'] / sent.values:.1%} of {sent.values:,} values are noisy doubles")
    with scratch(options) as data:
        collect_and_compact(data, sent)
        check_stored(data, sent.totals)
        ours = sum(file.size for file in Samples(DataFolder.at(data)).files())
    with scratch(options) as folder, VictoriaMetrics(options, folder) as peer:
        sent.send(peer.url)
        peer.settle(sent)
        peer.check(sent.totals)
        theirs = peer.stored_bytes()
    yield Result(
        "Size, lossless", "bytes/value", ours / sent.values, theirs / sent.values, peer.name, at_most=1
    )
