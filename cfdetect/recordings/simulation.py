"""Continuous recordings of simulated slots, with the impairments of independent radios."""

import dataclasses
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.signal
import sigmf

from cfdetect.atomic import atomic_path
from cfdetect.errors import InputError
from cfdetect.progress import create_progress_bar
from cfdetect.recordings.source import validate_slot_period
from cfdetect.recordings.waveforms import Ofdm, SingleCarrier, Waveform
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, sample_slots
from cfdetect.validation import validate_float

DEFAULT_SAMPLE_RATE_HZ = 1e6
# The range of the start of slot 0, as a fraction of the period.
_START_RANGE = (0.25, 0.5)
_MAX_CLOCK_DRIFT = 40e-6
# As a fraction of the occupied bandwidth.
_MAX_FREQUENCY_OFFSET = 0.05
_MAX_GAIN_DB = 6.0
# Relative to the full scale of 1, and to the radio's mean power.
_MEAN_POWER_DB, _DC_POWER_DB = -30.0, -10.0
_VALUES_PER_BATCH = 2**21


@dataclasses.dataclass(frozen=True, eq=False)
class RadioImpairments:
    """The true impairments of one simulated radio.

    Attributes:
        start_sample: The sample index at which slot 0 starts.
        clock_drift: The relative excess of the sample rate.
        frequency_offset: In cycles per sample.
        gain: The amplitude gain.
        dc_offset: `[antenna]`, after the gain.
    """

    start_sample: float
    clock_drift: float
    frequency_offset: float
    gain: float
    dc_offset: np.ndarray


def list_recording_paths(path: Path, radio_count: int) -> list[Path]:
    """Returns the metadata file of each radio: `rx00.sigmf-meta` and so on for `rx.sigmf-meta`."""
    width = len(str(radio_count - 1))
    return [path.with_stem(f"{path.stem}{index:0{width}}") for index in range(radio_count)]


