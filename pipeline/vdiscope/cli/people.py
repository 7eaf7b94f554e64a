"""`vdiscope now`, `vdiscope user` and `vdiscope explain`."""

from __future__ import annotations

import logging
from dataclasses import asdict, fields
from datetime import UTC, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, From, To, data_folder
from vdiscope.cli.output import print_records, print_rows, print_wrapped, terminal_text
from vdiscope.display import counted, number_text, some_of
from vdiscope.periods import MINUTE, parse_period

if TYPE_CHECKING:
    from vdiscope.diagnose.connections import Attempt
    from vdiscope.diagnose.explain import Explanation
    from vdiscope.diagnose.now import OpenIncident, Present
    from vdiscope.diagnose.person import Stay

log = logging.getLogger(__name__)

_MOST_COUNTERS = 24
_SESSION_FIGURES = {
    "input_delay_ms": "input delay, ms",
    "rtt_ms": "round trip, ms",
    "ica_latency_ms": "ICA latency, ms",
    "cpu_pct": "CPU, %",
    "mem_gb": "memory, GB",
}


def now(data: Data = None, output: Format = "table") -> None:
    """Say what is wrong now, who is affected, and the culprits.

    If the newest data is old, it says so, and shows what was wrong then.
    """
    from vdiscope.definitions.site import load_site
    from vdiscope.diagnose.now import OpenIncident, present
    from vdiscope.query.views import connect_to

    folder = data_folder(data)
    site = load_site(folder)
    found, zone = present(connect_to(folder, site), site), site.config.zone
    if output == "table":
        print_wrapped(_state_of(found, zone))
        for incident in found.incidents:
            _print_incident(incident, zone)
        if found.not_evaluated:
            print()
            print_wrapped(
                f"{some_of(found.not_evaluated, 8)}. `vdiscope doctor` says why.",
                "Not evaluated on some machines: ",
            )
        return
    if not found.fresh:
        log.warning(_state_of(found, zone))
    rows = ([*asdict(each).values(), found.fresh] for each in found.incidents)
    print_rows([*(each.name for each in fields(OpenIncident)), "data_is_fresh"], rows, output)


def user(
    name: Annotated[str, typer.Argument(help="The account, with or without its domain.")],
    start: From = None,
    end: To = None,
    data: Data = None,
    output: Format = "table",
) -> None:
    """Say where a person ran, how it was beside their neighbours, and the likely cause.

    With a broker, it also shows their client and their failed connections.
    Without --from or --to, it covers their last 24 hours of data.
    """
    from vdiscope.definitions.site import load_site
    from vdiscope.diagnose.person import person_called
    from vdiscope.query.views import connect_to

    folder = data_folder(data)
    site = load_site(folder)
    person = person_called(connect_to(folder, site), site, name, parse_period(start, end))
    if output == "table":
        print(f"{terminal_text(person.user_name)} (times are {site.config.zone})")
        _print_attempts(person.attempts, site.config.zone)
        for stay in person.stays:
            _print_stay(stay, site.config.zone)
        return
    failed = [
        f"{each.time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ} {each.reason}"
        for each in person.attempts
        if not each.ok
    ]
    brokered = {"clients": _clients(person.attempts), "failed_connections": failed}
    stays = [_stay_record(stay) for stay in person.stays] or [{"user_name": person.user_name}]
    print_records([stay | brokered for stay in stays], output)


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


def _state_of(found: Present, zone: tzinfo) -> str:
    if found.newest_data is None:
        return "There is no data, so nothing is known."
    newest, incidents = (
        f"{found.newest_data.astimezone(zone):%Y-%m-%d %H:%M %Z}",
        counted(len(found.incidents), "incident"),
    )
    if found.fresh:
        return f"{incidents} going on. {counted(found.machines, 'machine')} reported up to {newest}."
    return f"The newest data is from {newest}, so nothing is known about now. At that time: {incidents}."


def _print_incident(incident: OpenIncident, zone: tzinfo) -> None:
    print()
    print_wrapped(incident.summary, f"{incident.severity.upper():<10}")
    people = counted(incident.users_affected, "user") if incident.users_affected else None
    lines = {
        "Since": f"{incident.started_at.astimezone(zone):%Y-%m-%d %H:%M} (incident {incident.incident_id})",
        "Culprit": incident.culprit,
        "Follows": incident.change,
        "Affected": ": ".join(filter(None, (people, some_of(incident.people, 8)))),
        "Evidence": incident.evidence,
        "Next": incident.advice,
    }
    for label, text in lines.items():
        if text:
            print_wrapped(text, f"  {label + ':':<10}")


def _stay_record(stay: Stay) -> dict[str, object]:
    likely = next((cause for cause in stay.causes if cause.likely), None)
    return stay.figures | {
        "verdict": stay.verdict,
        "likely_cause": likely and likely.summary,
        "culprit": likely and likely.culprit,
        "incident_id": likely and likely.incident_id,
        "evidence": [f"{cause.summary}: {cause.evidence}" for cause in stay.causes],
        "not_evaluated": stay.not_evaluated,
    }


def _clients(attempts: list[Attempt]) -> list[str]:
    """The latest first."""
    return list(dict.fromkeys(each.client for each in reversed(attempts) if each.client))


def _print_attempts(attempts: list[Attempt], zone: tzinfo) -> None:
    if clients := _clients(attempts):
        print_wrapped("; ".join(clients), "Client: ")
    if failed := [each for each in attempts if not each.ok]:
        print(f"\n{len(failed):,} of {counted(len(attempts), 'attempt')} to connect failed.")
        print_rows(
            ["time", "the broker's reason", "pool", "machine", "client"],
            (
                (
                    f"{each.time.astimezone(zone):%Y-%m-%d %H:%M:%S}",
                    each.reason,
                    each.pool or "",
                    each.host or "",
                    each.client or "",
                )
                for each in failed
            ),
            "table",
        )


def _print_stay(stay: Stay, zone: tzinfo) -> None:
    figures = stay.figures
    place = figures["host"] + (f" on {figures['parent_host']}" if figures["parent_host"] else "")
    start, end = (figures[name].astimezone(zone) for name in ("started_at", "ended_at"))
    print(f"\n{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}", end=": ")
    session = "a session" if figures["session_id"] is None else f"session {figures['session_id']}"
    print(terminal_text(f"{session} of {place}"))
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
        culprit = f" The culprit is {cause.culprit}." if cause.culprit else ""
        print_wrapped(f"{cause.summary}.{culprit} {cause.evidence}.", lead)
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
    app.command()(now)
    app.command()(user)
    app.command()(explain)
