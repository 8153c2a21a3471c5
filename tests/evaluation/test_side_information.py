"""`evaluate` compares stored side information with the received signal."""

import numpy as np
import pytest

from cfdetect import InputError, Scenario, Simulator, evaluate
from cfdetect.files import open_slots, save_slots

SCENARIO = Scenario(num_aps=6, num_antennas=2, num_users=40, pilot_length=16)


def score_with_gain(y, pilots, gain, noise_power):
    return np.abs(pilots.conj().T @ y).sum(axis=(1, 3))


@pytest.fixture(scope="module")
def slots():
    return Simulator(SCENARIO).draw(40)


def test_correct_gain_is_accepted(slots):
    assert evaluate(slots, [score_with_gain]).num_slots == 40


@pytest.mark.parametrize("scale", [1e-11, 1e6])
def test_gain_in_wrong_unit_raises_input_error(slots, tmp_path, scale):
    scaled_slots = slots.replace(gain=scale * slots.gain)
    save_slots(tmp_path / "slots.npz", scaled_slots)
    with open_slots(tmp_path / "slots.npz", gain_unit="linear") as file:
        for source in (scaled_slots, file):
            with pytest.raises(InputError, match="gain"):
                evaluate(source, ["correlation", score_with_gain])


def test_blind_detector_ignores_wrong_gain(slots):
    assert evaluate(slots.replace(gain=1e6 * slots.gain), ["correlation"]).num_slots == 40


def test_gain_with_stored_true_value_is_not_checked(slots):
    source = slots.replace(gain=1e6 * slots.gain, true_gain=slots.gain)
    assert evaluate(source, [score_with_gain]).num_slots == 40
