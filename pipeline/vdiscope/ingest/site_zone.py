"""The zone of a file that names none, where no option gives it."""

from vdiscope.config.folder import DataFolder
from vdiscope.config.settings import load_config


def site_zone(folder: DataFolder) -> str | None:
    """None unless the site has set it. The default of UTC would be a guess at the machine's clock."""
    config = load_config(folder)
    return config.timezone if "timezone" in config.model_fields_set else None
