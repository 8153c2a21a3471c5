"""Approximate message passing (AMP), centralised and distributed.

Reference: J. Bai and E. G. Larsson, "Activity detection in distributed MIMO: Distributed AMP via
likelihood ratio fusion", IEEE Wireless Communications Letters, 2022, doi:10.1109/LWC.2022.3197053.
"""

import numpy as np
from scipy.special import logit

from cfdetect.detectors.base import MAX_ITERATIONS, Detector
from cfdetect.detectors.kernels.jit import compile_kernel, map_slots
from cfdetect.detectors.kernels.matrices import (
    add_adjoint_product,
    add_product,
    allocate_aligned,
    gather_rows,
)
from cfdetect.detectors.kernels.simd import LANE_COUNT
from cfdetect.detectors.kernels.units import build_matched_filters, compute_link_snr
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

# Below these log-odds, a user's contribution to the residual is under float32 resolution.
_PRUNING_LOG_ODDS = -16.0
# Floor on the residual power, relative to the noise. It keeps the terms of an AP in outage finite.
_MIN_RESIDUAL_POWER = 1e-6
# One logarithm is taken per product of this many APs' factors, which cannot overflow.
_APS_PER_LOGARITHM = 10


class AmpDetector(Detector):
    """AMP with the Bernoulli-Gaussian denoiser and LLR fusion across APs in every iteration.

    Starting from x = 0 and z = y, with v the power of the residual z, each iteration computes

        e = x + Φᴴz
        x = P(active | e)·gain/(gain + v)·e
        z = y − Φx + Onsager term

    It stops if v exceeds twice its minimum. The score is the log-likelihood ratio (LLR), without
    the prior, from the iteration with the minimum v.

    Args:
        iterations: Maximum number of iterations.

    Raises:
        InputError: If `iterations` is not an integer from 1 to `MAX_ITERATIONS`.
    """

    name = "amp"
    score_kind = ScoreKind.LOG_LIKELIHOOD_RATIO
    needs = ("gain", "noise_power", "activity_prob")

    def __init__(self, iterations: int = 10) -> None:
        self.iterations = validate_integer("iterations", iterations, maximum=MAX_ITERATIONS)

    def _get_group_sizes(self, slots: Slots) -> tuple[int, int]:
        """Returns the number of APs per LLR fusion group and per kernel call."""
        return slots.num_aps, slots.num_aps

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters, pilot_energy = build_matched_filters(slots.pilots, np.complex64)
        prior_log_odds = logit(np.asarray(slots.activity_prob, np.float64))
        group_size, aps_per_call = self._get_group_sizes(slots)

        def score_slot(y: np.ndarray, gain: np.ndarray, noise_power: np.ndarray) -> np.ndarray:
            snr, scale = compute_link_snr(y, gain, noise_power, pilot_energy)
            ap_slices = (slice(ap, ap + aps_per_call) for ap in range(0, len(y), aps_per_call))
            shared_arguments = (matched_filters, prior_log_odds, group_size, self.iterations)
            return np.sum(
                [
                    _run_amp(y[ap_slice], scale[ap_slice], snr[ap_slice], *shared_arguments)
                    for ap_slice in ap_slices
                ],
                axis=0,
            )

        return map_slots(score_slot, [slots.y, slots.gain, slots.noise_power])


