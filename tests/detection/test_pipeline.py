import pickle

import numpy as np
import pytest

from cfdetect.detection.pipeline import detect
from cfdetect.errors import InputError


def test_detect_is_deterministic_and_scale_invariant(equal_gain_slots):
    slots = equal_gain_slots
    y, pilots = slots.y[:1], slots.pilots
    first, second = (detect(y, pilots, 1e-2, "pooled") for _ in range(2))
    assert first.threshold == second.threshold
    assert first.active[slots.active[:1]].all()
    np.testing.assert_array_equal(first.active, first.scores > first.threshold)
    np.testing.assert_array_equal(detect(y * 1e-7, pilots / 4, 1e-2, "pooled").active, first.active)


def test_ap_outage_is_reported_and_zero_slot_has_no_detections(equal_gain_slots):
    slots = equal_gain_slots
    y = slots.y.copy()
    y[0], y[1, 3] = 0, np.nan
    detections = detect(y, slots.pilots, detector="pooled", threshold=-1)
    assert detections.dead.sum(axis=1)[:3].tolist() == [7, 1, 0]
    assert detections.active.any(axis=1)[:2].tolist() == [False, True]


def test_stored_threshold_scores_no_decoys(equal_gain_slots, compute_energy, tmp_path):
    slots = equal_gain_slots
    pilot_counts = []

    def record_pilot_count(y, pilots):
        pilot_counts.append(pilots.shape[1])
        return compute_energy(y, pilots)

    first = detect(slots.y, slots.pilots, 1e-2, record_pilot_count)
    first.threshold.save(tmp_path / "t.json")
    pilot_counts.clear()
    second = detect(
        slots.y,
        slots.pilots.round(4) * 3j,
        detector=record_pilot_count,
        threshold=tmp_path / "t.json",
    )
    assert set(pilot_counts) == {60}
    assert second.threshold == first.threshold
    assert second.threshold.basis == pickle.loads(pickle.dumps(first.threshold)).basis


@pytest.mark.parametrize(
    ("build_changes", "message"),
    [
        (lambda slots: {"detector": "correlation"}, "set for detector 'pooled'"),
        (
            lambda slots: {"pilots": np.hstack([slots.pilots[::-1, :1], slots.pilots[:, 1:]])},
            "another pilot matrix",
        ),
        (lambda slots: {"y": slots.y[:, :5]}, "7 APs × 2 antennas"),
        (lambda slots: {"false_alarm": 1e-3}, "rate of 0.01"),
        (lambda slots: {"threshold": 0.5, "false_alarm": 1e-3}, "not both"),
        (lambda slots: {"threshold": np.nan}, "threshold must be"),
        (lambda slots: {"threshold": None, "false_alarm": 1e-8}, "cannot resolve"),
        (lambda slots: {"threshold": None, "false_alarm": 5}, "false_alarm must be"),
        (lambda slots: {"threshold": None, "decoys": 2j * slots.pilots[:, 3:4]}, "a user's pilot"),
        (lambda slots: {"threshold": None, "decoys": np.ones((5, 3))}, "16 symbols"),
        (lambda slots: {"threshold": None, "y": slots.y * 0}, "all zero"),
        (lambda slots: {"detector": lambda y, pilots, gain: None}, "needs gain"),
    ],
)
def test_detect_rejects_invalid_arguments(equal_gain_slots, build_changes, message):
    slots = equal_gain_slots
    arguments = {"y": slots.y, "pilots": slots.pilots, "detector": "pooled"}
    arguments["threshold"] = detect(false_alarm=1e-2, **arguments).threshold
    with pytest.raises(InputError, match=message):
        detect(**arguments | build_changes(slots))
