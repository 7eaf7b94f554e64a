"""Logs go to standard error. They and all other output are UTF-8 in a file or a pipe."""

import io
import logging
import sys


def log_plainly() -> None:
    _configure("%(message)s")


def log_with_times(part: str) -> None:
    _configure(f"%(asctime)s %(levelname)s {part}: %(message)s")


def _configure(layout: str) -> None:
    for stream in (sys.stdout, sys.stderr):
        # Windows would use the machine's code page, which lacks most of the world's letters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    logging.basicConfig(format=layout, datefmt="%Y-%m-%dT%H:%M:%S%z", force=True)
    logging.getLogger("vdiscope").setLevel(logging.INFO)
