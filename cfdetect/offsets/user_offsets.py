"""Joint maximum-likelihood estimation of the active users' delays and frequency offsets.

Each iteration applies the LMMSE estimator of `link_model` to the current waveforms, which cancels
the users at each AP as far as their link powers allow. Each user then moves to the best hypothesis
of the grid if that is in another lobe of the likelihood, and otherwise takes a Gauss-Newton step.
The noise powers start at the received powers and fall as strong users are cancelled, which exposes
the weak ones.
"""

from typing import NamedTuple

import numpy as np

from cfdetect.offsets.dictionary import PilotDictionary
from cfdetect.offsets.first_path import estimate_first_path_excess
from cfdetect.offsets.hypothesis_search import HypothesisSearch
from cfdetect.offsets.link_model import (
    EPSILON,
    LinkPosterior,
    LinkPowers,
    compute_link_posterior,
    compute_power,
    correlate_signal,
    normalize_signal,
)

_MAX_ITERATIONS = 12
# In symbols or cycles: the distance within which Gauss-Newton steps converge, and their limit.
_LOBE_RADIUS = 0.4
_MAX_STEP = 0.25
# The gain in log-likelihood that a move to another lobe requires, which prevents oscillation.
_MIN_JUMP_NATS = 1.0
# A step is negligible below this size, or below this gain, which is a step of one standard error.
_STEP_TOLERANCE = 5e-3
_STEP_TOLERANCE_NATS = 0.5
# The APs' weights have not converged while a noise power falls by more than this factor.
_NOISE_TOLERANCE_FACTOR = 1.5
# A user with a link above this SINR is not searched again. Chance stays below half of it.
_RESOLVED_SINR = 25.0
# Relative to an AP's mean power. A known gain outside them contradicts the signal.
_GAIN_LIMITS = (1e-18, 1e2)
_FINITE_DIFFERENCE_SYMBOLS = 1e-6
# Relative loading of the Hessian, which is singular if a delay resembles a frequency offset.
_DIAGONAL_LOADING = 1e-2


class UserOffsets(NamedTuple):
    """The estimates for the active users of some slots.

    Attributes:
        delay_symbols, frequency_offset_cycles: `[slot, user]`.
        waveforms: `[slot, user, component, symbol]`, the pilots as received with those offsets.
    """

    delay_symbols: np.ndarray
    frequency_offset_cycles: np.ndarray
    waveforms: np.ndarray


class UserPrior(NamedTuple):
    """What is known of the users to fit.

    Attributes:
        gain: `[slot, ap, user]`, the received power per symbol if active, NaN where unknown.
        activity_probability: `[slot, user]`, positive.
    """

    gain: np.ndarray
    activity_probability: np.ndarray


