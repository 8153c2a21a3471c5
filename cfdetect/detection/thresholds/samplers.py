"""Chooses how to generate null scores for a pilot matrix and its traffic."""

import math
from collections.abc import Callable

import numpy as np

from cfdetect.detection.search_columns import build_search_columns
from cfdetect.detection.thresholds.coherence import format_users, group_reused_pilots
from cfdetect.detection.thresholds.decoys import DecoySampler, compare_with_decoys
from cfdetect.detection.thresholds.null_scores import NullSampler, NullScores
from cfdetect.detection.thresholds.reuse import ReuseSampler
from cfdetect.detection.thresholds.rotation import RotationSampler
from cfdetect.detection.thresholds.support import SupportEstimate, estimate_support
from cfdetect.detectors.base import Detector
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, build_dictionary
from cfdetect.slots import Slots
from cfdetect.slots.source import select_evenly_spaced_indices

# Permuted pilots represent the users if the matrix is this large and overcomplete, and every
# user's result from `compare_with_decoys` is in this range.
_MIN_USER_COUNT = 60
_MIN_USERS_PER_SYMBOL = 2
_REPRESENTATIVE_RANGE = (0.6, 1.25)
# Below this result, decoys underestimate a user's false alarms even in overloaded slots.
_MIN_OVERLOADED_RATIO = 0.3
# The fraction of overloaded slots up to which that error is tolerated.
_MAX_UNRESOLVED_FRACTION = 0.2
# If fewer slots than this fraction are resolved, those probably only appear to be.
_MIN_RESOLVED_FRACTION = 0.25
# Multiplications spent on estimating the active users, which limits the slots that are used.
_SUPPORT_BUDGET = 2e9
_MIN_SUPPORT_SLOTS = 8


def create_null_sampler(detector: Detector, slots: Slots) -> NullSampler:
    """Returns the sampler that suits the pilot matrix of `slots` and the detector's offset range.

    Raises:
        InputError: If no method gives reliable null scores for these slots.
    """
    offset_range = detector.offset_range
    group_indices = group_reused_pilots(slots.pilots)
    distinct_users, pilot_indices = np.unique(group_indices, return_inverse=True)
    if len(distinct_users) < slots.num_users and "gain" in detector.needs:
        slots, support, _ = _estimate_support(slots, slots.pilots[:, distinct_users], offset_range)
        return ReuseSampler(detector, slots, support, pilot_indices)
    dictionary = None
    if offset_range is not None:
        dictionary = build_dictionary(slots.pilots, offset_range, slots.window_length)
    ratios = compare_with_decoys(slots.pilots, dictionary)
    minimum, maximum = _REPRESENTATIVE_RANGE
    is_large = slots.num_users >= max(_MIN_USER_COUNT, _MIN_USERS_PER_SYMBOL * slots.pilot_length)
    if is_large and minimum <= ratios.min() and ratios.max() <= maximum:
        return DecoySampler(detector, slots)
    return _create_rotation_sampler(detector, slots, ratios)


class StratifiedSampler:
    """Rotations in the resolved slots and decoys in the overloaded ones, in their proportions."""

    method = "rotations"

    def __init__(self, detector: Detector, slots: Slots, rotations: RotationSampler) -> None:
        self._rotations = rotations
        self._overloaded_slots = np.flatnonzero(~rotations.support.is_resolved)
        self._decoys = DecoySampler(detector, slots[self._overloaded_slots])
        inactive_counts = (~rotations.support.active).sum(axis=1)
        self._decoy_fraction = inactive_counts[self._overloaded_slots].sum() / inactive_counts.sum()
        self.scores_per_slot = 1 / (
            self._decoy_fraction / self._decoys.scores_per_slot
            + (1 - self._decoy_fraction) / rotations.scores_per_slot
        )

    def collect_scores(self, count: int, update_progress: Callable[[int], object]) -> NullScores:
        """Scores slots until there are `count` null scores in all, and returns all of them."""
        decoy_count = math.ceil(count * self._decoy_fraction)
        decoys = self._decoys.collect_scores(decoy_count, update_progress)
        decoys = decoys._replace(slot_indices=self._overloaded_slots[decoys.slot_indices])
        rotations = self._rotations.collect_scores(max(count - decoy_count, 1), update_progress)
        return NullScores.concatenate([decoys, rotations])


def _create_rotation_sampler(detector: Detector, slots: Slots, ratios: np.ndarray) -> NullSampler:
    subset, support, symbol_mask = _estimate_support(slots, slots.pilots, detector.offset_range)
    columns = build_search_columns(slots.pilots, detector.offset_range, slots.window_length)
    is_overcomplete = columns.shape[1] > symbol_mask.sum()
    resolved_fraction = support.is_resolved.mean()
    if support.active[support.is_resolved].all() and not is_overcomplete:
        raise InputError(
            f"all {slots.num_users} users are active in all {len(subset)} slots, so there are no "
            "null scores to set a threshold from: add idle slots, or pass a threshold"
        )
    if not is_overcomplete:
        return RotationSampler(detector, subset, support, symbol_mask)
    unrepresented = np.flatnonzero((ratios < _MIN_OVERLOADED_RATIO) | np.isinf(ratios))
    if unrepresented.size and 1 - resolved_fraction > _MAX_UNRESOLVED_FRACTION:
        search = f" and with offsets ({each.describe()})" if (each := detector.offset_range) else ""
        raise InputError(
            f"the false-alarm rate cannot be set without labels{search}: the pilots of users "
            f"{format_users(unrepresented)} (counting from 0) are too correlated with others for "
            f"decoys to represent them, and {1 - resolved_fraction:.0%} of the slots have too many "
            f"active users, or too much interference, for {slots.pilot_length} symbols to isolate "
            "the noise. Calibrate on labelled slots, or use longer or less correlated pilots"
        )
    # Fewer users than symbols can be nearly orthogonal, so that decoys receive more interference.
    are_decoys_similar = slots.num_users > symbol_mask.sum() and not unrepresented.size
    if resolved_fraction < _MIN_RESOLVED_FRACTION or (
        support.has_residual_signal and are_decoys_similar
    ):
        return DecoySampler(detector, slots)
    rotations = RotationSampler(detector, subset, support, symbol_mask)
    if resolved_fraction == 1 or np.isinf(ratios).any():
        return rotations
    return StratifiedSampler(detector, subset, rotations)


def _estimate_support(
    slots: Slots, pilots: np.ndarray, offset_range: OffsetRange | None
) -> tuple[Slots, SupportEstimate, np.ndarray]:
    """Returns as many slots as the budget allows, their estimate, and the symbols in use."""
    columns = build_search_columns(pilots, offset_range, slots.window_length)
    symbol_mask = columns.any(axis=1)
    length, column_count = columns.shape
    cost = min(length, column_count) * column_count * (slots.num_aps * slots.num_antennas + length)
    max_count = max(int(_SUPPORT_BUDGET / cost), _MIN_SUPPORT_SLOTS)
    subset = slots[select_evenly_spaced_indices(len(slots), max_count)]
    support = estimate_support(
        subset.y[:, :, symbol_mask], normalize_pilots(columns[symbol_mask])[0], pilots.shape[1]
    )
    return subset, support, symbol_mask
