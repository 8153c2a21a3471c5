"""The Gaussian model of each AP's signal, given the waveforms of the active users.

At each antenna of one AP, y = Σⱼ aⱼhⱼ + w, with hⱼ ~ CN(0, γⱼ) and w ~ CN(0, σ²I), so y has the
covariance C = Σⱼ γⱼaⱼaⱼᴴ + σ²I. A link has one waveform aⱼ for each component of its delay spread.

Here `y` is `[slot, ap, antenna, symbol]`, and waveforms are `[slot, user, component, symbol]`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Added to a divisor that may be zero.
EPSILON = 1e-100
# As a fraction of an AP's mean power. It bounds the condition number of C.
MIN_NOISE_POWER = 1e-12
# As a fraction of the link's interference and noise. A link power of zero is a fixed point.
_MIN_LINK_SINR = 0.2
_MAX_ELEMENTS_PER_BATCH = 2**18
# Users with the same pilot and offsets have equal waveforms, whose Gram matrix is singular.
_MIN_DIAGONAL_LOADING = 1e-14


class LinkPowers(NamedTuple):
    """The parameters of the model.

    Attributes:
        link: `[slot, ap, user]`, the sum of γⱼ over the link's components.
        noise: `[slot, ap]`, σ².
    """

    link: np.ndarray
    noise: np.ndarray


class LinkPosterior(NamedTuple):
    """The posterior distribution of the channels.

    Attributes:
        channel: `[slot, ap, antenna, user, component]`, the LMMSE estimate γⱼaⱼᴴC⁻¹y.
        whitened_residual: `[slot, ap, antenna, symbol]`, C⁻¹y, which is the residual over σ².
        shrinkage: `[slot, ap, user, component]`, γⱼaⱼᴴC⁻¹aⱼ, from 0 to 1.
        precision: `[slot, ap, user]`, the inverse of the power per symbol of the noise and of the
            interference that remains after cancellation.
        updated_powers: The result of one fixed-point step toward the maximum-likelihood powers.
    """

    channel: np.ndarray
    whitened_residual: np.ndarray
    shrinkage: np.ndarray
    precision: np.ndarray
    updated_powers: LinkPowers


def compute_link_posterior(
    y: np.ndarray, waveforms: np.ndarray, component_power: np.ndarray, powers: LinkPowers
) -> LinkPosterior:
    """Applies the LMMSE estimator, and updates the powers.

    The update is γ ← γ·mean|aᴴC⁻¹y|² / (aᴴC⁻¹a), and likewise for σ² (M. E. Tipping, "Sparse
    Bayesian learning and the relevance vector machine", J. Mach. Learn. Res. 1, 2001).

    Args:
        y: The result of `normalize_signal`.
        waveforms: `[slot, user, component, symbol]`.
        component_power: `[component]`, the fraction of a link's power in each.
        powers: Positive powers.
    """
    slot_count, ap_count, antenna_count, window_length = y.shape
    rows = waveforms.reshape(slot_count, -1, window_length)
    prior = powers.link[..., None] * component_power
    snr = prior.reshape(slot_count, ap_count, -1) / powers.noise[..., None]
    solve = _solve_over_waveforms if rows.shape[1] <= window_length else _solve_over_symbols
    channel, residual, relative_variance = solve(y, rows, snr)
    channel = channel.reshape(*y.shape[:3], *waveforms.shape[1:3])
    energy = compute_power(waveforms).sum(axis=-1)[:, None] + EPSILON
    # No link is estimated better than it would be without interference.
    min_variance = 1 / (1 + snr.reshape(prior.shape) * energy)
    relative_variance = np.maximum(relative_variance.reshape(prior.shape), min_variance)
    shrinkage = np.maximum(1 - relative_variance, np.finfo(float).eps)
    precision = (shrinkage / (relative_variance * prior * energy)) @ component_power

    link = (compute_power(channel).mean(axis=2) @ (1 / component_power)) / shrinkage.sum(axis=-1)
    degrees_of_freedom = np.maximum(window_length - shrinkage.sum(axis=(2, 3)), MIN_NOISE_POWER)
    noise = compute_power(residual).sum(axis=(2, 3)) / (antenna_count * degrees_of_freedom)
    updated_powers = LinkPowers(
        np.maximum(link, _MIN_LINK_SINR / (precision * (energy @ component_power))),
        np.clip(noise, MIN_NOISE_POWER, 1),
    )
    whitened_residual = residual / powers.noise[..., None, None]
    return LinkPosterior(channel, whitened_residual, shrinkage, precision, updated_powers)


def normalize_signal(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scales each AP of `y` `[slot, ap, symbol, antenna]` to a mean power of 1, unless it is zero.

    Returns:
        The signal `[slot, ap, antenna, symbol]`, and the amplitudes `[slot, ap]` it was divided by.
    """
    y = np.ascontiguousarray(y.swapaxes(2, 3), complex)
    amplitude = np.sqrt(compute_power(y).mean(axis=(2, 3)))
    amplitude[amplitude == 0] = 1
    return y / amplitude[..., None, None], amplitude


def iterate_equal_count_batches(
    active: np.ndarray, elements_per_user: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups the slots that have the same positive number of active users, to avoid padding.

    Args:
        active: `[slot, user]`, bool.
        elements_per_user: The size of the caller's largest array, per slot and active user.

    Yields:
        Slot indices `[slot]`, and the indices of their active users `[slot, active user]`.
    """
    counts = active.sum(axis=1)
    for count in np.unique(counts[counts > 0]):
        indices = np.flatnonzero(counts == count)
        batch_size = max(_MAX_ELEMENTS_PER_BATCH // (count * elements_per_user), 1)
        for batch in np.split(indices, range(batch_size, len(indices), batch_size)):
            yield batch, np.nonzero(active[batch])[1].reshape(-1, count)


def correlate_signal(y: np.ndarray, waveforms: np.ndarray) -> np.ndarray:
    """Returns aᴴy `[slot, ap, antenna, ...]` for `waveforms` `[slot, ..., symbol]`."""
    slot_count, window_length = len(y), y.shape[-1]
    rows = waveforms.reshape(slot_count, -1, window_length)
    products = (y.reshape(slot_count, -1, window_length).conj() @ rows.mT).conj()
    return products.reshape(*y.shape[:3], *waveforms.shape[1:-1])


def compute_power(values: np.ndarray) -> np.ndarray:
    """Returns the squared magnitudes."""
    return np.square(values.real) + np.square(values.imag)


def _solve_over_waveforms(
    y: np.ndarray, rows: np.ndarray, snr: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the channels, the residual, and each posterior variance over its prior variance."""
    information = np.repeat((rows.conj() @ rows.mT)[:, None], y.shape[1], axis=1)
    diagonal = np.einsum("...ii->...i", information)
    diagonal += np.maximum(1 / snr, _MIN_DIAGONAL_LOADING * diagonal.real)
    covariance = np.linalg.inv(information)
    channel = correlate_signal(y, rows) @ covariance.mT
    fitted = channel.reshape(len(y), -1, rows.shape[1]) @ rows
    return channel, y - fitted.reshape(y.shape), np.einsum("...ii->...i", covariance).real / snr


def _solve_over_symbols(
    y: np.ndarray, rows: np.ndarray, snr: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same as `_solve_over_waveforms`, and faster where waveforms outnumber symbols."""
    conjugate_rows = rows.conj()[:, None]
    covariance = (rows.mT[:, None] * snr[:, :, None]) @ conjugate_rows
    np.einsum("...ii->...i", covariance)[...] += 1
    inverse = np.linalg.inv(covariance)
    residual = y @ inverse.mT
    quadratic_forms = np.vecdot(conjugate_rows, conjugate_rows @ inverse).real
    return correlate_signal(residual, rows) * snr[:, :, None], residual, 1 - snr * quadratic_forms
