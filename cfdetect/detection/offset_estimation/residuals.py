"""Finds small offsets in the residual of a synchronous least-squares fit.

An offset x adds x·h·φ′ to a link with coefficient h, where φ′ is the derivative of the pilot. The
least-squares estimate of x is complex. Noise and interference are circular, so they add equal
variance to its real and imaginary parts, and a true offset adds to the real part alone.
"""

import math
from typing import NamedTuple

import numpy as np

from cfdetect.detection.offset_estimation.peaks import OffsetSearch

_EPSILON = 1e-12
_MIN_Z_SCORE, _MAX_USER_Z_SCORE = 4.5, 1.75
# A derivative with a smaller norm outside the fit does not measure an offset.
_MIN_DERIVATIVE_NORM = 0.1
# Offsets with a smaller root mean square, in cycles or symbols, leak less than −35 dB.
_MIN_RMS_OFFSET = 0.01
_MAX_FIT_SIZE = 32
_TESTED_USER_COUNT = 4
_MIN_RESIDUAL_FRACTION = 1e-6
# A random walk of the phase has 4.2 times as much linear as quadratic variance.
_MIN_LINEAR_TO_DISTORTION_RATIO = 7
_MIN_DISTORTION_Z_SCORE = 2
# The last or first sample is not part of the pilot if its residual is this many times any other's.
_EDGE_RESIDUAL_RATIO = 1.25


class SmallOffsets(NamedTuple):
    """The distribution of one kind of offset, in cycles or symbols.

    Attributes:
        mean, deviation: Of the part that is common to a user's links.
        link_deviation: Of the part that differs between them, or zero if it is not significant.
    """

    mean: float
    deviation: float
    link_deviation: float


class SynchronousFit(NamedTuple):
    """A fit of some users, of which the strongest are tested.

    Attributes:
        user_count: The number of pilots.
        users: `[slot, tested user]`.
        pilots: `[slot, tested user, symbol]`.
        coefficients: `[slot, tested user, antenna]`, in units of the residual's deviation.
        basis: `[slot, fitted user, symbol]`, orthonormal rows that span the fitted pilots.
        residual: `[slot, antenna, symbol]`, at unit variance.
    """

    user_count: int
    users: np.ndarray
    pilots: np.ndarray
    coefficients: np.ndarray
    basis: np.ndarray
    residual: np.ndarray


