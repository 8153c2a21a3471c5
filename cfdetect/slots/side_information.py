"""The table of arrays that may accompany the received signal.

`Slots`, the detectors, the file reader, the command line and the benchmark builder all read this
table, so a new array takes one entry here. An annotation in `Slots` shows it to type checkers.
"""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.errors import InputError
from cfdetect.slots.arrays import convert_to_array


@dataclasses.dataclass(frozen=True)
class ValueRule:
    """The values that an array may hold.

    Attributes:
        requirement: Completes the error message "NAME must be ...".
        is_valid: The element-wise test.
        dtype: The dtype of the validated array.
    """

    requirement: str
    is_valid: Callable[[np.ndarray], np.ndarray]
    dtype: type[np.generic] = np.float32


_BINARY = ValueRule("0 or 1", lambda array: (array == 0) | (array == 1), np.bool)
_PROBABILITY = ValueRule("between 0 and 1", lambda array: (array >= 0) & (array <= 1))
_OFFSET = ValueRule("finite, or NaN where unknown", lambda array: ~np.isinf(array))
_POWER = ValueRule(
    "finite, linear (not dB) and not negative", lambda array: (array >= 0) & (array < np.inf)
)


@dataclasses.dataclass(frozen=True)
class SideArray:
    """The definition of one array of side information or ground truth.

    Attributes:
        name: The attribute of `Slots`, the keyword argument and the key in files.
        axes: A selection of `slot`, `ap`, `user`, `symbol` and `antenna`.
        rule: The valid values.
        is_broadcast: Whether leading axes and axes of length 1 are broadcast.
        label: Its name in `Detector.knows`, which results store. None if no detector may need it.
        label_order: The sort key of `label` in `Detector.knows`.
        is_function_argument: Whether a user's function may request it.
        file_aliases: Other lower-case variable names that the file reader recognizes.
        option_help: The help text of its command-line option. None if it has no option.
        is_stored: Whether slot files and benchmarks hold it.
    """

    name: str
    axes: tuple[str, ...]
    rule: ValueRule
    _: dataclasses.KW_ONLY
    is_broadcast: bool = True
    label: str | None = None
    label_order: int = 0
    is_function_argument: bool = False
    file_aliases: tuple[str, ...] = ()
    option_help: str | None = None
    is_stored: bool = True

    @property
    def is_per_slot(self) -> bool:
        """Whether the first axis is `slot`."""
        return self.axes[0] == "slot"

    def validate(self, value: ArrayLike, axis_lengths: Mapping[str, int]) -> np.ndarray:
        """Returns `value` as a read-only array with all of `axes`, in the dtype of `rule`.

        Raises:
            InputError: An element violates `rule`, or the shape does not match `axis_lengths`.
        """
        shape = tuple(axis_lengths[axis] for axis in self.axes)
        array = convert_to_array(self.name, value, np.result_type(self.rule.dtype, np.float32))
        is_valid = self.rule.is_valid(array)
        if not is_valid.all():
            raise InputError(
                f"{self.name} must be {self.rule.requirement}, "
                f"but holds {array[~is_valid].flat[0]:g}"
            )
        try:
            if not self.is_broadcast and (1,) * (len(shape) - array.ndim) + array.shape != shape:
                raise ValueError
            return np.broadcast_to(array.astype(self.rule.dtype, copy=False), shape)
        except ValueError:
            raise InputError(
                f"{self.name} must have axes [{', '.join(self.axes)}] = {shape}, "
                f"but has shape {array.shape}"
            ) from None

    def select_users(self, array: np.ndarray, user_indices: np.ndarray) -> np.ndarray:
        """Indexes the `user` axis of a validated `array`, or returns it whole if it has none."""
        if "user" not in self.axes:
            return array
        return array[(slice(None),) * self.axes.index("user") + (user_indices,)]


SIDE_ARRAYS = {
    definition.name: definition
    for definition in (
        SideArray(
            "active",
            ("slot", "user"),
            _BINARY,
            is_broadcast=False,
            label="others' activity",
            label_order=3,
            option_help="the labels",
        ),
        SideArray(
            "gain",
            ("slot", "ap", "user"),
            _POWER,
            label="gains",
            label_order=1,
            is_function_argument=True,
            file_aliases=("beta", "gain_db", "beta_db"),
            option_help="the large-scale gains (default: gain or beta)",
        ),
        SideArray(
            "noise_power",
            ("slot", "ap"),
            _POWER,
            label="noise power",
            label_order=0,
            is_function_argument=True,
            option_help="the noise power, in the units of y squared; may be a number",
        ),
        SideArray(
            "activity_prob",
            ("user",),
            _PROBABILITY,
            label="activity rate",
            label_order=2,
            is_function_argument=True,
            option_help="the activity probability; may be a number",
        ),
        SideArray("true_gain", ("slot", "ap", "user"), _POWER),
        SideArray("true_noise_power", ("slot", "ap"), _POWER),
        SideArray("delay_symbols", ("slot", "user"), _OFFSET),
        SideArray("frequency_offset_cycles", ("slot", "user"), _OFFSET),
    )
}

# The axes of each array that files hold.
SIDE_AXES = {name: each.axes for name, each in SIDE_ARRAYS.items() if each.is_stored}
