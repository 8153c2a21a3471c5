"""Turns users' estimated offsets into a range that a dictionary can hold."""

import dataclasses
import math

import numpy as np

from cfdetect.detection.offset_estimation.aliases import find_alias_in_range
from cfdetect.detection.offset_estimation.links import LinkFit
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PilotDictionary

type Interval = tuple[float, float]

# The least error assumed for an estimate, in cycles or symbols.
_MIN_DEVIATION = 0.02
_MIN_INTEGER_FRACTION, _MAX_INTEGER_ERROR = 0.85, 0.1
# In mean gaps between estimates: the margin of an interval, and the distance of an outlier.
_MARGIN_GAP_COUNT, _MAX_OUTLIER_GAP_COUNT = 4, 12
_MIN_TRIMMED_COUNT, _TRIMMED_FRACTION = 20, 0.08
# If the integer delays occur this often on average, one that occurs once is an error.
_MIN_COUNT_PER_DELAY = 8
# Offsets fill a whole period if no gap between them exceeds this many times the largest expected,
# or a quarter of the period: such a gap saves little, and weaker users may lie in it.
_MAX_GAP_RATIO = 2.5
_SHRINK_FACTOR = 0.85
_MIN_WIDTH = 0.02
_DECIMALS = 2


def unwrap_offsets(offsets: np.ndarray, period: int) -> tuple[np.ndarray, bool]:
    """Cuts periodic offsets at their largest gap.

    Returns:
        The offsets, with a median near zero, and whether they fill the period.
    """
    ordered = np.sort(offsets % period)
    gaps = np.diff(ordered, append=ordered[0] + period)
    cut = ordered[gaps.argmax()] + gaps.max() / 2
    unwrapped = (offsets - cut) % period + cut
    expected_gap = period * math.log(len(offsets) + 1) / len(offsets)
    is_full = gaps.max() < min(max(_MAX_GAP_RATIO * expected_gap, period / 4), period / 2)
    return unwrapped - period * round(float(np.median(unwrapped)) / period), bool(is_full)


def fit_interval(fit: LinkFit, allow_integer: bool) -> tuple[Interval, bool]:
    """Returns the interval of `fit.delays`, and whether all paths lie on an integer grid."""
    values, deviations = fit.delays, np.hypot(fit.deviations, _MIN_DEVIATION)
    if allow_integer and fit.has_integer_taps:
        origin = _round_offset(np.angle(np.exp(2j * np.pi * values).sum()) / (2 * np.pi))
        indices = np.round(values - origin)
        tolerance = np.maximum(2 * deviations, _MAX_INTEGER_ERROR)
        errors = np.abs(values - origin - indices)
        is_on_grid = errors < tolerance
        if is_on_grid.mean() >= _MIN_INTEGER_FRACTION and np.median(errors) < _MAX_INTEGER_ERROR:
            indices = indices[is_on_grid & (deviations <= max(0.25, np.median(deviations)))]
            # Where a first or last tap fades at every antenna, the profile seems one symbol off.
            trim = _TRIMMED_FRACTION if fit.spread else 0
            delays, counts = np.unique(indices, return_counts=True)
            if counts.mean() >= _MIN_COUNT_PER_DELAY:
                indices = indices[np.isin(indices, delays[counts > 1])]
            low, high = np.quantile(indices, [trim, 1 - trim], method="nearest")
            if fit.spread or high > low:
                return (origin + float(low), origin + float(high)), True
    if fit.common_delay is not None:
        return (_round_offset(fit.common_delay, np.median(deviations)),) * 2, False
    is_inlier = _find_inliers(values)
    values, deviations = values[is_inlier], deviations[is_inlier]
    low, high = np.min(values + deviations), np.max(values - deviations)
    low, high = min(low, np.quantile(values, 0.1)), max(high, np.quantile(values, 0.9))
    margin = _MARGIN_GAP_COUNT * (high - low) / len(values)
    return (round(float(low - margin), _DECIMALS), round(float(high + margin), _DECIMALS)), False


def limit_range(offset_range: OffsetRange, pilots: np.ndarray, window_length: int) -> OffsetRange:
    """Shrinks a range until its dictionary is within the size limits and has no alias."""
    while True:
        is_ramp_alias = False
        if _has_dictionary(offset_range, pilots, window_length):
            alias = find_alias_in_range(pilots, offset_range, window_length)
            if alias is None:
                return offset_range
            is_ramp_alias = abs(alias.ramp) > alias.shift
            shrink_frequency = is_ramp_alias and offset_range.pilot_domain == "time"
        else:
            widths = np.ptp([offset_range.delay_symbols, offset_range.frequency_offset_cycles], 1)
            shrink_frequency = widths[1] > widths[0] + offset_range.delay_spread_symbols
        smaller = _shrink_range(offset_range, bool(shrink_frequency))
        if smaller == offset_range:
            return OffsetRange(offset_range.pilot_domain)
        offset_range = smaller


def _find_inliers(values: np.ndarray) -> np.ndarray:
    """Returns a mask without the lowest and the highest value, if they are far from the others."""
    ordered = np.sort(values)
    if len(values) < _MIN_TRIMMED_COUNT:
        return np.ones(len(values), bool)
    max_gap = max(_MAX_OUTLIER_GAP_COUNT * (ordered[-2] - ordered[1]) / len(values), 0.25)
    return (values > ordered[1] - max_gap) & (values < ordered[-2] + max_gap)


def _has_dictionary(offset_range: OffsetRange, pilots: np.ndarray, window_length: int) -> bool:
    try:
        PilotDictionary(pilots, offset_range, window_length)
    except InputError:
        return False
    return True


def _shrink_range(offset_range: OffsetRange, shrink_frequency: bool) -> OffsetRange:
    if shrink_frequency:
        offsets = _shrink_interval(offset_range.frequency_offset_cycles, False)
        return dataclasses.replace(offset_range, frequency_offset_cycles=offsets)
    is_integer, spread = offset_range.integer_delays, offset_range.delay_spread_symbols
    if spread > np.ptp(offset_range.delay_symbols):
        spread = float(np.ptp(_shrink_interval((0, spread), is_integer)))
        return dataclasses.replace(offset_range, delay_spread_symbols=spread)
    delays = _shrink_interval(offset_range.delay_symbols, is_integer)
    return dataclasses.replace(offset_range, delay_symbols=delays)


def _shrink_interval(interval: Interval, is_integer: bool) -> Interval:
    """Returns a narrower interval, which keeps the offsets nearest to zero."""
    low, high = interval
    if high - low < _MIN_WIDTH:
        return ((low + high) / 2,) * 2
    if is_integer:
        return (low + 1, high) if abs(low) > abs(high) else (low, high - 1)
    reduction = (1 - _SHRINK_FACTOR) * (high - low) / 2
    if low < 0 < high:
        limit = max(-low, high) - reduction
        return max(low, -limit), min(high, limit)
    return low + reduction, high - reduction


def _round_offset(value: float, deviation: float = 0) -> float:
    """Rounds to the nearest half within the error of a mean of estimates, or else to decimals."""
    half = round(2 * value) / 2 + 0.0
    return (
        half
        if abs(value - half) < max(2 * _MIN_DEVIATION, deviation / 2)
        else round(float(value), _DECIMALS)
    )
