"""What `forget` takes for a person's or a machine's, and that the rest stays as it was."""

import random

import polars as pl
import pytest

from faults import cpu
from harness import at, fill, nanos, rows, store_live
from vdiscope._collector import copy_without
from vdiscope.config.folder import DataFolder
from vdiscope.engine import retention
from vdiscope.engine.cycle import Jobs
from vdiscope.errors import VdiscopeError
from vdiscope.ingest.forget.erasure import Erasure
from vdiscope.ingest.forget.subjects import Person, machine_called
from vdiscope.periods import ALL_TIME, Period
from vdiscope.store.samples import Samples

LABELS = dict.fromkeys(["measurement", "instance", "tags", "counter", "text"], pl.String)


def forget(jobs, subject):
    erasure = Erasure(jobs, subject)
    found = erasure.look(lambda share: None)
    erasure.erase(lambda share: None)
    erasure.finish(lambda share: None)
    return found


@pytest.mark.parametrize(
    ("label", "owned", "mentioned"),
    [
        ({"tags": r'{"user":"CORP\\Anna"}'}, True, True),
        ({"tags": '{"UserName":"anna"}'}, True, True),
        ({"counter": "user", "text": "anna@corp.example"}, True, True),
        ({"instance": "ICA-CGP 4 (anna)"}, True, True),
        ({"counter": "exe", "text": r"C:\Users\anna.CORP\a.exe"}, True, True),
        (
            {"measurement": "win_eventlog", "counter": "Message", "text": "Loaded the profile of anna."},
            True,
            True,
        ),
        (
            {"measurement": "win_eventlog", "counter": "Message", "text": r"Logon of CORP\anna failed"},
            True,
            True,
        ),
        (
            {"measurement": "win_eventlog", "counter": "Message", "text": r"Logon of LAB\anna failed"},
            False,
            True,
        ),
        ({"tags": r'{"user":"LAB\\anna"}'}, False, True),
        ({"tags": r'{"user":"CORP\\anna.berg"}'}, False, True),
        ({"counter": "user", "text": r"CORP\joanna"}, False, False),
        ({"counter": "user", "text": "mary-anna@corp.example"}, False, True),
        ({"counter": "user", "text": "anna@corp-old.example"}, False, True),
        ({"counter": "exe", "text": r"D:\corp\anna\a.exe"}, False, True),
        ({"instance": "anna"}, False, True),
        ({"instance": "Profile_anna.vhdx"}, False, True),
    ],
)
def test_a_sample_is_a_persons_only_where_it_names_their_account(label, owned, mentioned):
    labels, anna = (
        pl.DataFrame([{"measurement": "m", "tags": "{}"} | label], LABELS),
        Person("CORP\\anna", ALL_TIME),
    )
    assert (anna.owns(labels, ALL_TIME)[0], anna.is_mentioned(labels)[0]) == (owned, mentioned)


def test_the_name_is_taken_out_of_sentences_and_of_nothing_else():
    before = {
        "summary": r"a.exe of CORP\anna on rds01 slowed anna, anna.berg and joanna.",
        "culprit_user_name": "Anna",
        "process": "anna",
        "pool": "For anna",
    }
    after = pl.DataFrame([before]).with_columns(**Person("anna", ALL_TIME).redacted(list(before)))
    assert after.row(0, named=True) == before | {
        "summary": "a.exe of (forgotten) on rds01 slowed (forgotten), anna.berg and joanna.",
        "culprit_user_name": "(forgotten)",
    }


@pytest.mark.parametrize("name", ["", " ", "CORP\\", "@corp", "*", "an*"])
def test_a_name_that_could_mean_everyone_is_refused(name):
    with pytest.raises(VdiscopeError, match="is not an account"):
        Person(name, ALL_TIME)


