"""How many simulated faults are found, with the right cause and culprit, and how many incidents are real.

    python tests/bench/accuracy.py 1                 one day of 48 machines, in under a minute
    python tests/bench/accuracy.py --days 4 1 2 3    more faults
    python tests/bench/accuracy.py --healthy 1       no faults, so every incident is a burst or false
    python tests/bench/accuracy.py --fortnight 1     200 machines, for what needs a site's own baseline

docs/simulation.md defines the scores. Each miss is described on standard error. PAL's fixed thresholds are
applied to the same minutes for comparison.
"""

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))

from harness import derive, rows, store_live
from vdiscope.periods import DAY, Period
from vdiscope.simulation import KINDS, fortnight, rough_estate
from vdiscope.simulation.programs import EVERYDAY

SLACK = timedelta(minutes=15)
IN_A_FORTNIGHT = 44
# A burst is no fault, but one that truly holds a machine's CPU this high for so long is no false alarm either.
SATURATED_PCT, SATURATED_MINUTES = 80, 10
GROUPS = ("step", "ragged", "ramp", "mild", "overlapping", "all")
# PAL's warning and critical levels, for the counters that the estate sends. It reads Windows logs only.
PAL = [
    ("cpu", "cpu_pct", "role NOT IN ('esxi', 'hyperv')", 50, 80),
    ("cpu", "cpu_pct", "role = 'hyperv'", 75, 90),
    ("cpu", "cpu_queue_per_cpu", "role <> 'esxi'", 2, 10),
    ("memory", "100 - mem_available_pct", "role <> 'esxi'", 90, 95),
    ("memory", "mem_commit_pct", "role <> 'esxi'", 80, 90),
    ("storage", "disk_latency_ms", "role <> 'esxi'", 15, 25),
    ("network", "net_busy_pct", "role <> 'esxi'", 30, 50),
    ("web", "aspnet_queue", "true", 2, 10),
    ("web", "aspnet_execution_ms", "true", 5000, 8000),
    ("broker", "broker_busy_threads", "true", 9.99, 15.99),
]


@dataclass(frozen=True)
class Raised:
    host: str | None
    pool: str | None
    resource: str
    severity: str
    start: datetime
    end: datetime
    summary: str
    culprit: str | None = None
    # The machines of an incident's findings.
    members: tuple[str, ...] = ()


def fill_with(estate, data):
    for part in Period(estate.plan.start, estate.plan.end).split(DAY / 4):
        store_live(data, estate.lines(part.start, part.end))
    (data / "inventory.csv").write_text(estate.inventory_csv())


def raised_by_vdiscope(data, view):
    sql = "SELECT incident_id, list(host) AS hosts FROM findings WHERE host IS NOT NULL GROUP BY ALL"
    members = {row["incident_id"]: row["hosts"] for row in rows(data, sql)}
    return [
        Raised(
            *(row[name] for name in ("host", "pool", "resource", "severity", "started_at", "last_seen_at")),
            summary=row["rule"],
            culprit=row["culprit"] if view == "incidents" else None,
            members=tuple(members.get(row["incident_id"], ())) if view == "incidents" else (),
        )
        for row in rows(data, f"FROM {view} ORDER BY started_at")
    ]


def raised_by_pal(data):
    """PAL cuts a log into 30 slices and judges each slice's mean. Here a log is one host's day.

    Slices in a row count as one alert, which is kinder to PAL than its own report is.
    """
    slices = " UNION ALL ".join(
        f"""SELECT host, any_value(pool) AS pool, '{resource}' AS resource, avg({value}) > {critical} AS critical,
                   time_bucket(INTERVAL 48 MINUTE, time) AS slice
            FROM host_minutes WHERE {where} GROUP BY host, slice HAVING avg({value}) > {warning}"""
        for resource, value, where, warning, critical in PAL
    )
    return [
        Raised(**row)
        for row in rows(
            data,
            f"""SELECT host, any_value(pool) AS pool, resource,
                       if(bool_or(critical), 'critical', 'warning') AS severity,
                       min(slice) AS start, max(slice) + INTERVAL 48 MINUTE AS "end", resource AS summary
                FROM (SELECT *, epoch(slice) / 2880
                                - dense_rank() OVER (PARTITION BY host, resource ORDER BY slice) AS run
                      FROM ({slices}))
                GROUP BY host, resource, run""",
        )
    ]


def saturated_minutes(estate):
    """For each machine, the ends of the stretches in which its true CPU was saturated."""
    mean = pl.col("cpu_pct").rolling_mean(SATURATED_MINUTES).over("host")
    times = defaultdict(list)
    for time, host in estate.truth().filter(mean >= SATURATED_PCT).select("time", "host").rows():
        times[host].append(time)
    return times


def at_once(raised, fault):
    return raised.end >= fault.start - SLACK and (fault.end is None or raised.start <= fault.end + SLACK)


def time_shared(fault, raised):
    return min(raised.end, fault.end or raised.end) - max(raised.start, fault.start)


def touches(raised, fault):
    """The fault was going on at that place and time."""
    on_machine = {raised.host, *raised.members} & {*fault.affected}
    return at_once(raised, fault) and bool(on_machine or (not raised.host and raised.pool == fault.pool))


def shows(raised, fault):
    return touches(raised, fault) and raised.resource in KINDS[fault.kind].causes


def names_the_cause(raised, fault, *, pools_by_host):
    """The right resource on the machine at fault, or for a whole pool on that pool."""
    hypervisors = [name for name in fault.affected if re.match("esx|hv", name)]
    if not fault.host:
        # A pool on one hypervisor cannot be told from that hypervisor.
        place = raised.pool == fault.pool and (pools_by_host or raised.host is None)
        place |= hypervisors == [raised.host]
    elif fault.culprit.vm:
        # What is short is its hypervisor's, so either may be named.
        place = raised.host in (fault.host, *hypervisors)
    else:
        place = raised.host == fault.host
    return shows(raised, fault) and place


