"""Normalises a slot to the kernels' units: unit-norm pilots and unit noise power."""

import numpy as np
from numpy.typing import DTypeLike

from cfdetect.detectors.kernels.jit import compile_kernel
from cfdetect.detectors.kernels.matrices import pad_matrix
from cfdetect.detectors.scaling import normalize_pilots

# Noise below this fraction of an AP's energy is smaller than the rounding error of y and of the
# covariance matrices.
MIN_RELATIVE_NOISE = 1e-14


def build_matched_filters(pilots: np.ndarray, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """Builds the matched-filter bank Φᴴ.

    Args:
        pilots: Pilot matrix, `[symbol, user]`.
        dtype: Complex type, which sets the precision of the kernels.

    Returns:
        Φᴴ with unit-norm rows, padded `[user, symbol]`, and the pilot energies `[user]`.
    """
    unit_pilots, pilot_energy = normalize_pilots(pilots)
    return pad_matrix(
        np.ascontiguousarray(unit_pilots.conj().T), 1.0, np.dtype(dtype)
    ), pilot_energy


@compile_kernel
def compute_mean_energy(y: np.ndarray) -> float:
    """Returns ‖y‖² averaged over antennas, for one AP's `y` `[symbol, antenna]`."""
    energy = 0.0
    for value in y.flat:
        energy += np.float64(value.real) ** 2 + np.float64(value.imag) ** 2
    return energy / y.shape[1]


@compile_kernel
def compute_noise_scale(noise_power: float, energy: float) -> float:
    """Returns the amplitude factor that normalises an AP's noise to unit power.

    `noise_power` is first raised to at least `MIN_RELATIVE_NOISE * energy`.
    """
    return 1 / np.sqrt(max(noise_power, MIN_RELATIVE_NOISE * energy))


@compile_kernel
def compute_link_snr(
    y: np.ndarray, gain: np.ndarray, noise_power: np.ndarray, pilot_energy: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Computes each link's pilot energy divided by the noise power.

    Args:
        y: Received signal, `[ap, symbol, antenna]`.
        gain: Large-scale fading coefficients, `[ap, user]`, in the units of `y` squared.
        noise_power: `[ap]`, in the units of `y` squared.
        pilot_energy: `[user]`.

    Returns:
        The linear SNR `[ap, user]` and the result of `compute_noise_scale` `[ap]`. Both are zero
        for an AP in outage, which carries no information about the users.
    """
    snr, scale = np.zeros(gain.shape), np.zeros(len(y))
    for ap in range(len(y)):
        received_energy, expected_energy = compute_mean_energy(y[ap]), 0.0
        if received_energy > 0:
            for user in range(len(pilot_energy)):
                expected_energy += gain[ap, user] * pilot_energy[user]
            scale[ap] = compute_noise_scale(noise_power[ap], max(received_energy, expected_energy))
            for user in range(len(pilot_energy)):
                snr[ap, user] = gain[ap, user] * pilot_energy[user] * scale[ap] ** 2
    return snr, scale
