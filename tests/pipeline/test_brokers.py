"""What the model makes of a broker's rows. Expected values are worked out by hand from the made-up lines."""

import random
from collections import defaultdict

import pytest

import made_up_lines as agent
from broker_lines import failure, hour, line, listed, logon, machine, polled, reading, session
from compare import close_to
from harness import at, derive, fill, nanos, rows, run, run_json, store_live
from vdiscope.config.folder import DataFolder
from vdiscope.engine.cycle import Jobs
from vdiscope.engine.derive import Deriver
from vdiscope.periods import Period

RDS1, RDS2, PC1 = machine("rds1"), machine("rds2"), machine("pc1", "Design", "desktop")


def filled(path, *groups, **options):
    lines = (each for group in groups for each in ([group] if isinstance(group, str) else group))
    return fill(path, "\n".join(lines), **options)


def people(on, count, start, end=None):
    return [each for number in range(count) for each in session(on, f"u{number}", start, end)]


def values(data, sql):
    return [tuple(row.values()) for row in rows(data, sql)]


def test_pools_and_roles_come_from_the_broker_unless_the_inventory_says(tmp_path):
    lists = [listed(each, 0) for each in (RDS1, RDS2)] + [listed(PC1, 0, 2, power=2)]
    data = filled(tmp_path, lists, inventory="host,pool\nrds2,Own\nother,DESIGN")
    assert values(data, "SELECT host, role, pool, pool_source FROM machines ORDER BY host") == [
        ("pc1", "desktop", "DESIGN", "its broker"),
        ("rds1", "session-host", "Sales", "its broker"),
        ("rds2", "session-host", "Own", "the inventory"),
    ]


def test_cost_per_user_is_the_same_from_hours_and_from_five_minutes(tmp_path):
    # Ten users all through, and ten more for the second half of each hour: 15 on average, at 30% and 12 GB.
    data = filled(
        tmp_path,
        people(RDS1, 10, -200, 200),
        people(RDS1, 10, -90, -60),
        people(RDS1, 10, 30, 60),
        hour(RDS1, -120, 30, 12),
        (reading(RDS1, minute - 1e-4, 20 if minute <= 30 else 40, 12) for minute in range(5, 61, 5)),
        # The readings cover their hour, so its summary is not used.
        hour(RDS1, 0, 77),
        polled(300),
    )
    found = values(
        data,
        "SELECT time, minutes, users, cpu_pct, cpu_pct_per_user, mem_gb_per_user FROM host_hours ORDER BY 1",
    )
    by_hour = {row[0]: row[1:] for row in found}
    for start in (-120, 0):
        assert by_hour[at(start)] == pytest.approx((60, 15, 30, 2, 0.8), rel=1e-3)
    assert by_hour[at(-60)] == (60, 10, None, None, None)


def test_a_desktop_weighs_as_long_as_it_ran_and_a_disconnected_session_is_no_user(tmp_path):
    data = filled(tmp_path, session(PC1, "anna", 20, 60, away=(30, 50)), hour(PC1, 0, 25, up=40), polled(90))
    assert values(data, "SELECT minutes, users, disconnected_sessions, cpu_pct FROM host_hours") == [
        (40, 0.5, 0.5, 25)
    ]
    assert values(
        data, "SELECT user_name, host, state, count(*) FROM user_minutes GROUP BY ALL ORDER BY 3"
    ) == [
        ("CORP\\anna", "pc1", "active", 20),
        ("CORP\\anna", "pc1", "disconnected", 20),
    ]


def test_an_open_session_lasts_to_the_last_poll_and_a_later_version_wins(tmp_path):
    minutes = "SELECT count(*), max(time) FROM user_minutes"
    data = filled(tmp_path, session(RDS1, "anna", 0), reading(RDS1, 65, 10), polled(60))
    assert values(data, minutes) == [(60, at(59))]
    assert values(data, f"SELECT users, cpu_pct FROM host_minutes WHERE time = '{at(65)}'") == [(None, 10)]
    filled(data, polled(3 * 1440))
    assert values(data, minutes) == [(3 * 1440, at(3 * 1440 - 1))]
    # Three days on, the broker learns that it ended after half an hour.
    filled(data, session(RDS1, "anna", 0, 30, modified=3 * 1440 + 1), polled(3 * 1440 + 5))
    assert values(data, minutes) == [(30, at(29))]
    assert values(data, "SELECT sum(users * minutes) FROM host_minutes") == [(30,)]


