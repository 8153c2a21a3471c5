"""The matched filter."""

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.detectors.scaling import normalize_pilots, pool_antennas
from cfdetect.detectors.search import ScoreKind
from cfdetect.slots import Slots


class CorrelationDetector(Detector):
    """Projection energy Σ |φ_kᴴ y|² / ‖φ_k‖² over all antennas, with each AP at unit power."""

    name = "correlation"
    score_kind = ScoreKind.POWER

    def _score(self, slots: Slots) -> np.ndarray:
        matched_filters = normalize_pilots(slots.pilots)[0].conj().T
        projections = (matched_filters @ pool_antennas(y) for y in slots.y)
        return np.array([np.vecdot(projection, projection).real for projection in projections])
