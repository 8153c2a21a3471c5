import numpy as np
import pytest

from cfdetect.slots import Slots


def _draw_slots(
    num_slots=3,
    num_aps=6,
    pilot_length=21,
    num_antennas=2,
    num_users=37,
    activity_prob=0.1,
    seed=0,
    noise_power=1.0,
    **overrides,
):
    """Draws slots from the signal model in NumPy, with link SNRs from 0 to 20 dB."""
    assert overrides.keys() <= {"pilots", "gain", "active"}
    rng = np.random.default_rng(seed)

    def draw_complex_normal(*shape):
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)

    pilots = overrides.get("pilots", draw_complex_normal(pilot_length, num_users))
    gain = overrides.get("gain", 10 ** rng.uniform(0, 2, (num_slots, num_aps, num_users)))
    active = overrides.get("active", rng.random((num_slots, num_users)) < activity_prob)
    channel = np.sqrt(gain * active[:, None])[..., None] * draw_complex_normal(
        num_slots, num_aps, num_users, num_antennas
    )
    y = pilots @ channel + np.sqrt(noise_power) * draw_complex_normal(
        num_slots, num_aps, pilot_length, num_antennas
    )
    return Slots(y, pilots, active, gain, noise_power, activity_prob)


@pytest.fixture(scope="session")
def draw_slots():
    return _draw_slots
