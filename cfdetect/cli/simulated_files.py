"""Distinguishing the output of `cfdetect simulate`, which is reproducible, from measured data."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError
from cfdetect.files import open_slots
from cfdetect.files.formats import open_variables
from cfdetect.files.writer import AXES_KEY, FORMAT_KEY
from cfdetect.scenario import Scenario
from cfdetect.slots import SIDE_AXES

_SIMULATED_VARIABLES = {"y", "pilots", "scenario", "seed", AXES_KEY, FORMAT_KEY, *SIDE_AXES}
# Relative to the largest received symbol. It allows for rounding on another processor.
_RELATIVE_TOLERANCE = 1e-3


def check_replaceable(output_paths: Sequence[Path]) -> None:
    """Checks that `cfdetect simulate` would overwrite nothing but its own output.

    Args:
        output_paths: The file of slots, followed by its sidecar if it has one.

    Raises:
        InputError: If an existing file is neither empty nor reproducible by simulation.
    """
    existing_paths = [path for path in output_paths if path.is_file() and path.stat().st_size]
    if existing_paths and not _is_reproducible(output_paths[0], output_paths[-1]):
        raise InputError(
            f"{existing_paths[0]} exists and is not unmodified output of `cfdetect simulate`, so "
            "it may hold measurements: choose another --out, or delete it"
        )


def _is_reproducible(slots_path: Path, metadata_path: Path) -> bool:
    """Tests whether the stored scenario and seed give the stored last slot, and nothing was added.

    The metadata alone is not sufficient: a user may save a capture into a copy of a simulated file.
    """
    try:
        with ExitStack() as stack:
            variables = open_variables(metadata_path, stack)
            if not variables.keys() <= _SIMULATED_VARIABLES:
                return False
            scenario = Scenario.from_dict(json.loads(variables["scenario"].text()))
            seed = int(variables["seed"].text())
            if not slots_path.exists():
                return True
            slots = stack.enter_context(open_slots(slots_path))
            last_index = len(slots) - 1
            stored_y = slots[last_index:].y
    except MALFORMED_FILE_ERRORS:
        return False

    from cfdetect.simulation.simulator import Simulator

    simulated_y = Simulator(scenario, seed, stream="test").draw(1, start=last_index).y
    tolerance = _RELATIVE_TOLERANCE * np.abs(simulated_y).max()
    return stored_y.shape == simulated_y.shape and np.allclose(stored_y, simulated_y, 0, tolerance)
