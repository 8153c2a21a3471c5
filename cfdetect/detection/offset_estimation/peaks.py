"""Searches each slot for the users, time shifts and phase ramps that match it best.

The statistic is q = vᴴRv, for a unit-norm received pilot v and the sample covariance R of a slot.
It is a trigonometric polynomial in the ramp, so one set of lag sums gives it at every ramp. A
cyclic time shift is a ramp across the DFT.
"""

from typing import NamedTuple, Self

import numpy as np

from cfdetect.detection.offset_estimation.aliases import normalize_rows
from cfdetect.offsets import PathModel

TRIAL_STEP = 0.5
_PEAKS_PER_SLOT = 3
_SIDELOBE_CORRELATION = 0.5
# The relative penalty per cycle or symbol from the centre, which resolves ties between aliases.
_DISTANCE_PENALTY = 1e-4
# The Chernoff parameter is tried at these fractions of its upper limit.
_CHERNOFF_FRACTIONS = np.array([0.2, 0.4, 0.6, 0.75, 0.85, 0.92, 0.96])


class Peaks(NamedTuple):
    """The best offset of each user in each slot. All arrays are `[slot, user]`."""

    statistic: np.ndarray
    shift: np.ndarray
    ramp: np.ndarray

    def merge(self, other: Self) -> Self:
        """Returns the higher peak of each user in each slot, and this one's in a tie."""
        is_higher = other.statistic > self.statistic * (1 + _DISTANCE_PENALTY / 4)
        return type(self)(*(np.where(is_higher, *pair) for pair in zip(other, self, strict=True)))


class Candidates(NamedTuple):
    """The highest peaks of each slot. All arrays are `[candidate]`.

    `significance` is minus the logarithm of the probability that a random vector scores as high.
    """

    slot: np.ndarray
    user: np.ndarray
    shift: np.ndarray
    ramp: np.ndarray
    statistic: np.ndarray
    significance: np.ndarray

    def select(self, index: np.ndarray) -> Self:
        """Returns the candidates at `index`, a mask or an array of indices."""
        return type(self)(*(array[index] for array in self))


class OffsetSearch:
    """Evaluates q for a set of slots.

    Attributes:
        y: `[slot, antenna, symbol]`, with rows of unit norm or zero.
        ap_count: The antennas of each AP are adjacent in `y`.
        sequences: The pilots `[user, symbol]`, at unit norm.
        model: The path model in the time domain, which covers both kinds of offset.
    """

    def __init__(self, y: np.ndarray, pilots: np.ndarray, ap_count: int) -> None:
        self.y, self.ap_count = y, ap_count
        self.sequences = normalize_rows(pilots.T)
        self.model = PathModel("time", len(pilots), y.shape[-1])
        self._lag_products = _compute_covariance_diagonals(y)
        gram = y @ y.conj().mT if y.shape[1] < y.shape[2] else y.mT @ y.conj()
        eigenvalues = np.linalg.eigvalsh(gram).astype(float)
        self._eigenvalues = np.pad(eigenvalues, [(0, 0), (y.shape[2] - gram.shape[1], 0)])

    def shift_pilots(self, shift: float) -> np.ndarray:
        """Returns the pilots `[user, symbol]` over the window, at unit norm."""
        return normalize_rows(self.model.apply_offsets(self.sequences, shift))

    def scan_ramps(self, shift: float, ramps: np.ndarray) -> np.ndarray:
        """Returns q less its mean for a random vector, `[slot, user, ramp]`, at one time shift."""
        phasors = self.model.compute_ramps(ramps)
        return _scan_phasors(self._lag_products, self.shift_pilots(shift), phasors)

    def scan_shifts(self, shifts: np.ndarray) -> np.ndarray:
        """Returns q less its mean for a random vector, `[slot, user, shift]`, with no ramp.

        A shift wraps around the window, which is exact for a pilot that stays within it.
        """
        length = self.model.window_length
        spectra = np.fft.fftshift(np.fft.fft(self.y, norm="ortho"), -1)
        pilot_spectra = np.fft.fftshift(np.fft.fft(self.shift_pilots(0), norm="ortho"), -1)
        phasors = np.exp(-2j * np.pi * np.outer(shifts, np.arange(length)) / length)
        return _scan_phasors(_compute_covariance_diagonals(spectra), pilot_spectra, phasors)

    def list_candidates(self, peaks: Peaks) -> Candidates:
        """Returns the highest peaks of each slot, with their significance.

        A peak is left out if it is an alias or a sidelobe of a higher one.

        For an isotropic unit vector, P(q > x) ≤ Π (1 − s(λᵢ − x))⁻¹ for any 0 < s < 1 / (λ₁ − x),
        where λᵢ are the eigenvalues of R. This holds for any noise and interference.
        """
        users = np.argsort(-peaks.statistic, axis=1, kind="stable")[:, :_PEAKS_PER_SLOT]
        slots = np.broadcast_to(np.arange(len(users))[:, None], users.shape).ravel()
        statistic, shift, ramp = (array[slots, users.ravel()] for array in peaks)
        eigenvalues = self._eigenvalues[slots]
        gaps = eigenvalues - eigenvalues.mean(axis=1, keepdims=True) - statistic[:, None]
        gaps /= np.maximum(gaps[:, -1:], 1e-6)
        exponents = np.log1p(-_CHERNOFF_FRACTIONS[:, None, None] * gaps).sum(axis=-1)
        candidates = Candidates(slots, users.ravel(), shift, ramp, statistic, exponents.max(axis=0))
        columns = self.model.apply_offsets(self.sequences[candidates.user], shift, ramp)
        columns = columns.reshape(*users.shape, -1)
        correlations = np.tril(np.abs(columns @ columns.conj().mT), -1)
        return candidates.select(correlations.max(axis=-1).ravel() < _SIDELOBE_CORRELATION)


