import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cfdetect.detection.pipeline import detect
from cfdetect.detection.signal_checks.pilot_match import check_pilot_fit, compute_pilot_match_score
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange


@pytest.mark.parametrize("slot_count", [1, 20])
@pytest.mark.parametrize(("source_count", "amplitude"), [(1, 1), (1, 300), (2, 3)])
def test_idle_slots_with_interferer_give_decisions(factory, slot_count, source_count, amplitude):
    slots = factory.draw_slots(slot_count, ap_count=8, activity_prob=0)
    waveform = factory.draw_normal(slot_count, 1, slots.pilot_length, source_count)
    y = slots.y + amplitude * waveform @ factory.draw_normal(slot_count, 8, source_count, 2)
    detections = detect(y, slots.pilots, detector="correlation", threshold=1.0)
    assert detections.active.shape == (slot_count, 100)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda pilots: pilots.conj(), "once conjugated"),
        (lambda pilots: pilots[::-1], "once reversed"),
        (lambda pilots: pilots[np.arange(20) * 7 % 20], "Check the pilot matrix"),
    ],
)
def test_wrong_pilots_are_rejected_with_stored_threshold(factory, transform, message):
    slots = factory.draw_slots(20, ap_count=8)
    with pytest.raises(InputError, match=message):
        detect(slots.y, transform(slots.pilots), detector="correlation", threshold=1.0)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda pilots: pilots.conj(), r"fit once conjugated \("),
        (lambda pilots: pilots[::-1], "fit once reversed in time"),
        (lambda pilots: pilots[::-1].conj(), "fit once conjugated and reversed"),
        (lambda pilots: pilots[np.arange(16) * 7 % 16], "Check the pilot matrix"),
    ],
)
def test_pilot_mismatch_error_names_transform(equal_gain_slots, transform, message):
    slots = equal_gain_slots
    pilots = transform(slots.pilots)
    with pytest.raises(InputError, match=message):
        detect(slots.y, pilots, detector="pooled")
    assert detect(slots.y, pilots, 0.1, "pooled", pilot_check=False).scores.shape == (40, 60)


@given(
    st.sampled_from([1, 30]),
    st.integers(6, 30),
    st.integers(2, 150),
    st.sampled_from([0, 0.02, 0.2, 1]),
    st.sampled_from([0.01, 1, 1e4]),
    st.sampled_from(["gaussian", "qpsk", "dft"]),
)
def test_correct_pilots_are_never_a_mismatch(
    draw_equal_gain_slots, slot_count, length, user_count, activity_prob, snr, family
):
    score = compute_pilot_match_score(
        draw_equal_gain_slots(slot_count, length, user_count, activity_prob, snr, family)
    )
    assume(score is not None and (activity_prob, family) != (1, "dft"))
    assert score > 0.5


def test_impulsive_noise_has_no_pilot_match_score(draw_equal_gain_slots):
    slots = draw_equal_gain_slots(30, activity_prob=0)
    y = slots.y.copy()
    y[:, :, 5] *= 30
    assert compute_pilot_match_score(slots) is None
    check_pilot_fit(slots.replace(y=y))


@pytest.mark.parametrize("family", ["gaussian", "qpsk", "dft"])
@pytest.mark.parametrize(("length", "user_count"), [(12, 20), (16, 60), (30, 150)])
@pytest.mark.parametrize("snr", [10, 1e4])
def test_correct_pilots_match_clear_signal(draw_equal_gain_slots, family, length, user_count, snr):
    slots = draw_equal_gain_slots(30, length, user_count, 0.05, snr, family)
    assert compute_pilot_match_score(slots) > 0.5


@pytest.mark.xfail(strict=True, reason="correct DFT pilots score 0.2 when every user is active")
def test_fully_loaded_dft_pilots_are_not_a_mismatch(draw_equal_gain_slots):
    check_pilot_fit(draw_equal_gain_slots(30, 6, 9, activity_prob=1, snr=1, family="dft"))


@pytest.mark.parametrize(
    ("offset_range", "extra_samples"),
    [
        (OffsetRange("time", (0, 4), integer_delays=True), 4),
        (OffsetRange("time", (1, 3), 0, (1, 3)), 0),
        (OffsetRange("frequency", (0, 22), 2), 0),
    ],
)
def test_only_correct_pilots_fit_within_range(draw_offset_slots, offset_range, extra_samples):
    slots = draw_offset_slots(offset_range, extra_samples=extra_samples, slot_count=12)
    assert compute_pilot_match_score(slots, offset_range) > 0.6
    for pilots, message in [
        (slots.pilots.conj(), "once conjugated"),
        (slots.pilots[::-1], "once reversed"),
        (slots.pilots[np.arange(24) * 7 % 24], "range of offsets"),
    ]:
        with pytest.raises(InputError, match=message):
            check_pilot_fit(slots.replace(pilots=pilots), offset_range=offset_range)


def test_longer_window_implies_its_delays(draw_offset_slots):
    slots = draw_offset_slots(OffsetRange("time", (0, 4)), extra_samples=4)
    assert compute_pilot_match_score(slots) > 0.6
