"""`inventory.csv`: what the counters cannot tell about a machine."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError, model_validator

from vdiscope.config.text import read_text
from vdiscope.config.tomlfile import Model
from vdiscope.definitions.names import full_name, short_name
from vdiscope.errors import VdiscopeError

# A machine with the counters of several roles takes the first.
Role = Literal["esxi", "hyperv", "broker", "pvs", "web", "session-host", "desktop"]
HYPERVISORS = ("esxi", "hyperv")
NUMBERS = ("cpu_cores", "cpu_mhz", "turbo_mhz", "mem_gb", "users")
_SEPARATORS = ",;\t|"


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
        return Inventory([*newer.rows, *(row for row in self.rows if row.host not in replaced)])

    def to_csv(self) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, list(Machine.model_fields), lineterminator="\n")
        writer.writeheader()
        for row in self.rows:
            writer.writerow(vars(row))
        return text.getvalue()


def read_inventory(path: Path, baselines: Collection[str]) -> Inventory:
    lines = read_text(path).split("\n")
    if not any(line.strip() for line in lines):
        return Inventory()
    first, separator = _find_header(path, lines)
    reader = csv.reader(io.StringIO("\n".join(lines[first:])), delimiter=separator, skipinitialspace=True)
    header = [_column(cell) for cell in next(reader)]
    for name in filter(None, header):
        if name not in Machine.model_fields or header.count(name) > 1:
            raise VdiscopeError(
                f'{path}, line {first + 1}: the column "{name}" is unknown or repeated. '
                f"The columns are {', '.join(Machine.model_fields)}."
            )
    rows = []
    for record in reader:
        cells = [cell.strip() for cell in record]
        if any(cells) and not cells[0].startswith("#") and [_column(cell) for cell in cells] != header:
            try:
                rows.append(_machine(header, cells, baselines))
            except ValueError as error:
                raise VdiscopeError(f"{path}, line {first + reader.line_num}: {error}") from None
    return Inventory(rows)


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
    given = {name: cell for name, cell in zip(header, cells, strict=False) if cell}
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
