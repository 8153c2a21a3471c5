"""`detect` and `calibrate` with delays and frequency offsets."""

import numpy as np
import pytest

from cfdetect import InputError, OffsetRange, Threshold, calibrate, detect, load_detector
from cfdetect.detection.signal_checks import check_side_information, correct_source
from cfdetect.export import export_model

DELAYS = OffsetRange(delay_symbols=(0, 3), integer_delays=True)


@pytest.fixture
def delayed_slots(factory):
    pilots = factory.draw_normal(24, 60)
    return factory.transmit_with_offsets(pilots, DELAYS, 100, extra_count=3)


def test_detect_reports_delays_and_delivers_requested_rate(delayed_slots):
    slots = delayed_slots
    detections = detect(slots.y, slots.pilots, 2e-2, "pooled", offset_range=DELAYS)
    assert detections.offset_range == detections.threshold.basis.offset_range == DELAYS
    assert detections.active[slots.active].mean() > 0.98
    assert 2e-2 / 1.5 < detections.active[~slots.active].mean() < 2e-2 * 1.5
    np.testing.assert_array_equal(np.isnan(detections.delay_symbols), ~detections.active)
    assert (detections.delay_symbols == slots.delay_symbols)[slots.active].mean() > 0.97


def test_synchronous_detections_have_zero_offsets_and_channels(equal_gain_slots):
    slots = equal_gain_slots
    detections = detect(slots.y, slots.pilots, 1e-2, "pooled", estimate_channels=True)
    assert detections.offset_range is None
    expected = np.where(detections.active, 0, np.nan)
    np.testing.assert_array_equal(detections.delay_symbols, expected)
    np.testing.assert_array_equal(detections.frequency_offset_cycles, expected)
    assert np.mean(np.abs(slots.y - slots.pilots @ detections.channel) ** 2) < 1.1


def test_noise_alone_is_assumed_synchronous(factory):
    y, pilots = factory.draw_normal(1, 4, 16, 2), factory.draw_normal(16, 60)
    assert detect(y, pilots, detector="correlation", threshold=1.0).is_synchronous_assumed


def test_stored_threshold_carries_its_range(delayed_slots, tmp_path):
    y, pilots, path = delayed_slots.y[:1], delayed_slots.pilots, tmp_path / "t.json"
    calibrate(delayed_slots, 1e-2, "correlation", offset_range=DELAYS).save(path)
    detections = detect(y, pilots, detector="correlation", threshold=path)
    assert (detections.offset_range, detections.threshold) == (DELAYS, Threshold.load(path))
    other_range = OffsetRange(delay_symbols=(0, 2))
    with pytest.raises(InputError, match="another offset range"):
        detect(y, pilots, detector="correlation", threshold=path, offset_range=other_range)
    with pytest.raises(InputError, match="an export scores synchronous users"):
        export_model("unfolded", tmp_path / "exported", threshold=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"offset_range": None}, "27 symbols, but pilots has 24"),
        ({"offset_range": "Auto"}, "must be an OffsetRange"),
        ({"offset_range": OffsetRange(delay_symbols=(0, 40))}, "outside the window"),
        ({"offset_range": DELAYS, "pilot_domain": "frequency"}, "conflicts"),
        ({"pilot_domain": "tim"}, "did you mean 'time'"),
    ],
)
def test_detect_rejects_invalid_range(delayed_slots, options, message):
    with pytest.raises(InputError, match=message):
        detect(delayed_slots.y, delayed_slots.pilots, detector="correlation", **options)


def test_detector_without_search_rejects_delayed_users(delayed_slots):
    detector = load_detector("correlation")
    detector.can_search_offsets = False
    with pytest.raises(InputError, match="cannot search"):
        detect(delayed_slots.y, delayed_slots.pilots, detector=detector)


def test_dc_offset_is_removed_from_longer_window(factory, delayed_slots):
    slots, offset = factory.add_dc_offset(delayed_slots[:24], 5)
    np.testing.assert_allclose(correct_source(slots, True, DELAYS).dc_offset, offset, atol=0.3)


def test_delayed_constant_pilot_is_not_dc_offset(factory):
    pilots = np.hstack([np.ones((24, 1)), factory.draw_normal(24, 9)])
    activity_prob = np.r_[1, np.full(9, 0.1)]
    slots = factory.transmit_with_offsets(pilots, DELAYS, 24, activity_prob, extra_count=3)
    assert not correct_source(slots, True, DELAYS).dc_offset.any()


def test_gain_check_uses_delayed_pilots(delayed_slots):
    slots = delayed_slots[:16]
    check_side_information(slots, offset_range=DELAYS)
    with pytest.raises(InputError, match="divide it by 1000"):
        check_side_information(slots.replace(gain=slots.gain * 1000), offset_range=DELAYS)


def test_dft_pilots_with_frequency_offsets_deliver_requested_rate(factory):
    offset_range = OffsetRange(frequency_offset_cycles=(-0.05, 0.05))
    pilots = factory.build_pilots("dft", 16, 16)
    slots = factory.transmit_with_offsets(pilots, offset_range, 200, 0.15, snr_db=20)
    detections = detect(slots.y, pilots, 4e-2, "pooled", offset_range=offset_range)
    assert detections.threshold.basis.method == "rotations"
    assert 4e-2 / 1.5 < detections.active[~slots.active].mean() < 4e-2 * 1.5


def test_reused_pilots_with_delays_deliver_requested_rate(factory):
    def compute_weighted_energy(y, pilots, gain):
        energy = (np.abs(pilots.conj().T @ y) ** 2).sum(axis=3)
        return (energy * gain / (1 + gain)).sum(axis=1)

    pilots = np.tile(factory.draw_normal(16, 10), 2)
    slots = factory.transmit_with_offsets(pilots, DELAYS, 120, 0.1, extra_count=3)
    detections = detect(
        slots.y, pilots, 4e-2, compute_weighted_energy, offset_range=DELAYS, gain=slots.gain
    )
    assert detections.threshold.basis.method == "simulation"
    assert 4e-2 / 1.5 < detections.active[~slots.active].mean() < 4e-2 * 1.5


def test_default_estimates_range(delayed_slots):
    slots = delayed_slots[:40]
    detections = detect(slots.y, slots.pilots, 2e-2, "pooled")
    assert detections.offset_range.delay_symbols == pytest.approx((0, 3), abs=0.4)
    assert detections.active[slots.active].mean() > 0.95


def test_users_outside_stored_range_replace_or_reject_threshold(factory):
    pilots, wide_range = factory.draw_normal(24, 60), OffsetRange(frequency_offset_cycles=(-1, 1))
    synchronous = factory.transmit_with_offsets(pilots, OffsetRange(), 40)
    slots = factory.transmit_with_offsets(pilots, wide_range, 40)
    unlabelled = detect(synchronous.y, pilots, 2e-2, "correlation").threshold
    detections = detect(slots.y, pilots, detector="correlation", threshold=unlabelled)
    assert detections.offset_range.frequency_offset_cycles == pytest.approx((-1, 1), abs=0.3)
    assert detections.threshold.basis.false_alarm == 2e-2
    labelled = calibrate(synchronous, 2e-2, "correlation")
    with pytest.raises(InputError, match="outside the range"):
        detect(slots.y, pilots, detector="correlation", threshold=labelled)
