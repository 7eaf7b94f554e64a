"""What must not change a figure, on made-up input with a known truth. test_any_order.py has order and batching."""

import random
from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import vdiscope
from compare import close_to
from harness import at, derive, fill, nanos, rows, store_live
from made_up import windows
from vdiscope.periods import DAY
from vdiscope.query.records import records

seeded = settings(max_examples=2, phases=[Phase.explicit, Phase.generate])
seeds = st.integers(1, 2**32)
FIGURES = "cpu_pct, users, iops, net_kbps, iops_per_user, cpu_pct_per_user, disk_latency_ms"


def loads(chance, count):
    return [
        {
            "users": chance.randint(3, 60),
            "cpu": chance.uniform(5, 70),
            "iops": chance.uniform(10, 900),
            "kbps": 50,
        }
        for _ in range(count)
    ]


def between(start, end):
    return f"('{start.isoformat()}', '{end.isoformat()}')"


@seeded
@given(seeds)
def test_constant_stretches_have_one_mean_at_any_pace(tmp_path_factory, seed):
    stretches = loads(random.Random(seed), 3)
    # A sample stands for the time before it, so each is taken in the last second of its step.
    lines = [
        windows(f"every{step}", at(0, second), **stretches[max(second, 0) // 600])
        for step in (1, 20, 300)
        for second in range(-601, 1800, step)
    ]
    data = fill(tmp_path_factory.mktemp("data"), "".join(lines))
    found = rows(data, f"SELECT cpu_pct, iops_per_user FROM hosts_between{between(at(), at(30))}")
    cpu, iops, users = (sum(each[name] for each in stretches) for name in ("cpu", "iops", "users"))
    assert found == [close_to({"cpu_pct": cpu / 3, "iops_per_user": iops / users}, 1e-9)] * 3


@seeded
@given(seeds)
def test_any_period_has_the_time_weighted_mean_of_its_samples(tmp_path_factory, seed):
    chance, minutes = random.Random(seed), [-10]
    while minutes[-1] < 200:
        step = chance.choice([1, 2, 5])
        minutes += range(minutes[-1] + step, minutes[-1] + 20, step)
    sent = dict(zip(minutes, loads(chance, len(minutes)), strict=True))
    data = fill(
        tmp_path_factory.mktemp("data"), "".join(windows("a", at(m), **load) for m, load in sent.items())
    )
    steps = {later: later - earlier for earlier, later in pairwise(minutes)}

    def truth(first, last):
        def total(name):
            return sum(step * sent[m].get(name, 1) for m, step in steps.items() if first <= m < last)

        means = {"cpu_pct": total("cpu") / total("time"), "iops_per_user": total("iops") / total("users")}
        return [close_to(means, 1e-9)]

    with vdiscope.connect(data) as connection:
        for first, last in [
            (60, 120),
            (7, 55),
            (50, 70),
            *((chance.randrange(60), chance.randrange(70, 200)) for _ in range(5)),
        ]:
            period = between(at(first), at(last))
            for sql in (
                f"SELECT cpu_pct, iops_per_user FROM hosts_between{period}",
                f"""SELECT weighted_avg(cpu_pct, cpu_pct_weight) AS cpu_pct,
                    weighted_avg(iops_per_user, iops_per_user_weight) AS iops_per_user FROM figures_between{period}""",
            ):
                assert records(connection, sql) == truth(first, last), sql
        hour = f"SELECT cpu_pct, iops_per_user FROM host_hours WHERE time = '{at(60).isoformat()}'"
        assert records(connection, hour) == truth(60, 120)


def test_the_first_minute_after_a_restart_does_not_stand_for_the_time_that_the_machine_was_off(data):
    lines = [
        windows(host, at(0, second), cpu=100 if 1200 <= second < 1260 else 10)
        for host, step in (("fast", 20), ("slow", 60))
        for second in (*range(0, 600, step), *range(1200, 1800, step))
    ]
    # 19 minutes at 10% and one at 100%.
    assert (
        rows(fill(data, "".join(lines)), "SELECT cpu_pct FROM host_hours")
        == [close_to({"cpu_pct": 14.5})] * 2
    )


def steady_machine(host, glitch=None):
    """`glitch` is a minute, a line, a field and its value."""
    for minute in range(20):
        lines = {
            r"Terminal\ Services": {"Active_Sessions": 20},
            "Processor,instance=0": {"Percent_Processor_Time": 10},
            "Processor,instance=1": {"Percent_Processor_Time": 50},
            r"PhysicalDisk,instance=0\ C:": {"Disk_Transfers_persec": 100, "Avg._Disk_sec/Transfer": 0.002},
            r"PhysicalDisk,instance=1\ D:": {"Disk_Transfers_persec": 300, "Avg._Disk_sec/Transfer": 0.01},
            r"Network\ Interface,instance=eth0": {"Bytes_Total_persec": 51200},
        }
        if glitch and glitch[0] == minute:
            line = list(lines.values())[glitch[1]]
            line[list(line)[glitch[2] % len(line)]] = glitch[3]
        for name, fields in lines.items():
            values = ",".join(f"{field}={value}" for field, value in fields.items())
            yield f"w,host={host},objectname={name} {values} {nanos(at(minute))}"


@settings(max_examples=1, phases=[Phase.generate])
@given(seeds)
def test_one_impossible_reading_changes_no_figure_and_is_listed(tmp_path_factory, seed):
    chance = random.Random(seed)
    glitches = [
        (chance.randrange(20), line, field, value)
        for line in range(6)
        for field in range(2)
        for value in (-7, 2**32 - chance.randrange(99) if line < 5 else 1e12, 1.8e19)
    ]
    lines = [line for number, glitch in enumerate(glitches) for line in steady_machine(f"m{number}", glitch)]
    data = fill(tmp_path_factory.mktemp("data"), "\n".join(lines))
    # (100 x 2 + 300 x 10) / 400 ms.
    truth = dict(zip(FIGURES.split(", "), (30, 20, 400, 50, 20, 1.5, 8), strict=True))
    assert rows(data, f"SELECT {FIGURES} FROM host_hours") == [close_to(truth)] * len(glitches)
    assert rows(data, "FROM findings") == []
    listed = {row["host"]: row["value"] for row in rows(data, "FROM rejected_samples")}
    assert listed == {f"m{number}": glitch[3] for number, glitch in enumerate(glitches)}


def from_vsphere(minute, vm, parent="esx1", guest=None, moid="vm-1"):
    tags = f"source={vm},esxhostname={parent},moid={moid},guesthostname={guest or vm + '.corp.example'}"
    return (
        f"vsphere_vm_cpu,{tags},cpu=instance-total usagemhz_average=900,usage_average=99 {nanos(at(minute))}\n"
        f"vsphere_vm_virtualDisk,{tags},disk=scsi0:0 numberReadAveraged_average=7,numberWriteAveraged_average=9"
        f" {nanos(at(minute))}\n"
        f"vsphere_host_cpu,source={parent},cpu=instance-total usagemhz_average=8000 {nanos(at(minute))}\n"
    )


@seeded
@given(seeds)
def test_vsphere_beside_the_agent_changes_neither_users_nor_their_cost(tmp_path_factory, seed):
    chance, data = random.Random(seed), tmp_path_factory.mktemp("data")
    fill(
        data,
        "".join(
            windows(vm, at(m), **load) for vm in ("rds1", "rds2") for m, load in enumerate(loads(chance, 20))
        ),
    )
    questions = (
        f"SELECT host, {FIGURES} FROM host_hours WHERE host LIKE 'rds%' ORDER BY host",
        "FROM users_between('-infinity', 'infinity') ORDER BY ALL",
    )
    before = [[close_to(row, 1e-9) for row in rows(data, sql)] for sql in questions]
    fill(
        data,
        "".join(
            from_vsphere(m, f"rds{n}", f"esx{chance.randint(1, 2)}", moid=f"vm-{n}")
            for n in (1, 2)
            for m in range(20)
        ),
    )
    assert [rows(data, sql) for sql in questions] == before


@seeded
@given(seeds)
def test_another_machine_changes_no_row_of_the_others(tmp_path_factory, seed):
    chance, data = random.Random(seed), tmp_path_factory.mktemp("data")
    fill(
        data,
        "".join(
            windows("RDS1", at(m), **load) + from_vsphere(m, "rds1")
            for m, load in enumerate(loads(chance, 20))
        ),
    )
    questions = [
        f"SELECT {columns} FROM {view} WHERE host IN ('rds1', 'esx1') ORDER BY ALL"
        # An hour's presence is by definition a share of the whole estate's minutes.
        for view, columns in {
            "machines": "*",
            "host_minutes": "*",
            "host_hours": "* EXCLUDE (presence)",
        }.items()
    ]
    before = [rows(data, sql) for sql in questions]
    start = chance.choice([at(5), datetime(1970, 1, 1, tzinfo=UTC), at() + 9000 * DAY]) - at()
    for minute, load in enumerate(loads(chance, 9)):
        others = [windows(name, at(minute) + start, **load) for name in ("rds1.lab.example", "rds2")]
        # A namesake in another domain, a clone that still has its source's name inside, and one of its display name.
        others.append(from_vsphere(minute + 5, "clone", "esx2", "rds1.corp.example", "vm-20"))
        others.append(from_vsphere(minute + 5, "rds1", "esx2", "other.corp.example", "vm-21"))
        others.append(windows("RDS1,dns_domain=test.example", at(minute + 1), **load))
        store_live(data, "".join(others))
    derive(data)
    assert [rows(data, sql) for sql in questions] == before
    hosts = {row["host"] for row in rows(data, "FROM machines")}
    assert hosts == {
        "rds1",
        "esx1",
        "rds1.lab.example",
        "rds1.test.example",
        "rds2",
        "clone",
        "other",
        "esx2",
    }


@pytest.mark.parametrize(
    ("sessions", "role"),
    [([1] * 70, "desktop"), ([1] * 69 + [2], "desktop"), ([1] * 60 + [2] * 10, "session-host")],
)
def test_a_desktop_is_told_from_a_session_host_by_a_day_and_stays_so_when_idle(data, sessions, role):
    lines = [windows("a", at(minute), users=count) for minute, count in enumerate(sessions)]
    fill(data, "".join([*lines, windows("a", at() + 3 * DAY, users=0)]))
    assert rows(data, "SELECT role, valid_from, valid_to FROM machines") == [
        {"role": role, "valid_from": at(), "valid_to": None}
    ]
