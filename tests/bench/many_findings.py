"""What 10,000 findings on one machine cost the job that groups them, in CPU seconds.

    python tests/bench/many_findings.py

The findings are slow launches. In one case each is of another application and all are within a day, while the
machine's CPU is saturated. In the other they are spread over a month. Each cycle adds a minute of live data.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import at, fill, nanos, rows
from made_up_lines import cpu, launch, sent
from vdiscope.detect import jobs

FINDINGS = 10_000


def main():
    spent, regroup = [], jobs.regroup

    def timed(work):
        began = time.process_time()
        regroup(work)
        spent.append(time.process_time() - began)

    jobs.regroup = timed
    for name, minutes in (("within a day", 1440), ("over a month", 30 * 1440)):
        lines = [
            f"{launch('xa1', f'app{index}', 20)} {nanos(at(0, index * minutes * 60 // FINDINGS))}"
            for index in range(FINDINGS)
        ]
        with tempfile.TemporaryDirectory() as data:
            fill(data, "\n".join([*lines, *sent(range(minutes - 1440, minutes), cpu("xa1", 99))]))
            cycles = []
            for minute in range(minutes, minutes + 3):
                spent.clear()
                began = time.process_time()
                fill(data, "\n".join(sent([minute], cpu("xa1", 99), launch("xa1", "new", 20))))
                cycles.append((sum(spent), time.process_time() - began))
            count = rows(data, "SELECT count(*) AS count FROM findings")[0]["count"]
            grouping, cycle = sorted(cycles)[1]
            print(
                f"{count:,} findings {name}: {grouping:.2f} s to group them, {cycle:.2f} s for the whole cycle"
            )
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")


if __name__ == "__main__":
    main()
