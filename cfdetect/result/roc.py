"""The ROC, and miss rates with confidence intervals.

A user is declared active if score > threshold.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from cfdetect.errors import InputError
from cfdetect.validation import validate_false_alarm_rate

# A false-alarm rate is resolved if it allows at least this many false alarms.
MIN_FALSE_ALARMS = 10
# The maximum relative error of the miss and false-alarm counts after compression.
RESOLUTION = 0.01

Z_95 = 1.959964
_RESAMPLE_COUNT = 500
_MIN_GROUPS = 10
_CANDIDATE_RANK_COUNT = 256
# Keeps a product such as 0.29 * 100 = 28.999... from being rounded down.
_ROUNDING_TOLERANCE = 1e-9


class Roc(NamedTuple):
    """The ROC's vertices, from no user declared active to all. Ties give sloping segments."""

    false_alarm: np.ndarray
    miss: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class WeightedScores:
    """Scores in ascending order.

    Attributes:
        values: The scores, `[score]`.
        groups: The index of each score's group of slots, `[score]`.
        weights: The number of users that each score represents, `[score]`.
    """

    values: np.ndarray
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def join(cls, parts: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Self:
        """Concatenates and sorts `(values, groups, weights)` triples, given in any order."""
        values, groups, weights = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(values, kind="stable")
        values.sort(kind="stable")  # In place, because this is where memory peaks.
        return cls(values, groups[order], weights[order])

    @functools.cached_property
    def total(self) -> int:
        """The number of users."""
        return int(self.weights.sum())

    def compute_cumulative_counts(self) -> np.ndarray:
        """Returns the number of users in the lowest 0, 1, 2, ... scores, `[score + 1]`."""
        counts = np.zeros(len(self.weights) + 1, np.int64)
        counts[1:] = self.weights
        return np.cumsum(counts, out=counts)

    def count_at_or_below(self, threshold: float) -> int:
        """Returns the number of users with score <= `threshold`."""
        index = self.values.searchsorted(self.values.dtype.type(threshold), "right")
        return int(self.weights[:index].sum())

    def count_at_or_below_by_group(self, thresholds: np.ndarray, num_groups: int) -> np.ndarray:
        """Returns counts `[threshold + 1, group]` for ascending `thresholds`, then the totals."""
        split_indices = self.values.searchsorted(thresholds, "right")
        segments = zip(
            np.split(self.groups, split_indices), np.split(self.weights, split_indices), strict=True
        )
        return np.cumsum([np.bincount(*segment, num_groups) for segment in segments], axis=0)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Returns the arrays under their keys in an `.npz` file."""
        return {
            f"{prefix}_values": self.values,
            f"{prefix}_groups": self.groups,
            f"{prefix}_weights": self.weights,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        """Reads the output of `to_arrays`."""
        return cls(
            values=arrays[f"{prefix}_values"],
            groups=arrays[f"{prefix}_groups"],
            weights=arrays[f"{prefix}_weights"],
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Scores:
    """One detector's scores of the active and inactive users, in groups of slots.

    >>> scores = Scores.from_labelled(np.arange(200.0).reshape(20, 10), np.eye(20, 10, dtype=bool))
    >>> scores.threshold(false_alarm=0.6), scores.miss_rate(false_alarm=0.6)
    (83.0, 0.8)
    """

    active: WeightedScores
    inactive: WeightedScores
    num_groups: int

    @classmethod
    def from_labelled(
        cls, scores: np.ndarray, active: np.ndarray, group_size: int = 1, exact: bool = True
    ) -> Self:
        """Splits scores by label and sorts them.

        Args:
            scores: `[slot, user]`.
            active: Boolean labels, `[slot, user]`.
            group_size: The number of consecutive slots that the bootstrap resamples together.
            exact: If false, each group keeps the scores of both tails, and replaces the
                others by the medians of bins that widen towards the centre.
        """
        starts = range(0, len(scores), group_size)
        by_label = []
        for label in (True, False):
            parts = []
            for group, start in enumerate(starts):
                rows = slice(start, start + group_size)
                values = scores[rows][active[rows] == label]
                weights = np.ones(len(values), np.uint8)
                if not exact:
                    values, weights = _compress_scores(np.sort(values))
                parts.append((values, np.full(len(values), group, np.uint16), weights))
            by_label.append(WeightedScores.join(parts))
        return cls(by_label[0], by_label[1], len(starts))

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        """Returns the scores of all the slots in `parts`, without loss."""
        group_offsets = np.cumsum([0, *(part.num_groups for part in parts)]).tolist()
        dtype = np.min_scalar_type(group_offsets[-1])

        def join(by_label: list[WeightedScores]) -> WeightedScores:
            return WeightedScores.join(
                (weighted.values, weighted.groups.astype(dtype) + offset, weighted.weights)
                for weighted, offset in zip(by_label, group_offsets, strict=False)
            )

        active, inactive = [part.active for part in parts], [part.inactive for part in parts]
        return cls(join(active), join(inactive), group_offsets[-1])

    def resolves(self, false_alarm: float) -> bool:
        """Returns whether the rate allows at least `MIN_FALSE_ALARMS` false alarms."""
        return bool(compute_max_false_alarms(false_alarm, self.inactive.total) >= MIN_FALSE_ALARMS)

    def threshold(self, false_alarm: float) -> float:
        """Returns the lowest threshold whose false-alarm rate is at most `false_alarm`.

        Args:
            false_alarm: The false-alarm rate, in (0, 1).

        Raises:
            InputError: If the rate is out of range, or `resolves` is false for it.
        """
        return float(self.inactive.values[self._find_threshold_index(false_alarm)])

    def count_errors(self, threshold: float) -> tuple[int, int]:
        """Returns the numbers of false alarms and of misses at `threshold`."""
        true_negatives = self.inactive.count_at_or_below(threshold)
        return self.inactive.total - true_negatives, self.active.count_at_or_below(threshold)

    def miss_rate(self, false_alarm: float) -> float:
        """Returns the fraction of active users missed at `threshold(false_alarm)`.

        Args:
            false_alarm: The false-alarm rate, in (0, 1).

        Raises:
            InputError: If the rate is out of range, or `resolves` is false for it.
        """
        return self.active.count_at_or_below(self.threshold(false_alarm)) / self.active.total

    def interval(self, false_alarm: float) -> tuple[float, float]:
        """Returns the bounds of a 95% confidence interval for `miss_rate`.

        This is a percentile bootstrap over groups of slots, with the threshold recomputed for
        each resample (Efron and Tibshirani, An Introduction to the Bootstrap, Chapman & Hall,
        1993, ch. 13). It undercovers with few misses, so it is widened to contain the Wilson
        interval. With fewer than `_MIN_GROUPS` groups it is (0, 1).

        Args:
            false_alarm: The false-alarm rate, in (0, 1).

        Raises:
            InputError: If the rate is out of range, or `resolves` is false for it.
        """
        index, values = self._find_threshold_index(false_alarm), self.inactive.values
        if self.num_groups < _MIN_GROUPS:
            return 0.0, 1.0
        # A resample's threshold is a few ranks away, so the candidates are densest there.
        steps = np.geomspace(1, len(values), _CANDIDATE_RANK_COUNT).round().astype(int)
        candidates = np.unique(values.take(index + np.r_[-steps, 0, steps], mode="clip"))
        bootstrap_counts = _draw_bootstrap_counts(self.num_groups)
        true_negatives = (
            self.inactive.count_at_or_below_by_group(candidates, self.num_groups) @ bootstrap_counts
        )
        misses = (
            self.active.count_at_or_below_by_group(candidates, self.num_groups) @ bootstrap_counts
        )
        meets_rate = true_negatives[-1] - true_negatives[:-1] <= compute_max_false_alarms(
            false_alarm, true_negatives[-1]
        )
        rates = misses[meets_rate.argmax(axis=0), np.arange(_RESAMPLE_COUNT)] / np.maximum(
            misses[-1], 1
        )
        low, high = np.quantile(rates, [0.025, 0.975]).tolist()
        wilson_low, wilson_high = compute_wilson_interval(
            self.active.count_at_or_below(values[index]), self.active.total
        )
        return min(low, wilson_low), max(high, wilson_high)

    def roc(self) -> Roc:
        """Returns the points just above and below each active score, and the two end points."""
        thresholds = np.unique(self.active.values)[::-1]

        def count_below(weighted: WeightedScores) -> np.ndarray:
            split_indices = [
                weighted.values.searchsorted(thresholds, side) for side in ("right", "left")
            ]
            return np.r_[
                weighted.total,
                weighted.compute_cumulative_counts()[np.stack(split_indices, axis=1).ravel()],
                0,
            ]

        false_alarms = self.inactive.total - count_below(self.inactive)
        return Roc(false_alarms / self.inactive.total, count_below(self.active) / self.active.total)

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Returns the arrays under their keys in an `.npz` file."""
        return {
            f"{prefix}_num_groups": np.array(self.num_groups),
            **self.active.to_arrays(f"{prefix}_active"),
            **self.inactive.to_arrays(f"{prefix}_inactive"),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], prefix: str) -> Self:
        """The inverse of `to_arrays`."""
        return cls(
            active=WeightedScores.from_arrays(arrays, f"{prefix}_active"),
            inactive=WeightedScores.from_arrays(arrays, f"{prefix}_inactive"),
            num_groups=int(arrays[f"{prefix}_num_groups"]),
        )

    def _find_threshold_index(self, false_alarm: float) -> int:
        rate, total = validate_false_alarm_rate(false_alarm), self.inactive.total
        validate_resolution(rate, total)
        true_negatives = total - int(compute_max_false_alarms(rate, total))
        return int(self.inactive.compute_cumulative_counts().searchsorted(true_negatives)) - 1