def fit_synchronous_users(search: OffsetSearch) -> list[SynchronousFit]:
    """Returns fits of rising size, by simultaneous orthogonal matching pursuit.

    A large fit cancels more interference, but with orthogonal pilots it also absorbs the leakage.
    """
    sequences = search.shift_pilots(0)
    slot_count, _, length = search.y.shape
    max_size = min(length // 2, len(sequences), _MAX_FIT_SIZE)
    sizes = {max(max_size // 8, 1), max(max_size // 3, 1), max_size}
    residual = search.y.copy()
    energy = np.square(np.abs(residual @ sequences.conj().T)).sum(axis=1)
    basis = np.zeros((slot_count, max_size, length), np.complex64)
    users = np.zeros((slot_count, max_size), int)
    fits = []
    for index in range(max_size):
        users[:, index] = energy.argmax(axis=1)
        vector = _project_out(sequences[users[:, index], None], basis)
        norm = np.linalg.norm(vector, axis=-1, keepdims=True)
        vector *= (norm > 1e-2) / np.maximum(norm, 1e-2)
        basis[:, index] = vector[:, 0]
        weights = residual @ vector.conj().mT
        # The update of each pilot's residual energy has rank two.
        overlaps = vector[:, 0] @ sequences.conj().T
        cross_terms = (weights.conj().mT @ residual)[:, 0] @ sequences.conj().T
        weight_energy = np.square(np.abs(weights)).sum(axis=1)
        energy -= ((2 * cross_terms - weight_energy * overlaps) * overlaps.conj()).real
        energy[np.arange(slot_count), users[:, index]] = -np.inf
        residual -= weights * vector
        if index + 1 in sizes:
            size = index + 1
            fits.append(_build_fit(search.y, sequences, users[:, :size], basis[:, :size], residual))
    return fits


def measure_small_offsets(fits: list[SynchronousFit], is_ramp: bool) -> SmallOffsets | None:
    """Returns the distribution of phase ramps or of time shifts, or None if it is insignificant."""
    results = [_measure_fit(fit, is_ramp) for fit in fits]
    significant = [result for result in results if result is not None]
    return (
        SmallOffsets(*max(significant, key=lambda each: np.hypot(*each[1:])))
        if significant
        else None
    )


def has_adjacent_tap(fit: SynchronousFit, is_ramp: bool) -> bool:
    """Tests whether the residual energy differs between offsets of −1 and 1 from the pilots."""
    energies = []
    for side in (-1, 1):
        phasor = np.exp(2j * np.pi * side * _get_positions(fit, is_ramp))
        outputs, _ = _correlate_residual(fit, phasor, is_ramp)
        weights = np.square(np.abs(fit.coefficients))
        energies.append((weights * np.square(np.abs(outputs))).sum(axis=-1))
    contrast = (energies[0] - energies[1]) / (energies[0] + energies[1] + _EPSILON)
    # The terms of one user are dependent, as it has the same neighbours in every slot.
    return abs(_compute_z_score(np.bincount(fit.users.ravel(), contrast.ravel()))) > _MIN_Z_SCORE


def find_edge_mismatch(fit: SynchronousFit) -> int:
    """Returns −1 if only the last sample does not fit, 1 if only the first, or else 0."""
    power = np.square(np.abs(fit.residual)).mean(axis=1)
    power /= np.maximum(1 - np.square(np.abs(fit.basis)).sum(axis=1), 1e-3)
    mean_power, worst_samples = power.mean(axis=0), power.argmax(axis=1)
    chance = 1 / len(mean_power)
    for sample, delay in ((len(mean_power) - 1, -1), (0, 1)):
        excess_count = np.sum(worst_samples == sample) - chance * len(power)
        if (
            mean_power[sample] > _EDGE_RESIDUAL_RATIO * np.delete(mean_power, sample).max()
            and excess_count > _MIN_Z_SCORE * np.sqrt(chance * len(power)) + 3
        ):
            return delay
    return 0


def _build_fit(
    y: np.ndarray, sequences: np.ndarray, users: np.ndarray, basis: np.ndarray, residual: np.ndarray
) -> SynchronousFit:
    pilots, size = sequences[users], users.shape[1]
    gram = pilots.conj() @ pilots.mT + 1e-5 * np.eye(size, dtype=np.float32)
    coefficients = np.linalg.solve(gram, pilots.conj() @ y.mT)[:, :_TESTED_USER_COUNT]
    energy = np.square(np.abs(residual)).sum(axis=-1, keepdims=True)
    deviation = np.sqrt(np.maximum(energy, _MIN_RESIDUAL_FRACTION) / (y.shape[2] - size))
    return SynchronousFit(
        len(sequences),
        users[:, :_TESTED_USER_COUNT],
        pilots[:, :_TESTED_USER_COUNT],
        coefficients / deviation.mT,
        basis.copy(),
        residual / deviation,
    )


def _measure_fit(fit: SynchronousFit, is_ramp: bool) -> SmallOffsets | None:
    positions = _get_positions(fit, is_ramp)
    slope = 2j * np.pi * (positions - positions.mean())
    outputs, norms = _correlate_residual(fit, slope, is_ramp)
    if np.median(norms) < _MIN_DERIVATIVE_NORM:
        return None
    weights = np.abs(fit.coefficients) * norms
    # Each link's estimate of the offset, divided by its deviation 1 / weights.
    scores = outputs * np.exp(-1j * np.angle(fit.coefficients))
    total_weights = np.linalg.norm(weights, axis=-1) + _EPSILON
    directions = weights / total_weights[..., None]
    common_scores = np.vecdot(directions, scores)
    link_scores = scores - directions * common_scores[..., None]
    link_weights = weights * np.sqrt(np.maximum(1 - directions**2, 0))

    link_terms = (link_weights**2 * np.square(link_scores).real).sum(axis=-1)
    link_energy = (link_weights**2 * np.square(np.abs(link_scores))).sum(axis=-1)
    has_link_part = _is_significant(fit, link_terms / (link_energy + _EPSILON))
    common_terms = np.square(common_scores).real / (np.square(np.abs(common_scores)) + 2)
    if not (has_link_part or _is_significant(fit, common_terms)):
        return None
    if _is_phase_distortion(fit, is_ramp, scores):
        return None

    # These weights favour precise estimates, but let no few of them dominate.
    precision = np.minimum(total_weights, np.quantile(total_weights, 0.75)) ** 2
    offsets = common_scores / total_weights
    mean = np.average(offsets.real, weights=precision**2)
    variance = np.average(np.square(offsets - mean).real, weights=precision**2)
    link_variance = 0.0
    if has_link_part:
        link_information = (link_weights**4).sum(axis=-1) + _EPSILON
        link_precision = np.minimum(link_information, np.quantile(link_information, 0.75))
        link_variance = max(np.average(link_terms / link_information, weights=link_precision), 0)
        variance -= link_variance * np.average((directions**4).sum(axis=-1), weights=precision**2)
    result = SmallOffsets(float(mean), max(float(variance), 0) ** 0.5, float(link_variance) ** 0.5)
    return result if np.linalg.norm(result) > _MIN_RMS_OFFSET else None


def _is_phase_distortion(fit: SynchronousFit, is_ramp: bool, linear_scores: np.ndarray) -> bool:
    """Tests for phase terms of higher order, which come from phase noise or clipping."""
    positions = _get_positions(fit, is_ramp)
    weights = np.square(np.abs(fit.coefficients))
    weights /= weights.sum(axis=-1, keepdims=True) + _EPSILON
    linear_excess = np.sum(weights * np.square(linear_scores).real)
    for order in (2, 3):
        polynomial = np.polynomial.Legendre.basis(order, [positions.min(), positions.max()])
        outputs, _ = _correlate_residual(fit, 1j * polynomial(positions), is_ramp)
        scores = outputs * np.exp(-1j * np.angle(fit.coefficients))
        excess = (weights * np.square(scores).real).sum(axis=-1)
        if (
            _compute_z_score(excess) > _MIN_DISTORTION_Z_SCORE
            and linear_excess < _MIN_LINEAR_TO_DISTORTION_RATIO * excess.sum()
        ):
            return True
    return False


def _get_positions(fit: SynchronousFit, is_ramp: bool) -> np.ndarray:
    """Returns the phase, in cycles per unit of offset, at each sample or DFT bin."""
    length = fit.residual.shape[-1]
    return np.arange(length) / length if is_ramp else -np.fft.fftfreq(length)


def _correlate_residual(
    fit: SynchronousFit, factors: np.ndarray, is_ramp: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Correlates the residual with the pilots times `factors`, over samples or over DFT bins.

    Returns:
        The outputs `[slot, tested user, antenna]` for unit-norm vectors, and the vectors' norms.
    """
    vectors = fit.pilots * factors if is_ramp else np.fft.ifft(np.fft.fft(fit.pilots) * factors)
    vectors = _project_out(vectors.astype(np.complex64), fit.basis)
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True).astype(float)
    return vectors.conj() @ fit.residual.mT / np.maximum(norms, 1e-3), norms


def _project_out(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    return vectors - vectors @ basis.conj().mT @ basis


def _is_significant(fit: SynchronousFit, terms: np.ndarray) -> bool:
    """Tests whether `terms` `[slot, tested user]` have a positive mean, for many of the users.

    Each user's contribution is limited, since a steady interferer biases the same few in all slots.
    """
    sums, squares = (np.bincount(fit.users.ravel(), each.ravel()) for each in (terms, terms**2))
    z_scores = (sums / np.sqrt(squares + _EPSILON)).clip(-_MAX_USER_Z_SCORE, _MAX_USER_Z_SCORE)
    threshold = min(_MIN_Z_SCORE, math.sqrt(fit.user_count) * _MAX_USER_Z_SCORE * 0.75)
    combined = z_scores.sum() / math.sqrt(np.count_nonzero(squares) or 1)
    return bool(_compute_z_score(terms) > _MIN_Z_SCORE and combined > threshold)


def _compute_z_score(terms: np.ndarray) -> float:
    """Returns the self-normalized sum, which is sub-Gaussian for independent symmetric terms."""
    return float(terms.sum() / (np.linalg.norm(terms) + _EPSILON))
