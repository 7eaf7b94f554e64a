"""The window of a rule, against a plain reading of its definition."""

import random

import numpy as np
import pytest

from vdiscope.definitions.rules import Rule
from vdiscope.detect.windows import Cadence, Readings, evaluate, reach
from vdiscope.periods import MINUTE

RULE = Rule.model_construct(raise_level=80, clear_level=75, critical_level=95, minutes=10)
CADENCE = Cadence(MINUTE, 15 * MINUTE, continuous=True)


def verdicts(times, values):
    zeros = np.zeros(len(times), np.int64)
    readings = Readings(
        zeros, np.array(times, float), np.array(values, float), zeros, np.full(len(times), np.inf)
    )
    found = evaluate(RULE, CADENCE, readings)
    flags = zip(found.found, found.critical, found.cleared, strict=True)
    return {times[row]: each for row, each in zip(found.rows, flags, strict=True)}


def ragged(chance, count):
    share, values = 0.0, []
    for _ in range(count):
        share = chance.choice([0, 0.3, 0.7, 0.95]) if chance.random() < 0.05 else share
        values.append(chance.choice([77, 85, 99, 99]) if chance.random() < share else 20)
    return values


@pytest.mark.parametrize("seed", range(20))
def test_a_finding_is_raised_by_10_minutes_of_the_last_15(seed):
    values = [*ragged(random.Random(seed), 600), 99]
    past = [value > 80 for value in values]
    expected = {
        minute
        for minute, is_past in enumerate(past)
        if is_past and sum(past[max(minute - 14, 0) : minute + 1]) >= 10
    }
    assert {
        minute for minute, (found, *_) in verdicts(range(len(values)), values).items() if found
    } == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_verdict_depends_only_on_readings_within_reach(seed):
    chance = random.Random(seed)
    times = np.cumsum(chance.choices([1, 5, 15, 20], [chance.choice([1, 50]), 2, 1, 0.1], k=600)).tolist()
    values = [99 if index % 7 == 0 else value for index, value in enumerate(ragged(chance, 600))]
    whole, (back, ahead) = verdicts(times, values), (each / MINUTE for each in reach(RULE, CADENCE))
    for index in range(7, 600, 7):
        near = [
            (time, value)
            for time, value in zip(times, values, strict=True)
            if -back <= time - times[index] <= ahead
        ]
        assert verdicts(*zip(*near, strict=True)).get(times[index]) == whole.get(times[index])
