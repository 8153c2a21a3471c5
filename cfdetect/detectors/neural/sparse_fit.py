"""A blind fit of one slot by sparse Bayesian learning, for checks that must cancel strong users.

The model is Y = Φ H + W. Row k of H has variance γ_k at every antenna and W is white, after each
AP is divided by a scale of its own. All three are estimated by MacKay's fixed-point iteration
(M. E. Tipping, "Sparse Bayesian learning and the relevance vector machine", JMLR 1, 2001). With
C = Φ diag(γ) Φᴴ + σ²I and M columns in Y:

    γ_k ← γ_k ‖φ_kᴴ C⁻¹ Y‖² / (M φ_kᴴ C⁻¹ φ_k),    σ² ← σ² ‖C⁻¹ Y‖² / (M tr C⁻¹)
"""

import dataclasses

import numpy as np

from cfdetect.slots import Slots
from cfdetect.slots.source import select_evenly_spaced_indices

# With fewer samples per slot, the fit can absorb all of the noise.
MIN_FLOOR_SAMPLE_COUNT = 256

_ITERATION_COUNT = 16
# Relative to the received power. It bounds the condition number of the covariance.
_MIN_NOISE_POWER = 1e-11
# Multiplications per iteration. Above this, the matched filter preselects the users.
_MAX_ITERATION_COST = 2**26
_MAX_TOTAL_COST = 2**31


@dataclasses.dataclass(frozen=True, eq=False)
class SparseFit:
    """The fit, in the units of `y`.

    Attributes:
        user_indices: `[candidate]`: the users that were fitted.
        pilots: `[symbol, candidate]`.
        user_power: `[candidate]`: γ.
        noise_power: The variance of W.
        precision: `[symbol, symbol]`: the inverse of Φ diag(γ) Φᴴ + noise_power · I.
        whitened: `[symbol, ap, antenna]`: precision · Y.
        ap_power: `[ap]`: the factor from the model's variances to each AP's, 0 for a zeroed AP.
    """

    user_indices: np.ndarray
    pilots: np.ndarray
    user_power: np.ndarray
    noise_power: float
    precision: np.ndarray
    whitened: np.ndarray
    ap_power: np.ndarray

    def estimate_channel(self) -> np.ndarray:
        """The posterior mean of H, `[candidate, ap, antenna]`."""
        return np.tensordot((self.pilots * self.user_power).conj().T, self.whitened, 1)

    def estimate_noise_floor(self) -> np.ndarray:
        """`[ap]`: the residual power per degree of freedom, unresolved users included."""
        residual_energy = (np.abs(self.whitened) ** 2).sum(axis=0).mean(axis=1)
        return residual_energy / np.linalg.norm(self.precision) ** 2

    def compute_sinr(self) -> np.ndarray:
        """`[candidate]`: each user's SINR at the output of the MMSE filter."""
        filter_gain = (self.pilots.conj() * (self.precision @ self.pilots)).real.sum(axis=0)
        explained_fraction = np.clip(self.user_power * filter_gain, 0, 1 - 1e-12)
        return explained_fraction / (1 - explained_fraction)


def select_slot_indices(slots: Slots, max_count: int) -> np.ndarray:
    """Up to `max_count` evenly spaced indices, and fewer if the slots are expensive to fit."""
    cost = min(_compute_cost_per_user(slots.y.shape[1:]) * slots.num_users, _MAX_ITERATION_COST)
    count = min(max_count, max(4, _MAX_TOTAL_COST // (cost * 2)))
    return select_evenly_spaced_indices(len(slots), count)


def fit_slot(y: np.ndarray, pilots: np.ndarray) -> SparseFit:
    """Fits one slot.

    Args:
        y: `[ap, symbol, antenna]`, in any unit.
        pilots: `[symbol, user]`, complex128, with nonzero columns of norm at most 1.

    Returns:
        The fit, in the units of `y`.
    """
    length = y.shape[1]
    signal = y.astype(np.complex128).swapaxes(0, 1)
    active_antenna_count = np.maximum(y.any(axis=1).sum(axis=1), 1)
    ap_power = (np.abs(signal) ** 2).sum(axis=(0, 2)) / (length * active_antenna_count)
    column_count = max(int(y.any(axis=1).sum()), 1)

    def normalize_signal() -> np.ndarray:
        scale = np.sqrt(np.where(ap_power > 0, ap_power, 1) * column_count)
        return (signal / scale[:, None]).reshape(length, -1)

    user_indices = np.arange(pilots.shape[1])
    max_user_count = max(length, _MAX_ITERATION_COST // _compute_cost_per_user(y.shape))
    if len(user_indices) > max_user_count:
        energy = np.linalg.norm(pilots.conj().T @ normalize_signal(), axis=1)
        user_indices = np.argsort(-energy)[:max_user_count]
        pilots = pilots[:, user_indices]

    adjoint = pilots.conj().T.copy()
    user_power = np.full(len(user_indices), 0.5 * length / max(len(user_indices), 1))
    noise_power = 0.5
    for iteration in range(_ITERATION_COUNT + 1):
        precision = np.linalg.inv((pilots * user_power) @ adjoint + noise_power * np.eye(length))
        whitened = np.tensordot(precision, signal, 1)
        mahalanobis_distance = (signal.conj() * whitened).real.sum(axis=(0, 2))
        ap_power = np.maximum(mahalanobis_distance, 0) / (length * active_antenna_count)
        if iteration == _ITERATION_COUNT:
            break
        normalized, filters = normalize_signal(), adjoint @ precision
        filter_gain = np.maximum(np.einsum("kt,tk->k", filters, pilots).real, 1e-30)
        user_power *= np.square((filters @ normalized).view(float)).sum(axis=1) / filter_gain
        noise_power *= np.linalg.norm(precision @ normalized) ** 2 / precision.trace().real
        noise_power = max(noise_power, _MIN_NOISE_POWER * max(user_power.sum() / length, 1))
    return SparseFit(user_indices, pilots, user_power, noise_power, precision, whitened, ap_power)


def _compute_cost_per_user(slot_shape: tuple[int, ...]) -> int:
    ap_count, length, antenna_count = slot_shape
    return length * (2 * length + ap_count * antenna_count)
