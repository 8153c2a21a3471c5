"""Hypothesis tests that weigh the signal's evidence against each candidate layout.

Most tests need both significance and a minimum effect size, since the pairs of vectors that they
average are not fully independent.
"""

import enum
import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy.special

from cfdetect.files.axis_sample import SignalSample, measure_user_energy
from cfdetect.files.axis_statistics import (
    Estimate,
    UserEnergy,
    estimate_gain_imbalance,
    estimate_level_spread,
    estimate_similarity,
)
from cfdetect.files.layout import Layout

# z-scores: strong and weak evidence by itself, and support for another test's result.
STRONG_Z, WEAK_Z, _SUPPORTING_Z = 5.0, 3.5, 2.0
# Suffices to bar a default where no other test can expose it.
_MARGINAL_Z = 3.0
# A z-score smaller than this favours neither hypothesis.
_NEUTRAL_Z = 1.0
# An alternative with this fraction of the best statistic is as good as the best.
_TIE_RATIO = 0.8
# Ratios of the similarity along two axes, under which the less similar axis...
_DISJOINT_RATIO = 0.05  # ...shares no users,
_INDEPENDENT_RATIO = 0.15  # ...is the slot axis,
_SUSPECT_RATIO = 0.3  # ...may be the slot axis.
_DISTINCT_RATIO = 0.5  # ...favours the layout in which it is the slot axis.
# A similarity above this shows users in common, beyond the cross-correlation of the pilots.
_COMMON_USER_SIMILARITY = 0.04
# A few APs of a fixed site may have no user in common, so that they resemble slots.
_MAX_DISJOINT_AP_COUNT = 7
# With weak sharing between its elements, a longer axis may be slots as well as APs.
_MAX_USUAL_AP_COUNT = 64
# The least difference in level spread between the APs and the slots of a fixed site.
_FIXED_SITE_SPREAD = 0.5
# A level spread up to this may be that of a channel without fading.
_STATIC_CHANNEL_SPREAD = -0.7
# The imbalance that unequal receiver chains and antenna patterns may cause within an AP.
_IMBALANCE_MARGIN = 0.15


class Evidence(enum.IntEnum):
    """Evidence against a layout. Strong evidence excludes it, and weak evidence bars a default."""

    NONE = 0
    WEAK = 1
    STRONG = 2


def grade_z_score(z_score: float) -> Evidence:
    """Converts a z-score against a layout to a grade."""
    return Evidence((z_score > WEAK_Z) + (z_score > STRONG_Z))


def weigh_against_best(estimate: Estimate, best: Estimate) -> Evidence:
    """Weighs a candidate's goodness of fit against that of the `best` candidate."""
    if best.z_score < STRONG_Z or estimate.value > _TIE_RATIO * best.value:
        return Evidence.NONE
    return grade_z_score((best - estimate).z_score)


def weigh_slot_axes(
    sample: SignalSample, pilots: np.ndarray, shape: tuple[int, ...]
) -> dict[int | None, Evidence]:
    """Weighs each stored axis as the slot axis.

    Args:
        sample: The signal.
        pilots: `[symbol, user]`.
        shape: The stored shape of y.

    Returns:
        Evidence by stored axis, and under None against a single slot. An absent key has none.
    """
    vectors = sample.get_vectors()
    axes = [axis for axis, size in enumerate(shape) if axis != sample.symbol_axis and size > 1]
    if len(axes) < 2:
        return {}
    users = measure_user_energy(np.squeeze(vectors), pilots)
    similarity = [estimate_similarity(users, index) for index in range(len(axes))]
    low, high, *remaining = sorted(range(len(axes)), key=lambda index: similarity[index].value)
    sizes = shape[axes[low]], shape[axes[high]]
    evidence: dict[int | None, Evidence] = {}
    if not remaining:
        evidence[axes[low]], evidence[axes[high]] = _weigh_axis_pair(users, low, high, sizes, 1)
        evidence[None] = _weigh_single_slot(users, low, high, sizes[0])
        return evidence
    # An AP's antennas are at least as similar as any other axis. Pooling them reduces the fading.
    (highest,) = remaining
    evidence[axes[low]], evidence[axes[high]] = _weigh_axis_pair(
        users.pool_axis(highest), low, high, sizes, users.energy.shape[highest]
    )
    # The exception is a static channel, which makes slots more similar than antennas.
    is_longer = shape[axes[highest]] > sizes[1]
    fading = estimate_level_spread(users, highest) - _STATIC_CHANNEL_SPREAD
    if not is_longer or fading.z_score > _SUPPORTING_Z:
        evidence[axes[highest]] = max(
            evidence[axes[high]], weigh_against_best(similarity[high], similarity[highest])
        )
    return evidence


