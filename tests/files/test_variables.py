from pathlib import Path

import numpy as np
import pytest

from cfdetect.errors import InputError
from cfdetect.files import read_table
from cfdetect.files.formats import Variable
from cfdetect.files.variables import find_by_alias, format_variables, get_single_variable

Y = np.ones((7, 2, 6, 5), complex)
S = np.ones((7, 11), complex)


def build_variables(arrays):
    return {
        name: Variable.from_array(Path("w.mat"), name, np.asarray(array), matlab=True)
        for name, array in arrays.items()
    }


@pytest.mark.parametrize(
    ("others", "role", "expected"),
    [
        ({"y": np.ones((7, 11))}, "y", "Y"),
        ({"y": np.ones((3, 9), complex)}, "y", "Y"),
        ({"s": np.ones((3, 9))}, "pilots", "S"),
        ({"s": np.ones((2, 2))}, "pilots", "S"),
        ({"config.S": S}, "pilots", "S"),
        ({"beta": [[0.5]], "gain": np.ones((11, 6))}, "gain", "gain"),
        ({"beta": np.ones((3, 9))}, "gain", None),
        ({"beta": np.ones((10, 6))}, "gain", "beta"),  # The wrong size is reported later.
        ({"noise_power": "auto"}, "noise_power", None),
        ({"noise_power": 2}, "noise_power", "noise_power"),
    ],
)
def test_find_by_alias_skips_variables_that_cannot_fit(others, role, expected):
    variable = find_by_alias(build_variables(others | {"Y": Y, "S": S}), role)
    assert (variable and variable.name) == expected


@pytest.mark.parametrize(
    ("others", "role", "message"),
    [
        ({"old.Y": 2 * Y}, "y", r'y="Y" or y="old\.Y"'),
        ({"s": 2 * S}, "pilots", 'pilots="S" or pilots="s"'),
        (
            {"beta": np.ones((11, 6)), "gain": np.ones((6, 11))},
            "gain",
            'gain="beta" or gain="gain"',
        ),
    ],
)
def test_find_by_alias_rejects_several_valid_variables(others, role, message):
    with pytest.raises(InputError, match=message):
        find_by_alias(build_variables({"Y": Y, "S": S} | others), role)


def test_get_single_variable_ignores_text():
    assert get_single_variable(build_variables({"rx": Y, "note": "text"})).name == "rx"
    assert get_single_variable(build_variables({"rx": Y, "rate": 1})) is None


def test_format_variables_lists_the_largest_of_many():
    arrays = {f"option{index}": index for index in range(30)} | {"rx": Y}
    assert format_variables(build_variables(arrays)).startswith("rx (7×2×6×5), option0 (scalar)")


def test_read_table_expands_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.savez(tmp_path / "tables.npz", pilots=S, other=2 * S)
    np.testing.assert_array_equal(read_table("~/tables.npz", "pilots"), S)
    np.testing.assert_array_equal(read_table("~/tables.npz:other"), 2 * S)
