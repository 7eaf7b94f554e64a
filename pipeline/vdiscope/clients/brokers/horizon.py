"""What is read from a Horizon pod, and in which order."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from http import HTTPStatus
from urllib.parse import quote

from pydantic import AwareDatetime, BaseModel

from vdiscope.clients.brokers.cursors import Poll, Sweep
from vdiscope.clients.brokers.horizon_api import HorizonApi
from vdiscope.clients.brokers.rows import (
    DESKTOP,
    NOWHERE,
    SESSION_HOST,
    Place,
    fields,
    host_name,
    line,
    series,
    version_nanos,
)
from vdiscope.clients.brokers.service import QueryError, Row
from vdiscope.periods import DAY, HOUR, MINUTE, floor, to_micros

EVENTS = "/external/v1/audit-events"
# What a pod without an event database answers, and a release without that endpoint.
NO_EVENTS = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
_EVENT_TYPES = ("BROKER_", "AGENT_")
_EVENT_OVERLAP = 15 * MINUTE
_EVENT_HISTORY = 3650 * DAY
_LONGEST_LIST_GAP = 15 * MINUTE
_MACHINE_FIELDS = ("id", "state", "agent_version")
_MANAGED_FIELDS = ("host_name", "in_maintenance_mode", "memory_mb")
_SERVER_FIELDS = (
    *_MACHINE_FIELDS,
    "enabled",
    "session_count",
    "load_index",
    "load_preference",
    "max_sessions_count",
)


class _LastList(BaseModel):
    time: AwareDatetime | None = None
    since: AwareDatetime | None = None


class Horizon:
    def __init__(self, service: HorizonApi) -> None:
        self.service = service
        # By the id of a machine or an RDS server, and of a desktop pool or a farm.
        self._places: dict[str, Place] = {}
        # The machines of an RDS desktop pool are in its farm.
        self._farm_of: dict[str | None, str | None] = {}
        self._users: dict[str, str | None] = {}
        self._directory_answers = True

    def read(self, poll: Poll) -> None:
        """Raises unless the machines and sessions were read."""
        self._users = {sid: name for sid, name in self._users.items() if name}
        self._directory_answers = True
        poll.write(list(self._machines(poll)))
        self._sessions(poll)
        with poll.attempt(absent=NO_EVENTS):
            while self._events(poll) != poll.start:
                pass

    def _machines(self, poll: Poll) -> Iterator[str]:
        minute, self._places = floor(poll.start, MINUTE), {}
        pools = self._pools("/inventory/v1/desktop-pools", DESKTOP)
        for row in self.service.listing("/inventory/v2/machines", "/inventory/v1/machines"):
            managed = row.get("managed_machine_data") or {}
            stored = {name: row.get(name) for name in _MACHINE_FIELDS} | {
                "managed_machine_data": {name: managed.get(name) for name in _MANAGED_FIELDS},
                "assigned": bool(row.get("user_ids")),
                "pool.enabled": pools.get(row.get("desktop_pool_id"), {}).get("enabled"),
            }
            if (place := self._settle(row, row.get("desktop_pool_id"), DESKTOP)).host:
                yield line(series("horizon_machines", poll.broker, place), stored, minute)
        farms, servers = {}, []
        try:
            farms = self._pools("/inventory/v1/farms", SESSION_HOST)
            servers = self.service.listing("/inventory/v1/rds-servers")
        except QueryError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            poll.passed_over.append(str(error))
        self._farm_of = {
            row.get("name"): farms.get(row.get("farm_id"), {}).get("name") for row in pools.values()
        }
        for row in servers:
            stored = {name: row.get(name) for name in _SERVER_FIELDS}
            stored["pool.enabled"] = farms.get(row.get("farm_id"), {}).get("enabled")
            if (place := self._settle(row, row.get("farm_id"), SESSION_HOST)).host:
                yield line(series("horizon_rds_servers", poll.broker, place), stored, minute)

    def _pools(self, path: str, role: str) -> dict[str | None, Row]:
        rows = self.service.unpaged(path)
        for row in rows:
            self._places[row["id"]] = Place(
                None, row.get("name"), SESSION_HOST if row.get("type") == "RDS" else role
            )
        return {row["id"]: row for row in rows}

    def _settle(self, machine: Row, pool: str | None, role: str) -> Place:
        host = host_name(machine.get("dns_name"), machine.get("name"))
        self._places[machine["id"]] = place = Place(host, self._places.get(pool or "", NOWHERE).pool, role)
        return place

    def _place(self, row: Row) -> Place:
        ids = (row.get(name) for name in ("machine_id", "rds_server_id", "farm_id", "desktop_pool_id"))
        return next((self._places[each] for each in ids if each in self._places), NOWHERE)

    def _sessions(self, poll: Poll) -> None:
        minute, last = floor(poll.start, MINUTE), poll.load("sessions", _LastList)
        since = minute - timedelta(seconds=self.service.settings.interval_seconds)
        if last.time == minute and last.since:
            # This list replaces that one.
            since = last.since
        elif last.time and timedelta(0) < minute - last.time <= _LONGEST_LIST_GAP:
            since = last.time
        lines = [
            line(
                series("horizon_sessions", poll.broker, self._place(row), row["id"]),
                row | {"user": self._user(row), "since": _millis(since)},
                minute,
            )
            for row in self.service.listing("/inventory/v4/sessions", "/inventory/v1/sessions")
        ]
        poll.write(lines)
        poll.save("sessions", _LastList(time=minute, since=since))

    def _events(self, poll: Poll) -> datetime:
        """Returns when the sweep began. Older releases cannot sort, so the cursor moves by whole spans of time."""
        sweep, width = Sweep(poll, "events", _EVENT_OVERLAP), HOUR
        start, last = (
            sweep.position or sweep.since or sweep.began - _EVENT_HISTORY,
            sweep.began + _EVENT_OVERLAP,
        )
        with sweep.running():
            while start < last:
                end = min(start + width, last)
                span = {
                    "type": "Between",
                    "name": "time",
                    "fromValue": _millis(start),
                    "toValue": _millis(end),
                }
                for number, (rows, more) in enumerate(self.service.pages(EVENTS, span)):
                    if more and not number and width > HOUR:
                        width = max(width // 4, HOUR)
                        break
                    for row in rows:
                        self._add_event(poll, sweep, row)
                    sweep.reach(start)
                else:
                    start, width = end, width if number else 2 * width
                    sweep.reach(start)
        return sweep.began

    def _add_event(self, poll: Poll, sweep: Sweep, row: Row) -> None:
        if str(row.get("type")).startswith(_EVENT_TYPES):
            place = self._place(row)
            named = row.get("desktop_pool_name") or row.get("application_pool_name")
            pool = place.pool or self._farm_of.get(named) or named
            key = series("horizon_events", poll.broker, replace(place, pool=pool))
            rest = f"{fields(row | {'user': self._user(row)})} {version_nanos(row['time'], row['id'])}"
            sweep.add(row["id"], row["time"] * 1000, key, rest)

    def _user(self, row: Row) -> str | None:
        sid, given = row.get("user_id"), row.get("user_name")
        if sid and given and "\\" in given:
            self._users[sid] = _account(*given.split("\\", 1))
        elif sid and sid not in self._users and self._directory_answers:
            self._users[sid] = self._look_up(sid)
        return self._users.get(sid or "") or given or sid

    def _look_up(self, sid: str) -> str | None:
        try:
            found = self.service.get(f"/rest/external/v1/ad-users-or-groups/{quote(sid, safe='')}").body
        except QueryError as error:
            self._directory_answers = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND)
            return None
        return _account(found.get("domain") or "", found["login_name"]) if found.get("login_name") else None


def _account(domain: str, name: str) -> str:
    """Horizon gives a domain's DNS name, whose first label is as a rule its short name."""
    return "\\".join(filter(None, [domain.partition(".")[0].upper(), name]))


def _millis(time: datetime) -> int:
    return to_micros(time) // 1000
