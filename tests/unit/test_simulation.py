"""The simulated estate sends what its truth says, whatever the chunking, and its incidents show."""

import io
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import combinations, pairwise

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from vdiscope.simulation import KINDS, Estate, Fault, Plan, Pool, demo_estate, fortnight, rough_estate

MONDAY = datetime(2026, 3, 2, tzinfo=UTC)
MINUTE, HOUR = timedelta(minutes=1), timedelta(hours=1)
TEN = MONDAY + 10 * HOUR
PLAN = Plan(
    seed=3,
    start=MONDAY,
    days=2,
    pools=(
        Pool("office", "session-host", ("a1", "a2", "a3", "a4"), ("esx1", "esx2"), streamed=True),
        Pool("wards", "session-host", ("b1", "b2"), ("hv1",), "hyperv", shifts=True),
        Pool("desktops", "desktop", ("d1", "d2"), ("esx3",)),
        Pool("web", "web", ("web1",), ("esx3",)),
        Pool("brokers", "broker", ("xml1",), ("esx3",)),
        Pool("pvs", "pvs", ("pvs1",), ("esx3",)),
    ),
    per_session_from=MONDAY,
)
HEALTHY = Estate(PLAN)
WITH_SERVER = replace(PLAN, pools=(*PLAN.pools, Pool("databases", "server", ("sql1",), ("esx1",))))
TAGS = ("objectname", "instance", "cpu", "interface", "kind", "cold", "session_id", "station", "process")


def sent(estate, start, end):
    """A row for each value, read back from the text. Spaces in names become `~`."""
    text = b"".join(estate.lines(start, end)).decode().replace("\\ ", "~")
    parts = pl.Series(text.splitlines()).str.extract_groups(r"^(?<key>\S+) (?<field>.+) (?<ns>\d{19})$")
    assert parts.struct.field("key").null_count() == 0

    def tag(name):
        return pl.col("key").str.extract(f",{name}=([^,]+)")

    rows = parts.struct.unnest().select(
        *(tag(name).alias(name) for name in TAGS),
        time=pl.col("ns")
        .cast(pl.Int64)
        .cast(pl.Datetime("ns", "UTC"))
        .dt.truncate("1m")
        .dt.cast_time_unit("us"),
        measurement=pl.col("key").str.extract("^([^,]+)"),
        host=pl.coalesce(tag("source"), tag("host")).str.to_lowercase().str.extract(r"^([^.]+)"),
        field=pl.col("field").str.split(","),
    )
    rows = rows.explode("field").with_columns(
        pl.col("field").str.extract_groups("^(?<field>[^=]+)=(?<text>.+)")
    )
    return rows.unnest("field").with_columns(
        value=pl.col("text").str.strip_suffix("i").cast(float, strict=False)
    )


@pytest.fixture(scope="module")
def morning():
    return sent(HEALTHY, MONDAY + 8 * HOUR, MONDAY + 9 * HOUR)


def test_any_chunking_gives_the_same_lines_and_truth():
    estate = Estate(replace(PLAN, faults=(Fault("hyperv_cpu", MONDAY + 23.9 * HOUR, MONDAY + 23.9 * HOUR),)))
    cuts = [MONDAY + timedelta(hours=23, seconds=seconds) for seconds in (0, 90, 100, 3500, 3725, 7200)]
    whole = b"".join(estate.lines(cuts[0], cuts[-1])).splitlines()
    again = Estate(estate.plan)
    periods = list(pairwise(cuts))
    pieces = b"".join(chunk for period in reversed(periods) for chunk in again.lines(*period))
    assert sorted(pieces.splitlines()) == sorted(whole)
    assert len(set(whole)) == len(whole) > 10_000
    halves = pl.concat([again.truth(cuts[0], cuts[3]), again.truth(cuts[3], cuts[-1])])
    assert_frame_equal(halves, estate.truth(cuts[0], cuts[-1]))


def test_another_seed_gives_other_values():
    other = Estate(replace(PLAN, seed=4))
    assert (
        other.truth(TEN, TEN + MINUTE)["cpu_mhz"].sum() != HEALTHY.truth(TEN, TEN + MINUTE)["cpu_mhz"].sum()
    )


