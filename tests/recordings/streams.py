"""Recordings with known impairments, made independently of the package's modulator."""

import dataclasses

import numpy as np
from scipy.signal import czt

from cfdetect.recordings import Ofdm, SingleCarrier


@dataclasses.dataclass
class Testbed:
    __test__ = False
    streams: list
    pilots: np.ndarray
    active: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    drifts: np.ndarray
    frequencies: np.ndarray


def draw_gaussian(generator, *shape):
    return generator.standard_normal((*shape, 2)).view(complex)[..., 0] / np.sqrt(2)


def build_testbed(
    seed=0,
    slot_count=150,
    radio_count=3,
    antenna_count=1,
    user_count=40,
    pilot_length=24,
    period=70,
    activity=0.1,
    waveform=None,
    has_data=False,
    max_delay=0,
    max_cycles=0.0,
    snr_db=(0, 20),
    gain=None,
):
    """Users keep their gains, integer delays and frequency offsets in all slots."""
    waveform = waveform or SingleCarrier()
    generator = np.random.default_rng(seed)
    pilots = draw_gaussian(generator, pilot_length, user_count)
    pilots /= np.sqrt(np.mean(np.abs(pilots) ** 2, axis=0))
    active = generator.random((slot_count, user_count)) < activity
    if gain is None:
        gain = 10 ** (generator.uniform(*snr_db, (radio_count, user_count)) / 10)
    delays = np.arange(user_count) % (max_delay + 1)
    cycles = generator.uniform(-max_cycles, max_cycles, user_count)
    window = pilot_length + max_delay
    columns = np.zeros((window, user_count), complex)
    columns[np.arange(pilot_length)[:, None] + delays, np.arange(user_count)] = pilots
    columns *= np.exp(2j * np.pi * np.outer(range(window), cycles - cycles.mean()) / pilot_length)
    channel = draw_gaussian(generator, slot_count, radio_count, user_count, antenna_count)
    channel *= np.sqrt(gain * active[:, None])[..., None]
    y = columns @ channel + draw_gaussian(generator, slot_count, radio_count, window, antenna_count)

    step = getattr(waveform, "samples_per_symbol", 1)
    frames = draw_gaussian(generator, slot_count, radio_count, period // step, antenna_count)
    if has_data:
        frames *= np.sqrt(1 + (np.abs(channel) ** 2).sum(axis=2, keepdims=True))
    if isinstance(waveform, Ofdm):
        size, prefix = waveform.fft_size, waveform.cyclic_prefix_samples
        spectrum = draw_gaussian(generator, slot_count, radio_count, size, antenna_count)
        spectrum[:, :, waveform.get_subcarriers(pilot_length)] = y
        symbols = np.fft.ifft(spectrum, axis=2, norm="ortho")
        frames[:, :, : size + prefix] = symbols[:, :, np.arange(-prefix, size)]
    else:
        frames[:, :, :window] = y
    starts = period * generator.uniform(0.3, 0.55, radio_count)
    drifts = generator.uniform(-40e-6, 40e-6, radio_count)
    frequencies = generator.uniform(-0.04, 0.04, radio_count) / step
    streams = []
    for radio in range(radio_count):
        symbols = frames[:, radio].reshape(-1, antenna_count)
        indices = np.arange(slot_count * period + period // 4)
        stream = resample_symbols(
            symbols, starts[radio], step * (1 + drifts[radio]), len(indices), (step > 1) * 0.35
        )
        stream *= np.exp(2j * np.pi * frequencies[radio] * indices)[:, None]
        stream += 3 * draw_gaussian(generator, antenna_count)
        streams.append((stream * 10 ** generator.uniform(-3, -2)).astype(np.complex64))
    return Testbed(streams, pilots, active, y, starts, drifts, frequencies)


def resample_symbols(symbols, start, samples_per_symbol, sample_count, rolloff):
    """Evaluates the Fourier series of the pulse-shaped symbols at each sample."""
    size = 2 * (len(symbols) // 2 + 256)
    bins = np.arange(-size, size)
    edge = np.clip((np.abs(bins + 0.25) / size - 0.5) / max(rolloff, 1e-12) + 0.5, 0, 1)
    response = np.cos(np.pi / 2 * edge) * np.exp(
        -2j * np.pi * bins * start / (samples_per_symbol * size)
    )
    spectrum = np.fft.fft(symbols, size, axis=0)[bins] * response[:, None] / size
    cycles = 1 / (samples_per_symbol * size)
    stream = czt(spectrum, sample_count, np.exp(2j * np.pi * cycles), axis=0)
    return stream * np.exp(2j * np.pi * cycles * bins[0] * np.arange(sample_count))[:, None]