def write_recordings(
    paths: Sequence[Path],
    slots: SlotSource,
    slot_period_samples: float,
    waveform: Waveform,
    *,
    sample_rate_hz: float = DEFAULT_SAMPLE_RATE_HZ,
    has_payload: bool = False,
    seed: int = 0,
    progress: bool = False,
) -> list[RadioImpairments]:
    """Writes each AP's slots as a SigMF recording with random impairments.

    The pilot window holds `y` with its own noise, so cutting it perfectly gives `slots` back.

    Args:
        paths: The `.sigmf-meta` file of each AP.
        slots: The slots, with `noise_power`.
        slot_period_samples: The nominal number of samples from one slot to the next.
        waveform: The waveform of the pilots.
        sample_rate_hz: The nominal sample rate.
        has_payload: Whether the rest of each period has Gaussian data at the received power of the
            slot's pilots. Otherwise it has only noise.
        seed: The seed of the impairments, the data and the noise between the pilots.
        progress: Whether to show a progress bar.

    Returns:
        The impairments of each radio.

    Raises:
        InputError: The period is shorter than a slot, or `slots` has no noise power.
    """
    sample = sample_slots(slots)
    period = validate_slot_period(slot_period_samples, waveform, sample.window_length)
    sample_rate_hz = validate_float("sample_rate_hz", sample_rate_hz, 1e-3, 1e12)
    if sample.noise_power is None:
        raise InputError("the slots need a noise_power, to fill the rest of each period")
    generator = np.random.default_rng(seed)
    radios = _draw_impairments(sample, period, waveform, generator)
    # Every radio records the last pilot, and none records the whole of a further one.
    shapes = [
        (
            math.ceil(each.start_sample + len(slots) * period * (1 + each.clock_drift)),
            sample.num_antennas,
        )
        for each in radios
    ]
    values_per_slot = sample.num_antennas * max(period, sample.num_aps * sample.window_length)
    with ExitStack() as stack:
        bar = stack.enter_context(create_progress_bar("modulating", len(slots), "slot", progress))
        data_paths = [
            stack.enter_context(atomic_path(path.with_suffix(sigmf.SIGMF_DATASET_EXT)))
            for path in paths
        ]
        streams = [
            np.memmap(path, "<c8", "w+", shape=shape)
            for path, shape in zip(data_paths, shapes, strict=True)
        ]
        first_slot = 0
        for batch in slots.batches(int(np.clip(_VALUES_PER_BATCH // values_per_slot, 1, 256))):
            slot_indices = first_slot + np.arange(len(batch))
            for ap, (radio, stream) in enumerate(zip(radios, streams, strict=True)):
                frames = _build_frames(batch, ap, period, waveform, has_payload, generator)
                starts = radio.start_sample + slot_indices * period * (1 + radio.clock_drift)
                _add_frames(stream, frames, starts, waveform)
            first_slot += len(batch)
            bar.update(len(batch))
        for path, data_path, radio, stream in zip(paths, data_paths, radios, streams, strict=True):
            _apply_impairments(stream, radio)
            global_info = {
                sigmf.DATATYPE_KEY: "cf32_le",
                sigmf.SAMPLE_RATE_KEY: sample_rate_hz,
                sigmf.NUM_CHANNELS_KEY: sample.num_antennas,
                sigmf.RECORDER_KEY: "cfdetect simulate",
                sigmf.DESCRIPTION_KEY: f"Slot period {period:.10g} samples, start "
                f"{radio.start_sample:.3f} samples, clock {radio.clock_drift * 1e6:+.2f} ppm, "
                f"frequency offset {radio.frequency_offset * sample_rate_hz:+.1f} Hz",
            }
            file = sigmf.SigMFFile(global_info=global_info, data_file=data_path)
            file.add_capture(0)
            stack.enter_context(atomic_path(path)).write_text(file.dumps() + "\n", "utf-8")
    return radios


def _draw_impairments(
    sample: Slots, period: float, waveform: Waveform, generator: np.random.Generator
) -> list[RadioImpairments]:
    samples_per_chip = waveform.build_reference(sample.pilots).samples_per_chip
    radios = []
    for ap in range(sample.num_aps):
        power = np.mean(np.abs(sample.y[:, ap].astype(complex)) ** 2) / samples_per_chip
        level = 10 ** ((_MEAN_POWER_DB + _MAX_GAIN_DB * generator.uniform(-1, 1)) / 20)
        dc_offset = _draw_gaussian(generator, (sample.num_antennas,)) * 10 ** (_DC_POWER_DB / 20)
        radios.append(
            RadioImpairments(
                start_sample=period * generator.uniform(*_START_RANGE),
                clock_drift=_MAX_CLOCK_DRIFT * generator.uniform(-1, 1),
                frequency_offset=_MAX_FREQUENCY_OFFSET
                * generator.uniform(-1, 1)
                / samples_per_chip,
                gain=level / math.sqrt(power) if power else 0.0,
                dc_offset=level * dc_offset,
            )
        )
    return radios


def _build_frames(
    batch: Slots,
    ap: int,
    period: float,
    waveform: Waveform,
    has_payload: bool,
    generator: np.random.Generator,
) -> np.ndarray:
    """Returns whole periods `[slot, antenna, symbol]`. For OFDM a symbol is one sample."""
    noise_power = batch.noise_power if batch.true_noise_power is None else batch.true_noise_power
    assert noise_power is not None
    y = batch.y[:, ap].mT
    noise_level = np.sqrt(noise_power[:, ap] * y.any(axis=(1, 2)))[:, None, None]
    if isinstance(waveform, Ofdm):
        size = waveform.fft_size
        spectrum = noise_level * _draw_gaussian(generator, (*y.shape[:2], size))
        spectrum[..., waveform.get_subcarriers(y.shape[2])] = y
        y = scipy.fft.ifft(spectrum, norm="ortho")[
            ..., range(-waveform.cyclic_prefix_samples, size)
        ]
    signal_level = np.sqrt(np.mean(np.abs(y) ** 2, axis=2, keepdims=True))
    length = int(period / _get_pulse_shape(waveform).samples_per_symbol) - y.shape[2]
    remainder = _draw_gaussian(generator, (*y.shape[:2], length))
    return np.concatenate([y, (signal_level if has_payload else noise_level) * remainder], axis=2)


def _add_frames(
    stream: np.ndarray, frames: np.ndarray, starts: np.ndarray, waveform: Waveform
) -> None:
    """Pulse-shapes each frame, and adds it to `stream` at its fractional start."""
    pulse_shape = _get_pulse_shape(waveform)
    indices = np.rint(starts).astype(int)
    pulses = pulse_shape.build_pulses(starts - indices)
    impulses = scipy.signal.upfirdn([1], frames, up=pulse_shape.samples_per_symbol)
    bursts = scipy.signal.fftconvolve(impulses, pulses[:, None], axes=2).mT
    samples = np.asarray(stream)
    for first, burst in zip(indices - pulses.shape[1] // 2, bursts, strict=True):
        low, high = max(first, 0), min(first + len(burst), len(samples))
        samples[low:high] += burst[low - first : high - first]


def _apply_impairments(stream: np.memmap, radio: RadioImpairments) -> None:
    for start in range(0, len(stream), _VALUES_PER_BATCH):
        block = stream[start : start + _VALUES_PER_BATCH]
        phases = 2 * np.pi * radio.frequency_offset * (start + np.arange(len(block)))
        block[:] = radio.gain * block * np.exp(1j * phases)[:, None] + radio.dc_offset
    stream.flush()


def _get_pulse_shape(waveform: Waveform) -> SingleCarrier:
    return waveform if isinstance(waveform, SingleCarrier) else SingleCarrier()


def _draw_gaussian(generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    parts = generator.standard_normal((*shape, 2), np.float32) * math.sqrt(0.5)
    return parts.view(np.complex64)[..., 0]
