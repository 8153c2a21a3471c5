"""A user's function as a detector."""

import inspect
from collections.abc import Callable

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.detectors.output import DetectorOutput
from cfdetect.errors import InputError
from cfdetect.slots import SIDE_ARRAYS, Slots

type ScoreFunction = Callable[..., np.ndarray | DetectorOutput]

_OPTIONAL_PARAMETERS = [name for name, each in SIDE_ARRAYS.items() if each.is_function_argument]


class FunctionDetector(Detector):
    """Wraps a function. Its arrays are read-only, because other detectors score the same ones.

    Args:
        function: `(y, pilots) -> scores [slot, user]`. It also gets `gain [slot, ap, user]`,
            `noise_power [slot, ap]` and `activity_prob [user]` if its signature names them.
            Its attribute `score_kind`, if it has one, is the detector's.

    Raises:
        InputError: `function` cannot be called with those arguments.
    """

    def __init__(self, function: ScoreFunction) -> None:
        self.function = function
        unwrapped = getattr(function, "func", function)  # The target of a functools.partial.
        self.name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        self.score_kind = getattr(unwrapped, "score_kind", self.score_kind)
        signature = inspect.signature(function)
        self.needs = tuple(key for key in _OPTIONAL_PARAMETERS if key in signature.parameters)
        try:
            signature.bind("y", "pilots", **dict.fromkeys(self.needs))
        except TypeError as error:
            raise InputError(
                f"detector {self.name!r} must take (y, pilots) and any of "
                f"{', '.join(_OPTIONAL_PARAMETERS)}: {error}"
            ) from None

    def _score(self, slots: Slots) -> np.ndarray | DetectorOutput:
        side_information = {key: _view_read_only(getattr(slots, key)) for key in self.needs}
        return self.function(
            _view_read_only(slots.y), _view_read_only(slots.pilots), **side_information
        )


def _view_read_only(array: np.ndarray) -> np.ndarray:
    return np.broadcast_to(array, array.shape)
