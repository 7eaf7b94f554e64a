"""Silence, and the grouping of findings by cause."""

from datetime import UTC, datetime

import pytest

import harness
from harness import at, derive, fill, nanos, rows
from made_up import OFFICE
from made_up_lines import cpu, delay, disk, esx, launch, on, sent, sessions, store_file
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.periods import MINUTE, floor, now
from vdiscope.server import jobs_process

END = 120


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    whole, first, calm = range(END), range(30), range(30, END)
    lines = [
        # A saturated hypervisor, whose VMs wait and respond slowly. One of them later has slow storage.
        *sent(first, esx("busy", 99), on("a1", "busy", 3000), on("a2", "busy", 3000), delay("a1", 900)),
        *sent(calm, esx("busy", 20), on("a1", "busy"), on("a2", "busy"), delay("a1", 20)),
        *sent(whole, sessions("a1", 10), sessions("a2", 15)),
        *sent(range(90, 100), disk("a1", 0.03)),
        # A pool's storage, at once.
        *(line for host in ("b1", "b2", "b3") for line in sent(range(50, 60), disk(host, 0.09))),
        *sent(whole, sessions("b1", 5), sessions("b2", 6), sessions("b3", 7)),
        # Machines that stop sending.
        *sent(whole, esx("calm", 20), on("agentless", "calm")),
        *sent(range(20), sessions("agentless", 9)),
        *sent(range(40), sessions("desk", 0), sessions("scaled-in", 0), on("scaled-in", "calm")),
        *sent(range(80), sessions("idle", 0)),
    ]
    return fill(
        tmp_path_factory.mktemp("incidents"), "\n".join(lines), "host,role,pool\ndesk,desktop,\nb?,,office"
    )


def test_findings_with_one_cause_are_one_incident_and_no_user_counts_twice(folder):
    columns = "rule, host, pool, severity, findings, users_affected, summary"
    assert [
        tuple(row.values())
        for row in rows(
            folder, f"SELECT {columns} FROM incidents WHERE kind = 'saturation' ORDER BY started_at"
        )
    ] == [
        ("cpu_high", "busy", "busy", "critical", 4, 25, "CPU saturated on busy, with 2 machines affected"),
        ("disk_latency", None, "office", "critical", 3, 18, "Slow storage on 3 machines in office"),
        ("disk_latency", "a1", "a*", "warning", 1, 10, "Slow storage on a1 (0 C:)"),
    ]


def test_silence_spares_only_empty_machines_that_were_switched_off(folder):
    assert rows(
        folder, "SELECT host, severity, started_at, ended_at FROM findings WHERE kind = 'silence' ORDER BY 1"
    ) == [
        {"host": "agentless", "severity": "critical", "started_at": at(20), "ended_at": None},
    ]


def test_a_machine_is_silent_where_its_file_goes_on_and_it_had_users(data):
    whole = [
        *sent(range(120), sessions("steady", 9)),
        *sent(range(30), sessions("gone", 7), sessions("empty", 0)),
    ]
    store_file(data, "all.lp", [*whole, *sent([*range(60), *range(90, 120)], sessions("paused", 4))])
    store_file(data, "own.lp", sent(range(10), sessions("saved", 9)))
    fill(data, "\n".join(sent(range(200), sessions("live", 9))))
    assert rows(
        data, "SELECT host, severity, started_at, ended_at, users_affected FROM findings ORDER BY 1"
    ) == [
        {
            "host": "gone",
            "severity": "critical",
            "started_at": at(30),
            "ended_at": at(120),
            "users_affected": 7,
        },
        {
            "host": "paused",
            "severity": "critical",
            "started_at": at(60),
            "ended_at": at(90),
            "users_affected": 4,
        },
    ]


def test_a_drained_host_may_be_off_for_a_weekend_and_a_probe_may_not_stop(data):
    probe = "vdi_timing,host={},kind=broker,name=xml ms=80,ok=true"
    lines = sent([*range(40), 3 * 1440], sessions("steady", 9), sessions("nightly", 0))
    lines += sent(range(40, 3 * 1440, 10), sessions("steady", 9))
    lines += [*sent(range(40), probe.format("dead")), *sent(range(3), probe.format("by-hand"))]
    fill(data, "\n".join(lines))
    assert rows(data, "SELECT summary, started_at FROM incidents") == [
        {"summary": "No data on dead (probe xml)", "started_at": at(40)}
    ]
    derive(data, silent_until=at(8 * 1440))
    assert rows(data, "SELECT severity FROM findings WHERE host = 'nightly'") == [{"severity": "warning"}]


