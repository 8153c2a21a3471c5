"""Estimates each antenna's DC offset, which is constant over both symbols and slots.

Each slot gives one observation x = d + e per antenna: the mean over symbols, less the part that
the users explain. Users are fitted to the signal without its mean, so neither their power nor the
size of d limits the precision. Fading gives e an independent uniform phase in each slot, and the
offset d is what remains coherent across slots.

A user with a constant pilot cannot be fitted that way, and adds its channel to x whenever it is
active. The estimate is robust to such slots, provided that the channel fades.
"""

import dataclasses
import math
from collections.abc import Iterable
from typing import Self

import numpy as np
from scipy.special import gammaincc, gammainccinv

from cfdetect.detection.search_columns import build_search_columns
from cfdetect.detection.signal_checks.constant_pilots import (
    compute_constant_fraction,
    find_constant_pilot_user,
)
from cfdetect.detectors.neural.sparse_fit import SparseFit, fit_slot, select_slot_indices
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import Arguments, InputError
from cfdetect.offsets import OffsetRange
from cfdetect.slots import Slots

# Slots that are fitted to screen for an offset, and to estimate one.
_SCREENING_SLOT_COUNT, _ESTIMATION_SLOT_COUNT = 12, 256
_SCREENING_LEVEL, _SIGNIFICANCE_LEVEL = 1e-2, 1e-5
# With fewer slots, coherence across slots has little power to reveal an offset.
_MIN_COHERENCE_SLOT_COUNT = 8
# Those slots are fitted only if the mean has this many times the energy of another frequency, on
# average over the APs or at any one.
_MIN_MEAN_RATIO, _MIN_PEAK_RATIO = 1.5, 8.0
# The posterior variance of one observation is optimistic by up to about this factor.
_VARIANCE_INFLATION = 3.0
_NULL_SEQUENCE_COUNT = 6
_STATIC_CHANNEL_LEVEL = 0.1
_REWEIGHTING_ITERATION_COUNT = 20
# A user above this SINR is certainly active, and its channel estimate is accurate.
_MIN_ACTIVE_SINR = 5.0
# The mean correlation between a user's channels in two slots is 0 with fading and 1 without.
_MAX_FADING_CORRELATION = 0.5
# Fewer pairs of one user's channels exceed that correlation too often by chance.
_MIN_OWN_PAIR_COUNT = 6


