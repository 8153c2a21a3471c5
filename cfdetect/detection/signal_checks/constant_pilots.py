"""Similarity between pilots and a constant sequence, which DC and stuck outputs also produce."""

import numpy as np

from cfdetect.detectors.scaling import normalize_pilots

# A pilot with at least this fraction of its energy in its mean counts as constant.
_MIN_CONSTANT_FRACTION = 0.9


def compute_constant_fraction(pilots: np.ndarray) -> np.ndarray:
    """The fraction `[user]` of each pilot's energy that lies along the all-ones sequence."""
    return np.abs(normalize_pilots(pilots)[0].sum(axis=0)) ** 2 / len(pilots)


def find_constant_pilot_user(pilots: np.ndarray) -> int | None:
    """The index of the user whose pilot is closest to a constant, or None if none is constant."""
    fraction = compute_constant_fraction(pilots)
    return int(fraction.argmax()) if fraction.max() >= _MIN_CONSTANT_FRACTION else None
