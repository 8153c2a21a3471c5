"""The named path-loss models."""

import math
from typing import NamedTuple


class PathLossFormula(NamedTuple):
    """Loss in dB: intercept_db + slope_db·log₁₀(d in m) + carrier_slope_db·log₁₀(f in GHz)."""

    intercept_db: float
    slope_db: float
    carrier_slope_db: float = 0.0

    def compute_coefficients(self, carrier_ghz: float) -> tuple[float, float]:
        """Returns (A, B) such that the loss in dB is A + B·log₁₀(d in m) at `carrier_ghz`."""
        return self.intercept_db + self.carrier_slope_db * math.log10(carrier_ghz), self.slope_db


_FACTORY_LINE_OF_SIGHT = PathLossFormula(31.84, 21.5, 19.0)
_FACTORY_SL = PathLossFormula(33.0, 25.5, 20.0)

# A model's loss is the maximum of its formulas, of which the first is its own. The factory models
# are those of 3GPP TR 38.901 without line of sight. The standard also bounds SH, SL and DH below by
# the line-of-sight formula, which never exceeds them in its range (from 1 m and 0.5 GHz).
PATH_LOSS_MODELS: dict[str, tuple[PathLossFormula, ...]] = {
    "factory-sh": (PathLossFormula(32.4, 23.0, 20.0),),
    "factory-sl": (_FACTORY_SL,),
    "factory-dl": (PathLossFormula(18.6, 35.7, 20.0), _FACTORY_SL, _FACTORY_LINE_OF_SIGHT),
    "factory-dh": (PathLossFormula(33.63, 21.9, 20.0),),
    "urban": (PathLossFormula(30.5, 36.7),),
    "macro": (PathLossFormula(128.1 - 3 * 37.6, 37.6),),
}


def get_formulas(path_loss: str | tuple[float, float]) -> tuple[PathLossFormula, ...]:
    """Returns the formulas of a model, given its name or its (intercept_db, slope_db)."""
    if isinstance(path_loss, str):
        return PATH_LOSS_MODELS[path_loss]
    return (PathLossFormula(*path_loss),)
