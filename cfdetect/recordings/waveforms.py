"""How pilot symbols map to samples: single carrier or OFDM.

Synchronization treats both as a sequence of *chips*: samples at the rate of the occupied bandwidth.
Delays are in chips, which `OffsetRange` calls symbols, and frequency offsets are in cycles over the
pilot.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import ClassVar

import numpy as np
import scipy.fft

from cfdetect.errors import Arguments, InputError
from cfdetect.offsets import PathModel
from cfdetect.validation import validate_float, validate_integer

# The tail of a sinc decays slowly: the interpolation error is about 2 / (π²·half-width) at worst.
_SINC_HALF_WIDTH = 768
# Synchronization tolerates a larger error.
_SEARCH_HALF_WIDTH = 96
# In symbols, times the roll-off. The tail of a root-raised cosine decays with their product.
_PULSE_HALF_WIDTH = 6
# The FFT window starts this many samples early, so that a timing error stays in the cyclic prefix.
_WINDOW_ADVANCE_SAMPLES = 2
_MAX_FFT_SIZE = 2**16

# Maps increasing start indices and a length to the samples `[segment, antenna, sample]`.
type SegmentReader = Callable[[np.ndarray, int], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class ChipReference:
    """The pilots as sequences of chips.

    Attributes:
        sequences: `[chip, user]`, with unit norm.
        sample_count: The number of samples that they span.
        center_frequency: The centre of the occupied band, in cycles per sample.
        prefix_samples: The number of samples between the start of a slot and the first chip.
    """

    sequences: np.ndarray
    sample_count: int
    center_frequency: float = 0.0
    prefix_samples: int = 0

    @property
    def samples_per_chip(self) -> float:
        return self.sample_count / len(self.sequences)


@dataclasses.dataclass(frozen=True)
class SingleCarrier:
    """Consecutive pilot symbols, with a root-raised-cosine pulse if they are oversampled.

    Attributes:
        samples_per_symbol: An integer. At 1, the samples are the symbols.
        rolloff: The excess bandwidth of the pulse, from 0 to 1. It has no effect at 1 sample per
            symbol.

    Raises:
        InputError: A field is out of range.
    """

    samples_per_symbol: int = 1
    rolloff: float = 0.35
    pilot_domain: ClassVar[str] = "time"

    def __post_init__(self) -> None:
        vars(self).update(
            samples_per_symbol=validate_integer(
                "samples_per_symbol", self.samples_per_symbol, maximum=256
            ),
            rolloff=validate_float("rolloff", self.rolloff, 0, 1),
        )

    def count_samples(self, window_length: int) -> int:
        """Returns the number of samples that `window_length` symbols occupy."""
        return window_length * self.samples_per_symbol

    def build_reference(self, pilots: np.ndarray) -> ChipReference:
        """Returns the chips of `pilots` `[symbol, user]`."""
        return ChipReference(_normalize_columns(pilots), self.count_samples(len(pilots)))

    def build_pulses(
        self, fractions: np.ndarray, max_half_width: int = _SINC_HALF_WIDTH
    ) -> np.ndarray:
        """Returns the unit-energy pulse `[slot, tap]`, delayed by `fractions` of a sample."""
        oversampling = self.samples_per_symbol
        rolloff = self.rolloff if oversampling > 1 else 0.0
        half_width = round(_PULSE_HALF_WIDTH / max(rolloff, _PULSE_HALF_WIDTH / max_half_width))
        taps = np.arange(-half_width * oversampling, half_width * oversampling + 1)
        if oversampling == 1:
            return np.sinc((taps - fractions[:, None]).astype(np.float32))
        time = (taps - fractions[:, None]) / oversampling
        # The inverse Fourier transform of the flat part and of both edges. It has no singularity.
        pulses = (1 - rolloff) * np.sinc((1 - rolloff) * time) + rolloff * sum(
            np.cos(np.pi * (time + shift)) * np.sinc(rolloff * time + shift)
            for shift in (-0.25, 0.25)
        )
        return (pulses / np.sqrt(oversampling)).astype(np.float32)

    def demodulate(
        self, read_segments: SegmentReader, starts: np.ndarray, window_length: int, margin: int = 0
    ) -> np.ndarray:
        """Applies the matched filter, and samples its output at each symbol.

        Args:
            read_segments: The source of samples.
            starts: `[slot]`: the fractional sample index of the first symbol.
            window_length: The number of symbols per slot.
            margin: The number of additional symbols on each side, for synchronization.

        Returns:
            `[slot, antenna, symbol]`.
        """
        step = self.samples_per_symbol
        indices = np.rint(starts).astype(int)
        pulses = self.build_pulses(
            starts - indices, _SEARCH_HALF_WIDTH if margin else _SINC_HALF_WIDTH
        )
        tap_count = pulses.shape[1]
        segments = read_segments(
            indices - margin * step - tap_count // 2,
            (window_length + 2 * margin - 1) * step + tap_count,
        )
        # A circular correlation does not wrap at these lags, and needs half of fftconvolve's size.
        size = scipy.fft.next_fast_len(segments.shape[2])
        spectrum = scipy.fft.fft(segments, size) * scipy.fft.fft(pulses, size).conj()[:, None]
        return scipy.fft.ifft(spectrum)[..., : (window_length + 2 * margin) * step : step]

    def apply_offsets(
        self, sequences: np.ndarray, delays: np.ndarray, cycles: np.ndarray, margin: int
    ) -> np.ndarray:
        """Returns what `demodulate` gives for `sequences` `[..., symbol]` with these offsets."""
        length = sequences.shape[-1]
        model = PathModel("time", length, length + 2 * margin)
        return model.apply_offsets(sequences, delays + margin, cycles)


@dataclasses.dataclass(frozen=True)
class Ofdm:
    """One OFDM symbol, whose subcarriers carry the pilot. A slot starts with its cyclic prefix.

    Attributes:
        fft_size: The number of samples after the cyclic prefix.
        cyclic_prefix_samples: The length of the cyclic prefix.
        subcarriers: The subcarrier of each pilot symbol. 0 is the carrier, and negative indices are
            below it. By default they are adjacent and centred: −τ//2 to τ − τ//2 − 1.

    Raises:
        InputError: A field is out of range, or a subcarrier is repeated.
    """

    fft_size: int
    cyclic_prefix_samples: int = 0
    subcarriers: Sequence[int] | None = None
    pilot_domain: ClassVar[str] = "frequency"

    def __post_init__(self) -> None:
        size = validate_integer("fft_size", self.fft_size, 2, _MAX_FFT_SIZE)
        prefix = validate_integer("cyclic_prefix_samples", self.cyclic_prefix_samples, 0, size)
        vars(self).update(fft_size=size, cyclic_prefix_samples=prefix)
        if self.subcarriers is not None:
            indices = tuple(
                (validate_integer("a subcarrier", each, -(size // 2), size - 1) + size // 2) % size
                - size // 2
                for each in self.subcarriers
            )
            if len(set(indices)) < len(indices):
                raise InputError(t"{Arguments(subcarriers=None)} repeats a subcarrier")
            vars(self).update(subcarriers=indices)

    def count_samples(self, window_length: int) -> int:
        """Returns the number of samples that the pilot occupies, whatever its length."""
        return self.cyclic_prefix_samples + self.fft_size

    def get_subcarriers(self, pilot_length: int) -> np.ndarray:
        """Returns the signed subcarrier index of each of the `pilot_length` symbols.

        Raises:
            InputError: There is not one subcarrier per pilot symbol.
        """
        count = min(pilot_length, self.fft_size)
        default = np.arange(count) - count // 2
        indices = default if self.subcarriers is None else np.array(self.subcarriers)
        if len(indices) != pilot_length:
            raise InputError(
                f"the pilots have {pilot_length} symbols, but there are {len(indices)} subcarriers"
            )
        return indices

    def build_reference(self, pilots: np.ndarray) -> ChipReference:
        """Returns the chips of `pilots` `[symbol, user]`."""
        indices = self.get_subcarriers(len(pilots))
        chip_count = np.ptp(indices) + 1
        center = indices.min() + chip_count // 2
        spectrum = np.zeros((chip_count, pilots.shape[1]), complex)
        spectrum[indices - center] = pilots
        sequences = _normalize_columns(scipy.fft.ifft(spectrum, axis=0))
        return ChipReference(
            sequences, self.fft_size, center / self.fft_size, self.cyclic_prefix_samples
        )

    def demodulate(
        self, read_segments: SegmentReader, starts: np.ndarray, window_length: int, margin: int = 0
    ) -> np.ndarray:
        """As `SingleCarrier.demodulate`. A `margin` centres the FFT window in the cyclic prefix."""
        prefix = self.cyclic_prefix_samples
        advance = prefix // 2 if margin else min(_WINDOW_ADVANCE_SAMPLES, prefix // 4)
        indices = np.rint(starts).astype(int) + prefix - advance
        subcarriers = self.get_subcarriers(window_length)
        spectrum = scipy.fft.fft(read_segments(indices, self.fft_size), norm="ortho")
        delays = (starts + prefix - indices)[:, None, None]
        return self.remove_delay(spectrum[..., subcarriers], delays)

    def remove_delay(self, symbols: np.ndarray, delay_samples: np.ndarray | float) -> np.ndarray:
        """Removes the phase ramp of a cyclic delay from `symbols` `[..., symbol]`."""
        frequencies = self.get_subcarriers(symbols.shape[-1]) / self.fft_size
        return symbols * np.exp(2j * np.pi * delay_samples * frequencies)

    def apply_offsets(
        self, sequences: np.ndarray, delays: np.ndarray, cycles: np.ndarray, margin: int
    ) -> np.ndarray:
        """As `SingleCarrier.apply_offsets`, with the inter-carrier interference of `cycles`."""
        indices = self.get_subcarriers(sequences.shape[-1])
        chip_count = np.ptp(indices) + 1
        size = min(self.fft_size, 2 * chip_count)
        delayed = sequences * np.exp(-2j * np.pi * delays[..., None] * indices / chip_count)
        spectrum = np.zeros((*delayed.shape[:-1], size), complex)
        spectrum[..., indices % size] = delayed
        # The FFT window is advanced, but `demodulate` rotates it back: the ramp wraps around.
        advance = (self.cyclic_prefix_samples // 2) / self.fft_size
        ramps = np.exp(2j * np.pi * cycles[..., None] * ((np.arange(size) / size + advance) % 1))
        return scipy.fft.fft(scipy.fft.ifft(spectrum) * ramps)[..., indices % size]


type Waveform = SingleCarrier | Ofdm


def _normalize_columns(matrix: np.ndarray) -> np.ndarray:
    return (matrix / np.linalg.norm(matrix, axis=0)).astype(np.complex64)