@dataclasses.dataclass(frozen=True, eq=False)
class _Observations:
    """Per-slot estimates of the offset.

    Attributes:
        value: `[slot, ap, antenna]`.
        precision: `[slot, ap, antenna]`: the inverse error variance, 0 for a zeroed antenna.
        channels: For each user, its whitened channel estimates in the slots where it is active.
    """

    value: np.ndarray
    precision: np.ndarray
    channels: dict[int, list[np.ndarray]]

    @classmethod
    def measure(cls, y: np.ndarray, pilots: np.ndarray) -> Self:
        """Fits each slot of `y`, given unit-norm `pilots`."""
        length = len(pilots)
        # The DFT's first row takes the mean, and the others span its orthogonal complement.
        pilot_spectrum = np.fft.fft(pilots, axis=0, norm="ortho")
        users = np.flatnonzero(compute_constant_fraction(pilots) < 1 - 1e-4)
        value = np.zeros((len(y), y.shape[1], y.shape[3]), complex)
        precision = np.zeros(value.shape)
        channels: dict[int, list[np.ndarray]] = {}
        for slot, slot_y in enumerate(y):
            spectrum = np.fft.fft(slot_y.astype(complex), axis=1, norm="ortho")
            fit = fit_slot(spectrum[:, 1:], pilot_spectrum[1:, users])
            pilot_means, channel = (
                pilot_spectrum[0, users[fit.user_indices]],
                fit.estimate_channel(),
            )
            value[slot] = (spectrum[:, 0] - np.tensordot(pilot_means, channel, 1)) / np.sqrt(length)
            variance = (
                fit.ap_power[:, None] * _compute_prediction_variance(fit, pilot_means) / length
            )
            np.divide(slot_y.any(axis=1), variance, out=precision[slot], where=variance > 0)
            for index in np.flatnonzero(fit.compute_sinr() > _MIN_ACTIVE_SINR):
                estimates = channels.setdefault(users[fit.user_indices[index]], [])
                estimates.append(channel[index] * np.sqrt(precision[slot]))
        return cls(value, precision, channels)

    def compute_distance(self, offset: np.ndarray | float) -> np.ndarray:
        """`[slot]`: the squared distance from `offset` per antenna, in error variances."""
        energy = (np.abs(self.value - offset) ** 2 * self.precision).sum(axis=(1, 2))
        return energy / np.maximum(np.count_nonzero(self.precision, axis=(1, 2)), 1)

    def compute_coherence_p_value(self) -> float:
        """The p-value of a uniform phase in each slot. It does not rely on `precision`."""
        weight = np.sqrt(self.precision / (1 + self.compute_distance(0))[:, None, None])
        terms = weight * self.value
        terms /= np.sqrt(1 + (np.abs(terms) ** 2).mean(axis=2, keepdims=True))
        slot_count = terms.any(axis=2).sum(axis=0)
        terms, slot_count = terms[:, slot_count > 1], slot_count[slot_count > 1]
        coherent_energy = (np.abs(terms.sum(axis=0)) ** 2).sum(axis=1) / slot_count
        coherence = coherent_energy / (np.abs(terms) ** 2).sum(axis=(0, 2))
        # For one antenna this is the F-test, whose statistic in this form is Exp(1).
        return _combine_ap_statistics(-(slot_count - 1) * np.log(np.maximum(1 - coherence, 1e-15)))

    def has_significant_offset(self, variance_factor: float) -> bool:
        """Whether the estimate is nonzero, if its variance is this multiple of the model's."""
        squared_z_score = self.estimate_offset()[1] / variance_factor
        return _combine_ap_statistics(squared_z_score) < _SIGNIFICANCE_LEVEL

    def estimate_offset(self) -> tuple[np.ndarray, np.ndarray]:
        """The Cauchy M-estimate `[ap, antenna]`, and its squared z-score `[ap]` per antenna."""
        offset = np.median(self.value.real, axis=0) + 1j * np.median(self.value.imag, axis=0)
        for _ in range(_REWEIGHTING_ITERATION_COUNT):
            weight = (
                self.precision / np.maximum(self.compute_distance(offset) / 2, 1)[:, None, None]
            )
            total_weight = weight.sum(axis=0)
            offset = (weight * self.value).sum(axis=0) / np.where(total_weight > 0, total_weight, 1)
        return offset, (np.abs(offset) ** 2 * total_weight).mean(axis=1)


def estimate_dc_offset(
    sample: Slots, pilot_check: bool = True, offset_range: OffsetRange | None = None
) -> np.ndarray:
    """Estimates the DC offset of every antenna.

    Args:
        sample: Slots without stuck outputs. At most 256 of them are fitted.
        pilot_check: If False, an ambiguous offset is attributed to the user instead of raising.
        offset_range: The users' delays and frequency offsets.

    Returns:
        `[ap, antenna]`, complex64, in the units of `y`. It is 0 where it is not significant.

    Raises:
        InputError: A significant offset may equally be the signal of a user with a constant pilot.
    """
    no_offset = np.zeros((sample.num_aps, sample.num_antennas), np.complex64)
    sample = sample[sample.in_service_mask]
    if not len(sample):
        return no_offset
    user = find_constant_pilot_user(sample.pilots)
    columns = build_search_columns(sample.pilots, offset_range, sample.window_length)
    observations = _measure_significant_offset(Slots(sample.y, columns), user is not None)
    if observations is None or not observations.has_significant_offset(1):
        return no_offset
    offset, squared_z_score = observations.estimate_offset()
    if user is not None:
        if _has_offset_free_slots(observations, offset):
            return no_offset
        if reason := _describe_ambiguity(observations, offset):
            if not pilot_check:
                return no_offset
            raise InputError(
                t"y has a component that is constant over symbols and slots, and user {user} "
                t"(counting from 0) has a constant pilot: {reason}, so a DC offset cannot be "
                t"separated from that user. Subtract the DC offset measured without transmitters, "
                t"or give more slots with fading. If the receivers have no DC offset, add "
                t"{Arguments(pilot_check=False)}"
            )
    is_significant = squared_z_score > _VARIANCE_INFLATION
    return np.where(is_significant[:, None], offset, 0).astype(np.complex64)


