"""The contract of every named detector. Each name in the registry is tested."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfdetect.detectors import DETECTOR_NAMES, load_detector
from cfdetect.errors import InputError
from cfdetect.models import build_cnn
from cfdetect.offsets import OffsetRange
from cfdetect.scenario import Scenario
from cfdetect.slots import Slots
from tests.offset_slots import draw_offset_slots

# The CNN takes the sizes and pilots of slot scenario only, and has tests of its own.
SIZE_INDEPENDENT_NAMES = [name for name in DETECTOR_NAMES if name != "cnn"]
# These do not use the generic search for offsets.
NEURAL_NAMES = ("cnn", "unfolded", "adaptive")


@pytest.fixture(scope="module", params=SIZE_INDEPENDENT_NAMES)
def detector(request):
    return load_detector(request.param)


def assert_scores_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-2, atol=1e-3 * np.abs(expected).max())


def assert_not_clipped(scores):
    """The base class replaces an infinity with the largest finite number, so that is excluded."""
    assert (np.abs(scores) < np.finfo(scores.dtype).max).all()


def assert_users_separated(scores, active):
    """The median active user scores above the 90th percentile of the inactive users."""
    assert_not_clipped(scores)
    assert np.median(scores[active]) > np.quantile(scores[~active], 0.9)


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_finiteness_assertion_detects_clipped_infinity(draw_slots, infinity):
    scores = load_detector(lambda y, pilots: np.full((3, 37), infinity)).score_slots(draw_slots())
    with pytest.raises(AssertionError):
        assert_not_clipped(scores)


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_declares_name_and_side_information(name, monkeypatch):
    scenario = Scenario(num_aps=3, num_users=11, pilot_length=5)
    monkeypatch.setattr(
        "cfdetect.detectors.neural.cnn.unpack_cnn", lambda: build_cnn(scenario, units=())
    )
    detector = load_detector(name)
    assert detector.name == name
    assert set(detector.needs) <= {"gain", "noise_power", "activity_prob", "active"}
    assert ("active" in detector.needs) == (name == "genie")
    assert (detector.knows == "nothing") == (not detector.needs)


def test_scores_separate_active_users(detector, draw_slots):
    slots = draw_slots()
    scores = detector.score_slots(slots)
    assert scores.shape == slots.active.shape
    assert scores.dtype.kind == "f"
    assert_users_separated(scores, slots.active)


@pytest.mark.parametrize(
    "offset_range",
    [
        OffsetRange(delay_symbols=(0, 2), integer_delays=True),
        OffsetRange(frequency_offset_cycles=(-1, 1)),
        OffsetRange("frequency", delay_spread_symbols=1, integer_delays=True),
    ],
    ids=OffsetRange.describe,
)
@pytest.mark.parametrize("name", [name for name in DETECTOR_NAMES if name not in NEURAL_NAMES])
def test_search_separates_active_users(name, offset_range):
    pilots = np.exp(2j * np.pi * np.random.default_rng(1).random((32, 30)))
    slots = draw_offset_slots(offset_range, pilots=pilots)
    assert_users_separated(load_detector(name).score_slots(slots, offset_range), slots.active)


def test_scores_depend_only_on_declared_side_information(detector, draw_slots):
    slots = draw_slots()
    side_information = {key: getattr(slots, key) for key in detector.needs}
    scores = detector.score(slots.y, slots.pilots, **side_information)
    np.testing.assert_array_equal(scores, detector.score_slots(slots))


def test_score_preserves_inputs(detector, draw_slots):
    slots = draw_slots()
    y, pilots = slots.y.copy(), slots.pilots.copy()
    detector.score_slots(slots)
    np.testing.assert_array_equal(y, slots.y)
    np.testing.assert_array_equal(pilots, slots.pilots)


def test_scores_are_invariant_to_batching(detector, draw_slots, monkeypatch):
    slots = draw_slots(num_slots=5)
    # Numba rejects a change of NUMBA_NUM_THREADS once its own threads have started.
    monkeypatch.setattr(os, "process_cpu_count", lambda: 3)
    batch_scores = detector.score_slots(slots)
    slots = slots.replace(y=np.asfortranarray(slots.y), pilots=np.asfortranarray(slots.pilots))
    single_slot_scores = np.concatenate([detector.score_slots(slot) for slot in slots.batches(1)])
    np.testing.assert_allclose(single_slot_scores, batch_scores, rtol=1e-4, atol=1e-4)


def test_empty_batch_gives_empty_scores(detector, draw_slots):
    assert detector.score_slots(draw_slots()[:0]).shape == (0, 37)


def test_invalid_input_raises_input_error(detector, draw_slots):
    slots = draw_slots()
    side_information = {key: getattr(slots, key) for key in detector.needs}
    y = slots.y.copy()
    y[1, 2, 3, 0] = np.nan
    with pytest.raises(InputError, match="NaN"):
        detector.score(y, slots.pilots, **side_information)
    with pytest.raises(InputError, match="symbols"):
        detector.score(slots.y, slots.pilots.T, **side_information)
    with pytest.raises(InputError, match="did you mean 'gain'"):
        detector.score(slots.y, slots.pilots, gains=1, **side_information)
    for key in side_information:
        with pytest.raises(InputError, match=f"needs {key}"):
            detector.score(slots.y, slots.pilots, **{**side_information, key: None})


@pytest.mark.parametrize("unit", [1e-15, 1e-7, 3e4, 1e15])
def test_scores_are_invariant_to_ap_scale(detector, draw_slots, unit):
    slots = draw_slots()
    scale = unit * np.geomspace(0.01, 100, slots.num_aps)
    scaled = slots.replace(
        y=slots.y * (scale * np.exp(1j * np.arange(slots.num_aps)))[:, None, None],
        gain=slots.gain * scale[:, None] ** 2,
        noise_power=scale**2,
    )
    assert_scores_close(detector.score_slots(scaled), detector.score_slots(slots))


def test_scores_are_invariant_to_pilot_scale(detector, draw_slots):
    slots = draw_slots()
    scale = np.geomspace(1e-6, 1e6, slots.num_users) * np.exp(1j * np.arange(slots.num_users))
    scaled = slots.replace(pilots=slots.pilots * scale, gain=slots.gain / np.abs(scale) ** 2)
    assert_scores_close(detector.score_slots(scaled), detector.score_slots(slots))


def test_ap_outage_equals_ap_removal(detector, draw_slots):
    slots = draw_slots()
    is_in_service = np.array([True, False, True, True, False, True])
    with_outage = slots.replace(y=slots.y * is_in_service[:, None, None])
    without_aps = Slots(
        slots.y[:, is_in_service], slots.pilots, slots.active, slots.gain[:, is_in_service], 1, 0.1
    )
    assert_scores_close(detector.score_slots(with_outage), detector.score_slots(without_aps))


def test_all_zero_slot_has_low_scores(detector, draw_slots):
    slots = draw_slots()
    scores = detector.score_slots(
        slots.replace(y=slots.y * np.array([1, 0, 1])[:, None, None, None])
    )
    assert_not_clipped(scores)
    assert scores[1].max() < np.median(scores[::2][slots.active[::2]])


@pytest.mark.parametrize(
    "changes",
    [
        {"noise_power": 0.0},
        {"num_aps": 1, "num_antennas": 8},
        {"num_antennas": 1},
        {"pilot_length": 45, "num_users": 30},
    ],
    ids=str,
)
def test_scores_separate_active_users_in_edge_cases(detector, draw_slots, changes):
    slots = draw_slots(**changes)
    assert_users_separated(detector.score_slots(slots), slots.active)


def test_user_120_db_above_others_is_detected(detector, draw_slots):
    baseline = draw_slots()
    is_strong = np.arange(baseline.num_users) == 0
    slots = draw_slots(
        gain=np.where(is_strong, 1e12, baseline.gain / 10), active=baseline.active | is_strong
    )
    scores = detector.score_slots(slots)
    assert_not_clipped(scores)
    assert scores[:, 0].min() > np.quantile(scores[~slots.active], 0.9)


@settings(max_examples=12)
@given(
    num_aps=st.integers(1, 11),
    pilot_length=st.integers(1, 18),
    num_antennas=st.integers(1, 9),
    num_users=st.integers(1, 25),
    activity_prob=st.sampled_from([0.3, 0.0, 1.0]),
    noise_power=st.sampled_from([1.0, 0.0, 1e12]),
    spread_db=st.sampled_from([10, 160]),
    identical_pilots=st.booleans(),
)
def test_scores_are_finite(
    detector,
    draw_slots,
    num_aps,
    pilot_length,
    num_antennas,
    num_users,
    activity_prob,
    noise_power,
    spread_db,
    identical_pilots,
):
    rng = np.random.default_rng(num_users)
    gain = 10 ** rng.uniform(0, spread_db / 10, (2, num_aps, num_users)) * (
        rng.random(num_users) < 0.8
    )
    overrides = {"pilots": np.ones((pilot_length, num_users), complex)} if identical_pilots else {}
    slots = draw_slots(
        2,
        num_aps,
        pilot_length,
        num_antennas,
        num_users,
        activity_prob,
        noise_power=noise_power,
        gain=gain,
        **overrides,
    )
    scores = detector.score_slots(slots)
    assert scores.shape == (2, num_users)
    assert_not_clipped(scores)
