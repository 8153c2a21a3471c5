"""Online estimation of a site's parameters in constant memory."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np
from scipy.special import logit, softmax

from cfdetect.detectors.adaptive.inference import EPSILON, SitePrior, SlotPosterior

# Observations stored per user, and noise estimates stored per AP.
HISTORY_LENGTH = 64
# Candidate values for the fraction of observations that do not match the user's gains, and the time
# constant of their log-likelihoods, in observations.
_CHANGE_RATES = np.geomspace(1e-3, 1, 31)
_CHANGE_TIME_CONSTANT = 500
# Limits on the prior probability and on the LLR of a change point, per observation.
_MAX_HAZARD_RATE = 0.05
_MAX_CHANGE_POINT_LLR = 50
# Pseudo-counts of the prior on the site's mean activity probability.
_SITE_PRIOR_ACTIVITY, _SITE_PRIOR_SLOTS = 0.01, 0.1
# Weight, in slots, of the site's mean in each user's activity probability.
_USER_PRIOR_SLOTS = 50
_MAX_LOG_ODDS_OFFSET = 2.0
_MAX_REFERENCE_USERS = 32
# Early slots are processed with a poor prior, so they get an additional forgetting rate of
# exp(-slots_seen / _WARMUP_SLOTS) / _WARMUP_MEMORY_SLOTS.
_WARMUP_SLOTS, _WARMUP_MEMORY_SLOTS = 30, 10
_FISHER_SCORING_ITERATIONS = 3
# Floor on a gain estimate, in standard errors.
_MIN_GAIN_SIGMAS = 0.25


@dataclasses.dataclass
class SiteEstimator:
    """The estimator's state, updated in place. Energies refer to unit-norm pilots.

    An observation is the set of a user's link energies in a slot in which it was detected.

    Attributes:
        log_energy, log_interference_plus_noise: `[user, history, ap]`, the latest observations.
        weight: `[user, history]`, the weight of each observation after forgetting.
        gain, observation_count: `[ap, user]`, the gain estimates and their total weights.
        change_point_odds: `[user]`, the odds that the gains have changed since the observations.
        noise, noise_weight: `[history, ap]`, the latest noise power estimates and their weights.
        activity_count, slot_count: `[user]` and scalar, exponentially weighted slot counts.
        change_log_likelihood: The log-likelihood of each of `_CHANGE_RATES`.
        slots_seen: Scalar, the number of updates.
    """

    log_energy: np.ndarray
    log_interference_plus_noise: np.ndarray
    weight: np.ndarray
    gain: np.ndarray
    observation_count: np.ndarray
    change_point_odds: np.ndarray
    noise: np.ndarray
    noise_weight: np.ndarray
    activity_count: np.ndarray
    slot_count: np.ndarray
    change_log_likelihood: np.ndarray
    slots_seen: np.ndarray

    @classmethod
    def create_empty(cls, ap_count: int, user_count: int) -> Self:
        """Returns the state before any observation."""
        return cls(
            log_energy=np.zeros((user_count, HISTORY_LENGTH, ap_count), np.float32),
            log_interference_plus_noise=np.zeros(
                (user_count, HISTORY_LENGTH, ap_count), np.float32
            ),
            weight=np.zeros((user_count, HISTORY_LENGTH)),
            gain=np.zeros((ap_count, user_count)),
            observation_count=np.zeros((ap_count, user_count)),
            change_point_odds=np.zeros(user_count),
            noise=np.zeros((HISTORY_LENGTH, ap_count)),
            noise_weight=np.zeros((HISTORY_LENGTH, ap_count)),
            activity_count=np.zeros(user_count),
            slot_count=np.zeros(()),
            # The prior over _CHANGE_RATES is proportional to rate², so the initial change_rate is
            # high and the gains are unused until observations lower it.
            change_log_likelihood=2 * np.log(_CHANGE_RATES),
            slots_seen=np.zeros((), np.int64),
        )

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Returns the arrays, not copies, under their keys in a site profile."""
        return {
            "log_energy": self.log_energy,
            "log_disturbance": self.log_interference_plus_noise,
            "weight": self.weight,
            "gain": self.gain,
            "sightings": self.observation_count,
            "moved": self.change_point_odds,
            "noise": self.noise,
            "noise_weight": self.noise_weight,
            "activity": self.activity_count,
            "slots": self.slot_count,
            "change": self.change_log_likelihood,
            "slots_seen": self.slots_seen,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], num_users: int) -> Self:
        """Reads the output of `to_arrays`. An incompatible shape raises `ValueError`."""
        site = cls.create_empty(len(arrays["gain"]), num_users)
        for key, array in site.to_arrays().items():
            np.copyto(array, arrays[key])
        return site

    @property
    def change_rate(self) -> float:
        """The posterior mean fraction of observations that do not match the user's gains."""
        return float(softmax(self.change_log_likelihood) @ _CHANGE_RATES)

    def compute_prior(self) -> SitePrior:
        """Returns the current estimates as the prior for the next slot."""
        mean_activity_prob = (self.activity_count.mean() + _SITE_PRIOR_ACTIVITY) / (
            self.slot_count + _SITE_PRIOR_SLOTS
        )
        activity_prob = (self.activity_count + _USER_PRIOR_SLOTS * mean_activity_prob) / (
            self.slot_count + _USER_PRIOR_SLOTS
        )
        prior_log_odds_offset = np.clip(
            logit(activity_prob) - logit(mean_activity_prob),
            -_MAX_LOG_ODDS_OFFSET,
            _MAX_LOG_ODDS_OFFSET,
        )
        effective_count = self.observation_count.max(axis=0)
        gain_mismatch_probability = np.maximum(self.change_rate, (1 + effective_count) ** -2.0)
        return SitePrior(
            self.gain,
            self.observation_count,
            self._estimate_noise_power(),
            activity_prob,
            prior_log_odds_offset,
            gain_mismatch_probability,
            self._select_reference_gains(),
        )

    def update_estimates(
        self, posterior: SlotPosterior, antenna_count: int, forgetting: float
    ) -> None:
        """Updates the state with one slot.

        Args:
            posterior: The slot's result from `infer_slot_posterior`.
            antenna_count: Antennas per AP.
            forgetting: Fraction by which the weights of earlier slots decay.
        """
        retention = (1 - forgetting) * (
            1 - np.exp(-self.slots_seen / _WARMUP_SLOTS) / _WARMUP_MEMORY_SLOTS
        )
        for weights in (self.weight, self.noise_weight):
            weights *= retention
        self.observation_count *= retention
        self.slot_count += 1 - forgetting * self.slot_count
        posterior_prob = (1 + np.tanh(posterior.log_odds / 2)) / 2
        self.activity_count += posterior_prob - forgetting * self.activity_count
        row = self.slots_seen % HISTORY_LENGTH
        self.noise[row], self.noise_weight[row] = posterior.noise, posterior.noise_sample_count
        self.slots_seen += 1

        self._detect_change_points(posterior)
        user_indices = posterior.detected_users
        oldest_indices = self.weight[posterior.detected_users].argmin(axis=1)
        self.log_energy[user_indices, oldest_indices] = np.log(posterior.energy + EPSILON).T
        self.log_interference_plus_noise[user_indices, oldest_indices] = np.log(
            posterior.interference_plus_noise
        ).T
        self.weight[user_indices, oldest_indices] = 1
        self._estimate_gains(user_indices, antenna_count)

    def _detect_change_points(self, posterior: SlotPosterior) -> None:
        """Updates the change rate, and resets users whose `change_point_odds` exceed 1."""
        rates, user_indices = _CHANGE_RATES[:, None], posterior.detected_users
        self.change_log_likelihood *= (1 - 1 / _CHANGE_TIME_CONSTANT) ** len(user_indices)
        mixture_llr = np.log((1 - rates) * np.exp(posterior.gain_llr) + rates)
        self.change_log_likelihood += mixture_llr.sum(axis=1)
        hazard = min(self.change_rate, _MAX_HAZARD_RATE)
        self.change_point_odds[user_indices] = (
            self.change_point_odds[user_indices] + hazard
        ) * np.exp(np.minimum(-posterior.gain_llr, _MAX_CHANGE_POINT_LLR))
        changed_users = user_indices[self.change_point_odds[user_indices] > 1]
        self.weight[changed_users] = 0
        self.change_point_odds[changed_users] = 0
        self.gain[:, changed_users] = 0

    def _estimate_gains(self, user_indices: np.ndarray, antenna_count: int) -> None:
        """Maximises the likelihood of energies with mean gain + interference_plus_noise."""
        energy, interference_plus_noise = (
            np.exp(log_values[user_indices], dtype=float)
            for log_values in (self.log_energy, self.log_interference_plus_noise)
        )
        weight = self.weight[user_indices, :, None] * np.isfinite(interference_plus_noise)
        interference_plus_noise[weight == 0] = 1
        effective_count = weight.sum(axis=1)
        gain = (weight * energy).sum(axis=1) / (effective_count + EPSILON)
        gain = np.where(self.gain[:, user_indices].T > 0, self.gain[:, user_indices].T, gain)
        for _ in range(_FISHER_SCORING_ITERATIONS):
            precision = weight / np.square(gain[:, None] + interference_plus_noise)
            total_precision = precision.sum(axis=1) + EPSILON
            gain = (precision * (energy - interference_plus_noise)).sum(axis=1) / total_precision
            gain_floor = _MIN_GAIN_SIGMAS / np.sqrt(antenna_count * total_precision)
            gain = np.maximum(gain, gain_floor) * (effective_count > 0)
        self.gain[:, user_indices] = gain.T
        self.observation_count[:, user_indices] = effective_count.T

    def _estimate_noise_power(self) -> np.ndarray:
        """Returns the weighted median `[ap]`, which is robust to slots with a missed user."""
        # An AP with no weight has only zeros in its history, and np.quantile needs a positive sum.
        weights = np.where(self.noise_weight.any(axis=0), self.noise_weight, 1)
        return np.quantile(self.noise, 0.5, axis=0, weights=weights, method="inverted_cdf")

    def _select_reference_gains(self) -> np.ndarray:
        """Returns the gains `[ap, reference user]` of users evenly spaced in rank of mean gain."""
        gain = self.gain[:, self.observation_count.any(axis=0)]
        order = np.log(gain + EPSILON).sum(axis=0).argsort()
        return gain[:, order[:: len(order) // _MAX_REFERENCE_USERS + 1]]
