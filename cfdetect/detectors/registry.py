"""Resolves a name, a path, a model or a function to a detector."""

import contextlib
import inspect
import json
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from cfdetect.atomic import PathLike, expand_path
from cfdetect.detectors.base import Detector
from cfdetect.detectors.function import FunctionDetector, ScoreFunction
from cfdetect.detectors.user_code import import_attribute
from cfdetect.errors import InputError, build_unknown_name_error
from cfdetect.validation import parse_json_option

if TYPE_CHECKING:
    import keras

type DetectorSpec = PathLike | Detector | keras.Model | ScoreFunction

# Imported on first use, because TensorFlow and Numba are slow to load.
_FACTORIES = {
    "correlation": "classical.correlation:CorrelationDetector",
    "cnn": "neural.cnn:load_pretrained_detector",
    "pooled": "classical.pooled:PooledDetector",
    "unfolded": "neural.unfolded:load_pretrained_detector",
    "adaptive": "adaptive:AdaptiveDetector",
    "somp": "classical.somp:SompDetector",
    "covariance": "classical.covariance:CovarianceDetector",
    "clustered": "classical.clustered:ClusteredDetector",
    "amp": "classical.amp:AmpDetector",
    "distributed-amp": "classical.amp:DistributedAmpDetector",
    "moment-matching": "classical.moment_matching:MomentMatchingDetector",
    "genie": "classical.genie:GenieDetector",
}
DETECTOR_NAMES = tuple(_FACTORIES)
# The subpackages whose detectors trace a Keras model into a TensorFlow graph.
_TENSORFLOW_PACKAGES = ("adaptive", "neural")
_OFFSETS_OPTION = re.compile(r",\s*offsets\s*=\s*([^,]*)")


def load_detector(spec: DetectorSpec, **options: object) -> Detector:
    """Loads the detector that `spec` describes.

    Args:
        spec: One of `DETECTOR_NAMES`, alone or with options as in `"covariance,fusion=sum"`; the
            path of a `.keras` model or an `.npz` site profile; `"module:function"` or
            `"file.py:function"`; a Keras model; a function `(y, pilots) -> scores`; or a
            `Detector`, which is returned unchanged.
        **options: The options of a named detector. They become part of its `name`. Any detector
            takes `offsets`, the argument of `Detector.with_offset_mode`.

    Returns:
        The detector.

    Raises:
        InputError: A name or an option is invalid, or a file or module cannot be loaded.

    >>> load_detector("clustered", cluster_size=2)
    <detector 'clustered,cluster_size=2', with side information: noise power, gains>
    """
    if isinstance(spec, os.PathLike):
        spec = os.fspath(spec)
    if isinstance(spec, str) and (match := _OFFSETS_OPTION.search(spec)):
        spec, options = _OFFSETS_OPTION.sub("", spec), {"offsets": match[1].strip()} | options
    if "offsets" in options:
        offset_mode = str(options.pop("offsets")).lower()
        detector = load_detector(spec, **options).with_offset_mode(offset_mode)
        vars(detector)["name"] = f"{detector.name},offsets={offset_mode}"
        return detector
    if isinstance(spec, str) and not _is_file_spec(spec) and ":" not in spec.partition(",")[0]:
        name, *assignments = (part.strip() for part in spec.split(","))
        return _create_named_detector(name, _parse_options(assignments) | options)
    if options:
        raise InputError(f"only a named detector takes options such as {next(iter(options))!r}")
    if isinstance(spec, str):
        return _load_detector_file(spec) if _is_file_spec(spec) else _import_detector(spec)
    if isinstance(spec, Detector):
        return spec
    if "keras" in sys.modules and isinstance(spec, sys.modules["keras"].Model):
        return _import_factory("neural.keras_model:create_model_detector")(spec)
    if callable(spec) and not isinstance(spec, type):
        return FunctionDetector(spec)
    raise InputError(
        "a detector is a name, a path, a Keras model, a function or a Detector object, "
        f"not {type(spec).__name__}"
    )


def _import_factory(target: str) -> Callable[..., Detector]:
    if target.startswith(_TENSORFLOW_PACKAGES):
        _check_keras_backend()
    return pkgutil.resolve_name(f"{__package__}.{target}")


def _check_keras_backend() -> None:
    import keras

    if (backend := keras.backend.backend()) != "tensorflow":
        raise InputError(
            f"neural detectors need Keras's TensorFlow backend, not {backend!r}",
            remedy="set KERAS_BACKEND=tensorflow before importing keras",
        )


def _is_file_spec(spec: str) -> bool:
    return spec.endswith((".keras", ".npz"))


def _load_detector_file(path: str) -> Detector:
    if not expand_path(path).is_file():
        raise InputError(f"there is no detector file {path}")
    if path.endswith(".npz"):
        return _import_factory(_FACTORIES["adaptive"] + ".load")(path)
    return _import_factory("neural.keras_model:load_model_detector")(path)


def _parse_options(assignments: Iterable[str]) -> dict[str, object]:
    options: dict[str, object] = {}
    for assignment in assignments:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not separator:
            raise InputError(f"a detector's option is written KEY=VALUE, not {assignment!r}")
        options[key] = text
        with contextlib.suppress(json.JSONDecodeError):
            options[key] = parse_json_option(text)
    return options


def _create_named_detector(name: str, options: dict[str, object]) -> Detector:
    if name not in _FACTORIES:
        raise build_unknown_name_error("detector", name, DETECTOR_NAMES)
    factory = _import_factory(_FACTORIES[name])
    parameters = inspect.signature(factory).parameters
    for key in options:
        if not parameters:
            raise InputError(f"detector {name!r} has no options, but was given {key!r}")
        if key not in parameters:
            raise build_unknown_name_error(f"{name} option", key, parameters)
    detector = factory(**options)
    detector.name = ",".join([name, *(f"{key}={value}" for key, value in options.items())])
    return detector


def _import_detector(spec: str) -> Detector:
    attribute, context = import_attribute(spec)
    if not callable(attribute) and not isinstance(attribute, Detector):
        location, _, name = spec.rpartition(":")
        raise InputError(f"{location} has no function {name!r}")
    detector = load_detector(attribute)
    vars(detector)["_import_context"] = context  # A subclass may be a frozen dataclass.
    return detector