def _measure_significant_offset(sample: Slots, has_constant_pilot: bool) -> _Observations | None:
    """The observations of the sample, or None if they are consistent with no offset."""
    if sample.pilot_length == 1:
        return None
    if len(sample) < _MIN_COHERENCE_SLOT_COUNT and not _has_prominent_mean(sample.y):
        return None
    pilots = normalize_pilots(sample.pilots)[0]
    screening_y = sample.y[select_slot_indices(sample, _SCREENING_SLOT_COUNT)]
    observations = screening = _Observations.measure(screening_y, pilots)
    if len(screening_y) < len(sample):
        p_value = screening.compute_coherence_p_value()
        if min(p_value, _compute_mean_p_value(sample.y)) > _SCREENING_LEVEL:
            return None
        indices = select_slot_indices(sample, _ESTIMATION_SLOT_COUNT)
        observations = _Observations.measure(sample.y[indices], pilots)

    is_coherent = observations.compute_coherence_p_value() < _SIGNIFICANCE_LEVEL
    if not is_coherent:
        if len(sample) >= _MIN_COHERENCE_SLOT_COUNT:
            return None
        if has_constant_pilot:
            return observations if _has_repeated_value(observations) else None
        if not screening.has_significant_offset(_VARIANCE_INFLATION):
            return None
    offset = observations.estimate_offset()[0]
    nulls = _measure_null_sequences(screening_y, pilots, offset)
    # In a static channel, unresolved users are coherent across slots along any sequence.
    null_p_value = np.median([null.compute_coherence_p_value() for null in nulls])
    if is_coherent and null_p_value > _STATIC_CHANNEL_LEVEL:
        return observations
    null_score = float(np.mean([null.estimate_offset()[1] for null in nulls]))
    is_significant = screening.has_significant_offset(_VARIANCE_INFLATION * max(null_score, 1))
    return observations if is_significant else None


def _has_prominent_mean(y: np.ndarray) -> bool:
    """Whether the mean over symbols has more energy than the other frequencies, on average.

    This spares live detection of single slots the cost of a fit.
    """
    energy = np.square(np.abs(np.fft.fft(y.astype(complex), axis=2))).sum(axis=(0, 3))
    energy = energy[energy[:, 1:].any(axis=1)]
    ratio = energy[:, 0] / energy[:, 1:].mean(axis=1)
    return not ratio.size or ratio.mean() > _MIN_MEAN_RATIO or ratio.max() > _MIN_PEAK_RATIO