class DistributedAmpDetector(AmpDetector):
    """Independent AMP at each AP. The score is the sum of the APs' final LLRs."""

    name = "distributed-amp"

    def _get_group_sizes(self, slots: Slots) -> tuple[int, int]:
        return 1, max(LANE_COUNT // slots.num_antennas, 1)


@compile_kernel
def _run_amp(
    y: np.ndarray,
    scale: np.ndarray,
    snr: np.ndarray,
    matched_filters: np.ndarray,
    prior_log_odds: np.ndarray,
    group_size: int,
    iterations: int,
) -> np.ndarray:
    """Runs AMP per group of `group_size` consecutive APs and returns the summed LLRs `[user]`."""
    ap_count, pilot_length, antenna_count = y.shape
    group_count, num_users = ap_count // group_size, len(prior_log_odds)
    received = allocate_aligned(pilot_length, ap_count * antenna_count, y.dtype)
    for ap, symbol, antenna in np.ndindex(y.shape):
        received[symbol, ap * antenna_count + antenna] = scale[ap] * y[ap, symbol, antenna]
    z, x = received, allocate_aligned(num_users, ap_count * antenna_count, y.dtype)
    best_llr, min_residual = np.zeros((group_count, num_users)), np.full(group_count, np.inf)
    is_running = np.ones(group_count, np.bool_)
    for iteration in range(iterations + 1):
        v = _compute_residual_power(z, ap_count, pilot_length, antenna_count)
        add_product(x, matched_filters, z)
        llr = _compute_group_llr(x, v, snr, group_size, antenna_count)
        for group in range(group_count):
            residual = v[group * group_size : (group + 1) * group_size].sum()
            is_running[group] &= residual <= 2 * min_residual[group]
            has_improved = iteration > 0 and is_running[group] and residual < min_residual[group]
            min_residual[group] = residual if has_improved else min_residual[group]
            for user in range(num_users):
                best_llr[group, user] = llr[group, user] if has_improved else best_llr[group, user]
                llr[group, user] = (
                    llr[group, user] + prior_log_odds[user] if is_running[group] else -np.inf
                )
        if iteration == iterations or not is_running.any():
            break
        user_indices, onsager = _denoise(x, v, snr, llr, antenna_count, pilot_length)
        z = _compute_residual(
            received,
            gather_rows(matched_filters, user_indices),
            gather_rows(x, user_indices),
            z,
            onsager,
        )
    return best_llr.sum(axis=0)


@compile_kernel
def _compute_residual_power(
    z: np.ndarray, ap_count: int, pilot_length: int, antenna_count: int
) -> np.ndarray:
    """Returns the mean power `[ap]` of the residual `z` `[symbol, ap × antenna]`."""
    v = np.empty(ap_count)
    for ap in range(ap_count):
        energy = 0.0
        for symbol in range(pilot_length):
            for column in range(ap * antenna_count, (ap + 1) * antenna_count):
                energy += z[symbol, column].real ** 2 + z[symbol, column].imag ** 2
        v[ap] = max(energy / (pilot_length * antenna_count), _MIN_RESIDUAL_POWER)
    return v


@compile_kernel
def _compute_group_llr(
    effective_observation: np.ndarray,
    v: np.ndarray,
    snr: np.ndarray,
    group_size: int,
    antenna_count: int,
) -> np.ndarray:
    """Returns LLRs `[group, user]` from `effective_observation` `[user, ap × antenna]`."""
    ap_count, num_users = snr.shape
    llr = np.zeros((ap_count // group_size, num_users))
    energy, determinant = np.zeros(num_users), np.ones(num_users)
    for ap in range(ap_count):
        for column in range(ap * antenna_count, (ap + 1) * antenna_count):
            for user in range(num_users):
                value = effective_observation[user, np.uintp(column)]
                energy[user] += value.real**2 + value.imag**2
        row, precision = llr[ap // group_size], 1 / v[ap]
        for user in range(num_users):
            ratio = snr[ap, user] * precision
            row[user] += energy[user] * precision * ratio / (1 + ratio)
            energy[user], determinant[user] = 0, determinant[user] * (1 + ratio)
        if (ap + 1) % group_size == 0 or (ap + 1) % _APS_PER_LOGARITHM == 0:
            for user in range(num_users):
                row[user] -= antenna_count * np.log(determinant[user])
                determinant[user] = 1
    return llr


@compile_kernel
def _denoise(
    x: np.ndarray,
    v: np.ndarray,
    snr: np.ndarray,
    log_odds: np.ndarray,
    antenna_count: int,
    pilot_length: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Denoises `x` in place, and returns the non-zero users' indices and the Onsager matrix."""
    group_count, num_users = log_odds.shape
    group_size, column_count = len(v) // group_count, x.shape[1]
    is_candidate = np.zeros(num_users, np.bool_)
    for group, user in np.ndindex(log_odds.shape):
        is_candidate[user] |= log_odds[group, user] > _PRUNING_LOG_ODDS
    for user in range(num_users):
        if not is_candidate[user]:
            x[user] = 0
    user_indices = np.nonzero(is_candidate)[0]
    left = allocate_aligned(len(user_indices), column_count, x.dtype)
    right = allocate_aligned(len(user_indices), column_count, x.dtype)
    diagonal, onsager = np.zeros(len(v)), allocate_aligned(column_count, column_count, x.dtype)
    for group in range(group_count):
        for row, user in enumerate(user_indices):
            p = (
                1 / (1 + np.exp(-log_odds[group, user]))
                if log_odds[group, user] > _PRUNING_LOG_ODDS
                else 0.0
            )
            for ap in range(group * group_size, (group + 1) * group_size):
                shrinkage = snr[ap, user] / (snr[ap, user] + v[ap])
                diagonal[ap] += p * shrinkage / pilot_length
                for column in range(ap * antenna_count, (ap + 1) * antenna_count):
                    real, imag = shrinkage * x[user, column].real, shrinkage * x[user, column].imag
                    x[user, column] = complex(p * real, p * imag)
                    left[row, column] = complex(p * (1 - p) * real, -p * (1 - p) * imag)
                    right[row, column] = complex(real, -imag)
    add_adjoint_product(onsager, left, right, False)
    group_column_count = group_size * antenna_count
    for row, column in np.ndindex(
        group_count * group_column_count, group_count * group_column_count
    ):
        is_same_group = row // group_column_count == column // group_column_count
        onsager[row, column] *= (
            1 / (pilot_length * v[column // antenna_count]) if is_same_group else 0.0
        )
        onsager[row, column] += diagonal[row // antenna_count] if row == column else 0.0
    return user_indices, onsager


@compile_kernel
def _compute_residual(
    y: np.ndarray, matched_filters: np.ndarray, x: np.ndarray, z: np.ndarray, onsager: np.ndarray
) -> np.ndarray:
    """Returns y − Φx + z·onsager."""
    residual = allocate_aligned(len(y), y.shape[1], y.dtype)
    add_adjoint_product(residual, matched_filters, x, False)
    for row, column in np.ndindex(y.shape):
        residual[row, column] = y[row, column] - residual[row, column]
    add_product(residual, z, onsager)
    return residual
