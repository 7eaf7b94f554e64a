"""`vdiscope mute`."""

import logging
import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from vdiscope.cli.options import Data, Format, From, To, data_folder
from vdiscope.cli.output import print_records, terminal_text
from vdiscope.errors import VdiscopeError
from vdiscope.periods import DAY, now, parse_time

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    from vdiscope.config.folder import DataFolder
    from vdiscope.store.mutes import Mute

log = logging.getLogger(__name__)

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST = 366 * DAY
_LONGEST_ON_A_SCHEDULE = 7 * DAY


def mute(
    data: Data = None,
    host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A machine, or a hypervisor with its VMs. Takes *. Repeatable."),
    ] = None,
    pool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A pool. Takes *. Repeatable.")
    ] = None,
    length: Annotated[
        str | None, typer.Option("--for", metavar="LENGTH", help="How long it holds, such as 90m, 2h or 3d.")
    ] = None,
    start: From = None,
    end: To = None,
    cron: Annotated[
        str | None,
        typer.Option(metavar="SCHEDULE", help='Hold from each of these times, such as "0 2 * * sun".'),
    ] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the list.")] = "",
    remove: Annotated[int | None, typer.Option(metavar="NUMBER", help="End this mute now.")] = None,
    output: Format = "table",
) -> None:
    """Hold back notifications in a maintenance window. Without options, list the windows."""
    from filelock import FileLock

    from vdiscope.config.settings import load_config
    from vdiscope.store.mutes import Mute, load_mutes, save_mutes

    folder = data_folder(data)
    if not folder.exists():
        raise VdiscopeError(f"{folder.root} is not a data folder. Name one with --data.")
    zone, present = load_config(folder).zone, now()
    adds = any((host, pool, length, start, end, cron, reason))
    if adds and remove is not None:
        raise VdiscopeError("--remove goes with no other option of a mute.")
    with FileLock(folder.create().state / "mutes.lock"):
        mutes = load_mutes(folder)
        standing = [each for each in mutes if each.end is None or each.end > max(present, each.start)]
        if remove is not None:
            if remove not in [each.number for each in standing]:
                raise VdiscopeError(f"There is no mute {remove}. `vdiscope mute` lists them.")
            ended = {"end": present}
            save_mutes(
                folder, [each.model_copy(update=ended) if each.number == remove else each for each in mutes]
            )
            log.info("Mute %d has ended. What is still going on will be notified.", remove)
            return
        if adds:
            begins = parse_time(start, zone) if start else present
            lasts = _length(length, cron, end)
            added = Mute(
                number=max((each.number for each in mutes), default=0) + 1,
                hosts=tuple(host or ()),
                pools=tuple(pool or ()),
                start=begins,
                end=parse_time(end, zone) if end else None if cron else begins + lasts,
                cron=cron,
                length=lasts if cron else timedelta(0),
                timezone=zone.key,
                reason=reason,
            )
            if added.end and added.end <= max(begins, present):
                raise VdiscopeError(
                    f"The mute would end at {added.end.astimezone(zone):%F %R}, and hold nothing."
                )
            save_mutes(folder, [*mutes, added])
            standing = [added]
    if not standing and output == "table":
        log.info("Nothing is muted.")
        return
    print_records([_row(each, zone) for each in standing], output)
    if host or pool:
        _warn_of_unknown_names(folder, host or [], pool or [])


def _length(text: str | None, cron: str | None, end: str | None) -> timedelta:
    from vdiscope.config.mail import cron_schedule

    if cron:
        try:
            cron_schedule(cron)
        except ValueError as error:
            raise VdiscopeError(f"{error}.") from None
        if not text:
            raise VdiscopeError("--cron needs --for, the length of each window.")
    elif bool(text) == bool(end):
        raise VdiscopeError("Say how long the mute holds, with either --for or --to.")
    if not text:
        return timedelta(0)
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?)([mhdw])", text.strip().lower())
    length = timedelta(**{_UNITS[found[2]]: float(found[1])}) if found else timedelta(0)
    longest = _LONGEST_ON_A_SCHEDULE if cron else _LONGEST
    if not timedelta(0) < length <= longest:
        raise VdiscopeError(
            f'--for "{text}" is not a length of up to {longest.days}d. Write it as 90m, 2h or 3d.'
        )
    return length


def _row(each: "Mute", zone: "ZoneInfo") -> dict[str, object]:
    from vdiscope.reports.clock import duration_text

    names = [*each.hosts, *(f"pool {name}" for name in each.pools)]
    return {
        "number": each.number,
        "mutes": ", ".join(names) or "everything",
        "from": each.start.astimezone(zone).isoformat(" ", "minutes"),
        "to": each.end and each.end.astimezone(zone).isoformat(" ", "minutes"),
        "schedule": each.cron and f"{each.cron} ({each.timezone}), for {duration_text(each.length)}",
        "reason": each.reason,
    }


def _warn_of_unknown_names(folder: "DataFolder", hosts: list[str], pools: list[str]) -> None:
    """A mistyped name mutes nothing, which would otherwise show only at night."""
    from vdiscope.config.notify import matches
    from vdiscope.query.views import connect_for

    query = """SELECT DISTINCT host, pool FROM host_hours
               WHERE time > (SELECT max(time) FROM host_hours) - INTERVAL 30 DAY"""
    with connect_for(folder, query) as connection:
        known = connection.execute(query).fetchall()
    for column, (noun, patterns) in enumerate({"machine": hosts, "pool": pools}.items()):
        for pattern in patterns:
            if not any(matches(row[column], [pattern]) for row in known):
                log.warning("%s", terminal_text(f'No {noun} of the last 30 days is called "{pattern}".'))
