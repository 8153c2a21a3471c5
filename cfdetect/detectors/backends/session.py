"""Running a Keras model in a TensorFlow session, entirely in the calling thread."""

from collections.abc import Callable, Mapping

import keras
import numpy as np
import tensorflow as tf


class SessionBackend:
    """An `InferenceBackend` that is traced once, and runs concurrently from many CPU threads.

    `tf.function` splits even small operations over one process-wide thread pool, and a network of
    thousands of them loses a third of its time to context switches. Only a session can have its
    own pool, and only with `TF_OVERRIDE_GLOBAL_THREADPOOL`, which `cfdetect/__init__.py` sets.

    Args:
        model: A model that takes a dict of inputs.
        input_signature: The shape of each float32 input by name, with None for a dynamic axis.
    """

    def __init__(
        self, model: keras.Model, input_signature: Mapping[str, tuple[int | None, ...]]
    ) -> None:
        self._variables = model.weights
        placeholder = tf.compat.v1.placeholder
        with tf.Graph().as_default() as graph:
            self._inputs = {
                name: placeholder(tf.float32, shape) for name, shape in input_signature.items()
            }
            self._weights = [placeholder(each.dtype, each.shape) for each in self._variables]
            with keras.StatelessScope(list(zip(self._variables, self._weights, strict=True))):
                self._output = model(self._inputs)
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1, device_count={"GPU": 0}
        )
        self._session = tf.compat.v1.Session(graph=graph, config=config)

    def get_weights(self) -> list[np.ndarray]:
        """Returns the model's current weights."""
        return [variable.numpy() for variable in self._variables]

    def create_runner(self) -> Callable[..., np.ndarray]:
        """Returns a function from the named inputs to the output, with the current weights."""
        weights = dict(zip(self._weights, self.get_weights(), strict=True))

        def run_model(**inputs: np.ndarray) -> np.ndarray:
            feed = {self._inputs[name]: value for name, value in inputs.items()}
            return self._session.run(self._output, weights | feed)

        return run_model
