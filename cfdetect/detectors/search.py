"""The search for offsets with a detector that assumes synchronous users.

Each column of a `PilotDictionary` is scored as a user, and a user's column scores are fused.

Let P[h, c] be the fraction of a link's power in column c under hypothesis h of the offsets. The
column is modelled as on or off, with the first two moments of P over the hypotheses: it has the
fraction E[P²]/E[P] of the user's gain, and the fraction E[P]²/E[P²] of its activity probability.
So each of n integer delays has the full gain and 1/n of the probability, and each of n taps has 1/n
of the gain and the full probability.
"""

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from cfdetect.offsets import PilotDictionary
from cfdetect.slots import Slots

# A detector without gains treats all columns alike, so a weak column adds more noise than signal.
# It does not get the weakest columns, up to this fraction of a link's mean power in total.
_MAX_OMITTED_POWER = 0.04
# A column with less than this fraction of its pilot's energy holds only rounding error.
_MIN_RELATIVE_ENERGY = 1e-9
# Two columns of one user are merged above this squared correlation.
_DUPLICATE_CORRELATION = 0.999


class ScoreKind(enum.Enum):
    """What a detector's scores measure, which determines how a user's columns are fused.

    Attributes:
        UNKNOWN: The maximum.
        POWER: The sum, weighted by each column's mean power.
        LOG_ODDS: The log of the summed odds.
        LOG_LIKELIHOOD_RATIO: The log of the mean, over hypotheses, of the product of the ratios of
            the columns that the hypothesis excites.
    """

    UNKNOWN = enum.auto()
    POWER = enum.auto()
    LOG_ODDS = enum.auto()
    LOG_LIKELIHOOD_RATIO = enum.auto()


class _SearchPlan(NamedTuple):
    """The non-zero, distinct columns to score, and their share of each user's side information.

    Attributes:
        pilots: The scored columns, `[symbol, scored]`.
        column_indices, user_indices: The position of each in the dictionary, `[scored]`.
        mean_power: The mean fraction of the user's gain in each, `[scored]`.
        activity_fraction: The probability that each is on if its user is active, `[scored]`.
        excitation: The degree, from 0 to 1, to which a column is on, `[hypothesis, column]`.
    """

    pilots: np.ndarray
    column_indices: np.ndarray
    user_indices: np.ndarray
    mean_power: np.ndarray
    activity_fraction: np.ndarray
    excitation: np.ndarray


def search_dictionary(
    score_slots: Callable[[Slots], np.ndarray],
    score_kind: ScoreKind,
    slots: Slots,
    dictionary: PilotDictionary,
) -> np.ndarray:
    """Scores the columns of `dictionary` as users, and fuses each user's scores.

    Args:
        score_slots: Returns finite scores `[slot, user]` for slots of synchronous users.
        score_kind: What those scores measure.
        slots: The slots, with only the side information that the detector needs.
        dictionary: The columns of `slots.pilots`.

    Returns:
        Scores `[slot, user]`.
    """
    plan = _build_search_plan(dictionary, slots.gain is not None)
    scores = score_slots(_expand_users(slots, plan))
    shape = (len(slots), dictionary.columns_per_user, slots.num_users)

    def scatter(values: np.ndarray, fill_value: float) -> np.ndarray:
        by_column = np.full(shape, fill_value, scores.dtype)
        by_column[:, plan.column_indices, plan.user_indices] = values
        return by_column

    if score_kind is ScoreKind.LOG_LIKELIHOOD_RATIO:
        log_prior = -np.log(len(plan.excitation))
        fused = [logsumexp(plan.excitation @ llr, axis=0) for llr in scatter(scores, 0)]
        return np.array(fused) + log_prior
    if score_kind is ScoreKind.LOG_ODDS:
        return logsumexp(scatter(scores, -np.inf), axis=1)
    max_scores = scatter(scores, -np.inf).max(axis=1)
    if score_kind is ScoreKind.UNKNOWN:
        return max_scores
    # A negative estimate means zero power. It only ranks the users with no positive estimate.
    weights = plan.mean_power / dictionary.column_power.max()
    return np.where(max_scores > 0, scatter(weights * scores.clip(min=0), 0).sum(1), max_scores)


def _expand_users(slots: Slots, plan: _SearchPlan) -> Slots:
    """Returns `slots` with one user per scored column.

    Columns keep their scale, so a fraction of `gain` applies whatever their energy or length.
    """
    users = plan.user_indices
    # Known labels switch all of a user's columns on, so each has its mean power.
    activity_fraction = plan.activity_fraction if slots.active is None else 1.0
    gain_fraction = plan.mean_power / activity_fraction
    return slots.replace(
        pilots=plan.pilots,
        active=None if slots.active is None else slots.active[:, users],
        gain=None if slots.gain is None else slots.gain[..., users] * gain_fraction,
        activity_prob=(
            None if slots.activity_prob is None else slots.activity_prob[users] * activity_fraction
        ),
    )


@functools.lru_cache(maxsize=2)
def _build_search_plan(dictionary: PilotDictionary, has_gains: bool) -> _SearchPlan:
    hypotheses = dictionary.hypotheses
    power = np.abs(hypotheses.coefficients).astype(float) ** 2 @ hypotheses.component_power
    mean_power = power.mean(axis=0).clip(min=_MIN_RELATIVE_ENERGY)
    gain_fraction = np.maximum(np.square(power).mean(axis=0) / mean_power, mean_power)

    columns = dictionary.columns.transpose(2, 1, 0).astype(complex)
    energy = np.vecdot(columns, columns).real
    pilot_energy = np.square(np.abs(dictionary.pilots), dtype=float).sum(axis=0)
    is_used = energy > _MIN_RELATIVE_ENERGY * pilot_energy[:, None]
    if not has_gains:
        is_used &= ~_find_weak_columns(mean_power, gain_fraction)
    columns *= (is_used / np.sqrt(np.where(is_used, energy, 1)))[..., None]
    is_parallel = np.abs(columns @ columns.mT.conj()) ** 2 > _DUPLICATE_CORRELATION

    # Each used column is merged into the user's first column that is parallel to it.
    users, sources = np.nonzero(is_used)
    targets = is_parallel.argmax(axis=2)[users, sources]
    keys, scored_indices = np.unique(targets * len(columns) + users, return_inverse=True)
    column_indices, user_indices = np.divmod(keys, len(columns))
    energy_ratio = energy[users, sources] / energy[users, targets]
    return _SearchPlan(
        dictionary.columns[:, column_indices, user_indices],
        column_indices,
        user_indices,
        np.bincount(scored_indices, mean_power[sources] * energy_ratio),
        np.bincount(scored_indices, (mean_power / gain_fraction)[sources]).clip(max=1),
        (power / gain_fraction).clip(max=1),
    )


def _find_weak_columns(mean_power: np.ndarray, gain_fraction: np.ndarray) -> np.ndarray:
    """Returns a mask `[column]`. A column that holds most of some path's power is never weak."""
    order = np.argsort(mean_power)
    is_weak = np.empty(len(order), bool)
    is_weak[order] = np.cumsum(mean_power[order]) <= _MAX_OMITTED_POWER
    return is_weak & (gain_fraction < 2 * _MAX_OMITTED_POWER)
