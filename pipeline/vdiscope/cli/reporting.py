"""`vdiscope report`."""

import logging
from datetime import tzinfo
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from vdiscope.cli.muting import mute
from vdiscope.cli.options import Data, From, To, data_folder
from vdiscope.cli.output import terminal_text
from vdiscope.errors import VdiscopeError
from vdiscope.periods import parse_period, time_zone

log = logging.getLogger(__name__)


class Kind(StrEnum):
    health = "health"
    capacity = "capacity"
    analysis = "analysis"


def report(
    kind: Annotated[
        Kind | None, typer.Argument(metavar="[KIND]", help="health, capacity or analysis. [default: health]")
    ] = None,
    data: Data = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Where to write the page. [default: vdiscope-KIND.html]"),
    ] = None,
    send: Annotated[
        str | None, typer.Option(metavar="NAME", help="Mail [reports.NAME] of vdiscope.toml now.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(metavar="CHANNEL", help="Only send a test message to this channel.")
    ] = None,
    start: From = None,
    end: To = None,
    timezone: Annotated[
        str | None,
        typer.Option(
            metavar="ZONE", help="Show times in this zone, such as Europe/Berlin. [default: the site's]"
        ),
    ] = None,
) -> None:
    """Write a report as one HTML page, or mail it."""
    from vdiscope.config.settings import load_config
    from vdiscope.notify.notices import send_test
    from vdiscope.notify.smtp import deliver, failure_text
    from vdiscope.reports.kinds import build_report
    from vdiscope.reports.mail import compose
    from vdiscope.reports.page import write_page

    folder = data_folder(data)
    config = load_config(folder)
    if test:
        send_test(folder, config, test)
        log.info("%s took the test message.", test)
        return
    mailed = config.reports.get(send) if send else None
    if send and not mailed:
        known = f" It has: {', '.join(config.reports)}." if config.reports else ""
        raise VdiscopeError(f"{folder.config_file} has no [reports.{send}].{known}")
    # Sent by hand, the mail for incidents has no incident of its own. The health report shows all that are open.
    chosen = kind or (mailed.kind if mailed and mailed.kind != "incident" else "health")
    zone = _zone(timezone or (mailed and mailed.timezone) or config.timezone)
    period = parse_period(start, end or "now", config.zone)
    built = build_report(folder, chosen, start=period.start if start else None, end=period.end, zone=zone)
    print(terminal_text(f"{'Simulated data: ' * built.simulated}{built.verdict.headline}"))
    if out or not mailed:
        write_page(built, path := out or Path(f"vdiscope-{chosen}.html"))
        log.info("The report is in %s", path)
    if mailed and config.smtp:
        message = compose(built, config.smtp.sender, mailed.to)
        refused = deliver(folder, config.smtp, mailed.to, message.as_bytes())
        if delivered := [each for each in mailed.to if each not in refused]:
            log.info("Sent to %s", ", ".join(delivered))
        if refused:
            raise VdiscopeError(terminal_text(failure_text(refused)))


def _zone(name: str) -> tzinfo:
    try:
        return time_zone(name)
    except ValueError as error:
        raise VdiscopeError(f"{error}.") from None


def register(app: typer.Typer, export: typer.Typer) -> None:
    app.command()(report)
    app.command()(mute)