def test_the_end_of_an_old_session_has_only_the_time_since_done_again(tmp_path, monkeypatch):
    data = filled(tmp_path, session(RDS1, "anna", 0), polled(600), polled(605))
    windows, run_job = defaultdict(list), Deriver._run

    def noted(self, job, window, *others):
        windows[job.name].append(window)
        run_job(self, job, window, *others)

    monkeypatch.setattr(Deriver, "_run", noted)
    filled(data, session(RDS1, "anna", 0, 607), polled(610))
    for job in ("host_minutes", "user_minutes", "timings"):
        assert at(595) <= min(each.start for each in windows[job]), job
    assert not any(each.overlaps(Period(at(0), at(540))) for each in windows["broker figures"])


def test_an_agent_wins_and_nobody_counts_twice(tmp_path):
    names = [f"u{number}" for number in range(4)]
    brokered = [each for on in (RDS1, RDS2) for name in names for each in logon(on, name, 0, 10, 30)]
    points = [agent.sessions("RDS1", 4), agent.cpu("RDS1", 50)]
    points += [agent.listed("RDS1", number, f"CORP\\\\{name}") for number, name in enumerate(names)]
    timed = [each for name in names for each in agent.logon("RDS1", f"corp\\\\{name.upper()}", profile=20)]
    data = filled(
        tmp_path,
        brokered,
        (reading(on, minute, 10) for on in (RDS1, RDS2) for minute in (5, 10, 15, 20, 25)),
        agent.sent(range(30), *points),
        agent.sent([0.6], *(each.replace(" ms", f",session_id={n} ms") for n, each in enumerate(timed))),
        polled(60),
    )
    assert values(data, "SELECT host, pool, users, cpu_pct FROM host_hours ORDER BY 1") == [
        ("rds1", "Sales", 4, 50),
        ("rds2", "Sales", pytest.approx(4), 10),
    ]
    assert values(
        data,
        f"SELECT DISTINCT users FROM users_between('{at(5)}', '{at(26)}') WHERE time BETWEEN '{at(5)}' AND '{at(20)}'",
    ) == [(8,)]
    assert values(data, "SELECT host, count(*) FROM user_minutes GROUP BY 1 ORDER BY 1") == [
        ("rds1", 120),
        ("rds2", 120),
    ]
    assert values(
        data, "SELECT host, kind, name, count(*), max(ms) FROM timings GROUP BY ALL ORDER BY ALL"
    ) == [
        ("rds1", "logon", "logon", 4, 20000),
        ("rds1", "logon_phase", "profile", 4, 20000),
        ("rds2", "logon", "Citrix logon", 4, 30000),
        ("rds2", "logon_phase", "Brokering", 4, 250),
        ("rds2", "logon_phase", "GPOs", 4, 6000),
        ("rds2", "logon_phase", "Profile load", 4, 10000),
    ]


def test_slow_logons_name_directors_phase(tmp_path):
    hosts = [machine(f"rds{number}") for number in range(6)]
    usual = (each for n, on in enumerate(hosts) for each in logon(on, f"a{n}", n - 1440, 5, 20))
    slow = (each for n, on in enumerate(hosts) for each in logon(on, f"b{n}", n, 55, 70))
    data = filled(tmp_path, usual, slow, polled(60))
    assert values(data, "SELECT summary, culprit, users_affected FROM incidents") == [
        ("Slow logons in Sales", "the logon phase Profile load, with 100% of the rise", 6)
    ]


def test_the_round_trip_is_the_median_sessions_and_a_latency_of_unknown_unit_is_no_figure(tmp_path):
    trips = (
        line(
            "citrix_SessionMetrics",
            3,
            {"instance": f"{RDS1['host']}-u{n}-0"},
            {"IcaRttMS": ms, "IcaLatency": 9},
        )
        for n, ms in enumerate([20, 30, 900])
    )
    data = filled(tmp_path, people(RDS1, 3, 0, 5), trips, polled(10))
    assert values(data, "SELECT rtt_ms, ica_latency_ms FROM host_minutes") == [(30, None)]
    assert values(data, "SELECT user_name, rtt_ms FROM user_minutes WHERE rtt_ms > 100") == [
        ("CORP\\u2", 900)
    ]


