"""How a derived table's rows are spread over files."""

from itertools import pairwise

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import at
from vdiscope.config.folder import DataFolder
from vdiscope.periods import ALL_TIME, DAY, HOUR, Period
from vdiscope.store import derived
from vdiscope.store.declaration import columns
from vdiscope.store.table import Table


def new_table(root):
    return Table(DataFolder.at(root).create(), "t", columns(times="time", texts="host", numbers="value"))


def put(table, start, end, hosts, value):
    """Replaces those minutes, and returns the rows that were written for it."""
    times = pl.datetime_range(at(start), at(end), "1m", closed="left", eager=True).to_frame("time")
    new = times.join(pl.DataFrame({"host": map(str, range(hosts)), "value": value}), how="cross")
    before = set(table.files())
    derived.replace(table, Period(at(start), at(end)), new)
    return sum(file.rows for file in set(table.files()) - before)


def test_a_cycle_writes_no_more_late_in_a_day_than_early(data):
    table = new_table(data)
    # Each cycle goes over the last minute again, and adds twenty.
    written = [put(table, minute - 1, minute + 20, 1000, minute) for minute in range(0, 600, 20)]
    assert max(written) <= 2 * 21_000
    derived.merge_settled(table, at(600))
    assert len(table.files()) < 10
    derived.merge_settled(table, at() + DAY)
    assert [file.rows for file in table.files()] == [601_000]
    # Going over that day again writes it whole once, and then only the pieces that are touched.
    whole, *later = (put(table, minute, minute + 5, 1000, -1) for minute in (100, 105, 400))
    assert whole == 601_000 and max(later) <= 220_000


changes = st.tuples(st.integers(820, 860), st.integers(1, 12), st.integers(0, 3))


@settings(max_examples=25)
@given(st.lists(st.one_of(changes, st.sampled_from([HOUR, 2 * DAY])), max_size=8))
def test_files_hold_the_latest_rows_in_order_and_within_a_day(tmp_path_factory, steps):
    table, model = new_table(tmp_path_factory.mktemp("data")), {}
    with pytest.MonkeyPatch.context() as patch:
        for name, size in (("_FEW_ROWS", 4), ("_ROWS_IN_A_PIECE", 8), ("_ROWS_IN_A_DAY_FILE", 30)):
            patch.setattr(derived, name, size)
        for value, step in enumerate(steps):
            if isinstance(step, tuple):
                start, length, hosts = step
                put(table, start, start + length, hosts, value)
                for minute in range(start, start + length):
                    model[minute] = [(at(minute), str(host), value) for host in range(hosts)]
            else:
                derived.merge_settled(table, at(850) + step)
            stored = derived.read(table, ALL_TIME).rows()
            assert stored == [row for minute in sorted(model) for row in model[minute]]
            periods = [file.period for file in table.files()]
            assert all(one.end <= other.start for one, other in pairwise(periods))
            assert all(len(list(period.split(DAY))) == 1 for period in periods)
