"""A blind measure of whether pilots start at a given time and frequency in each slot period.

R is the covariance, over a block of slots, of the unit-norm windows of chips that start at time t.
With R₀ for R without its diagonal and φₖ for pilot k shifted to frequency f,

    zₖ = τ·φₖᴴ·R₀·φₖ / ‖R₀‖

has mean 0 and variance 1 unless that pilot is present, whatever else the windows hold. The metric
is Σₖ (zₖ + (zₖ² − 1)/2) / √(1.5·K) over the K users. The linear term detects many weak users, and
the quadratic term a few strong ones. Its cost hardly depends on the number of slots in the block.
"""

import math

import numpy as np
import scipy.fft
import scipy.signal

from cfdetect.recordings.radio import Radio
from cfdetect.recordings.waveforms import ChipReference

# Time is searched in steps of half a chip, and frequency in steps of half a cycle.
STEPS_PER_CHIP = STEPS_PER_CYCLE = 2
# As a fraction of the occupied bandwidth.
MAX_FREQUENCY_OFFSET = 1 / 8
# Longer pilots are truncated, and users are subsampled, to bound the memory.
_MAX_CHIP_COUNT, _MAX_TEMPLATE_VALUES = 128, 2**24
_VALUES_PER_CHUNK = 2**20
_EDGE_CHIPS = 8
_ALIAS_USER_COUNT, _MIN_ALIAS_CORRELATION = 8, 0.9


class TimingMetric:
    """The metric for one pilot matrix.

    Attributes:
        reference: The pilots.
        chip_count: The number of chips of each pilot that are used.
        step_samples: The time step, in samples.
        step_frequency: The frequency step, in cycles per sample.
        max_frequency_step: The limit of the frequency search, in steps.
    """

    def __init__(self, reference: ChipReference) -> None:
        self.reference = reference
        self.chip_count = length = min(len(reference.sequences), _MAX_CHIP_COUNT)
        self.step_samples = reference.samples_per_chip / STEPS_PER_CHIP
        self.step_frequency = 1 / (STEPS_PER_CYCLE * length * reference.samples_per_chip)
        self.max_frequency_step = math.ceil(MAX_FREQUENCY_OFFSET * length * STEPS_PER_CYCLE)
        user_step = math.ceil(reference.sequences.shape[1] * length**2 / _MAX_TEMPLATE_VALUES)
        self._chips = chips = _normalize(reference.sequences[:length, ::user_step], axis=0)
        self._templates = [chips[lag:].conj() * chips[:-lag] for lag in range(1, length)]

    def compute_map(
        self, radio: Radio, slot_indices: np.ndarray, time_steps: range, frequency_steps: range
    ) -> np.ndarray:
        """Computes the metric `[frequency, time]` for one block of slots.

        Args:
            radio: The recording. Both offsets are relative to its current timing and frequency.
            slot_indices: The slots of the block.
            time_steps: The consecutive time offsets.
            frequency_steps: The frequency offsets.
        """
        length, user_count = self._chips.shape
        chips = self._read_chips(radio, slot_indices, time_steps)
        cycles = np.outer(frequency_steps, np.arange(1, length)) / (STEPS_PER_CYCLE * length)
        transform = np.exp(-2j * np.pi * cycles).astype(np.complex64)
        chunk_count = math.ceil(
            len(time_steps) * length * max(user_count, len(chips)) / _VALUES_PER_CHUNK
        )
        maps = []
        for times in np.array_split(np.arange(len(time_steps)), min(chunk_count, len(time_steps))):
            indices = times[:, None] + STEPS_PER_CHIP * np.arange(length)
            windows = _normalize(chips.T[indices], axis=1)
            covariance = windows @ windows.conj().swapaxes(1, 2)
            covariance[:, np.arange(length), np.arange(length)] = 0
            covariance = _normalize(covariance.reshape(len(times), -1), 1).reshape(covariance.shape)
            products = np.empty((length - 1, len(times), user_count), np.complex64)
            for lag, template in enumerate(self._templates, 1):
                np.matmul(covariance.diagonal(-lag, 1, 2).copy(), template, out=products[lag - 1])
            z_scores = 2 * length * (transform @ products.reshape(length - 1, -1)).real
            z_scores = z_scores.reshape(len(transform), len(times), user_count)
            maps.append(z_scores.sum(axis=2) + (np.vecdot(z_scores, z_scores) - user_count) / 2)
        return np.concatenate(maps, axis=1) / math.sqrt(1.5 * user_count)

    def has_aliases(self) -> bool:
        """Tests whether a time or frequency shift turns typical pilots into valid pilots."""
        length, user_count = self._chips.shape
        users = np.unique(np.linspace(0, user_count - 1, _ALIAS_USER_COUNT).astype(int))
        size = 2 * STEPS_PER_CYCLE * length
        is_searched = np.abs(scipy.fft.fftfreq(size)) <= MAX_FREQUENCY_OFFSET
        ramps = np.exp(-2j * np.pi * np.outer(np.flatnonzero(is_searched), range(length)) / size)
        is_aliased = np.zeros(len(users), bool)
        for shift in range(length // 4 + 1):
            shifted = _normalize(self._chips[shift:, users], axis=0).T[:, None] * ramps[:, shift:]
            candidates = _normalize(self._chips[: length - shift], axis=0)
            correlation = np.abs(shifted @ candidates.conj()) ** 2
            if not shift:
                # Users may share a pilot, and any pilot resembles itself within half a cycle.
                correlation[:, [0, 1, -1]] = 0
            is_aliased |= correlation.max(axis=(1, 2)) > _MIN_ALIAS_CORRELATION
        return bool(is_aliased.mean() > 0.5)

    def _read_chips(self, radio: Radio, slot_indices: np.ndarray, time_steps: range) -> np.ndarray:
        """Returns the occupied band `[slot·antenna, time step]`, from the first of `time_steps`."""
        reference = self.reference
        divisor = math.gcd(reference.sample_count, len(reference.sequences))
        unit_samples, unit_chips = (
            reference.sample_count // divisor,
            len(reference.sequences) // divisor,
        )
        required_chips = len(time_steps) / STEPS_PER_CHIP + self.chip_count + 2 * _EDGE_CHIPS
        unit_count = scipy.fft.next_fast_len(math.ceil(required_chips / unit_chips))
        sample_count, chip_count = unit_count * unit_samples, unit_count * unit_chips
        edge_steps = _EDGE_CHIPS * STEPS_PER_CHIP
        starts = radio.compute_starts(slot_indices) + reference.prefix_samples
        starts += (time_steps.start - edge_steps) * self.step_samples
        indices = np.rint(starts).astype(int)
        segments = radio.read_segments(indices, sample_count)
        segments *= np.exp(-2j * np.pi * reference.center_frequency * np.arange(sample_count))
        bins = np.rint(scipy.fft.fftfreq(chip_count) * chip_count).astype(int)
        spectrum = scipy.fft.fft(segments)[..., bins]
        spectrum *= np.exp(2j * np.pi * np.outer(starts - indices, bins) / sample_count)[:, None]
        chips = scipy.signal.resample(spectrum, STEPS_PER_CHIP * chip_count, axis=2, domain="freq")
        chips = chips.reshape(-1, chips.shape[2])[:, edge_steps:]
        return (chips / math.sqrt(radio.levels.power)).astype(np.complex64)


def _normalize(values: np.ndarray, axis: int) -> np.ndarray:
    vectors = np.moveaxis(values, axis, -1)
    norm = np.sqrt(np.vecdot(vectors, vectors).real)
    return values * np.expand_dims(1 / np.where(norm > 0, norm, 1), axis)
