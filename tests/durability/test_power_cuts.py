"""A power cut at each system call, from the log to the Delta commit."""

import shutil
import subprocess
import sys
import threading

import pytest

import power_cut
from faults import LONG, cpu, stored, tokens  # noqa: F401
from harness import at, program
from vdiscope.config.folder import DataFolder
from vdiscope.server import collector_process
from vdiscope.store.samples import Samples

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs strace"),
    pytest.mark.usefixtures("tokens"),
]


def cuts(data, *tasks):
    """Each folder that a cut can leave, once it is started again, with the writes acknowledged by then."""
    disk, trace, outcomes = power_cut.Disk(data), data.with_name("trace"), {}
    for task in tasks:
        work = [sys.executable, power_cut.__file__, data, *task]
        subprocess.run([program("strace"), *power_cut.STRACE, "-o", trace, *work], check=True, timeout=600)
        for line in trace.read_text().splitlines():
            disk.apply(line)
            if "O_RDONLY" not in line:
                outcomes |= dict.fromkeys(disk.outcomes(), disk.acknowledged)
    # The model has missed no call.
    assert {path: node.content for path, node in disk.names.items()} == power_cut.listing(data)
    stop = threading.Event()
    stop.set()
    for outcome, acknowledged in outcomes.items():
        power_cut.lay_out(outcome, data.with_name("cut"))
        folder = DataFolder.at(data.with_name("cut"))
        # A reader may come before any writer.
        stored(folder)
        collector_process.run(folder.create(), "127.0.0.1:0", stop, lambda address: None)
        yield folder, acknowledged
        shutil.rmtree(folder.root)
    print(f"{len(outcomes)} states of the disk")


def write(number):
    """Two hours, so that its commit has two files."""
    return f"{cpu(at(number), number)}\n{cpu(at(60 + number), number)}"


def assert_each_once(folder, acknowledged):
    values = stored(folder)["value"].to_list()
    assert all(values.count(value) == 2 for value in {*range(acknowledged), *values})


def test_a_cut_in_a_new_folder_or_after_a_kill_loses_and_doubles_nothing(data):
    data.mkdir()
    for folder, acknowledged in cuts(data, ["die", write(0)], ["collect", write(1), write(2)], ["compact"]):
        assert_each_once(folder, acknowledged)
    assert acknowledged == 3


def test_a_cut_in_a_checkpoint_loses_and_doubles_nothing(data):
    samples = Samples(DataFolder.at(data).create())
    for _ in range(19):
        samples.commit([], batch=("other", 1))
    for folder, acknowledged in cuts(data, ["collect", write(0)]):
        assert_each_once(folder, acknowledged)
    assert (acknowledged, (samples.root / "_delta_log" / "_last_checkpoint").exists()) == (1, True)
