"""Normalization that makes scores invariant to the scale of each pilot and each AP's signal."""

import numpy as np

# The fraction of a pilot's energy that may be orthogonal to the expected pilot, for text rounding.
_PILOT_TOLERANCE = 1e-4


def normalize_pilots(pilots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pilots `[symbol, user]` at unit norm, and their original energies `[user]`."""
    matrix = pilots.astype(np.complex128, order="C")
    energy = (matrix.real**2 + matrix.imag**2).sum(axis=0)
    return matrix / np.sqrt(energy), energy


def pool_antennas(y: np.ndarray) -> np.ndarray:
    """Reshapes one slot `[ap, symbol, antenna]` to `[symbol, ap × antenna]`.

    Each AP is scaled to unit mean power, except that an AP in outage stays zero.
    """
    signal = y.astype(np.complex128, order="C")
    power = np.square(signal.view(np.float64)).mean(axis=(1, 2), keepdims=True) * 2
    signal *= 1 / np.sqrt(np.where(power > 0, power, 1))
    return np.concatenate(signal, axis=1)


def describe_pilot_mismatch(actual: np.ndarray, expected: np.ndarray) -> str | None:
    """Compares two pilot matrices `[symbol, user]`, up to a complex factor per user.

    Returns:
        None if they match, or else a description of `expected` for an error message.
    """
    if actual.shape != expected.shape:
        return f"pilots [symbol, user] of shape {expected.shape}, not {actual.shape}"
    products = normalize_pilots(actual)[0].conj() * normalize_pilots(expected)[0]
    squared_correlation = np.abs(products.sum(axis=0)) ** 2
    mismatched_users = np.flatnonzero(squared_correlation < 1 - _PILOT_TOLERANCE)
    if not mismatched_users.size:
        return None
    return (
        f"another pilot matrix ({mismatched_users.size} of {actual.shape[1]} pilots differ by "
        f"more than a scale, first that of user {mismatched_users[0]})"
    )
