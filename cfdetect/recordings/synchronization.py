"""From recordings to radios whose slots have a common numbering."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from cfdetect.errors import Arguments, InputError
from cfdetect.progress import create_progress_bar
from cfdetect.recordings.acquisition import Acquisition, acquire_timing, build_period_error
from cfdetect.recordings.alignment import align_radios
from cfdetect.recordings.levels import measure_levels
from cfdetect.recordings.radio import Radio
from cfdetect.recordings.recording import Recording
from cfdetect.recordings.timing_metric import TimingMetric
from cfdetect.recordings.waveforms import Ofdm, Waveform

# As a fraction of the period. Beyond it, the nearest slot at another radio is a different one.
_MAX_START_SPREAD = 0.5
# A slot that starts less than this before sample 0 counts as complete.
_START_TOLERANCE_SAMPLES = 0.5
_MIN_PERIODIC_SLOT_COUNT, _MIN_PERIODIC_FRACTION = 16, 0.95
_MAX_PERIOD_MULTIPLE = 8
_MIN_BLIND_PILOT_LENGTH = 4
# A radio that ends at most this many slots before the median radio limits the slot count.
_END_TOLERANCE_SLOTS = 2


@dataclasses.dataclass(frozen=True, eq=False)
class KnownOffsets:
    """What need not be estimated. Each array is `[radio]`, or None if it is unknown.

    Attributes:
        start_sample: The sample index of slot 0.
        frequency_offset: In cycles per sample.
        clock_drift: The relative excess of the sample rate.
    """

    start_sample: np.ndarray | None = None
    frequency_offset: np.ndarray | None = None
    clock_drift: np.ndarray | None = None


def synchronize_radios(
    recordings: Sequence[Recording],
    pilots: np.ndarray,
    period_samples: float,
    waveform: Waveform,
    known: KnownOffsets,
    progress: bool = False,
) -> tuple[list[Radio], float]:
    """Estimates each radio's slot start, clock drift, frequency offset and DC offset.

    Args:
        recordings: One per radio.
        pilots: `[symbol, user]`.
        period_samples: The nominal slot period.
        waveform: The waveform of the pilots.
        known: The values that replace estimates.
        progress: Whether to show a progress bar.

    Returns:
        One radio per recording, and the delay of the latest user in symbols.

    Raises:
        InputError: No radio has slots, the period does not fit, or the radios cannot be aligned.
    """
    radios = [Radio(each, measure_levels(each), 0.0, period_samples) for each in recordings]
    radios = [
        radio
        if radio.levels.power
        else dataclasses.replace(radio, exclusion_reason="it is empty or constant")
        for radio in _apply_known_offsets(radios, known, period_samples)
    ]
    if all(radio.exclusion_reason for radio in radios):
        raise InputError(f"nothing was recorded: {_describe_all(radios)} empty or constant")
    metric = TimingMetric(waveform.build_reference(pilots))
    if not _is_searchable(metric, known):
        return radios, 0.0

    found: dict[int, Acquisition] = {}
    with create_progress_bar("synchronizing", len(radios), "radio", progress) as bar:
        for index, radio in enumerate(radios):
            if not radio.exclusion_reason:
                acquisition = acquire_timing(radio, metric, known.frequency_offset is None)
                radios[index] = acquisition.radio
                if acquisition.is_found:
                    found[index] = acquisition
                elif known.start_sample is None:
                    radios[index] = dataclasses.replace(
                        acquisition.radio, exclusion_reason="no slots were found in it"
                    )
            bar.update()
    if not found and known.start_sample is None:
        raise InputError(
            t"no slots were found with a slot period of {period_samples:.10g} samples",
            remedy=t"check {Arguments(slot_period_samples=None)}, the pilots and the waveform, or "
            t"state {Arguments(start_sample=None)} if hardly any user transmitted",
        )
    if not found:
        return radios, 0.0

    coarse = [each.radio for each in found.values()]
    if known.start_sample is None:
        coarse = _renumber_from_first_slot(_match_slot_numbers(coarse, period_samples))
    else:
        coarse = list(
            map(_renumber_to_nearest, coarse, known.start_sample[list(found)], strict=True)
        )
    alignment = align_radios(
        [
            dataclasses.replace(each, radio=radio)
            for each, radio in zip(found.values(), coarse, strict=True)
        ],
        waveform,
        pilots,
        count_common_slots(coarse, waveform.count_samples(len(pilots))),
    )
    aligned = alignment.radios
    if known.start_sample is None:
        _check_slot_occupancy(alignment.occupied_slots, period_samples)
        aligned = _renumber_from_first_slot(aligned)
    for index, radio in zip(found, aligned, strict=True):
        radios[index] = radio
    delay_span = alignment.delay_span
    if known.start_sample is not None:
        delays = {index: radios[index].start_sample - known.start_sample[index] for index in found}
        if isinstance(waveform, Ofdm):
            radios = _set_cyclic_delays(radios, delays, waveform)
        else:
            common_delay = np.median(list(delays.values())) / waveform.samples_per_symbol
            delay_span = max(delay_span + common_delay, 0)
    return _apply_known_offsets(radios, known, period_samples), delay_span


def count_common_slots(radios: Sequence[Radio], slot_samples: int) -> int:
    """Returns the number of slots that at least half of the radios in use recorded.

    Raises:
        InputError: There is no such slot.
    """
    counts = np.array(
        [each.count_slots(slot_samples) for each in radios if not each.exclusion_reason]
    )
    median = np.quantile(counts, 0.5, method="higher")
    count = int(counts[counts >= median - _END_TOLERANCE_SLOTS].min())
    if not count:
        raise InputError("the recordings have no complete slot in common")
    return count


def _describe_all(radios: Sequence[Radio]) -> str:
    return f"{radios[0].recording.name} is" if len(radios) == 1 else "every recording is"


def _apply_known_offsets(
    radios: Sequence[Radio], known: KnownOffsets, period_samples: float
) -> list[Radio]:
    fields = {
        "start_sample": known.start_sample,
        "frequency_offset": known.frequency_offset,
        "period_samples": None
        if known.clock_drift is None
        else period_samples * (1 + known.clock_drift),
    }
    return [
        dataclasses.replace(
            radio, **{name: values[index] for name, values in fields.items() if values is not None}
        )
        for index, radio in enumerate(radios)
    ]


def _set_cyclic_delays(
    radios: Sequence[Radio], delays: dict[int, float], waveform: Ofdm
) -> list[Radio]:
    """Compensates `delays` from a stated start, if only a periodic waveform can have them.

    A radio in which no slots were found gets the median delay.
    """
    if all(-1 <= delay <= waveform.cyclic_prefix_samples + 1 for delay in delays.values()):
        return list(radios)
    median_delay = np.quantile(list(delays.values()), 0.5, method="lower")
    return [
        dataclasses.replace(radio, cyclic_delay_samples=delays.get(index, median_delay))
        for index, radio in enumerate(radios)
    ]


def _is_searchable(metric: TimingMetric, known: KnownOffsets) -> bool:
    """Tests whether a search is needed and possible. Raises `InputError` if only the former."""
    is_stated = known.start_sample is not None and known.frequency_offset is not None
    if is_stated and known.clock_drift is not None:
        return False
    if metric.chip_count >= _MIN_BLIND_PILOT_LENGTH and not metric.has_aliases():
        return True
    if is_stated:
        return False
    raise InputError(
        "these pilots cannot be synchronized blindly, because a shift in time or frequency turns "
        "one pilot into another (as for DFT, Zadoff-Chu or very short pilots)",
        remedy=t"state {Arguments(start_sample=None)} and {Arguments(radio_offset_hz=None)}",
    )


def _match_slot_numbers(radios: Sequence[Radio], period_samples: float) -> list[Radio]:
    """Renumbers the slots so that equal numbers are simultaneous at all radios."""
    first_samples = _compute_first_samples([radio.recording for radio in radios])
    # The slot starts are compared when the last radio starts, in each radio's own sample count.
    elapsed = first_samples.max() - first_samples
    for radio, samples in zip(radios, elapsed, strict=True):
        if samples >= radio.recording.sample_count:
            latest = radios[int(first_samples.argmax())].recording.name
            raise InputError(
                f"the timestamps show that {radio.recording.name} ends before {latest} starts"
            )
    expected = elapsed * [radio.period_samples / period_samples for radio in radios]
    phases = (
        (np.array([radio.start_sample for radio in radios]) - expected)
        / [radio.period_samples for radio in radios]
        % 1
    )
    ordered = np.sort(phases)
    gaps = np.diff(ordered, append=ordered[0] + 1)
    if 1 - gaps.max() > _MAX_START_SPREAD:
        raise InputError(
            f"the radios' slot starts are spread over {1 - gaps.max():.0%} of the period, so "
            "their slots cannot be matched",
            remedy=t"add accurate SigMF timestamps, or state each {Arguments(start_sample=None)}",
        )
    earliest_phase = ordered[(gaps.argmax() + 1) % len(ordered)]
    center = (earliest_phase + (1 - gaps.max()) / 2) * period_samples
    return list(map(_renumber_to_nearest, radios, expected + center, strict=True))


def _compute_first_samples(recordings: Sequence[Recording]) -> np.ndarray:
    """Returns the time of each sample 0 in samples, or zeros unless all have timestamps."""
    times = [each.start_time for each in recordings if each.start_time is not None]
    rate = recordings[0].sample_rate_hz
    if len(times) < len(recordings) or rate is None:
        return np.zeros(len(recordings))
    return (np.array(times) - times[0]) / np.timedelta64(1, "s") * rate


def _renumber_to_nearest(radio: Radio, sample_index: float) -> Radio:
    return _renumber(radio, round((sample_index - radio.start_sample) / radio.period_samples))


def _renumber_from_first_slot(radios: Sequence[Radio]) -> list[Radio]:
    first_slot = max(
        math.ceil((-_START_TOLERANCE_SAMPLES - radio.start_sample) / radio.period_samples)
        for radio in radios
    )
    return [_renumber(radio, first_slot) for radio in radios]


def _renumber(radio: Radio, first_slot: int) -> Radio:
    start_sample = radio.start_sample + first_slot * radio.period_samples
    return dataclasses.replace(radio, start_sample=start_sample)


def _check_slot_occupancy(occupied_slots: np.ndarray, period_samples: float) -> None:
    """Rejects a period that is a fraction of the true one."""
    if len(occupied_slots) < _MIN_PERIODIC_SLOT_COUNT:
        return
    for multiple in range(_MAX_PERIOD_MULTIPLE, 1, -1):
        counts = np.bincount(occupied_slots % multiple)
        if counts.max() >= _MIN_PERIODIC_FRACTION * len(occupied_slots):
            raise build_period_error(
                "the recordings",
                period_samples,
                f"pilots start only every {multiple * period_samples:.10g} samples",
            )
