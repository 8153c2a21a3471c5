import numpy as np
import pytest

from cfdetect.detection.pipeline import detect
from cfdetect.detection.signal_checks import correct_source
from cfdetect.errors import InputError


def build_activity_prob(first_user_prob):
    return np.r_[first_user_prob, np.full(19, 0.15)]


@pytest.mark.parametrize("level_db", [-5, 40])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"snr_db": 60},
        {"family": "dft"},
        {"family": "dft", "snr_db": 40, "activity_prob": build_activity_prob(0.4)},
    ],
)
def test_residual_offset_is_far_below_noise(factory, options, level_db):
    slots, expected = factory.add_dc_offset(factory.draw_slots(60, **options), level_db)
    residual_power = np.mean(np.abs(correct_source(slots).dc_offset - expected) ** 2)
    # The noise power in the mean over symbols is 1 / pilot_length.
    assert residual_power < 0.1 / slots.pilot_length


@pytest.mark.parametrize("slot_count", [1, 3, 30])
@pytest.mark.parametrize(
    "options",
    [
        {"snr_db": 60},
        {"activity_prob": 0.4, "snr_db": 30},
        {"ap_count": 1, "antenna_count": 1},
        {"is_static": True, "snr_db": 20, "activity_prob": 1.0 * (np.arange(100) < 40)},
        {"length": 1, "user_count": 3},
        {"family": "dft", "snr_db": 60, "activity_prob": build_activity_prob(1)},
        {"family": "dft", "user_count": 100},
    ],
)
def test_clean_slots_are_unchanged(factory, options, slot_count):
    slots = factory.draw_slots(slot_count, **options)
    np.testing.assert_array_equal(correct_source(slots)[:].y, slots.y)


@pytest.mark.parametrize("family", ["gaussian", "dft"])
def test_detect_matches_decisions_without_offset(factory, family):
    clean = factory.draw_slots(60, family)
    slots, _ = factory.add_dc_offset(clean, 5)
    expected, actual = (
        detect(y, clean.pilots, detector="correlation", threshold=0.0).scores
        for y in (clean.y, slots.y)
    )
    threshold = np.quantile(expected[~clean.active], 0.99)
    assert np.mean((actual > threshold) != (expected > threshold)) < 0.003


def test_single_slot_offset_is_removed(factory):
    slots, expected = factory.add_dc_offset(factory.draw_slots(1), 20)
    np.testing.assert_allclose(correct_source(slots).dc_offset, expected, atol=1)


@pytest.mark.parametrize(
    ("slot_count", "is_static", "reason"), [(4, False, "only 4 slots"), (40, True, "is static")]
)
def test_ambiguous_offset_names_user(factory, slot_count, is_static, reason):
    slots, _ = factory.add_dc_offset(factory.draw_slots(slot_count, "dft", is_static=is_static), 5)
    slots = slots.replace(pilots=np.roll(slots.pilots, 3, axis=1))
    with pytest.raises(InputError, match=f"user 3 .*{reason}"):
        correct_source(slots)
    assert not correct_source(slots, pilot_check=False).dc_offset.any()


def test_intermittent_static_user_is_not_an_offset(factory):
    slots = factory.draw_slots(40, "dft", is_static=True, activity_prob=build_activity_prob(0.7))
    assert not correct_source(slots).dc_offset.any()


def test_correction_is_independent_of_batch_size_and_keeps_zeroed_aps(factory):
    slots, _ = factory.add_dc_offset(factory.draw_slots(20), 10)
    slots.y[::2, 1] = 0
    source = correct_source(slots)
    assert correct_source(source) is source
    np.testing.assert_array_equal(source[:].ap_outage_mask, slots.ap_outage_mask)
    np.testing.assert_array_equal(np.concatenate([b.y for b in source.batches(3)]), source[:].y)
