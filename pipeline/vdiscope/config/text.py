"""Text files as people save them."""

from pathlib import Path

from vdiscope._collector import InputError
from vdiscope._collector import read_text as decoded
from vdiscope.errors import VdiscopeError


def read_text(path: Path) -> str:
    try:
        return decoded(path)
    except (InputError, OSError) as error:
        raise VdiscopeError(f"{path}: {error}") from None
