"""Programs from each source. One store holds them all, a machine for each case."""

import random

import pytest
from pytest import approx

from harness import at, derive, fill, nanos, rows, store_live

GB = 2**30
INVENTORY = "host,cpu_cores\n" + "".join(
    f"{host},4\n" for host in ("helper", "v2", "shifted", "stat", "glitch", "brief", "both", "suffix")
)


def line(seconds, text):
    return f"{text} {nanos(at(seconds=seconds))}"


def process(host, instance, name="Process"):
    return f"win,host={host},objectname={name},instance={instance}"


def cpu(host, *seconds):
    return [
        line(each, process(host, "_Total", "Processor") + " Percent_Processor_Time=50") for each in seconds
    ]


LINES = [
    *(each for host in INVENTORY.split()[1:] for each in cpu(host.split(",")[0], 0, 60)),
    line(0, 'vdi_session,host=helper,session_id=3 user="CORP\\\\anna",state="active"'),
    line(0, "vdi_process,host=helper,session_id=3,process=EXCEL.EXE"
            f" cpu=200,private_bytes={GB}i,io_per_s=7,handles=900i"),
    line(0, f"vdi_process,host=helper,session_id=3 cpu=10,private_bytes={GB // 2}i,io_per_s=1,handles=5000i"),
    line(0, f"vdi_process,host=helper,session_id=0,process=spoolsv.exe cpu=4,private_bytes={GB // 4}i"),
    line(0, "vdi_process,host=both,session_id=3,process=EXCEL.EXE cpu=200"),
    line(0, process("both", "EXCEL") + " Percent_Processor_Time=190"),
    line(0, 'vdi_session,host=v2,session_id=1 user="bo",state="active"'),
    line(0, process("v2", "chrome:10", "Process\\ V2") + f" Percent_Processor_Time=30,Working_Set={GB}"),
    line(0, process("v2", "chrome:14", "Process\\ V2") + f" Percent_Processor_Time=50,Working_Set={GB}"),
    line(0, process("v2", "chrome:18", "Process\\ V2") + f" Percent_Processor_Time=8,Working_Set={GB}"),
    line(0, process("v2", "1:10\\ <chrome.exe>", "User\\ Input\\ Delay\\ per\\ Process") + " Max_Input_Delay=0"),
    line(0, process("v2", "chrome\\ <1:14>", "User\\ Input\\ Delay\\ per\\ Process") + " Max_Input_Delay=0"),
    line(0, process("shifted", "app") + f" ID_Process=10,Percent_Processor_Time=20,Private_Bytes={GB}"),
    line(60, process("shifted", "app") + f" ID_Process=14,Percent_Processor_Time=390,Private_Bytes={2 * GB}"),
    line(0, process("suffix", "app_10") + " ID_Process=10,Percent_Processor_Time=20"),
    line(0, process("suffix", "jre_8") + " ID_Process=14,Percent_Processor_Time=40"),
    line(0, process("no-cpus", "app") + " Percent_Processor_Time=150"),
    *(line(0, process("total", name) + f" Percent_Processor_Time={value}") for name, value in
      (("_Total", 797), ("Idle", 597), ("app", 120), ("app#1", 80))),
    *(line(60, process("total", name) + f" Percent_Processor_Time={value}") for name, value in
      (("_Total", 640), ("app", 120))),
    *(line(seconds, process("glitch", "app") + f" Percent_Processor_Time={value}") for seconds, value in
      ((0, 100), (20, 4e9), (40, 200))),
    *(line(seconds, process("brief", "app") + " Percent_Processor_Time=30") for seconds in (0, 20, 40)),
    line(20, process("brief", "setup") + f" Percent_Processor_Time=90,Private_Bytes={GB}"),
    # It has a name_prefix. With mode = "solaris", cpu_usage is a share of the whole machine.
    *(line(seconds, f'site1_procstat,host=stat,process_name=java.exe,pid=7 user="CORP\\\\svc",cpu_usage=25,'
           f"cpu_time_user={user},cpu_time_system={system},memory_rss={GB}i,num_fds=70i,read_count={reads}i,write_count=5i")
      for seconds, user, system, reads in ((0, 1000, 100, 0), (60, 1045, 115, 600))),
    line(0, process("deutsch", "EXCEL", "Prozess") + f" Prozessorzeit_(Percent)=50,Private_Bytes={GB},Handleanzahl=9"),
]  # fmt: skip


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return fill(tmp_path_factory.mktemp("processes") / "data", "\n".join(LINES), INVENTORY)


def programs(data, host, columns, minute=0):
    sql = f"SELECT process, {columns} FROM process_minutes WHERE host = '{host}' AND time = '{at(minute)}'"
    return [tuple(row.values()) for row in rows(data, f"{sql} ORDER BY ALL")]


def test_the_helpers_programs_have_their_account_and_a_share_of_four_cpus(store):
    assert programs(
        store, "helper", "user_name, session_id, cpu_pct, busy_cpus, mem_gb, io_per_s, handles"
    ) == [
        ("EXCEL", "CORP\\anna", 3, 50, 2, 1, 7, 900),
        ("spoolsv", None, 0, 1, 0.04, 0.25, None, None),
        (None, "CORP\\anna", 3, 2.5, 0.1, 0.5, 1, 5000),
    ]


def test_a_second_source_counts_nothing_twice(store):
    assert programs(store, "both", "session_id, cpu_pct") == [("EXCEL", 3, 50)]


def test_input_delay_instances_tell_a_processs_session(store):
    assert programs(store, "v2", "user_name, cpu_pct, mem_gb") == [
        ("chrome", "bo", 20, 2),
        ("chrome", None, 2, 1),
    ]


def test_a_rate_across_two_processes_is_left_out(store):
    assert programs(store, "shifted", "cpu_pct, mem_gb", minute=1) == [("app", None, 2)]


def test_only_a_processs_own_id_is_taken_off_its_name(store):
    assert programs(store, "suffix", "cpu_pct") == [("app", 5), ("jre_8", 10)]


def test_the_share_needs_the_number_of_cpus_which_the_total_gives(store):
    assert programs(store, "no-cpus", "cpu_pct, busy_cpus") == [("app", None, 1.5)]
    assert programs(store, "total", "cpu_pct") == [("app", 100 * 2 / 8)]
    assert programs(store, "total", "cpu_pct", minute=1) == [("app", None)]


def test_an_impossible_reading_changes_no_mean(store):
    assert programs(store, "glitch", "busy_cpus") == [("app", 1.5)]


def test_a_program_in_one_sample_of_three_used_a_third(store):
    assert programs(store, "brief", "busy_cpus, mem_gb") == [
        ("app", approx(0.3), None),
        ("setup", approx(0.3), 1),
    ]


def test_procstats_rates_come_from_its_running_totals(store):
    found = programs(store, "stat", "user_name, cpu_pct, io_per_s, mem_gb, handles", minute=1)
    assert found == [("java", "CORP\\svc", 25, 10, 1, 70)]


def test_german_names(store):
    assert programs(store, "deutsch", "busy_cpus, mem_gb, handles") == [("EXCEL", 0.5, 1, 9)]


def test_any_order_of_arrival_gives_the_same_rows(store, data):
    lines = random.Random(1).sample(LINES, len(LINES))
    fill(data, "\n".join(lines[::2]), INVENTORY)
    store_live(data, "\n".join(lines[1::2]))
    derive(data)
    sql = "FROM process_minutes ORDER BY ALL"
    assert rows(data, sql) == rows(store, sql)
