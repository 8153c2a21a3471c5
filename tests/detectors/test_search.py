"""The generic search for offsets, and the modes that ignore them or know them."""

import pickle

import numpy as np
import pytest
from scipy.special import logsumexp

from cfdetect.detectors import ScoreKind, load_detector
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange
from cfdetect.result.roc import Scores
from tests.offset_slots import draw_offset_slots

DELAYS = OffsetRange(delay_symbols=(0, 2), integer_delays=True)
TAPS = OffsetRange("frequency", delay_spread_symbols=2, integer_delays=True)


@pytest.mark.parametrize(
    ("offset_range", "gain_fraction", "activity_fraction"), [(DELAYS, 1, 1 / 3), (TAPS, 1 / 3, 1)]
)
def test_columns_share_side_information(offset_range, gain_fraction, activity_fraction):
    received = {}

    def record_arguments(y, pilots, gain, activity_prob):
        received.update(energy=gain * (np.abs(pilots) ** 2).sum(0), activity_prob=activity_prob)
        return gain[:, 0]

    slots = draw_offset_slots(offset_range)
    load_detector(record_arguments).score_slots(slots, offset_range)
    link_energy = np.tile(slots.gain * (np.abs(slots.pilots) ** 2).sum(0), 3)
    np.testing.assert_allclose(received["energy"], gain_fraction * link_energy, rtol=1e-4)
    np.testing.assert_allclose(received["activity_prob"], 0.1 * activity_fraction, rtol=1e-4)


