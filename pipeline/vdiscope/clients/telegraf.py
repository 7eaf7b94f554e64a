"""Fills the Telegraf templates with a role's counters and the site's timed events."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import jinja2

from vdiscope.clients.counters import AGENT_FILES, Counter, expected_counters
from vdiscope.clients.perfmon import perf_objects, windows_facts
from vdiscope.definitions.catalog import Catalog
from vdiscope.definitions.events import EventTiming
from vdiscope.definitions.inventory import Role
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)


class _Load(NamedTuple):
    """The most that one agent is expected to collect, which sizes its buffer."""

    seconds: int
    lines: int
    of: str

    @property
    def buffer_lines(self) -> int:
        return self.lines * (90 * 60 // self.seconds)


# A session has 5 lines, and up to 7 a minute for its programs. A VM has 13 in vSphere and 5 in Hyper-V,
# an ESXi host 200, and a logical CPU 1 or 2.
_LOADS: Mapping[Role, _Load] = {
    "esxi": _Load(60, 17_000, "1,000 VMs on 20 hosts"),
    "hyperv": _Load(20, 2_000, "300 VMs"),
    "session-host": _Load(20, 1_700, "200 sessions"),
    "desktop": _Load(20, 100, "one desktop"),
}
_SERVER_LOAD = _Load(20, 300, "one server")


@dataclass(frozen=True)
class AgentOptions:
    role: Role
    urls: Sequence[str]
    # Paths on the agent's machine.
    folder: str
    tls_ca: str | None
    vcenter_ca: str | None
    citrix: bool
    appv: bool


def telegraf_config(catalog: Catalog, events: Sequence[EventTiming], options: AgentOptions) -> str:
    counters = expected_counters(catalog, options.role)
    if options.role == "esxi":
        template, values = "vsphere.conf", _vsphere(counters)
    else:
        template, values = "windows.conf", _windows(counters, events, options)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(AGENT_FILES / "telegraf"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    # JSON's strings and arrays are TOML's too. Escaped to ASCII, they survive any shell's redirection.
    templates.filters["toml"] = json.dumps
    values |= {"urls": list(map(_server_url, options.urls)), "load": _LOADS.get(options.role, _SERVER_LOAD)}
    return templates.get_template(template).render(asdict(options) | values)


def _server_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.username is not None or parts.query or parts.fragment:
        raise VdiscopeError(
            "--url is the server's address alone, such as https://vdiscope.example.com:8086."
            " The agent takes the token from VDISCOPE_WRITE_TOKEN."
        )
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        log.warning("With http, the token and users' names cross the network unencrypted.")
    # Telegraf adds the path of the write API itself.
    return parts.geturl().rstrip("/").removesuffix("/api/v2/write")


def _vsphere(counters: list[Counter]) -> dict[str, Any]:
    """The field ready_summation of vsphere_vm_cpu is the VM counter cpu.ready.summation."""
    by_kind: dict[str, list[str]] = {"host": [], "vm": []}
    for counter in counters:
        kind, _, group = counter.group.removeprefix("vsphere_").partition("_")
        if kind in by_kind:
            by_kind[kind].append(f"{group}.{counter.name.replace('_', '.')}")
    return {"counters_by_kind": {kind: sorted(names) for kind, names in by_kind.items()}}


def _windows(counters: list[Counter], events: Sequence[EventTiming], options: AgentOptions) -> dict[str, Any]:
    facts = windows_facts()
    logs = facts.logs | (facts.appv_logs if options.appv else {})
    logged = [event for event in events if event.provider in logs]
    round_trip = [each.name for each in counters if each.group == "Citrix_Euem_RoundTrip"]
    return {
        "objects": perf_objects(counters),
        "round_trip": round_trip if options.citrix else [],
        "has_sessions": options.role in ("session-host", "desktop"),
        # The install script looks for the folder in this spelling, which Windows also takes.
        "folder": options.folder.replace("\\", "/").rstrip("/"),
        "event_fields": sorted({"EventRecordID"}.union(*(event.fields for event in logged))),
        "event_selections": [(name, event.ids) for event in logged for name in logs[event.provider]],
    }
