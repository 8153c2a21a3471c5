"""Covariance-based maximum-likelihood detection at each AP independently.

Reference: S. Haghighatshoar, P. Jung and G. Caire, "Improved scaling law for activity detection in
massive MIMO systems", Proc. IEEE ISIT, 2018.
"""

import numpy as np

from cfdetect.detectors.base import MAX_ITERATIONS, Detector
from cfdetect.detectors.kernels import descent
from cfdetect.detectors.kernels.gaussian import compute_extrinsic_statistics
from cfdetect.detectors.kernels.jit import compile_kernel, map_slots
from cfdetect.detectors.kernels.units import (
    build_matched_filters,
    compute_mean_energy,
    compute_noise_scale,
)
from cfdetect.detectors.search import ScoreKind
from cfdetect.errors import build_unknown_name_error
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

FUSIONS = ("max", "sum")
# A step is skipped if it changes v + power for the user by less than this fraction.
_MIN_RELATIVE_STEP = 1e-3


class CovarianceDetector(Detector):
    """Estimates the users' received powers at each AP by coordinate descent.

    The cost is log|Q| + mean yᴴQ⁻¹y, where Q = Φ·diag(power)·Φᴴ + noise·I. The score is the
    estimated SNR per symbol, fused over APs. If no AP's estimate is positive, the score is the
    largest estimate before clipping at zero.

    Args:
        fusion: "max", which is the union of the APs' decisions, or "sum".
        sweeps: Number of passes over the users.

    Raises:
        InputError: If `fusion` is unknown, or `sweeps` is not an integer from 1 to
            `MAX_ITERATIONS`.
    """

    name = "covariance"
    score_kind = ScoreKind.POWER
    needs = ("noise_power",)

    def __init__(self, fusion: str = "max", sweeps: int = 10) -> None:
        if fusion not in FUSIONS:
            raise build_unknown_name_error("fusion", fusion, FUSIONS)
        self.fusion = fusion
        self.sweeps = validate_integer("sweeps", sweeps, maximum=MAX_ITERATIONS)

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters, _ = build_matched_filters(slots.pilots, np.complex128)
        coordinate_order = descent.generate_coordinate_order(self.sweeps, slots.num_users)

        def score_slot(y: np.ndarray, noise_power: np.ndarray) -> np.ndarray:
            snr = _estimate_snr(y, noise_power, matched_filters, coordinate_order)
            max_snr = snr.max(axis=0)
            if self.fusion == "max":
                return max_snr
            return np.where(max_snr > 0, snr.clip(min=0).sum(axis=0), max_snr)

        scores = map_slots(score_slot, [slots.y, slots.noise_power])
        scores[~slots.in_service_mask] = 0
        return scores / slots.pilot_length


@compile_kernel
def _estimate_snr(
    y: np.ndarray,
    noise_power: np.ndarray,
    matched_filters: np.ndarray,
    coordinate_order: np.ndarray,
) -> np.ndarray:
    """Returns the unclipped SNR per pilot `[ap, user]`, which is −∞ for an AP in outage."""
    snr = np.full((len(y), coordinate_order.shape[1]), -np.inf)
    for ap in range(len(y)):
        energy, power = compute_mean_energy(y[ap]), np.zeros(coordinate_order.shape[1])
        if energy == 0:
            continue
        scale = compute_noise_scale(noise_power[ap], energy)
        for index, sweep in enumerate(coordinate_order):
            if index == 0 or energy * scale**2 > descent.REINITIALIZATION_SNR:
                state = descent.initialize_state(y[ap], scale, matched_filters, power)
            for user in sweep:
                q, s = descent.compute_user_statistics(state, matched_filters, user)
                v, r = compute_extrinsic_statistics(q, s, power[user])
                snr[ap, user], new_power = r - v, max(r - v, 0.0)
                if abs(new_power - power[user]) > _MIN_RELATIVE_STEP * (v + new_power):
                    descent.update_user_power(state, q, v, power[user], new_power)
                    power[user] = new_power
    return snr
