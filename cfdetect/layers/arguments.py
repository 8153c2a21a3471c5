"""Validation of the layers' constructor arguments, and conversion of their inputs."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from cfdetect.errors import InputError

_SINGLE_PRECISION_DTYPES = {"float64": "float32", "complex128": "complex64"}
_SCALAR_TYPES = (int, float, complex, np.number, np.bool_)


@functools.cache
def list_parameters(method: Callable[..., object]) -> tuple[str, ...]:
    """Returns the names of a method's parameters, without `self`, `*args` and `**kwargs`."""
    _, *parameters = inspect.signature(method).parameters.values()
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return tuple(each.name for each in parameters if each.kind not in variadic_kinds)


def validate_dtype(layer_name: str, dtype: object) -> None:
    """Raises InputError unless `dtype` is None or the float32 policy."""
    if dtype is not None and (name := keras.dtype_policies.get(dtype).name) != "float32":
        raise InputError(f"{layer_name} always computes in single precision: remove dtype={name!r}")


def validate_not_trainable(layer_name: str, trainable: bool | None) -> None:
    """Raises InputError if `trainable` is true."""
    if trainable:
        raise InputError(f"{layer_name} has no trainable weights: remove trainable={trainable!r}")


def convert_input(name: str, value: Any, dtypes: Mapping[str, str]) -> Any:
    """Converts the input `name` of a layer to a tensor.

    Args:
        name: The parameter of `call` that receives the value.
        value: A tensor, an array, a number or a nested list. Anything else is returned unchanged.
        dtypes: The dtype by parameter. An input that is not listed keeps its kind, in single
            precision, and remains a list if it is a list of arrays.

    Raises:
        InputError: If a list is ragged or not numeric, or the conversion would discard an
            imaginary or fractional part.
    """
    if isinstance(value, list | tuple):
        is_numeric = all(isinstance(leaf, _SCALAR_TYPES) for leaf in keras.tree.flatten(value))
        if not is_numeric and name not in dtypes:
            return keras.tree.map_structure(lambda leaf: convert_input(name, leaf, {}), value)
        if any(map(tf.is_tensor, value)):
            return tf.stack([convert_input(name, element, dtypes) for element in value])
    if isinstance(value, (list, tuple, np.ndarray, *_SCALAR_TYPES)):
        value = _convert_array(name, value, is_integer=dtypes.get(name, "").startswith("int"))
    if not (tf.is_tensor(value) or isinstance(value, keras.KerasTensor)):
        return value
    actual_dtype = tf.as_dtype(value.dtype)
    dtype = tf.as_dtype(
        dtypes.get(name) or _SINGLE_PRECISION_DTYPES.get(actual_dtype.name, actual_dtype)
    )
    if actual_dtype.is_complex and not dtype.is_complex:
        raise InputError(f"{name} must be real, but has dtype {actual_dtype.name}")
    return value if dtype == actual_dtype else keras.ops.cast(value, dtype.name)


def _convert_array(name: str, value: ArrayLike, is_integer: bool) -> tf.Tensor:
    try:
        array = np.asarray(value)
        is_numeric = array.dtype.kind not in "OSU"
    except ValueError:
        is_numeric = False
    if not is_numeric:
        raise InputError(f"{name} must be a rectangular array of numbers")
    if is_integer and array.dtype.kind == "f" and (array % 1).any():
        raise InputError(f"{name} must hold integers, but has fractional values")
    return tf.convert_to_tensor(array)
