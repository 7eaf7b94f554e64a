"""What `compare` and `knee` return: the rows that are printed, and the evidence behind them."""

from dataclasses import asdict, dataclass, field
from datetime import UTC, tzinfo

from vdiscope.periods import Period
from vdiscope.query.records import Record

# (load, response)
Point = tuple[float, float]


@dataclass(frozen=True)
class Observation:
    """One day, host, run or launch of one group. `metric` and `name` are those of a row of the comparison."""

    metric: str
    name: str | None
    group: str
    label: str
    value: float


@dataclass(frozen=True)
class Difference:
    """One metric of one group, `after`, against the first group, `before`."""

    metric: str
    name: str | None
    group: str
    before: float
    after: float
    change_pct: float | None
    low_pct: float | None
    high_pct: float | None
    verdict: str
    rank: int | None
    sd_before: float | None
    sd_after: float | None
    basis: str
    # Whether `before` and `after` were brought to the same load.
    matched: bool
    note: str | None


@dataclass(frozen=True)
class Comparison:
    """There is a difference for each metric and each group after the first. `table` has a row for each group."""

    groups: list[str]
    differences: list[Difference]
    table: list[Record] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    # From each group's first data to its last. None for one that has only benchmarks.
    periods: list[Period | None] = field(default_factory=list)
    zone: tzinfo = UTC
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> list[Record]:
        return [asdict(each) for each in self.differences]


@dataclass(frozen=True)
class Turning:
    """Where one host's response turns. `limit` is the one given, or else the edge of the baseline."""

    host: str
    run: str | None
    load: str
    response: str
    name: str | None
    reached: bool | None
    knee: int | None
    safe: int | None
    baseline: float | None
    limit: float | None
    highest_load: float
    criterion: str | None
    limiting_resource: str | None
    note: str | None


@dataclass(frozen=True)
class LoadCurve:
    """One host's response against its load."""

    unit: str
    # The readings, thinned to a number that can be drawn.
    points: list[Point]
    # The curve that is judged: the median at each load, evened out so that it never falls.
    medians: list[Point]
    period: Period


@dataclass(frozen=True)
class Knee:
    """`turnings` and `curves` have one entry for each host, in the same order."""

    turnings: list[Turning]
    curves: list[LoadCurve]
    zone: tzinfo = UTC

    @property
    def rows(self) -> list[Record]:
        return [asdict(each) for each in self.turnings]
