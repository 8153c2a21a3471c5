"""Running a Keras model as a `tf.function`, on TensorFlow's default device and thread pool."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from cfdetect.errors import InputError
from cfdetect.models.storage import format_root_cause


class TfFunctionBackend:
    """An `InferenceBackend` for any Keras model whose only input is `y`.

    Args:
        model: The model. It is traced once for each shape of a slot.
        name: The model's name in error messages.
    """

    def __init__(self, model: keras.Model, name: str) -> None:
        self._model, self._name = model, name
        self._function = tf.function(lambda y: model(y, training=False))

    def get_weights(self) -> list[np.ndarray]:
        """Returns the model's current weights."""
        return self._model.get_weights()

    def create_runner(self) -> Callable[..., np.ndarray]:
        """Returns a function from `y` to the scores, which raises `InputError` on failure."""
        return self._run_model

    def _run_model(self, y: np.ndarray) -> np.ndarray:
        try:
            graph = self._function.get_concrete_function(tf.TensorSpec((None, *y.shape[1:])))
            output = graph(y)
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise InputError(
                f"model {self._name!r} fails on y: {format_root_cause(error)}"
            ) from None
        if not tf.is_tensor(output):
            raise InputError(f"model {self._name!r} must return one tensor of scores [slot, user]")
        return tf.cast(output, tf.float32).numpy()
