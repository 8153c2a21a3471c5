import numpy as np
import pytest

from cfdetect.detection.pipeline import detect
from cfdetect.detection.signal_checks import check_side_information
from cfdetect.errors import InputError


@pytest.mark.parametrize(
    ("y_scale", "name", "convert", "message"),
    [
        (1e3, "gain", lambda power: 10 * np.log10(power), "in dB"),
        (1e-6, "gain", lambda power: power * 1e12, "an SNR"),
        (1e-6, "gain", np.sqrt, "an amplitude"),
        (1, "gain", np.sqrt, "an amplitude"),
        (1e-6, "gain", lambda power: power * 1e3, "in mW"),
        (1e-6, "gain", lambda power: power / 1e3, "in W"),
        (1e-6, "gain", lambda power: power * 20, "pilot scale"),
        (1e3, "noise_power", lambda power: 10 * np.log10(power), "in dB"),
        (1e-6, "noise_power", np.sqrt, "an amplitude"),
        (1e-6, "noise_power", lambda power: power * 1e3, "in mW"),
    ],
)
def test_wrong_unit_is_named(factory, y_scale, name, convert, message):
    slots = factory.draw_slots(24, ap_count=8)
    slots = slots.replace(y=slots.y * y_scale, gain=slots.gain * y_scale**2, noise_power=y_scale**2)
    with pytest.raises(InputError, match=f"{name} contradicts.*{message}"):
        check_side_information(slots.replace(**{name: convert(getattr(slots, name))}))


@pytest.mark.parametrize(
    "options",
    [
        {"activity_prob": 0},
        {"snr_db": -8},
        {"snr_db": 60},
        {"snr_db": 30, "activity_prob": 0.4},
        {"ap_count": 1, "antenna_count": 1},
        {"family": "dft", "user_count": 100},
    ],
)
@pytest.mark.parametrize("error_db", [0, 10])
def test_valid_side_information_is_accepted(factory, options, error_db):
    slots = factory.draw_slots(12, **options)
    slots = slots.replace(
        gain=slots.gain * 10 ** factory.rng.normal(0, error_db / 10, slots.gain.shape),
        noise_power=10 ** factory.rng.normal(0, error_db / 20, slots.noise_power.shape),
    )
    for subset in (slots, slots[:0], slots[0], slots[1], slots.replace(noise_power=0)):
        assert check_side_information(subset) is None


def test_detect_checks_only_required_side_information(factory):
    slots = factory.draw_slots(12)
    options = {"threshold": 1.0, "gain": slots.gain * 1e6}
    assert detect(slots.y, slots.pilots, detector="correlation", **options).active.any()
    with pytest.raises(InputError, match="gain contradicts"):
        detect(slots.y, slots.pilots, detector=lambda y, pilots, gain: gain.sum(axis=1), **options)
