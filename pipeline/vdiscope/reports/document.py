"""What a report says, apart from how it is shown. The page, the mail and the terminal all draw from this."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

import polars as pl

from vdiscope.display import number_text
from vdiscope.query.records import Record
from vdiscope.reports.clock import Clock

# `unknown` is for whatever the data cannot vouch for, and `answer` for a result that is neither good nor bad.
Level = Literal["critical", "warning", "unknown", "ok", "answer"]
Point = tuple[float, float | None]


@dataclass(frozen=True)
class Verdict:
    level: Level
    headline: str
    detail: str = ""


@dataclass(frozen=True)
class Tile:
    value: str
    label: str
    level: Level | None = None


@dataclass(frozen=True)
class Table:
    title: str
    # Headings by column name.
    headings: Mapping[str, str]
    rows: Sequence[Record]
    note: str = ""
    # The name under which a mail attaches all of it.
    file: str | None = None
    # The columns that a mail shows, where all would not fit a phone.
    brief: Sequence[str] | None = None
    # The column that leads to each row's `link`.
    linked: str | None = None
    # The page shows only its title until it is opened.
    folded: bool = False

    @property
    def columns(self) -> list[str]:
        """Those that are unknown throughout are left out."""
        return [name for name in self.headings if any(row[name] is not None for row in self.rows)]

    @property
    def mail_columns(self) -> list[str]:
        return [name for name in self.columns if self.brief is None or name in self.brief]

    @property
    def numeric(self) -> set[str]:
        return {name for name in self.headings if any(type(row[name]) in (int, float) for row in self.rows)}


@dataclass(frozen=True)
class Series:
    name: str
    # None breaks the line, so that a gap in the data looks like one.
    points: Sequence[Point]
    style: Literal["line", "dots", "bars"] = "line"


@dataclass(frozen=True)
class Guide:
    """A threshold, baseline or limit, drawn as a line."""

    label: str
    value: float
    level: Level


@dataclass(frozen=True)
class Span:
    start: float
    end: float
    level: Level


@dataclass(frozen=True)
class Plot:
    title: str
    unit: str
    series: Sequence[Series]
    caption: str = ""
    guides: Sequence[Guide] = ()
    x_guides: Sequence[Guide] = ()
    spans: Sequence[Span] = ()
    x_title: str | None = None
    x_range: tuple[float, float] | None = None
    x_ticks: Mapping[int, str] | None = None
    x_text: Callable[[float], str] = number_text
    # Whether low values are the bad ones.
    low: bool = False


@dataclass(frozen=True)
class Card:
    """An incident, with its evidence."""

    anchor: str
    level: Level
    title: str
    facts: Sequence[tuple[str, str]]
    advice: str
    plot: Plot | None
    findings: Table
    # The view of the machine at that time.
    link: str | None = None
    # The candidates for its cause, if there were several.
    causes: Table | None = None


@dataclass(frozen=True)
class HeatCell:
    cpu: float | None
    # Of the worst finding in this step.
    severity: str | None = None
    link: str | None = None


@dataclass(frozen=True)
class HeatRow:
    name: str
    link: str
    cells: Sequence[HeatCell]


@dataclass(frozen=True)
class HeatMap:
    caption: str
    steps: Sequence[str]
    # Labels by their place along the map, from 0 to 1.
    ticks: Mapping[float, str]
    groups: Mapping[str, Sequence[HeatRow]]


@dataclass(frozen=True)
class Trace:
    """One figure in the steps of a window, by their numbers."""

    steps: list[int]
    means: list[float]
    # The worst minute of each step. None where a step is a minute.
    worst: list[float] | None


@dataclass(frozen=True)
class Listing:
    """A small table, as text."""

    title: str
    headings: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Window:
    """A stretch of one machine's time at one resolution. Times are Unix times."""

    start: float
    end: float
    step: float
    traces: dict[str, Trace]
    listings: list[Listing]


@dataclass(frozen=True)
class MachineFinding:
    level: Level
    title: str
    # The disk, program or person, if it is about one.
    part: str
    figure: str | None
    start: float
    end: float
    link: str
    # The anchor of its incident's card.
    card: str


@dataclass(frozen=True)
class MachineView:
    name: str
    about: str
    parent: str | None
    guests: list[str]
    cost: list[str]
    # Lines that are its own, such as its installed memory, by figure.
    guides: dict[str, list[Guide]]
    findings: list[MachineFinding]
    changes: list[Guide]
    # The whole period, and then the times around its findings in more detail.
    windows: list[Window]


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    unit: str
    low_is_bad: bool
    # Whether it is drawn for a machine that has no finding on it.
    main: bool
    guides: list[Guide]


@dataclass(frozen=True)
class Fleet:
    """What the page needs to show any one machine, and the heat map that leads there."""

    heat: HeatMap | None
    figures: Sequence[Figure]
    machines: Mapping[str, MachineView]


@dataclass(frozen=True)
class Counter:
    """A row of `counter_stats`."""

    series: int
    host: str
    object: str
    instance: str
    counter: str
    samples: int
    min: float
    mean: float
    p95: float
    max: float
    trend_per_hour: float | None
    min_at: datetime
    max_at: datetime

    @property
    def path(self) -> str:
        return f"{self.object}{f'({self.instance})' if self.instance else ''}\\{self.counter}"


@dataclass(frozen=True)
class Counters:
    counters: Sequence[Counter]
    # By series. None if `traces` has every sample.
    steps: Mapping[int, timedelta | None]
    # Series, second, low and high.
    traces: pl.DataFrame
    # By series, in the counter's own unit.
    guides: Mapping[int, Sequence[Guide]]
    # The series that a machine's view draws sample by sample.
    leading: Sequence[int]


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    cards: Sequence[Card] = ()
    fleet: Fleet | None = None
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    # A mail leaves it out, and only attaches its tables.
    page_only: bool = False
    counters: Counters | None = None

    def __bool__(self) -> bool:
        tables = any(table.rows for table in self.tables)
        heat = self.fleet and self.fleet.heat
        return bool(self.text or self.cards or heat or self.plots or tables or self.counters)


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str
    verdict: Verdict
    sections: Sequence[Section]
    tiles: Sequence[Tile] = ()
    attachments: Sequence[Table] = ()
    clock: Clock = field(default_factory=Clock)
    simulated: bool = False

    def cell_text(self, cell: object) -> str:
        return cell_text(cell, self.clock)


def cell_text(cell: object, clock: Clock) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int | float):
        return number_text(cell)
    return clock.text(cell) if isinstance(cell, datetime) else str(cell)


def quantity(value: float, unit: str | None) -> str:
    if unit == "ms" and value >= 2000:
        return f"{number_text(value / 1000)} s"
    if unit == "h" and value < 1:
        return f"{value * 60:.0f} min"
    return f"{number_text(value)}{'' if not unit or unit.startswith('%') else ' '}{unit or ''}"


def interval(low: float | None, high: float | None) -> str | None:
    return None if low is None or high is None else f"{number_text(low)} to {number_text(high)}"


def shortened(name: str) -> str:
    """A device's id, cut down to its ends."""
    return f"{name[:14]}…{name[-10:]}" if len(name) > 30 else name


def one_line(text: str, longest: int = 300) -> str:
    """For headers and labels, where users' text must not start a line or run on without end."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() else " " for each in text)
    line = " ".join(text.split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"