def _compute_mean_p_value(y: np.ndarray) -> float:
    """The coherence p-value of the plain means over symbols, which is cheap for many slots."""
    means = y[:: max(1, len(y) // _ESTIMATION_SLOT_COUNT)].mean(axis=2, dtype=complex)
    power = (np.abs(means) ** 2).mean(axis=2, keepdims=True)
    # Equal power in every slot keeps strong users from dominating.
    precision = np.divide(1, power, out=np.zeros(means.shape), where=power > 0)
    return _Observations(means, precision, {}).compute_coherence_p_value()


def _has_repeated_value(observations: _Observations) -> bool:
    """Whether two slots agree, within their errors, on a value that is significantly nonzero."""
    value, precision = observations.value, observations.precision
    for first, second in zip(*np.triu_indices(len(value), 1), strict=True):
        weight = np.minimum(precision[first], precision[second]) / 2
        count = max(np.count_nonzero(weight), 1)
        sum_energy = (np.abs(value[first] + value[second]) ** 2 * weight).sum()
        difference_energy = (np.abs(value[first] - value[second]) ** 2 * weight).sum()
        # With fading, the sum and the difference have the same distribution at any power.
        if difference_energy < gammainccinv(
            count, _SCREENING_LEVEL
        ) and sum_energy > 2 * gammainccinv(count, _SIGNIFICANCE_LEVEL):
            return True
    return False


def _measure_null_sequences(
    y: np.ndarray, pilots: np.ndarray, offset: np.ndarray
) -> list[_Observations]:
    """Observations of random sequences that were not transmitted, in place of the constant one.

    Rotating each symbol of `y` and of the pilots by the same random phase leaves the users' model
    valid, and turns the estimate of the offset into that of such a sequence.
    """
    residual = np.where(y.any(axis=2, keepdims=True), y - offset[:, None], 0)
    phases = np.random.default_rng(0).random((_NULL_SEQUENCE_COUNT, len(pilots), 1))
    return [
        _Observations.measure(residual * rotation, pilots * rotation)
        for rotation in np.exp(2j * np.pi * phases)
    ]


def _has_offset_free_slots(observations: _Observations, offset: np.ndarray) -> bool:
    """Whether some slots show no offset, which identifies `offset` as an intermittent user."""
    antenna_count = np.maximum(np.count_nonzero(observations.precision, axis=(1, 2)), 1)
    to_zero, to_offset = observations.compute_distance(0), observations.compute_distance(offset)
    is_near_zero = to_zero * antenna_count < gammainccinv(antenna_count, _SCREENING_LEVEL)
    log_likelihood_ratio = (to_offset - to_zero) * antenna_count / max(np.median(to_offset), 1)
    is_offset_free = is_near_zero & (log_likelihood_ratio > -np.log(_SIGNIFICANCE_LEVEL))
    return bool(is_offset_free.mean() > 0.02)


def _describe_ambiguity(observations: _Observations, offset: np.ndarray) -> str | None:
    """Why `offset` may be the channel of a user with a constant pilot, or None if it cannot."""
    if len(observations.value) < _MIN_COHERENCE_SLOT_COUNT:
        return f"there are only {len(observations.value)} slots"
    residual = (observations.value - offset) * np.sqrt(observations.precision)
    own_channels = residual[observations.compute_distance(offset) > _MIN_ACTIVE_SINR]
    correlations = [
        _compute_channel_correlation([own_channels], _MIN_OWN_PAIR_COUNT),
        _compute_channel_correlation(map(np.array, observations.channels.values()), 1),
    ]
    if all(correlation is None for correlation in correlations):
        return "no user is active often enough to show that the channel fades"
    if any((correlation or 0) > _MAX_FADING_CORRELATION for correlation in correlations):
        return "the channel is static"
    return None


def _compute_channel_correlation(
    channel_groups: Iterable[np.ndarray], min_pair_count: int
) -> float | None:
    """The mean correlation of pairs in each group `[slot, ap, antenna]`, or None if too few."""
    correlation_sum, pair_count = 0.0, 0
    for channels in channel_groups:
        norm = np.sqrt((np.abs(channels) ** 2).sum(axis=(1, 2), keepdims=True))
        correlation_sum += np.linalg.norm((channels / norm).sum(axis=0)) ** 2 - len(channels)
        pair_count += math.comb(len(channels), 2)
    return float(correlation_sum / (2 * pair_count)) if pair_count >= min_pair_count else None


def _compute_prediction_variance(fit: SparseFit, pilot_row: np.ndarray) -> float:
    """The posterior variance of one more symbol, whose pilot values are `pilot_row`."""
    cross_covariance = fit.pilots @ (fit.user_power * pilot_row.conj())
    # Summing the MMSE filter's error terms avoids the cancellation in the Schur complement.
    coefficients = (fit.precision @ cross_covariance).conj()
    leakage = fit.user_power @ np.abs(pilot_row - coefficients @ fit.pilots) ** 2
    return float(leakage + fit.noise_power * (1 + np.linalg.norm(coefficients) ** 2))


def _combine_ap_statistics(statistics: np.ndarray) -> float:
    """The p-value of independent Exp(1) statistics, for an effect at all APs or at one."""
    if not len(statistics):
        return 1.0
    sum_p_value = gammaincc(len(statistics), statistics.sum())
    return float(2 * min(sum_p_value, len(statistics) * np.exp(-statistics.max())))
