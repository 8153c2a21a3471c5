"""Finds antennas whose output is stuck at a constant.

An antenna whose samples are all equal within a slot has no noise, so it is not receiving. Valid
samples are equal only if they are noiseless or quantized, and then either by chance or because a
constant pilot dominates. In those cases the value must also repeat across slots, which a fading
channel does not do.
"""

import dataclasses

import numpy as np
from scipy.special import bdtrc

from cfdetect.detection.signal_checks.constant_pilots import find_constant_pilot_user
from cfdetect.slots import Slots

_SIGNIFICANCE_LEVEL = 1e-7
_MAX_COLLISION_SLOT_COUNT = 64


@dataclasses.dataclass(frozen=True, eq=False)
class StuckOutputRule:
    """Decides which constant outputs are stuck, for each slot independently.

    Attributes:
        matches_any_value: `[ap]`: whether every constant output of the AP is stuck.
        stuck_value: `[ap, antenna]`: a value at which the antenna is stuck, or NaN.
    """

    matches_any_value: np.ndarray
    stuck_value: np.ndarray

    def compute_mask(self, y: np.ndarray) -> np.ndarray:
        """`[slot, ap, antenna]`: whether the output is stuck at a nonzero value."""
        matches = self.matches_any_value[:, None] | (y[:, :, 0] == self.stuck_value)
        return _find_constant_outputs(y) & matches if matches.any() else matches


def fit_stuck_output_rule(sample: Slots) -> StuckOutputRule:
    """The rule for slots that are quantized like `sample` and have its pilots."""
    y, length = sample.y, sample.window_length
    is_constant = _find_constant_outputs(y)
    is_varying = ~is_constant & y.any(axis=2)
    stride = max(1, len(y) // _MAX_COLLISION_SLOT_COUNT)
    collision_rate = _estimate_collision_rate(y[::stride], is_varying[::stride])
    if length == 1:
        matches_any_value = np.zeros(sample.num_aps, bool)
    elif find_constant_pilot_user(sample.pilots) is None:
        matches_any_value = collision_rate ** (length - 1) < _SIGNIFICANCE_LEVEL
    else:
        is_unquantized = is_varying.any() and not _has_repeated_levels(
            y[::stride], is_varying[::stride]
        )
        matches_any_value = np.full(sample.num_aps, is_unquantized)

    stuck_value = np.full((sample.num_aps, sample.num_antennas), np.nan, np.complex64)
    for ap, antenna in np.argwhere((is_constant.sum(axis=0) > 1) & ~matches_any_value[:, None]):
        outputs = y[is_constant[:, ap, antenna], ap, 0, antenna]
        values, counts = np.unique(outputs, return_counts=True)
        # Quantized values collide by chance, at most as often as the other values do.
        other_counts = np.delete(counts, counts.argmax())
        chance = max(collision_rate[ap], other_counts.max(initial=0) / len(outputs))
        if bdtrc(counts.max() - 2, len(outputs) - 1, chance) < _SIGNIFICANCE_LEVEL:
            stuck_value[ap, antenna] = values[counts.argmax()]
    return StuckOutputRule(matches_any_value, stuck_value)


def _find_constant_outputs(y: np.ndarray) -> np.ndarray:
    return np.asarray((y == y[:, :, :1]).all(axis=2) & (y[:, :, 0] != 0))


def _estimate_collision_rate(y: np.ndarray, is_varying: np.ndarray) -> np.ndarray:
    """`[ap]`: the probability that consecutive samples of a varying output are equal."""
    collision_count = ((y[:, :, 1:] == y[:, :, :-1]).sum(axis=2) * is_varying).sum(axis=(0, 2))
    pair_count = is_varying.sum(axis=(0, 2)) * (y.shape[2] - 1)
    network_rate = collision_count.sum() / max(pair_count.sum(), 1)
    return np.maximum(collision_count / np.maximum(pair_count, 1), network_rate)


def _has_repeated_levels(y: np.ndarray, is_varying: np.ndarray) -> bool:
    """Whether real parts repeat within a varying output more often than float32 values do."""
    levels = np.sort(y.real.swapaxes(2, 3)[is_varying], axis=-1)
    return bool(not levels.size or (np.diff(levels, axis=-1) == 0).mean() > 1e-4)