def test_lines_are_spelled_as_telegraf_spells_them():
    text = b"".join(HEALTHY.lines(TEN, TEN + MINUTE)).decode()
    for pattern in (
        r"^win_diskio,host=A1,instance=0\\ C:,objectname=PhysicalDisk,.*,Avg\._Disk_sec/Read=0\.0\d+,",
        r"^win_sessions,host=A1,objectname=Terminal\\ Services,source=A1 Active_Sessions=\d+,",
        r"^vsphere_vm_cpu,.*,cpu=instance-total,esxhostname=esx\d\.corp\.example,.*=A1 usagemhz_\w+=\d+i,",
        r"^win_hyperv,host=HV1,instance=B1:Hv\\ VP\\ 5,objectname=Hyper-V\\ Hypervisor\\ Virtual\\ ",
        r'^vdi_session,host=A1,session_id=\d+,station=ICA-CGP\\ \d+ user="CORP\\\\user\d{3}",state="active",',
    ):
        assert re.search(pattern, text, re.MULTILINE), pattern
    assert not re.search(r"=-|\de[-+]?\d|\.0[, ]|NaN|inf", text)


value, field = pl.col("value"), pl.col("field")
TOTAL = (pl.col("cpu") == "instance-total") | (pl.col("interface") == "instance-total")


def of(*fields, where=True):
    return value.filter(field.is_in(fields) & where)


def measured(measurement):
    return pl.col("measurement") == measurement


ONE_DISK = pl.col("instance") == "0~C:"
READS, WRITES = (of(f"Disk_{name}_persec", where=ONE_DISK).sum() for name in ("Reads", "Writes"))
READ_S, WRITE_S = (of(f"Avg._Disk_sec/{name}", where=ONE_DISK).sum() for name in ("Read", "Write"))
PROCESSOR = of("Percent_Processor_Time", where=measured("win_cpu")).sum()
LOGICAL = pl.col("objectname") == "Hyper-V~Hypervisor~Logical~Processor"

# The host, a column of its truth, the same figure worked out from the lines, and the rounding of those.
READINGS = [
    ("esx1", "cpu_pct", of("usagemhz_average").sum() / (20 * 3300) * 100, 0.01),
    ("esx1", "cpu_pct_nominal", of("usagemhz_average").sum() / (20 * 3000) * 100, 0.01),
    ("esx1", "mem_used_gb", of("consumed_average").sum() / 1024**2, 0.001),
    ("esx1", "iops", of("numberReadAveraged_average", "numberWriteAveraged_average").sum(), 2),
    ("esx1", "net_kbps", of("bytesRx_average", "bytesTx_average", where=TOTAL).sum(), 1),
    (
        "hv1",
        "cpu_pct",
        of("Percent_Total_Run_Time", where=LOGICAL & (pl.col("instance") == "_Total")).sum(),
        0.01,
    ),
    (
        "hv1",
        "cpu_pct",
        of("Percent_Total_Run_Time", where=LOGICAL & (pl.col("instance") != "_Total")).mean(),
        0.01,
    ),
    ("a1", "users", of("Active_Sessions").sum(), 0),
    ("b1", "users", (pl.col("text") == '"active"').sum(), 0),
    ("a1", "cpu_pct", PROCESSOR, 0.01),
    ("b1", "cpu_pct", of("Percent_Processor_Time", where=measured("win_session")).sum() / 6, 0.05),
    ("b1", "cpu_pct", of("cpu").sum() / 6, 0.05),
    ("a1", "cpu_mhz", of("usagemhz_average").sum(), 0.5),
    ("a1", "cpu_ready_pct", of("ready_summation", where=TOTAL).sum() / 200 / 6, 0.001),
    (
        "a1",
        "cpu_ready_pct",
        of("ready_summation", where=pl.col("cpu") != "instance-total").mean() / 200,
        0.003,
    ),
    ("a1", "mem_used_gb", 32 - of("Available_MBytes").sum() / 1024, 0.001),
    ("a1", "iops", READS + WRITES, 0.011),
    ("a1", "disk_latency_ms", 1000 * (READS * READ_S + WRITES * WRITE_S) / (READS + WRITES), 0.02),
    ("b1", "net_kbps", of("Bytes_Received_persec", "Bytes_Sent_persec").sum() / 1024, 0.01),
]


