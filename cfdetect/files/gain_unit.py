"""Inference of whether stored gains are linear or in dB."""

import re

import numpy as np

from cfdetect.errors import Arguments, InputError
from cfdetect.files.formats import Variable

GAIN_UNITS = ("linear", "db")

_MAX_GAIN_DB = 200
_MIN_RANGE_DB = 3
# Linear gains crowd at the bottom of their range, and estimation errors take them only just below
# zero. In dB, zero or the median lies at least this fraction of the range above the minimum.
_MIN_LOWER_FRACTION = 0.2


def infer_gain_unit(variable: Variable, gain: np.ndarray) -> str:
    """Infers the unit from the name of `variable` and a sample `gain` of its values.

    Returns:
        One of `GAIN_UNITS`.

    Raises:
        InputError: If the values are plausible in both units.
    """
    if re.search(r"(_db|dB)\b", variable.name):
        return "db"
    finite = gain[np.isfinite(gain)].astype(float)
    if not finite.size:
        return "linear"
    minimum, median, maximum = np.quantile(finite, [0, 0.5, 1])
    if minimum >= 0:
        if np.isneginf(gain).any():
            return "db"
        if variable.name == "gain" or median <= 1 or maximum >= _MAX_GAIN_DB:
            return "linear"
    elif maximum <= 0 or (
        maximum - minimum >= _MIN_RANGE_DB
        and maximum < _MAX_GAIN_DB
        and max(0, median) - minimum >= _MIN_LOWER_FRACTION * (maximum - minimum)
    ):
        return "db"
    note = ", which reads negative estimates as 0" if minimum < 0 else ""
    raise InputError(
        f"{variable} in {variable.path} ranges from {minimum:.3g} to {maximum:.3g}, so its unit "
        "could be linear or dB",
        remedy=t"add {Arguments(gain_unit='db')} or {Arguments(gain_unit='linear')}{note}",
    )


def clip_negative_estimates(gain: np.ndarray) -> np.ndarray:
    """Sets linear gains just below 0 to 0. Larger negative values stay, and fail validation."""
    tolerance = _MIN_LOWER_FRACTION * gain.real.max(initial=0)
    return np.where((gain.real < 0) & (gain.real >= -tolerance), 0, gain)
