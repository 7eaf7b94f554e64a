"""One row of a comparison: a metric on two sides, how sure the change is, and what to know about it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import scipy

from vdiscope.display import counted, number_text, some_of
from vdiscope.studies import intervals, matching
from vdiscope.studies.intervals import Change
from vdiscope.studies.measures import Measure
from vdiscope.studies.results import Difference

_BATCHES = 5
_MOST_SHOWN = 500
_NOUNS = {"day": "day", "host": "host", "repetition": "run", "batch": "block"}
_SIDE = pl.col("side")


@dataclass(frozen=True)
class Design:
    # The columns whose values may be taken as repetitions.
    units: Sequence[str]
    is_test: bool


def group_figures(measure: Measure, column: str | None = None) -> dict[int, float]:
    """The plain figure of each side that has one, or the mean of another `column` of its cells."""
    if "value" in measure.rows.columns:
        return dict(measure.rows.group_by("side").agg(pl.col("value").mean()).iter_rows())
    amount, base = (pl.col(column) * pl.col("weight"), "weight") if column else (pl.col("amount"), "base")
    figures = matching.unmatched(measure.rows).group_by("side").agg(amount.sum() / pl.col(base).sum())
    return dict(figures.drop_nans().iter_rows())


def evaluate(measure: Measure, group: str, design: Design) -> tuple[Difference, list[dict[str, float]]]:
    """The row, and each side's values to show."""
    is_events = "value" in measure.rows.columns
    left_out = [] if is_events else matching.hosts_on_one_side(measure.rows)
    if left_out:
        measure = replace(measure, rows=measure.rows.filter(~pl.col("host").is_in(left_out)))
    change, obstacle = (_of_events if is_events else _of_cells)(measure, design)
    shown = [change.before.units, change.after.units]
    notes = [obstacle] if obstacle else list(_caveats(change, measure))
    if left_out:
        notes.append(f"Left out, as in use on one side only: {some_of(left_out)}.")
    if measure.source in ("timing", "probe"):
        times = [measure.rows.filter(side == _SIDE)["value"].to_numpy() for side in (0, 1)]
        notes += _spread(*times)
        if change.unit == "batch":
            shown = [{str(n): float(ms) for n, ms in enumerate(own[:_MOST_SHOWN], 1)} for own in times]
    else:
        times = [np.array(list(own.values())) for own in shown]
    deviations = [float(own.std(ddof=1)) if len(own) > 1 else None for own in times]
    counts = len(change.before.units), len(change.after.units)
    row = Difference(
        metric=measure.metric,
        name=measure.name,
        group=group,
        before=change.before.value,
        after=change.after.value,
        change_pct=change.change_pct,
        low_pct=None if obstacle else change.low_pct,
        high_pct=None if obstacle else change.high_pct,
        verdict="cannot_tell" if obstacle else change.verdict(measure.higher_is_better),
        rank=None,
        sd_before=deviations[0],
        sd_after=deviations[1],
        basis=f"{counts[0]} and {counted(counts[1], _NOUNS[change.unit])}",
        matched=not (is_events or obstacle),
        note=" ".join(notes) or None,
    )
    return row, shown


def _of_cells(measure: Measure, design: Design) -> tuple[Change, str | None]:
    cells = measure.rows if design.is_test else matching.without_light_days(measure.rows)
    loads = (
        cells.filter("counted").group_by("side").agg(pl.col("load").mean()).sort("side")["load"].drop_nulls()
    )
    # A figure that is not for each user has no idle cost to match it by.
    unlike = measure.source == "figure" and len(loads) == 2 and abs(loads[1] - loads[0]) > 0.1 * loads[0]
    if not unlike and (matched := matching.match(cells)):
        return intervals.change(matched.rows, design.units, matched.doubts), None
    users = f" ({' against '.join(map(number_text, loads))} users a host)" if len(loads) == 2 else ""
    obstacle = f"Needs a like load{'' if design.is_test else ' at the same hours'} on both sides{users}."
    return intervals.change(matching.unmatched(measure.rows), design.units), obstacle


def _of_events(measure: Measure, design: Design) -> tuple[Change, str | None]:
    rows = measure.rows.with_columns(amount="value", base=1)
    if measure.source == "benchmark":
        return intervals.change(rows, ["repetition"]), None
    if not design.is_test:
        same_hours = rows.filter(_SIDE.n_unique().over("slot") == 2)
        if same_hours.is_empty():
            return intervals.change(rows, design.units), "Needs the same hours of the day on both sides."
        rows = same_hours
    change = intervals.change(rows, design.units)
    enough = rows["side"].value_counts()["count"].to_numpy().min() >= _BATCHES
    if change.assumed and design.is_test and measure.source != "probe" and enough:
        # Each launch is a trial of its own, but neighbours are alike, so they count in blocks.
        batch = (pl.int_range(pl.len()) * _BATCHES // pl.len()).over("side")
        change = intervals.change(rows.with_columns(batch=batch), ["batch"])
    return change, _too_few_failures(rows) if measure.source == "failures" and change.significant else None


def _too_few_failures(rows: pl.DataFrame) -> str | None:
    """Days without a failure have no spread, so one failure on the other side would look like a sure change."""
    sides = [rows.filter(side == _SIDE)["failed"] for side in (0, 1)]
    counts = np.array([[own.sum(), (~own).sum()] for own in sides])
    if scipy.stats.fisher_exact(counts).pvalue < 1 - intervals.CONFIDENCE:
        return None
    was, now = (f"{own.sum():,} of {len(own):,}" for own in sides)
    return f"Needs more attempts: {now} failed, against {was}."


def _caveats(change: Change, measure: Measure) -> Iterator[str]:
    before, after = change.before.value, change.after.value
    if change.significant and min(before, after) > 0 and (fold := max(before / after, after / before)) >= 2:
        yield f"{round(fold, 1):g}-fold {'higher' if after > before else 'lower'}."
    if change.assumed:
        noun = _NOUNS[change.unit]
        yield (
            f"Needs 3 or more {noun}s on each side to measure how {noun}s differ; "
            f"{intervals.ASSUMED_SPREAD:.0%} is assumed."
        )
    if change.significant and measure.higher_is_better is None:
        yield "It changed, but no rule says which way is better."


def _spread(before: intervals.Array, after: intervals.Array) -> Iterator[str]:
    """Like means can hide launches that have become erratic."""
    if min(len(before), len(after)) < _BATCHES:
        return
    narrow, wide = sorted([before.std(), after.std()])
    if wide > 1.5 * narrow and scipy.stats.levene(before, after).pvalue < 1 - intervals.CONFIDENCE:
        was, now = (f"{number_text(own.min())} to {number_text(own.max())} ms" for own in (before, after))
        yield f"The spread is {'wider' if after.std() == wide else 'narrower'}: {now}, against {was}."