@pytest.fixture(scope="module")
def failing(tmp_path_factory):
    """Sales fails for a while, one machine of Design takes no one, and then the licences run out."""
    design = [machine(f"pc{number}", "Design") for number in range(2)]
    return filled(
        tmp_path_factory.mktemp("failing"),
        people(RDS1, 2, 0, 20),
        (each for n in range(6) for each in failure((RDS1, RDS2)[n % 2], f"s{n}", n, 4)),
        (each for minute in range(100, 108) for each in failure(RDS1, "stubborn", minute, 7)),
        people(design[0], 5, 200, 220),
        (each for n in range(3) for each in failure(design[1], f"d{n}", 200 + n, 19)),
        (each for n in range(4) for each in failure({}, f"l{n}", 300 + n, 5)),
        failure(RDS1, "fine", 350, 1),
        polled(400),
    )


def test_failing_connections_have_the_brokers_reason_and_their_people(failing):
    assert values(failing, "SELECT summary, severity, users_affected FROM incidents ORDER BY started_at") == [
        ("Connections fail in Sales (ConnectionTimeout)", "critical", 6),
        ("Connections fail on pc1 (Refused)", "warning", 3),
        ("Connections fail in site (Licensing)", "critical", 4),
    ]
    assert values(failing, "SELECT ok, count(*) FROM connections GROUP BY 1 ORDER BY 1") == [
        (False, 21),
        (True, 7),
    ]
    assert values(failing, "SELECT count(DISTINCT user_name) FROM user_minutes") == [(5,)]


def test_user_shows_the_failures_and_client_of_someone_who_never_got_in(failing):
    text = run("user", "l2", "--data", failing).stdout
    assert "Client: l2-pc, version 24.2" in text
    assert "1 of 1 attempt to connect failed." in text
    assert run_json("user", "l2", "--data", failing)[0]["failed_connections"] == [
        "2026-03-02T15:02:00Z Licensing"
    ]


