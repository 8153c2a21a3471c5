"""The packed model format: an `.npz` with the weights in order, and the Keras config as JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.errors import MALFORMED_FILE_ERRORS, InputError


def write_packed_model(
    path: PathLike, config: Mapping[str, object], weights: Sequence[np.ndarray]
) -> None:
    """Writes `config` and `weights`, which are in the order of `model.weights`."""
    with atomic_path(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, *weights, config=json.dumps(config))


def read_packed_model[Model: keras.Model](
    path: PathLike, model_name: str, build_model: Callable[[dict[str, Any]], Model]
) -> Model:
    """Reads a file that `write_packed_model` wrote.

    Args:
        path: the `.npz` file.
        model_name: the expected type of model, for error messages.
        build_model: builds the model from the stored config.

    Returns:
        The model, with the stored weights.

    Raises:
        InputError: if the file is missing, corrupt or holds another type of model.
    """
    path = expand_path(path)
    if not path.is_file():
        raise InputError(f"there is no packed {model_name} {path}")
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
            model = build_model(json.loads(stored["config"].item()))
            model.set_weights([stored[f"arr_{index}"] for index in range(len(model.weights))])
    except InputError:
        raise
    except MALFORMED_FILE_ERRORS:
        raise InputError(f"{path} is not a packed {model_name}, or is damaged") from None
    return model
