"""Reference data that is stored outside the project."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_SHARED_DIRECTORY = ROOT.parent / "shared"
DATA_DIRECTORY = _SHARED_DIRECTORY / "data"


def get_shared_file(name):
    """Return the path of the reference file `name`, or skip the test if it is absent."""
    path = _SHARED_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is absent")
    return path
