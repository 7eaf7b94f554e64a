"""Who and what the ids in Citrix's rows stand for."""

from collections.abc import Iterator
from datetime import datetime

from vdiscope.clients.brokers.odata import OData, Query
from vdiscope.clients.brokers.rows import DESKTOP, NOWHERE, SESSION_HOST, Place, host_name
from vdiscope.clients.brokers.service import Row
from vdiscope.periods import DAY

_GROUPS, _MACHINES, _USERS = Query("DesktopGroups", "Id"), Query("Machines", "Id"), Query("Users", "Id")
_ROLES = {1: DESKTOP, 2: SESSION_HOST}
_DELETED = 1
_MACHINE_FIELDS = (
    "Id",
    "CurrentRegistrationState",
    "CurrentPowerState",
    "FaultState",
    "IsInMaintenanceMode",
    "IsAssigned",
    "CurrentSessionCount",
    "HostingServerName",
    "LastDeregisteredCode",
    "AgentVersion",
)


class Names:
    """An id that is newer than the lists is asked for by itself, once in a poll."""

    def __init__(self, service: OData) -> None:
        self._service = service
        self._groups: dict[str, Row] = {}
        # The host and the delivery group's id.
        self._machines: dict[str, tuple[str | None, str | None]] = {}
        self._users: dict[int, str | None] = {}
        self._users_listed_at: datetime | None = None

    def list_machines(self, present: datetime) -> Iterator[tuple[Place, Row]]:
        """Begins a poll. It gives the machines that serve users, each with the fields that are stored."""
        self._groups = {row["Id"]: row for row in self._service.listing(_GROUPS)}
        self._machines = {}
        self._list_users(present)
        for row in self._service.listing(_MACHINES):
            host, group = self._machines[row["Id"]] = _machine(row)
            if host and group and row.get("LifecycleState") != _DELETED:
                stored = {name: row.get(name) for name in _MACHINE_FIELDS}
                stored["DesktopGroup.IsInMaintenanceMode"] = self._group(group).get("IsInMaintenanceMode")
                yield self.place(row["Id"]), stored

    def place(self, machine: str | None, group: str | None = None) -> Place:
        """A row's own `group` is the one of its time, so it comes before the machine's present one."""
        if not machine:
            return NOWHERE
        if machine not in self._machines:
            self._machines[machine] = _machine(self._one(_MACHINES, machine))
        host, present = self._machines[machine]
        found = self._group(group) or self._group(present)
        return Place(host, found.get("Name"), _ROLES.get(found.get("SessionSupport", 0)))

    def user(self, number: int | None) -> str | None:
        if number is None:
            return None
        if number not in self._users:
            self._users[number] = _account(self._one(_USERS, number))
        return self._users[number]

    def _list_users(self, present: datetime) -> None:
        """Once a day, for those who were renamed."""
        if self._users_listed_at is None or abs(present - self._users_listed_at) > DAY:
            self._users = {row["Id"]: _account(row) for row in self._service.listing(_USERS)}
            self._users_listed_at = present
        else:
            self._users = {number: name for number, name in self._users.items() if name}

    def _group(self, group: str | None) -> Row:
        if group and group not in self._groups:
            self._groups[group] = self._one(_GROUPS, group)
        return self._groups[group] if group else {}

    def _one(self, query: Query, key: object) -> Row:
        return next(iter(self._service.rows(query, f"Id eq {key}", top=1)), {})


def _machine(row: Row) -> tuple[str | None, str | None]:
    return host_name(row.get("DnsName"), row.get("Name")), row.get("DesktopGroupId")


def _account(row: Row) -> str | None:
    if not row.get("UserName"):
        return row.get("Sid")
    return "\\".join(filter(None, [row.get("Domain"), row["UserName"]]))
