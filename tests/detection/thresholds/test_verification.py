"""A stored threshold is checked against the detector and the signal."""

import dataclasses

import numpy as np
import pytest

from cfdetect import Detector, InputError, Threshold, calibrate, detect


def compute_energy(y, pilots):
    return (np.abs((pilots / np.linalg.norm(pilots, axis=0)).conj().T @ y) ** 2).sum(axis=(1, 3))


class AdaptingDetector(Detector):
    name = "site"

    def adapt(self, y, pilots):
        pass

    def _score(self, slots):
        return compute_energy(slots.y, slots.pilots)


class OtherAdaptingDetector(AdaptingDetector):
    pass


class WeightedDetector(Detector):
    def __init__(self, name, weight):
        self.name, self.weight = name, np.float32([weight])

    def get_weights(self):
        return [self.weight]

    def _score(self, slots):
        return self.weight * compute_energy(slots.y, slots.pilots)


@pytest.fixture(scope="module")
def slots(draw_slots, draw_pilots):
    return draw_slots(draw_pilots(20, 100), 150, 0.01)


@pytest.mark.parametrize(
    ("original", "other"),
    [
        (AdaptingDetector(), OtherAdaptingDetector()),
        (lambda y, p: compute_energy(y, p), lambda y, p: 2 * compute_energy(y, p)),
        (WeightedDetector("model.keras", 1), WeightedDetector("model.keras", 1.001)),
    ],
    ids=["both_adapt", "both_lambdas", "retrained"],
)
def test_threshold_rejects_other_detector_with_same_name(slots, original, other, tmp_path):
    detect(slots.y, slots.pilots, 1e-2, original).threshold.save(tmp_path / "t.json")
    with pytest.raises(InputError, match=r"set for .*detector.*recalibrate"):
        detect(slots.y[:1], slots.pilots, detector=other, threshold=tmp_path / "t.json")


def test_threshold_accepts_renamed_model(slots):
    threshold = detect(slots.y, slots.pilots, 1e-2, WeightedDetector("a.keras", 1)).threshold
    renamed = WeightedDetector("b.keras", 1)
    assert (
        detect(slots.y, slots.pilots, detector=renamed, threshold=threshold).threshold is threshold
    )


@pytest.mark.parametrize(("amplitude", "activity_prob"), [(2, 0.01), (0.5, 0.01), (1, 0.15)])
def test_threshold_from_other_conditions_is_recomputed(slots, draw_slots, amplitude, activity_prob):
    threshold = detect(slots.y, slots.pilots, 1e-2, compute_energy).threshold
    later = draw_slots(slots.pilots, 150, activity_prob, seed=1)
    detections = detect(
        amplitude * later.y, later.pilots, None, compute_energy, threshold=threshold
    )
    assert detections.threshold != threshold
    assert 0.5e-2 < detections.active[~later.active].mean() < 2e-2


@pytest.mark.parametrize("source", ["labels", "version_1"])
def test_irreplaceable_threshold_raises_on_excess_false_alarms(slots, draw_slots, source):
    threshold = calibrate(slots, 1e-2, compute_energy)
    if source == "version_1":
        absent = dict.fromkeys(("detector_identifier", "probe_scores", "score_statistics"))
        basis = dataclasses.replace(threshold.basis, method="decoys", **absent)
        threshold = Threshold.create(threshold, basis)
    later = draw_slots(slots.pilots, 150, 0.01, seed=1)
    arguments = {"pilots": later.pilots, "detector": compute_energy, "threshold": threshold}
    assert detect(later.y, **arguments).threshold is threshold
    with pytest.raises(InputError, match=r"rate of 0.01, but gives about .* recalibrate"):
        detect(2 * later.y, **arguments)
