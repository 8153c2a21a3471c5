"""Clustered maximum-likelihood detection.

Reference: U. K. Ganesan, E. Björnson and E. G. Larsson, "Clustering-based activity detection
algorithms for grant-free random access in cell-free massive MIMO", IEEE Transactions on
Communications, vol. 69, no. 11, 2021.
"""

import numpy as np

from cfdetect.detectors.base import MAX_ITERATIONS, Detector
from cfdetect.detectors.kernels import descent
from cfdetect.detectors.kernels.gaussian import compute_extrinsic_statistics, compute_llr
from cfdetect.detectors.kernels.jit import compile_inline, compile_kernel, map_slots
from cfdetect.detectors.kernels.units import build_matched_filters, compute_link_snr
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

# An AP's state is updated only if a user's power changes by more than this fraction of the noise.
_MIN_POWER_CHANGE = 1e-2
# Users with activity level 0 get scores from −_TIE_BREAK_RANGE to 0.
_TIE_BREAK_RANGE = 1e-6
_BISECTION_STEPS = 20


class ClusteredDetector(Detector):
    """Estimates one activity level x per user, which scales its gains at all APs.

    Coordinate descent minimises Σ log|Q| + mean yᴴQ⁻¹y, where Q = Φ·diag(gain·x)·Φᴴ + noise·I and
    each step sums over the user's strongest APs. The score is x, which is near 1 for an active
    user. Users with x = 0 get slightly negative scores, ordered by their gradient ratio at 0.

    Args:
        cluster_size: Number of APs used in each user's step.
        sweeps: Number of passes over the users, at most `MAX_ITERATIONS`.

    Raises:
        InputError: If an argument is not a positive integer within its limit.
    """

    name = "clustered"
    score_kind = ScoreKind.POWER
    needs = ("gain", "noise_power")

    def __init__(self, cluster_size: int = 3, sweeps: int = 10) -> None:
        self.cluster_size = validate_integer("cluster_size", cluster_size)
        self.sweeps = validate_integer("sweeps", sweeps, maximum=MAX_ITERATIONS)

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters, pilot_energy = build_matched_filters(slots.pilots, np.complex128)
        coordinate_order = descent.generate_coordinate_order(self.sweeps, slots.num_users)

        def score_slot(y: np.ndarray, gain: np.ndarray, noise_power: np.ndarray) -> np.ndarray:
            snr, scale = compute_link_snr(y, gain, noise_power, pilot_energy)
            clusters = np.argsort(-snr.T, kind="stable")[:, : self.cluster_size].copy()
            return _run_coordinate_descent(
                y, scale, snr, clusters, matched_filters, coordinate_order
            )

        return map_slots(score_slot, [slots.y, slots.gain, slots.noise_power])


@compile_kernel
def _run_coordinate_descent(
    y: np.ndarray,
    scale: np.ndarray,
    snr: np.ndarray,
    clusters: np.ndarray,
    matched_filters: np.ndarray,
    coordinate_order: np.ndarray,
) -> np.ndarray:
    power, scores = np.zeros(snr.shape), np.zeros(len(clusters))
    for sweep in coordinate_order:
        states = [
            descent.initialize_state(y[ap], scale[ap], matched_filters, power[ap])
            for ap in range(len(y))
        ]
        for user in sweep:
            v, r, serving_ap_count = np.empty(clusters.shape[1]), np.empty(clusters.shape[1]), 0
            for ap in clusters[user]:
                if snr[ap, user] > 0:
                    q, s = descent.compute_user_statistics(states[ap], matched_filters, user)
                    interference, observed_power = compute_extrinsic_statistics(
                        q, s, power[ap, user]
                    )
                    v[serving_ap_count] = interference / snr[ap, user]
                    r[serving_ap_count] = observed_power / snr[ap, user]
                    serving_ap_count += 1
            scores[user] = (
                _maximize_likelihood(v[:serving_ap_count], r[:serving_ap_count])
                if serving_ap_count
                else -_TIE_BREAK_RANGE
            )
            for ap in range(len(y)):
                old_power, new_power = power[ap, user], max(scores[user], 0.0) * snr[ap, user]
                if abs(new_power - old_power) > _MIN_POWER_CHANGE:
                    q, s = descent.compute_user_statistics(states[ap], matched_filters, user)
                    descent.update_user_power(
                        states[ap],
                        q,
                        compute_extrinsic_statistics(q, s, old_power)[0],
                        old_power,
                        new_power,
                    )
                    power[ap, user] = new_power
    return scores


@compile_kernel
def _maximize_likelihood(v: np.ndarray, r: np.ndarray) -> float:
    """Returns the x ≥ 0 minimising Σ log(v + x) + r/(v + x), or a tie-break score if x = 0.

    Each term can contribute a local minimum. The cost is smooth in log(min v + x), so a geometric
    scan brackets the minima and bisection refines each.
    """
    min_interference, upper_bound = np.inf, 0.0
    for i in range(len(v)):
        min_interference, upper_bound = min(min_interference, v[i]), max(upper_bound, r[i] - v[i])
    best_level, best_llr = _TIE_BREAK_RANGE * min(_compute_gradient_ratio(v, r, 0.0) - 1, 0.0), 0.0
    x, is_decreasing = 0.0, _compute_gradient_ratio(v, r, 0.0) > 1
    while x < upper_bound:
        low, was_decreasing = x, is_decreasing
        x = high = 1.5 * x + 0.5 * min_interference
        is_decreasing = _compute_gradient_ratio(v, r, x) > 1
        if was_decreasing and not is_decreasing:
            for _ in range(_BISECTION_STEPS):
                middle = (low + high) / 2
                low, high = (
                    (middle, high) if _compute_gradient_ratio(v, r, middle) > 1 else (low, middle)
                )
            llr = 0.0
            for i in range(len(v)):
                llr += compute_llr(v[i], r[i], high)
            if llr > best_llr:
                best_level, best_llr = high, llr
    return best_level


@compile_inline
def _compute_gradient_ratio(v: np.ndarray, r: np.ndarray, x: float) -> float:
    """Returns Σ r/(v + x)² ÷ Σ 1/(v + x), which exceeds 1 where the cost is decreasing."""
    numerator = denominator = 0.0
    for i in range(len(v)):
        weight = 1 / (v[i] + x)
        numerator, denominator = numerator + r[i] * weight**2, denominator + weight
    return numerator / denominator