def supports_default_layout(sample: SignalSample, pilots: np.ndarray, layout: Layout) -> bool:
    """Tests a default layout against the rival in which its AP axis holds the slots.

    A signal that shows no users supports any default. A clear one must favour it, except that a
    tie goes to the layout with more slots than APs.

    Args:
        sample: The signal.
        pilots: `[symbol, user]`.
        layout: The default, which has several APs and no merged axis.

    Returns:
        Whether `layout` may be used without being stated.
    """
    vectors = sample.arrange_vectors(layout)
    assert vectors is not None
    users = measure_user_energy(vectors, pilots)
    if layout["slot"] == 1:
        # An AP's antennas are at least as similar as different APs.
        across_aps, within_aps = (estimate_similarity(users, axis) for axis in (1, 2))
        return across_aps.z_score < _MARGINAL_Z or (across_aps - within_aps).z_score < _NEUTRAL_Z
    users = users.pool_axis(2)
    across_slots, across_aps = (estimate_similarity(users, axis) for axis in (0, 1))
    if max(across_slots.z_score, across_aps.z_score) < _MARGINAL_Z:
        return True
    slot_spread, ap_spread = (estimate_level_spread(users, axis) for axis in (0, 1))
    # Positive if a user's level varies more between APs than between slots, as at a fixed site.
    level_z = (ap_spread - slot_spread).z_score
    if abs(level_z) > _SUPPORTING_Z:
        is_slot_independent = across_slots.value < _INDEPENDENT_RATIO * across_aps.value
        return level_z > 0 or is_slot_independent
    has_common_users = (across_slots - _COMMON_USER_SIMILARITY).z_score > _NEUTRAL_Z
    z_scores = across_slots.z_score, (across_aps - across_slots).z_score
    if has_common_users and min(z_scores) > STRONG_Z and level_z <= 0:
        # The rival may be a fixed site with high activity, whose slots are the more similar axis.
        return False
    exceeds_fading = (slot_spread - _compute_fading_spread(layout["antenna"])).z_score > WEAK_Z
    if has_common_users and exceeds_fading and across_slots.z_score > STRONG_Z:
        # The same users with different large-scale gains in each slot resemble APs.
        return False
    if layout["slot"] <= layout["ap"]:
        excess = across_slots - _DISTINCT_RATIO * across_aps
        return across_slots.value < across_aps.value and excess.z_score < _NEUTRAL_Z
    # APs that receive unrelated users, in slots that have the same users, contradict the layout.
    return level_z > _NEUTRAL_Z or across_aps.value > _DISTINCT_RATIO * across_slots.value


def weigh_antenna_groups(
    sample: SignalSample, pilots: np.ndarray, layouts: Sequence[Layout]
) -> dict[Layout, Evidence]:
    """Weighs `layouts`, which have one slot axis, by how they group receiver chains into APs."""
    evidence = dict.fromkeys(layouts, Evidence.NONE)
    for layout in layouts:
        vectors = sample.arrange_vectors(layout) if layout["antenna"] > 1 else None
        if vectors is None:
            continue
        users = measure_user_energy(vectors, pilots)
        within_aps = estimate_gain_imbalance(users)
        against = grade_z_score((within_aps - _IMBALANCE_MARGIN).z_score)
        if layout["ap"] == 1:
            against = max(against, Evidence(within_aps.z_score > _MARGINAL_Z))
        elif not layout.has_merged_axis:
            similarities = estimate_similarity(users, 2), estimate_similarity(users, 1)
            against = max(against, weigh_against_best(*similarities))
        elif within_aps.z_score < _SUPPORTING_Z:
            # These groups share their gains and different groups do not, so none is several APs.
            contrast = (
                estimate_gain_imbalance(users.swap_axes(1, 2)) - within_aps - _IMBALANCE_MARGIN
            )
            for finer in layouts:
                if finer["antenna"] < layout["antenna"]:
                    evidence[finer] = max(evidence[finer], grade_z_score(contrast.z_score))
        evidence[layout] = max(evidence[layout], against)
    return _discount_common_evidence(evidence)


def _compute_fading_spread(antenna_count: int) -> float:
    """Returns the level spread of Rayleigh fading alone, summed over `antenna_count` antennas."""
    return math.log(2 * scipy.special.polygamma(1, antenna_count))


