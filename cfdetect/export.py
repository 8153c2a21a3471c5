"""Writing a model in formats that run without cfdetect."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
import tensorflow as tf

from cfdetect.atomic import PathLike, atomic_path, expand_path
from cfdetect.detection.offset_selection import NO_SEARCH_ARGUMENT
from cfdetect.detection.thresholds import Threshold, validate_threshold_detector
from cfdetect.detectors.neural.keras_model import create_model_detector
from cfdetect.errors import InputError, build_unknown_name_error, import_extra
from cfdetect.models import Unfolded, load_model, load_unfolded, unpack_cnn
from cfdetect.models.keras_internals import list_layers
from cfdetect.models.storage import format_root_cause, get_input_signature
from cfdetect.validation import validate_float

FORMAT_VERSION = 1
_ONNX_OPSET = 17
# Within the range of float32.
_MAX_THRESHOLD = 1e38


def export_model(
    model: keras.Model | PathLike,
    path: PathLike,
    format: str = "savedmodel",
    threshold: float | PathLike | None = None,
) -> None:
    """Writes a float32 graph from received symbols to scores, for any number of slots.

    Its input is `y`, `[slot, ap, symbol, antenna, 2]`, and its output `scores`, `[slot, user]`.
    An unfolded network also takes `pilots`, `[symbol, user, 2]`, and has dynamic sizes on all axes.

    Args:
        model: a Keras model, the path of a `.keras` file, or `"unfolded"` or `"cnn"` (pretrained).
        path: the file to write, or for a SavedModel a directory that does not exist yet.
        format: `savedmodel`, `onnx` or `litert`.
        threshold: if given, a second output, `active`, is whether each score is above it. It is
            a number, or the file of a saved `Threshold`.

    Raises:
        InputError: if an argument is invalid, the format's extra is not installed, `threshold` was
            calibrated for another detector or with an offset range, or the format does not support
            the model's operations.
    """
    if format not in _WRITERS:
        raise build_unknown_name_error("format", format, _WRITERS)
    if isinstance(threshold, str | os.PathLike):
        threshold = Threshold.load(threshold)
    if threshold is not None:
        validate_float("threshold", threshold, -_MAX_THRESHOLD, _MAX_THRESHOLD)
    if isinstance(threshold, Threshold) and (offset_range := threshold.basis.offset_range):
        raise InputError(
            f"the threshold was set for a search of offsets ({offset_range.describe()}), and an "
            "export scores synchronous users",
            remedy=t"set one with {NO_SEARCH_ARGUMENT}",
        )
    if Path(path).suffix == ".keras":
        raise InputError(f"an export is not a Keras file, so {path} needs another file extension")
    if format == "savedmodel" and expand_path(path).exists():
        raise InputError(f"{path} exists: remove it, or name a new directory for the SavedModel")
    write, modules = _WRITERS[format]
    extras = [import_extra(name, format) for name in modules]
    network = _resolve_model(model)
    user_thresholds = None if threshold is None else np.float32(threshold)
    if isinstance(threshold, Threshold):
        is_named = isinstance(model, str | os.PathLike)
        if is_named or threshold.basis.detector_identifier:
            name = Path(model).name if is_named else network.name
            validate_threshold_detector(threshold, create_model_detector(network, name))
        user_thresholds = np.float32(np.add(threshold, threshold.basis.user_offsets or 0))
    if isinstance(network, Unfolded) and format != "savedmodel":
        network = network.create_portable_copy()
    with _force_float32(network), atomic_path(path) as temporary_path:
        write(_build_serving_module(network, user_thresholds), temporary_path, *extras)


def _resolve_model(model: keras.Model | PathLike) -> keras.Model:
    if isinstance(model, str | os.PathLike):
        pretrained_loaders: dict[PathLike, Callable[[], keras.Model]] = {
            "cnn": unpack_cnn,
            "unfolded": load_unfolded,
        }
        return pretrained_loaders[model]() if model in pretrained_loaders else load_model(model)
    if not isinstance(model, keras.Model):
        raise InputError(f"model must be a Keras model or a path, not a {type(model).__name__}")
    return model


@contextlib.contextmanager
def _force_float32(model: keras.Model) -> Iterator[None]:
    mixed_policies = {
        layer: layer.dtype_policy
        for layer in list_layers(model)
        if layer.dtype_policy.name.startswith("mixed")
    }
    try:
        for layer in mixed_policies:
            layer.dtype_policy = "float32"
        yield
    finally:
        for layer, policy in mixed_policies.items():
            layer.dtype_policy = policy


def _build_serving_module(
    model: keras.Model, threshold: np.ndarray | np.float32 | None
) -> tf.Module:
    """Returns a module whose `serve` maps the named inputs to the named outputs."""

    def serve(y: tf.Tensor, pilots: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        inputs = y if pilots is None else {"y": y, "pilots": pilots}
        scores = tf.cast(model(inputs, training=False), tf.float32)
        return {"scores": scores} | ({} if threshold is None else {"active": scores > threshold})

    module = tf.Module()
    specs = [tf.TensorSpec(shape, name=name) for name, shape in get_input_signature(model).items()]
    module.serve = tf.function(serve, input_signature=specs)
    try:
        graph = module.serve.get_concrete_function()
    except (TypeError, ValueError) as error:
        raise InputError(f"model {model.name!r} fails on y: {format_root_cause(error)}") from None
    module.weights = list(graph.variables)
    module.format_version = tf.Variable(FORMAT_VERSION, trainable=False)
    return module


def _write_savedmodel(module: tf.Module, path: Path) -> None:
    tf.saved_model.save(module, path, signatures=module.serve)


def _write_onnx(module: tf.Module, path: Path, tf2onnx: ModuleType, runtime: ModuleType) -> None:
    with _report_conversion_errors("ONNX"):
        proto, _ = tf2onnx.convert.from_function(
            module.serve, module.serve.input_signature, opset=_ONNX_OPSET
        )
        proto.model_version = FORMAT_VERSION
        path.write_bytes(proto.SerializeToString())
        runtime.InferenceSession(path)


def _write_litert(module: tf.Module, path: Path, runtime: ModuleType) -> None:
    with tempfile.TemporaryDirectory() as directory, _report_conversion_errors("LiteRT"):
        _write_savedmodel(module, Path(directory))
        path.write_bytes(tf.lite.TFLiteConverter.from_saved_model(directory).convert())
        runtime.Interpreter(str(path)).allocate_tensors()


@contextlib.contextmanager
def _report_conversion_errors(format: str) -> Iterator[None]:
    """Reports a failure to convert or to reload. Some operations convert and then cannot run."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:  # The converters' and runtimes' errors share no other base.
        raise InputError(f"{format} cannot run this model: {format_root_cause(error)}") from None


# Each format's writer, and the modules that it takes from the extra of the same name.
_WRITERS: dict[str, tuple[Callable[..., None], tuple[str, ...]]] = {
    "savedmodel": (_write_savedmodel, ()),
    "onnx": (_write_onnx, ("tf2onnx", "onnxruntime")),
    "litert": (_write_litert, ("ai_edge_litert.interpreter",)),
}