@pytest.mark.parametrize(
    ("score_kind", "offset_range", "expected"),
    [
        (ScoreKind.UNKNOWN, DELAYS, 3),
        (ScoreKind.POWER, DELAYS, 4),
        (ScoreKind.LOG_ODDS, DELAYS, logsumexp([1, -2, 3])),
        (ScoreKind.LOG_LIKELIHOOD_RATIO, DELAYS, logsumexp([1, -2, 3]) - np.log(3)),
        (ScoreKind.LOG_LIKELIHOOD_RATIO, TAPS, 2),
    ],
)
def test_fusion_follows_score_kind(score_kind, offset_range, expected):
    def score_columns(y, pilots):
        return np.tile(np.repeat([1, -2, 3], pilots.shape[1] // 3), (len(y), 1))

    score_columns.score_kind = score_kind
    scores = load_detector(score_columns).score_slots(draw_offset_slots(offset_range), offset_range)
    np.testing.assert_allclose(scores, expected, rtol=1e-4)


def test_parallel_columns_are_merged():
    """A cyclic shift only rotates the phase of a DFT pilot."""
    received = {}

    def record_arguments(y, pilots, gain, activity_prob):
        received.update(activity_prob=activity_prob)
        return gain[:, 0]

    slots = draw_offset_slots(DELAYS, pilots=np.fft.fft(np.eye(8)), is_cyclic=True)
    scores = load_detector(record_arguments).score_slots(slots, DELAYS)
    np.testing.assert_allclose(scores, slots.gain[:, 0], rtol=1e-4)
    np.testing.assert_allclose(received["activity_prob"], np.full(8, 0.1), rtol=1e-4)


def test_columns_outside_window_are_omitted():
    y, early = np.zeros((1, 1, 5, 1), complex), OffsetRange("time", (-1, 1), integer_delays=True)
    y[0, 0, 4] = 1
    scores = load_detector("correlation").score(y, np.eye(4), offset_range=early)
    np.testing.assert_allclose(scores, [[0, 0, 0, 5]], atol=1e-5)


@pytest.mark.parametrize("name", ["correlation", "pooled", "amp"])
@pytest.mark.parametrize("cycles", [0.05, 0.5])
def test_search_is_no_worse_than_ignoring_offsets(name, cycles):
    offset_range = OffsetRange(frequency_offset_cycles=(-cycles, cycles))
    slots = draw_offset_slots(offset_range, slot_count=150, snr_db=-15)
    scores = (load_detector(name).score_slots(slots, each) for each in (offset_range, None))
    searching, ignoring = (Scores.from_labelled(x, slots.active).miss_rate(0.02) for x in scores)
    assert searching <= ignoring + (0.01 if cycles < 0.1 else 0)


def test_ignore_mode_cuts_window():
    slots, detector = draw_offset_slots(DELAYS), load_detector("correlation, offsets=ignore")
    expected = load_detector("correlation").score(slots.y[:, :, :16], slots.pilots)
    np.testing.assert_array_equal(detector.score_slots(slots, DELAYS), expected)
    assert detector.name == "correlation,offsets=ignore"


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("is_cyclic", [False, True])
def test_true_mode_scores_received_pilots(spread, is_cyclic):
    offset_range = OffsetRange("time", (0, 2), spread, (-1, 1), integer_delays=True)
    slots = draw_offset_slots(offset_range, slot_count=2, is_cyclic=is_cyclic)

    def project_signal(y, pilots):
        return (np.abs(pilots.conj().T @ y) ** 2).sum(axis=(1, 3))

    scores = load_detector(project_signal, offsets="true").score_slots(slots, offset_range)
    padded = np.pad(slots.pilots, ((0, slots.window_length - 16), (0, 0)))
    for slot, user in np.ndindex(scores.shape):
        cycles = slots.frequency_offset_cycles[slot, user] * np.arange(slots.window_length) / 16
        delays = int(slots.delay_symbols[slot, user]) + np.arange(spread + 1)
        paths = np.array([np.roll(padded[:, user], delay) for delay in delays])
        expected = project_signal(slots.y[[slot]], (paths * np.exp(2j * np.pi * cycles)).T).max()
        assert scores[slot, user] == pytest.approx(expected, rel=1e-3)


def test_true_mode_requires_true_offsets():
    slots, detector = draw_offset_slots(DELAYS), load_detector("correlation,offsets=true")
    assert pickle.loads(pickle.dumps(detector)).knows == "true offsets"
    with pytest.raises(InputError, match="true `delay_symbols`"):
        detector.score_slots(slots.replace(delay_symbols=None), DELAYS)
    with pytest.raises(InputError, match="score_slots"):
        detector.score(slots.y, slots.pilots, offset_range=DELAYS)


def test_genie_uses_true_offsets():
    slots, genie = draw_offset_slots(DELAYS, slot_count=1), load_detector("genie")
    padded = np.pad(slots.pilots, ((0, 2), (0, 0)))
    delayed = list(map(np.roll, padded.T, slots.delay_symbols[0].astype(int), strict=True))
    expected = genie.score_slots(slots.replace(pilots=np.transpose(delayed)))
    np.testing.assert_allclose(genie.score_slots(slots, DELAYS), expected, rtol=1e-3, atol=1e-3)
    searched = genie.score_slots(slots.replace(delay_symbols=None), DELAYS)
    assert searched[slots.active].min() > searched[~slots.active].max()


def test_genie_tolerates_signal_outside_dictionary():
    offset_range = OffsetRange(frequency_offset_cycles=(-0.2, 0.2))
    slots = draw_offset_slots(offset_range, snr_db=60).replace(frequency_offset_cycles=None)
    scores = load_detector("genie").score_slots(slots, offset_range)
    assert scores[slots.active].min() > 0 > scores[~slots.active].max()


def test_unknown_mode_raises_input_error():
    with pytest.raises(InputError, match="did you mean 'ignore'"):
        load_detector("correlation,offsets=ignored")


def test_fixed_pilot_detector_rejects_range():
    detector = load_detector("correlation")
    detector.can_search_offsets = False
    with pytest.raises(InputError, match=r"cannot search for offsets .*delay 0 to 2"):
        detector.score_slots(draw_offset_slots(DELAYS), DELAYS)
    with pytest.raises(InputError, match="cannot use offsets=true"):
        load_detector(detector, offsets=True)
