"""A month of 500 VMs at 5 minutes, as line protocol: its import, `rebuild` and its analysis report.

With `--other`, each command is timed against that of another build.
"""

import os
import shutil
from datetime import timedelta

import numpy as np
import polars as pl
from load import START
from measuring import Result, prepared, say, scratch, timed_command
from pytest import approx

from harness import VDISCOPE, rows

VMS, DAYS, STEP_SECONDS = 500, 30, 300
LINE = "win_cpu,host=vm{},objectname=Processor,instance=_Total Percent_Processor_Time={} {}000000000"


def _readings(seed):
    """Simulated. Most VMs idle, a quarter are out of CPU now and then, and some are off for days."""
    random, steps = np.random.default_rng(seed), DAYS * 86400 // STEP_SECONDS
    seconds = int(START.timestamp()) + np.cumsum(STEP_SECONDS + (random.random(steps) < 0.03))
    cpu = random.lognormal(0, 1, VMS) * random.lognormal(0, 0.5, (steps, VMS))
    runs = np.ones((steps, VMS), bool)
    for vm in range(VMS):
        for start in random.integers(steps, size=random.geometric(1 / 40) * (random.random() < 0.25)):
            cpu[start : start + int(random.lognormal(1.5, 1.6)) + 1, vm] += random.uniform(80, 95)
        if random.random() < 0.3:
            start = random.integers(steps)
            runs[start : start + random.integers(steps), vm] = False
    step, vm = np.nonzero(runs)
    return pl.DataFrame({"vm": vm, "cpu": cpu[runs].clip(0, 100).round(1), "second": seconds[step]})


def prepare(options):
    def make(folder):
        lines = _readings(options.seed).select(pl.format(LINE, "vm", "cpu", "second"))
        lines.write_csv(folder / "month.lp", include_header=False, quote_style="never")

    return prepared(options, f"month-{options.seed}", make) / "month.lp"


def _check(data, readings):
    expected = {"n": readings.height, "total": approx(readings["cpu"].sum(), rel=1e-9)}
    assert rows(data, "SELECT count(*) AS n, sum(value) AS total FROM samples") == [expected]
    assert rows(data, "SELECT count(*) AS n, sum(cpu_pct) AS total FROM host_minutes") == [expected]
    # The rule needs three readings of 80%, and one calm reading may lie among them.
    high = (pl.col("cpu") > 80).cast(pl.Int8)
    certain, possible = (
        {f"vm{vm}" for vm in readings.filter(high.rolling_sum(size).over("vm") >= 3)["vm"]} for size in (3, 5)
    )
    found = {row["host"] for row in rows(data, "SELECT DISTINCT host FROM findings WHERE rule = 'cpu_high'")}
    assert certain and certain <= found <= possible, (certain - found, found - possible)


def _commands(options, program, file, check=lambda data: None):
    """The seconds and the peak memory of each."""
    period = ["--from", f"{START:%F}", "--to", f"{START + timedelta(days=DAYS + 1):%F}"]
    with scratch(options) as folder:
        data, page, taken = folder / "data", folder / "report.html", {}
        commands = {"import": [file], "rebuild": [], "report": ["analysis", "--out", page, *period]}
        for name, arguments in commands.items():
            before = sum(os.times()[2:4])
            taken[name] = seconds, gb = timed_command([program, name, *arguments, "--data", data])
            say(
                f"{program} {name} took {seconds:.1f} s, {sum(os.times()[2:4]) - before:.1f} CPU-s and {gb:.2f} GB"
            )
            check(data)
        assert f"vm{VMS - 1}" in page.read_text()
    return taken


def measure(options):
    file, readings = prepare(options), _readings(options.seed)
    ours = _commands(options, VDISCOPE, file, lambda data: _check(data, readings))
    theirs = _commands(options, shutil.which(options.other), file) if options.other else {}
    for name, (seconds, gb) in ours.items():
        work, (other_seconds, other_gb) = f"A month of {VMS} VMs: {name}", theirs.get(name, (None, None))
        peer = "the other build" if theirs else ""
        yield Result(work, "s", seconds, other_seconds, peer, at_most=0.333 if theirs else None)
        yield Result(f"{work}, peak memory", "GB", gb, at_most=1 if name == "import" else None)
        if theirs:
            yield Result(f"{work}, peak memory of the other build", "GB", other_gb)
