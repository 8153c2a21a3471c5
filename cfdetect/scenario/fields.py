"""Validators for the fields of a scenario. Each returns the value in its canonical type."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.scenario.delays import MAX_DELAY_SYMBOLS
from cfdetect.scenario.path_loss import PATH_LOSS_MODELS
from cfdetect.slots import validate_pilots
from cfdetect.validation import validate_float, validate_integer

# Takes the field's name and its value.
Validator = Callable[[str, Any], Any]
Table = tuple[tuple[Any, ...], ...]


def define_field(default: Any, validator: Validator) -> Any:
    """Returns a dataclass field that carries its validator."""
    return dataclasses.field(default=default, metadata={"validator": validator})


def require_integer(minimum: int, maximum: int) -> Validator:
    return lambda name, value: validate_integer(name, value, minimum, maximum)


def require_float(minimum: float, maximum: float) -> Validator:
    return lambda name, value: validate_float(name, value, minimum, maximum)


def require_choice(choices: Iterable[str]) -> Validator:
    return partial(validate_choice, choices=choices)


def validate_choice(name: str, value: object, choices: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise build_unknown_name_error(name, value, choices)
    return value


def validate_boolean(name: str, value: object) -> bool:
    if not np.isscalar(value) or value not in (False, True):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def validate_probabilities(name: str, value: Any) -> float | tuple[float, ...]:
    if isinstance(value, list | tuple) or np.ndim(value):
        return tuple(validate_float(name, each, 0, 1) for each in value)
    return validate_float(name, value, 0, 1)


def validate_delay_range(name: str, value: Any) -> tuple[float, float]:
    is_sequence = isinstance(value, list | tuple) or np.ndim(value)
    bounds = value if is_sequence else (0, validate_float(name, value, 0, MAX_DELAY_SYMBOLS))
    if len(bounds) != 2:
        raise InputError(f"{name} must be [lowest, highest], or one number d for [0, d]")
    low, high = (
        validate_float(name, bound, -MAX_DELAY_SYMBOLS, MAX_DELAY_SYMBOLS) for bound in bounds
    )
    if low > high:
        raise InputError(f"{name} must be [lowest, highest], but {low:g} exceeds {high:g}")
    return low, high


def validate_path_powers(name: str, value: Any) -> tuple[float, ...]:
    if not (isinstance(value, list | tuple) or np.ndim(value)):
        raise InputError(f"{name} must be a list with the linear power of each path")
    powers = tuple(validate_float(f"{name} (linear, not dB)", each, 0, 1e30) for each in value)
    if not powers or not powers[0]:
        raise InputError(f"{name} must start with a positive power, for the earliest path")
    return powers


def validate_path_loss(name: str, value: object) -> str | tuple[float, float]:
    if isinstance(value, str):
        return validate_choice(name, value, PATH_LOSS_MODELS)
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise InputError(f"{name} must be a model's name, or [A, B] for A + B·log10(metres) in dB")
    return validate_float(f"{name} A", value[0], -50, 200), validate_float(
        f"{name} B", value[1], 0, 80
    )


def validate_table(
    name: str, value: object, axes: str, max_magnitude: float, column_count: int | None = None
) -> Table:
    try:
        table = np.asarray(value).astype(float, casting="same_kind")
    except TypeError, ValueError:
        raise InputError(f"{name} must be a table of real numbers, {axes}") from None
    if table.ndim != 2 or table.size == 0 or column_count not in (None, table.shape[1]):
        raise InputError(f"{name} must have axes {axes}, but has shape {table.shape}")
    for row, column in np.argwhere(~(np.abs(table) <= max_magnitude))[:1]:
        raise InputError(
            f"{name} must be within ±{max_magnitude:g}, but [{row}, {column}] is "
            f"{table[row, column]:g}"
        )
    return tuple(map(tuple, table.tolist()))


def validate_pilot_matrix(name: str, value: Any) -> Table:
    return tuple(map(tuple, validate_pilots(value, name).tolist()))


validate_positions = partial(
    validate_table, axes="[node, (x, y)]", max_magnitude=1e7, column_count=2
)
validate_snr_table = partial(validate_table, axes="[position, ap]", max_magnitude=200)
validate_seed = require_integer(0, 2**32 - 1)
