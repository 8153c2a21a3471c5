"""A blind estimate of each slot's active set (its support), independent of any detector.

Users are added by orthogonal least squares (S. Chen, S. A. Billings and W. Luo, "Orthogonal least
squares methods and their application to non-linear system identification", Int. J. Control 50(5),
1989), and removed again if they are not significant. If a user is inactive, the fraction b of an
AP's residual energy that its pilot explains is Beta(N, N·(d − 1)), for N antennas and a residual
of d dimensions, whatever the noise power. So x = −c·ln(1 − b), scaled to a mean of N, is close to
Gamma(N). A user is significant if the sum or the maximum of x over the APs is.

With offsets, each dictionary column is tested like a user, and a user is active if any of its
columns is significant.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

# Candidates for the probability that an inactive user is included. Including one removes a large
# noise sample from the residual, while leaving out a weak active user adds signal to it. So the
# next candidate is taken if it adds this many times as many users as noise alone would.
_INCLUSION_PROBABILITIES = (3e-3, 0.02, 0.06, 0.15, 0.3)
_MIN_INCLUSION_GAIN = 1.5
_TRIAL_SLOT_COUNT = 128
# The probability that noise alone makes any step of a slot's search clearly significant.
_OVERFIT_PROBABILITY = 0.02
# Relative to an AP's energy, the rounding error of single-precision symbols.
_ROUNDING_ENERGY = 1e-13
# A pilot with less energy outside the span of the selected ones is linearly dependent on them.
_MIN_INDEPENDENT_ENERGY = 1e-8
# Standard deviations by which the residual must differ from noise for a slot to be unresolved.
_MAX_RESIDUAL_DEVIATION = 4.0
# The same for the sum over all resolved slots.
_MAX_TOTAL_DEVIATION = 3.0
_MAD_TO_STD = 1.4826


class SupportEstimate(NamedTuple):
    """The estimated active users of some slots.

    Attributes:
        active: `[slot, user]`, bool.
        noise_bases: For each slot, an orthonormal basis `[symbol, dimension]` of the complement of
            the active users' pilots.
        noise_power: The residual power per dimension and antenna, `[slot, ap]`.
        is_resolved: Whether the residual is consistent with noise, `[slot]`. It is not in a slot
            with about as many active users as symbols, or more.
        has_residual_signal: Whether the resolved slots, taken together, still hold signal.
    """

    active: np.ndarray
    noise_bases: list[np.ndarray]
    noise_power: np.ndarray
    is_resolved: np.ndarray
    has_residual_signal: bool


def estimate_support(
    y: np.ndarray, pilots: np.ndarray, user_count: int | None = None
) -> SupportEstimate:
    """Estimates which users are active.

    Args:
        y: Received symbols `[slot, ap, symbol, antenna]`, with an AP in service in every slot.
        pilots: Unit-norm columns, `[symbol, user]`, or those of `build_search_columns`.
        user_count: The number of users, if each has several columns.
    """
    columns_per_user = pilots.shape[1] // (user_count or pilots.shape[1])

    def estimate_at_level(slots: np.ndarray, probability: float) -> SupportEstimate:
        estimate = _estimate_at_level(slots, pilots, probability / columns_per_user)
        active = estimate.active.reshape(len(slots), columns_per_user, -1).any(axis=1)
        return estimate._replace(active=active)

    trial_slots = y[:: math.ceil(len(y) / _TRIAL_SLOT_COUNT)]
    probability = _INCLUSION_PROBABILITIES[0]
    estimate = estimate_at_level(trial_slots, probability)
    for candidate in _INCLUSION_PROBABILITIES[1:]:
        lenient = estimate_at_level(trial_slots, candidate)
        expected = (candidate - probability) * (~estimate.active).sum()
        added = lenient.active.sum() - estimate.active.sum()
        if added <= _MIN_INCLUSION_GAIN * expected + 2 * math.sqrt(expected):
            break
        probability, estimate = candidate, lenient
    return estimate if len(trial_slots) == len(y) else estimate_at_level(y, probability)


def _estimate_at_level(y: np.ndarray, pilots: np.ndarray, probability: float) -> SupportEstimate:
    """Includes each user whose statistic an inactive user would reach with this probability."""
    slot_count, ap_count, length, antenna_count = y.shape
    user_count = pilots.shape[1]
    active = np.zeros((slot_count, user_count), bool)
    noise_bases, noise_power = [], np.zeros((slot_count, ap_count))
    anisotropy = np.zeros(slot_count)
    for slot, symbols in enumerate(y.astype(np.complex128)):
        in_service = symbols.any(axis=(1, 2))
        norms = np.linalg.norm(symbols[in_service], axis=(1, 2), keepdims=True)
        snapshots = np.concatenate(symbols[in_service] / norms, axis=1)
        test = _SignificanceTest(in_service.sum(), antenna_count, pilots.shape, probability)
        users = _eliminate_users(snapshots, pilots, _select_users(snapshots, pilots, test), test)
        basis = np.linalg.qr(pilots[:, users], "complete").Q[:, len(users) :]
        residual = basis.conj().T @ snapshots
        energy = test.sum_antennas(residual).sum(axis=0) + _ROUNDING_ENERGY
        noise_power[slot, in_service] = (
            energy * norms.ravel() ** 2 / (len(residual) * antenna_count)
        )
        active[slot, users] = True
        noise_bases.append(basis)
        anisotropy[slot] = _measure_anisotropy(residual)
    is_resolved = _measure_excess_power(noise_power) < _MAX_RESIDUAL_DEVIATION
    if user_count > length:
        is_resolved &= (anisotropy < _MAX_RESIDUAL_DEVIATION) & (active.sum(axis=1) < length - 1)
    limit = _MAX_TOTAL_DEVIATION * math.sqrt(is_resolved.sum())
    has_residual_signal = bool(anisotropy[is_resolved].sum() > limit)
    return SupportEstimate(active, noise_bases, noise_power, is_resolved, has_residual_signal)


class _SignificanceTest:
    """The test of the module docstring, for one slot's sizes."""

    def __init__(
        self, ap_count: int, antenna_count: int, pilot_shape: tuple[int, ...], probability: float
    ) -> None:
        length, user_count = pilot_shape
        self._ap_count, self._antenna_count = ap_count, antenna_count
        test_count = user_count * min(length, user_count)
        tail = np.array([probability, _OVERFIT_PROBABILITY / test_count]) / 2
        shape = ap_count * antenna_count
        self._sum_limits = special.gammainccinv(shape, tail) - shape
        self._max_limits = special.gammainccinv(antenna_count, tail / ap_count) - antenna_count
        degrees_of_freedom = antenna_count * np.arange(1, length + 1)
        self._scales = antenna_count / np.diff(special.digamma(degrees_of_freedom))

    def sum_antennas(self, values: np.ndarray) -> np.ndarray:
        """Returns Σ|·|² over each AP's antennas, from `[row, ap × antenna]` to `[row, ap]`."""
        parts = values.view(float).reshape(len(values), self._ap_count, -1)
        return np.einsum("ijk,ijk->ij", parts, parts)

    def compute_margins(self, energy_ratio: np.ndarray, dimension: int) -> np.ndarray:
        """Returns the statistic over its lenient and its strict limit, `[user, 2]`.

        Args:
            energy_ratio: The residual energy without the user over that with it, `[user, ap]`.
            dimension: Of the residual without the user, at least 2.
        """
        excess = self._scales[dimension - 2] * np.log(energy_ratio) - self._antenna_count
        return np.maximum(
            excess.sum(axis=1, keepdims=True) / self._sum_limits,
            excess.max(axis=1, keepdims=True) / self._max_limits,
        )


