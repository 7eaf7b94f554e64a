"""Where everything is in a data folder."""

import copy
import platform
import stat
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

from vdiscope.config import durable
from vdiscope.errors import VdiscopeError

FORMAT_VERSION = 2
# These two are in the store, wherever that is.
FORMAT_FILE = "format-version"
LEDGER = "state/ledger.json"


def check_format(place: str, version: str) -> int:
    """An earlier format passes, since it is upgraded when its tables are opened."""
    if version.strip() not in map(str, range(1, FORMAT_VERSION + 1)):
        raise VdiscopeError(
            f"{place} is in format {version.strip()}, and this vdiscope reads formats up to {FORMAT_VERSION}. "
            "Install a newer vdiscope."
        )
    return int(version)


@dataclass(frozen=True)
class DataFolder:
    root: Path

    @classmethod
    def at(cls, path: str | PathLike[str]) -> "DataFolder":
        """The folder at `path`, which need not exist. One in a newer format is refused."""
        folder = cls(Path(path).expanduser().resolve())
        if folder.root.is_file():
            raise VdiscopeError(f"{folder.root} is a file, not a data folder.")
        if folder._format_file.exists():
            check_format(str(folder.root), folder._format_file.read_text(encoding="utf-8"))
        return folder

    @classmethod
    def with_store(cls, root: Path, url: str | None) -> "DataFolder":
        """A folder for passing use, whose store is `url` whatever configuration is copied into it."""
        folder = cls(root.resolve())
        vars(folder)["store_url"] = url
        return folder

    def with_site_files_from(self, path: Path) -> "DataFolder":
        folder = copy.copy(self)
        vars(folder)["site_root"] = path
        return folder

    @cached_property
    def site_root(self) -> Path:
        """Where the settings, the inventory and the site's own definitions are read from."""
        return self.root

    @cached_property
    def store_url(self) -> str | None:
        """The shared store, if the tables are not in this folder. It is read once, so no process changes stores."""
        if not self.config_file.exists():
            return None
        from vdiscope.config.settings import load_config

        return load_config(self).store

    @property
    def name(self) -> str:
        """Tells this folder from the others that share its store."""
        return f"{platform.node()}-{zlib.crc32(bytes(self.root)):08x}"

    def exists(self) -> bool:
        return self._format_file.exists() or bool(self.store_url)

    def create(self) -> "DataFolder":
        if not self._format_file.exists():
            durable.write_text(self._format_file, f"{FORMAT_VERSION}\n")
        durable.make_folder(self.tables)
        durable.make_folder(self.state)
        self._make_private()
        return self

    def _make_private(self) -> None:
        """A folder that was made by hand or copied is open to others. One with other things in it stays so."""
        ours = [self.tables, self.state, self.wal, self.cache, self.damaged, self.tokens_file]
        known = {*ours, self._format_file, self.config_file, self.inventory_file, self.demo_marker}
        shared = self.root.stat().st_mode & stat.S_ISVTX or not known.issuperset(self.root.iterdir())
        for path in ours if shared else [self.root, *ours]:
            # Some need not exist, and a mounted volume may belong to someone else.
            with suppress(OSError):
                path.chmod(path.stat().st_mode & stat.S_IRWXU)

    @property
    def _format_file(self) -> Path:
        return self.root / FORMAT_FILE

    @property
    def tables(self) -> Path:
        """All that a query may read. Nothing secret goes here."""
        return self.root / "tables"

    @property
    def state(self) -> Path:
        """Locks, and what the jobs remember between runs."""
        return self.root / "state"

    @property
    def wal(self) -> Path:
        return self.root / "wal"

    @property
    def cache(self) -> Path:
        """Copies of a shared store's files."""
        return self.root / "cache"

    @property
    def damaged(self) -> Path:
        """Files that were taken out of a table, each with a note."""
        return self.root / "damaged"

    @property
    def config_file(self) -> Path:
        return self.site_root / "vdiscope.toml"

    @property
    def inventory_file(self) -> Path:
        return self.site_root / "inventory.csv"

    @property
    def demo_marker(self) -> Path:
        """Present while the folder holds nothing but the demo's simulated data."""
        return self.root / "simulated"

    @property
    def tokens_file(self) -> Path:
        return self.root / "tokens.toml"
