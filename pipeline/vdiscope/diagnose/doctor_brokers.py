"""`doctor`'s checks of each broker: whether it answers, and what is switched off in it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from http import HTTPStatus

from filelock import Timeout

from vdiscope.clients.brokers.horizon_api import HorizonApi
from vdiscope.clients.brokers.odata import OData, Query, literal
from vdiscope.clients.brokers.poller import query_lock
from vdiscope.clients.brokers.service import BrokerError, QueryError
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config
from vdiscope.diagnose.checks import Check
from vdiscope.periods import DAY, now
from vdiscope.server.status import read_status

# After this, a long poll is asked past. If the broker minds, it answers 429 and both wait.
_WAIT_FOR_A_POLL_SECONDS = 5
_SCOPE = "Give the account a read-only administrator's role, with a scope that holds the machines."
_POLICY = 'Allow the Citrix policy "Enable {} monitoring".'


def check_brokers(folder: DataFolder, config: Config) -> Iterator[Check]:
    for name, settings in config.brokers.items():
        service = (HorizonApi if settings.kind == "horizon" else OData)(folder, settings, threading.Event())
        with ExitStack() as held:
            with suppress(Timeout):
                held.enter_context(query_lock(folder, name).acquire(timeout=_WAIT_FOR_A_POLL_SECONDS))
            held.enter_context(closing(service))
            try:
                yield from (
                    _horizon(name, service) if isinstance(service, HorizonApi) else _citrix(name, service)
                )
            except BrokerError as error:
                fix = f"Check [brokers.{name}] in vdiscope.toml, and that the broker is running."
                yield Check("brokers", "error", f"{name}: {error}", fix)
    status = read_status(folder)
    if config.brokers and "query_up" in status and "poll_up" not in status:
        finding = "The server runs without its poll process, so it reads no broker."
        yield Check("brokers", "warning", finding, "Restart it, unless `vdiscope poll` reads them.")


def _answers(name: str, url: str, *, shows_machines: bool) -> Check:
    if shows_machines:
        return Check("brokers", "ok", f"{name}: {url} answers, and takes the account.")
    return Check("brokers", "warning", f"{name}: {url} answers, but shows the account no machine.", _SCOPE)


def _citrix(name: str, service: OData) -> Iterator[Check]:
    def has_rows(entity_set: str, date: str, days: int, *filters: str) -> bool:
        try:
            query = Query(entity_set, date)
            return bool(service.rows(query, f"{date} ge {literal(now() - days * DAY)}", *filters, top=1))
        except QueryError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False

    machines = service.rows(Query("Machines", "Id"), top=1)
    yield _answers(name, service.settings.url, shows_machines=bool(machines))
    if not has_rows("ResourceUtilization", "CollectedDate", 1):
        finding = f"{name}: resource monitoring has given nothing for a day, so CPU and memory need an agent."
        yield Check("brokers", "warning", finding, _POLICY.format("resource"))
    state = "on" if has_rows("ProcessUtilization", "CollectedDate", 1) else "off"
    yield Check(
        "brokers", "ok", f"{name}: process monitoring is {state}. Either way, processes need an agent."
    )
    logons = ("Connections", "LogOnStartDate", 7, "IsReconnect eq false")
    if has_rows(*logons) and not has_rows(*logons, "LogOnEndDate ne null", "ProfileLoadEndDate ne null"):
        finding = f"{name}: no logon of the last week was timed with its phases."
        fix = "Install Citrix Profile Management and its WMI plug-in on the machines."
        yield Check("brokers", "warning", finding, fix)


def _horizon(name: str, service: HorizonApi) -> Iterator[Check]:
    pools = service.unpaged("/inventory/v1/desktop-pools") or service.unpaged("/inventory/v1/farms")
    yield _answers(name, service.settings.url, shows_machines=bool(pools))
    try:
        reply = service.get("/rest/monitor/event-database").body
        state = reply.get("status") if isinstance(reply, dict) else None
    except QueryError as error:
        yield Check("brokers", "warning", f"{name}: the event database's state is not known: {error}", _SCOPE)
        return
    if state != "CONNECTED":
        words = str(state or "unknown").lower().replace("_", " ")
        finding = f"{name}: the event database is {words}, so launches and their failures are not known."
        yield Check("brokers", "warning", finding, "In Horizon Console, see Settings, Event Configuration.")
