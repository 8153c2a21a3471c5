from typing import NamedTuple

import numpy as np
import pytest

from cfdetect.offsets import PathModel
from cfdetect.slots import Slots


class Transmission(NamedTuple):
    slots: Slots
    channel: np.ndarray
    waveforms: np.ndarray


def draw_gaussian(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)


def draw_transmission(gain, model=None, delays=0.0, frequency_offsets=0.0, excess=(0.0,), seed=0):
    """Sends each user over 2 antennas with `gain` `[slot, ap, user]`, at a noise power of 1.

    The channel is `[slot, ap, user, antenna, path]`, and waveforms `[slot, user, path, symbol]`.
    """
    rng, model = np.random.default_rng(seed), model or PathModel("time", 24, 24)
    slot_count, ap_count, user_count = gain.shape
    pilots = draw_gaussian(rng, model.pilot_length, user_count)
    delays = np.broadcast_to(delays, (slot_count, user_count))[..., None] + excess
    waveforms = model.apply_offsets(
        pilots.T[:, None], delays, np.asarray(frequency_offsets)[..., None]
    )
    amplitude = np.sqrt(gain / len(excess))[..., None, None]
    channel = draw_gaussian(rng, *gain.shape, 2, len(excess)) * amplitude
    y = np.einsum("skpt,smknp->smtn", waveforms, channel, optimize=True)
    y = y + draw_gaussian(rng, slot_count, ap_count, model.window_length, 2)
    return Transmission(Slots(y, pilots, gain.any(axis=1)), channel, waveforms)


@pytest.fixture(name="draw_transmission")
def get_transmission_factory():
    return draw_transmission
