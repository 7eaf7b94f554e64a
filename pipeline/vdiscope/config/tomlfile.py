"""TOML files that people edit, checked against a model, with mistakes reported by file and line."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from vdiscope.config.text import read_text
from vdiscope.errors import VdiscopeError

Keys = Sequence[str | int]
_HEADER = re.compile(r"\s*(\[\[?)([^\[\]=,]+)\]\]?\s*(#.*)?$")


class Model(BaseModel):
    """An unknown key is a mistake, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _in_any_letter_case(cls, content: object) -> object:
        if not isinstance(content, dict):
            return content
        lowered = {key.lower(): value for key, value in content.items()}
        if len(lowered) < len(content):
            raise ValueError("a key is given twice, in different letter case")
        return lowered


M = TypeVar("M", bound=BaseModel)


@dataclass(frozen=True)
class Place:
    """A table or key in a file."""

    path: Path
    keys: tuple[str | int, ...] = ()

    def at(self, *keys: str | int) -> "Place":
        return Place(self.path, (*self.keys, *keys))

    def error(self, cause: str) -> VdiscopeError:
        line = _line_of(read_text(self.path), self.keys)
        name = ".".join(key for key in self.keys if isinstance(key, str))
        return VdiscopeError(f"{self.path}, line {line}: {name}: {cause}")

    def check(self, model: type[M], content: object) -> M:
        try:
            return model.model_validate(content)
        except ValidationError as invalid:
            # A misspelt key is also a missing one, and the misspelling is the better hint.
            first = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            cause = first["msg"].removeprefix("Value error, ")
            raise self.at(*first["loc"]).error(
                "unknown key" if first["type"] == "extra_forbidden" else cause
            ) from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise VdiscopeError(f"{path}: {error}") from None


def _line_of(text: str, keys: Keys) -> int:
    """The line that sets the longest leading part of `keys`. tomllib keeps no positions."""
    best_line, best_depth = 1, 0
    table: tuple[str | int, ...] = ()
    repeats: dict[Keys, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if header := _HEADER.match(line):
            table = _dotted(header[2])
            if header[1] == "[[":
                repeats[table] = repeats.get(table, -1) + 1
                table = (*table, repeats[table])
            found = table
        else:
            found = (*table, *_dotted(line.partition("=")[0]))
        if len(found) > best_depth and str(found).lower() == str(tuple(keys[: len(found)])).lower():
            best_line, best_depth = number, len(found)
    return best_line


def _dotted(name: str) -> tuple[str, ...]:
    return tuple(part.strip().strip("\"'") for part in name.split("."))
