"""Base classes of the simulation layers: single precision and stateless random numbers."""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.layers.arguments import (
    convert_input,
    list_parameters,
    validate_dtype,
    validate_not_trainable,
)

type Shape = tf.Tensor | Sequence[int | tf.Tensor]

# A label's hash is added to the seed above the bits that hold the block index.
_LABEL_SHIFT_BITS = 28

register = keras.saving.register_keras_serializable(package="cfdetect")
# AutoGraph skips the `__call__` of Keras, but would spend seconds rewriting an override of it.
disable_autograph = tf.autograph.experimental.do_not_convert


class SignalLayer(keras.layers.Layer):
    """A layer without weights that works in single precision under any mixed-precision policy.

    A subclass passes its arguments on by keyword. They become attributes, and the saved
    configuration. A keyword that no constructor of the class declares raises InputError.

    Attributes:
        input_dtypes: The dtype that each named parameter of `call` is converted to, from a tensor,
            an array, a list or a number. Other inputs keep their kind, in single precision.
    """

    input_dtypes: ClassVar[Mapping[str, str]] = {}

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls, *args, **kwargs)
        # By `__init__`, the caller's keywords are mixed with those that a subclass adds.
        vars(layer)["_caller_keywords"] = frozenset(kwargs)
        return layer

    def __init__(self, name: str | None = None, **settings: Any) -> None:
        validate_dtype(type(self).__name__, settings.pop("dtype", None))
        trainable = settings.pop("trainable", None)
        self._validate_settings(settings, trainable)
        super().__init__(name=name, dtype="float32", trainable=trainable is not False)
        self.__dict__.update(settings, _setting_names=tuple(settings))
        # XLA generates other floats from the same seed, and rounds sums differently.
        self.supports_jit = False
        self.built = True

    @disable_autograph
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        dtypes = {"seed": "int64", **self.input_dtypes}
        names = dict(enumerate(list_parameters(type(self).call)))
        inputs = [
            convert_input(names.get(index, "input"), value, dtypes)
            for index, value in enumerate(args)
        ]
        for name, value in kwargs.items():
            if name in dtypes or hasattr(value, "dtype"):
                kwargs[name] = convert_input(name, value, dtypes)
        return super().__call__(*inputs, **kwargs)

    def _validate_settings(self, settings: Mapping[str, object], trainable: bool | None) -> None:
        cls = type(self)
        declared_names = [
            name
            for base in cls.__mro__[: cls.__mro__.index(SignalLayer)]
            if "__init__" in vars(base)
            for name in list_parameters(vars(base)["__init__"])
        ]
        if cls.__module__.startswith(f"{__package__}."):
            validate_not_trainable(cls.__name__, trainable)
        elif not declared_names:
            return  # A user's subclass without parameters takes any keyword as a setting.
        for name in settings:
            if name in self._caller_keywords and name not in declared_names:
                raise build_unknown_name_error(
                    f"{cls.__name__} argument", name, [*declared_names, "name"]
                )

    if TYPE_CHECKING:

        def __getattr__(self, setting: str) -> Any: ...

    def get_config(self) -> dict[str, Any]:
        settings = {key: np.asarray(vars(self)[key]).tolist() for key in self._setting_names}
        return {"name": self.name, **settings}


class RandomLayer(SignalLayer):
    """A layer whose first input is a seed: two integers, of shape `[2]`.

    The same seed gives the same samples. Each class mixes its own `effect` into the seed, so all
    layers can share one seed, and enabling an effect does not change the others' samples. Two
    layers of one class need different seeds, which `split_seed` derives.
    """

    effect: str

    def uniform(
        self, seed: tf.Tensor, shape: Shape, low: float = 0.0, high: float = 1.0
    ) -> tf.Tensor:
        """Returns samples that are uniform in [`low`, `high`)."""
        return tf.random.stateless_uniform(shape, self.derive_seed(seed), low, high, alg="philox")

    def normal(self, seed: tf.Tensor, shape: Shape) -> tf.Tensor:
        """Returns N(0, 1) samples."""
        return tf.random.stateless_normal(shape, self.derive_seed(seed), alg="philox")

    def complex_normal(self, seed: tf.Tensor, power: tf.Tensor | float, shape: Shape) -> tf.Tensor:
        """Returns CN(0, power) samples. Box-Muller is faster than `stateless_normal` here."""
        samples = self.uniform(seed, tf.concat([[2], shape], axis=0))
        radius = tf.sqrt(-power * tf.math.log(1 - samples[0]))
        angle = 2 * math.pi * samples[1]
        return tf.complex(radius * tf.cos(angle), radius * tf.sin(angle))

    def derive_seed(self, seed: tf.Tensor) -> tf.Tensor:
        """Returns the seed of this layer's `effect`."""
        return split_seed(seed, self.effect)


def build_optional_layer[Layer: SignalLayer](
    layer_class: Callable[..., Layer], magnitude: float | None, *settings: object
) -> Layer | None:
    """Returns the layer of an effect, or None if its `magnitude` is 0 or None."""
    return layer_class(magnitude, *settings) if magnitude else None


def split_seed(seed: tf.Tensor | ArrayLike, label: str) -> tf.Tensor:
    """Derives a seed that is independent of `seed` and of the seeds of all other labels.

    Args:
        seed: Two integers, shape `[2]`.
        label: The name of the derived seed.

    Returns:
        An int64 seed, shape `[2]`.

    Raises:
        InputError: If `seed` is not two integers.
    """
    parent_seed = convert_input("seed", seed, {"seed": "int64"})
    if (tf.TensorShape(parent_seed.shape).num_elements() or 0) > 2:
        raise InputError(f"seed must have shape [2], not {parent_seed.shape}")
    offset = tf.constant([0, zlib.crc32(label.encode()) << _LABEL_SHIFT_BITS], tf.int64)
    return parent_seed + offset


def convert_from_db(decibels: tf.Tensor) -> tf.Tensor:
    """Returns the linear power ratio 10^(decibels/10)."""
    return tf.exp(decibels * (math.log(10) / 10))


def compute_phasor(angle: tf.Tensor) -> tf.Tensor:
    """Returns exp(j·angle)."""
    return tf.complex(tf.cos(angle), tf.sin(angle))


def compute_phase_ramp(step: tf.Tensor, length: tf.Tensor | int) -> tf.Tensor:
    """Returns exp(j·step·i) for i below `length`, along a new last axis."""
    return compute_phasor(step[..., None] * tf.cast(tf.range(length), tf.float32))


def scale_signal(signal: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """Returns a complex signal times a real factor."""
    return signal * tf.cast(factor, tf.complex64)
