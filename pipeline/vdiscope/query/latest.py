"""Keeps a long-lived connection's views at the latest commit."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import Site, Watched, load_site
from vdiscope.query.narrowing.scans import Listing
from vdiscope.query.stored import Stored
from vdiscope.query.views import minutes_as_hours, public_statements, views

PUBLIC = "public"
_Part = TypeVar("_Part")


@dataclass(frozen=True)
class Snapshot:
    # What defines the views, in order, under names that stay the same.
    statements: Mapping[str, str] = field(default_factory=dict)
    listings: Mapping[str, Listing] = field(default_factory=dict)

    def since(self, before: "Snapshot") -> "Snapshot":
        """Only what has changed."""
        return Snapshot(changes(before.statements, self.statements), changes(before.listings, self.listings))


class Latest:
    """Threads may share it."""

    def __init__(self, folder: DataFolder) -> None:
        self._lock = threading.Lock()
        self._views = Watched(folder, lambda folder: _Views(folder, load_site(folder)), "query")

    def snapshot(self) -> Snapshot:
        with self._lock:
            return self._views.get().snapshot()


class _Views:
    def __init__(self, folder: DataFolder, site: Site) -> None:
        self._stored = Stored(folder, site)
        self._public = ";\n".join(public_statements(site.catalog))
        self._shown = {view.name: view.stored_columns for view in views(site.catalog)}
        self._computed = {"host_minutes": minutes_as_hours(site.catalog)}
        self._listings: dict[str, Listing] = {}

    def snapshot(self) -> Snapshot:
        statements = {**self._stored.statements(), PUBLIC: self._public}
        for table, files in self._stored.derived_files():
            name = table.name
            if name in self._shown and (
                name not in self._listings or self._listings[name].files is not files
            ):
                self._listings[name] = Listing(
                    table.columns, files, self._shown[name], self._computed.get(name, {})
                )
        return Snapshot(statements, dict(self._listings))


def changes(before: Mapping[str, _Part], after: Mapping[str, _Part]) -> dict[str, _Part]:
    return {name: part for name, part in after.items() if before.get(name) is not part}