def find_peaks(
    statistic: np.ndarray,
    shifts: np.ndarray | float,
    ramps: np.ndarray | float,
    center: tuple[float, float] = (0, 0),
) -> Peaks:
    """Returns the maxima of `statistic` `[slot, user, trial]`, and the offsets of those trials.

    Of equal maxima, the nearest to the (shift, ramp) `center` comes out slightly higher.
    """
    shifts, ramps = np.broadcast_arrays(shifts, ramps)
    distances = np.abs(shifts - center[0]) + np.abs(ramps - center[1])
    weighted = statistic * (1 - _DISTANCE_PENALTY * distances).astype(np.float32)
    best = weighted.argmax(axis=-1)
    return Peaks(
        np.take_along_axis(weighted, best[..., None], -1)[..., 0], shifts[best], ramps[best]
    )


def list_trial_offsets(period: int) -> np.ndarray:
    """Returns rising offsets, `TRIAL_STEP` apart, that cover one `period` around zero."""
    return np.arange(-period / 2, period / 2, TRIAL_STEP)


def _compute_covariance_diagonals(y: np.ndarray) -> np.ndarray:
    """Returns R[t + lag, t] as `[lag − 1, slot, t]`, for `y` `[slot, antenna, t]`."""
    covariance = y.mT @ y.conj()
    diagonals = np.zeros((y.shape[2] - 1, len(y), y.shape[2]), np.complex64)
    for lag in range(1, y.shape[2]):
        diagonals[lag - 1, :, :-lag] = np.diagonal(covariance, -lag, 1, 2)
    return diagonals


def _scan_phasors(diagonals: np.ndarray, sequences: np.ndarray, phasors: np.ndarray) -> np.ndarray:
    """Returns vᴴRv without R's diagonal, for v = sequence × phasor, as `[slot, user, phasor]`."""
    lag_count, slot_count, _ = diagonals.shape
    symbols = np.ascontiguousarray(sequences.T, np.complex64)
    sums = np.empty((2, lag_count, slot_count, len(sequences)), np.float32)
    for lag in range(1, lag_count + 1):
        lag_sums = diagonals[lag - 1, :, :-lag] @ (symbols[lag:].conj() * symbols[:-lag])
        sums[0, lag - 1], sums[1, lag - 1] = lag_sums.real, lag_sums.imag
    weights = 2 * np.concatenate([phasors[:, 1:].real.T, phasors[:, 1:].imag.T])
    statistic = sums.reshape(2 * lag_count, -1).T @ weights.astype(np.float32)
    return statistic.reshape(slot_count, len(sequences), len(phasors))