@pytest.mark.parametrize(
    ("host", "metric", "reading", "rounding"), READINGS, ids=[f"{r[0]}-{r[1]}" for r in READINGS]
)
def test_lines_imply_the_truth(morning, host, metric, reading, rounding):
    found = morning.filter(host=host).group_by("time").agg(found=reading).sort("time")["found"]
    truth = HEALTHY.truth(MONDAY + 8 * HOUR, MONDAY + 9 * HOUR).filter(host=host)[metric]
    assert found.to_list() == pytest.approx(truth.to_list(), abs=rounding)


def test_a_hypervisors_users_follow_its_vms_through_migration():
    truth = HEALTHY.truth(MONDAY, MONDAY + 96 * HOUR)
    assert truth.group_by("host").agg(pl.n_unique("parent_host"))["parent_host"].max() == 2
    sums = truth.group_by("time", host="parent_host").agg(of_vms=pl.sum("users"))
    both = truth.filter(pl.col("host").is_in(["esx1", "esx2", "hv1"])).join(sums, on=["time", "host"])
    assert len(both) == 3 * 96 * 60
    assert (both["users"] == both["of_vms"]).all()


def test_at_night_desktops_are_off_and_streamed_hosts_restart():
    night = sent(HEALTHY, MONDAY + 2 * HOUR, MONDAY + 4 * HOUR)
    assert night.filter(pl.col("host").is_in(["d1", "d2"])).is_empty()
    minutes = night.filter(measured("win_cpu")).group_by("host").len()
    assert dict(minutes.filter(pl.col("host").is_in(["a1", "b1"])).iter_rows()) == {"a1": 115, "b1": 120}


def test_session_ids_are_reused_and_stations_change_but_are_never_shared():
    rows = sent(HEALTHY, MONDAY + 11.5 * HOUR, MONDAY + 14 * HOUR).filter(
        measured("vdi_session"), field="user"
    )
    assert rows.group_by("host", "session_id").agg(pl.n_unique("text"))["text"].max() == 2
    connected = rows.drop_nulls("station")
    assert len(connected) < len(rows)
    assert connected.group_by("text").agg(pl.n_unique("station"))["station"].max() == 2
    for key in (["host", "session_id"], ["host", "station"], ["text"]):
        assert not connected.select("time", *key).is_duplicated().any()


def launches(cold):
    return of("ms", where=(pl.col("kind") == "appv_launch") & (pl.col("cold") == cold))


def test_launch_times_are_those_of_the_study():
    rows = sent(Estate(replace(PLAN, per_session_from=None)), TEN, TEN + 3 * HOUR)
    medians = rows.select(cold=launches("true").median(), warm=launches("false").median()).row(0)
    assert medians == pytest.approx((9600, 4800), rel=0.04)


HYPERV_CPU = of("Percent_Total_Run_Time", where=pl.col("instance") == "_Total").median()
LATENCY = of("Avg._Disk_sec/Write", "Avg._Disk_sec/Read").median() * 1000
ANY_LATENCY = pl.coalesce(LATENCY, of("totalWriteLatency_average", "totalReadLatency_average").median())
ACTIVE = of("Active_Sessions").sum()

# What each kind must show on the machines at fault at its mildest, and a healthy estate must not.
SIGNS = {
    "esxi_cpu": of("usagemhz_average").median() > 0.95 * 66_000,
    "hyperv_cpu": HYPERV_CPU > 90,
    "cpu_runaway": of("Percent_Processor_Time", where=measured("win_cpu")).median() > 95,
    "cpu_ready": (of("ready_summation", where=TOTAL).median() > 10 * 200 * 6)
    & (of("costop_summation").median() > 3 * 200 * 6),
    "esxi_memory": (of("vmmemctl_average").min() > 0) & (of("swapinRate_average").min() > 0),
    "guest_memory": (of("Available_MBytes").max() < 0.05 * 32_768)
    & (of("Percent_Committed_Bytes_In_Use").min() > 80),
    "hypervisor_storage": ANY_LATENCY > 25,
    "pool_storage": ANY_LATENCY > 25,
    "network_drops": of("droppedRx_summation").sum() > 0.005 * of("packetsRx_summation").sum(),
    "aspnet_queue": of("Requests_In_Application_Queue").median() > 10,
    "broker_busy": (of("Number_of_busy_XML_threads").median() >= 10) & (of("ms").median() > 3000),
    "slow_appv": launches("false").median() > 2 * 4800,
    "slow_logons": of("ms", where=pl.col("kind") == "logon").median() > 60_000,
    "ica_latency": of("Latency_-_Last_Recorded").median() > 300,
    "pvs_cache_full": of("free_bytes").min() < 0.05 * 32 * 2**30,
    "ram_cache_overflow": (of("overflow_bytes").max() > 2**29) & (WRITES + READS > 4 * ACTIVE),
    "vdisk_merge": of("Write_Bytes_persec").median().is_between(400 * 1024, 600 * 1024)
    & ((of("Write_Bytes_persec").sum() / of("Write_Requests_persec").sum()).round() == 512),
    "silent_agent": of("Active_Sessions").len() == 0,
    "silent_hypervisor": value.len() == 0,
    "noisy_vm": of("usage_average").median() > 90,
    "vm_io_flood": (of("numberWriteAveraged_average").median() > 1500) & (ANY_LATENCY > 25),
    "antivirus_storm": (of("io_per_s", where=pl.col("process") == "MsMpEng.exe").median() > 1000)
    & (ANY_LATENCY > 20),
    "memory_leak": of("private_bytes").max() > 3.9 * 2**30,
    "handle_leak": of("handles").max() >= 40_000,
}


