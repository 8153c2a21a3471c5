"""The delivered false-alarm rate is within a factor of 2 of the request, for any pilot matrix."""

import numpy as np
import pytest
import scipy.stats

from cfdetect import InputError, Scenario, Threshold, detect, load_detector
from cfdetect.detection.thresholds.null_scores import (
    NullScores,
    compute_user_thresholds,
    has_unequal_rates,
)
from cfdetect.detection.thresholds.samplers import create_null_sampler
from cfdetect.detection.thresholds.support import estimate_support
from cfdetect.scenario import SYNCHRONOUS_PRESETS
from cfdetect.slots import Slots


def build_dft_pilots(length, user_count):
    return np.exp(-2j * np.pi * np.outer(np.arange(length), np.arange(user_count)) / user_count)


@pytest.mark.parametrize(
    ("pilots", "activity_prob", "snr_db"),
    [
        pytest.param(build_dft_pilots(16, 16), 0.6, 10, id="busy_orthogonal"),
        pytest.param(build_dft_pilots(16, 16), 0.5, -3, id="busy_orthogonal_low_snr"),
        pytest.param(build_dft_pilots(20, 100), 0.05, 10, id="truncated_dft"),
        pytest.param(np.eye(20) * 20**0.5, 0.05, 10, id="identity"),
    ],
)
def test_structured_pilots_deliver_requested_rate(draw_slots, pilots, activity_prob, snr_db):
    slots = draw_slots(pilots, 150 if pilots.shape[1] > 20 else 1200, activity_prob, snr_db)
    detections = detect(slots.y, pilots, 1e-2, "pooled")
    assert 0.5e-2 < detections.active[~slots.active].mean() < 2e-2
    assert detections.threshold.basis.method == "rotations"


def test_orthogonal_threshold_matches_gamma_quantile(draw_slots):
    def compute_energy(y, pilots):
        return (np.abs(pilots.conj().T @ y) ** 2).sum(axis=(1, 3)) / len(pilots)

    slots = draw_slots(build_dft_pilots(16, 16), 400, 0.6)
    threshold = detect(slots.y, slots.pilots, 1e-3, compute_energy).threshold
    assert scipy.stats.gamma(16).sf(threshold) == pytest.approx(1e-3, rel=0.4)


def test_small_matrix_gives_each_user_requested_rate(draw_slots, draw_pilots, tmp_path):
    slots = draw_slots(draw_pilots(8, 16), 3000, 0.1)
    detect(slots.y[:2000], slots.pilots, 2e-2, "correlation").threshold.save(tmp_path / "t.json")
    detections = detect(
        slots.y, slots.pilots, detector="correlation", threshold=tmp_path / "t.json"
    )
    assert detections.threshold == Threshold.load(tmp_path / "t.json")
    np.testing.assert_array_equal(detections.active, detections.scores > detections.threshold)

    def compute_user_rates(decisions):
        return (decisions & ~slots.active).sum(axis=0) / (~slots.active).sum(axis=0)

    rates = compute_user_rates(detections.active)
    assert 1e-2 < rates.min() <= rates.max() < 4e-2
    scores = load_detector("correlation").score_slots(slots)
    assert compute_user_rates(scores > np.quantile(scores[~slots.active], 0.98)).max() > 4e-2


def test_user_thresholds_match_shifted_normal_quantiles():
    shifts = np.array([0, 0, 0, 0, 0, 0, 1, -1])
    scores = np.random.default_rng(0).normal(shifts, 1, (20_000, 8))
    null = NullScores.select(scores, np.ones_like(scores, bool), np.arange(len(scores)))
    assert has_unequal_rates(null, 1e-2, 8)
    common, thresholds = compute_user_thresholds(null, 1e-2, 8)
    assert (thresholds[:6] == common).sum() >= 5
    np.testing.assert_allclose(thresholds, shifts + scipy.stats.norm.isf(1e-2), atol=0.08)


def test_repeated_slots_do_not_imply_unequal_rates():
    scores = np.tile(np.random.default_rng(0).normal(size=(30, 100)), (200, 1))
    null = NullScores.select(scores, np.ones_like(scores, bool), np.arange(len(scores)) % 30)
    assert not has_unequal_rates(null, 1e-2, 100)


def test_blind_detector_rejects_reused_pilots(draw_slots, draw_pilots):
    slots = draw_slots(np.tile(draw_pilots(20, 20), 5) * 1j ** np.arange(100), 5)
    with pytest.raises(InputError, match=r"users 0, 20, 40, 60, 80 .* same pilot.* gains"):
        detect(slots.y, slots.pilots, 1e-2, "pooled")


def test_informed_detector_separates_reused_pilots(draw_slots):
    slots = draw_slots(np.tile(build_dft_pilots(6, 6), 3), 600, 0.1)
    side_information = {"gain": slots.gain, "noise_power": 1.0, "activity_prob": 0.1}
    detections = detect(slots.y, slots.pilots, 3e-2, "moment-matching", **side_information)
    assert 1.5e-2 < detections.active[~slots.active].mean() < 6e-2
    assert detections.active[slots.active].mean() > 0.9


def test_correlated_pilots_under_interference_require_labels(draw_slots):
    slots = draw_slots(build_dft_pilots(20, 100), 40)
    rng = np.random.default_rng(0)
    waveforms = rng.normal(0, 30, (40, 1, 20, 2)).view(complex)
    y = slots.y + waveforms * np.exp(2j * np.pi * rng.random((8, 1, 2)))
    # A second interferer keeps the residual anisotropic whichever users are selected.
    y += np.roll(waveforms, 1, axis=0) * np.exp(2j * np.pi * rng.random((8, 1, 2)))
    with pytest.raises(InputError, match=r"users 0, 1, .* too correlated.* labelled slots"):
        detect(y, slots.pilots, 1e-2, "pooled", pilot_check=False)


@pytest.mark.parametrize("name", SYNCHRONOUS_PRESETS)
def test_presets_use_decoys(name):
    pilots = Scenario.preset(name).build_pilot_matrix()
    slots = Slots(np.ones((1, 2, len(pilots), 1), complex), pilots)
    assert create_null_sampler(load_detector("correlation"), slots).method == "decoys"


def test_support_estimate_matches_labels_and_noise_power(draw_slots, draw_pilots):
    slots = draw_slots(draw_pilots(20, 40), 100, 0.1, snr_db=20)
    support = estimate_support(slots.y * 1e-6, slots.pilots / np.linalg.norm(slots.pilots, axis=0))
    assert support.active[slots.active].all()
    assert support.active[~slots.active].mean() < 0.01
    assert support.noise_power.mean() == pytest.approx(1e-12, rel=0.03, abs=0)
