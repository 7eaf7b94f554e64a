"""Everything that the jobs take as configuration."""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from vdiscope.config import last_good
from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import Config, load_config
from vdiscope.config.text import read_text
from vdiscope.definitions.baselines import Baseline, load_baselines
from vdiscope.definitions.catalog import Catalog, load_catalog
from vdiscope.definitions.entries import KINDS, files_of
from vdiscope.definitions.events import EventTiming, load_events
from vdiscope.definitions.inventory import Inventory, read_inventory
from vdiscope.definitions.rules import Rule, load_rules
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Site:
    config: Config
    catalog: Catalog
    # Those that are enabled.
    rules: Mapping[str, Rule]
    # Also while it is off, since the silences that it found before still stand.
    silence: Rule
    baselines: Mapping[str, Baseline]
    events: Sequence[EventTiming]
    inventory: Inventory
    # Of all in the data folder that bears on the figures.
    digest: str
    has_own_entries: bool

    def baselines_of(self, host: str) -> list[Baseline]:
        """The baselines that the inventory names for `host`. For a figure in several, the first counts."""
        return [self.baselines[name] for name in (self.inventory.machine(host).baseline or "").split()]

    def unit_of(self, rule: Rule) -> str:
        if rule.unit:
            return rule.unit
        if rule.table == "site_baselines":
            return f"{self.catalog.figures[rule.metric].unit} a user"
        metric = self.catalog.figures.get(rule.metric)
        return metric.unit if metric else {"ms": "ms", "minutes_silent": "min"}.get(rule.metric, "")


def load_site(folder: DataFolder) -> Site:
    baselines = load_baselines(folder)
    path = folder.inventory_file
    config = load_config(folder)
    own = [read_text(each) for each in site_files(folder) if each != folder.config_file]
    catalog, rules = load_catalog(folder), load_rules(folder)
    return Site(
        config,
        catalog,
        {name: rule for name, rule in rules.items() if rule.enabled},
        rules["silence"],
        baselines,
        load_events(folder),
        read_inventory(path, baselines) if path.exists() else Inventory(),
        hashlib.sha256(json.dumps([own, config.analysis.model_dump()], sort_keys=True).encode()).hexdigest(),
        any(files_of(folder.site_root, kind) for kind in KINDS),
    )


def site_files(folder: DataFolder) -> list[Path]:
    """The files in the data folder that `load_site` reads."""
    own = [path for kind in KINDS for path in files_of(folder.site_root, kind)]
    return [path for path in (folder.config_file, folder.inventory_file, *own) if path.exists()]


def _stamp(folder: DataFolder) -> list[tuple[Path, int]]:
    """Changes whenever one of `site_files` does."""
    with suppress(FileNotFoundError):
        return [(path, path.stat().st_mtime_ns) for path in site_files(folder)]
    return []


class Watched(Generic[_Made]):
    """Something made from the site's files, and made again when they change. A mistake leaves the last good one.

    For a `part` of the server, that also holds after a restart.
    """

    def __init__(
        self, folder: DataFolder, make: Callable[[DataFolder], _Made], part: str | None = None
    ) -> None:
        self._folder, self._make, self._part = folder, make, part
        self._stamp = _stamp(folder)
        self._made = last_good.load(folder, part, make, site_files) if part else make(folder)

    def get(self) -> _Made:
        if self._stamp != (stamp := _stamp(self._folder)):
            self._stamp = stamp
            try:
                self._made = (
                    last_good.load_and_keep(self._folder, self._part, self._make, site_files)
                    if self._part
                    else self._make(self._folder)
                )
            except VdiscopeError as mistake:
                last_good.report(mistake)
        return self._made
