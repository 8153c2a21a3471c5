"""Separates the offset that a user's links share from the delay spread within each link.

Each antenna receives one user over paths that start at an offset x, in white interference of
unknown power. With path powers ρλ_c along orthonormal components u_c, a unit-norm signal y of T
samples has the log-likelihood ratio −Σ log(1 + ρλ_c) − T·log(1 − Σ |u_cᴴy|²·ρλ_c / (1 + ρλ_c)).
The SNR ρ is marginalized per AP, and x per user. The profiles are integer taps, dense multipath,
and one path per link at a uniformly distributed excess delay.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import logsumexp, softmax

from cfdetect.detection.offset_estimation.aliases import normalize_rows
from cfdetect.detection.offset_estimation.peaks import Candidates, OffsetSearch

_STEP, _INTERPOLATION_STEP = 1 / 8, 1 / 64
_OVERSAMPLING = 4
_MIN_RELATIVE_LIKELIHOOD = 1e-12
_CONTINUOUS_SPREADS = (0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6)
_INTEGER_SPREADS = (1, 2, 3, 4, 5, 6)
# The power of the last path relative to the first, in the two profiles that are tried.
_LAST_PATH_POWERS = (1, 0.1)
_LINK_SNRS = np.array([0, 3, 12, 50, 200], np.float32)
_MAX_AP_COUNT, _MAX_ANTENNA_COUNT = 6, 12
_MIN_COMPONENT_POWER = 2e-3
# A spread must raise the log-likelihood by this much in all, and per candidate.
_MIN_TOTAL_GAIN, _MIN_MEAN_GAIN = 8, 0.6
# The most log-likelihood that one candidate, which may be a false peak, can cost a fit.
_MAX_OUTLIER_PENALTY = 8
# Interference is not quite white, so the estimates scatter more than their posteriors imply.
_COMMON_DELAY_PREFERENCE = 0.3
_REFINEMENT_STEPS = (1 / 4, 1 / 12, 1 / 36, 1 / 108)


class LinkFit(NamedTuple):
    """A path profile along ramps or time shifts, and where it starts for each candidate.

    Attributes:
        spread: The largest excess delay, in symbols.
        has_integer_taps: Whether the paths are whole symbols apart.
        log_likelihood: Summed over the candidates.
        delays, deviations: `[candidate]`, the posterior mean and deviation of that delay.
        common_delay: The first path's delay, if one value fits all candidates.
    """

    spread: float
    has_integer_taps: bool
    log_likelihood: float
    delays: np.ndarray
    deviations: np.ndarray
    common_delay: float | None


class LinkModel:
    """The signals of some candidates at their strongest antennas.

    Attributes:
        shifts, ramps: `[candidate]`, the offsets of the single path that fits each best.
    """

    def __init__(self, search: OffsetSearch, candidates: Candidates) -> None:
        self._model = search.model
        self._sequences = search.sequences[candidates.user, None]
        self.shifts, self.ramps = candidates.shift.astype(float), candidates.ramp.astype(float)
        self._y = search.y[candidates.slot]
        count, _, length = self._y.shape
        energy = self._correlate(np.zeros(1), np.zeros(1)).reshape(count, search.ap_count, -1)
        aps = np.argsort(-energy.sum(axis=-1), axis=1, kind="stable")[:, :_MAX_AP_COUNT]
        self._ap_count = aps.shape[1]
        y = self._y.reshape(count, search.ap_count, -1, length)[np.arange(count)[:, None], aps]
        self._y = y[:, :, : _MAX_ANTENNA_COUNT // self._ap_count].reshape(count, -1, length)

    def refine_offsets(self, refine_shifts: bool, refine_ramps: bool) -> None:
        """Moves `shifts` and `ramps` to the nearest maximum of the likelihood of a single path."""
        for step in _REFINEMENT_STEPS:
            trials, zero = step * np.arange(-2, 3), np.zeros(1)
            if refine_ramps:
                self.ramps += trials[self._find_best_trial(zero, trials)]
            if refine_shifts:
                self.shifts += trials[self._find_best_trial(trials, zero)]

    def select_profile(self, is_ramp: bool, max_spread: float) -> LinkFit:
        """Returns the most likely path profile, which is a single path unless the data reject it.

        Args:
            is_ramp: Whether a delay is a ramp of the opposite sign, and not a time shift.
            max_spread: An exclusive upper limit on the spread, in symbols.
        """
        reach = round((min(max_spread, _CONTINUOUS_SPREADS[-1]) + 1) / _STEP)
        excess, zero = _STEP * np.arange(-reach, reach + 1), np.zeros(1)
        columns = self._build_columns(*((zero, -excess) if is_ramp else (excess, zero)))
        origins = -self.ramps if is_ramp else self.shifts
        # A strong link's peak is narrower than `_STEP`, so averaging over paths needs a finer grid.
        spline = CubicSpline(excess, self._compute_likelihoods(columns[:, :, None]), axis=1)
        paths = spline(np.arange(excess[0], excess[-1], _STEP / _OVERSAMPLING))
        peaks = paths.max(axis=1, keepdims=True)
        cumulative = np.exp(paths - peaks).cumsum(axis=1)

        def fit_single_paths(spread: float) -> LinkFit:
            starts, width = _list_starts(spread), round(spread / _STEP * _OVERSAMPLING)
            first = (reach + starts) * _OVERSAMPLING
            means = (cumulative[:, first + width] - cumulative[:, first - 1]) / (width + 1)
            likelihoods = (
                np.log(means + _MIN_RELATIVE_LIKELIHOOD) + peaks if width else paths[:, first]
            )
            return _fit_start(spread, not spread, origins, starts, likelihoods.sum(axis=-1))

        def fit_multipath(spread: float, is_integer: bool) -> LinkFit:
            starts, fits = _list_starts(spread), []
            for last_path_power in _LAST_PATH_POWERS if spread >= 1 else _LAST_PATH_POWERS[:1]:
                taps, weights = _build_components(spread, is_integer, last_path_power)
                components = weights @ columns[:, reach + starts[:, None] + taps]
                likelihoods = self._compute_likelihoods(components).sum(axis=-1)
                fits.append(_fit_start(spread, is_integer, origins, starts, likelihoods))
            return max(fits, key=lambda fit: fit.log_likelihood)

        best = single = fit_single_paths(0)
        minimum = single.log_likelihood + max(_MIN_TOTAL_GAIN, _MIN_MEAN_GAIN * len(origins))
        for fit_profile, spreads in (
            (fit_single_paths, _CONTINUOUS_SPREADS),
            (functools.partial(fit_multipath, is_integer=True), _INTEGER_SPREADS),
            (functools.partial(fit_multipath, is_integer=False), _CONTINUOUS_SPREADS),
        ):
            previous = -np.inf
            for spread in itertools.takewhile(lambda each: each < max_spread, spreads):
                fit = fit_profile(spread)
                if fit.log_likelihood > max(best.log_likelihood, minimum):
                    best = fit
                # Narrow profiles hardly differ, so the search passes them if there is a spread.
                if fit.log_likelihood < previous and (spread > 1 or best is single):
                    break
                previous = fit.log_likelihood
        return best

    def _compute_likelihoods(self, components: np.ndarray) -> np.ndarray:
        """Maps `[candidate, start, component, symbol]` to logarithms `[candidate, start, ap]`."""
        powers, rotation = np.linalg.eigh(components @ components.conj().mT)
        outputs = rotation.conj().mT @ (components @ self._y.conj().mT[:, None])
        snrs = _LINK_SNRS[:, None] * powers[..., None, :]
        explained = _LINK_SNRS[:, None] / (1 + snrs) @ np.square(np.abs(outputs))
        penalty = np.log1p(snrs).sum(axis=-1, keepdims=True)
        by_antenna = -self._model.window_length * np.log1p(-explained) - penalty
        by_ap = by_antenna.reshape(*by_antenna.shape[:-1], self._ap_count, -1).sum(axis=-1)
        return np.logaddexp.reduce(by_ap, axis=2).astype(float)

    def _build_columns(self, extra_shifts: np.ndarray, extra_ramps: np.ndarray) -> np.ndarray:
        """Returns unit-norm pilots `[candidate, trial, symbol]`, with the phase of their centre."""
        shifts, ramps = self.shifts[:, None] + extra_shifts, self.ramps[:, None] + extra_ramps
        columns = self._model.apply_offsets(self._sequences, shifts, ramps)
        center = (self._model.window_length - 1) / 2 / self._model.pilot_length
        return normalize_rows(columns * np.exp(-2j * np.pi * center * ramps[..., None]))

    def _correlate(self, extra_shifts: np.ndarray, extra_ramps: np.ndarray) -> np.ndarray:
        return np.square(np.abs(self._build_columns(extra_shifts, extra_ramps).conj() @ self._y.mT))

    def _find_best_trial(self, extra_shifts: np.ndarray, extra_ramps: np.ndarray) -> np.ndarray:
        unexplained = 1 + 1 / _LINK_SNRS[-1] - self._correlate(extra_shifts, extra_ramps)
        return np.log(unexplained).sum(axis=-1).argmin(axis=1)


def _list_starts(spread: float) -> np.ndarray:
    """Returns the trial delays of the first path relative to the peak, in units of `_STEP`."""
    return np.arange(-round((spread + 0.5) / _STEP), round(0.5 / _STEP) + 1, 1 if spread < 2 else 2)


def _build_components(
    spread: float, is_integer: bool, last_path_power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a profile's paths in units of `_STEP`, and their weights `[component, path]`.

    The components are the principal ones for white pilots, which keeps the exact problem small.
    """
    width = round(spread / _STEP)
    taps = np.arange(0, width + 1, round(1 / _STEP) if is_integer else 1)
    amplitudes = last_path_power ** (taps / width / 2)
    amplitudes /= np.linalg.norm(amplitudes)
    covariance = np.sinc(_STEP * np.subtract.outer(taps, taps)) * np.outer(amplitudes, amplitudes)
    powers, vectors = np.linalg.eigh(covariance)
    return taps, (vectors[:, powers > _MIN_COMPONENT_POWER].T * amplitudes).astype(np.complex64)


