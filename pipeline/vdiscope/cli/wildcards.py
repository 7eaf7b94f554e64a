"""Expands `*.csv` and `~` on Windows, whose shells leave that to the program.

Typer's own expansion would also turn `--metric cpu*` into file names, and `%temp%` or `$$` in a query into other text.
"""

import glob
import os.path
from collections.abc import Sequence


def expanded(arguments: Sequence[str]) -> list[str]:
    return [
        each
        for before, argument in zip(["", *arguments], arguments, strict=False)
        for each in _expand(before, argument)
    ]


def _expand(before: str, argument: str) -> list[str]:
    if argument.startswith(("~/", "~\\")):
        argument = os.path.expanduser(argument)  # noqa: PTH111
    is_a_name = before.startswith("--") and not set(argument) & set("./\\")
    if is_a_name or not set(argument) & set("*?"):
        return [argument]
    # Brackets are plain characters in a Windows path.
    return sorted(glob.glob(argument.replace("[", "[[]"), recursive=True)) or [argument]  # noqa: PTH207
