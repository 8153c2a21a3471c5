"""Scores under the null hypothesis (the user is inactive), and the thresholds that they give."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cfdetect.errors import InputError
from cfdetect.result.roc import compute_max_false_alarms
from cfdetect.validation import validate_false_alarm_rate

# A user gets its own threshold if its exceedance count at the common threshold differs from the
# expected count by more than this factor, at this significance level.
_USER_RATE_TOLERANCE = 1.1
_USER_SIGNIFICANCE = 0.1
# The test for unequal rates counts exceedances at no less than this rate, where it has more power.
_DISPERSION_TEST_RATE = 1e-2
_DISPERSION_SIGNIFICANCE = 1e-3
# Rates count as unequal only if their standard deviation exceeds this fraction of their mean.
_MIN_RATE_VARIATION = 0.2


class NullScores(NamedTuple):
    """Scores of inactive users, as three arrays of one length.

    Attributes:
        scores: The scores.
        slot_indices: The received slot that each score derives from. Scores of one slot are
            not independent.
        user_indices: The user that each score represents.
    """

    scores: np.ndarray
    slot_indices: np.ndarray
    user_indices: np.ndarray

    @classmethod
    def select(cls, scores: np.ndarray, is_null: np.ndarray, slot_indices: np.ndarray) -> Self:
        """Returns the entries of `scores` `[slot, user]` where `is_null` is true."""
        rows, user_indices = np.nonzero(is_null)
        return cls(scores[is_null], slot_indices[rows], user_indices)

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        """Joins one or more sets of scores."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class NullSampler(Protocol):
    """Generates null scores from unlabelled slots.

    Attributes:
        method: The value of `ThresholdMetadata.method`.
        scores_per_slot: The mean number of null scores that scoring one slot yields.
    """

    method: str
    scores_per_slot: float

    def collect_scores(self, count: int, update_progress: Callable[[int], object]) -> NullScores:
        """Scores slots until there are `count` null scores in all, and returns all of them."""


def compute_threshold(inactive_scores: ArrayLike, false_alarm: float) -> float:
    """Returns the lowest threshold that at most a fraction `false_alarm` of the scores exceed.

    Decisions are `scores > threshold`, so ties can only lower the rate.

    Raises:
        InputError: If there are fewer than 1 / `false_alarm` scores.

    >>> compute_threshold(range(100), 0.05)
    94.0
    """
    rate = validate_false_alarm_rate(false_alarm)
    scores = np.ravel(inactive_scores)
    max_false_alarms = int(compute_max_false_alarms(rate, scores.size))
    if max_false_alarms < 1:
        raise InputError(
            f"a false-alarm rate of {rate:g} needs at least {math.ceil(1 / rate):,} scores of "
            f"inactive users, and there are {scores.size:,}: use more slots"
        )
    return float(np.partition(scores, -max_false_alarms - 1)[-max_false_alarms - 1])


def has_unequal_rates(null: NullScores, false_alarm: float, user_count: int) -> bool:
    """Tests whether a common threshold gives users different false-alarm rates.

    The slots are split into even and odd ones, and the users' relative excess of exceedances is
    correlated between the two. A property of individual slots, which repeated scoring would
    amplify, does not carry over from one half to the other.
    """
    rate = max(false_alarm, _DISPERSION_TEST_RATE)
    exceeds = null.scores > compute_threshold(null.scores, rate)
    excess, expected = [], []
    for parity in (0, 1):
        in_half = null.slot_indices % 2 == parity
        if not exceeds[in_half].any():
            return False
        users = null.user_indices[in_half]
        expected.append(np.bincount(users, minlength=user_count) * exceeds[in_half].mean())
        excess.append(np.bincount(users, exceeds[in_half], user_count) - expected[-1])
    covariance = excess[0] @ excess[1]
    if covariance <= _MIN_RATE_VARIATION**2 * (expected[0] @ expected[1]):
        return False
    # Under equal rates the covariance is a sum over pairs of slots, each of zero mean.
    variances = _compute_count_variances(null, exceeds, user_count)
    standard_error = math.sqrt(variances[0] @ variances[1])
    return bool(covariance > -special.ndtri(_DISPERSION_SIGNIFICANCE) * standard_error)


def compute_user_thresholds(
    null: NullScores, false_alarm: float, user_count: int
) -> tuple[float, np.ndarray]:
    """Returns the threshold that most users share, and each user's threshold `[user]`.

    Users whose rate differs significantly at the threshold of the median users get their own
    quantile. The others share one.
    """
    score_counts = np.bincount(null.user_indices, minlength=user_count)
    expected = false_alarm * score_counts

    def compute_common_threshold(is_member: np.ndarray) -> float:
        if expected[is_member].sum() < 2:
            return compute_threshold(null.scores, false_alarm)
        return compute_threshold(null.scores[is_member[null.user_indices]], false_alarm)

    exceeds = null.scores > compute_threshold(null.scores, max(false_alarm, _DISPERSION_TEST_RATE))
    rates = np.bincount(null.user_indices, exceeds, user_count) / np.maximum(score_counts, 1)
    low, high = np.quantile(rates, [0.25, 0.75], method="nearest")
    is_median = (low <= rates) & (rates <= high)
    exceeds = null.scores > compute_common_threshold(is_median)
    counts = np.bincount(null.user_indices, exceeds, user_count)
    # Exceedances in one slot form a cluster, and the number of clusters is Poisson.
    variances = _compute_count_variances(null, exceeds, user_count).sum(axis=0)
    cluster_size = max(variances[is_median].sum() / max(counts[is_median].sum(), 1), 1)
    actual, mean = counts / cluster_size, expected / cluster_size
    differs = special.gammainc(actual, mean * _USER_RATE_TOLERANCE) < _USER_SIGNIFICANCE
    differs |= special.gammaincc(actual + 1, mean / _USER_RATE_TOLERANCE) < _USER_SIGNIFICANCE
    common = compute_common_threshold(~differs)
    thresholds = np.full(user_count, common)
    by_user = np.split(null.scores[np.argsort(null.user_indices)], np.cumsum(score_counts)[:-1])
    for user in np.flatnonzero(differs):
        scores = by_user[user]
        thresholds[user] = (
            compute_threshold(scores, false_alarm) if expected[user] >= 1 else scores.max()
        )
    return common, thresholds


def _compute_count_variances(null: NullScores, exceeds: np.ndarray, user_count: int) -> np.ndarray:
    """Returns the variance of the exceedance counts `[parity, user]`, with slots as clusters."""
    cells = null.slot_indices[exceeds] * user_count + null.user_indices[exceeds]
    cells, counts = np.unique(cells, return_counts=True)
    return np.bincount(cells % (2 * user_count), counts**2, 2 * user_count).reshape(2, -1)
