"""Sparse Bayesian learning on the antennas of all APs jointly.

Reference: D. P. Wipf and B. D. Rao, "An empirical Bayesian strategy for solving the simultaneous
sparse approximation problem", IEEE Transactions on Signal Processing, vol. 55, no. 7, 2007.
"""

import numpy as np

from cfdetect.detectors.base import MAX_ITERATIONS, Detector
from cfdetect.detectors.kernels.gaussian import add_covariance, compute_quadratic_forms, whiten
from cfdetect.detectors.kernels.jit import compile_kernel, map_slots
from cfdetect.detectors.kernels.matrices import (
    add_adjoint_product,
    allocate_aligned,
    gather_rows,
    pad_matrix,
)
from cfdetect.detectors.kernels.units import build_matched_filters, compute_mean_energy
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

# The model's noise power as a fraction of each AP's power. It regularises Q for float32.
_NOISE_POWER = 1e-3
# A user is pruned once its power and its update ratio are both below these limits, which is rare in
# an overloaded network. Later iterations reuse its last update ratio.
_PRUNING_POWER, _PRUNING_RATIO = 10 * _NOISE_POWER, 0.2
# Diagonal loading per snapshot, for the Cholesky factorisation of a rank-deficient Y·Yᴴ.
_DIAGONAL_LOADING = 1e-9


class PooledDetector(Detector):
    """Treats all antennas, with each AP at unit power, as snapshots of one sparse model.

    Each iteration sets power_k ← power_k · mean|φ_kᴴQ⁻¹y|² / φ_kᴴQ⁻¹φ_k, where
    Q = Φ·diag(power)·Φᴴ + noise·I. The score is the user's fraction of the received power.

    Args:
        iterations: Number of iterations.

    Raises:
        InputError: If `iterations` is not an integer from 1 to `MAX_ITERATIONS`.
    """

    name = "pooled"
    score_kind = ScoreKind.POWER

    def __init__(self, iterations: int = 10) -> None:
        self.iterations = validate_integer("iterations", iterations, maximum=MAX_ITERATIONS)

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters, _ = build_matched_filters(slots.pilots, np.complex64)
        return map_slots(
            _estimate_powers, [slots.y], matched_filters, slots.num_users, self.iterations
        )


@compile_kernel
def _estimate_powers(
    y: np.ndarray, matched_filters: np.ndarray, num_users: int, iterations: int
) -> np.ndarray:
    pilot_length, padded_length = y.shape[1], matched_filters.shape[1]
    snapshots, snapshot_count = _build_snapshots(y)
    if snapshot_count == 0:
        return np.zeros(num_users)
    power, update_ratio = np.full(num_users, pilot_length / num_users), np.ones(num_users)
    user_indices = np.arange(num_users)
    for _ in range(iterations):
        selected_filters = gather_rows(matched_filters, user_indices)
        covariance = allocate_aligned(padded_length, padded_length, matched_filters.dtype)
        add_covariance(covariance, selected_filters, power[user_indices], 0.0)
        q, s = compute_quadratic_forms(
            covariance, _NOISE_POWER, snapshots, snapshot_count, selected_filters
        )
        retained_count = 0
        for row, user in enumerate(user_indices):
            update_ratio[user] = s[row] / q[row]
            if (
                update_ratio[user] > _PRUNING_RATIO
                or power[user] * update_ratio[user] > _PRUNING_POWER
            ):
                user_indices[retained_count] = user
                retained_count += 1
        user_indices = user_indices[:retained_count]
        power *= update_ratio
    return power / pilot_length


@compile_kernel
def _build_snapshots(y: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns unit-power snapshots `[symbol, antenna]` of the APs in service, and their count."""
    ap_count, pilot_length, antenna_count = y.shape
    adjoint = allocate_aligned(ap_count * antenna_count, pilot_length, np.complex128)
    snapshot_count = 0
    for ap in range(ap_count):
        energy = compute_mean_energy(y[ap])
        if energy > 0:
            scale = np.sqrt(pilot_length / energy)
            for antenna in range(antenna_count):
                for symbol in range(pilot_length):
                    adjoint[snapshot_count + antenna, symbol] = (
                        scale * y[ap, symbol, antenna].conjugate()
                    )
            snapshot_count += antenna_count
    if len(adjoint) > adjoint.shape[1]:
        # Only S = Y·Yᴴ matters, and its Cholesky factor has the same S in fewer columns.
        gram_matrix = allocate_aligned(pilot_length, pilot_length, np.complex128)
        add_adjoint_product(gram_matrix, adjoint, adjoint, False)
        adjoint = whiten(gram_matrix, _DIAGONAL_LOADING * snapshot_count, gram_matrix)[1]
    return pad_matrix(np.conj(adjoint).T, 1.0, y.dtype), snapshot_count
