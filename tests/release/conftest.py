"""The files that release 0.1.0 wrote, and the values that it computed from them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cfdetect import Scenario

RELEASE_DIRECTORY = Path(__file__).parents[1] / "data" / "release_0_1_0"


@pytest.fixture
def release_directory(tmp_path):
    """A copy, because resuming modifies the files."""
    return shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release")


@pytest.fixture(scope="session")
def expected():
    with np.load(RELEASE_DIRECTORY / "expected.npz") as arrays:
        return json.loads((RELEASE_DIRECTORY / "expected.json").read_bytes()) | dict(arrays)


@pytest.fixture(scope="session")
def plain_scenario():
    return Scenario.load(RELEASE_DIRECTORY / "scenarios" / "plain.json")
