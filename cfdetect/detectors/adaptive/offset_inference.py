"""Inference with learned gains when users have delays and frequency offsets.

The offsets of the users that the blind search finds plausible are estimated, and the synchronous
inference runs on those users' pilots as received. The other users keep their blind log-odds.

Blind offset estimates of weak users are often wrong, which would remove those users. So scoring
estimates the offsets with the learned gains, and adaptation, whose gains change with every slot,
fits only the users that are probably active.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from cfdetect.detectors.adaptive.inference import (
    SitePrior,
    SlotPosterior,
    build_augmented_filters,
    infer_slot_posterior,
)
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.offsets import PilotDictionary
from cfdetect.offsets.link_model import iterate_equal_count_batches
from cfdetect.offsets.user_offsets import UserPrior, count_elements_per_user, estimate_user_offsets

_MIN_LOG_ODDS_WITH_GAINS, _MIN_LOG_ODDS_WITHOUT_GAINS = -6.0, -1.0
# Limits the users that are plausible although their blind log-odds are negative.
_MAX_USERS_PER_SYMBOL = 2


class ReceivedPilots(NamedTuple):
    """The plausible users of one slot.

    Attributes:
        user_indices: `[plausible user]`.
        pilots: `[symbol, plausible user]`, with their estimated offsets, at unit norm.
        hypothesis_count: About how many independent hypotheses each estimate was selected from.
    """

    user_indices: np.ndarray
    pilots: np.ndarray
    hypothesis_count: int


def estimate_received_pilots(
    y: np.ndarray, blind_log_odds: np.ndarray, dictionary: PilotDictionary, gain: np.ndarray | None
) -> dict[int, ReceivedPilots]:
    """Returns the plausible users of each slot, at least one, by slot index.

    Args:
        y: `[slot, ap, symbol, antenna]`.
        blind_log_odds: `[slot, user]`, from a search of `dictionary`.
        dictionary: Its range has no delay spread.
        gain: `SitePrior.gain`, or None to estimate the offsets blindly.
    """
    min_log_odds = _MIN_LOG_ODDS_WITHOUT_GAINS if gain is None else _MIN_LOG_ODDS_WITH_GAINS
    rank = np.argsort(np.argsort(-blind_log_odds, axis=1), axis=1)
    is_within_limit = rank < _MAX_USERS_PER_SYMBOL * dictionary.window_length
    is_plausible = blind_log_odds > np.where(is_within_limit, min_log_odds, 0)
    probability = expit(np.maximum(blind_log_odds, min_log_odds, dtype=float))
    elements_per_user = count_elements_per_user(dictionary, y.shape[1] * y.shape[3])
    received_pilots = {}
    for slot_indices, user_indices in iterate_equal_count_batches(
        is_plausible | (rank == 0), elements_per_user
    ):
        prior = None
        if gain is not None:
            symbol_gain = gain[:, user_indices].swapaxes(0, 1) / len(dictionary.pilots)
            prior = UserPrior(
                np.where(symbol_gain > 0, symbol_gain, np.nan),
                probability[slot_indices[:, None], user_indices],
            )
        waveforms = estimate_user_offsets(
            y[slot_indices], dictionary, user_indices, prior
        ).waveforms
        for slot, users, pilots in zip(slot_indices, user_indices, waveforms[:, :, 0], strict=True):
            received_pilots[int(slot)] = ReceivedPilots(
                users, normalize_pilots(pilots.T)[0], dictionary.columns_per_user
            )
    return received_pilots


def infer_posterior_with_offsets(
    y: np.ndarray, blind_log_odds: np.ndarray, received: ReceivedPilots, site_prior: SitePrior
) -> SlotPosterior:
    """Returns `infer_slot_posterior` for all users, from the received pilots of the plausible ones.

    The likelihood is that of the best hypothesis, so a user's prior odds are divided among them.
    """
    users = received.user_indices
    prior = site_prior.select_users(users)
    prior_log_odds = logit(prior.activity_prob) - np.log(received.hypothesis_count)
    posterior = infer_slot_posterior(
        y,
        blind_log_odds[users],
        build_augmented_filters(received.pilots),
        prior._replace(activity_prob=expit(prior_log_odds)),
    )
    log_odds = blind_log_odds.astype(float)
    log_odds[users] = posterior.log_odds
    return posterior._replace(log_odds=log_odds, detected_users=users[posterior.detected_users])
