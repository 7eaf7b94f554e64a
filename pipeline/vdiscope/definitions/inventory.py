"""`inventory.csv`: what the counters cannot tell about a machine."""

import csv
import io
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, model_validator

from vdiscope.config.text import read_text
from vdiscope.config.tomlfile import Model
from vdiscope.definitions.names import full_name, short_name
from vdiscope.errors import VdiscopeError

log = logging.getLogger(__name__)

# A machine with the counters of several roles takes the first.
Role = Literal["esxi", "hyperv", "broker", "pvs", "web", "session-host", "desktop"]
HYPERVISORS = ("esxi", "hyperv")
NUMBERS = ("cpu_cores", "cpu_mhz", "turbo_mhz", "mem_gb", "users")
_SEPARATORS = ",;\t|"
_REMARKS = re.compile(r"#.*|(remark|note|comment|description)s?")


class Machine(Model):
    host: str
    role: Role | None = None
    pool: str | None = None
    baseline: str | None = None
    cpu_cores: int | None = Field(default=None, ge=1)
    # The bounds catch GHz, and a host's total given for one core.
    cpu_mhz: float | None = Field(default=None, ge=500, le=10_000)
    turbo_mhz: float | None = Field(default=None, ge=500, le=10_000)
    mem_gb: float | None = Field(default=None, gt=0, le=65_536)
    users: float | None = Field(default=None, ge=0)

    @model_validator(mode="after")
    def _turbo_is_faster(self) -> "Machine":
        if self.turbo_mhz and self.cpu_mhz and self.turbo_mhz < self.cpu_mhz:
            raise ValueError("turbo_mhz is below cpu_mhz")
        return self


@dataclass(frozen=True)
class Inventory:
    rows: Sequence[Machine] = ()
    # People's own columns, by host and heading. They are only kept, for when the file is written again.
    remarks: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False)
    _exact: dict[str, list[Machine]] = field(default_factory=dict, init=False, repr=False, compare=False)
    _globs: list[Machine] = field(default_factory=list, init=False, repr=False, compare=False)
    _found: dict[str, Machine] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        for row in self.rows:
            if re.search(r"[*?\[]", row.host):
                self._globs.append(row)
            else:
                self._exact.setdefault(short_name(row.host), []).append(row)

    def machine(self, host: str) -> Machine:
        """Each column from the first row that matches and fills it. A plain name goes before a glob."""
        if host not in self._found:
            self._found[host] = self._merged(host)
        return self._found[host]

    def _merged(self, host: str) -> Machine:
        short = short_name(host)
        merged: dict[str, object] = {}
        for row in reversed([*self._exact.get(short, []), *self._globs]):
            pattern = short_name(row.host) if host == short else row.host
            if fnmatchcase(host, pattern) or fnmatchcase(short, pattern):
                merged |= {key: value for key, value in row if value is not None}
        return Machine.model_construct(None, **(merged | {"host": host}))

    def updated(self, newer: "Inventory") -> "Inventory":
        """This one, with the rows of `newer` first and in place of those with the same host."""
        replaced = {row.host for row in newer.rows}
        rows = [*newer.rows, *(row for row in self.rows if row.host not in replaced)]
        return Inventory(
            rows,
            {row.host: {**self.remarks.get(row.host, {}), **newer.remarks.get(row.host, {})} for row in rows},
        )

    def to_csv(self) -> str:
        text = io.StringIO()
        own = dict.fromkeys(heading for remarks in self.remarks.values() for heading in remarks)
        writer = csv.DictWriter(text, [*Machine.model_fields, *own])
        writer.writeheader()
        for row in self.rows:
            writer.writerow({**vars(row), **self.remarks.get(row.host, {})})
        return text.getvalue()


