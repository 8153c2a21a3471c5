import numpy as np
import pytest

from cfdetect.detection.offset_estimation import estimate_offset_range, validate_distinguishable
from cfdetect.detection.offset_estimation.intervals import limit_range
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PilotDictionary

DFT_PILOTS = np.fft.fft(np.eye(32))
SYNCHRONOUS = OffsetRange()


@pytest.mark.parametrize(
    ("expected", "extra_samples"),
    [
        (OffsetRange("time", (0, 4), integer_delays=True), 4),
        (OffsetRange("time", (0, 3), integer_delays=True), 0),
        (OffsetRange("time", (0, 2)), 2),
        (OffsetRange("time", (0, 2), 1, integer_delays=True), 3),
        (OffsetRange(frequency_offset_cycles=(-0.5, 0.5)), 0),
        (OffsetRange(frequency_offset_cycles=(2, 4)), 0),
        (OffsetRange("time", (3, 5), 0, (2, 3)), 0),
        (OffsetRange("frequency", (-0.5, -0.5), 1), 0),
        (OffsetRange("frequency", (0, 0), 1, integer_delays=True), 0),
        (OffsetRange("frequency", (0, 0), 2, integer_delays=True), 0),
    ],
    ids=str,
)
def test_estimate_recovers_range(draw_offset_slots, expected, extra_samples):
    estimate = estimate_offset_range(draw_offset_slots(expected, extra_samples=extra_samples))
    assert estimate.is_conclusive
    for name, value in estimate.offset_range.to_dict().items():
        expected_value = expected.to_dict()[name]
        assert value == pytest.approx(expected_value, abs=0.2 if np.any(expected_value) else 0)


def test_arbitrary_delays_with_multipath_give_whole_symbol(draw_offset_slots):
    slots = draw_offset_slots(OffsetRange("frequency", (0, 22), 2))
    offset_range = estimate_offset_range(slots).offset_range
    assert offset_range.pilot_domain == "frequency"
    assert (offset_range.delay_symbols[0], offset_range.max_delay_symbols) == (0, 24)
    assert 1.5 <= offset_range.delay_spread_symbols <= 3


def test_stated_frequency_domain_turns_ramp_into_delay(draw_offset_slots):
    slots = draw_offset_slots(OffsetRange(frequency_offset_cycles=(1, 2)))
    offset_range = estimate_offset_range(slots, "frequency").offset_range
    assert offset_range.delay_symbols == pytest.approx((-2, -1), abs=0.15)


def test_small_offset_is_found_with_dft_pilots(draw_offset_slots):
    true_range = OffsetRange(frequency_offset_cycles=(-0.05, 0.05))
    slots = draw_offset_slots(true_range, DFT_PILOTS, snr_db=20)
    low, high = estimate_offset_range(slots).offset_range.frequency_offset_cycles
    assert -0.1 < low < -0.045
    assert 0.045 < high < 0.1


def test_estimate_is_clipped_to_distinguishable_range(draw_offset_slots):
    slots = draw_offset_slots(OffsetRange(frequency_offset_cycles=(-1, 1)), DFT_PILOTS)
    offset_range = estimate_offset_range(slots).offset_range
    assert 0.7 < np.ptp(offset_range.frequency_offset_cycles) < 1
    validate_distinguishable(DFT_PILOTS, offset_range, 32)


@pytest.mark.parametrize("family", ["gaussian", "dft", "zadoff-chu", "reused"])
@pytest.mark.parametrize("impairment", ["none", "dc", "tone", "interferer", "quantization"])
def test_synchronous_users_give_no_range(
    draw_offset_slots, factory, zadoff_chu_pilots, family, impairment
):
    pilots = {"dft": DFT_PILOTS, "zadoff-chu": zadoff_chu_pilots, "reused": np.tile(DFT_PILOTS, 2)}
    slots = draw_offset_slots(SYNCHRONOUS, pilots.get(family))
    y, length = slots.y, slots.pilot_length
    channel = 3 * factory.draw_normal(len(y), 8, 1, 2)
    impaired = {
        "none": y,
        "dc": y + channel[0],
        "tone": y + channel * np.exp(0.9j * np.arange(length))[:, None],
        "interferer": y + channel * factory.draw_normal(len(y), 1, length, 1),
        "quantization": np.sign(y.real) + 1j * np.sign(y.imag),
    }
    estimate = estimate_offset_range(slots.replace(y=impaired[impairment]))
    assert estimate.offset_range is None
    assert estimate.is_conclusive


@pytest.mark.parametrize(("slot_count", "snr_db"), [(0, 15), (1, 15), (3, 15), (48, -40)])
def test_too_little_signal_is_inconclusive(draw_offset_slots, slot_count, snr_db):
    slots = draw_offset_slots(SYNCHRONOUS, snr_db=snr_db)[:slot_count]
    assert estimate_offset_range(slots)[:2] == (None, False)


def test_longer_window_without_signal_gives_its_delays(draw_offset_slots):
    slots = draw_offset_slots(SYNCHRONOUS, extra_samples=3, snr_db=-40)
    assert estimate_offset_range(slots)[:2] == (OffsetRange("time", (0, 3)), False)


def test_wrong_pilots_give_no_range(draw_offset_slots):
    slots = draw_offset_slots(OffsetRange(frequency_offset_cycles=(-1, 1)))
    assert estimate_offset_range(slots.replace(pilots=slots.pilots.conj()))[:2] == (None, False)


def test_profile_peaks_at_common_offset(draw_offset_slots):
    estimate = estimate_offset_range(draw_offset_slots(OffsetRange("time", (3, 3))))
    assert estimate.trial_offsets[estimate.shift_profile.argmax()] == 3
    assert estimate.ramp_profile.max() < estimate.shift_profile.max() / 2


def delay_window(slots, factory):
    next_sample = factory.draw_normal(len(slots), 8, 1, 2)
    return slots.replace(y=np.concatenate([slots.y[:, :, 1:], next_sample], axis=2))


def test_late_window_is_found_from_unassigned_shifts(draw_offset_slots, factory, zadoff_chu_pilots):
    slots = delay_window(draw_offset_slots(SYNCHRONOUS, zadoff_chu_pilots[:, ::4]), factory)
    delays = estimate_offset_range(slots).offset_range.delay_symbols
    assert delays == pytest.approx((-1, -1), abs=0.1)


def test_late_window_with_all_shifts_assigned_is_rejected(
    draw_offset_slots, factory, zadoff_chu_pilots
):
    slots = delay_window(draw_offset_slots(SYNCHRONOUS, zadoff_chu_pilots), factory)
    with pytest.raises(InputError, match=r"one sample late.*delay of -1"):
        estimate_offset_range(slots)


def test_limited_range_has_dictionary(factory):
    pilots = factory.draw_normal(40, 30)
    offset_range = limit_range(OffsetRange("time", (0, 30), 0, (-10, 10)), pilots, 40)
    assert 50 < PilotDictionary(pilots, offset_range, 40).columns_per_user <= 96
