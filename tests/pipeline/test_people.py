"""`user` and `explain`."""

import pytest

from harness import at, fill, nanos, run, run_json

PEOPLE = {2: "CORP\\\\anna", 3: "CORP\\\\ben", 4: "CORP\\\\o'neil", 5: "LAB\\\\ben"}


def minute_of(minute):
    """The VM starts on a saturated hypervisor, and moves to a calm one. One person has a bad line throughout."""
    parent = "esx1" if minute < 20 else "esx2"
    yield f"vsphere_host_cpu,source=esx1,cpu=instance-total usagemhz_average={65000 if minute < 20 else 9000}i"
    yield "vsphere_host_cpu,source=esx1,cpu=0 usagemhz_average=100i"
    yield "vsphere_host_cpu,source=esx2,cpu=instance-total usagemhz_average=9000i"
    yield f"vsphere_vm_cpu,source=rds,esxhostname={parent},cpu=0 ready_summation=0i"
    for session, name in PEOPLE.items():
        yield f'vdi_session,host=rds,session_id={session} user="{name}",state="active",logon_time=1772440000i'
        delay = 400 + session if minute < 20 else 30
        yield rf"w,host=rds,objectname=User\ Input\ Delay\ per\ Session,instance={session} Max_Input_Delay={delay}"
        yield f"Citrix_Euem_RoundTrip,host=rds,SessionID={session} RoundtripTime={500 if session == 4 else 40}i"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    lines = (f"{line} {nanos(at(minute))}" for minute in range(40) for line in minute_of(minute))
    return fill(
        tmp_path_factory.mktemp("people"),
        "\n".join(lines),
        "host,cpu_cores,cpu_mhz,turbo_mhz\nesx*,20,3000,3300",
    )


def test_user_follows_the_vm_and_names_the_saturated_hypervisor(folder):
    slow, calm = run_json("user", "ANNA", "--data", folder)
    assert (slow["parent_host"], slow["slow_minutes"], slow["input_delay_ms"]) == ("esx1", 20, 402)
    assert slow["neighbours_input_delay_ms"] == 404
    assert slow["likely_cause"] == "CPU saturated on its hypervisor esx1"
    assert "covers 20 of the 20 minutes of slowness" in slow["evidence"][0]
    assert (calm["parent_host"], calm["slow_minutes"], calm["likely_cause"]) == ("esx2", 0, None)


@pytest.mark.parametrize("name", ["anna", r"CORP\Anna", "anna@corp.example"])
def test_a_person_is_found_with_or_without_a_domain(folder, name):
    assert [stay["parent_host"] for stay in run_json("user", name, "--data", folder)] == ["esx1", "esx2"]


def test_user_tells_one_persons_bad_line_from_the_hosts_trouble(folder):
    shown = run(
        "user", "o'neil", "--data", folder, "--from", at(25).isoformat(), "--to", at(40).isoformat()
    ).stdout
    shown = " ".join(shown.split())
    assert "Slow: 15 of 15 minutes" in shown
    assert "Likely cause: This person's own connection or device. rtt_ms reached 500, against 40" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["user", "ben"], r"could be corp\ben or lab\ben"),
        (
            ["user", "anna", "--to", "2020-01-01"],
            "no session in that period. They were last seen at 2026-03-02 10:39 UTC on rds",
        ),
        (["user", "ana"], r"Did you mean corp\anna?"),
        (["user", "anna", "--from", "yesterday"], '"yesterday" is not a time'),
        (["explain", "esx11", "cpu_pct"], "Did you mean esx1"),
        (["explain", "esx1", "iop"], "Did you mean iops"),
    ],
)
def test_a_question_with_no_answer_says_why(folder, arguments, message):
    done = run(*arguments, "--data", folder, check=False)
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr


def test_explain_shows_the_counters_what_was_left_out_and_the_conversion(folder):
    steps = run_json("explain", "ESX1", "cpu_pct", "--data", folder, "--to", at(10).isoformat())
    assert (steps[0]["value"], steps[0]["coverage_pct"]) == (pytest.approx(65000 / 660), 100)
    assert "cpu_mhz / (cpu_cores * inventory_turbo_mhz)" in steps[0]["how"]
    assert [(step["instance"], step["mean"], step["left_out"]) for step in steps if step["counter"]] == [
        ("instance-total", 65000, None),
        ("0", 100, "the total includes it"),
    ]


def test_explain_says_what_a_missing_figure_needs(folder):
    shown = " ".join(run("explain", "rds", "iops", "--data", folder).stdout.split())
    assert "Coverage: 0.0%" in shown
    assert r"iops = NULL from not evaluated: it needs PhysicalDisk\Disk Transfers/sec" in shown