def test_a_copy_holds_exactly_the_rows_that_were_not_erased(data, tmp_path):
    chance = random.Random(1)
    store_live(data, "\n".join(f'm,host=h{n % 5} v={n},t="{n // 40}" {nanos(at(0, n))}' for n in range(300)))
    samples = Samples(DataFolder.at(data))
    [path] = samples.fetch(samples.files())
    whole = pl.read_parquet(path)
    for _ in range(30):
        edges = sorted(chance.sample(range(whole.height + 1), 2 * chance.randrange(12)))
        ranges = list(zip(edges[::2], edges[1::2], strict=True))
        kept = [number for number in range(whole.height) if not any(a <= number < b for a, b in ranges)]
        assert pl.read_parquet(tmp_path / copy_without(path, ranges, tmp_path).name).equals(whole[kept])


def estate(minutes_of_rds01):
    """rds01 has an agent, and is a VM of another name in vSphere. rds02 is a VM of Hyper-V."""
    lines = []
    for minute in range(0, 180, 10):
        time = nanos(at(minute))
        lines += [
            cpu(at(minute), 10, host="hv01"),
            cpu(at(minute), 20, host="rds01.lab.example") if minute >= 10 else "",
            f"w,host=hv01,objectname=Hyper-V\\ Hypervisor\\ Virtual\\ Processor,"
            f"instance=RDS02:Hv\\ VP\\ 0 Percent_Total_Run_Time=30 {time}",
            f"w,host=hv01,objectname=Hyper-V\\ VM\\ Vid\\ Partition,instance=RDS02 Pages=9 {time}",
        ]
        if minute in minutes_of_rds01:
            vm = (
                "vmname=Clinic-1,source=Clinic-1,moid=vm-7,guesthostname=rds01.corp.example,esxhostname=esx01"
            )
            lines += [
                cpu(at(minute), 40 + minute / 10, host="RDS01.corp.example"),
                f"vsphere_vm_cpu,{vm},cpu=instance-total usagemhz_average=900 {time}",
            ]
    return "\n".join(filter(None, lines))


def test_forgetting_a_machines_period_is_as_if_it_had_not_been_measured(data, tmp_path):
    jobs = Jobs(DataFolder.at(fill(data, estate(range(180)))))
    found = forget(jobs, machine_called("RDS01", Period(at(30), at(130)), jobs.tables, jobs.site))
    assert {each.of: each.rows for each in found if each.table == "samples"} == {
        "w": 10,
        "vsphere_vm_cpu": 10,
    }
    never = fill(tmp_path / "never", estate({*range(30), *range(130, 180)}))
    for query in (
        "FROM samples",
        "FROM host_minutes",
        "FROM host_hours",
        "FROM machines",
    ):
        assert rows(data, f"{query} ORDER BY ALL") == rows(never, f"{query} ORDER BY ALL")

    forget(jobs, machine_called("rds02", ALL_TIME, jobs.tables, jobs.site))
    assert (
        rows(data, "FROM samples WHERE instance ILIKE 'rds02%'")
        == rows(data, "FROM machines WHERE host = 'rds02'")
        == []
    )
    assert len(rows(data, "FROM host_minutes WHERE host = 'hv01'")) == 18


def test_rows_whose_samples_have_passed_the_retention_are_erased_too(data):
    lines = [
        f'vdi_timing,host=a,kind=launch,name=Word,session_id={number} user="{user}",ms=900,ok=true {nanos(at())}'
        for number, user in enumerate(["anna", "ben"])
    ]
    jobs = Jobs(
        DataFolder.at(fill(data, "\n".join([*lines, *(cpu(at(minute), 5) for minute in (0, 50, 70, 130))])))
    )
    retention.drop_samples(jobs.tables.samples, jobs.tables.samples.files())
    forget(jobs, Person("anna", ALL_TIME))
    forget(jobs, machine_called("a", Period(at(45), at(120)), jobs.tables, jobs.site))
    assert rows(data, "SELECT user_name FROM timings") == [{"user_name": "ben"}]
    assert [row["time"] for row in rows(data, "FROM host_minutes ORDER BY time")] == [at(0), at(130)]
    assert [row["time"] for row in rows(data, "FROM host_hours")] == [at(120)]
    assert [row["time"] for row in rows(data, "FROM fleet_minutes ORDER BY time")] == [at(0), at(130)]
    assert [row["time"] for row in rows(data, "FROM fleet_hours")] == [at(120)]
