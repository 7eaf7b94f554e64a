"""What 10,000 findings on one machine cost a cycle of the jobs, in CPU seconds.

    python tests/bench/many_findings.py

The findings are slow launches. In one case each is of another application and all are within a day, while the
machine's CPU is saturated. In the other they are spread over a month. Each cycle adds a minute of live data.
"""

import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import at, fill, nanos, rows, store_live
from made_up_lines import cpu, launch, sent
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs

FINDINGS = 10_000


def cycle_seconds(minutes, seconds):
    """The median of five cycles, and the findings. A warm launch is slow from 15 seconds."""
    lines = [
        f"{launch('xa1', f'app{index}', seconds)} {nanos(at(0, index * minutes * 60 // FINDINGS))}"
        for index in range(FINDINGS)
    ]
    with tempfile.TemporaryDirectory() as data:
        fill(data, "\n".join([*lines, *sent(range(minutes - 1440, minutes), cpu("xa1", 99))]))
        jobs, spent = Jobs(DataFolder.at(data)), []
        for minute in range(minutes, minutes + 5):
            store_live(data, "\n".join(sent([minute], cpu("xa1", 99), launch("xa1", "new", seconds))))
            began = time.process_time()
            jobs.derive()
            spent.append(time.process_time() - began)
        return statistics.median(spent), len(rows(data, "SELECT rule FROM findings"))


def main():
    for name, minutes in (("within a day", 1440), ("over a month", 30 * 1440)):
        (calm, _), (troubled, count) = cycle_seconds(minutes, 5), cycle_seconds(minutes, 20)
        print(f"{count:,} findings {name}: a cycle takes {troubled:.2f} s, and without them {calm:.2f} s")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