def validate_resolution(false_alarm: float, inactive_users: int) -> None:
    """Raises InputError if the rate allows fewer than `MIN_FALSE_ALARMS` false alarms."""
    if compute_max_false_alarms(false_alarm, inactive_users) < MIN_FALSE_ALARMS:
        raise InputError(
            f"a false-alarm rate of {false_alarm:g} needs "
            f"{math.ceil(MIN_FALSE_ALARMS / false_alarm):,} inactive users to resolve, and these "
            f"slots have no more than {inactive_users:,}: use more slots or a higher rate"
        )


def compute_wilson_interval(count: int, total: int) -> tuple[float, float]:
    """Returns the 95% Wilson score interval for k = `count` of n = `total` independent trials.

    The bounds are (k + z²/2 ± z·sqrt(k(n − k)/n + z²/4)) / (n + z²), with z = `Z_95`. For k = 0
    the upper bound is about 3.84/n. `scipy.stats.binomtest` gives the same bounds, but would add
    the import of `scipy.stats` to every command that prints a table.

    E. B. Wilson, "Probable inference, the law of succession, and statistical inference",
    J. Amer. Statist. Assoc. 22(158), 209–212, 1927.
    """
    centre = count + Z_95**2 / 2
    half_width = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4)
    low, high = (centre - half_width) / (total + Z_95**2), (centre + half_width) / (total + Z_95**2)
    return low if count else 0.0, high if count < total else 1.0


