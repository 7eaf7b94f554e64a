"""The helpers under a German culture, on a simulated Windows machine (powershell/Windows.psm1)."""

import json
import os
import re
import shutil
import struct
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness import Served, at, derive, nanos, program, rows, run, store_live, wait_for
from telegraf_harness import Telegraf, build, exported, hurried
from vdiscope.clients.counters import AGENT_FILES

GERMAN = {"LANG": "de_DE.UTF-8", "TZ": "Europe/Berlin"}
ONEIL, MUELLER = "CORP\\o'neil, j", "BÜRO\\müller"
APPLICATION = 'Büro "Ledger" 2014, x=64'
ACTIVE, DISCONNECTED, LISTENING = 0, 4, 6


def filetime(seconds):
    """That many seconds after the simulated machine's present, in Windows' units."""
    return (at(seconds=seconds) - datetime(1601, 1, 1, tzinfo=UTC)) // timedelta(microseconds=1) * 10


def session(number, station, account, logon, state=ACTIVE):
    domain, _, user = account.rpartition("\\")
    logon = filetime(logon) if account else 0
    return {
        "Id": number,
        "Station": station,
        "Domain": domain,
        "User": user,
        "State": state,
        "LogonTime": logon,
    }


def process(name, session_id, started):
    return {"Name": name, "Id": 100 * session_id, "SessionId": session_id, "Time": filetime(started)}


def winlogon_step(session_id, subscriber, start, end, notification=2):
    return [
        "<Event xmlns='http://schemas.microsoft.com/win/2004/08/events/event'><System>"
        f"<EventID>{event}</EventID><TimeCreated SystemTime='{at(seconds=when):%Y-%m-%dT%H:%M:%S.%f}000Z'/>"
        f"<Execution ProcessID='{100 * session_id}' ThreadID='4'/></System><EventData>"
        f"<Data Name='Event'>{notification}</Data><Data Name='SubscriberName'>{subscriber}</Data>"
        "</EventData></Event>"
        for event, when in ((812, end), (811, start))
    ]


MACHINE = {
    "now": filetime(0),
    "sessions": [
        session(0, "Services", "", 0, DISCONNECTED),
        session(3, "ICA-CGP#2", ONEIL, -50),
        session(4, "", MUELLER, -7200, DISCONNECTED),
        session(65536, "RDP-Tcp", "", 0, LISTENING),
    ],
    "processes": [process("winlogon", 3, -70), process("explorer", 3, -47.5), process("explorer", 4, -30)],
    "events": [
        *winlogon_step(3, "Sens", -20, -19, notification=4),
        *winlogon_step(3, "TermSrv", -50.25, -50),
        *winlogon_step(3, "GPClient", -55.5, -50.25),
        *winlogon_step(3, "Profiles", -60, -55.5),
        # An earlier process had the same id.
        *winlogon_step(3, "Profiles", -9000, -8990),
    ],
    "drives": [],
    "own": {"Id": 3, "User": ONEIL},
    "title": "Ledger [Firma 1] - Übersicht",
    "launch_ms": [9600, 4800, 4825],
}


