"""Iterative detection with a Gaussian approximation of the multi-user interference."""

import numpy as np
from scipy.special import logit

from cfdetect.detectors.base import MAX_ITERATIONS, Detector
from cfdetect.detectors.kernels.gaussian import accumulate_llr, add_covariance
from cfdetect.detectors.kernels.jit import compile_kernel, map_slots
from cfdetect.detectors.kernels.matrices import allocate_aligned, gather_rows, scale_row
from cfdetect.detectors.kernels.units import build_matched_filters, compute_link_snr
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

# Interference below this fraction of the noise power is omitted.
_MIN_INTERFERENCE_POWER = 1e-4
# A user is frozen between full updates once its error probability times 1 + its maximum SNR is
# below this.
_CONVERGENCE_TOLERANCE = 2e-3


class MomentMatchingDetector(Detector):
    """Scores each user against Q = Φ·diag(gain·p)·Φᴴ + noise·I at every AP.

    The posterior probabilities p start at `activity_prob`, and each iteration sets
    p ← (p + sigmoid(LLR + logit(activity_prob)))/2. The score is the log-likelihood ratio (LLR),
    summed over APs, without the prior.

    Args:
        iterations: Number of iterations.

    Raises:
        InputError: If `iterations` is not an integer from 1 to `MAX_ITERATIONS`.
    """

    name = "moment-matching"
    score_kind = ScoreKind.LOG_LIKELIHOOD_RATIO
    needs = ("gain", "noise_power", "activity_prob")

    def __init__(self, iterations: int = 20) -> None:
        self.iterations = validate_integer("iterations", iterations, maximum=MAX_ITERATIONS)

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters, pilot_energy = build_matched_filters(slots.pilots, np.complex128)
        prior_log_odds = logit(np.asarray(slots.activity_prob, np.float64))
        slot_arrays = [slots.y, slots.gain, slots.noise_power]
        return map_slots(
            _run_moment_matching,
            slot_arrays,
            matched_filters,
            pilot_energy,
            prior_log_odds,
            self.iterations,
        )


@compile_kernel
def _run_moment_matching(
    y: np.ndarray,
    gain: np.ndarray,
    noise_power: np.ndarray,
    matched_filters: np.ndarray,
    pilot_energy: np.ndarray,
    prior_log_odds: np.ndarray,
    iterations: int,
) -> np.ndarray:
    snr, scale = compute_link_snr(y, gain, noise_power, pilot_energy)
    covariances = [
        allocate_aligned(y.shape[1], y.shape[1], matched_filters.dtype) for _ in range(len(y))
    ]
    llr, posterior_prob = np.zeros(len(prior_log_odds)), np.zeros(len(prior_log_odds))
    freeze_log_odds = np.array(
        [
            np.log((1 + snr[:, user].max()) / _CONVERGENCE_TOLERANCE)
            for user in range(len(prior_log_odds))
        ]
    )
    next_full_update, full_update_interval = 0, 1
    for iteration in range(iterations):
        log_odds = llr + prior_log_odds
        # Q is linear in posterior_prob, so it is halved too and only the step is added.
        step = (0.5 if iteration else 1.0) / (1 + np.exp(-log_odds))
        posterior_prob = posterior_prob / 2 + step
        is_full_update = iteration in (next_full_update, iterations - 1)
        user_indices = np.nonzero(is_full_update | (np.abs(log_odds) < freeze_log_odds))[0]
        selected_filters = gather_rows(matched_filters, user_indices)
        selected_prob = posterior_prob[user_indices]
        new_llr = np.zeros(len(user_indices))
        for ap, covariance in enumerate(covariances):
            for row in range(len(covariance)):
                scale_row(covariance, row, 0.5)
            add_covariance(covariance, matched_filters, snr[ap] * step, _MIN_INTERFERENCE_POWER)
            if len(user_indices):
                accumulate_llr(
                    new_llr,
                    covariance,
                    y[ap],
                    scale[ap],
                    selected_filters,
                    snr[ap][user_indices],
                    selected_prob,
                )
        frozen_user_changed = False
        for row, user in enumerate(user_indices):
            llr[user] = new_llr[row]
            if abs(log_odds[user]) >= freeze_log_odds[user]:
                frozen_user_changed |= (
                    np.sign(log_odds[user]) * (new_llr[row] + prior_log_odds[user])
                    < freeze_log_odds[user] / 2
                )
        if is_full_update:
            # The interval between full updates triples while no frozen user changes.
            full_update_interval = (
                1 if frozen_user_changed or iteration == 0 else 3 * full_update_interval
            )
            next_full_update = iteration + full_update_interval
    return llr