def compute_max_false_alarms(false_alarm: float, inactive_users: int | np.ndarray) -> np.ndarray:
    """Returns floor(`false_alarm` · `inactive_users`), which defines every threshold.

    The threshold is the highest inactive score after this many of the highest are removed.
    """
    return np.floor(false_alarm * inactive_users + _ROUNDING_TOLERANCE)


def _compress_scores(sorted_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the medians and sizes of bins whose size is proportional to the rank in a tail."""
    ranks, rank = [], 0
    while 2 * rank <= len(sorted_scores):
        ranks.append(rank)
        rank += max(1, int(2 * RESOLUTION * rank))
    edges = np.unique([*ranks, len(sorted_scores) // 2, *(len(sorted_scores) - np.array(ranks))])
    lengths = np.diff(edges)
    dtype = np.min_scalar_type(lengths.max(initial=0))
    return sorted_scores[edges[:-1] + lengths // 2], lengths.astype(dtype)


@functools.lru_cache(maxsize=1)
def _draw_bootstrap_counts(num_groups: int) -> np.ndarray:
    """Returns how often each group is drawn, `[group, resample]`, equally for all detectors."""
    group_indices = np.random.RandomState(0).randint(num_groups, size=(_RESAMPLE_COUNT, num_groups))
    return np.array([np.bincount(row, minlength=num_groups) for row in group_indices], float).T