def _discount_common_evidence[Key](evidence: Mapping[Key, Evidence]) -> dict[Key, Evidence]:
    """Evidence against every candidate shows a model mismatch, and favours none of them."""
    minimum = min(evidence.values())
    return {key: grade if grade > minimum else Evidence.NONE for key, grade in evidence.items()}


def _weigh_axis_pair(
    users: UserEnergy, low: int, high: int, sizes: tuple[int, int], pooled_count: int
) -> tuple[Evidence, Evidence]:
    """Returns the evidence against axes `low` and `high`, of lengths `sizes`, as the slot axis.

    APs receive the same active users, so slots are normally the axis of `low` similarity. At a
    fixed site with high or persistent activity, slots are the more similar axis. A user's level
    then varies less along that axis, and only by the fading of `pooled_count` antennas.
    """
    low_similarity, high_similarity = (estimate_similarity(users, axis) for axis in (low, high))
    low_spread, high_spread = (estimate_level_spread(users, axis) for axis in (low, high))
    if high_similarity.z_score < WEAK_Z:
        return Evidence.NONE, Evidence.NONE
    ratio = low_similarity.value / high_similarity.value
    level_z = (high_spread - low_spread).z_score  # Positive if `low` is the slot axis.
    fading_spread = _compute_fading_spread(pooled_count)
    exceeds_fading = (high_spread - fading_spread).z_score > _SUPPORTING_Z
    # Captures normally have more slots than APs, so the opposite needs more evidence.
    is_longer = sizes[0] >= sizes[1]
    is_disjoint = ratio < _DISJOINT_RATIO
    if level_z < -_SUPPORTING_Z:
        # The levels suggest a fixed site, so each sign against one raises the grade by one.
        limit = Evidence(is_longer + exceeds_fading) if is_disjoint else Evidence.NONE
    elif level_z > _SUPPORTING_Z:
        is_clear = ratio < (_TIE_RATIO if is_longer or level_z > WEAK_Z else _SUSPECT_RATIO)
        limit = Evidence.STRONG if is_clear else Evidence.WEAK
    elif is_longer:
        is_clear = is_disjoint or (ratio < _INDEPENDENT_RATIO and (level_z > 0 or exceeds_fading))
        is_suspect = ratio < (_TIE_RATIO if level_z > -_NEUTRAL_Z else _SUSPECT_RATIO)
        limit = Evidence.STRONG if is_clear else Evidence(is_suspect)
    elif ratio < _INDEPENDENT_RATIO and exceeds_fading:
        limit = Evidence.STRONG
    else:
        has_many_aps = sizes[0] > _MAX_DISJOINT_AP_COUNT
        limit = Evidence((is_disjoint and has_many_aps) or (ratio < _SUSPECT_RATIO and level_z > 0))
    against_high = min(limit, grade_z_score((high_similarity - low_similarity).z_score))
    # Transmit powers that vary between slots also spread the levels, so that alone is never strong.
    against_low = Evidence(level_z < -WEAK_Z and not is_disjoint)
    return against_low, max(against_high, Evidence(level_z > _MARGINAL_Z))


def _weigh_single_slot(users: UserEnergy, low: int, high: int, ap_count: int) -> Evidence:
    """Weighs one slot, with APs on the axis of `low` similarity and antennas on the other."""
    low_similarity, high_similarity = (estimate_similarity(users, axis) for axis in (low, high))
    if (high_similarity - low_similarity).z_score < WEAK_Z:
        return Evidence.NONE
    ratio = low_similarity.value / high_similarity.value
    by_slot = users.swap_axes(0, low)
    as_slots = UserEnergy(by_slot.energy[:, None], by_slot.power[:, None], users.pilot_length)
    imbalance = estimate_gain_imbalance(as_slots) - 2 * _IMBALANCE_MARGIN
    if imbalance.z_score > _SUPPORTING_Z and ratio < _INDEPENDENT_RATIO:
        return Evidence.STRONG if imbalance.z_score > WEAK_Z else Evidence.WEAK
    spread = estimate_level_spread(users, low) - estimate_level_spread(users, high)
    if low_similarity.z_score > STRONG_Z and spread.z_score > _SUPPORTING_Z:
        # Shared users whose levels vary beyond fading are the APs of a large network.
        return Evidence(imbalance.z_score > WEAK_Z)
    return Evidence(
        imbalance.z_score > WEAK_Z
        or ratio < _DISJOINT_RATIO
        or (ratio < _INDEPENDENT_RATIO and ap_count > _MAX_USUAL_AP_COUNT)
        or (ratio < _SUSPECT_RATIO and (spread - _FIXED_SITE_SPREAD).z_score < -_SUPPORTING_Z)
    )
