"""These tests need a Windows Python with the wheel installed. `make test-windows` gives them one under Wine."""

import sys

import pytest

collect_ignore_glob = [] if sys.platform == "win32" else ["test_*.py"]


@pytest.fixture
def data(tmp_path):
    """A path with a space and letters of no one code page, as a profile's can have."""
    return tmp_path / "Łucja Müller" / "data"