def read_inventory(path: Path, baselines: Collection[str]) -> Inventory:
    lines = read_text(path).split("\n")
    if not any(line.strip() for line in lines):
        return Inventory()
    first, separator = _find_header(path, lines)
    reader = csv.reader(io.StringIO("\n".join(lines[first:])), delimiter=separator, skipinitialspace=True)
    headings = [cell.strip() for cell in next(reader)]
    header = [_column(cell) for cell in headings]
    records = [(first + reader.line_num, [cell.strip() for cell in record]) for record in reader]
    records = [
        (line, cells)
        for line, cells in records
        if any(cells) and not _is_comment(header, cells) and [_column(cell) for cell in cells] != header
    ]
    for index, name in enumerate(header):
        column = [cell for _, cells in records for cell in cells[index : index + 1] if cell]
        _check_column(f"{path}, line {first + 1}", name, header, column)
    rows: list[Machine] = []
    remarks: dict[str, dict[str, str]] = {}
    for line, cells in records:
        try:
            rows.append(_machine(header, cells, baselines))
        except ValueError as error:
            raise VdiscopeError(f"{path}, line {line}: {error}") from None
        for heading, name, cell in zip(headings, header, cells, strict=False):
            if cell and name not in Machine.model_fields:
                remarks.setdefault(rows[-1].host, {}).setdefault(heading, cell)
    return Inventory(rows, remarks)


def _is_comment(header: Sequence[str], cells: Sequence[str]) -> bool:
    """A remark in the first column may begin with "#" too."""
    is_remark = header[0] not in Machine.model_fields and dict(zip(header, cells, strict=False)).get("host")
    return cells[0].startswith("#") and not is_remark


def _check_column(place: str, name: str, header: Sequence[str], cells: Sequence[str]) -> None:
    """A column of words may be people's own. A misspelt one, or one of numbers, was meant to count."""
    known = list(Machine.model_fields)
    if not name or _REMARKS.fullmatch(name) or (name in known and header.count(name) == 1):
        return
    are_numbers = bool(cells) and all(re.fullmatch(r"[\d.,]+", cell) for cell in cells)
    advice = f'The columns are {", ".join(known)}. Begin the name of a column of your own with "#".'
    if are_numbers or get_close_matches(name, known, cutoff=0.7):
        raise VdiscopeError(f'{place}: the column "{name}" is unknown or repeated. {advice}')
    _warn_once(f'{place}: the column "{name}" is not used. {advice}')


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _find_header(path: Path, lines: Sequence[str]) -> tuple[int, str]:
    for index, line in enumerate(lines):
        separator = max(_SEPARATORS, key=line.count)
        if "host" in map(_column, line.split(separator)):
            return index, separator
    raise VdiscopeError(f'{path}: no line names the columns. The first should be "host".')


def _column(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _machine(header: Sequence[str], cells: Sequence[str], baselines: Collection[str]) -> Machine:
    if any(cell for index, cell in enumerate(cells) if index >= len(header) or not header[index]):
        raise ValueError("a cell has no column name above it")
    given = {
        name: cell for name, cell in zip(header, cells, strict=False) if cell and name in Machine.model_fields
    }
    values = {name: _value(name, cell) for name, cell in given.items()}
    for name in values.get("baseline", "").split():
        if name not in baselines:
            raise ValueError(f'no baseline is called "{name}". The `baselines` view lists them.')
    try:
        return Machine.model_validate(values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        cell = "".join(f'{name} "{given.get(str(name), "")}": ' for name in error["loc"])
        raise ValueError(cell + error["msg"].removeprefix("Value error, ")) from None


def _value(column: str, cell: str) -> str:
    if column in NUMBERS:
        # No clock is a few MHz, so there a mark before three digits groups thousands.
        if column.endswith("_mhz") and re.fullmatch(r"[1-9]\d?[.,\s']\d{3}", cell):
            return re.sub(r"\D", "", cell)
        return cell.replace(",", ".")
    if column == "role":
        return re.sub(r"[\s_]+", "-", cell.lower()).replace("hyper-v", "hyperv")
    return cell if column == "pool" else full_name(cell)