def words(text):
    """`group_policy` and "Group Policy" are the same."""
    return " " + " ".join(re.findall("[a-z0-9]+", (text or "").lower())) + " "


def names_the_culprit(raised, fault):
    return all(words(name) in words(raised.culprit) for name in fault.culprit.names)


def blames_someone(raised, fault):
    suspects = {*fault.affected, *EVERYDAY, "MsMpEng", "svchost"} - {fault.host, raised.host}
    said = words(raised.culprit)
    return bool(re.search(r"user\d", said)) or any(words(name) in said for name in suspects)


def score_faults(estate, findings, incidents, counts, say, *, pools_by_host=False):
    for fault in estate.incidents:
        near = [each for each in incidents if touches(each, fault)]
        right = [each for each in near if names_the_cause(each, fault, pools_by_host=pools_by_host)]
        marks = {"found": any(shows(each, fault) for each in findings), "cause": bool(right)}
        # Without per-session counters the data does not hold the program.
        if fault.culprit.names and (estate.plan.per_session_from or not fault.culprit.process):
            marks["culprit"] = any(shows(each, fault) and names_the_culprit(each, fault) for each in near)
        elif right and not fault.culprit.names:
            marks["nobody"] = not blames_someone(max(right, key=partial(time_shared, fault)), fault)
        for group in ("overlapping" if fault.overlapping else fault.shape, "all"):
            for mark, passed in marks.items():
                counts[group, mark, True] += passed
                counts[group, mark, False] += not passed
        if failed := [mark for mark, passed in marks.items() if not passed]:
            say(f"WRONG {', '.join(failed)}: {describe(fault)}", *(f"\n    {show(each)}" for each in near))


def score_incidents(estate, incidents, saturated, counts, say):
    for each in incidents:
        times = [time for name in {each.host, *each.members} for time in saturated[name]]
        in_burst = any(each.start - SLACK <= time <= each.end + SLACK for time in times)
        if any(shows(each, fault) for fault in estate.incidents):
            verdict = "real"
        elif in_burst and each.resource in ("cpu", "experience"):
            verdict = "burst"
        else:
            verdict = "real" if any(touches(each, fault) for fault in estate.incidents) else "false"
        counts[verdict] += 1
        counts[f"critical {verdict}"] += each.severity == "critical"
        if verdict == "false":
            say(f"FALSE {show(each)}")


def describe(fault):
    end = f"{fault.end:%H:%M}" if fault.end else "the end"
    text = f"{fault.shape} {fault.kind} on {fault.host or fault.pool}, {fault.start:%d %H:%M} to {end}"
    return " ".join([text, *fault.culprit.names, *["(overlapping)"] * fault.overlapping])


def show(raised):
    place = raised.host or f"pool {raised.pool}"
    when = f"{raised.start:%d %H:%M} to {raised.end:%H:%M}"
    return f"{raised.severity} {raised.summary} on {place}, {when}: {raised.culprit}"


def share(passed, failed):
    return f"{passed} of {passed + failed} ({passed / (passed + failed):.0%})" if passed + failed else "-"


def print_scores(tool, counts):
    marks = {
        "found": "found",
        "cause": "right cause",
        "culprit": "right culprit",
        "nobody": "nobody wrongly blamed",
    }
    print(f"\n{tool:<13}" + "".join(f"{title:<20}" for title in marks.values()))
    for group in GROUPS:
        cells = [share(counts[group, mark, True], counts[group, mark, False]) for mark in marks]
        print(f"{group:<13}" + "".join(f"{cell:<20}" for cell in cells))
    print(
        f"Real incidents: {share(counts['real'], counts['false'])}. Critical and false: {counts['critical false']}."
        f" Also {counts['burst']} on bursts that did saturate a CPU, {counts['critical burst']} of them critical."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("seeds", type=int, nargs="+")
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--healthy", action="store_true")
    parser.add_argument("--fortnight", action="store_true")
    parser.add_argument("--keep", type=Path, help="keep the stores here, and work them out again next time")
    arguments = parser.parse_args()
    ours, pal = Counter(), Counter()
    for seed in arguments.seeds:
        if arguments.fortnight:
            estate = fortnight(seed, 0 if arguments.healthy else IN_A_FORTNIGHT, rough=True)
        else:
            estate = rough_estate(seed, arguments.days, healthy=arguments.healthy)

        def say(*texts, seed=seed):
            print(f"seed {seed}:", *texts, file=sys.stderr)

        with tempfile.TemporaryDirectory() as scratch:
            name = f"seed-{seed}-days-{estate.plan.days}-faults-{len(estate.incidents)}"
            data = (arguments.keep or Path(scratch)) / name
            kept = (data / "inventory.csv").exists()
            if not kept:
                fill_with(estate, data)
            derive(data, everything=kept)
            incidents, alerts = raised_by_vdiscope(data, "incidents"), raised_by_pal(data)
            saturated = saturated_minutes(estate)
            score_faults(estate, raised_by_vdiscope(data, "findings"), incidents, ours, say)
            score_incidents(estate, incidents, saturated, ours, say)
            score_faults(estate, alerts, alerts, pal, lambda *texts: None, pools_by_host=True)
            score_incidents(estate, alerts, saturated, pal, lambda *texts: None)
    print("Simulated data")
    print_scores("vdiscope", ours)
    print_scores("PAL", pal)


if __name__ == "__main__":
    main()
