import numpy as np
import pytest

from cfdetect import InputError
from cfdetect.detection.user_estimation import estimate_user_parameters
from cfdetect.offsets import OffsetRange, PathModel

JOINT_RANGE = OffsetRange(delay_symbols=(0, 3), frequency_offset_cycles=(-0.5, 0.5))
JOINT_MODEL = PathModel("time", 24, 27)


def draw_joint_offsets(shape):
    rng = np.random.default_rng(1)
    return rng.uniform(0, 3, shape), rng.uniform(-0.5, 0.5, shape)


@pytest.mark.parametrize("snr_db", [0, 40])
@pytest.mark.parametrize(
    ("offset_range", "name"),
    [
        (OffsetRange("time", frequency_offset_cycles=(0, 2)), "frequency_offset_cycles"),
        (OffsetRange("frequency", delay_symbols=(0, 2)), "delay_symbols"),
    ],
)
def test_single_user_error_reaches_cramer_rao_bound(draw_transmission, offset_range, name, snr_db):
    expected = np.random.default_rng(1).uniform(0.3, 1.7, (400, 1))
    offsets = (expected, 0.0) if name == "delay_symbols" else (0.0, expected)
    model = PathModel(offset_range.pilot_domain, 24, 24)
    slots, channel, _ = draw_transmission(
        np.full((400, 4, 1), 10 ** (snr_db / 10)), model, *offsets
    )
    # Either offset is a phase ramp, whose information is the weighted variance of its slope.
    symbol_power, slope = np.abs(slots.pilots[:, 0]) ** 2, 2 * np.pi * np.arange(24) / 24
    spread = symbol_power @ (slope - np.average(slope, weights=symbol_power)) ** 2
    information = 2 * spread * np.sum(np.abs(channel) ** 2, axis=(1, 3, 4))
    error = getattr(estimate_user_parameters(slots, slots.active, offset_range), name) - expected
    assert 0.8 < np.mean(error**2 * information) < 1.3


def test_near_far_ratio_of_50_db_with_false_alarms(draw_transmission):
    gain = np.broadcast_to([1e5, 1e5, 1e3, 10, 1, 1, 0, 0], (10, 6, 8))
    delays, frequency_offsets = draw_joint_offsets((10, 8))
    slots = draw_transmission(gain, JOINT_MODEL, delays, frequency_offsets).slots
    estimates = estimate_user_parameters(slots, np.ones((10, 8), bool), JOINT_RANGE)
    assert np.abs(estimates.delay_symbols - delays)[:, :6].max() < 0.15
    assert np.abs(estimates.frequency_offset_cycles - frequency_offsets)[:, :6].max() < 0.15
    assert np.all((estimates.delay_symbols >= 0) & (estimates.delay_symbols <= 3))


@pytest.mark.parametrize("user_count", [26, 32])
def test_integer_delays_with_as_many_users_as_symbols(draw_transmission, user_count):
    rng = np.random.default_rng(1)
    gain, delays = (
        10 ** rng.uniform(-2, 3, (4, 10, user_count)),
        rng.integers(0, 4, (4, user_count)),
    )
    slots = draw_transmission(gain, JOINT_MODEL, delays).slots
    offset_range = OffsetRange(delay_symbols=(0, 3), integer_delays=True)
    estimates = estimate_user_parameters(slots, slots.active, offset_range)
    assert np.mean(estimates.delay_symbols == delays) > 0.98


@pytest.mark.parametrize("excess", [(0.0,), (0.0, 1.0), (0.0, 1.0, 2.0)])
@pytest.mark.parametrize("is_integer", [False, True])
def test_delay_is_that_of_earliest_path(draw_transmission, excess, is_integer):
    delays = np.random.default_rng(1).uniform(0, 4, (6, 3))
    delays = delays.round() if is_integer else delays
    model = PathModel("frequency", 40, 40)
    slots = draw_transmission(np.full((6, 8, 3), 10.0), model, delays, excess=excess).slots
    offset_range = OffsetRange("frequency", (0, 4), 2, integer_delays=is_integer)
    error = estimate_user_parameters(slots, slots.active, offset_range).delay_symbols - delays
    assert np.sqrt(np.mean(error**2)) < (1e-6 if is_integer else 0.25)


def test_scales_outage_and_batching_do_not_change_offsets(draw_transmission):
    gain = np.full((5, 4, 6), 10.0) * (np.random.default_rng(2).random((5, 1, 6)) < 0.7)
    slots = draw_transmission(gain, JOINT_MODEL, *draw_joint_offsets((5, 6))).slots
    expected = estimate_user_parameters(slots, slots.active, JOINT_RANGE).delay_symbols
    y = np.concatenate(
        [slots.y * np.array([1e-12, 1, 1e9, 3])[:, None, None], slots.y[:, :1] * 0], 1
    )
    scaled = slots.replace(y=y, pilots=slots.pilots * np.geomspace(1e-9, 1e9, 6))
    actual = [
        estimate_user_parameters(slot, slot.active, JOINT_RANGE).delay_symbols[0]
        for slot in scaled.batches(1)
    ]
    np.testing.assert_allclose(actual, expected, atol=5e-3)
    np.testing.assert_array_equal(np.isnan(expected), ~slots.active)


@pytest.mark.parametrize("offset_range", [None, OffsetRange()])
def test_synchronous_users_have_zero_offsets(draw_transmission, offset_range):
    slots = draw_transmission(np.array([[[1.0, 0]]])).slots
    estimates = estimate_user_parameters(slots, slots.active, offset_range)
    np.testing.assert_array_equal(estimates.delay_symbols, [[0, np.nan]])
    np.testing.assert_array_equal(estimates.frequency_offset_cycles, [[0, np.nan]])
    assert estimates.channel is None


def test_mismatched_decisions_are_rejected(draw_transmission):
    slots = draw_transmission(np.ones((2, 1, 3))).slots
    with pytest.raises(InputError, match=r"\(2, 3\), not \(3, 2\)"):
        estimate_user_parameters(slots, slots.active.T)
