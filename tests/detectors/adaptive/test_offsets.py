import copy

import numpy as np
import pytest

from cfdetect import load_detector
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.offsets import OffsetRange, PathModel
from cfdetect.slots import Slots

pytestmark = pytest.mark.slow

AP_COUNT, USER_COUNT, PILOT_LENGTH, WINDOW_LENGTH = 8, 60, 12, 14
OFFSET_RANGE = OffsetRange("time", (0, 2), 0, (-0.25, 0.25), integer_delays=True)
SPREAD_RANGE = OffsetRange("time", (0, 1), 1, integer_delays=True)


def generate_site_parameters():
    rng = np.random.default_rng(1)
    pilots = rng.standard_normal((PILOT_LENGTH, USER_COUNT, 2)) @ [1, 1j] / np.sqrt(2)
    return pilots, 10 ** rng.uniform(-1.5, 1.5, (AP_COUNT, USER_COUNT))


PILOTS, GAIN = generate_site_parameters()


def draw_delayed_slots(slot_count, seed):
    rng, shape = np.random.default_rng(seed), (slot_count, USER_COUNT)
    active = rng.random(shape) < 0.13
    waveforms = PathModel("time", PILOT_LENGTH, WINDOW_LENGTH).apply_offsets(
        PILOTS.T, rng.integers(0, 3, shape), rng.uniform(-0.25, 0.25, shape)
    )
    fading = rng.standard_normal((slot_count, AP_COUNT, USER_COUNT, 2)) @ [1, 1j]
    noise = rng.standard_normal((slot_count, AP_COUNT, WINDOW_LENGTH, 2)) @ [1, 1j]
    y = (fading * np.sqrt(GAIN) * active[:, None]) @ waveforms + noise
    return Slots(y[..., None] / np.sqrt(2), PILOTS, active)


@pytest.fixture(scope="module")
def adapted_detector():
    """A detector with no range, which was adapted through a copy with one."""
    detector, slots = load_detector("adaptive"), draw_delayed_slots(250, 0)
    detector.with_offset_range(OFFSET_RANGE).adapt(slots.y, slots.pilots)
    return detector


def test_adapting_copy_with_range_estimates_gains_of_original(adapted_detector):
    error_db = 10 * np.log10(adapted_detector.gain / GAIN)[GAIN > 3]
    assert adapted_detector.site_is_fixed
    assert abs(np.median(error_db)) < 1
    assert np.median(np.abs(error_db)) < 1.5


def test_learned_gains_reduce_misses_under_search(adapted_detector):
    slots, miss_counts = draw_delayed_slots(150, 1), []
    for detector in (adapted_detector, load_detector("unfolded")):
        scores = detector.score_slots(slots, OFFSET_RANGE)
        threshold = compute_threshold(scores[~slots.active], 0.005)
        miss_counts.append(np.sum(scores[slots.active] <= threshold))
    assert miss_counts[0] < 0.8 * miss_counts[1]


def test_profile_restores_range_and_scores(adapted_detector, tmp_path):
    slots = draw_delayed_slots(3, 2)
    adapted_detector.save(tmp_path / "site.npz")
    restored = load_detector(str(tmp_path / "site.npz"))
    assert restored.offset_range == OFFSET_RANGE
    expected = adapted_detector.score_slots(slots, OFFSET_RANGE)
    np.testing.assert_array_equal(restored.score_slots(slots), expected)


def test_decoy_detector_searches_same_range(adapted_detector):
    slots, detector = draw_delayed_slots(3, 3), adapted_detector.with_offset_range(OFFSET_RANGE)
    scores = detector.with_decoys(np.zeros(0, int)).score_slots(slots)
    np.testing.assert_array_equal(scores, detector.score_slots(slots))
    extended = slots.replace(pilots=np.hstack([PILOTS, PILOTS[::-1, :2]]), active=None)
    assert detector.with_decoys(np.arange(2)).score_slots(extended).shape == (3, USER_COUNT + 2)


def test_delay_spread_keeps_gains_and_gives_blind_scores(adapted_detector):
    slots, detector = draw_delayed_slots(3, 4), copy.deepcopy(adapted_detector)
    detector.adapt(slots.y, slots.pilots, offset_range=SPREAD_RANGE)
    np.testing.assert_array_equal(detector.gain, adapted_detector.gain)
    expected = load_detector("unfolded").score_slots(slots, SPREAD_RANGE)
    np.testing.assert_array_equal(detector.score_slots(slots, SPREAD_RANGE), expected)
