"""A radio's DC offset, power and clipping, measured on a bounded sample."""

import dataclasses

import numpy as np

from cfdetect.recordings.recording import Recording

_SEGMENT_COUNT, _SEGMENT_LENGTH = 64, 2048
_GROUP_LENGTH = 16
_REWEIGHTING_ITERATION_COUNT = 3
# Relative to the mean power. It bounds the weight of a group in a noiseless recording.
_MIN_GROUP_POWER = 1e-6
# An unclipped signal has its extreme value in very few samples.
_MIN_CLIPPED_COUNT = 4


@dataclasses.dataclass(frozen=True, eq=False)
class SignalLevels:
    """The levels of one radio. Integer formats are scaled to a full scale of 1.

    Attributes:
        dc_offset: `[antenna]`, complex.
        power: The mean power without the DC offset. It is 0 if the output is constant.
        clipped_fraction: The fraction of samples with a component at the limit of its range.
    """

    dc_offset: np.ndarray
    power: float
    clipped_fraction: float


def measure_levels(recording: Recording) -> SignalLevels:
    """Measures the levels in evenly spaced segments of `recording`.

    The DC offset is the mean of short groups of samples, weighted by their inverse power. Its error
    therefore depends on the noise in the quiet intervals, and not on the strongest users.
    """
    length = min(_SEGMENT_LENGTH, recording.sample_count) // _GROUP_LENGTH * _GROUP_LENGTH
    no_signal = SignalLevels(np.zeros(recording.antenna_count, complex), 0.0, 0.0)
    if not length:
        return no_signal
    count = min(_SEGMENT_COUNT, recording.sample_count // length)
    starts = np.linspace(0, recording.sample_count - length, count).astype(int)
    segments = recording.read_segments(starts, length).swapaxes(0, 1).astype(complex)
    groups = segments.reshape(recording.antenna_count, -1, _GROUP_LENGTH)
    is_varying = (groups != groups[..., :1]).any(axis=2)
    if not is_varying.any():
        return no_signal
    means, variances = groups.mean(axis=2), groups.var(axis=2)
    # Constant groups are dropouts, unless the antenna has no others.
    is_used = is_varying | ~is_varying.any(axis=1, keepdims=True)
    dc_offset = means.mean(axis=1, keepdims=True)
    for _ in range(_REWEIGHTING_ITERATION_COUNT):
        powers = variances + np.abs(means - dc_offset) ** 2
        weights = is_used / (powers + _MIN_GROUP_POWER * powers.mean())
        dc_offset = np.average(means, axis=1, weights=weights, keepdims=True)
    clipped_fraction = _measure_clipping(groups[is_varying.any(axis=1)])
    return SignalLevels(dc_offset[:, 0], float(powers.mean()), clipped_fraction)


def _measure_clipping(samples: np.ndarray) -> float:
    """Counts the samples at an extreme that is more frequent than the next value inside it."""
    is_clipped = np.zeros(samples.shape, bool)
    for component in (samples.real, -samples.real, samples.imag, -samples.imag):
        is_extreme = component == component.max()
        if is_extreme.all() or is_extreme.sum() < _MIN_CLIPPED_COUNT:
            continue
        others = component[~is_extreme]
        if is_extreme.sum() > np.count_nonzero(others == others.max()):
            is_clipped |= is_extreme
    return float(is_clipped.mean())
