"""Remembers what was worked out from a file. Files never change, so it holds until the file is replaced."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar
from weakref import WeakKeyDictionary

from vdiscope.store.table import Table, TableFile

_Result = TypeVar("_Result")


class FileMemo(Generic[_Result]):
    def __init__(self) -> None:
        self._known = WeakKeyDictionary[Table, tuple[object, dict[TableFile, _Result]]]()

    def of(
        self,
        table: Table,
        files: Sequence[TableFile],
        work_out: Callable[[TableFile], _Result],
        basis: object = None,
    ) -> list[_Result]:
        """`basis` is all else that the results depend on."""
        old_basis, known = self._known.get(table, (basis, {}))
        known = known if old_basis is basis else {}
        if missing := [file for file in files if file not in known]:
            if len(known) > 2 * len(listed := table.files()):
                known = {file: known[file] for file in (*listed, *files) if file in known}
            known |= {file: work_out(file) for file in missing}
            self._known[table] = (basis, known)
        return [known[file] for file in files]