def test_the_cause_comes_from_the_slow_minutes(data):
    """A heavy job with no delay comes first, and much later a short spell on a bad line."""
    lines = (
        f"{line} {nanos(at(minute))}"
        for minute in range(200)
        for line in (
            'vdi_session,host=rds,session_id=2 user="anna",state="active",station="RDP-Tcp#2"',
            r"w,host=rds,objectname=Terminal\ Services\ Session,instance=RDP-Tcp\ 2"
            f" Percent_Processor_Time={90 if minute < 40 else 3}",
            f"Citrix_Euem_RoundTrip,host=rds,SessionID=2 RoundtripTime={600 if 150 <= minute < 155 else 30}i",
        )
    )
    [stay] = run_json("user", "anna", "--data", fill(data, "\n".join(lines)))
    assert (stay["cpu_pct"], stay["rtt_ms"]) == (3, 600)
    assert stay["likely_cause"] == "This person's own connection or device"


@pytest.fixture(scope="module")
def suspects(tmp_path_factory):
    """On each machine the first person's trouble has one cause, beside something that only looks like one."""

    def session(host, number, name, delay=20, cpu=5, latency=20):
        yield f'vdi_session,host={host},session_id={number} user="{name}",state="active",station="ICA#{number}"'
        counter = f"w,host={host},objectname="
        yield rf"{counter}User\ Input\ Delay\ per\ Session,instance={number} Max_Input_Delay={delay}"
        yield rf"{counter}Terminal\ Services\ Session,instance=ICA\ {number} Percent_Processor_Time={cpu}"
        yield f"Citrix_Euem_RoundTrip,host={host},SessionID={number} NetworkLatency={latency}"

    def minute_of(minute):
        yield from session("brief", 2, "brief", delay=900)
        yield from session("line", 2, "line", cpu=55, latency=400)
        yield from session("cache", 2, "cache", delay=900)
        yield from session("logon", 2, "logon")
        for number, delay in enumerate([900, 0, 0], start=3):
            yield from session("cache", number, f"other{number}", delay=delay)
        yield from session("line", 3, "near")
        yield from session("line", 4, "nearer")
        spell = minute % 25 < 10
        yield from session("spells", 2, "spells", delay=900 if spell else 20)
        yield from session("blip", 2, "blip", delay=900, latency=400 if minute < 5 else 20)
        yield from session("blip", 3, "steady")
        yield from session("blip", 4, "steadier")
        for host, busy in (("spells", spell), ("brief", minute < 15), ("line", True)):
            yield f"w,host={host},objectname=Processor,instance=_Total Percent_Processor_Time={99 if busy else 9}"
        yield f"vdi_pvs_cache,host=cache overflow_bytes={minute * 1e8},free_bytes={1.5e10 - minute * 1e8}"
        if minute == 0:
            yield 'vdi_timing,host=logon,kind=logon,name=logon ms=240000,user="logon"'
            yield 'vdi_timing,host=logon,kind=logon_phase,name=fslogix ms=220000,user="logon"'
            yield 'vdi_timing,host=logon,kind=logon_phase,name=shell ms=9000,user="logon"'
        if minute % 5 == 0:
            yield "w,host=sparse,objectname=Processor,instance=_Total Percent_Processor_Time=9"

    lines = (f"{line} {nanos(at(minute))}" for minute in range(60) for line in minute_of(minute))
    return fill(tmp_path_factory.mktemp("suspects"), "\n".join(lines))


@pytest.mark.parametrize(
    ("name", "likely", "evidence"),
    [
        ("brief", None, ["covers 15 of the 60 minutes"]),
        ("line", "This person's own connection or device", ["ica_latency_ms reached 400"]),
        ("cache", None, []),
        ("blip", None, ["ica_latency_ms reached 400"]),
        ("spells", "CPU saturated on spells", ["covers 30 of the 30 minutes"]),
        ("logon", None, ["the longest taking 240 s, of which fslogix took 220 s"]),
    ],
)
def test_only_what_accounts_for_the_slow_minutes_is_the_likely_cause(suspects, name, likely, evidence):
    [stay] = run_json("user", name, "--data", suspects)
    shown = stay["evidence"]
    assert (stay["likely_cause"], len(shown)) == (likely, len(evidence)), shown
    assert all(words in each for words, each in zip(evidence, shown, strict=True)), shown


def test_idle_neighbours_do_not_make_a_hosts_delay_look_like_one_persons(suspects):
    assert run_json("user", "cache", "--data", suspects)[0]["neighbours_input_delay_ms"] == 900


def test_coverage_is_of_the_period_asked_for_at_the_logs_own_pace(suspects):
    def coverage(host, *period):
        return run_json("explain", host, "cpu_pct", "--data", suspects, *period)[0]["coverage_pct"]

    assert coverage("sparse") == coverage("sparse", "--from", at(5).isoformat()) == 100
    assert coverage("line", "--from", at(0).isoformat(), "--to", at(240).isoformat()) == 25
