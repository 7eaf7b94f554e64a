"""Keeps a long-lived connection's views at the latest commit."""

import threading
from collections.abc import Mapping

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Watched, load_site
from vdiscope.query.stored import Stored
from vdiscope.query.views import public_statements


class Latest:
    """Threads may share it."""

    def __init__(self, folder: DataFolder) -> None:
        self._lock = threading.Lock()
        self._views = Watched(folder, _views, "query")

    def statements(self) -> Mapping[str, str]:
        """What defines the views now, in order, under names that stay the same."""
        with self._lock:
            stored, public = self._views.get()
            return {**stored.statements(), "public": public}


def _views(folder: DataFolder) -> tuple[Stored, str]:
    site = load_site(folder)
    return Stored(folder, site), ";\n".join(public_statements(site.catalog))


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    return [statement for name, statement in after.items() if before.get(name) != statement]
