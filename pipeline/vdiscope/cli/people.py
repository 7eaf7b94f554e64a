"""`vdiscope user` and `vdiscope explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, From, To, data_folder
from vdiscope.cli.output import print_records, print_rows, print_wrapped, terminal_text
from vdiscope.display import counted, number_text, some_of
from vdiscope.periods import MINUTE, parse_period

if TYPE_CHECKING:
    from vdiscope.diagnose.explain import Explanation
    from vdiscope.diagnose.person import Stay

_MOST_COUNTERS = 24
_SESSION_FIGURES = {
    "input_delay_ms": "input delay, ms",
    "rtt_ms": "round trip, ms",
    "ica_latency_ms": "ICA latency, ms",
    "cpu_pct": "CPU, %",
    "mem_gb": "memory, GB",
}


def user(
    name: Annotated[str, typer.Argument(help="The account, with or without its domain.")],
    start: From = None,
    end: To = None,
    data: Data = None,
    output: Format = "table",
) -> None:
    """Say where a person ran, how it was beside their neighbours, and the likely cause.

    Without --from or --to, it covers their last 24 hours of data.
    """
    from vdiscope.definitions.site import load_site
    from vdiscope.diagnose.person import stays_of
    from vdiscope.query.views import connect_to

    folder = data_folder(data)
    site = load_site(folder)
    stays = stays_of(connect_to(folder, site), site, name, parse_period(start, end))
    if output == "table":
        print(f"{terminal_text(stays[0].figures['user_name'])} (times are UTC)")
        for stay in stays:
            _print_stay(stay)
    else:
        print_records([_stay_record(stay) for stay in stays], output)


def explain(
    host: Annotated[str, typer.Argument(help="The machine.")],
    metric: Annotated[str, typer.Argument(help="A column of host_minutes, such as iops_per_user.")],
    start: From = None,
    end: To = None,
    data: Data = None,
    output: Format = "table",
) -> None:
    """Show the counters, conversion and coverage behind a figure, for the latest minute that has it."""
    from vdiscope.diagnose.explain import explain as explain_figure

    result = explain_figure(data_folder(data), host, metric, parse_period(start, end))
    if output == "table":
        _print_explanation(result)
        return
    about = {"host": result.host, "time": result.minute, "coverage_pct": _coverage_pct(result)}
    no_counter = dict.fromkeys(["object", "instance", "counter", "samples", "mean", "left_out"])
    print_records(
        [
            about | {"metric": step.name, "value": step.value, "unit": step.unit, "how": step.how} | counter
            for step in result.steps
            for counter in step.counters or [no_counter]
        ],
        output,
    )


def _stay_record(stay: Stay) -> dict[str, object]:
    return stay.figures | {
        "verdict": stay.verdict,
        "likely_cause": next((cause.summary for cause in stay.causes if cause.likely), None),
        "evidence": [f"{cause.summary}: {cause.evidence}" for cause in stay.causes],
        "not_evaluated": stay.not_evaluated,
    }


def _print_stay(stay: Stay) -> None:
    figures = stay.figures
    place = figures["host"] + (f" on {figures['parent_host']}" if figures["parent_host"] else "")
    print(f"\n{figures['started_at']:%Y-%m-%d %H:%M} to {figures['ended_at']:%Y-%m-%d %H:%M}", end=": ")
    print(terminal_text(f"session {figures['session_id']} of {place}"))
    print(f"{stay.verdict[0].upper()}{stay.verdict[1:]}.")
    rows = [
        (label, figures[name], figures[f"neighbours_{name}"])
        for name, label in _SESSION_FIGURES.items()
        if figures[name] is not None
    ]
    if rows:
        minutes = "slow minutes" if figures["was_slow"] else "minutes"
        print_rows([f"95th percentile of {minutes}", "this person", "median neighbour"], rows, "table")
    for index, cause in enumerate(stay.causes):
        lead = "Likely cause: " if cause.likely and not index else "Also seen: "
        print_wrapped(f"{cause.summary}. {cause.evidence}.", lead)
    if not any(cause.likely for cause in stay.causes) and not stay.verdict.startswith("not slow"):
        print("No likely cause shows in the counters of the machine or its hypervisor.")
        if stay.not_evaluated:
            print_wrapped(some_of(stay.not_evaluated, 12), "Not evaluated: ")


def _coverage_pct(result: Explanation) -> float:
    return 100 * result.minutes_with_figure / ((result.period.end - result.period.start) / MINUTE)


def _print_explanation(result: Explanation) -> None:
    period = result.period
    print_wrapped(f"{result.metric.name} of {result.host}: {result.metric.about}")
    print_wrapped(
        f"Coverage: {_coverage_pct(result):.1f}% from {period.start:%Y-%m-%d %H:%M} to {period.end:%Y-%m-%d %H:%M} UTC."
        f" {counted(result.minutes_with_data, 'minute')} have data, {result.minutes_with_figure:,} this figure."
    )
    print(f"\nThe minute from {result.minute:%Y-%m-%d %H:%M}:")
    if not result.steps:
        print(f"{_figure(result.stored, result.metric.unit)}. Its raw samples have passed their retention.")
    elif (now := _figure(result.steps[0].value, "")) != (then := _figure(result.stored, "")):
        print_wrapped(
            f"The stored figure is {then}, but it now works out as {now}. `vdiscope rebuild` stores that."
        )
    for step in result.steps:
        print_wrapped(
            f"{step.name} = {_figure(step.value, step.unit)}   from {step.how}", "  " * step.depth + "- "
        )
        if step.counters:
            print()
            print_records(
                [each | {"left_out": each["left_out"] or ""} for each in step.counters[:_MOST_COUNTERS]],
                "table",
            )
            more = len(step.counters) - _MOST_COUNTERS
            print(f"and {more} more, which --format csv lists\n" if more > 0 else "")


def _figure(value: float | None, unit: str) -> str:
    return "NULL" if value is None else f"{number_text(value)} {unit}".strip()


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(user)
    app.command()(explain)
