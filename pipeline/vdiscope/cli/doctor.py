"""`vdiscope doctor`."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import typer

from vdiscope.cli.options import Data, Format, data_folder
from vdiscope.cli.output import print_records, print_rows, terminal_text
from vdiscope.display import some_of

if TYPE_CHECKING:
    from vdiscope.diagnose.checks import Check

_MOST_HOSTS = 50


def doctor(data: Data = None, output: Format = "table") -> None:
    """Say what is missing or wrong, and how to mend it. The status is 1 after an error, not a warning."""
    from vdiscope.diagnose.doctor import examine

    checks = examine(data_folder(data))
    if output == "table":
        _print_hosts([each for each in checks if each.check == "host"])
        _print_findings([each for each in checks if each.check != "host"])
    else:
        print_records([asdict(each) for each in checks], output)
    if any(each.status == "error" for each in checks):
        raise typer.Exit(1)


def _print_hosts(hosts: Sequence[Check]) -> None:
    from vdiscope.diagnose.last_seen import CLOCK_TOLERANCE_SECONDS

    def clock(skew: float | None) -> str | None:
        if skew is None:
            return None
        return "in step" if abs(skew) <= CLOCK_TOLERANCE_SECONDS else f"{skew:+,.0f} s"

    if not hosts:
        return
    zone = next((each.last_reported.tzinfo for each in hosts if each.last_reported), "UTC")
    shown = sorted(hosts, key=lambda each: each.status == "ok")[:_MOST_HOSTS]
    print_rows(
        [
            "host",
            "role",
            "status",
            f"last seen ({zone})",
            "clock",
            "missing counters",
            "rules that cannot run",
        ],
        (
            [
                each.host,
                each.role,
                each.status,
                each.last_reported,
                clock(each.clock_skew_seconds),
                None if each.missing_counters is None else len(each.missing_counters),
                None if each.disabled_rules is None else some_of(each.disabled_rules, 2) or "none",
            ]
            for each in shown
        ),
        "table",
    )
    if len(hosts) > len(shown):
        print(f"{len(hosts) - len(shown)} more machines are left out. --format csv lists all.")
    print()


def _print_findings(checks: Sequence[Check]) -> None:
    """Machines of one image share their faults, so each is told once."""
    hosts: dict[tuple[str, str, str, str | None], list[str]] = defaultdict(list)
    for each in sorted(checks, key=lambda each: ("ok", "warning", "error").index(each.status)):
        hosts[each.status, each.check, each.finding, each.fix] += [each.host] if each.host else []
    for (status, check, finding, fix), names in hosts.items():
        _print_wrapped(status, f"{check} on {some_of(names)}: {finding}" if names else f"{check}: {finding}")
        if fix:
            _print_wrapped("", f"Fix: {fix}")


def _print_wrapped(label: str, text: str) -> None:
    lines = textwrap.wrap(terminal_text(text), 100, break_long_words=False, break_on_hyphens=False)
    print(f"{label:9}" + f"\n{'':9}".join(lines))
