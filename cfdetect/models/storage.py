"""Loading of `.keras` files, and the packed form of a CNN."""

import zipfile
from pathlib import Path

import keras
import numpy as np

from cfdetect.atomic import PathLike, expand_path
from cfdetect.errors import InputError
from cfdetect.models.cnn import Cnn
from cfdetect.models.packing import read_packed_model, write_packed_model
from cfdetect.models.unfolded import Unfolded

PRETRAINED_CNN_PATH = Path(__file__).parents[1] / "weights" / "cnn_paper.npz"
_MAX_MESSAGE_LENGTH = 300


def load_model(path: PathLike) -> keras.Model:
    """Loads a model without its optimiser. No code from the file is executed.

    Args:
        path: a `.keras` file.

    Returns:
        The model, not compiled.

    Raises:
        InputError: if the file is missing, corrupt, or contains code or unregistered layers.
    """
    path = expand_path(path)
    if not path.is_file():
        raise InputError(f"there is no model file {path}")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a .keras model, or is truncated")
    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=True)
    except Exception as error:  # Keras propagates the errors of zipfile, json, h5py and layers.
        raise InputError(f"cannot load {path}: {format_root_cause(error)}") from None


def get_input_signature(model: keras.Model) -> dict[str, tuple[int | None, ...]]:
    """Returns the shape of each float32 input by name, with None for a dynamic axis.

    The package's models declare theirs. That of any other model is inferred from `model.inputs`.

    Raises:
        InputError: Such a model does not take exactly one input, `[slot, ap, symbol, antenna, 2]`.
    """
    if isinstance(model, Cnn | Unfolded):
        return model.input_signature
    inputs = getattr(model, "inputs", None) or [keras.Input((None, None, None, 2), dtype="float32")]
    shape = inputs[0].shape
    if len(inputs) != 1 or len(shape) != 5 or shape[-1] != 2:
        raise InputError(
            f"model {model.name!r} must take one input, symbols [slot, ap, symbol, antenna, 2], "
            f"but takes {' and '.join(str(tensor.shape) for tensor in inputs)}"
        )
    return {"y": (None, *shape[1:])}


def format_root_cause(error: BaseException) -> str:
    """Returns one line from the first exception of a chain, without Keras's added context."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # Keras prints the cause of a failed call in bold, below a line that names the layer.
    bold_lines = [line for line in lines if line.startswith("\x1b[1m")]
    line = (bold_lines or lines or [type(error).__name__])[0]
    return line.replace("\x1b[1m", "").replace("\x1b[0m", "")[:_MAX_MESSAGE_LENGTH]


def pack_cnn(model: Cnn, path: PathLike) -> None:
    """Writes `model` to the `.npz` file `path`: kernels in float16, other weights in float32."""
    arrays = [
        weight.numpy().astype(np.float16 if weight.name == "kernel" else np.float32)
        for weight in model.weights
    ]
    write_packed_model(path, model.get_config(), arrays)


def unpack_cnn(path: PathLike = PRETRAINED_CNN_PATH) -> Cnn:
    """Loads a packed CNN.

    Args:
        path: a file written by `pack_cnn`. The default is the pretrained CNN for `paper`.

    Returns:
        The model, not compiled.

    Raises:
        InputError: if `path` is missing or is not a packed CNN.
    """
    return read_packed_model(path, "CNN", Cnn.from_config)
