"""Simulated Telegraf agents, through the Go program in agents/."""

import gzip
import json
import math
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import numpy as np
from measuring import prepared

import vdiscope
from harness import WRITE_TOKEN, program, rows

# A Monday.
START = datetime(2026, 3, 2, tzinfo=UTC)
BATCH_LINES = 5000
_OTHER_FILES = 500


@cache
def agents_program():
    built = Path(sys.prefix) / "go" / "bench"
    subprocess.run(
        [program("go"), "build", "-o", f"{built}{os.sep}", "."],
        cwd=Path(__file__).parent / "agents",
        check=True,
    )
    return built / "agents"


def agents_command(command, **flags):
    return [agents_program(), command, *(f"-{name}={value}" for name, value in flags.items())]


def start_live(options, url, *, hosts, seconds, **flags):
    """Agents that send the present. The process prints its totals when it ends."""
    flags |= {"seed": options.seed, "seats": options.seats, "hosts": hosts, "seconds": round(seconds)}
    # Where the system allows too few open files, agents share connections.
    flags["sharing"] = 1 + hosts // (resource.getrlimit(resource.RLIMIT_NOFILE)[1] - _OTHER_FILES)
    command = agents_command("live", address=url.removeprefix("http://"), token=WRITE_TOKEN, **flags)
    return subprocess.Popen(command, stdout=subprocess.PIPE)


@dataclass
class Bodies:
    """Gzipped requests in a file, and what the generator counted as it made them."""

    file: Path
    totals: dict

    @property
    def values(self):
        return self.totals["values"]

    def texts(self):
        with self.file.open("rb") as file:
            while length := int.from_bytes(file.read(4), "little"):
                yield gzip.decompress(file.read(length))

    def send(self, url, connections=4):
        flags = {"address": url.removeprefix("http://"), "token": WRITE_TOKEN, "connections": connections}
        subprocess.run(agents_command("send", file=self.file, **flags), check=True, stdout=subprocess.DEVNULL)


def bodies(options, *, hosts, seconds, start=START, interval=10, lines=BATCH_LINES, catalog=False):
    """With `lines=0`, each collection of each agent is a request of its own."""
    flags = {"seed": options.seed, "seats": options.seats, "hosts": hosts, "start": int(start.timestamp())}
    flags |= {"seconds": round(seconds), "interval": interval, "lines": lines, "catalog": catalog}

    def make(folder):
        totals = subprocess.check_output(agents_command("make", file=folder / "bodies", **flags))
        (folder / "totals.json").write_bytes(totals)

    folder = prepared(options, "-".join(["bodies", *map(str, flags.values())]), make)
    return Bodies(folder / "bodies", json.loads((folder / "totals.json").read_bytes()))


def check_sum(name, totals, count, total):
    """VictoriaMetrics keeps about 12 digits."""
    expected = totals["checked_count"], totals["checked_sum"]
    assert count == expected[0] and math.isclose(total, expected[1], rel_tol=1e-9), (
        name,
        count,
        total,
        expected,
    )


def check_stored(data, totals):
    """Every value is there once, and every number bit for bit."""
    count = bits = 0
    with vdiscope.connect(data) as connection:
        for batch in connection.sql("SELECT value FROM samples").to_arrow_reader():
            count += len(batch)
            bits += int(batch["value"].drop_null().to_numpy().view(np.uint64).sum())
    assert (count, bits % 2**64) == (totals["values"], totals["bits"]), (count, totals)
    checked = "FROM samples WHERE object = 'Processor' AND counter = 'Percent_Processor_Time'"
    check_sum(
        "vdiscope", totals, *rows(data, f"SELECT count(*) AS n, sum(value) AS total {checked}")[0].values()
    )
