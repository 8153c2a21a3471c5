"""The slots of synchronized recordings, cut on demand."""

import functools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.errors import Arguments, InputError
from cfdetect.offsets import OffsetRange
from cfdetect.recordings.radio import Radio
from cfdetect.recordings.reader import RecordingSource, open_streams
from cfdetect.recordings.recording import Recording
from cfdetect.recordings.synchronization import (
    KnownOffsets,
    count_common_slots,
    synchronize_radios,
)
from cfdetect.recordings.waveforms import SingleCarrier, Waveform
from cfdetect.scenario import Scenario
from cfdetect.slots import Slots
from cfdetect.slots.arrays import validate_pilots
from cfdetect.validation import validate_float, validate_integer

MAX_PERIOD_SAMPLES = 2**22
_CHUNK_SLOTS = 64
# Detection reads its calibration sample several times, so that many values are cached.
_CACHE_VALUES = 2**23
# A delay that exceeds an integer by less than this many symbols does not lengthen the window.
_WINDOW_TOLERANCE = 0.25


class RecordedSlots:
    """A `SlotSource` with one AP per radio. Like `Slots` it has a length, slices and `batches`.

    An AP is all zero, which marks an outage, if its radio is excluded or has ended.

    Attributes:
        radios: Each radio's timing, frequency offset and levels.
        pilots: `[symbol, user]`.
        waveform: The waveform of the pilots.
        period_samples: The nominal slot period.
        window_length: The number of symbols per slot. Users' delays add to the pilot length.
        reference_index: The first radio that is not excluded. Sample indices refer to it.
        paths: Every file that it reads.
    """

    def __init__(
        self,
        radios: Sequence[Radio],
        pilots: np.ndarray,
        waveform: Waveform,
        period_samples: float,
        max_delay_symbols: int,
    ) -> None:
        window_length = len(pilots)
        if isinstance(waveform, SingleCarrier):
            period_symbols = int(period_samples / waveform.samples_per_symbol)
            window_length = min(window_length + max(max_delay_symbols, 0), period_symbols)
        self.radios, self.pilots, self.waveform = tuple(radios), pilots, waveform
        self.period_samples, self.window_length = period_samples, window_length
        self.reference_index = [radio.exclusion_reason for radio in radios].index(None)
        self.paths = {path for radio in radios for path in radio.recording.paths}
        self._pilot_samples = waveform.count_samples(len(pilots))
        self._slot_count = count_common_slots(radios, self._pilot_samples)
        self._slot_shape = (len(radios), window_length, radios[0].recording.antenna_count)
        cache_size = max(_CACHE_VALUES // (_CHUNK_SLOTS * math.prod(self._slot_shape)), 1)
        self._get_chunk = functools.lru_cache(cache_size)(self._cut_chunk)

    def __len__(self) -> int:
        return self._slot_count

    def __getitem__(self, index: slice) -> Slots:
        indices = range(len(self))[index]
        if not isinstance(indices, range) or indices.step != 1:
            raise InputError("recordings are read in contiguous ranges of slots, such as [10:20]")
        if not indices:
            return Slots(np.zeros((0, *self._slot_shape), np.complex64), self.pilots)
        first_chunk, offset = divmod(indices.start, _CHUNK_SLOTS)
        chunks = map(self._get_chunk, range(first_chunk, indices[-1] // _CHUNK_SLOTS + 1))
        return Slots(np.concatenate(list(chunks))[offset : offset + len(indices)], self.pilots)

    def batches(self, size: int) -> Iterator[Slots]:
        """Yields consecutive ranges of at most `size` slots."""
        return (self[start : start + size] for start in range(0, len(self), size))

    def fit_window(self, offset_range: OffsetRange | None) -> RecordedSlots:
        """Returns the same slots, in the window that `offset_range` needs."""
        max_delay = offset_range.max_delay_symbols if offset_range else 0
        return RecordedSlots(
            self.radios, self.pilots, self.waveform, self.period_samples, math.ceil(max_delay)
        )

    def compute_sample_indices(self, slot_indices: ArrayLike) -> np.ndarray:
        """Returns the nearest sample to the start of each slot, in the reference radio."""
        starts = self.radios[self.reference_index].compute_starts(np.asarray(slot_indices))
        return np.maximum(np.rint(starts), 0).astype(np.int64)

    def describe(self, first_index: int = 0) -> str:
        """Returns one line per radio, numbered from `first_index`, and the network's sizes."""
        lines = [
            f"AP {index}, {radio.recording.name}: {self._describe_radio(radio, first_index)}"
            for index, radio in enumerate(self.radios, first_index)
        ]
        ap_count, _, antenna_count = self._slot_shape
        lines.append(
            f"Cut {len(self):,} slots: APs {ap_count}, antennas {antenna_count}, symbols "
            f"{self.window_length}, users {self.pilots.shape[1]}. Sample indices are those of AP "
            f"{self.reference_index + first_index}"
        )
        return "\n".join(lines)

    def _describe_radio(self, radio: Radio, first_index: int) -> str:
        if radio.exclusion_reason:
            return f"excluded, because {radio.exclusion_reason}"
        rate, levels = radio.recording.sample_rate_hz, radio.levels
        frequency = (
            f"{radio.frequency_offset * rate:+,.1f} Hz"
            if rate
            else f"{radio.frequency_offset:+.3g} cycles per sample"
        )
        dc_power = max(np.mean(np.abs(levels.dc_offset) ** 2) / levels.power, 1e-30)
        description = (
            f"start {radio.start_sample:,.2f} samples, clock "
            f"{(radio.period_samples / self.period_samples - 1) * 1e6:+.1f} ppm, frequency offset "
            f"{frequency}, DC {10 * math.log10(dc_power):+.1f} dB relative to the signal, "
            f"clipping {levels.clipped_fraction:.2%}"
        )
        if radio.cyclic_delay_samples:
            description += (
                f"; a cyclic delay of {radio.cyclic_delay_samples:.2f} samples is removed"
            )
        if (slot_count := radio.count_slots(self._pilot_samples)) < len(self):
            description += (
                f"; it ends early, and is excluded from slot {slot_count + first_index:,}"
            )
        return description

    def _cut_chunk(self, chunk_index: int) -> np.ndarray:
        first_slot = chunk_index * _CHUNK_SLOTS
        slots = np.arange(first_slot, min(first_slot + _CHUNK_SLOTS, len(self)))
        y = np.zeros((len(slots), *self._slot_shape), np.complex64)
        for ap, radio in enumerate(self.radios):
            recorded = slots[slots < radio.count_slots(self._pilot_samples)]
            if len(recorded) and not radio.exclusion_reason:
                y[: len(recorded), ap] = radio.cut_slots(
                    self.waveform, recorded, self.window_length
                ).mT
        return y


@contextmanager
def open_recordings(
    sources: RecordingSource | Sequence[RecordingSource],
    pilots: ArrayLike,
    slot_period_samples: float,
    *,
    waveform: Waveform | None = None,
    sample_format: str | None = None,
    sample_rate_hz: float | None = None,
    antennas: int | None = None,
    variable: str | None = None,
    start_sample: ArrayLike | None = None,
    radio_offset_hz: ArrayLike | None = None,
    clock_drift_ppm: ArrayLike | None = None,
    progress: bool = False,
) -> Iterator[RecordedSlots]:
    """Synchronizes continuous recordings blindly, and cuts them into slots without loading them.

    Args:
        sources: One per radio: a SigMF file, a raw IQ file, `FILE[:VARIABLE]` in a container that
            `open_slots` reads, or a complex array `[sample]` or `[sample, antenna]`. A SigMF
            archive or collection may hold several radios.
        pilots: `[symbol, user]`.
        slot_period_samples: The nominal number of samples from one slot to the next. It need not
            be an integer.
        waveform: `SingleCarrier` or `Ofdm`. By default there is one sample per symbol.
        sample_format: The format of raw files, such as `"fc32"`, `"sc16"` or `"ci16_be"`.
        sample_rate_hz: The sample rate, for files that do not state it.
        antennas: The number of interleaved channels in a raw file.
        variable: The variable that holds the samples in each container.
        start_sample: The sample index of slot 0, if known. This and the next two arguments are one
            number, or one per radio.
        radio_offset_hz: The frequency at which the users' carrier appears, if known.
        clock_drift_ppm: By how much the sample clock is fast, if known.
        progress: Whether to show a progress bar.

    Yields:
        The slots. Slot 0 is the first that is complete at every radio.

    Raises:
        InputError: A file is unreadable or truncated, the sample rates differ, the period does not
            fit, or no slots are found and `start_sample` is not given.
    """
    waveform = waveform or SingleCarrier()
    pilots = validate_pilots(pilots)
    period_samples = validate_slot_period(slot_period_samples, waveform, len(pilots))
    if isinstance(sources, str | PathLike | np.ndarray | Recording):
        sources = [sources]
    if antennas is not None:
        antennas = validate_integer("antennas", antennas)
    with ExitStack() as stack:
        recordings = open_streams(sources, stack, sample_format, sample_rate_hz, antennas, variable)
        # A recorded network has the same limits as a simulated one.
        Scenario(
            num_aps=len(recordings),
            num_antennas=recordings[0].antenna_count,
            num_users=pilots.shape[1],
            pilot_length=len(pilots),
        )
        _check_lengths(recordings, period_samples, waveform.count_samples(len(pilots)))
        known = _build_known_offsets(recordings, start_sample, radio_offset_hz, clock_drift_ppm)
        radios, delay_span = synchronize_radios(
            recordings, pilots, period_samples, waveform, known, progress
        )
        max_delay_symbols = math.ceil(delay_span - _WINDOW_TOLERANCE)
        yield RecordedSlots(radios, pilots, waveform, period_samples, max_delay_symbols)


def validate_slot_period(period_samples: float, waveform: Waveform, window_length: int) -> float:
    """Returns `period_samples`. Raises `InputError` unless it holds `window_length` symbols."""
    period_samples = validate_float("the slot period", period_samples, 1, MAX_PERIOD_SAMPLES)
    if period_samples < (slot_samples := waveform.count_samples(window_length)):
        raise InputError(
            t"the slot period {Arguments(slot_period_samples=None)} of {period_samples:.10g} is "
            t"shorter than the {slot_samples} samples of a pilot"
        )
    return period_samples


def _check_lengths(recordings: Sequence[Recording], period: float, pilot_samples: int) -> None:
    longest = max(recordings, key=lambda recording: recording.sample_count)
    if 0 < longest.sample_count < pilot_samples:
        raise InputError(
            f"{longest.name} has {longest.sample_count} samples, which is less than one slot "
            f"({pilot_samples} samples of pilots in a period of {period:.10g})"
        )


def _build_known_offsets(
    recordings: Sequence[Recording],
    start_sample: ArrayLike | None,
    radio_offset_hz: ArrayLike | None,
    clock_drift_ppm: ArrayLike | None,
) -> KnownOffsets:
    def broadcast(name: str, value: ArrayLike | None, low: float, high: float) -> np.ndarray | None:
        if value is None:
            return None
        values = [validate_float(name, each, low, high) for each in np.ravel(value).tolist()]
        if len(values) not in (1, len(recordings)):
            raise InputError(
                t"{Arguments(**{name: None})} has {len(values)} values: give 1, or one for each of "
                t"the {len(recordings)} radios"
            )
        return np.broadcast_to(values, len(recordings))

    rate = recordings[0].sample_rate_hz
    limit_hz = rate / 2 if rate else math.inf
    offset_hz = broadcast("radio_offset_hz", radio_offset_hz, -limit_hz, limit_hz)
    if offset_hz is not None and offset_hz.any() and not rate:
        raise InputError(
            t"{Arguments(radio_offset_hz=None)} needs {Arguments(sample_rate_hz=None)}"
        )
    for recording in recordings:
        if recording.datatype.startswith("r") and offset_hz is None:
            raise InputError(
                f"{recording.name} has real samples, not IQ samples",
                remedy=t"state its intermediate frequency with {Arguments(radio_offset_hz=None)}",
            )
    drift_ppm = broadcast("clock_drift_ppm", clock_drift_ppm, -1e4, 1e4)
    return KnownOffsets(
        broadcast("start_sample", start_sample, 0, 2**53),
        None if offset_hz is None else offset_hz / (rate or 1),
        None if drift_ppm is None else drift_ppm * 1e-6,
    )
