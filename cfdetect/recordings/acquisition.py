"""Coarse synchronization of one radio: its slot start, clock drift and frequency offset.

A block is short enough that drift does not blur its timing metric. The metrics of several blocks
are summed along the line of each drift hypothesis. The line is then extended over the recording
with narrow searches, so the cost grows with the logarithm of its length.
"""

import dataclasses
import math

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import median_abs_deviation

from cfdetect.errors import Arguments, InputError
from cfdetect.recordings.radio import Radio
from cfdetect.recordings.timing_metric import STEPS_PER_CHIP, STEPS_PER_CYCLE, TimingMetric

MAX_CLOCK_DRIFT = 120e-6
# A drift of 50 ppm moves the slots by half a chip over this many chips.
_BLOCK_CHIPS = 10_000
_MIN_BLOCK_SLOTS, _MAX_BLOCK_SLOTS = 4, 64
# A span is a range of consecutive blocks, some of which are searched together.
_SPAN_BLOCKS, _MAX_SPAN_COUNT = 16, 6
_SEARCH_ORDER = (4, 3, 5, 2, 6, 1, 7, 0)
_TRACKING_BLOCK_COUNT, _MAX_JUMP_SEARCH_COUNT = 8, 2
# Levels of the metric, in standard deviations.
_STOPPING_LEVEL, _DETECTION_LEVEL, _TRACKING_LEVEL = 12.0, 7.0, 4.0
# The widths in (frequency, time) steps of the Gaussian filters that match users' own offsets.
_SMOOTHING_WIDTHS = ((0.0, 0.0), (0.7, 1.5), (0.7, 3.0))
# The half-widths of the narrow search, in steps.
_TIME_RADIUS, _FREQUENCY_RADIUS = 6 * STEPS_PER_CHIP, 2 * STEPS_PER_CYCLE
_MAX_DRIFT_HYPOTHESES = 1001
# Relative to the peak. The first sidelobe of a pilot's autocorrelation is below it.
_MIN_EXTENT_LEVEL = 0.08
# The late minus the early metric, relative to the peak, per chip or cycle of error.
_DISCRIMINATOR_SLOPE, _REFINEMENT_COUNT = 3.0, 2
# In chips or cycles, squared: the error of a peak that users' own offsets have widened.
_COARSE_VARIANCE = 0.5


@dataclasses.dataclass(frozen=True, eq=False)
class Acquisition:
    """The outcome of the search.

    Attributes:
        radio: The radio with its coarse timing, up to an integer number of periods.
        is_found: Whether the timing metric has a significant peak.
        variance: The error variance of the peak's position, in chips or cycles squared.
        delay_extent: The largest distance from the peak at which there are users, in chips.
        frequency_extent: The same in cycles.
    """

    radio: Radio
    is_found: bool = False
    variance: float = _COARSE_VARIANCE
    delay_extent: float = 0.0
    frequency_extent: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class _Peak:
    """A line through the blocks: time step `time + slope·(slot − anchor)`."""

    level: float
    anchor: float
    time: float
    slope: float
    frequency_index: int
    widths: tuple[float, float]
    profile: np.ndarray


def acquire_timing(radio: Radio, metric: TimingMetric, search_frequency: bool) -> Acquisition:
    """Finds the slots in one recording.

    Args:
        radio: The recording, with the nominal period and any known frequency offset.
        metric: The timing metric of the pilots.
        search_frequency: Whether the frequency offset is unknown.

    Raises:
        InputError: The slots do not repeat with the nominal period throughout the recording.
    """
    search = _Search(radio, metric)
    max_step = metric.max_frequency_step if search_frequency else 1
    peak = search.find_peak(range(-max_step, max_step + 1))
    radio = dataclasses.replace(radio, timing_metric=peak.profile)
    if peak.level < _DETECTION_LEVEL:
        return Acquisition(radio)
    search.check_single_peak(peak)
    frequency_offset = (peak.frequency_index - max_step) * metric.step_frequency
    search.radio = dataclasses.replace(
        radio, frequency_offset=radio.frequency_offset + frequency_offset
    )
    return search.track_peak(peak)