def count_elements_per_user(dictionary: PilotDictionary, link_count: int) -> int:
    """Returns the working memory per slot and user, for `link_count` APs times antennas."""
    hypothesis_count, column_count, component_count = dictionary.hypotheses.coefficients.shape
    signal_size = link_count * max(dictionary.window_length // 2, column_count)
    return component_count * max(hypothesis_count, signal_size, column_count**2)


def estimate_user_offsets(
    y: np.ndarray,
    dictionary: PilotDictionary,
    user_indices: np.ndarray,
    prior: UserPrior | None = None,
) -> UserOffsets:
    """Estimates the offsets. No result depends on an AP's scale, or on another slot.

    Args:
        y: `[slot, ap, symbol, antenna]`.
        dictionary: The pilots, and the range that contains the estimates.
        user_indices: `[slot, user]`, the users to fit. Some may be inactive.
        prior: By default, every link's power is estimated from the slot.

    Returns:
        The estimates, in the order of `user_indices`.
    """
    y, amplitude = normalize_signal(y)
    unknown = np.full((*y.shape[:2], user_indices.shape[1]), np.nan)
    prior = prior or UserPrior(unknown, np.ones(user_indices.shape))
    gain = np.clip(prior.gain / amplitude[..., None] ** 2, *_GAIN_LIMITS)
    known_power = gain * prior.activity_probability[:, None]
    offset_range, component_power = dictionary.offset_range, dictionary.hypotheses.component_power
    low, high = np.transpose([offset_range.delay_symbols, offset_range.frequency_offset_cycles])
    has_delay_spread = offset_range.delay_spread_symbols > 0
    is_delay_on_grid = offset_range.integer_delays or has_delay_spread
    is_continuous = (high > low) & [not is_delay_on_grid, True]

    search = HypothesisSearch.create(dictionary, user_indices)
    scores, link_power = search.score_hypotheses(
        correlate_signal(y.astype(np.complex64), search.columns),
        np.ones(gain.shape),
        gain,
    )
    offsets = search.grid[scores.argmax(axis=-1)]
    powers = LinkPowers(link_power, np.ones(y.shape[:2]))
    pending, pending_search = np.arange(len(y)), search
    has_jumped = np.ones(user_indices.shape, bool)
    for _ in range(_MAX_ITERATIONS):
        current = offsets[pending]
        waveforms = _compute_waveforms(pending_search, current)
        pending_powers = LinkPowers(
            np.where(np.isnan(gain), powers.link, known_power)[pending], powers.noise[pending]
        )
        posterior = compute_link_posterior(y[pending], waveforms, component_power, pending_powers)
        needs_search = has_jumped | has_delay_spread | ~_find_resolved_users(posterior, waveforms)
        best, is_better, link_power = _search_grid(
            pending_search, posterior, waveforms, current, gain[pending], needs_search
        )
        jumps = is_better & (np.abs(best - current).max(axis=-1) > _LOBE_RADIUS)

        updated, step_nats = current.copy(), np.zeros(jumps.shape)
        if is_continuous.any():
            derivatives = _compute_derivatives(pending_search, current, waveforms, is_continuous)
            step, gradient = _compute_gauss_newton_step(posterior, derivatives)
            updated[..., is_continuous] += np.clip(step, -_MAX_STEP, _MAX_STEP)
            updated = np.clip(updated, low, high)
            step_nats = np.vecdot((updated - current)[..., is_continuous], gradient)
        if is_delay_on_grid:
            updated[..., 0] = np.where(is_better, best[..., 0], current[..., 0])
        offsets[pending] = np.where(jumps[..., None], best, updated)

        link, noise = posterior.updated_powers
        link = np.where(jumps[:, None], link_power, link)
        is_noise_falling = (powers.noise[pending] > _NOISE_TOLERANCE_FACTOR * noise).any(axis=1)
        powers.link[pending], powers.noise[pending] = link, noise
        is_moving = np.abs(updated - current).max(axis=-1) > _STEP_TOLERANCE
        continues = (jumps | (is_moving & (step_nats > _STEP_TOLERANCE_NATS))).any(axis=1)
        continues |= is_noise_falling & (is_continuous.any() | needs_search.any(axis=1))
        if not continues.any():
            break
        pending, pending_search = pending[continues], pending_search.select_slots(continues)
        has_jumped = jumps[continues]
    waveforms, delays = _compute_waveforms(search, offsets), offsets[..., 0]
    if has_delay_spread and high[0] > low[0]:
        posterior = compute_link_posterior(y, waveforms, component_power, powers)
        delays = np.minimum(delays + estimate_first_path_excess(posterior, dictionary), high[0])
    return UserOffsets(delays, offsets[..., 1], waveforms * search.amplitude[..., None, None])


def _find_resolved_users(posterior: LinkPosterior, waveforms: np.ndarray) -> np.ndarray:
    """Returns `[slot, user]`: whether a link is too strong for the user's lobe to be wrong."""
    signal_power = compute_power(posterior.channel).mean(axis=2).sum(axis=-1)
    energy = compute_power(waveforms).sum(axis=-1).mean(axis=-1)
    return np.asarray((signal_power * posterior.precision).max(axis=1) * energy > _RESOLVED_SINR)


def _search_grid(
    search: HypothesisSearch,
    posterior: LinkPosterior,
    waveforms: np.ndarray,
    offsets: np.ndarray,
    gain: np.ndarray,
    needs_search: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Searches the grid for the users in `needs_search` `[slot, user]`.

    Returns:
        The best hypothesis `[slot, user, 2]`, whether it is significantly better than `offsets`
        `[slot, user]`, and the link powers `[slot, ap, user]` to restart from.
    """
    best, is_better = offsets.copy(), np.zeros(needs_search.shape, bool)
    link_power = np.zeros(posterior.precision.shape)
    if not needs_search.any():
        return best, is_better, link_power
    rows = np.arange(len(offsets))[:, None]
    indices = np.argsort(~needs_search, axis=1)[:, : needs_search.sum(axis=1).max()]
    search = search.select_users(indices)
    posterior = posterior._replace(
        channel=np.take_along_axis(posterior.channel, indices[:, None, None, :, None], axis=3),
        precision=np.take_along_axis(posterior.precision, indices[:, None], axis=2),
    )
    scores, selected_power = search.score_hypotheses(
        search.cancel_other_users(posterior, waveforms[rows, indices]),
        posterior.precision,
        np.take_along_axis(gain, indices[:, None], axis=2),
    )
    nearest = search.find_nearest(offsets[rows, indices])
    current_scores = np.take_along_axis(scores, nearest[..., None], axis=-1)[..., 0]
    best[rows, indices] = search.grid[scores.argmax(axis=-1)]
    is_better[rows, indices] = scores.max(axis=-1) > current_scores + _MIN_JUMP_NATS
    link_power[rows, :, indices] = selected_power.swapaxes(1, 2)
    return best, is_better & needs_search, link_power


def _compute_waveforms(search: HypothesisSearch, offsets: np.ndarray) -> np.ndarray:
    """Returns `[slot, user, component, symbol]` for (delay, frequency offset) `[slot, user, 2]`."""
    dictionary, model = search.dictionary, search.dictionary.path_model
    if not dictionary.offset_range.delay_spread_symbols:
        pilots = dictionary.pilots.T[search.user_indices] / search.amplitude[..., None]
        return model.apply_offsets(pilots, offsets[..., 0], offsets[..., 1])[:, :, None]
    nearest = search.find_nearest(offsets)
    ramps = model.compute_ramps(offsets[..., 1] - search.grid[nearest, 1])
    return dictionary.hypotheses.coefficients[nearest].mT @ search.columns * ramps[:, :, None]


def _compute_derivatives(
    search: HypothesisSearch, offsets: np.ndarray, waveforms: np.ndarray, is_continuous: np.ndarray
) -> np.ndarray:
    """Returns the waveforms' derivatives `[slot, user, component, continuous offset, symbol]`.

    The part along the waveform itself is removed, since the channel absorbs it.
    """
    model, derivatives = search.dictionary.path_model, []
    if is_continuous[0]:
        shifted = _compute_waveforms(search, offsets + np.array([_FINITE_DIFFERENCE_SYMBOLS, 0]))
        derivatives.append((shifted - waveforms) / _FINITE_DIFFERENCE_SYMBOLS)
    if is_continuous[1]:
        phase_slope = 2j * np.pi * np.arange(model.window_length) / model.pilot_length
        derivatives.append(waveforms * phase_slope)
    stacked, waveforms = np.stack(derivatives, axis=3), waveforms[:, :, :, None]
    projection = np.vecdot(waveforms, stacked) / (compute_power(waveforms).sum(axis=-1) + EPSILON)
    return stacked - projection[..., None] * waveforms


def _compute_gauss_newton_step(
    posterior: LinkPosterior, derivatives: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the step and half the log-likelihood's gradient, `[slot, user, offset]`."""
    correlation = correlate_signal(posterior.whitened_residual, derivatives)
    gradient = (posterior.channel.conj()[..., None] * correlation).real.sum(axis=(1, 2, 4))
    channel_power = compute_power(posterior.channel).sum(axis=2) / posterior.shrinkage
    sinr = (channel_power * posterior.precision[..., None]).sum(axis=1)
    hessian = (sinr[..., None, None] * (derivatives.conj() @ derivatives.mT).real).sum(axis=2)
    identity = np.eye(hessian.shape[-1])
    hessian += identity * (_DIAGONAL_LOADING * hessian + EPSILON)
    return np.linalg.solve(hessian, gradient[..., None])[..., 0], gradient