def _fit_start(
    spread: float,
    is_integer: bool,
    origins: np.ndarray,
    starts: np.ndarray,
    likelihoods: np.ndarray,
) -> LinkFit:
    """Fits the distribution of the first path's delay: one value, or uniform over an interval.

    `likelihoods` `[candidate, start]` are logarithms, for the delays `origins + starts × _STEP`.
    """
    step = _INTERPOLATION_STEP
    spline = CubicSpline(starts * _STEP, likelihoods, axis=1)
    starts = np.arange(spline.x[0], spline.x[-1], step)
    likelihoods = spline(starts)
    posterior = softmax(likelihoods, axis=1)
    means = posterior @ starts
    deviations = np.sqrt(np.maximum(posterior @ np.square(starts) - means**2, 0))
    means += origins
    delays = origins[:, None] + starts
    floors = likelihoods.max(axis=1) - _MAX_OUTLIER_PENALTY
    low, high = np.quantile(means, [0.02, 0.98]) + step * np.array([-0.5, 0.5])
    inside = np.where((delays >= low) & (delays <= high), likelihoods, -np.inf)
    uniform = np.maximum(logsumexp(inside, axis=1), floors) + np.log(step / (high - low))
    trials = np.median(means) + np.arange(-0.5, 0.5, step)
    common = sum(
        np.maximum(np.interp(trials, grid, values, left=floor, right=floor), floor)
        for grid, values, floor in zip(delays, likelihoods, floors, strict=True)
    )
    is_common = np.max(common) > uniform.sum() - _COMMON_DELAY_PREFERENCE * len(means)
    return LinkFit(
        spread,
        is_integer,
        float(max(np.max(common), uniform.sum())),
        means,
        deviations,
        float(trials[np.argmax(common)]) if is_common else None,
    )
