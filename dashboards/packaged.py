"""The catalog and the rules as they ship, with no site's changes."""

from pathlib import Path
from tempfile import TemporaryDirectory

from vdiscope.config.folder import DataFolder
from vdiscope.definitions.site import load_site

with TemporaryDirectory() as _empty:
    SITE = load_site(DataFolder(Path(_empty)))
