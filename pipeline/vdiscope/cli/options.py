"""Options that several commands share."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

DEFAULT_DATA = "vdiscope-data"
ANALYSIS_PAGE = Path("vdiscope-analysis.html")
OutputFormat = Literal["table", "csv", "json"]

Data = Annotated[
    Path | None, typer.Option(metavar="DIR", help=f"The data folder. [default: ./{DEFAULT_DATA}]")
]
Format = Annotated[OutputFormat, typer.Option("--format", help="How to print the result.")]
ReportFile = Annotated[Path, typer.Option(metavar="FILE", help="Where to write the report.")]
_WHEN = "ISO 8601 (in the site's time zone unless it has an offset), or an age such as 7d."
From = Annotated[str | None, typer.Option("--from", metavar="TIME", help=f"The start: {_WHEN}")]
To = Annotated[str | None, typer.Option("--to", metavar="TIME", help=f"The end: {_WHEN}")]


def data_folder(data: Path | None) -> DataFolder:
    return DataFolder.at(data or DEFAULT_DATA)


def folder_for_real_data(data: Path | None) -> DataFolder:
    """The data folder, made if need be. Real data joins the demo's only in a folder that the user names."""
    folder = data_folder(data)
    if folder.demo_marker.exists():
        if data is None:
            raise VdiscopeError(
                f"{folder.root} holds the demo's simulated estate. Delete it, or name a folder with --data."
            )
        log.warning("%s holds the demo's simulated estate.", folder.root)
        # From here on the demo must not clear it.
        folder.demo_marker.unlink()
    return folder.create()
