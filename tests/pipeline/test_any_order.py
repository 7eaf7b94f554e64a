"""However the same data arrives, the derived tables end up as one rebuild makes them."""

import random
from collections import defaultdict
from datetime import timedelta

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from compare import close_to
from harness import at, fill, nanos, rows, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.store import declaration

VIEWS = [
    "machines",
    "host_minutes",
    "host_hours",
    "fleet_minutes",
    "fleet_hours",
    "instance_minutes",
    "user_minutes",
    "timings",
    "findings",
    "incidents",
    "causes",
    "affected_people",
    "alerts",
    "notifications",
]
# Two stretches a day apart. The first runs across midnight.
STRETCHES = [range(790, 900), range(2260, 2320)]


def simulated_lines(chance):
    """Lines by sender and minute, with spells of saturation and silence, vMotion, and sessions that change hands."""
    lines = defaultdict(list)
    for vm in ("rds1", "rds2"):
        busy, silent, parent, logon, cache = False, False, "esx1", 0, 0
        for minute in (minute for stretch in STRETCHES for minute in stretch):
            busy ^= chance.random() < 0.05
            silent ^= chance.random() < (0.08 if silent else 0.015)
            parent = chance.choice(["esx1", "esx2"]) if chance.random() < 0.04 else parent
            logon = minute if chance.random() < 0.1 else logon
            cache += chance.choice([0, 10**8])
            time, half_past = nanos(at(minute)), nanos(at(minute, 30))
            lines["poller", minute] += [
                f"vsphere_vm_cpu,source={vm},esxhostname={parent},cpu=0 ready_summation={2500 if busy else 90}i {time}",
                f"vsphere_host_cpu,source=esx{vm[-1]},cpu=instance-total usage_average={97 if busy else 40} {time}",
            ]
            if not silent:
                host = f"host={vm}.corp.example"
                cpu = (
                    chance.choice([99, 99, 99, 77]) if busy and chance.random() < 0.2 else 99 if busy else 30
                )
                lines[vm, minute] += [
                    f"w,{host},objectname=Processor,instance=_Total Percent_Processor_Time={cpu} {time}",
                    f"w,{host},objectname=Terminal\\ Services Active_Sessions={chance.randint(5, 9)} {time}",
                    f"w,{host},objectname=PhysicalDisk,instance=0 Disk_Transfers_persec=50,"
                    f"Avg._Disk_sec/Transfer={0.07 if busy else 0.002} {time}",
                    f"vdi_pvs_cache,{host} overflow_bytes={cache}i,free_bytes={2 * 10**10 - cache}i {time}",
                    f'vdi_session,{host},session_id=2 user="u{logon}",logon_time={nanos(at(logon)) // 10**9}i {time}',
                    f"w,{host},objectname=User\\ Input\\ Delay\\ per\\ Session,instance=2"
                    f" Max_Input_Delay=9 {half_past}",
                    f"vdi_timing,{host},kind=logon,name=logon ms={70000 if busy else 9000},ok=true {half_past}",
                    f"win_eventlog,{host},Source=Microsoft-AppV-Client,EventID={chance.choice([19001, 19002])}"
                    f" EventRecordID={minute}i {time}",
                ]
    return lines


def batches(lines, chance):
    """Each sender's minutes cut into runs, dealt out at random into deliveries, some of them twice."""
    deliveries = [[] for _ in range(5)]
    for sender in ("poller", "rds1", "rds2"):
        chosen = [0]
        for minute in sorted(minute for name, minute in lines if name == sender):
            if chance.random() < 0.04:
                chosen = chance.sample(range(5), chance.choice([1, 1, 2]))
            for index in chosen:
                deliveries[index] += lines[sender, minute]
    return ["\n".join(delivery) for delivery in deliveries if delivery]


@settings(max_examples=2, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_any_order_and_batching_with_repeats_equals_one_rebuild(tmp_path_factory, seed):
    chance = random.Random(seed)
    lines = simulated_lines(chance)
    whole, piecemeal = (DataFolder.at(tmp_path_factory.mktemp("data")).create() for _ in range(2))
    store_live(whole.root, "\n".join(line for group in lines.values() for line in group))
    Jobs(whole).derive(everything=True)
    jobs = Jobs(piecemeal)
    for batch in batches(lines, chance):
        # A file for each hour, as the collector writes them, so that only part of the history is dirty.
        by_hour = defaultdict(list)
        for line in batch.splitlines():
            by_hour[int(line.rsplit(" ", 1)[1]) // int(timedelta(hours=1).total_seconds() * 1e9)].append(line)
        for hour in by_hour.values():
            store_live(piecemeal.root, "\n".join(hour))
        jobs.derive()
        if chance.random() < 0.4:
            jobs.compact(settle=True)

    assert len(rows(whole.root, "SELECT DISTINCT rule FROM findings")) >= 4
    for view in VIEWS:
        expected, found = (rows(folder.root, f"FROM {view} ORDER BY ALL") for folder in (whole, piecemeal))
        assert found == [close_to(row, rel=1e-9) for row in expected], view


def test_a_few_machines_at_a_time_give_the_same_tables(tmp_path, monkeypatch):
    lines = "\n".join(line for group in simulated_lines(random.Random(1)).values() for line in group)
    together = fill(tmp_path / "together", lines)
    monkeypatch.setattr(declaration, "_ROWS_IN_A_SHARE", 100)
    apart = fill(tmp_path / "apart", lines)
    for view in VIEWS:
        expected, found = (rows(data, f"FROM {view} ORDER BY ALL") for data in (together, apart))
        assert found == [close_to(row, rel=1e-9) for row in expected], view
