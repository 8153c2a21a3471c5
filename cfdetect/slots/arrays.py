"""Conversion and validation of the received signal and the pilot matrix."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cfdetect.errors import InputError


def convert_to_real(symbols: np.ndarray) -> np.ndarray:
    """Returns complex `[...]` as float32 `[..., 2]`, (real, imaginary), the models' format."""
    return np.ascontiguousarray(symbols, np.complex64)[..., None].view(np.float32)


def convert_to_complex(parts: np.ndarray) -> np.ndarray:
    """Returns real `[..., 2]` as complex64 `[...]`, the inverse of `convert_to_real`."""
    return np.ascontiguousarray(parts, np.float32).view(np.complex64)[..., 0]


def convert_to_array(name: str, value: ArrayLike, dtype: DTypeLike) -> np.ndarray:
    """Returns the argument `name` as an array of `dtype`. Values that overflow become infinite.

    Raises:
        InputError: `value` is ragged, not numeric, or complex although `dtype` is real.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths") from None
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        expected_kind = "real numbers" if array.dtype.kind == "c" else "numbers"
        raise InputError(f"{name} must be an array of {expected_kind}, not of {array.dtype}")
    with np.errstate(over="ignore"):
        return array.astype(dtype, copy=False)


def validate_pilots(pilots: ArrayLike, name: str = "pilots") -> np.ndarray:
    """Validates a pilot matrix.

    Args:
        pilots: `[symbol, user]`, at any scale.
        name: The name of the argument, for error messages.

    Returns:
        The matrix as complex64.

    Raises:
        InputError: It is not a finite, non-empty matrix, or one of its columns is all zero.
    """
    matrix = convert_to_array(name, pilots, np.complex64)
    if matrix.ndim != 2 or matrix.size == 0:
        raise InputError(f"{name} must have axes [symbol, user], but has shape {matrix.shape}")
    if not np.isfinite(matrix).all():
        raise InputError(f"{name} has a NaN or an infinity at {_find_nonfinite_index(matrix)}")
    if not matrix.any(axis=0).all():
        raise InputError(f"{name} is all zero for user {np.argmin(matrix.any(axis=0))}")
    return matrix


def validate_received_signal(value: ArrayLike) -> np.ndarray:
    """Validates `y`.

    Args:
        value: Complex `[slot, ap, symbol, antenna]`, or real with a last axis of length 2.

    Returns:
        Complex64 `[slot, ap, symbol, antenna]`, with zeros for an AP that is all NaN in a slot.

    Raises:
        InputError: The shape or dtype is wrong, or any other value is not finite.
    """
    y = convert_to_array("y", value, np.complex64)
    if y.ndim == 5 and y.shape[-1] == 2 and not np.iscomplexobj(value):
        y = convert_to_complex(y.real)
    elif y.ndim != 4 or 0 in y.shape[1:]:
        hint = "; for one slot, pass y[None]" if y.ndim == 3 else ""
        raise InputError(
            f"y must have axes [slot, ap, symbol, antenna], but has shape {y.shape}{hint}"
        )
    elif not np.iscomplexobj(value):
        raise InputError(
            f"y of shape {y.shape} is real: give complex [slot, ap, symbol, antenna], "
            "or add a last axis of (real, imaginary)"
        )
    if not np.isfinite(convert_to_real(y)).all():
        y = np.where(np.isnan(y).all(axis=(2, 3), keepdims=True), 0, y)
        if not np.isfinite(y).all():
            raise InputError(
                "y has a NaN or an infinity at [slot, ap, symbol, antenna] = "
                f"{_find_nonfinite_index(y)}; to exclude that AP, set its whole slot to 0 or NaN"
            )
    return y


def _find_nonfinite_index(array: np.ndarray) -> list[int]:
    return np.argwhere(~np.isfinite(array))[0].tolist()
