"""Null scores for any pilot matrix, by rotating the noise in the received slots.

Given a slot's active users, the part of y that is orthogonal to their pilots is noise alone, and
its distribution is invariant to unitary rotations of that subspace. So a random rotation, common to
all antennas, gives another slot with the same active users, channels and noise powers, in which
every other user is inactive. This is a rotation test (Ø. Langsrud, "Rotation tests", Statistics and
Computing 15, 2005). It needs no noise power, and preserves any correlation between antennas.
"""

from collections.abc import Callable

import numpy as np

from cfdetect.detection.thresholds.null_scores import NullScores
from cfdetect.detection.thresholds.support import SupportEstimate
from cfdetect.detectors.base import Detector
from cfdetect.slots import Slots
from cfdetect.slots.source import compute_batch_size


class RotationSampler:
    """Scores slots with their noise rotated, and collects the scores of the inactive users.

    Args:
        detector: The detector whose scores are needed.
        slots: Unlabelled slots, of which the resolved ones are used.
        support: Their estimated active users, over the symbols in `symbol_mask`.
        symbol_mask: The symbols that any pilot uses, `[symbol]`.
    """

    method = "rotations"

    def __init__(
        self, detector: Detector, slots: Slots, support: SupportEstimate, symbol_mask: np.ndarray
    ) -> None:
        self._detector, self._slots = detector, slots
        self.support, self._symbol_mask = support, symbol_mask
        self._rng = np.random.default_rng(0)
        self._slot_order = self._rng.permutation(np.flatnonzero(support.is_resolved))
        self.scores_per_slot = float((~support.active[support.is_resolved]).sum(axis=1).mean())
        self._parts: list[NullScores] = []
        self._slot_count = self._score_count = 0

    def collect_scores(self, count: int, update_progress: Callable[[int], object]) -> NullScores:
        """Scores slots until there are `count` null scores in all, and returns all of them."""
        while self._score_count < count:
            required = np.ceil((count - self._score_count) / self.scores_per_slot)
            positions = self._slot_count + np.arange(
                int(min(required, compute_batch_size(self._slots)))
            )
            slot_indices = self._slot_order[positions % len(self._slot_order)]
            rotated = np.stack([self._rotate_noise(index) for index in slot_indices])
            scores = self._detector.score_slots(self._slots[slot_indices].replace(y=rotated))
            part = NullScores.select(scores, ~self.support.active[slot_indices], slot_indices)
            self._parts.append(part)
            self._slot_count += len(slot_indices)
            self._score_count += len(part.scores)
            update_progress(len(part.scores))
        return NullScores.concatenate(self._parts)

    def _rotate_noise(self, slot_index: int) -> np.ndarray:
        """Returns the slot's symbols `[ap, symbol, antenna]` after a Haar-distributed rotation."""
        basis = self.support.noise_bases[slot_index]
        dimension = basis.shape[1]
        gaussian = self._rng.standard_normal((dimension, 2 * dimension)).view(complex)
        unitary, triangle = np.linalg.qr(gaussian)
        change = basis @ (unitary * np.sign(triangle.diagonal()) - np.eye(dimension))
        y = self._slots.y[slot_index].astype(complex)
        y[:, self._symbol_mask] += change @ basis.conj().T @ y[:, self._symbol_mask]
        return y
