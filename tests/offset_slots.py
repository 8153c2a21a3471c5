"""Slots with delays, frequency offsets and taps, drawn in NumPy."""

import math

import numpy as np

from cfdetect.offsets import PathModel
from cfdetect.slots import Slots


def draw_offset_slots(offset_range, slot_count=4, snr_db=10, pilots=None, is_cyclic=False):
    """Draws uniform offsets and equal taps for 6 APs, with 6 dB of shadowing around `snr_db`."""
    rng = np.random.default_rng(0)

    def draw_complex_normal(*shape):
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)

    pilots = draw_complex_normal(16, 30) if pilots is None else pilots
    window_length, user_count = pilots.shape
    if offset_range.pilot_domain == "time" and not is_cyclic:
        window_length += math.ceil(offset_range.max_delay_symbols)
    model = PathModel(offset_range.pilot_domain, len(pilots), window_length)
    shape, (low, high) = (slot_count, user_count), offset_range.delay_symbols
    delays = np.floor(rng.uniform(low, high + 1, shape))
    if not offset_range.integer_delays:
        delays = rng.uniform(low, high, shape)
    cycles = rng.uniform(*offset_range.frequency_offset_cycles, shape)
    active = rng.random(shape) < 0.1
    gain = 10 ** (rng.normal(snr_db, 6, (slot_count, 6, user_count)) / 10)
    tap_count = int(offset_range.delay_spread_symbols) + 1
    amplitude = np.sqrt(gain * active[:, None] / tap_count)[..., None]
    y = draw_complex_normal(slot_count, 6, window_length, 2)
    for tap in range(tap_count):
        received = model.apply_offsets(pilots.T, delays + tap, cycles).mT[:, None]
        y += received @ (amplitude * draw_complex_normal(*gain.shape, 2))
    return Slots(
        y, pilots, active, gain, 1.0, 0.1, delay_symbols=delays, frequency_offset_cycles=cycles
    )
