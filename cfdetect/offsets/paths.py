"""How one path, with a delay and a frequency offset, transforms a pilot."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.errors import InputError

# Padding to a multiple of this avoids large prime factors, which make an FFT slow.
_FFT_SIZE_MULTIPLE = 16


@dataclasses.dataclass(frozen=True)
class PathModel:
    """The received pilot for a delay d in symbols and a frequency offset f in cycles.

    | Domain | Window | Received pilot at sample t |
    |---|---|---|
    | `time` | longer than τ | Σₙ φ[n]·sinc(t − n − d)·exp(j2πft/τ) |
    | `time` | τ (cyclic prefix) | the cyclic band-limited shift of φ by d, times exp(j2πft/τ) |
    | `frequency` | τ | φ[t]·exp(−j2πdt/τ) |

    A delay acts through a *response*: a vector in which the received pilot is linear, and whose
    inner products equal the mean inner products of white pilots. So a basis for some responses
    gives a basis for the delayed versions of every pilot.

    Attributes:
        pilot_domain: `time` or `frequency`.
        pilot_length: τ.
        window_length: The number of received samples per slot.
    """

    pilot_domain: str
    pilot_length: int
    window_length: int

    def __post_init__(self) -> None:
        extra_samples = self.window_length - self.pilot_length
        if extra_samples < 0 or (extra_samples and self.pilot_domain == "frequency"):
            raise InputError(
                f"y has {self.window_length} symbols and the pilots have {self.pilot_length}, "
                f"which is impossible with pilot_domain={self.pilot_domain!r}"
            )

    @property
    def is_cyclic(self) -> bool:
        """Whether delays that differ by τ are the same."""
        return self.window_length == self.pilot_length

    def compute_delay_responses(self, delays: ArrayLike) -> np.ndarray:
        """Returns the response to each delay in symbols, along a new last axis."""
        delays, length = np.asarray(delays, float)[..., None], self.pilot_length
        if not self.is_cyclic:
            lags, weights = self._get_lags()
            return np.sinc(lags - delays) * weights + 0j
        is_time = self.pilot_domain == "time"
        frequencies = np.fft.fftfreq(length) if is_time else np.arange(length) / length
        return np.exp(-2j * np.pi * delays * frequencies) / np.sqrt(length)

    def compute_ramps(self, frequency_offsets: ArrayLike) -> np.ndarray:
        """Returns exp(j2πft/τ) over the window for each f in cycles, along a new last axis."""
        cycles = np.asarray(frequency_offsets, float)[..., None]
        return np.exp(2j * np.pi * cycles * np.arange(self.window_length) / self.pilot_length)

    def apply_responses(self, sequences: np.ndarray, responses: np.ndarray) -> np.ndarray:
        """Filters `sequences` `[..., τ]` with `responses`, whose leading axes broadcast.

        Returns:
            The received sequences, `[..., window_length]`.
        """
        length = self.pilot_length
        if not self.is_cyclic:
            lag_count, taps = responses.shape[-1], responses / self._get_lags()[1]
            size = -(-lag_count // _FFT_SIZE_MULTIPLE) * _FFT_SIZE_MULTIPLE
            spectrum = np.fft.fft(sequences, size) * np.fft.fft(taps, size)
            return np.fft.ifft(spectrum)[..., length - 1 : lag_count]
        if self.pilot_domain == "time":
            return np.fft.ifft(np.fft.fft(sequences) * responses) * np.sqrt(length)
        return sequences * responses * np.sqrt(length)

    def apply_offsets(
        self, sequences: np.ndarray, delays: ArrayLike, frequency_offsets: ArrayLike = 0.0
    ) -> np.ndarray:
        """Returns `sequences` `[..., τ]` as received over paths, `[..., window_length]`.

        Args:
            sequences: The sent pilots, with the symbols along the last axis.
            delays: In symbols. They broadcast against the leading axes of `sequences`.
            frequency_offsets: In cycles. They broadcast likewise.
        """
        delayed = self.apply_responses(sequences, self.compute_delay_responses(delays))
        return delayed * self.compute_ramps(frequency_offsets)

    def _get_lags(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns each lag t − n, and the root of the fraction of the pilot that has it."""
        length, window = self.pilot_length, self.window_length
        lags = np.arange(1 - length, window)
        return lags, np.sqrt(np.minimum(np.minimum(lags, 0) + length, window - lags) / length)