class _Search:
    def __init__(self, radio: Radio, metric: TimingMetric) -> None:
        self.radio, self.metric = radio, metric
        self.period_steps = radio.period_samples / metric.step_samples
        self.time_steps = range(round(self.period_steps))
        self.slot_count = max(radio.count_slots(metric.reference.sample_count), 1)
        block_size = int(_BLOCK_CHIPS * STEPS_PER_CHIP / self.period_steps)
        block_size = min(max(block_size, _MIN_BLOCK_SLOTS), _MAX_BLOCK_SLOTS)
        self.block_count = math.ceil(self.slot_count / block_size)
        self.max_slope = MAX_CLOCK_DRIFT * self.period_steps

    def find_peak(self, frequency_steps: range) -> _Peak:
        """Searches the whole period in more and more blocks, until a peak is clear."""
        span = min(_SPAN_BLOCKS, self.block_count)
        span_count = min(math.ceil(self.block_count / span), _MAX_SPAN_COUNT)
        offsets = dict.fromkeys(index * span // len(_SEARCH_ORDER) for index in _SEARCH_ORDER)
        peaks = []
        for first_block in np.linspace(0, self.block_count - span, span_count).astype(int):
            centers, maps = [], []
            for count, offset in enumerate(offsets, 1):
                slots = self._get_slots(first_block + offset)
                centers.append(slots.mean())
                maps.append(
                    self.metric.compute_map(self.radio, slots, self.time_steps, frequency_steps)
                )
                if count.bit_count() == 1 or count == len(offsets):
                    peaks.append(self._sum_along_lines(np.array(centers), np.array(maps)))
                    if peaks[-1].level >= _STOPPING_LEVEL:
                        return peaks[-1]
            if peaks[-1].level >= _DETECTION_LEVEL:
                break
        return max(peaks, key=lambda peak: peak.level)

    def check_single_peak(self, peak: _Peak) -> None:
        """Rejects a period that holds several slots."""
        times = np.array(self.time_steps)
        distances = np.minimum(times, len(times) - times)
        is_distant = distances > 0.75 * len(self.metric.reference.sequences) * STEPS_PER_CHIP
        is_peak = is_distant & (peak.profile > max(_DETECTION_LEVEL, peak.level / 2))
        if is_peak.any():
            spacing = distances[is_peak].min() * self.metric.step_samples
            raise self._build_period_error(
                f"pilots start more than once per period, about {spacing:.0f} samples apart"
            )

    def track_peak(self, peak: _Peak) -> Acquisition:
        """Follows `peak` outwards from its anchor to both ends of the recording."""
        time, slope, uncertainty = peak.time, peak.slope, 2 * self.max_slope
        frequency_steps = range(-_FREQUENCY_RADIUS, _FREQUENCY_RADIUS + 1)
        distances, time_axes, maps, profiles = [], [], [], []
        jump_search_count = 0
        blocks = [self._get_slots(index) for index in self._select_tracking_blocks(peak.anchor)]
        for slots in blocks:
            distance = slots.mean() - peak.anchor
            radius = math.ceil(
                _TIME_RADIUS + min(uncertainty * abs(distance), self.period_steps / 2)
            )
            center = round(time + slope * distance)
            time_steps = range(center - radius, center + radius + 1)
            block_map = self.metric.compute_map(self.radio, slots, time_steps, frequency_steps)
            distances.append(distance)
            time_axes.append(np.array(time_steps))
            maps.append(block_map)
            profiles.append(_smooth(block_map, peak.widths, "constant")[_FREQUENCY_RADIUS])
            slopes = slope + _list_slopes(uncertainty, max(map(abs, distances)))
            slopes = slopes[np.abs(slopes) <= self.max_slope]
            times = time + np.arange(-_TIME_RADIUS, _TIME_RADIUS + 1) / 4
            total = sum(
                np.interp(times + slopes[:, None] * each, axis, profile, 0, 0)
                for each, axis, profile in zip(distances, time_axes, profiles, strict=True)
            )
            slope_index, time_index = np.unravel_index(np.argmax(total), np.shape(total))
            time, slope = times[time_index], slopes[slope_index]
            is_near = np.abs(time_axes[-1] - time - slope * distance) <= _TIME_RADIUS
            if profiles[-1][is_near].max(initial=0) > _TRACKING_LEVEL:
                uncertainty = min(uncertainty, _TIME_RADIUS / max(abs(distance), 1))
            elif jump_search_count < _MAX_JUMP_SEARCH_COUNT:
                jump_search_count += 1
                self._check_no_jump(slots, time + slope * distance)

        offsets = np.arange(-_TIME_RADIUS, _TIME_RADIUS + 1)
        total_map = sum(
            np.array([np.interp(time + slope * each + offsets, axis, row) for row in block_map])
            for each, axis, block_map in zip(distances, time_axes, maps, strict=True)
        ) / math.sqrt(len(maps))
        mean_map = np.asarray(total_map) - np.median(total_map)
        sidelobe_level = max(median_abs_deviation(mean_map, axis=None, scale="normal"), 1)
        threshold = max(_DETECTION_LEVEL * sidelobe_level, _MIN_EXTENT_LEVEL * mean_map.max())
        has_users = mean_map >= min(threshold, mean_map.max() / 2)
        frequency_indices, time_indices = np.nonzero(has_users)
        step_samples = self.metric.step_samples
        radio = dataclasses.replace(
            self.radio,
            start_sample=self.radio.start_sample + (time - slope * peak.anchor) * step_samples,
            period_samples=self.radio.period_samples + slope * step_samples,
        )
        variance = _COARSE_VARIANCE
        if not any(peak.widths):
            for _ in range(_REFINEMENT_COUNT):
                radio = self._center_peak(radio, blocks)
            variance = 2 * (sidelobe_level / (_DISCRIMINATOR_SLOPE * mean_map.max())) ** 2
        return Acquisition(
            radio,
            is_found=True,
            variance=variance,
            delay_extent=np.abs(time_indices - _TIME_RADIUS).max() / STEPS_PER_CHIP,
            frequency_extent=np.abs(frequency_indices - _FREQUENCY_RADIUS).max() / STEPS_PER_CYCLE,
        )

    def _center_peak(self, radio: Radio, blocks: list[np.ndarray]) -> Radio:
        """Applies one step of an early-late discriminator, in time and in frequency."""
        steps = range(-1, 2)
        maps = np.array([self.metric.compute_map(radio, slots, steps, steps) for slots in blocks])
        gains = _DISCRIMINATOR_SLOPE * np.maximum(maps.max(axis=(1, 2)), 0)
        centers = np.array([slots.mean() for slots in blocks])
        design = gains[:, None] * np.stack([np.ones(len(blocks)), centers], axis=1)
        # The drift of a short recording is not observable, so it has a prior.
        prior = np.diag([1, (STEPS_PER_CHIP / self.max_slope) ** 2]) * _DETECTION_LEVEL
        offset, slope = self.metric.reference.samples_per_chip * np.linalg.solve(
            design.T @ design + prior, design.T @ (maps[:, 1, 2] - maps[:, 1, 0])
        )
        cycles = gains @ (maps[:, 2, 1] - maps[:, 0, 1]) / (gains @ gains + 1)
        return dataclasses.replace(
            radio,
            start_sample=radio.start_sample + offset,
            period_samples=radio.period_samples + slope,
            frequency_offset=radio.frequency_offset
            + cycles * STEPS_PER_CYCLE * self.metric.step_frequency,
        )

    def _get_slots(self, block: int) -> np.ndarray:
        return np.arange(
            *(each * self.slot_count // self.block_count for each in (block, block + 1))
        )

    def _select_tracking_blocks(self, anchor: float) -> list[int]:
        """Returns evenly spaced blocks, and others at geometric distances, nearest first."""
        anchor_block = int(anchor * self.block_count / self.slot_count)
        blocks = {anchor_block}
        blocks.update(np.linspace(0, self.block_count - 1, _TRACKING_BLOCK_COUNT).astype(int))
        distance = 4
        while distance < self.block_count / _TRACKING_BLOCK_COUNT:
            blocks.update((anchor_block - distance, anchor_block + distance))
            distance *= 4
        return sorted(
            (block for block in blocks if 0 <= block < self.block_count),
            key=lambda block: abs(block - anchor_block),
        )

    def _sum_along_lines(self, centers: np.ndarray, maps: np.ndarray) -> _Peak:
        """Returns the highest peak of the sum of `maps` `[block, frequency, time]`."""
        anchor = float(centers.mean())
        distances = centers - anchor
        slopes = _list_slopes(self.max_slope, np.abs(distances).max() / 2)
        # A tone or coloured noise raises the metric at every time.
        maps = maps - np.median(maps, axis=2, keepdims=True)
        peaks = []
        for widths in _SMOOTHING_WIDTHS:
            smoothed = _smooth(maps, widths, "wrap")
            totals = (
                np.sum(
                    [
                        np.roll(block_map, -round(slope * distance), axis=1)
                        for block_map, distance in zip(smoothed, distances, strict=True)
                    ],
                    axis=0,
                )
                / math.sqrt(len(maps))
                for slope in slopes
            )
            slope, total = max(zip(slopes, totals, strict=True), key=lambda pair: pair[1].max())
            total /= max(median_abs_deviation(total, axis=None, scale="normal"), 1)
            row, time = np.unravel_index(np.argmax(total), total.shape)
            profile = np.roll(total[row], -time)
            peaks.append(_Peak(profile[0], anchor, float(time), slope, int(row), widths, profile))
        return max(peaks, key=lambda peak: peak.level)

    def _check_no_jump(self, slots: np.ndarray, expected_time: float) -> None:
        """Rejects a block that has no pilots at `expected_time` but has them at another time."""
        block_map = self.metric.compute_map(self.radio, slots, self.time_steps, range(-1, 2))
        peak = self._sum_along_lines(slots.mean(keepdims=True), block_map[None])
        error = abs(math.remainder(peak.time - expected_time, self.period_steps))
        if peak.level >= _DETECTION_LEVEL and error > _TIME_RADIUS:
            sample_index = slots[0] * self.radio.period_samples
            raise self._build_period_error(
                f"near sample {sample_index:,.0f} the slots are "
                f"{error * self.metric.step_samples:.0f} samples from where it puts them. The "
                "period is wrong, or the radio dropped samples"
            )

    def _build_period_error(self, cause: str) -> InputError:
        return build_period_error(self.radio.recording.name, self.radio.period_samples, cause)


def build_period_error(subject: str, period_samples: float, cause: str) -> InputError:
    """Builds the error for a slot period that the recording `subject` contradicts."""
    period = Arguments(slot_period_samples=None)
    return InputError(
        t"the slot period {period} of {period_samples:.10g} does not fit {subject}: {cause}"
    )


def _list_slopes(limit: float, distance: float) -> np.ndarray:
    """Returns slopes within ±`limit` that differ by half a step at `distance`, smallest first."""
    count = min(int(2 * limit * distance), _MAX_DRIFT_HYPOTHESES // 2)
    slopes = np.arange(-count, count + 1) * limit / max(count, 1)
    return slopes[np.argsort(np.abs(slopes))]


def _smooth(maps: np.ndarray, widths: tuple[float, float], time_mode: str) -> np.ndarray:
    """Filters `maps` `[..., frequency, time]`, and keeps the variance of their noise near 1."""
    for axis, width, mode in zip((-2, -1), widths, ("constant", time_mode), strict=True):
        if width:
            # Adjacent steps are correlated, with an integrated correlation of about 4/3 steps.
            gain = math.sqrt(max(2 * math.sqrt(math.pi) * width / (4 / 3), 1))
            maps = gain * gaussian_filter1d(maps, width, axis=axis, mode=mode)
    return maps
