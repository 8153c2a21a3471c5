import numpy as np
import pytest

from cfdetect.detection.pipeline import detect
from cfdetect.detection.signal_checks import correct_source


@pytest.mark.parametrize("family", ["gaussian", "dft"])
@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("rows", [slice(None), slice(5, 12)])
def test_stuck_ap_equals_zeroed_ap(factory, family, is_quantized, rows):
    slots = factory.draw_slots(20, family)
    y = np.round(slots.y * 8) if is_quantized else slots.y
    results = []
    for value in (0, 300 + 300j):
        y[rows, 2] = value
        results.append(detect(y, slots.pilots, detector="correlation", threshold=1.0))
    expected, actual = results
    assert actual.dead[rows, 2].all()
    np.testing.assert_array_equal(actual.dead, expected.dead)
    np.testing.assert_array_equal(actual.scores, expected.scores)


@pytest.mark.parametrize("family", ["gaussian", "dft"])
def test_stuck_antenna_is_zeroed_and_reported(factory, family):
    slots = factory.draw_slots(1, family)
    expected = slots.y.copy()
    slots.y[:, 2, :, 1], expected[:, 2, :, 1] = 7, 0
    source = correct_source(slots)
    np.testing.assert_array_equal(source[:].y, expected)
    assert "antenna 2 of AP 3" in source.describe_corrections(first_index=1)[0]


@pytest.mark.parametrize("max_level", [1, 32])
def test_quantized_constant_pilot_is_not_stuck(factory, max_level):
    activity_prob = np.r_[0.5, np.full(19, 0.02)]
    slots = factory.draw_slots(60, "dft", snr_db=70, activity_prob=activity_prob)
    parts = slots.y.view(np.float32)
    step = 3 * parts.std(axis=(2, 3), keepdims=True) / max_level
    parts[:] = np.clip(np.floor(parts / step), -max_level, max_level - 1) + 0.5
    assert (slots.y == slots.y[:, :, :1]).all(axis=2).any()
    np.testing.assert_array_equal(correct_source(slots)[:].y, slots.y)


def test_single_symbol_is_stuck_only_if_it_repeats(factory):
    slots = factory.draw_slots(20, length=1, user_count=3)
    slots.y[:, 0] = 5
    np.testing.assert_array_equal(
        correct_source(slots)[:].ap_outage_mask, [[True, False, False, False]] * 20
    )
