"""Marked changes, and what `compare` leaves out. The data is simulated."""

from datetime import timedelta

import numpy as np
import pytest

import vdiscope
from harness import derive, fill, rows
from made_up import MONDAY, OFFICE, drift, hourly, windows
from vdiscope.config.folder import DataFolder
from vdiscope.ingest.marks import add_mark
from vdiscope.store.backup import back_up

HOUR_OF = np.arange(9 * 24)[:, None]
USERS = np.rint(30 * np.tile(OFFICE, 9))[:, None] * np.ones(2)


def day(number):
    return MONDAY + timedelta(days=number)


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """Pool a gets an image on day 3 that costs a fifth more IOPS, and an antivirus on day 6 that doubles them."""
    iops = 5 * USERS * drift(np.random.default_rng(1), USERS.shape, 0.01, 0)
    dearer = np.select([HOUR_OF < 3 * 24, HOUR_OF < 6 * 24], [1, 1.2], 2.4)
    lines = hourly(["a1", "a2"], users=USERS, iops=iops * dearer) + hourly(
        ["b1", "b2"], users=USERS, iops=iops
    )
    data = fill(tmp_path_factory.mktemp("marked"), lines, "host,pool\na*,a\nb*,b\n")
    folder = DataFolder.at(data)
    add_mark(folder, day(3), 'New image "24H2", C:\\=', "a", None)
    add_mark(folder, day(4), "New printers", "b", None)
    add_mark(folder, day(6), "Antivirus", None, None)
    derive(data)
    return data


def test_a_change_is_kept_as_typed_through_a_rebuild_and_a_backup(marked, tmp_path):
    expected = [
        {"time": day(3), "pool": "a", "host": None, "text": 'New image "24H2", C:\\='},
        {"time": day(4), "pool": "b", "host": None, "text": "New printers"},
        {"time": day(6), "pool": None, "host": None, "text": "Antivirus"},
    ]
    back_up(DataFolder.at(marked), tmp_path / "copy")
    derive(tmp_path / "copy", everything=True)
    assert rows(tmp_path / "copy", "FROM changes ORDER BY time") == expected


def test_compare_takes_a_changes_pool_and_stops_at_the_next_change_to_it(marked):
    result = vdiscope.compare(marked, change="image")
    (row,) = result.rows
    assert (row["verdict"], row["basis"]) == ("worse", "3 and 3 days")
    assert row["change_pct"] == pytest.approx(20, abs=1)
    assert 'stop at the other changes, "Antivirus"' in result.notes[0]
    assert vdiscope.compare(marked, change="last", pool="a").rows[0]["change_pct"] == pytest.approx(
        100, abs=2
    )


@pytest.mark.parametrize(
    ("words", "message"), [("new", "Several changes match"), ("patch", "No change matches")]
)
def test_a_change_is_never_guessed(marked, words, message):
    with pytest.raises(vdiscope.VdiscopeError, match=message):
        vdiscope.compare(marked, change=words)


def days_with_storms(stormy):
    """Two busy hours a day. On the `stormy` days the CPU is at 100% for the second."""
    return "".join(
        windows("a", day(number) + timedelta(hours=10, minutes=minute), users=20, cpu=cpu)
        for number in range(8)
        for minute in range(0, 120, 2)
        for cpu in [100 if number in stormy and 60 <= minute < 100 else 40]
    )


HALVES = {"before": (day(0), day(4)), "after": (day(4), day(8))}


def test_an_incident_is_left_out_unless_it_is_asked_for(data):
    calm = vdiscope.compare(fill(data, days_with_storms([5])), **HALVES)
    assert calm.rows[0]["change_pct"] == pytest.approx(0, abs=0.5)
    assert '1 incident in "after" are left out' in calm.notes[0]
    # 40 of 480 minutes are at 100% in place of 40%.
    assert vdiscope.compare(data, **HALVES, with_incidents=True).rows[0]["change_pct"] == pytest.approx(
        12.5, abs=0.5
    )


def test_trouble_that_comes_every_day_is_the_change_and_stays_in(data):
    result = vdiscope.compare(fill(data, days_with_storms([4, 5, 6, 7])), **HALVES)
    assert (result.rows[0]["verdict"], result.rows[0]["change_pct"]) == ("worse", pytest.approx(50, abs=1))
    assert "keeps coming back stays in, on a." in result.notes[0]
