"""Simultaneous orthogonal matching pursuit (SOMP).

Reference: J. A. Tropp, A. C. Gilbert and M. J. Strauss, "Algorithms for simultaneous sparse
approximation. Part I: Greedy pursuit", Signal Processing, vol. 86, no. 3, 2006.
"""

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.detectors.scaling import normalize_pilots, pool_antennas
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots
from cfdetect.validation import validate_integer

# Energy below this fraction of the reference energy is treated as rounding error.
_RELATIVE_TOLERANCE = 1e-12


class SompDetector(Detector):
    """Greedily selects the pilot that maximises ‖φᴴR‖² for the residual R at all antennas.

    Each AP is normalised to unit power, and selected pilots are projected out of R. To give a full
    ROC curve, the score is the difference in residual energy between the final fit with and without
    the user, divided by the final residual energy.

    Args:
        picks: Support size, capped at τ − 1 for pilot length τ. The default is 3τ/4.

    Raises:
        InputError: If `picks` is not a positive integer.
    """

    name = "somp"
    score_kind = ScoreKind.POWER

    def __init__(self, picks: int | None = None) -> None:
        self.picks = None if picks is None else validate_integer("picks", picks)

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters = normalize_pilots(slots.pilots)[0].conj().T
        pilot_length = slots.pilot_length
        support_size = min(self.picks or 3 * pilot_length // 4, pilot_length - 1, slots.num_users)
        pooled_slots = map(pool_antennas, slots.y)
        return np.array(
            [
                _compute_residual_change(
                    y, matched_filters, _select_support(y, matched_filters, support_size)
                )
                for y in pooled_slots
            ]
        )


def _compute_row_energy(rows: np.ndarray) -> np.ndarray:
    return np.vecdot(rows, rows).real


def _select_support(y: np.ndarray, matched_filters: np.ndarray, support_size: int) -> list[int]:
    """Returns the indices of the users selected for `y` `[symbol, antenna]`."""
    residual, complement_projector = y.copy(), np.eye(len(y), dtype=complex)
    correlation = _compute_row_energy(matched_filters @ y)
    min_correlation = _RELATIVE_TOLERANCE * correlation.max()
    support: list[int] = []
    while len(support) < support_size and correlation.max() > min_correlation:
        support.append(int(correlation.argmax()))
        direction = complement_projector @ matched_filters[support[-1]].conj()
        direction /= np.linalg.norm(direction)
        coefficients = direction.conj() @ residual
        # ‖φᴴ(R − u·b)‖² follows from ‖φᴴR‖² without another product of two matrices.
        pilot_overlap = matched_filters @ direction
        cross_term = matched_filters @ (residual @ coefficients.conj())
        correlation += (
            pilot_overlap.conj()
            * (pilot_overlap * _compute_row_energy(coefficients) - 2 * cross_term)
        ).real
        residual -= np.outer(direction, coefficients)
        complement_projector -= np.outer(direction, direction.conj())
    return support


def _compute_residual_change(
    y: np.ndarray, matched_filters: np.ndarray, support: list[int]
) -> np.ndarray:
    """Returns the relative change in residual energy `[user]` from adding or removing a user."""
    if not y.any():
        return np.zeros(len(matched_filters))
    basis, upper_triangular = np.linalg.qr(matched_filters[support].conj().T)
    residual = y - basis @ (basis.conj().T @ y)
    # Each pilot's component orthogonal to the other pilots in the support.
    orthogonal_filters = matched_filters - (matched_filters @ basis) @ basis.conj().T
    orthogonal_filters[support] = np.linalg.solve(upper_triangular, basis.conj().T)
    explained_energy = _compute_row_energy(orthogonal_filters @ y) / np.maximum(
        _compute_row_energy(orthogonal_filters), _RELATIVE_TOLERANCE
    )
    return explained_energy / (
        _compute_row_energy(residual).sum() + _RELATIVE_TOLERANCE * _compute_row_energy(y).sum()
    )
