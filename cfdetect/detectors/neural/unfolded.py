"""The default detector: the unfolded network. Importing it loads neither TensorFlow nor Numba."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np

from cfdetect.detectors.backends.base import InferenceBackend
from cfdetect.detectors.base import Detector
from cfdetect.detectors.threads import get_thread_count
from cfdetect.errors import InputError
from cfdetect.offsets import PilotDictionary
from cfdetect.slots import Slots, convert_to_real

# A batch has about this many elements per feature, so that its activations stay in cache.
_ELEMENTS_PER_CALL = 80_000
# The total over all threads, which takes about 2 GB.
_MAX_CONCURRENT_ELEMENTS = 2**23
# How many elements of an AP's covariance or similarity matrix, and of the pilots' outer products,
# cost as much memory as one element of a feature.
_MATRIX_ELEMENTS_PER_FEATURE = 8
_OUTER_PRODUCT_ELEMENTS_PER_FEATURE = 100

# The exact layers hold the outer product of every pilot with itself.
MAX_OUTER_PRODUCT_ELEMENTS = 2**28
# The network computes the similarity of every pair of APs.
MAX_AP_COUNT = 4096


class UnfoldedDetector(Detector):
    """Blind activity log-odds for any network size and any pilot matrix.

    Args:
        backend: Runs an unfolded network on `y` `[slot, ap, symbol, antenna, 2]` and `pilots`
            `[symbol, user, 2]`. Batches of slots are passed to it from several threads.
        load_offset_backend: Returns the back end of the `OffsetUnfolded` network. It is called
            when offsets are searched.
        name: The label in tables and plots.
    """

    def __init__(
        self,
        backend: InferenceBackend,
        load_offset_backend: Callable[[], InferenceBackend],
        name: str = "unfolded",
    ) -> None:
        self.name = name
        self._backend, self._load_offset_backend = backend, load_offset_backend

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def get_weights(self) -> list[np.ndarray]:
        if self.offset_range is None or self.offset_range.is_synchronous:
            return self._backend.get_weights()
        return self._load_offset_backend().get_weights()

    def _score(self, slots: Slots) -> np.ndarray:
        inputs = {"pilots": convert_to_real(slots.pilots)}
        return _run_in_batches(self._backend, slots, inputs, _estimate_elements_per_slot(slots))

    def _score_with_offsets(self, slots: Slots, dictionary: PilotDictionary) -> np.ndarray:
        _, column_count, component_count = dictionary.hypotheses.coefficients.shape
        search_elements = (
            slots.num_users * column_count * max(slots.window_length, column_count, slots.num_aps)
        )
        elements_per_slot = max(
            _estimate_elements_per_slot(slots, component_count),
            search_elements // _MATRIX_ELEMENTS_PER_FEATURE,
        )
        return _run_in_batches(
            self._load_offset_backend(), slots, dictionary.get_model_inputs(), elements_per_slot
        )


def load_pretrained_detector() -> UnfoldedDetector:
    """Returns the detector with the pretrained weights. All such detectors share one back end."""
    return UnfoldedDetector(load_pretrained_backend(), _load_pretrained_offset_backend)


@functools.cache
def load_pretrained_backend() -> InferenceBackend:
    """Returns the back end of the pretrained synchronous network."""
    from cfdetect.detectors.backends.session import SessionBackend
    from cfdetect.models import load_unfolded

    model = load_unfolded()
    return SessionBackend(model, model.input_signature)


@functools.cache
def _load_pretrained_offset_backend() -> InferenceBackend:
    from cfdetect.detectors.backends.session import SessionBackend
    from cfdetect.models.unfolded import load_offset_unfolded

    model = load_offset_unfolded()
    return SessionBackend(model, model.input_signature)


def _run_in_batches(
    backend: InferenceBackend, slots: Slots, inputs: dict[str, np.ndarray], elements_per_slot: int
) -> np.ndarray:
    """Returns the scores `[slot, user]`, from batches of slots on several threads."""
    batches = list(slots.batches(max(_ELEMENTS_PER_CALL // elements_per_slot, 1)))
    run_model = functools.partial(backend.create_runner(), **inputs)
    max_thread_count = _MAX_CONCURRENT_ELEMENTS // max(elements_per_slot, _ELEMENTS_PER_CALL)
    with ThreadPoolExecutor(min(get_thread_count(), max(max_thread_count, 1))) as pool:
        return np.concatenate(
            list(pool.map(lambda batch: run_model(y=convert_to_real(batch.y)), batches))
        )


def _estimate_elements_per_slot(slots: Slots, component_count: int = 1) -> int:
    """Returns one slot's memory use in feature elements. Raises `InputError` above a limit."""
    outer_product_size = component_count * slots.num_users * slots.window_length**2
    for quantity, size, limit in (
        ("users × symbols²", outer_product_size, MAX_OUTER_PRODUCT_ELEMENTS),
        ("the number of APs", slots.num_aps, MAX_AP_COUNT),
    ):
        if size > limit:
            raise InputError(
                f"{quantity} is {size:,}, and the limit of 'unfolded' is {limit:,}",
                remedy="use 'pooled'",
            )
    matrix_size = max(slots.window_length**2, slots.num_aps)
    elements_per_ap = max(slots.num_users, matrix_size // _MATRIX_ELEMENTS_PER_FEATURE)
    return max(
        slots.num_aps * elements_per_ap, outer_product_size // _OUTER_PRODUCT_ELEMENTS_PER_FEATURE
    )
