import numpy as np
import pytest
import scipy.io

from cfdetect.errors import InputError
from cfdetect.files import load_slots, save_slots
from cfdetect.offsets import PathModel
from cfdetect.slots import Slots


def draw_delayed_slots(slot_count, snr=30):
    """Six APs with two antennas, 50 users, and 20 symbols in a window of 23."""
    rng = np.random.default_rng(0)

    def draw_normal(*shape):
        return rng.normal(0, 0.5**0.5, (*shape, 2)) @ [1, 1j]

    pilots, delays = draw_normal(20, 50), rng.uniform(0, 3, (slot_count, 50))
    gain = snr * rng.lognormal(0, 1.5, (6, 50)) * (rng.random((slot_count, 1, 50)) < 0.06)
    received = PathModel("time", 20, 23).apply_offsets(pilots.T, delays).swapaxes(1, 2)
    y = received[:, None] @ (np.sqrt(gain)[..., None] * draw_normal(slot_count, 6, 50, 2))
    return Slots(y + draw_normal(*y.shape), pilots, delay_symbols=delays)


@pytest.mark.parametrize("name", ["s.npz", "s.mat"])
def test_saved_slots_keep_window_and_true_offsets(tmp_path, name):
    slots = draw_delayed_slots(20, snr=0)
    save_slots(tmp_path / name, slots)
    loaded = load_slots(tmp_path / name)
    np.testing.assert_array_equal(loaded.y, slots.y)
    np.testing.assert_array_equal(loaded.delay_symbols, slots.delay_symbols)


@pytest.mark.parametrize("slot_count", [60, 20], ids=["distinct_sizes", "slots_equal_symbols"])
def test_signal_confirms_longer_window(tmp_path, slot_count):
    slots = draw_delayed_slots(slot_count)
    scipy.io.savemat(tmp_path / "s.mat", {"Y": slots.y.transpose(2, 3, 1, 0), "S": slots.pilots.T})
    loaded = load_slots(tmp_path / "s.mat")
    np.testing.assert_array_equal(loaded.y, slots.y)
    np.testing.assert_array_equal(loaded.pilots, slots.pilots)


def test_unconfirmed_longer_window_needs_stated_axes(tmp_path):
    slots = draw_delayed_slots(60, snr=0)
    scipy.io.savemat(tmp_path / "s.mat", {"Y": slots.y.transpose(2, 3, 1, 0), "S": slots.pilots})
    with pytest.raises(InputError, match="does not fit"):
        load_slots(tmp_path / "s.mat")
    loaded = load_slots(tmp_path / "s.mat", axes="symbol,antenna,ap,slot")
    np.testing.assert_array_equal(loaded.y, slots.y)
