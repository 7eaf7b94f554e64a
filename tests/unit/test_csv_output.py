"""`--format csv` gives one row for each row, whatever its text."""

import csv
import io
from contextlib import redirect_stdout

from hypothesis import given
from hypothesis import strategies as st

from vdiscope.cli.output import print_rows


def printed(rows):
    with redirect_stdout(io.StringIO(newline="")) as text:
        print_rows(["name", "n"], rows, "csv")
    return text.getvalue()


def test_a_carriage_return_cannot_start_a_row_with_a_formula():
    assert printed([["a\r=1+1", 1]]) == 'name,n\n"a\r=1+1",1\n'


@given(st.lists(st.text('ab=+@,"\r\n\t ', max_size=6), max_size=5))
def test_any_names_come_back_as_they_were_or_behind_an_apostrophe(names):
    _, *rows = csv.reader(io.StringIO(printed([[name, 1] for name in names]), newline=""))
    assert [name.removeprefix("'") for name, _ in rows] == names
    assert not any(name.startswith(("=", "+", "@")) for name, _ in rows)
