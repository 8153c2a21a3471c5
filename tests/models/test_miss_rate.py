import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cfdetect import InputError
from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.models import (
    MissRate,
)


@given(
    st.integers(0, 1000),
    st.sampled_from([1e-1, 1e-2, 1e-3]),
    st.sampled_from([(0, 1), (-300, 30), (200, 50)]),
)
def test_miss_rate_is_tight_upper_bound(seed, false_alarm, centre_and_spread):
    rng = np.random.default_rng(seed)
    active = rng.random((300, 70)) < 0.2
    centre, spread = centre_and_spread
    logits = centre + spread * (rng.normal(size=active.shape) + 3 * active)
    exact = np.mean(logits[active] <= compute_threshold(logits[~active], false_alarm))
    metric = MissRate.from_config(MissRate(false_alarm).get_config())
    for rows in (slice(100), slice(100, None)):
        metric.update_state(active[rows], logits[rows])
    assert exact - 1e-6 <= metric.result() <= exact + 0.01


@pytest.mark.parametrize(
    ("logits", "weight", "expected"),
    [
        ([[1, 1], [1, 1]], None, 1),
        ([[np.inf, -np.inf], [1e9, 0]], None, 0),
        ([[np.nan, -1], [5, 0]], None, 0.5),
        ([[5, np.nan], [5, 0]], None, 1),
        ([[-3, -1], [5, 0]], [1, 3], 0.25),
    ],
)
def test_miss_rate_handles_ties_extremes_and_weights(logits, weight, expected):
    assert MissRate(0.1)(np.array([[1, 0], [1, 0]]), np.float32(logits), weight) == expected


@pytest.mark.parametrize(
    ("false_alarm", "null_count"), [(0.1, 30), (0.01, 300), (0.29, 100), (0.53, 100), (0.01, 299)]
)
def test_false_alarm_count_matches_compute_threshold(false_alarm, null_count):
    # Each active user lies between two inactive ones, so a count that is off by one is detected.
    logits = np.linspace(-2, 2, 2 * null_count, dtype=np.float32)[None]
    active = np.arange(2 * null_count)[None] % 2 == 1
    expected = np.mean(logits[active] <= compute_threshold(logits[~active], false_alarm))
    assert float(MissRate(false_alarm)(active, logits)) == pytest.approx(expected)


@pytest.mark.parametrize("false_alarm", [0, 1])
def test_out_of_range_false_alarm_raises_input_error(false_alarm):
    with pytest.raises(InputError, match="false_alarm"):
        MissRate(false_alarm)