def test_the_report_lists_failed_connections(failing, tmp_path):
    run("report", "health", "--data", failing, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Failed connections" in page
    assert "no machine chosen" in page


def test_the_brokers_state_explains_silence(tmp_path):
    states = {
        "off": {"registration": 2, "power": 2},
        "serviced": {"IsInMaintenanceMode": True},
        "lost": {"registration": 2},
        "mute": {},
    }
    lines = agent.sent(range(90), agent.cpu("other", 5))
    for name, state in states.items():
        on = machine(name, name)
        lines += agent.sent(
            range(20), agent.cpu(name, 5), agent.sessions(name, int(name in ("lost", "mute")))
        )
        lines += [
            listed(on, t, **(state if t >= 20 else {}), HostingServerName=f"esx-{name}")
            for t in range(0, 90, 5)
        ]
        lines += [reading(on, t, 5) for t in range(0, 90, 5) if name in ("serviced", "mute")]
        lines += [listed(machine(f"spare-{name}", name), t) for t in range(0, 90, 5)]
    data = filled(tmp_path, lines, polled(85))
    assert values(data, "SELECT host, parent_host FROM findings WHERE rule = 'silence' ORDER BY 1") == [
        ("lost", "esx-lost"),
        ("mute", "esx-mute"),
    ]
    assert values(data, "SELECT summary, findings FROM incidents ORDER BY 1") == [
        ("No data on mute", 1),
        ("Not registered with the broker on lost", 2),
    ]


def test_a_pool_is_not_empty_while_a_machine_can_start_or_its_desktops_are_assigned(tmp_path):
    busy = {"CurrentSessionCount": 1}
    pools = {
        "full": [busy, {"IsInMaintenanceMode": True}, {"registration": 2, "power": 9}],
        "asleep": [busy, {"registration": 2, "power": 2}],
        "personal": [busy | {"IsAssigned": True}],
        "closed": [{"IsInMaintenanceMode": True}],
        "unknown": [busy, {"registration": 0}],
    }
    lines = [
        listed(machine(f"{pool}{number}", pool, "desktop"), minute, **state)
        for pool, states in pools.items()
        for number, state in enumerate(states)
        for minute in range(0, 30, 5)
    ]
    assert values(filled(tmp_path, lines), "SELECT summary FROM incidents") == [
        ("No machine left for a new session in full",)
    ]


def test_horizon_gives_sessions_states_and_clients(tmp_path):
    def millis(minute):
        return nanos(at(minute)) // 10**6

    own = {"id": "s1", "user": "CORP\\anna", "start_time": millis(2), "client_data.name": "laptop"}
    states = {5: "CONNECTED", 10: "CONNECTED", 15: "DISCONNECTED", 20: "DISCONNECTED"}
    lines = [
        line(
            "horizon_sessions",
            minute,
            PC1 | {"instance": "s1"},
            own
            | {
                "session_state": state,
                "since": millis(minute - 5),
                "disconnected_time": millis(12) if minute > 12 else None,
            },
        )
        for minute, state in states.items()
    ]
    lines.append(line("horizon_events", 2, PC1, {"id": 7, "type": "AGENT_CONNECTED", "user": "CORP\\anna"}))
    machines = ["CONNECTED", "PROVISIONED", "AGENT_UNREACHABLE", "MAINTENANCE", "CUSTOMIZING", "NEW_WORD"]
    lines += [
        line("horizon_machines", 20, machine(f"pc{n}", "Design", "desktop"), {"state": s})
        for n, s in enumerate(machines, 1)
    ]
    data = filled(tmp_path, lines, map(polled, states))
    assert values(
        data, "SELECT state, count(*), min(logon_time) FROM user_minutes GROUP BY 1 ORDER BY 1"
    ) == [
        ("active", 10, at(2)),
        ("disconnected", 8, at(2)),
    ]
    assert values(data, "SELECT sum(users * minutes) FROM host_minutes") == [(pytest.approx(10),)]
    assert values(data, "SELECT pool, ok, client FROM connections") == [("Design", True, "laptop")]
    assert values(data, "SELECT state, takes_sessions FROM broker_machines ORDER BY host") == [
        ("registered", False),
        ("off", True),
        ("unregistered", False),
        ("maintenance", False),
        ("changing", True),
        (None, None),
    ]


def test_any_order_of_polls_gives_the_same_tables(tmp_path):
    chance, lines = random.Random(1), []
    for on in (RDS1, RDS2, PC1):
        for number in range(6):
            start = chance.uniform(720, 900)
            away = (start + 10, start + chance.uniform(11, 40)) if chance.random() < 0.5 else ()
            lines += session(on, f"u{number}", start) + session(
                on, f"u{number}", start, start + 60, away=away
            )
            lines += logon(on, f"v{number}", start, 50, 70) + failure(on, f"w{number}", 835 + number, 4)
        lines += [hour(on, minute, chance.uniform(5, 99)) for minute in (720, 780)]
        lines += [
            reading(on, minute + chance.random(), chance.uniform(85, 99)) for minute in range(810, 960, 5)
        ]
        lines += [listed(on, minute, 1 + (on is RDS2)) for minute in range(820, 900, 5)]
    lines += map(polled, (830, 900, 970))
    whole, piecemeal = filled(tmp_path / "whole", lines), tmp_path / "piecemeal"
    deliveries = defaultdict(lambda: defaultdict(list))
    for each in lines:
        deliveries[chance.randrange(4)][int(each.rsplit(" ", 1)[1]) // (1200 * 10**9)].append(each)
    for files in [*deliveries.values(), deliveries[0]]:
        for file in files.values():
            store_live(piecemeal, "\n".join(file))
        derive(piecemeal)
    Jobs(DataFolder.at(whole)).derive(everything=True)
    assert len(rows(whole, "SELECT DISTINCT rule FROM findings")) >= 4
    for view in (
        "machines",
        "host_minutes",
        "user_minutes",
        "timings",
        "connections",
        "broker_machines",
        "findings",
    ):
        expected, found = (rows(data, f"FROM {view} ORDER BY ALL") for data in (whole, piecemeal))
        assert found == [close_to(row, rel=1e-9) for row in expected], view