def test_a_slow_clock_hides_no_trouble_and_is_no_silence(data, monkeypatch):
    present = floor(now(), MINUTE)

    def deliver(minutes):
        """Each minute of `slow` is stamped two hours early."""
        monkeypatch.setattr(harness, "now", lambda: present + minutes[-1] * MINUTE)
        points = [(0, cpu("right", 5)), (120, cpu("slow", 99)), (120, sessions("slow", 9))]
        stamped = (
            f"{point} {nanos(present + (m - behind) * MINUTE)}" for m in minutes for behind, point in points
        )
        fill(data, "\n".join(stamped))

    deliver(range(-30, -3))
    deliver(range(-3, 0))
    assert rows(data, "SELECT summary FROM incidents WHERE going_on(ended_at, stale_at, now())") == [
        {"summary": "CPU saturated on slow"}
    ]


def test_when_every_agent_stops_the_clock_shows_it(data):
    fill(data, "\n".join(sent(range(10), sessions("one", 9), sessions("two", 4))))
    assert rows(data, "FROM findings") == []
    derive(data, silent_until=at(30))
    assert rows(data, "SELECT summary, users_affected, ended_at FROM incidents") == [
        {"summary": "No data on 2 machines", "users_affected": 13, "ended_at": None}
    ]


def test_wrong_clocks_hide_nothing_and_make_no_one_look_silent(data):
    cpu = "w,host=right,objectname=Processor,instance=_Total Percent_Processor_Time=99"
    wrong = [
        f"{sessions(f'clock{year}', 3)} {nanos(datetime(year, 1, 1, 1, tzinfo=UTC))}" for year in (1970, 2099)
    ]
    fill(data, "\n".join([*sent(range(15), cpu), *wrong]))
    assert rows(data, "SELECT rule, ended_at FROM findings WHERE host = 'right'") == [
        {"rule": "cpu_high", "ended_at": None}
    ]


def test_a_summary_names_no_disk_when_several_are_slow(data):
    both = [disk("a", 0.09), disk("a", 0.09).replace("instance=0", "instance=1")]
    fill(data, "\n".join(sent(range(10), *both)))
    assert rows(data, "SELECT summary, findings FROM incidents") == [
        {"summary": "Slow storage on a", "findings": 2}
    ]


@pytest.mark.parametrize(
    ("launches", "findings_of_each"),
    [
        pytest.param([(0, "a1", "Ledger", 20), (25, "a1", "Mail", 20)], [2], id="two applications"),
        pytest.param([(0, "a1", "Ledger", 20), (25, "a2", "Ledger", 20)], [2], id="two machines of a pool"),
        pytest.param([(minute, "a1", "Ledger", 20) for minute in (0, 61, 122)], [3], id="hourly"),
        pytest.param([(0, "a1", "Ledger", 20), (25, "b1", "Ledger", 20)], [1, 1], id="two pools"),
        pytest.param([(0, "a1", "Ledger", 20), (75, "a1", "Ledger", 20)], [1, 1], id="too far apart"),
        pytest.param(
            [
                (0, "a1", "Ledger", 20),
                (5, "a1", "Ledger", 4),
                (6, "a1", "Ledger", 4),
                (45, "a1", "Ledger", 20),
            ],
            [1, 1],
            id="quick ones between",
        ),
    ],
)
def test_sparse_launches_that_stay_slow_are_one_incident(data, launches, findings_of_each):
    """A warm launch is slow above 15 s, and clears below 12."""
    fill(data, "\n".join(line for minute, *each in launches for line in sent([minute], launch(*each))))
    assert [row["findings"] for row in rows(data, "FROM incidents")] == findings_of_each


def test_a_slow_launch_long_after_slow_storage_is_not_its_symptom(data):
    lines = [*sent(range(10), disk("a1", 0.09)), *sent([40], launch("a1", "Ledger", 20))]
    fill(data, "\n".join(lines))
    assert [row["resource"] for row in rows(data, "FROM incidents ORDER BY started_at")] == [
        "storage",
        "appv",
    ]


def told(data, lines, inventory=None):
    found = rows(fill(data, "\n".join(lines), inventory), "FROM incidents ORDER BY started_at, summary")
    return [(row["summary"], row["severity"], row["started_at"], row["ended_at"]) for row in found]


def test_busy_guests_do_not_make_their_idle_hypervisor_saturated(data):
    lines = sent(
        range(20), esx("idle", 25), *(each for vm in ("a1", "a2") for each in (on(vm, "idle"), cpu(vm, 97)))
    )
    assert told(data, lines) == [("CPU saturated on 2 machines in a*", "critical", at(0), None)]


def test_guests_that_wait_for_cpu_point_to_their_hypervisor(data):
    [(summary, *_)] = told(
        data, sent(range(20), esx("full", 70), on("a1", "full", 3000), on("a2", "full", 3000))
    )
    assert summary.endswith("on full, with 2 machines affected")


