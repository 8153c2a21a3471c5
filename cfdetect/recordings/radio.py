"""A recording with the corrections that turn it into slots."""

import dataclasses
import math

import numpy as np

from cfdetect.recordings.levels import SignalLevels
from cfdetect.recordings.recording import Recording
from cfdetect.recordings.waveforms import Ofdm, Waveform


@dataclasses.dataclass(frozen=True, eq=False)
class Radio:
    """One radio's slot timing and impairments. Slot n starts at `start_sample + n·period_samples`.

    Attributes:
        recording: The samples.
        levels: The DC offset, power and clipping.
        start_sample: The fractional sample index at which slot 0 starts.
        period_samples: The slot period as this radio's clock measures it.
        frequency_offset: The frequency at which the users' carrier appears, in cycles per sample.
        timing_metric: The timing metric over one period, in standard deviations, at half-chip
            spacing. Index 0 is the peak. It is None if there was no search.
        cyclic_delay_samples: The delay of a periodic OFDM waveform after a stated start.
        exclusion_reason: Why the radio is not used, or None if it is.
    """

    recording: Recording
    levels: SignalLevels
    start_sample: float
    period_samples: float
    frequency_offset: float = 0.0
    timing_metric: np.ndarray | None = None
    cyclic_delay_samples: float = 0.0
    exclusion_reason: str | None = None

    def compute_starts(self, slot_indices: np.ndarray) -> np.ndarray:
        """Returns the fractional sample index at which each slot starts."""
        return self.start_sample + slot_indices * self.period_samples

    def count_slots(self, slot_samples: int) -> int:
        """Returns the number of slots from slot 0 whose first `slot_samples` were recorded."""
        last_start = self.recording.sample_count - slot_samples + 0.5
        return max(math.floor((last_start - self.start_sample) / self.period_samples) + 1, 0)

    def read_segments(self, starts: np.ndarray, length: int) -> np.ndarray:
        """As `Recording.read_segments`, without the DC offset and the frequency offset."""
        segments = self.recording.read_segments(starts, length, self.levels.dc_offset)
        if self.frequency_offset:
            for indices in (starts[:, None, None], np.arange(length)):
                phasors = np.exp(-2j * np.pi * self.frequency_offset * indices)
                segments *= phasors.astype(np.complex64)
        return segments

    def cut_slots(
        self, waveform: Waveform, slot_indices: np.ndarray, window_length: int, margin: int = 0
    ) -> np.ndarray:
        """Returns the symbols `[slot, antenna, symbol]` of the increasing `slot_indices`."""
        starts = self.compute_starts(slot_indices)
        symbols = waveform.demodulate(self.read_segments, starts, window_length, margin)
        if self.cyclic_delay_samples and isinstance(waveform, Ofdm):
            return waveform.remove_delay(symbols, self.cyclic_delay_samples)
        return symbols
