"""What the jobs read of the samples, and whose they take them to be, against plain models."""

from collections import defaultdict
from datetime import timedelta
from statistics import mean

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from harness import at, fill, nanos, rows, store_live
from vdiscope._collector import read_numbers
from vdiscope.config.folder import DataFolder
from vdiscope.engine import batching
from vdiscope.engine.cycle import Jobs
from vdiscope.ingest.importing import import_file
from vdiscope.model.lines import read_lines
from vdiscope.model.series import read_with
from vdiscope.periods import MINUTE, Period
from vdiscope.store.imports import ImportOptions
from vdiscope.store.samples import Samples

PERIOD = Period(at(0, 1), at(0, 5))
# How each is sent, and the number that it stands for.
NUMBERS = {"7": 7, "0": 0, "2.5": 2.5, '" 12 "': 12, "-1": None, '"high"': None}
points = st.tuples(
    st.sampled_from(["m,host=a", "M,host=b", "x,host=a,objectname=M", "m,host=a,objectname=other", "m"]),
    st.sampled_from(["v", "V", "other"]),
    st.integers(0, 5),
)


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(st.booleans(), st.dictionaries(points, st.sampled_from(list(NUMBERS)), min_size=1)),
        max_size=4,
    )
)
def test_the_wanted_numbers_of_a_period_come_once_with_their_origin(tmp_path_factory, deliveries):
    folder, model = DataFolder.at(tmp_path_factory.mktemp("data")).create(), {}
    for number, (live, values) in enumerate(deliveries):
        text = "\n".join(
            f"{s} {c}={value} {nanos(at(0, second))}" for (s, c, second), value in values.items()
        )
        if live:
            store_live(folder.root, text)
        else:
            (folder.root / f"{number}.lp").write_text(f"# {number}\n{text}\n")
            import_file(folder, folder.root / f"{number}.lp", ImportOptions())
        model |= {point: (NUMBERS[value], live) for point, value in values.items()}
    expected = [
        (series[0], counter, at(0, second), value, live)
        for (series, counter, second), (value, live) in model.items()
        if "host" in series and "other" not in series + counter and 1 <= second < 5 and value is not None
    ]
    read = read_with(read_numbers, Samples(folder), PERIOD, {"m": {"v"}}, 0)
    found = read.explode("time", "value").select("measurement", "counter", "time", "value", "origin").rows()
    assert sorted((*row, origin == "live") for *row, origin in found) == sorted(expected)
    assert read.select("measurement", "counter", "origin").is_unique().all()


def test_more_files_than_can_be_open_and_more_rows_than_a_row_group(data):
    wide = (f"m,host=h{n} a=1,v={n},z=1 {nanos(at(0, 2))}" for n in range(140_000))
    store_live(data, "\n".join(wide))
    for value in range(70):
        store_live(data, f"m,host=h0 v={value} {nanos(at(0, 2))}")
    read = read_with(read_numbers, Samples(DataFolder.at(data)), PERIOD, {"m": {"v"}}, 0)
    assert (read.height, read["value"].list.sum().sum()) == (140_000, 139_999 * 140_000 / 2 + 69)


fields = st.dictionaries(
    st.sampled_from(["user", "state", "other"]), st.sampled_from(['"a"', '"b"', "2i"]), min_size=1
)


@settings(max_examples=25)
@given(
    st.dictionaries(st.tuples(st.sampled_from(["", ",user=tagged"]), st.integers(1, 4)), fields, min_size=1)
)
def test_the_fields_of_a_line_come_together_again(tmp_path_factory, sent):
    data = tmp_path_factory.mktemp("data")
    store_live(
        data,
        "\n".join(
            f"m,host=h{tags} {','.join(map('='.join, line.items()))} {nanos(at(0, second))}"
            for (tags, second), line in sent.items()
        ),
    )
    texts = {'"a"': "a", '"b"': "b", "2i": "2.0"}
    expected = [
        (second, texts.get(line.get("user"), "tagged" if tags else None), texts.get(line.get("state")))
        for (tags, second), line in sent.items()
    ]
    lines = read_lines(Samples(DataFolder.at(data)), PERIOD, "m", ["user", "state"]).explode("time")
    found = [(time.second, user, state) for time, user, state in lines.select("time", "user", "state").rows()]
    assert sorted(found, key=str) == sorted(expected, key=str)


def owner_at(second, listings):
    """The rule in the manual: both lists within 75 seconds agree, or the only one is within 30."""
    before = max((each for each in listings if 0 <= second - each <= 75), default=None)
    after = min((each for each in listings if 0 <= each - second <= 75), default=None)
    near = [each for each in (before, after) if each is not None]
    named = {user for each in near for user in listings[each].values()}
    return named.pop() if len(named) == 1 and (len(near) == 2 or abs(near[0] - second) <= 30) else None


@settings(max_examples=30, phases=[Phase.explicit, Phase.generate])
@example({60: {0: "anna", 1: "anna", 2: "ben"}})
@given(
    st.dictionaries(
        st.integers(0, 40).map(lambda step: 15 * step),
        st.dictionaries(st.integers(0, 1), st.sampled_from(["anna", "anna", "anna", "ben"]), min_size=1),
        min_size=1,
        max_size=9,
    )
)
def test_a_sample_is_someones_only_when_the_session_lists_leave_no_doubt(tmp_path_factory, listings):
    seconds = range(0, 660, 5)
    lines = [
        f'vdi_session,host=a,session_id=2,copy={copy} user="{user}" {nanos(at(0, second))}'
        for second, copies in listings.items()
        for copy, user in copies.items()
    ]
    session = r"w,host=a,objectname=Terminal\ Services\ Session,instance=2\ Disc"
    lines += [f"{session} Percent_Processor_Time={second} {nanos(at(0, second))}" for second in seconds]
    data = fill(tmp_path_factory.mktemp("data"), "\n".join(lines))
    owned = defaultdict(list)
    for second in seconds:
        owned[owner_at(second, listings), second // 60].append(second)
    listed = {(user, second // 60) for second, copies in listings.items() for user in copies.values()}
    found = {
        (row["user_name"], (row["time"] - at()) // timedelta(minutes=1)): row["cpu_pct"]
        for row in rows(data, "FROM user_minutes")
    }
    assert found == {key: pytest.approx(mean(owned[key])) if owned[key] else None for key in listed}


@pytest.mark.parametrize(("counter", "pieces"), [("Percent_Processor_Time", 4), ("unknown", 1)])
def test_an_import_is_cut_into_windows_by_the_rows_that_jobs_read(
    data, tmp_path, monkeypatch, counter, pieces
):
    log = "".join(f"w,host=a,objectname=Processor {counter}=1 {nanos(at(minute))}\n" for minute in range(40))
    (tmp_path / "log.lp").write_text(log)
    folder = DataFolder.at(data).create()
    import_file(folder, tmp_path / "log.lp", ImportOptions())
    monkeypatch.setattr(batching, "_RAW_ROWS_AT_ONCE", 11)
    tables = Jobs(folder).tables
    job = next(each for each in tables.jobs if each.name == "host_minutes")
    cut = batching.Batcher(tables, job).windows([Period(at(0), at(40))])
    assert [each.end - each.start for each in cut] == [40 * MINUTE / pieces] * pieces
