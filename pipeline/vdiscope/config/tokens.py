"""The write token and the read token."""

import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import Field

from vdiscope.config import durable
from vdiscope.config.folder import DataFolder
from vdiscope.config.tomlfile import Model, Place, read_toml
from vdiscope.errors import VdiscopeError

Purpose = Literal["write", "read"]


class Tokens(Model):
    write: str = Field(min_length=1, repr=False)
    read: str = Field(min_length=1, repr=False)
    # Still taken for writes, while agents are given the new one.
    old_write: str | None = Field(default=None, min_length=1, repr=False)


def from_environment(name: Purpose | Literal["old_write"]) -> str | None:
    return os.environ.get(_variable(name), "").strip() or None


def load_tokens(folder: DataFolder) -> Tokens:
    """From the environment, or else from the tokens file, which the first call makes."""
    write, read, old_write = (
        from_environment("write"),
        from_environment("read"),
        from_environment("old_write"),
    )
    if not (write and read):
        stored = _stored(folder)
        # A write token in the environment overrules both of those in the file.
        old_write = old_write or (None if write else stored.old_write)
        write, read = write or stored.write, read or stored.read
    if read in (write, old_write):
        raise VdiscopeError("The write token and the read token are the same. Give each its own value.")
    return Tokens(write=write, read=read, old_write=old_write)


def note_source(folder: DataFolder, purpose: Purpose) -> None:
    """A server's environment is often not that of the shell in which someone later changes a token."""
    with suppress(OSError):
        if from_environment(purpose):
            _source_note(folder, purpose).touch()
        else:
            _source_note(folder, purpose).unlink(missing_ok=True)


def token_in_force(folder: DataFolder, purpose: Purpose) -> str:
    return from_environment(purpose) or str(getattr(_stored_in_force(folder, purpose), purpose))


def rotate(folder: DataFolder, purpose: Purpose, *, keep_old: bool) -> None:
    stored = _stored_in_force(folder, purpose)
    if keep_old and stored.old_write:
        raise VdiscopeError(
            "Agents may still use the write token before this one. Once none does, run "
            "`vdiscope token write --drop-old`, and then rotate again."
        )
    kept = {"old_write": stored.write if keep_old else None} if purpose == "write" else {}
    _save(folder, stored.model_copy(update={purpose: _new_token(), **kept}))


def drop_old_write_token(folder: DataFolder) -> None:
    _save(folder, _stored_in_force(folder, "write").model_copy(update={"old_write": None}))


def _variable(name: str) -> str:
    return f"VDISCOPE_{name.upper()}_TOKEN"


def _source_note(folder: DataFolder, purpose: Purpose) -> Path:
    return folder.state / f"{purpose}-token-from-environment"


def _new_token() -> str:
    return secrets.token_hex(24)


def _stored(folder: DataFolder) -> Tokens:
    path = folder.tokens_file
    if not path.exists():
        _save(folder, Tokens(write=_new_token(), read=_new_token()))
    return Place(path).check(Tokens, read_toml(path))


def _stored_in_force(folder: DataFolder, purpose: Purpose) -> Tokens:
    if from_environment(purpose) or _source_note(folder, purpose).exists():
        raise VdiscopeError(
            f"{_variable(purpose)} overrules {folder.tokens_file}, here or for the server as it last started. "
            "Read or change it where it is set."
        )
    return _stored(folder)


def _save(folder: DataFolder, tokens: Tokens) -> None:
    lines = (f"{name} = {json.dumps(token, ensure_ascii=False)}\n" for name, token in tokens if token)
    durable.write_text(folder.tokens_file, "".join(lines))