def _select_users(snapshots: np.ndarray, pilots: np.ndarray, test: _SignificanceTest) -> list[int]:
    """Adds users greedily, and returns those up to the last significant step.

    Early steps may be insignificant, because the other active users still count as noise.
    """
    length, user_count = pilots.shape
    remainders, correlations = pilots.copy(), pilots.conj().T @ snapshots
    residual = snapshots.copy()
    users: list[int] = []
    significant_count = 0
    for step in range(min(length - 1, user_count)):
        independent_energy = np.vecdot(remainders.T, remainders.T).real
        is_candidate = independent_energy > _MIN_INDEPENDENT_ENERGY
        if not is_candidate.any():
            break
        explained = test.sum_antennas(correlations)
        explained /= np.where(is_candidate, independent_energy, np.inf)[:, None]
        energy = test.sum_antennas(residual).sum(axis=0)
        ratio = (energy + _ROUNDING_ENERGY) / (np.abs(energy - explained) + _ROUNDING_ENERGY)
        margins = test.compute_margins(ratio, length - step)
        user = int(np.argmax(np.where(is_candidate, margins[:, 0], -np.inf)))
        users.append(user)
        if margins[user, 1] > 1 or (margins[user, 0] > 1 and significant_count == step):
            significant_count = step + 1
        direction = remainders[:, user] / np.sqrt(independent_energy[user])
        coefficients, overlaps = direction.conj() @ residual, direction.conj() @ remainders
        residual -= np.outer(direction, coefficients)
        remainders -= np.outer(direction, overlaps)
        correlations -= np.outer(overlaps.conj(), coefficients)
    return users[:significant_count]


def _eliminate_users(
    snapshots: np.ndarray, pilots: np.ndarray, users: list[int], test: _SignificanceTest
) -> list[int]:
    """Removes the least significant user until all are significant given the others."""
    while users:
        basis, triangle = np.linalg.qr(pilots[:, users])
        coefficients = basis.conj().T @ snapshots
        energy = test.sum_antennas(snapshots - basis @ coefficients).sum(axis=0) + _ROUNDING_ENERGY
        inverse = np.linalg.inv(triangle)
        explained = test.sum_antennas(inverse @ coefficients)
        explained /= np.vecdot(inverse, inverse).real[:, None]
        margins = test.compute_margins(1 + explained / energy, len(pilots) - len(users) + 1)[:, 0]
        if margins.min() > 1:
            break
        del users[margins.argmin()]
    return users


def _measure_anisotropy(residual: np.ndarray) -> float:
    """Returns how alike the antennas' residuals `[dimension, antenna]` are, in standard deviations.

    The squared correlation of two independent isotropic vectors is Beta(1, d − 1).
    """
    residual = residual[:, residual.any(axis=0)]
    dimension, antenna_count = residual.shape
    if dimension < 2 or antenna_count < 2:
        return 0.0
    directions = residual / np.linalg.norm(residual, axis=0)
    pair_count = antenna_count * (antenna_count - 1) / 2
    total = (np.linalg.norm(directions @ directions.conj().T) ** 2 - antenna_count) / 2
    variance = (dimension - 1) / (dimension**2 * (dimension + 1))
    return float((total - pair_count / dimension) / np.sqrt(pair_count * variance))


def _measure_excess_power(noise_power: np.ndarray) -> np.ndarray:
    """Returns each slot's residual power above the other slots', in robust standard deviations."""
    log_power = np.ma.log(noise_power)
    excess = (log_power - np.ma.median(log_power, axis=0)).mean(axis=1).filled(0)
    excess -= np.median(excess)
    spread = _MAD_TO_STD * np.median(np.abs(excess))
    return excess / spread if spread > 0 else np.zeros(len(excess))
