"""Thresholds and site profiles of release 0.1.0 open, and give the same decisions."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cfdetect import InputError, Scenario, Simulator, Threshold, detect, load_detector

parametrize_method = pytest.mark.parametrize("method", ["decoys", "labels"])


@pytest.fixture
def site_slots(release_directory):
    scenario = Scenario.load(release_directory / "scenarios" / "fixed_site.json")
    return Simulator(scenario, 1, "test").draw(300)


@parametrize_method
@pytest.mark.parametrize("name", ["unfolded", "pooled", "site"])
def test_threshold_keeps_its_value_and_metadata(release_directory, name, method):
    path = release_directory / "thresholds" / f"{name}_{method}.json"
    threshold = Threshold.load(path)
    assert threshold == json.loads(path.read_bytes())["threshold"]
    assert (threshold.basis.false_alarm, threshold.basis.method) == (0.01, method)


@pytest.mark.slow
@parametrize_method
@pytest.mark.parametrize("name", ["unfolded", "pooled", "site"])
def test_threshold_gives_same_decisions(release_directory, expected, site_slots, name, method):
    detector = str(release_directory / "site.npz") if name == "site" else name
    threshold = release_directory / "thresholds" / f"{name}_{method}.json"
    released_decisions = expected[f"threshold_{name}_{method}_active"]
    if released_decisions[~site_slots.active].mean() > 2e-2:
        # The release's decoys gave over twice the requested rate with this small pilot matrix.
        with pytest.raises(InputError, match="recalibrate"):
            detect(site_slots.y, site_slots.pilots, detector=detector, threshold=threshold)
        threshold = float(Threshold.load(threshold))
    detections = detect(site_slots.y, site_slots.pilots, detector=detector, threshold=threshold)
    # A threshold from labels equals one of the scores, so rounding can flip that decision.
    assert (detections.active != released_decisions).sum() <= 1


def test_site_profile_keeps_its_estimates(release_directory, expected):
    detector = load_detector(release_directory / "site.npz")
    assert (detector.slots_seen, detector.site_is_fixed) == (300, expected["site_is_fixed"])
    for name in ("gain", "noise_power", "activity_prob"):
        assert_allclose(getattr(detector, name), expected[f"site_{name}"], rtol=1e-6)


def test_site_profile_is_written_with_released_keys(release_directory, tmp_path):
    load_detector(release_directory / "site.npz").save(tmp_path / "new.npz")
    with np.load(tmp_path / "new.npz") as actual, np.load(release_directory / "site.npz") as stored:
        np.testing.assert_equal(dict(actual), dict(stored))


@pytest.mark.slow
def test_site_profile_gives_same_scores(release_directory, expected, site_slots):
    actual = load_detector(release_directory / "site.npz").score_slots(site_slots[:8])
    assert_allclose(actual, expected["site_scores"], rtol=1e-2, atol=1e-2)
