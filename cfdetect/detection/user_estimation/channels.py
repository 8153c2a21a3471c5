"""LMMSE channel estimation, with link and noise powers that are given or fitted to each slot."""

import numpy as np

from cfdetect.offsets.link_model import (
    EPSILON,
    MIN_NOISE_POWER,
    LinkPowers,
    compute_link_posterior,
    compute_power,
    normalize_signal,
)

_FIXED_POINT_ITERATIONS = 15
# As a fraction of an AP's mean power.
_INITIAL_NOISE_POWER = 0.1
# Relative to the noise. A smaller gain, such as zero, is raised to it.
_MIN_LINK_SNR = 1e-10
# Relative loading of the Gram matrix of a user's columns, which may be linearly dependent.
_DIAGONAL_LOADING = 1e-9


def estimate_link_channels(
    y: np.ndarray,
    waveforms: np.ndarray,
    component_power: np.ndarray,
    gain: np.ndarray,
    noise_power: np.ndarray,
) -> np.ndarray:
    """Returns the LMMSE estimates `[slot, ap, user, antenna, component]`.

    Args:
        y: `[slot, ap, symbol, antenna]`.
        waveforms: `[slot, user, component, symbol]`, the received pilots of the detected users.
        component_power: `[component]`, the fraction of a link's power in each.
        gain: `[slot, ap, user]`, the variance of a link's channel. NaN values are fitted.
        noise_power: `[slot, ap]`, in the unit of |y|². NaN values are fitted.
    """
    y, amplitude = normalize_signal(y)
    known = LinkPowers(gain / amplitude[..., None] ** 2, noise_power / amplitude**2)
    symbol_power = compute_power(waveforms).mean(axis=-1) @ component_power + EPSILON
    equal_share = 1 / (waveforms.shape[1] * symbol_power[:, None])
    powers = LinkPowers(equal_share, np.full(amplitude.shape, _INITIAL_NOISE_POWER))
    has_unknown_power = any(np.isnan(values).any() for values in known)
    for _ in range(_FIXED_POINT_ITERATIONS * has_unknown_power + 1):
        link = np.where(np.isnan(known.link), powers.link, known.link)
        noise = np.where(np.isnan(known.noise), powers.noise, known.noise)
        noise = np.maximum(noise, MIN_NOISE_POWER)
        link = np.maximum(link, _MIN_LINK_SNR * noise[..., None] * equal_share)
        posterior = compute_link_posterior(y, waveforms, component_power, LinkPowers(link, noise))
        powers = posterior.updated_powers
    return posterior.channel.swapaxes(2, 3) * amplitude[..., None, None, None]


def project_onto_columns(
    channel: np.ndarray, waveforms: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Expresses each link's signal in its user's dictionary columns, by least squares.

    Args:
        channel: `[slot, ap, user, antenna, component]`.
        waveforms: `[slot, user, component, symbol]`.
        columns: `[slot, user, column, symbol]`.

    Returns:
        `[slot, ap, user, antenna, column]`.
    """
    columns = columns.astype(complex)
    gram = columns.conj() @ columns.mT
    loading = _DIAGONAL_LOADING * np.abs(gram).max(axis=(2, 3), keepdims=True) + EPSILON
    gram += loading * np.eye(gram.shape[-1])
    return np.asarray(channel @ np.linalg.solve(gram, columns.conj() @ waveforms.mT).mT[:, None])
