"""Finds the entries of one kind, in the package and then in the data folder."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Place, read_toml

PACKAGED = Path(__file__).parent / "data"
KINDS = ("catalog", "sessions", "objects", "languages", "limits", "rules", "baselines", "events")


def files_of(root: Path, kind: str) -> list[Path]:
    return [*root.glob(f"{kind}.toml"), *sorted(root.glob(f"{kind}/*.toml"))]


def entries(folder: DataFolder, kind: str) -> Iterator[tuple[str, dict[str, Any], Place]]:
    """Each top-level table of `KIND.toml` and `KIND/*.toml`, with its name and place."""
    for root in (PACKAGED, folder.site_root):
        for path in files_of(root, kind):
            for name, content in read_toml(path).items():
                place = Place(path, (name,))
                if not isinstance(content, dict):
                    raise place.error("expected a table, such as [my_entry], above this line")
                yield name, content, place


def require_column_name(name: str, place: Place) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise place.error("a name has lower-case letters, digits and underscores, and starts with a letter")
