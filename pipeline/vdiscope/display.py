"""Numbers and text as people read them."""

from collections.abc import Sequence


def number_text(value: float) -> str:
    """About three significant digits, with no exponent."""
    size = abs(value)
    if size >= 100 or value == 0 or float(value).is_integer():
        return f"{value:z,.0f}"
    return f"{value:z.{1 if size >= 10 else 2 if size >= 0.1 else 3}f}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if round(count) == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 4) -> str:
    rest = len(names) - most
    return ", ".join(names) if rest <= 1 else f"{', '.join(names[:most])} and {rest} more"


def spreadsheet_text(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell
