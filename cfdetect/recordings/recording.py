"""One radio's continuous stream of samples."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from cfdetect.errors import InputError

# Segments that are separated by fewer samples than this are read together.
_MAX_GAP_SAMPLES = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Recording:
    """The samples of one radio, which are read on demand.

    Attributes:
        name: The name in reports and error messages.
        sample_count: The number of samples per antenna.
        antenna_count: The number of channels.
        fetch: Returns a contiguous range of samples, `[sample]` or `[sample, antenna]`.
        sample_rate_hz: The nominal sample rate, if known.
        start_time: The time of sample 0, if known.
        datatype: The SigMF data type. It starts with `r` if there is no quadrature component.
        paths: The files that it is read from.
        first_sample_index: The index that the metadata gives to sample 0.
        data_path: The file that holds the samples and nothing else, if there is one.
    """

    name: str
    sample_count: int
    antenna_count: int
    fetch: Callable[[slice], np.ndarray]
    sample_rate_hz: float | None = None
    start_time: np.datetime64 | None = None
    datatype: str = "cf32_le"
    paths: tuple[Path, ...] = ()
    first_sample_index: int = 0
    data_path: Path | None = None

    @classmethod
    def from_array(cls, name: str, samples: ArrayLike) -> Self:
        """Wraps complex `samples`, `[sample]` or `[sample, antenna]`.

        Raises:
            InputError: `samples` is real or has another shape.
        """
        array = np.asarray(samples)
        if array.dtype.kind != "c" or array.ndim not in (1, 2):
            raise InputError(
                f"{name} must be a complex array [sample] or [sample, antenna], not {array.dtype} "
                f"of shape {array.shape}"
            )
        return cls(name, len(array), array.shape[1] if array.ndim == 2 else 1, array.__getitem__)

    def read_segments(
        self, starts: np.ndarray, length: int, dc_offset: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """Reads `length` samples from each of the increasing indices `starts`.

        Args:
            starts: `[segment]`, integer.
            length: The number of samples per segment.
            dc_offset: `[antenna]`, which is subtracted.

        Returns:
            `[segment, antenna, sample]`, complex64. Samples that are outside the recording or not
            finite are 0.
        """
        groups = np.split(starts, np.flatnonzero(np.diff(starts) > length + _MAX_GAP_SAMPLES) + 1)
        segments = []
        for group in groups:
            first, stop = int(group[0]), int(group[-1]) + length
            block = np.zeros((self.antenna_count, stop - first), np.complex64)
            low, high = max(first, 0), min(stop, self.sample_count)
            if low < high:
                samples = np.reshape(self.fetch(slice(low, high)), (high - low, -1)) - dc_offset
                block[:, low - first : high - first] = np.where(np.isfinite(samples), samples, 0).T
            segments.append(sliding_window_view(block, length, axis=1)[:, group - first])
        return np.concatenate(segments, axis=1).swapaxes(0, 1)
