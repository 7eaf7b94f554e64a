"""Runs the benchmarks, checks their answers, and prints one table. See docs/performance.md."""

import argparse
import compileall
import importlib
import sys
import traceback
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1] / "support"))

from measuring import say

import vdiscope

# Each is a module with `prepare(options)`, and `measure(options)`, which yields results.
ROWS = [
    "ingest",
    "size",
    "fleet_queries",
    "large_fleet_queries",
    "dashboards_at_once",
    "raw_queries",
    "esxtop_import",
    "wide_report",
    "job_cycle",
    "large_cycle",
    "startup",
    "commands",
    "realtime",
    "steady",
    "late_hour",
    "month",
    "growth",
]


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    option = parser.add_argument
    option("rows", nargs="*", metavar="ROW", default=ROWS, help="which to run")
    option("--skip", action="append", default=[], choices=ROWS, metavar="ROW", help="leave this one out")
    option("--prepare", action="store_true", help="only make the inputs")
    option("--work", type=Path, default=Path("vdiscope-bench"), help="where inputs are kept between runs")
    option("--seed", type=int, default=1, help="of all simulated data")
    option("--hosts", type=int, default=200, help="the size of the fleet")
    option("--seats", type=int, default=10, help="the most sessions on a host; 10 gives 143 values")
    option(
        "--scale", type=float, default=1, help="multiplies the length of ingest's, size's and import's input"
    )
    option("--agents", type=int, default=10_000, help="for realtime, steady, late_hour and large_cycle")
    option("--minutes", type=float, default=15, help="for realtime")
    option("--victoria-metrics", default="victoria-metrics", metavar="PATH", help="the program")
    option("--influxd", default="influxd", metavar="PATH", help="the program, or '' to leave it out")
    option("--other", metavar="PATH", help="the vdiscope command of release 0.1.0, for month and growth")
    options = parser.parse_args()
    for row in set(options.rows) - set(ROWS):
        parser.error(f"{row} is not one of {', '.join(ROWS)}")
    options.work = options.work.resolve()
    return options


def _figure(number):
    return "" if number is None else f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def cells(result):
    times = "x" if result.peer else ""
    bounds = {">=": result.at_least, "<=": result.at_most}
    return [
        result.work,
        result.unit,
        _figure(result.measured),
        f"{_figure(result.peer)} {result.peer_name}".strip(),
        _figure(result.ratio),
        "".join(f"{sign} {bound:g}{times}" for sign, bound in bounds.items() if bound is not None),
        {True: "yes", False: "NO", None: ""}[result.met],
    ]


def print_table(results):
    lines = [["Work", "Unit", "Measured", "Peer", "Ratio", "Target", "Met"], *map(cells, results)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|")


def main():
    """A missed target shows in the table. Only a row that fails, as on a wrong answer, fails the run."""
    options, results, failed = parse_options(), [], []
    # As pip does. Otherwise an editable install may compile its source at every start.
    compileall.compile_dir(Path(vdiscope.__file__).parent, quiet=1)
    for row in (row for row in options.rows if row not in options.skip):
        say(f"Starting {row}")
        try:
            module = importlib.import_module(row)
            module.prepare(options)
            for result in [] if options.prepare else module.measure(options):
                say("  ".join(cells(result)))
                results.append(result)
        except Exception:
            traceback.print_exc()
            failed.append(row)
    if results:
        print_table(results)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
