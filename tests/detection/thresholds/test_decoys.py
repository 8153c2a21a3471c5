import numpy as np
import pytest
import scipy.stats

from cfdetect.detection.pipeline import detect
from cfdetect.detectors.base import Detector
from cfdetect.scenario import Scenario


def test_decoy_bias_is_corrected(draw_equal_gain_slots, compute_energy):
    def compute_scaled_energy(y, pilots):
        return compute_energy(y, pilots) / pilots.shape[1] ** 3

    slots = draw_equal_gain_slots(600, activity_prob=0)
    detections = detect(slots.y, slots.pilots, 1e-2, compute_scaled_energy)
    assert scipy.stats.gamma(14).sf(detections.threshold * 60**3) == pytest.approx(1e-2, rel=0.3)


@pytest.mark.parametrize("family", ["gaussian", "qpsk", "dft"])
def test_false_alarm_rate_holds_with_active_users(draw_equal_gain_slots, family):
    slots = draw_equal_gain_slots(400, user_count=100, family=family)
    scenario = Scenario(num_users=100, pilot_length=16, pilot_family=family)
    decoys = scenario.unassigned_pilots(100) if family == "dft" else None
    detections = detect(slots.y, slots.pilots, 1e-2, "pooled", decoys=decoys)
    assert 1e-2 / 1.5 < detections.active[~slots.active].mean() < 1e-2 * 1.5
    assert detections.active[slots.active].mean() > 0.99


def test_decoy_has_energy_and_gain_of_source_user(equal_gain_slots, compute_energy):
    slots = equal_gain_slots
    decoy_counts = []

    class SiteDetector(Detector):
        name, needs = "site", ("gain",)

        def __init__(self, users):
            self.users = users

        def with_decoys(self, source_users):
            return SiteDetector(np.concatenate([self.users, source_users]))

        def _score(self, slots):
            norms = np.linalg.norm(slots.pilots, axis=0)
            np.testing.assert_allclose(norms, norms[self.users], rtol=1e-5)
            if slots.num_users > 60:
                np.testing.assert_array_equal(slots.gain[0, 0], self.users)
                decoy_counts.append(slots.num_users - 60)
            return compute_energy(slots.y, slots.pilots)

    detections = detect(slots.y, slots.pilots, 0.1, SiteDetector(np.arange(60)), gain=np.arange(60))
    assert detections.threshold.basis.num_scores >= 1500
    assert set(decoy_counts) == {6}
