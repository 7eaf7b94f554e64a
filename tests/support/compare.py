"""Compares rows whose numbers may differ in their last digits."""

import pytest


def close_to(row, rel=1e-4):
    return {
        column: pytest.approx(value, rel=rel) if type(value) in (int, float) else value
        for column, value in row.items()
    }
