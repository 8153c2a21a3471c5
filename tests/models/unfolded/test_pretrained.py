import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit

from cfdetect import Scenario, Simulator, load_detector
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.models.unfolded.model import PRETRAINED_WEIGHTS_PATH
from cfdetect.slots import convert_to_real

SMALL = Scenario(num_aps=4, num_antennas=2, num_users=40, pilot_length=7, activity_prob=0.2)


@pytest.fixture(scope="module")
def scored_short_slots():
    slots = Simulator(Scenario.preset("short"), stream="validation").draw(200)
    return slots, load_detector("unfolded").score_slots(slots)


def test_pretrained_miss_rate_matches_documentation(scored_short_slots):
    slots, scores = scored_short_slots
    miss_rate = np.mean(scores[slots.active] <= compute_threshold(scores[~slots.active], 1e-3))
    # The manual gives 0.035. The margin is the sampling error of 200 slots.
    assert miss_rate == pytest.approx(0.035, abs=0.01)


def test_pretrained_weights_are_under_one_megabyte():
    assert PRETRAINED_WEIGHTS_PATH.stat().st_size < 1e6


def test_scores_are_calibrated_log_odds(scored_short_slots):
    slots, scores = scored_short_slots
    for low, high in ((-6, -2), (-2, 2), (2, 6)):
        in_range = (low < scores) & (scores <= high)
        probabilities = expit(scores[in_range])
        deviation = np.sqrt(np.sum(probabilities * (1 - probabilities)))
        assert abs(slots.active[in_range].sum() - probabilities.sum()) < 5 * deviation


def test_scores_are_permutation_equivariant():
    slots, detector = Simulator(SMALL).draw(20), load_detector("unfolded")
    users = np.random.default_rng(0).permutation(40)
    shuffled = detector.score(slots.y[:, [2, 0, 3, 1], :, ::-1], slots.pilots[:, users])
    # Inverting a covariance in single precision magnifies rounding in a few slots.
    max_differences = np.abs(shuffled - detector.score_slots(slots)[:, users]).max(axis=1)
    assert np.median(max_differences) < 2e-3
    assert max_differences.max() < 0.1


def test_scores_are_independent_of_batch(scored_short_slots):
    slots, scores = scored_short_slots
    single_slot_scores = [
        load_detector("unfolded").score_slots(slots[i : i + 1])[0] for i in range(20)
    ]
    np.testing.assert_allclose(single_slot_scores, scores[:20], atol=0.02)


def test_false_alarms_do_not_cluster_in_slots():
    slots = Simulator(Scenario(), seed=1, stream="validation").draw(600)
    scores = load_detector("unfolded").score_slots(slots)
    false_alarms = ~slots.active & (scores > compute_threshold(scores[~slots.active], 1e-3))
    assert false_alarms.sum(axis=1).max() < 12


def test_new_sizes_do_not_retrace(monkeypatch):
    detector = load_detector("unfolded")
    monkeypatch.setattr("cfdetect.models.Unfolded.call", None)
    for aps, length in ((1, 3), (5, 9)):
        y = np.ones((2, aps, length, 3), complex)
        assert detector.score(y, np.eye(length)).shape == (2, length)


JAX_SCRIPT = """
import numpy as np
from cfdetect.models import load_unfolded
case = np.load("case.npz")
scores = load_unfolded()({"y": case["y"], "pilots": case["pilots"]})
assert "jax" in type(scores).__module__
np.testing.assert_allclose(scores, case["scores"], atol=0.05)
"""


@pytest.mark.slow
def test_jax_scores_match_tensorflow(scored_short_slots, tmp_path):
    slots, scores = scored_short_slots
    np.savez(
        tmp_path / "case",
        y=convert_to_real(slots.y[:2]),
        pilots=convert_to_real(slots.pilots),
        scores=scores[:2],
    )
    environment = os.environ | {"KERAS_BACKEND": "jax"}
    subprocess.run([sys.executable, "-c", JAX_SCRIPT], cwd=tmp_path, env=environment, check=True)
