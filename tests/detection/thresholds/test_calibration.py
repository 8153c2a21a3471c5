import pytest
import scipy.stats

from cfdetect.detection.pipeline import detect
from cfdetect.detection.thresholds import calibrate
from cfdetect.errors import InputError


@pytest.mark.parametrize("rate", [1e-2, 1e-3])
def test_thresholds_on_noise_match_gamma_quantile(draw_equal_gain_slots, compute_energy, rate):
    slots = draw_equal_gain_slots(2500, activity_prob=0)
    detections = detect(slots.y, slots.pilots, rate, compute_energy)
    for threshold in (detections.threshold, calibrate(slots, rate, compute_energy)):
        assert scipy.stats.gamma(14).sf(threshold) == pytest.approx(rate, rel=0.3)


def test_detect_requires_calibration_for_fixed_pilot_detector(equal_gain_slots, compute_energy):
    slots = equal_gain_slots

    def score_fixed_pilots(y, pilots):
        if pilots.shape[1] != 60:
            raise InputError("another pilot matrix")
        return compute_energy(y, pilots)

    with pytest.raises(InputError, match="calibrate it on labelled slots"):
        detect(slots.y, slots.pilots, 1e-2, score_fixed_pilots)
    detections = detect(
        slots.y,
        slots.pilots,
        detector=score_fixed_pilots,
        threshold=calibrate(slots, 1e-2, score_fixed_pilots),
    )
    assert detections.active[~slots.active].mean() == pytest.approx(1e-2, rel=0.05)
    with pytest.raises(InputError, match="needs 10,000 inactive users"):
        calibrate(slots, 1e-3, score_fixed_pilots)