@pytest.fixture(autouse=True)
def _nothing_overrides_lang(monkeypatch):
    for name in ("LC_ALL", "LC_MESSAGES"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def exported_helpers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    run("export", "helpers", "--out", folder)
    return folder


@pytest.fixture
def agent(exported_helpers, tmp_path):
    folder = tmp_path / "vdiscope agent"
    shutil.copytree(exported_helpers, folder / "helpers")
    shutil.copy(Path(__file__).parents[1] / "support" / "powershell" / "Windows.psm1", folder / "helpers")
    (folder / "launches.lp").touch()
    simulate(folder)
    return folder


def simulate(agent, **changes):
    (agent / "helpers" / "machine.json").write_text(json.dumps(MACHINE | changes))


def pwsh(*arguments, stdin=""):
    command = [program("pwsh"), "-NoProfile", "-NonInteractive", *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", env=os.environ | GERMAN
    )


def watch(agent, collections=1):
    return pwsh("-File", agent / "helpers" / "Watch-Machine.ps1", stdin="\n" * collections)


def launch(agent, *options, name=APPLICATION, path="ledger.exe"):
    script = agent / "helpers" / "Measure-Launch.ps1"
    return pwsh(
        "-File", script, "-Name", name, "-Path", path, "-WindowTitle", "ledger [Firma 1] - *", *options
    )


def timings(data, output, columns):
    """What a helper's output comes to, once Telegraf has added the host."""
    store_live(data, re.sub(r"(?m)^(vdi_\w+)", r"\1,host=RDS01", output))
    derive(data)
    return table(data, f"SELECT {columns} FROM timings ORDER BY time, kind, name")


def table(data, sql):
    return [tuple(row.values()) for row in rows(data, sql)]


def calls(agent):
    return [line.strip() for line in (agent / "helpers" / "calls.txt").read_text().splitlines()]


def portable_part(config):
    """Off Windows, Telegraf refuses the Windows inputs and the event log, and nothing reads the machine's name."""
    config = re.sub(r"(?ms)^\[\[(inputs\.win_|processors).*?(?=^\[\[|\Z)", "", config)
    config = config.replace('logformat = "eventlog"', "")
    return config.replace('"powershell.exe"', json.dumps(program("pwsh")))


def test_names_arrive_intact_through_telegraf(agent, data, tmp_path):
    build()
    cache = tmp_path / "d"
    cache.mkdir()
    (cache / "vdiskdif.vhdx").write_bytes(bytes(2**20))
    simulate(agent, drives=[{"Root": str(cache), "FreeBytes": 3 * 2**20}])
    with Served(data) as server:
        config = portable_part(hurried(exported("session-host", server.url, "--folder", agent)))
        telegraf = Telegraf(tmp_path, config.replace("[agent]", '[agent]\nhostname = "RDS01"'))
        with telegraf.running(GERMAN):
            wait_for(lambda: sum(line["name"] == "vdi_pvs_cache" for line in telegraf.collected()) >= 2)
            assert launch(agent, "-First", "-Count", 2).returncode == 0
            wait_for(lambda: sum("cold" in line["tags"] for line in telegraf.collected()) == 2)
        server.write(
            r"win_perf_counters,host=RDS01,instance=ICA-CGP\ 2,objectname=Terminal\ Services\ Session"
            f" Percent_Processor_Time=12.5 {nanos(at(seconds=1))}"
        )
    # As it stops, Telegraf may close a helper's pipe while it still reads from it.
    errors = [line for line in telegraf.log().splitlines() if " E! " in line]
    assert [line for line in errors if "file already closed" not in line] == []
    assert table(
        data,
        "SELECT user_name, host, session_id, state, logon_time, cpu_pct FROM user_minutes"
        f" WHERE time = '{at()}' ORDER BY session_id",
    ) == [
        (ONEIL, "rds01", 3, "active", at(seconds=-50), 12.5),
        (MUELLER, "rds01", 4, "disconnected", at(-120), None),
    ]
    assert table(data, "SELECT DISTINCT host, user_name, session_id FROM timings") == [("rds01", ONEIL, 3)]
    assert table(data, "SELECT DISTINCT kind, failed_pct FROM timing_stats ORDER BY 1") == [
        ("appv_launch", 0),
        ("logon", None),
        ("logon_phase", None),
    ]
    assert table(data, "SELECT kind, name, cold, ms FROM timings ORDER BY kind, ms") == [
        ("appv_launch", APPLICATION, False, 4800),
        ("appv_launch", APPLICATION, True, 9600),
        ("logon", "logon", None, 12500),
        ("logon_phase", "shell", None, 2500),
        ("logon_phase", "profile", None, 4500),
        ("logon_phase", "group_policy", None, 5250),
    ]
    assert table(data, "SELECT DISTINCT pvs_cache_used_pct FROM host_minutes") == [(25,)]


def test_each_logon_is_timed_once_to_its_own_shell(agent, data):
    simulate(
        agent,
        events=[],
        sessions=[session(number, f"ICA-CGP#{number}", f"CORP\\u{number}", -10) for number in range(1, 6)],
        processes=[
            # A desktop whose shell starts between two collections, 40.1234 s after the logon.
            process("explorer", 1, 30.1234),
            # A Citrix desktop.
            *(process("wfshell", 2, -2), process("explorer", 2, 3)),
            # A published application, whose user opens Explorer later.
            *(process("wfshell", 3, -1), process("explorer", 3, 59.5)),
            process("rdpshell", 4, -4),
            # Session 5 has no known shell.
        ],
    )
    done = watch(agent, collections=6)
    assert (done.stderr, done.stdout.count("vdi_timing"), done.stdout.count("vdi_session")) == ("", 4, 30)
    assert timings(data, done.stdout, "session_id, ms") == [(4, 6000), (3, 9000), (2, 13000), (1, 40123.4)]


def snapshot(agent, minute, processes):
    """SYSTEM_PROCESS_INFORMATION as 64-bit Windows lays it out, from name, id, session, start and usage."""
    chain = b""
    everything = [("", 0, 0, 0, 10**6 * minute, 0, 0, 0), *processes]
    for position, (name, pid, session_id, started, cpu_seconds, megabytes, operations, handles) in enumerate(
        everything
    ):
        text, entry = name.encode("utf-16-le"), bytearray(256 + 80 + 64)
        following = len(entry) if position < len(processes) else 0
        # Each thread's record comes between the process and its name.
        struct.pack_into("<I", entry, 0, following)
        struct.pack_into("<3q", entry, 32, started, int(cpu_seconds * 7.5e6), int(cpu_seconds * 2.5e6))
        struct.pack_into(
            "<2H4xQ", entry, 56, len(text), len(text) + 2, 0x10000 + len(chain) + 336 if name else 0
        )
        struct.pack_into("<Q8x2I", entry, 80, pid, handles, session_id)
        struct.pack_into("<Q16x2q", entry, 184, megabytes * 2**20, operations // 2, operations // 2)
        entry[336 : 336 + len(text)] = text
        chain += entry
    (agent / "helpers" / f"processes-{minute}.bin").write_bytes(chain)


def programs(output):
    """cpu, private megabytes, I/O a second and handles, by session and name."""
    found = {}
    for series, fields in re.findall(r"(?m)^vdi_process,(.+) (\S+) \d+$", output):
        tags = dict(re.findall(r"(\w+)=((?:\\.|[^,])+)", series))
        values = {name: float(value) for name, value in re.findall(r"(\w+)=([\d.]+)", fields)}
        assert values.keys() == {"cpu", "private_bytes", "io_per_s", "handles"}
        found[int(tags.pop("session_id")), tags.pop("process", None)] = (
            values["cpu"],
            values["private_bytes"] / 2**20,
            values["io_per_s"],
            values["handles"],
        )
        assert not tags
    return found


def test_a_program_is_what_its_processes_used_in_the_last_minute(agent):
    snapshot(agent, 0, [
        ("chrome.exe", 40, 3, 1, 100, 300, 0, 500),
        ("chrome.exe", 44, 3, 1, 50, 200, 0, 400),
        ("Büro, alt.exe", 48, 3, 1, 900, 10, 10_000, 100),
        ("ctfmon.exe", 52, 3, 1, 1, 5, 0, 50),
        ("dwm.exe", 56, 3, 1, 1, 40, 0, 60),
    ])  # fmt: skip
    snapshot(agent, 1, [
        ("chrome.exe", 40, 3, 1, 130, 300, 0, 500),
        ("Chrome.exe", 44, 3, 1, 65, 250, 0, 400),
        # Its id has gone to a new process, which has used 6 s in all.
        ("Büro, alt.exe", 48, 3, 2, 6, 10, 3000, 100),
        ("ctfmon.exe", 52, 3, 1, 1.3, 5, 120, 50),
        ("dwm.exe", 56, 3, 1, 1.6, 40, 0, 60),
    ])  # fmt: skip
    done = watch(agent, collections=6)
    assert (done.stderr, done.stdout.count("vdi_process")) == ("", 3)
    assert programs(done.stdout) == {
        # 30 s and 15 s of 60.
        (3, "chrome.exe"): (75, 550, 0, 900),
        (3, "Büro\\,\\ alt.exe"): (10, 10, 50, 100),
        (3, None): (1.5, 45, 2, 110),
    }


def test_5000_processes_give_a_few_lines_a_session_that_add_up_to_them_all(agent):
    for minute in (0, 1):
        snapshot(agent, minute, [
            (f"app{kind}.exe", 4 + 50 * session_id + kind, session_id, 1, minute * kind * 0.06,
             100 + (kind + 10) % 50, minute * 600 * ((kind + 20) % 50), 2000 + (kind + 30) % 50)
            for session_id in range(100)
            for kind in range(50)
        ])  # fmt: skip
    found = programs(watch(agent, collections=4).stdout)
    # The top two by CPU and by memory, and the top one by I/O and by handles.
    assert {name for session_id, name in found if session_id == 7} == {
        *(f"app{kind}.exe" for kind in (49, 48, 39, 38, 29, 19)),
        None,
    }
    assert len(found) == 99 * 7 + 19
    # In each session, 0 to 49 add up to 1,225.
    totals = [sum(column) / 100 for column in zip(*found.values(), strict=True)]
    assert totals == pytest.approx([122.5, 5000 + 1225, 12_250, 100_000 + 1225], rel=1e-4)


def test_a_machine_with_no_users_and_no_cache_prints_nothing(agent, tmp_path):
    simulate(agent, sessions=MACHINE["sessions"][:1], drives=[{"Root": str(tmp_path), "FreeBytes": 1}])
    done = watch(agent, collections=2)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_failing_part_does_not_stop_the_session_list(agent):
    simulate(agent, drives="Zugriff verweigert")
    done = watch(agent, collections=2)
    assert done.stderr.splitlines() == ["E! PVS cache: Zugriff verweigert"] * 2
    assert done.stdout.count("vdi_session") == 4


def test_warm_launches_follow_one_that_is_not_counted(agent, data):
    done = launch(agent, "-Count", 2, "-Arguments", "/firma 1", name="C:\\Apps\\Led ger\\")
    assert done.stdout == (agent / "launches.lp").read_text(encoding="utf-8")
    assert timings(data, done.stdout, "name, cold, ok, ms") == [
        ("C:\\Apps\\Led ger", False, True, 4800),
        ("C:\\Apps\\Led ger", False, True, 4825),
    ]
    assert calls(agent) == ["start ledger.exe /firma 1", "close 3"] * 3


def test_each_cold_launch_follows_a_restart_and_a_timeout_is_a_failure(agent, data):
    simulate(agent, launch_ms=[9600, 11000, 9600])
    done = launch(agent, "-Cold", "-Count", 3, "-TimeoutSeconds", 10)
    assert (done.returncode, "after 10 s" in done.stderr) == (1, True)
    assert timings(data, done.stdout, "cold, ok, ms") == [(True, True, 9600), (True, False, 10000)]
    assert calls(agent) == ["restart", "start ledger.exe", "close 3", "restart", "start ledger.exe"]


def test_a_program_that_cannot_start_is_a_failure_with_no_time(agent, data):
    done = launch(agent, path="missing.exe")
    assert (done.returncode, "missing.exe did not start" in done.stderr) == (1, True)
    assert timings(data, done.stdout, "cold, ok, ms") == [(None, False, None)]


def test_the_real_windows_module_compiles_and_matches_its_stand_in():
    """WTSINFOW is eight 32-bit numbers and 32 + 17 + 21 wide characters, padded to 176 bytes, then five times."""
    real, stand_in = AGENT_FILES / "helpers", Path(__file__).parents[1] / "support" / "powershell"
    done = pwsh(
        "-Command",
        f"(Import-Module '{real}/Windows.psm1' -PassThru).ExportedFunctions.Keys -join ' ';"
        "[Runtime.InteropServices.Marshal]::SizeOf([type][VdiScope.Session]);"
        "[Runtime.InteropServices.Marshal]::OffsetOf([VdiScope.Session], 'LogonTime').ToInt32()",
    )
    functions, size, logon_offset = done.stdout.splitlines()
    assert (int(size), int(logon_offset)) == (176 + 5 * 8, 176 + 3 * 8)
    assert set(functions.split()) <= set(
        re.findall(r"function ([\w-]+)", (stand_in / "Windows.psm1").read_text())
    )


def test_scripts_are_ascii():
    """Windows PowerShell reads a file with no byte order mark in the machine's code page."""
    scripts = [*AGENT_FILES.glob("helpers/*"), *Path(__file__).parents[2].glob("deploy/windows/*.ps1")]
    assert scripts
    assert [script.name for script in scripts if not script.read_bytes().isascii()] == []
