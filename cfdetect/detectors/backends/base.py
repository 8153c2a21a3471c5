"""The interface between a neural detector and the runtime that executes its model."""

from collections.abc import Callable
from typing import Protocol

import numpy as np


class InferenceBackend(Protocol):
    """Runs one model on NumPy arrays."""

    def get_weights(self) -> list[np.ndarray]:
        """Returns the model's current weights, in the order of Keras's `get_weights`."""

    def create_runner(self) -> Callable[..., np.ndarray]:
        """Returns a thread-safe function that runs the model with its current weights.

        The function takes the float32 inputs by keyword, named as in the model's input signature,
        and returns scores `[slot, user]`. A detector creates one for each call of `score`.
        """
