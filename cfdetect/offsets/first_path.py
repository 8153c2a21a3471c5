"""The earliest path of a user whose paths may fill only part of the range's delay spread."""

import math

import numpy as np

from cfdetect.offsets.dictionary import PilotDictionary
from cfdetect.offsets.link_model import LinkPosterior, compute_power

# Candidate first and last paths have this spacing in symbols, unless there would be too many.
_PATH_STEP = 1 / 8
_MAX_FIRST_PATH_COUNT, _MAX_LAST_PATH_COUNT = 33, 5
# The fraction of a link's power that each direction holds whatever the paths, as modelling error.
_LEAKAGE = 1e-3


def estimate_first_path_excess(posterior: LinkPosterior, dictionary: PilotDictionary) -> np.ndarray:
    """Returns how many symbols each user's first path lags its hypothesis, `[slot, user]`.

    It maximises the Gaussian likelihood of the user's link components over the power-delay
    profiles that are uniform between a first and a last path.

    Args:
        posterior: For the waveforms of each user's hypothesis, at a mean symbol power of 1.
        dictionary: Its range has a delay spread.
    """
    excess, paths = _compute_path_components(dictionary)
    antenna_count = posterior.channel.shape[2]
    unit_sinr = posterior.precision * dictionary.path_model.pilot_length
    samples = posterior.channel / posterior.shrinkage[:, :, None]
    samples *= np.sqrt(unit_sinr)[:, :, None, :, None]
    total_power = compute_power(samples).sum(axis=-1).mean(axis=2)
    sinr = np.maximum(total_power - paths.shape[1], 0)[..., None]
    first, last = np.meshgrid(
        _sample_indices(len(excess), _MAX_FIRST_PATH_COUNT),
        _sample_indices(len(excess), _MAX_LAST_PATH_COUNT),
    )
    first, last = first[first <= last], last[first <= last]
    log_likelihoods = []
    for start, stop in zip(first, last + 1, strict=True):
        covariance = paths[start:stop].T @ paths[start:stop].conj()
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.trace(covariance).real)
        variance = 1 + sinr * (eigenvalues + _LEAKAGE)
        rotated = (samples.reshape(-1, len(eigenvalues)) @ eigenvectors.conj()).reshape(
            samples.shape
        )
        power = compute_power(rotated).sum(axis=2)
        log_likelihoods.append(-(power / variance + antenna_count * np.log(variance)).sum((1, 3)))
    return np.asarray(excess[first[np.argmax(log_likelihoods, axis=0)]])


def _sample_indices(length: int, max_count: int) -> np.ndarray:
    """Returns at most `max_count` evenly spaced indices from 0 to `length` − 1."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int)


def _compute_path_components(dictionary: PilotDictionary) -> tuple[np.ndarray, np.ndarray]:
    """Returns excess delays `[path]`, and the components that each path excites."""
    offset_range, hypotheses = dictionary.offset_range, dictionary.hypotheses
    spread = offset_range.delay_spread_symbols
    step = 1 if offset_range.integer_delays else _PATH_STEP
    excess = np.linspace(0, spread, math.ceil(spread / step) + 1)
    # The relation is the same for every pilot and hypothesis.
    index = len(hypotheses.delay_symbols) // 2
    paths = dictionary.path_model.apply_offsets(
        dictionary.pilots[:, 0],
        hypotheses.delay_symbols[index] + excess,
        hypotheses.frequency_offset_cycles[index],
    )
    components = dictionary.columns[..., 0] @ hypotheses.coefficients[index]
    return excess, np.linalg.lstsq(components, paths.T)[0].T