def test_every_kind_has_a_sign():
    assert {*SIGNS, "cpu_per_user"} == set(KINDS)


@pytest.mark.parametrize("kind", SIGNS)
def test_the_mildest_incident_shows_in_the_lines(kind):
    fault = Fault(kind, TEN, TEN + 5 * HOUR, minutes=90, strength=0)
    plan = WITH_SERVER if KINDS[kind].vm else PLAN
    estate = Estate(replace(plan, faults=(fault,)))
    (incident,) = estate.incidents
    at_fault = pl.col("host").is_in([incident.host] if incident.host else incident.affected)
    # A cache is at its fullest at the end, and logons are certain only at the start.
    start = incident.start + (0 if kind == "slow_logons" else 60) * MINUTE
    shown = [
        sent(e, start, start + 30 * MINUTE).filter(at_fault).select(SIGNS[kind]).item()
        for e in (Estate(plan) if KINDS[kind].vm else HEALTHY, estate)
    ]
    assert shown == [False, True]


def test_lasting_growth_raises_cpu_per_user_in_its_pool_only():
    estate = Estate(replace(PLAN, faults=(Fault("cpu_per_user", TEN, TEN, "wards", strength=0.5),)))
    assert estate.incidents[0].end is None
    later = (TEN + 48 * HOUR, TEN + 50 * HOUR)
    before, after = (
        dict(e.truth(*later).group_by("host").agg(pl.sum("cpu_mhz")).iter_rows()) for e in (HEALTHY, estate)
    )
    assert 1.2 < after["b1"] / before["b1"] < 1.3
    assert after["a1"] == pytest.approx(before["a1"])


def test_vms_wait_on_a_saturated_hypervisor():
    estate = Estate(replace(PLAN, faults=(Fault("hyperv_cpu", TEN, TEN, strength=0.5),)))
    assert estate.incidents[0].affected == ("b1", "b2", "hv1")
    rows = sent(estate, TEN, TEN + 20 * MINUTE)
    assert rows.filter(host="hv1").select(PROCESSOR).item() / 20 < 5
    assert rows.filter(host="b1").select(of("Max_Input_Delay").median()).item() > 150
    ready = of("CPU_Wait_Time_Per_Dispatch") * of("Logical_Processor_Dispatches_persec") / 1e9 * 100
    truth = estate.truth(TEN, TEN + 20 * MINUTE).filter(parent_host="hv1")["cpu_ready_pct"].mean()
    assert rows.select(ready.mean()).item() == pytest.approx(truth, rel=0.001)
    assert truth > 10


def test_a_fortnight_has_200_machines_and_its_faults_apart():
    estate = fortnight(seed=7, incidents=40)
    assert len(pl.read_csv(io.StringIO(estate.inventory_csv()))) == 200
    assert len(estate.incidents) == 40
    assert len({incident.kind for incident in estate.incidents}) == 20
    for first, second in combinations(estate.incidents, 2):
        if set(first.affected) & set(second.affected):
            assert first.end < second.start
    assert fortnight(seed=7).incidents == ()


