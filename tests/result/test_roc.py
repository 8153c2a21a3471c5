import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cfdetect.detection.thresholds.null_scores import compute_threshold
from cfdetect.errors import InputError
from cfdetect.result.roc import RESOLUTION, Scores, compute_wilson_interval


def draw_scores(seed, slot_count, user_count, shift=3.0, slot_spread=0.0):
    """Unit normal scores, `shift` higher for active users, plus an offset common to each slot."""
    rng = np.random.default_rng(seed)
    active = rng.random((slot_count, user_count)) < 0.2
    offset = slot_spread * rng.standard_normal((slot_count, 1))
    return rng.standard_normal(active.shape) + shift * active + offset, active


@given(st.integers(0, 1000), st.sampled_from([0.5, 2, 1000]), st.floats(0.05, 0.95))
def test_miss_rate_matches_exhaustive_search_with_ties(seed, steps_per_unit, rate):
    values, active = draw_scores(seed, 23, 17, shift=1)
    values = np.round(values * steps_per_unit)
    points = [
        ((values[~active] > t).mean(), (values[active] <= t).mean()) for t in np.unique(values)
    ]
    scores = Scores.from_labelled(values, active)
    assert scores.miss_rate(rate) == min(miss for alarm, miss in points if alarm <= rate + 1e-12)
    assert scores.threshold(rate) == compute_threshold(values[~active], rate)


@given(st.integers(0, 1000), st.sampled_from([0.5, 2, 1000]))
def test_roc_area_matches_mann_whitney_statistic(seed, steps_per_unit):
    values, active = draw_scores(seed, 23, 17, shift=1)
    values = np.round(values * steps_per_unit)
    roc = Scores.from_labelled(values, active).roc()
    pairs = stats.mannwhitneyu(values[active], values[~active]).statistic
    area = np.trapezoid(1 - roc.miss, roc.false_alarm)
    assert area == pytest.approx(pairs / active.sum() / (~active).sum())


def test_constant_scores_miss_all_users():
    _, active = draw_scores(0, 40, 30)
    scores = Scores.from_labelled(np.zeros(active.shape), active)
    assert scores.miss_rate(0.5) == 1
    assert scores.count_errors(scores.threshold(0.5))[0] == 0


@pytest.mark.parametrize("exact", [True, False])
def test_interval_coverage_with_dependent_users(exact):
    spread = np.hypot(1, 0.7)
    expected = stats.norm.cdf(stats.norm.isf(0.02) - 3 / spread)
    bootstrap_coverage = wilson_coverage = 0
    for seed in range(60):
        scores = Scores.from_labelled(
            *draw_scores(seed, 200, 90, slot_spread=0.7), group_size=4, exact=exact
        )
        low, high = scores.interval(0.02)
        bootstrap_coverage += low <= expected <= high
        low, high = compute_wilson_interval(
            scores.count_errors(scores.threshold(0.02))[1], scores.active.total
        )
        wilson_coverage += low <= expected <= high
    assert bootstrap_coverage >= 53
    assert wilson_coverage <= 45


def test_interval_matches_reference_bootstrap():
    values, active = draw_scores(1, 300, 70)
    rng, rates = np.random.default_rng(2), []
    for rows in rng.integers(300, size=(1000, 300)):
        v, a = values[rows], active[rows]
        rates.append((v[a] <= compute_threshold(v[~a], 2e-3)).mean())
    low, high = np.quantile(rates, [0.025, 0.975])
    actual = Scores.from_labelled(values, active).interval(2e-3)
    assert actual == pytest.approx((low, high), abs=0.15 * (high - low))


def test_zero_misses_have_wilson_upper_bound():
    values, active = draw_scores(0, 50, 30, shift=50)
    reference = stats.binomtest(0, int(active.sum())).proportion_ci(method="wilson")
    assert Scores.from_labelled(values, active).interval(0.1) == (0, pytest.approx(reference.high))


@pytest.mark.parametrize(("count", "total"), [(0, 7), (1, 7), (7, 7), (40, 10**6)])
def test_wilson_interval_matches_scipy(count, total):
    expected = stats.binomtest(count, total).proportion_ci(method="wilson")
    assert compute_wilson_interval(count, total) == pytest.approx(tuple(expected))


def test_interval_is_uninformative_for_few_slots():
    assert Scores.from_labelled(*draw_scores(0, 3, 500)).interval(0.1) == (0, 1)


@pytest.mark.parametrize("rate", [1e-3, 0, 1, float("nan"), "0.1"])
def test_invalid_or_unresolved_rate_raises_input_error(rate):
    with pytest.raises(InputError, match=r"false.alarm"):
        Scores.from_labelled(*draw_scores(0, 50, 30)).miss_rate(rate)


def test_merge_matches_single_pass():
    values, active = draw_scores(0, 330, 30)
    parts = [
        Scores.from_labelled(values[a:b], active[a:b]) for a, b in [(0, 1), (1, 200), (200, 330)]
    ]
    merged = Scores.merge([Scores.merge(parts[:2]), parts[2]])
    for name, array in Scores.from_labelled(values, active).to_arrays("").items():
        np.testing.assert_array_equal(merged.to_arrays("")[name], array)


@pytest.mark.parametrize("transform", [lambda x: x, lambda x: 1e6 + 1e-3 * x, np.round])
def test_compression_meets_resolution_at_any_scale(transform):
    values, active = draw_scores(0, 3000, 110)
    values = transform(values)
    exact = Scores.from_labelled(values, active)
    halves = (slice(1200), slice(1200, None))
    compressed = Scores.merge(
        [Scores.from_labelled(values[h], active[h], 300, exact=False) for h in halves]
    )
    assert len(compressed.inactive.values) < 0.03 * exact.inactive.total
    assert compressed.inactive.total == exact.inactive.total
    for threshold in transform(np.linspace(-4, 7, 45)):
        assert compressed.count_errors(threshold) == pytest.approx(
            exact.count_errors(threshold), rel=RESOLUTION
        )
        actual, expected = (
            each.active.total - each.count_errors(threshold)[1] for each in (compressed, exact)
        )
        assert actual == pytest.approx(expected, rel=RESOLUTION)
