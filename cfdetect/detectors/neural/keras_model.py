"""Keras models as detectors."""

import functools
from pathlib import Path

import keras
import numpy as np

from cfdetect.atomic import PathLike
from cfdetect.detectors.backends.base import InferenceBackend
from cfdetect.detectors.backends.session import SessionBackend
from cfdetect.detectors.backends.tf_function import TfFunctionBackend
from cfdetect.detectors.base import Detector
from cfdetect.detectors.neural.input_scale import InputScaleCheck
from cfdetect.detectors.neural.unfolded import UnfoldedDetector, load_pretrained_backend
from cfdetect.detectors.scaling import describe_pilot_mismatch
from cfdetect.errors import InputError
from cfdetect.layers import PilotProjection
from cfdetect.models import Cnn, OffsetUnfolded, Unfolded, load_model
from cfdetect.models.keras_internals import list_layers
from cfdetect.models.storage import get_input_signature
from cfdetect.slots import Slots, convert_to_real

_MAX_SLOTS_PER_CALL = 256
_MAX_LINKS_PER_CALL = 2**22


class ModelDetector(Detector):
    """A Keras model from symbols `[slot, ap, symbol, antenna, 2]` to scores `[slot, user]`.

    A model with a `PilotProjection` rejects any other pilot matrix. Multiplying a pilot by a
    constant changes only the channel that explains `y`, so rescaled pilots give the same scores.

    Args:
        model: Defines the sizes, pilots and signal scale that are accepted.
        backend: Runs the model.
        name: The label in tables and plots.

    Raises:
        InputError: The model does not take exactly one input of that shape.
    """

    can_search_offsets = False

    def __init__(self, model: keras.Model, backend: InferenceBackend, name: str) -> None:
        self.model = model
        self.name = name
        self._backend = backend
        self._input_shape = get_input_signature(model)["y"]
        self._scale_check = None
        if isinstance(model, Cnn) and model.options.input_scaling != "per-ap":
            self._scale_check = InputScaleCheck(model.scenario, self.name)

    def get_weights(self) -> list[np.ndarray]:
        return self._backend.get_weights()

    def _score(self, slots: Slots) -> np.ndarray:
        self._validate_sizes(slots)
        for layer in list_layers(self.model):
            if isinstance(layer, PilotProjection) and (
                mismatch := describe_pilot_mismatch(slots.pilots, layer.pilots)
            ):
                raise self._build_mismatch_error(mismatch)
        if self._scale_check is not None:
            self._scale_check.validate(slots)
        link_count = slots.num_aps * slots.num_antennas * slots.num_users
        batch_size = min(_MAX_SLOTS_PER_CALL, max(1, _MAX_LINKS_PER_CALL // link_count))
        run_model = self._backend.create_runner()
        outputs = [run_model(y=convert_to_real(batch.y)) for batch in slots.batches(batch_size)]
        return np.concatenate([np.atleast_1d(output) for output in outputs])

    def _validate_sizes(self, slots: Slots) -> None:
        names = ("num_aps", "pilot_length", "num_antennas")
        for name, expected_size in zip(names, self._input_shape[1:4], strict=True):
            actual_size = getattr(slots, name)
            if expected_size not in (None, actual_size):
                raise self._build_mismatch_error(
                    f"{name}={expected_size}, and these slots have {actual_size}"
                )

    def _build_mismatch_error(self, mismatch: str) -> InputError:
        return InputError(
            f"model {self.name!r} was built for {mismatch}",
            remedy="train one for this network with "
            "`cfdetect train`, or use 'unfolded', which accepts any sizes and pilots",
        )


def create_model_detector(model: keras.Model, name: str | None = None) -> Detector:
    """Creates the detector for a Keras model, with the back end that suits it.

    Args:
        model: The model. Later changes to its weights take effect in the detector.
        name: The detector's label. The default is the model's name.

    Raises:
        InputError: The model does not take received symbols as its input.
    """
    name = name or model.name
    if isinstance(model, Unfolded):
        return _create_unfolded_detector(model, name)
    return ModelDetector(model, TfFunctionBackend(model, name), name)


def _create_unfolded_detector(model: Unfolded, name: str) -> UnfoldedDetector:
    """Pairs `model` with the other variant of the network."""
    if isinstance(model, OffsetUnfolded):
        offset_backend = SessionBackend(model, model.input_signature)
        return UnfoldedDetector(load_pretrained_backend(), lambda: offset_backend, name)

    @functools.cache
    def create_offset_backend() -> tuple[OffsetUnfolded, SessionBackend]:
        network = OffsetUnfolded.from_synchronous(model)
        return network, SessionBackend(network, network.input_signature)

    def load_offset_backend() -> SessionBackend:
        network, backend = create_offset_backend()
        network.copy_synchronous_weights(model)
        return backend

    return UnfoldedDetector(SessionBackend(model, model.input_signature), load_offset_backend, name)


def load_model_detector(path: PathLike) -> Detector:
    """Returns the detector for a `.keras` file, labelled with the file name."""
    return create_model_detector(load_model(path), Path(path).name)