@pytest.mark.parametrize("hours", [0.25, 8.3, 5 * 24 + 3, 6 * 24 + 23.9])
def test_the_demo_ends_in_an_incident_with_users(hours):
    end = MONDAY + hours * HOUR
    estate = demo_estate(end)
    assert sum(incident.start > end - 24 * HOUR for incident in estate.incidents) >= 4
    now = estate.truth(end - MINUTE, end).filter(host=estate.incidents[-1].host).row(0, named=True)
    assert now["cpu_pct"] > 95
    assert now["users"] > 20


def test_the_culprits_lines_hold_what_the_fault_added():
    fault = Fault("cpu_runaway", TEN, TEN, "wards", 30, strength=0, culprit="Acrobat")
    estate = Estate(replace(PLAN, faults=(fault,)))
    (incident,) = estate.incidents
    rows = sent(estate, TEN, TEN + MINUTE).filter(host=incident.host)
    heaviest = rows.filter(field="cpu").sort("value").row(-1, named=True)
    owner = rows.filter(measured("vdi_session"), field="user", session_id=heaviest["session_id"])["text"]
    assert incident.culprit.names == ("Acrobat", owner.item().strip('"').split("\\")[-1])
    usual, now = (e.truth(TEN, TEN + MINUTE).filter(host=incident.host)["cpu_pct"] for e in (HEALTHY, estate))
    assert (heaviest["process"], heaviest["value"] / 6) == (
        "Acrobat.exe",
        pytest.approx((now - usual)[0], abs=0.1),
    )


@pytest.mark.parametrize(
    ("shape", "least", "most"), [("step", 1, 1), ("ragged", 0.5, 0.95), ("ramp", 0.5, 0.9), ("mild", 0, 0)]
)
def test_a_shape_sets_how_many_minutes_are_severe(shape, least, most):
    fault = Fault("hypervisor_storage", TEN, TEN, "wards", 200, strength=1, shape=shape)
    truth = Estate(replace(PLAN, faults=(fault,))).truth(TEN, TEN + 200 * MINUTE).filter(host="hv1")
    # The fault is 150 ms at its full, and a mild one is just past 20 ms.
    assert least <= (truth["disk_latency_ms"] > 75).mean() <= most
    assert truth["disk_latency_ms"].median() > 20


def test_overlapping_faults_come_in_pairs_with_different_causes():
    incidents = rough_estate(seed=2).incidents
    pairs = [
        (first, second)
        for first, second in combinations(incidents, 2)
        if set(first.affected) & set(second.affected) and second.start < first.end
    ]
    assert len(pairs) >= 3
    for first, second in pairs:
        assert (first.overlapping, second.overlapping) == (True, True)
        assert not set(KINDS[first.kind].causes) & set(KINDS[second.kind].causes)


def test_bursts_are_as_common_as_on_real_business_vms():
    """On Bitbrains' VMs, 4.2% of five-minute means are above 1.5 times their surroundings and 2% above twice."""
    truth = rough_estate(seed=1, days=2, healthy=True).truth().filter(role="session-host")
    means = truth.group_by("host", pl.col("time").dt.truncate("5m")).agg(pl.mean("cpu_pct")).sort("time")
    usual = pl.col("cpu_pct").rolling_median(25, center=True).over("host")
    ratios = means.select((pl.col("cpu_pct") / usual).filter(usual.is_between(10, 60))).to_series()
    assert [(ratios > 1.5).mean(), (ratios > 2).mean()] == pytest.approx([0.042, 0.02], rel=0.25)


def test_a_glitch_is_in_the_lines_and_not_in_the_truth():
    estate = Estate(replace(PLAN, rough=True, per_session_from=None, pools=PLAN.pools[:2]))
    text = b"".join(estate.lines(MONDAY, MONDAY + 24 * HOUR))
    assert b"=4294967295" in text
    assert estate.truth(MONDAY, MONDAY + 24 * HOUR)["cpu_pct"].max() <= 100.001


def test_a_plan_of_one_pool_runs():
    estate = Estate(Plan(1, TEN, 1 / 24, PLAN.pools[:1]))
    assert set(sent(estate, None, None)["host"]) == {"a1", "a2", "a3", "a4", "esx1", "esx2"}


def test_a_fault_that_cannot_happen_is_refused():
    with pytest.raises(ValueError, match="no suitable host is in use and free for slow_appv"):
        Estate(replace(PLAN, faults=(Fault("slow_appv", MONDAY, MONDAY + HOUR, "office"),)))
