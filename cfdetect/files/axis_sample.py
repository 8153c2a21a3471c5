"""A sample of bounded size from a stored signal, for testing its layouts."""

import math

import numpy as np

from cfdetect.files.axis_statistics import UserEnergy
from cfdetect.files.formats import Variable
from cfdetect.files.layout import Layout, generate_layouts, get_shape, read_values

_READ_ELEMENT_COUNT = 2**20
_MIN_READ_LENGTH, _MAX_AXIS_LENGTH = 16, 64
# Ranges spread over the file, so that idle slots at its start do not hide the signal.
_RANGE_COUNT = 4
_MIN_VECTOR_COUNT, _MAX_VECTOR_COUNT = 256, 4096
_MAX_ENERGY_COUNT = 2**19
# With fewer symbols, removing the mean removes too much of the signal.
_MIN_LENGTH_FOR_DC_REMOVAL = 8
_ROUNDING_TOLERANCE = 1e-5
_MAX_DELAYED_ELEMENT_COUNT = 2**22


class SignalSample:
    """Part of y with its stored axes, in which the symbol axis is complete.

    Attributes:
        values: Finite complex64 values, scaled to a peak magnitude of 1.
        symbol_axis: The stored axis that is assumed to hold the symbols.
    """

    def __init__(self, variable: Variable, symbol_axis: int, likely_slot_axis: int | None) -> None:
        self.symbol_axis = symbol_axis
        self._stored_shape = get_shape(variable, "y")
        values = self._read_ranges(variable, likely_slot_axis)
        values = np.where(np.isfinite(values), values, 0)
        self.values = (values / (np.abs(values).max() or 1)).astype(np.complex64)

    def get_vectors(self) -> np.ndarray:
        """Returns the sample as `[stored axes but the symbol axis..., symbol]`."""
        return np.moveaxis(self.values, self.symbol_axis, -1)

    def arrange_vectors(self, layout: Layout) -> np.ndarray | None:
        """Returns `[slot, ap, antenna, symbol]`, or None if sampling cut a merged axis."""
        axis_texts = layout.text.split(",")
        sizes = zip(axis_texts, self._stored_shape, self.values.shape, strict=False)
        if any("*" in text and stored != sampled for text, stored, sampled in sizes):
            return None
        sampled_layout = next(
            each
            for each in generate_layouts(self.values.shape, layout.text)
            if not layout.has_merged_axis or each["antenna"] == layout["antenna"]
        )
        return sampled_layout.arrange_axes(self.values, ("slot", "ap", "antenna", "symbol"))

    def _read_ranges(self, variable: Variable, likely_slot_axis: int | None) -> np.ndarray:
        shape, size = self._stored_shape, math.prod(self._stored_shape)
        axes = [axis for axis in range(len(shape)) if axis != self.symbol_axis]
        if size <= _READ_ELEMENT_COUNT or not axes:
            return read_values(variable, "y")
        # Some formats stream along the slot axis only.
        axis = max(axes, key=shape.__getitem__)
        if likely_slot_axis is not None and shape[likely_slot_axis] > _MAX_AXIS_LENGTH:
            axis = likely_slot_axis
        length = np.clip(
            _READ_ELEMENT_COUNT * shape[axis] // size, _MIN_READ_LENGTH, _MAX_AXIS_LENGTH
        )
        if length >= shape[axis]:
            return read_values(variable, "y")
        starts = [index * shape[axis] // _RANGE_COUNT for index in range(_RANGE_COUNT)]
        ranges = [slice(start, start + int(length) // _RANGE_COUNT) for start in starts]
        return np.concatenate([read_values(variable, "y", axis, each) for each in ranges], axis)


def build_delayed_pilots(pilots: np.ndarray, window_length: int) -> np.ndarray:
    """Returns `pilots [symbol, user]` at each integer delay, as `[symbol, delay × user]`."""
    extra_count = window_length - len(pilots)
    max_delay = min(extra_count, _MAX_DELAYED_ELEMENT_COUNT // (window_length * pilots.shape[1]))
    paddings = [((delay, extra_count - delay), (0, 0)) for delay in range(max_delay + 1)]
    return np.hstack([np.pad(pilots, padding) for padding in paddings])


def subsample_vectors(vectors: np.ndarray, max_count: int) -> np.ndarray:
    """Takes evenly spaced indices on the leading axes of `[..., symbol]`, up to `max_count`."""
    lengths = [min(length, _MAX_AXIS_LENGTH) for length in vectors.shape[:-1]]
    while math.prod(lengths) > max_count:
        lengths[np.argmax(lengths)] -= 1
    indices = [np.arange(n) * total // n for n, total in zip(lengths, vectors.shape, strict=False)]
    return vectors[np.ix_(*indices)]


def measure_user_energy(vectors: np.ndarray, pilots: np.ndarray) -> UserEnergy:
    """Correlates a subsample of `vectors [..., symbol]` with `pilots [symbol, user]`."""
    count = np.clip(_MAX_ENERGY_COUNT // pilots.shape[1], _MIN_VECTOR_COUNT, _MAX_VECTOR_COUNT)
    return UserEnergy.from_signal(*_remove_dc(subsample_vectors(vectors, int(count)), pilots))


def _remove_dc(vectors: np.ndarray, pilots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Removes the mean over symbols from `vectors [..., symbol]` and `pilots [symbol, user]`.

    A DC offset would resemble a user who is active in every slot. Constant pilots are dropped.
    """
    sequences = _subtract_mean(pilots.T)
    if len(pilots) < _MIN_LENGTH_FOR_DC_REMOVAL or not sequences.any():
        return vectors, pilots
    return _subtract_mean(vectors), sequences[sequences.any(axis=1)].T


def _subtract_mean(vectors: np.ndarray) -> np.ndarray:
    centered = vectors - vectors.mean(-1, keepdims=True)
    norm, centered_norm = (np.linalg.norm(x, axis=-1, keepdims=True) for x in (vectors, centered))
    return centered * (centered_norm > _ROUNDING_TOLERANCE * norm)
