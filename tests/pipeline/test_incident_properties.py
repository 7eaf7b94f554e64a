"""What must not change findings, causes or incidents. test_any_order.py has the order and batching of the data."""

import random

import pytest

from compare import close_to
from harness import at, derive, fill, nanos, rows
from made_up_lines import counter, cpu, delay, disk, esx, listed, on, process, sent, sessions, store_file
from vdiscope.config.folder import DataFolder
from vdiscope.definitions import entries, site
from vdiscope.ingest.marks import add_mark

VIEWS = ("findings", "incidents", "causes", "affected_people")


def troubled(seed):
    """Four hours of two VMs and their hypervisor, on which faults come and go at random and overlap."""
    chance, wrong = (
        random.Random(seed),
        dict.fromkeys([(host, n) for host in ("a1", "a2") for n in range(4)], False),
    )
    for minute in range(240):
        for key in wrong:
            wrong[key] ^= chance.random() < 0.03
        for host in ("a1", "a2"):
            busy, slow, short, waits = (wrong[host, n] and chance.random() < 0.9 for n in range(4))
            yield from sent(
                [minute],
                cpu(host, 99 if busy else 30),
                process(host, "EXCEL", 300 if busy else 2),
                disk(host, 0.08 if slow else 0.002),
                counter(host, "Memory", f"Percent_Committed_Bytes_In_Use={95 if short else 50}"),
                on(host, "esx", 3000 if waits else 50),
                delay(host, 2500 if busy or slow or short else 20),
                listed(host, 2, f"{host}-{minute // 50}"),
            )
        yield from sent([minute], esx("esx", 97 if wrong["a1", 3] else 40))


def verdicts(data):
    return {view: rows(data, f"FROM {view} ORDER BY ALL") for view in VIEWS}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    found = verdicts(fill(tmp_path_factory.mktemp("plain"), "\n".join(troubled(1))))
    assert (
        len({row["resource"] for row in found["incidents"]}) >= 3
        and max(row["rank"] for row in found["causes"]) > 1
    )
    return found


def test_the_order_of_the_rules_changes_nothing(plain, data, monkeypatch):
    load_rules = site.load_rules
    monkeypatch.setattr(site, "load_rules", lambda folder: dict(reversed(load_rules(folder).items())))
    assert verdicts(fill(data, "\n".join(troubled(1)))) == plain


def test_the_order_of_the_catalogs_files_changes_nothing(plain, data, monkeypatch):
    files_of = entries.files_of
    monkeypatch.setattr(entries, "files_of", lambda root, kind: files_of(root, kind)[::-1])
    assert verdicts(fill(data, "\n".join(troubled(1)))) == plain


def test_other_machines_with_wrong_clocks_and_an_impossible_reading_change_nothing(plain, data):
    fill(data, "\n".join([*troubled(1), f"{cpu('a1', 1e9)} {nanos(at(100, 30))}"]))
    for host, years in (("early", -56), ("late", 73)):
        start = years * 365 * 1440
        fill(data, "\n".join(sent(range(start, start + 30), cpu(host, 99))))
    found = verdicts(data)
    others = {row["incident_id"] for row in found["incidents"] if row["host"] in ("early", "late")}
    assert len(others) >= 2
    for view in VIEWS:
        assert [row for row in found[view] if row["incident_id"] not in others] == [
            close_to(row) for row in plain[view]
        ]


def test_a_constant_stretch_gives_the_same_finding_at_any_interval(data):
    lines = [
        f"{cpu(f'{name}-log', 97 if 1800 <= second < 5400 else 20)} {nanos(at(0, second))}"
        for name, step in (("fine", 1), ("usual", 20), ("coarse", 300))
        for second in range(0, 7200, step)
    ]
    found = rows(fill(data, "\n".join(lines)), "FROM findings WHERE rule = 'cpu_high' ORDER BY host")
    assert [(row["severity"], row["started_at"], row["typical"]) for row in found] == [
        ("critical", at(30), pytest.approx(97))
    ] * 3
    assert [row["ended_at"] for row in found] == [at(90)] * 3


def test_a_lasting_deviation_is_one_incident_of_its_typical_size_on_the_sites_own_clock(data):
    """Logons take 30 s in the rush at 8 in Berlin, and 10 s otherwise. The clocks go forward on day 27.

    From day 30 they take half as long again, and in one hour four times as long.
    """
    lines = []
    for day in range(18, 33):
        for hour in range(8, 16):
            seconds = (30 if hour == 8 else 10) * (1 if day < 30 else 4 if (day, hour) == (31, 12) else 1.5)
            start = day * 1440 + (hour - 10 - (2 if day >= 27 else 1)) * 60
            lines += sent(
                range(start, start + 3), f"vdi_timing,host=xa1,kind=logon,name=logon ms={seconds * 1000}"
            )
    store_file(data, "logons.lp", lines)
    add_mark(DataFolder.at(data), at(29 * 1440 + 600), "New policy", "xa*", None)
    (data / "vdiscope.toml").write_text('timezone = "Europe/Berlin"\n')
    derive(data)
    assert rows(data, "SELECT summary, change FROM incidents WHERE kind = 'deviation'") == [
        {
            "summary": "Logons take longer than usual in xa*, typically by 50%",
            "change": "New policy",
        }
    ]
    assert rows(
        data, f"SELECT max(abs(change_pct)) AS most FROM site_baselines WHERE time < '{at(29 * 1440)}'"
    ) == [{"most": 0}]


def test_a_deviation_that_comes_and_goes_says_so(data):
    """The baseline has 8 IOPS a user. Three mornings have half an hour of 16, 20 and 40."""
    lines = [
        line
        for day, each in enumerate((16, 20, 40))
        for line in sent(
            range(day * 1440, day * 1440 + 30), sessions("xa1", 100), disk("xa1", 0.001, 100 * each)
        )
    ]
    fill(data, "\n".join(lines), "host,baseline\nxa1,dell-2014-esxi-enhanced-disk")
    assert rows(data, "SELECT summary FROM incidents WHERE kind = 'deviation'") == [
        {
            "summary": "IOPS per user is above the baseline on xa1, typically by 150% (3 times, 90 minutes in all)"
        }
    ]
