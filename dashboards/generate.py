"""The files in `generated/`, as the code gives them."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from .alerts import alerts, runbooks
from .brokers import brokers
from .capacity import capacity
from .cost import cost
from .export import as_text
from .fleet import fleet
from .health import health
from .levels import with_levels
from .machines import hypervisor, session_host, storage, web
from .packaged import SITE
from .timings import logons
from .user import user

_DASHBOARDS = (
    fleet,
    hypervisor,
    session_host,
    user,
    cost,
    storage,
    web,
    logons,
    brokers,
    capacity,
    health,
    runbooks,
)


def generate() -> dict[str, str]:
    dashboards = (build() for build in _DASHBOARDS)
    files = {"alerts.json": alerts(), **{f"dashboards/{each.uid}.json": each for each in dashboards}}
    return {
        name: as_text(with_levels(json.loads(JSONEncoder().encode(model)), SITE.rules))
        for name, model in files.items()
    }