def test_a_standing_warning_does_not_absorb_a_later_outage(data):
    lines = sent(range(200), on("a1", "old"), "vsphere_host_mem,source=old vmmemctl_average=200000i")
    for minute in range(200):
        busy = 100 <= minute < 130
        lines += sent([minute], cpu("a1", 100 if busy else 20), delay("a1", 900 if busy else 20))
    assert told(data, lines) == [
        ("Hypervisor is reclaiming memory on old", "warning", at(0), None),
        ("CPU saturated on a1", "critical", at(100), at(130)),
    ]


def test_a_hypervisor_does_not_account_for_what_a_vm_had_hours_before(data):
    lines = sent(range(300), on("a1", "late"), cpu("a1", 88))
    lines += [line for m in range(300) for line in sent([m], esx("late", 99 if 200 <= m < 240 else 20))]
    assert told(data, lines) == [
        ("CPU saturated on a1", "warning", at(0), None),
        ("CPU saturated on late", "critical", at(200), at(240)),
    ]


def test_a_desktop_that_shuts_down_in_the_minute_of_its_logoff_is_not_silent(data):
    lines = [*sent(range(60), sessions("other", 1)), *sent(range(11), sessions("desk", 1))]
    lines.append(f"{sessions('desk', 0)} {nanos(at(10, 30))}")
    assert told(data, lines, "host,role\ndesk,desktop") == []


def test_incidents_stay_as_they_were_when_the_look_back_passes_over_them(data):
    spells = {"a1": range(170, 480), "a2": range(300)}
    lines = [
        line for m in range(600) for a, when in spells.items() for line in sent([m], cpu(a, 99 * (m in when)))
    ]
    fill(data, "\n".join(lines))
    saturations = "FROM findings WHERE kind = 'saturation' ORDER BY host"
    before = rows(data, saturations)
    for minute in (400, 401, 402):
        fill(data, "\n".join(sent([32 * 1440 + minute], cpu("a1", 0))))
    assert len(before) == 2 and rows(data, saturations) == before


def test_a_probe_that_goes_on_does_not_hide_that_every_agent_stopped(data, monkeypatch):
    fill(data, "\n".join(sent(range(10), sessions("one", 9))))
    later = now() + 20 * MINUTE
    for module in (jobs_process, harness):
        monkeypatch.setattr(module, "now", lambda: later)
    fill(data, "\n".join(sent([30], launch("one", "Ledger", 1))))
    assert jobs_process._silent_until(Jobs(DataFolder.at(data)), at()) == floor(later, MINUTE)


def test_desktops_that_stay_on_or_move_do_not_raise_the_memory_of_a_user(data):
    """Six hosts hold 600 desktops of 2.1 GB, near Dell's figure. For the last two days, five do."""
    lines = []
    for minute in range(0, 10 * 1440, 15):
        hosts, working = 6 - (minute >= 8 * 1440), OFFICE[at(minute).hour]
        for host in range(hosts):
            memory = f"vsphere_host_mem,source=esx{host} consumed_average={2.1 * 600 / hosts * 2**20}"
            users = sessions(f"vm{host}", round(480 / hosts * working))
            lines += sent([minute], esx(f"esx{host}", 30), memory, on(f"vm{host}", f"esx{host}"), users)
    fill(data, "\n".join(lines), "host,baseline\nesx*,dell-2014-esxi-enhanced-disk")
    assert rows(data, f"FROM site_baselines WHERE metric LIKE 'mem%' AND time > '{at(8 * 1440)}'")
    assert rows(data, "SELECT rule FROM findings WHERE resource = 'memory'") == []


def test_slow_profile_containers_are_not_the_hypervisors_fault(data):
    points = [esx("esx", 20), *(each for vm in ("xa1", "xa2") for each in (on(vm, "esx"), disk(vm, 0.06)))]
    fill(data, "\n".join(sent(range(20), *points)).replace(r"instance=0\ C:", "instance=3"))
    assert rows(data, "SELECT host, hosts FROM incidents") == [{"host": None, "hosts": 2}]


def test_a_drive_that_fills_hours_after_another_is_a_new_incident(data):
    full = "w,host=xa1,objectname=LogicalDisk,instance={} Percent_Free_Space=1"
    fill(data, "\n".join([*sent(range(200), full.format("C:")), *sent(range(180, 200), full.format("D:"))]))
    assert len(rows(data, "FROM incidents")) == 2


def test_a_pvs_targets_streamed_io_is_not_held_against_a_hypervisors_baseline(data):
    points = [sessions("xa1", 20), disk("xa1", 0.001).replace("=50", "=400")]
    points.append("vdi_pvs_cache,host=xa1 overflow_bytes=4194304,free_bytes=1e10")
    fill(data, "\n".join(sent(range(40), *points)), "host,baseline\nxa1,dell-2014-esxi-standard-ram512\n")
    assert rows(data, "SELECT rule FROM findings") == []
