"""Inference on one slot from learned gains, with the blind log-odds as start and fallback.

Pilots have unit norm here, so a link's gain is the received energy per pilot. LLR stands for
log-likelihood ratio.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, logsumexp

from cfdetect.detectors.kernels.gaussian import add_covariance, compute_llr, compute_quadratic_forms
from cfdetect.detectors.kernels.jit import compile_kernel
from cfdetect.detectors.kernels.matrices import allocate_aligned, gather_rows, pad_matrix
from cfdetect.detectors.kernels.units import compute_mean_energy

# A user's link energies are recorded if its log-odds and its blind log-odds exceed these.
_DETECTION_LOG_ODDS = 2.0
_MIN_BLIND_LOG_ODDS = -4.0
# A slot is attributed to another site if the LLR of the learned gains is below this.
_SITE_MISMATCH_LLR = -0.5
# Cross-entropy in excess of twice the entropy that is attributed to chance.
_CROSS_ENTROPY_MARGIN_NATS = 25.0
# Added before a logarithm or a division, so that zero gives a finite result.
EPSILON = 1e-300

# Each gain is modelled as an estimate from this many slots. The resulting Student's t likelihood
# has heavy tails, so that no single link dominates.
_GAIN_PRIOR_SLOTS = 4
# Complexity penalty per link for the saturated model, which fits every link exactly.
_SATURATED_PENALTY_NATS = 1.2

# The first iterations hold the blind probabilities fixed and estimate only the powers, of the users
# whose probability exceeds _MIN_BLIND_PROBABILITY.
_BLIND_ITERATIONS = 2
_MIN_BLIND_PROBABILITY = 1e-3
_MAX_ITERATIONS = 24
# Interference below this fraction of the noise power is omitted.
_MIN_INTERFERENCE_POWER = 1e-3
# Noise floor as a fraction of an AP's energy. It bounds the condition number of the covariance.
_MIN_RELATIVE_NOISE = 1e-12
# A gain's weight against the current slot is 1 + min(observation_count / 2, this).
_MAX_EXTRA_PRIOR_WEIGHT = 4.0
# Standard errors by which a slot's noise estimate may differ from the prior without changing it.
_NOISE_MARGIN_SIGMAS = 2.5
# Probability steps below this cannot cause oscillation, so they are not damped.
_MAX_UNDAMPED_STEP = 0.05
# Iteration stops once the changes in probability and in ln(noise power) are below these.
_PROBABILITY_TOLERANCE = 0.05
_LOG_NOISE_TOLERANCE = 0.25


class SitePrior(NamedTuple):
    """The site parameters estimated from earlier slots.

    Attributes:
        gain: `[ap, user]`, 0 where unknown.
        observation_count: `[ap, user]`, the effective number of slots behind each gain.
        noise: `[ap]`, the noise power, 0 where unknown.
        activity_prob: `[user]`.
        prior_log_odds_offset: `[user]`, added to the blind log-odds, which assume equal priors.
        gain_mismatch_probability: `[user]`, the probability that the user's gains are invalid.
        reference_gains: `[ap, reference user]`, the alternative hypotheses for `gain_llr`.
    """

    gain: np.ndarray
    observation_count: np.ndarray
    noise: np.ndarray
    activity_prob: np.ndarray
    prior_log_odds_offset: np.ndarray
    gain_mismatch_probability: np.ndarray
    reference_gains: np.ndarray

    def select_users(self, user_indices: np.ndarray) -> SitePrior:
        """Returns the prior for the users at `user_indices`, which may repeat."""
        return self._replace(
            gain=np.take(self.gain, user_indices, axis=-1),
            observation_count=np.take(self.observation_count, user_indices, axis=-1),
            activity_prob=np.take(self.activity_prob, user_indices, axis=-1),
            prior_log_odds_offset=np.take(self.prior_log_odds_offset, user_indices, axis=-1),
            gain_mismatch_probability=np.take(
                self.gain_mismatch_probability, user_indices, axis=-1
            ),
        )


class SlotPosterior(NamedTuple):
    """The result of inference on one slot.

    Attributes:
        log_odds: `[user]`, the log-odds of activity.
        detected_users: Indices of the users detected with high confidence.
        energy: `[ap, detected user]`, the link's mean energy.
        interference_plus_noise: `[ap, detected user]`, the expected contribution of noise and other
            users to `energy`. It is infinite for an AP in outage.
        gain_llr: `[detected user]`, the LLR of the user's gains against the reference gains. It is
            0 for a user with no earlier observation.
        noise: `[ap]`, the estimated noise power.
        noise_sample_count: `[ap]`, the effective number of samples behind `noise`.
    """

    log_odds: np.ndarray
    detected_users: np.ndarray
    energy: np.ndarray
    interference_plus_noise: np.ndarray
    gain_llr: np.ndarray
    noise: np.ndarray
    noise_sample_count: np.ndarray


def build_augmented_filters(pilots: np.ndarray) -> np.ndarray:
    """Returns [Φᴴ; I], padded `[user + symbol, symbol]`, for `pilots` `[symbol, user]`.

    The identity rows model the noise as one additional user per symbol.
    """
    rows = np.vstack([pilots.conj().T, np.eye(len(pilots))])
    return pad_matrix(np.ascontiguousarray(rows), 1.0, np.dtype(np.complex128))


def infer_slot_posterior(
    y: np.ndarray, blind_log_odds: np.ndarray, matched_filters: np.ndarray, site_prior: SitePrior
) -> SlotPosterior:
    """Infers activity from a mixture of two hypotheses: learned gains and unknown gains.

    With m = `gain_mismatch_probability`, p = `activity_prob` and the LLR from moment matching,

        odds = (1 − m)·p/(1 − p)·exp(LLR) + m·exp(blind_log_odds + prior_log_odds_offset),

    so incorrect gains lower a user's offset blind log-odds by at most −ln m.

    Args:
        y: Received signal, `[ap, symbol, antenna]`.
        blind_log_odds: The blind detector's output, `[user]`.
        matched_filters: The result of `build_augmented_filters`.
        site_prior: The current site estimates.

    Returns:
        The posterior. Its `log_odds` equal `blind_log_odds` if a mismatch is detected.
    """
    blind_log_odds = blind_log_odds.astype(float)

    def run_inference(gain_mismatch_probability: np.ndarray) -> tuple[np.ndarray, ...]:
        with np.errstate(divide="ignore"):
            learned_prior_log_odds = logit(site_prior.activity_prob) + np.log1p(
                -gain_mismatch_probability
            )
        fallback_log_odds = (
            blind_log_odds + site_prior.prior_log_odds_offset + np.log(gain_mismatch_probability)
        )
        return _run_moment_matching(
            y,
            matched_filters,
            blind_log_odds,
            learned_prior_log_odds,
            fallback_log_odds,
            site_prior.gain,
            site_prior.observation_count,
            site_prior.noise,
        )

    log_odds, energy, interference_plus_noise, noise, noise_sample_count = run_inference(
        site_prior.gain_mismatch_probability
    )
    if has_model_mismatch := _detect_model_mismatch(log_odds, blind_log_odds):
        log_odds, energy, interference_plus_noise, noise, noise_sample_count = run_inference(
            np.ones_like(site_prior.gain_mismatch_probability)
        )
    detected_users = np.flatnonzero(
        (log_odds > _DETECTION_LOG_ODDS) & (blind_log_odds > _MIN_BLIND_LOG_ODDS)
    )
    energy = energy[:, detected_users]
    interference_plus_noise = interference_plus_noise[:, detected_users]
    gain_llr = _compute_gain_llr(
        energy,
        interference_plus_noise,
        site_prior.gain[:, detected_users],
        site_prior.reference_gains,
        y.shape[2],
    )
    gain_llr *= site_prior.observation_count[:, detected_users].any(axis=0)
    gain_mismatch_probability = site_prior.gain_mismatch_probability[detected_users]
    mixture_llr = np.log(
        (1 - gain_mismatch_probability) * np.exp(gain_llr) + gain_mismatch_probability
    )
    has_site_mismatch = mixture_llr[blind_log_odds[detected_users] > 0].sum() < _SITE_MISMATCH_LLR
    log_odds = blind_log_odds if has_model_mismatch or has_site_mismatch else log_odds
    return SlotPosterior(
        log_odds,
        detected_users,
        energy,
        interference_plus_noise,
        gain_llr,
        noise,
        noise_sample_count,
    )


def _detect_model_mismatch(log_odds: np.ndarray, blind_log_odds: np.ndarray) -> bool:
    """Tests whether the decisions `log_odds > 0` are inconsistent with the blind posterior.

    `blind_log_odds` is calibrated, so the cross-entropy of the true activity under it is close to
    its entropy. A mismatched model gives many errors, and so a much larger cross-entropy.
    """
    posterior_prob = expit(blind_log_odds)
    active_cost, inactive_cost = np.logaddexp(0, -blind_log_odds), np.logaddexp(0, blind_log_odds)
    entropy = posterior_prob @ active_cost + (1 - posterior_prob) @ inactive_cost
    cross_entropy = np.where(log_odds > 0, active_cost, inactive_cost).sum()
    return bool(cross_entropy > 2 * entropy + _CROSS_ENTROPY_MARGIN_NATS)


def _compute_gain_llr(
    energy: np.ndarray,
    interference_plus_noise: np.ndarray,
    user_gains: np.ndarray,
    reference_gains: np.ndarray,
    antenna_count: int,
) -> np.ndarray:
    """Returns the LLR `[user]` of `user_gains` against the mean likelihood of all candidates.

    If gains are independent between slots, exp(LLR) has an expectation of at most 1.
    """
    ap_mask = np.isfinite(interference_plus_noise).all(axis=1)
    alternative_gains = np.broadcast_to(
        reference_gains[:, None], (*user_gains.shape, reference_gains.shape[1])
    )
    expected = (
        np.concatenate([user_gains[..., None], alternative_gains], axis=2)
        + interference_plus_noise[..., None]
    )
    # The last alternative is the saturated model.
    expected = np.concatenate([expected, energy[..., None] + EPSILON], axis=2)[ap_mask]
    energy_ratio = energy[ap_mask, :, None] / (_GAIN_PRIOR_SLOTS * expected)
    link_log_likelihood = -antenna_count * (
        np.log(expected) + (_GAIN_PRIOR_SLOTS + 1) * np.log1p(energy_ratio)
    )
    log_likelihood = link_log_likelihood.sum(axis=0)
    log_likelihood[:, -1] -= _SATURATED_PENALTY_NATS * ap_mask.sum()
    return (
        log_likelihood[:, 0] - logsumexp(log_likelihood, axis=1) + np.log(log_likelihood.shape[1])
    )


@compile_kernel
def _run_moment_matching(
    y: np.ndarray,
    matched_filters: np.ndarray,
    blind_log_odds: np.ndarray,
    learned_prior_log_odds: np.ndarray,
    fallback_log_odds: np.ndarray,
    gain: np.ndarray,
    observation_count: np.ndarray,
    site_noise: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Runs moment matching, adjusting link powers and noise powers to the slot.

    Returns:
        The log-odds `[user]`, `energy` and `interference_plus_noise` `[ap, user]`, and `noise` and
        `noise_sample_count` `[ap]`, as defined in `SlotPosterior`.
    """
    ap_count, pilot_length, antenna_count = y.shape
    user_count = len(blind_log_odds)
    log_odds, posterior_prob = blind_log_odds.copy(), 1 / (1 + np.exp(-blind_log_odds))
    link_power, energy = gain.copy(), np.zeros(gain.shape)
    interference_plus_noise = np.full(gain.shape, np.inf)
    noise_floor, prior_noise = np.zeros(ap_count), site_noise.copy()
    noise_estimate, noise_sample_count = np.zeros(ap_count), np.zeros(ap_count)
    for ap in range(ap_count):
        received_energy = compute_mean_energy(y[ap])
        noise_floor[ap] = _MIN_RELATIVE_NOISE * received_energy
        # An unknown noise power is approached from above, because zero is a fixed point.
        prior_noise[ap] = max(site_noise[ap] or received_energy / pilot_length, noise_floor[ap])
        for user in range(user_count):
            if observation_count[ap, user] == 0:
                link_power[ap, user] = received_energy / (1 + posterior_prob.sum())
    noise = prior_noise.copy()

    for iteration in range(_MAX_ITERATIONS):
        updates_activity = iteration >= _BLIND_ITERATIONS
        user_indices = np.nonzero(updates_activity | (posterior_prob > _MIN_BLIND_PROBABILITY))[0]
        selected_filters = gather_rows(
            matched_filters,
            np.concatenate((user_indices, np.arange(user_count, user_count + pilot_length))),
        )
        llr, max_noise_change = np.zeros(user_count), 0.0
        for ap in range(ap_count):
            if noise_floor[ap] == 0:
                continue
            noise_power, power = noise[ap], posterior_prob * link_power[ap] * (1 / noise[ap])
            covariance = allocate_aligned(pilot_length, pilot_length, matched_filters.dtype)
            add_covariance(covariance, matched_filters, power, _MIN_INTERFERENCE_POWER)
            q, s = compute_quadratic_forms(
                covariance,
                1.0,
                pad_matrix(y[ap], noise_power**-0.5, selected_filters.dtype),
                antenna_count,
                selected_filters,
            )
            for row in range(len(user_indices)):
                user = int(user_indices[row])
                v = noise_power * max(1 / q[row] - power[user], 1.0)
                r = noise_power * s[row] / q[row] ** 2
                energy[ap, user], interference_plus_noise[ap, user] = r, v
                llr[user] += antenna_count * compute_llr(v, r, gain[ap, user])
                # A gain with more observations needs a larger excess energy to raise link_power.
                prior_weight = 1 + min(observation_count[ap, user] / 2, _MAX_EXTRA_PRIOR_WEIGHT)
                excess = max(r - prior_weight * (gain[ap, user] + v), 0.0)
                link_power[ap, user] = gain[ap, user] + excess / prior_weight
            noise_rows = slice(len(user_indices), len(user_indices) + pilot_length)
            noise_degrees_of_freedom = q[noise_rows].sum()
            noise_estimate[ap] = noise_power * s[noise_rows].sum() / noise_degrees_of_freedom
            noise_sample_count[ap] = antenna_count * noise_degrees_of_freedom
            # The noise power moves from the prior only by the statistically significant amount.
            margin = 1 + _NOISE_MARGIN_SIGMAS / np.sqrt(1 + noise_sample_count[ap])
            noise[ap] = max(
                min(prior_noise[ap], noise_estimate[ap] * margin),
                noise_estimate[ap] / margin,
                noise_floor[ap],
            )
            max_noise_change = max(max_noise_change, abs(np.log(noise[ap] / noise_power)))
        if updates_activity:
            log_odds = np.logaddexp(learned_prior_log_odds + llr, fallback_log_odds)
            step = 1 / (1 + np.exp(-log_odds)) - posterior_prob
            posterior_prob += np.where(np.abs(step) < _MAX_UNDAMPED_STEP, step, step / 2)
            if (
                iteration > _BLIND_ITERATIONS
                and max_noise_change < _LOG_NOISE_TOLERANCE
                and np.abs(step).max() < _PROBABILITY_TOLERANCE
            ):
                break
    return log_odds, energy, interference_plus_noise, noise_estimate, noise_sample_count
