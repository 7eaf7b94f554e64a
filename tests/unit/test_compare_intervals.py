"""How often a comparison of two simulated weeks gives the wrong verdict."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from scipy import stats

from made_up import drift, office_users, weekdays
from vdiscope.studies import intervals
from vdiscope.studies.measures import Measure
from vdiscope.studies.verdicts import Design, evaluate

HOSTS, DAYS = 3, 14


def two_weeks(rng, *, more_users=1.0, cost=1.0, day_noise=0.026, day_correlation=0.3):
    """A quarter of the use at the peak is idle cost. Logons double the cost at 08:00, and backups run at night.

    The hourly noise adds 1.5% to a day's figure, which with `day_noise` makes 3% from day to day.
    """
    second = np.repeat([0, 1], DAYS // 2)
    peaks = weekdays(DAYS, 30 * more_users**second * drift(rng, DAYS, 0.05, 0.3))
    users = office_users(rng, peaks, HOSTS)
    day, hour = np.divmod(np.arange(len(users)), 24)
    total = 10 + users * np.where(hour == 8, 2, 1)[:, None] + 15 * (hour == 2)[:, None]
    total *= (cost**second * drift(rng, DAYS, day_noise, day_correlation))[day, None]
    total *= drift(rng, users.shape, min(0.04, 2 * day_noise), 0.7)
    by_hour = {"side": second[day], "day": day, "slot": hour}
    cells = pl.DataFrame(
        {name: np.repeat(values, HOSTS) for name, values in by_hour.items()}
        | {"host": np.tile(np.arange(HOSTS), len(users)), "users": users.ravel(), "total": total.ravel()}
    )
    return cells.with_columns(weight=60.0, counted=pl.col("users") >= 3, load="users")


def verdicts(trials, seed=1, **conditions):
    rng = np.random.default_rng(seed)
    weeks = (Measure("cost", None, "per_user", False, two_weeks(rng, **conditions)) for _ in range(trials))
    return Counter(evaluate(measure, "after", Design(["day"], is_test=False))[0].verdict for measure in weeks)


@pytest.mark.parametrize("more_users", [1, 1.3])
def test_like_weeks_are_seldom_called_different(more_users):
    found = verdicts(500, more_users=more_users)
    assert found["better"] + found["worse"] <= 0.07 * 500


def test_a_change_of_a_tenth_is_found():
    found = verdicts(500, cost=1.1)
    assert found["worse"] >= 0.9 * 500
    assert not found["better"]


def test_steady_weeks_are_the_same():
    assert verdicts(20, day_noise=0.005) == {"same": 20}


def runs(before, after):
    sides = [0] * len(before) + [1] * len(after)
    rows = pl.DataFrame({"side": sides, "amount": [*before, *after], "base": 1}, strict=False)
    return intervals.change(rows.with_row_index("repetition"), ["repetition"])


def test_the_margin_between_runs_is_welchs():
    before, after = [100, 104, 97, 101], [120, 131, 109]
    low, high = stats.ttest_ind(after, before, equal_var=False).confidence_interval()
    assert runs(before, after).margin == pytest.approx((high - low) / 2)


def test_a_figure_that_falls_to_zero_or_rises_from_it_has_a_verdict():
    fallen, risen = runs([5, 5.2, 4.9], [0, 0, 0]), runs([0, 0, 0], [5, 5.2, 4.9])
    assert (fallen.change_pct, fallen.verdict(higher_is_better=False)) == (-100, "better")
    assert (risen.change_pct, risen.verdict(higher_is_better=False)) == (None, "worse")
