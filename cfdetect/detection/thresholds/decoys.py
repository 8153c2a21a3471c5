"""Null scores from decoys: unassigned pilots, which are inactive by construction."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.detection.thresholds.coherence import compute_subspace_separation, find_nearest_pilots
from cfdetect.detection.thresholds.null_scores import NullScores
from cfdetect.detectors.base import Detector
from cfdetect.detectors.protocols import SupportsDecoys
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import Arguments, InputError
from cfdetect.offsets import PilotDictionary
from cfdetect.slots import SIDE_ARRAYS, Slots, validate_pilots

# More decoys would load the detector noticeably more than the pilot matrix alone does.
_USERS_PER_DECOY = 10
_SLOTS_PER_DRAW = 8
_MAX_ATTEMPTS = 200
_MAX_USER_SCORES = 2**23
_REFERENCE_DECOY_COUNT = 256
# Directions with less than this fraction of the largest eigenvalue of ΦΦᴴ are unused.
_RANK_TOLERANCE = 1e-6


class DecoySampler:
    """Appends decoys to the pilot matrix and collects their scores.

    Each decoy takes its energy, and any side information, from a random source user. Its symbols
    are that user's in a random order, or else one of the `unassigned` sequences. It is searched
    over the detector's `offset_range`, as the users are.

    Args:
        detector: The detector whose scores are needed.
        slots: Unlabelled slots, which are scored repeatedly with new decoys.
        unassigned: Unit-norm sequences `[symbol, sequence]` from `validate_decoys`.
    """

    method = "decoys"

    def __init__(
        self, detector: Detector, slots: Slots, unassigned: np.ndarray | None = None
    ) -> None:
        self._detector, self._slots, self._unassigned = detector, slots, unassigned
        self._decoy_count = max(1, slots.num_users // _USERS_PER_DECOY)
        if unassigned is not None:
            self._decoy_count = min(self._decoy_count, unassigned.shape[1])
        self.scores_per_slot = float(self._decoy_count)
        self._pilots, self._energy = normalize_pilots(slots.pilots)
        self._projector = _compute_subspace_projector(self._pilots)
        self._rng = np.random.default_rng(0)
        self._slot_order = self._rng.permutation(len(slots))
        self._parts: list[NullScores] = []
        # The first slots that were scored, and the users' scores in them beside the decoys.
        self._scored_slots: list[np.ndarray] = []
        self._user_scores: list[np.ndarray] = []

    def collect_scores(self, count: int, update_progress: Callable[[int], object]) -> NullScores:
        """Scores slots until there are `count` null scores in all, and returns all of them."""
        user_count, batch_size = self._slots.num_users, min(_SLOTS_PER_DRAW, len(self._slots))
        while len(self._parts) * batch_size * self._decoy_count < count:
            positions = len(self._parts) * batch_size + np.arange(batch_size)
            slot_indices = self._slot_order[positions % len(self._slots)]
            source_users, decoys = self._draw_decoys()
            scores = self._score_with_decoys(self._slots[slot_indices], decoys, source_users)
            self._parts.append(
                NullScores(
                    scores[:, user_count:].flatten(),
                    np.repeat(slot_indices, self._decoy_count),
                    np.tile(source_users, batch_size),
                )
            )
            if len(self._user_scores) * scores.size < _MAX_USER_SCORES:
                self._scored_slots.append(slot_indices)
                self._user_scores.append(scores[:, :user_count])
            update_progress(batch_size * self._decoy_count)
        null = NullScores.concatenate(self._parts)
        return null._replace(scores=self._correct_decoy_bias(null.scores))

    def _draw_decoys(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the source users `[decoy]` and the decoys `[symbol, decoy]`."""
        if self._unassigned is None:
            source_users, decoys = _permute_pilots(self._pilots, self._decoy_count, self._rng)
            decoys = normalize_pilots(self._projector @ decoys)[0]
        else:
            source_users = self._rng.integers(self._slots.num_users, size=self._decoy_count)
            decoys = self._rng.choice(self._unassigned, self._decoy_count, replace=False, axis=1)
        return source_users, decoys * np.sqrt(self._energy[source_users])

    def _score_with_decoys(
        self, slots: Slots, decoys: np.ndarray, source_users: np.ndarray
    ) -> np.ndarray:
        detector = self._detector
        users = np.concatenate([np.arange(slots.num_users), source_users])
        side_information = {
            name: SIDE_ARRAYS[name].select_users(getattr(slots, name), users)
            for name in detector.needs
        }
        scorer = (
            detector.with_decoys(source_users) if isinstance(detector, SupportsDecoys) else detector
        )
        try:
            return scorer.score(
                slots.y,
                np.hstack([slots.pilots, decoys]),
                offset_range=detector.offset_range,
                **side_information,
            )
        except InputError as error:
            raise InputError(
                t"detector {detector.name!r} cannot score decoy pilots, so calibrate it on "
                t"labelled slots ({Arguments('cfdetect.calibrate', calibration='FILE')}): {error}"
            ) from None

    def _correct_decoy_bias(self, scores: np.ndarray) -> np.ndarray:
        """Maps scores computed beside decoys to the scale of those computed without them.

        Decoys shift every score a little, which matters in a steep tail. The users were scored
        both ways, so a score is mapped to the same rank among them.
        """
        slot_indices, inverse = np.unique(np.concatenate(self._scored_slots), return_inverse=True)
        repeat_count = len(inverse) // len(slot_indices)
        with_decoys, without_decoys = (
            np.sort(each, axis=None)[repeat_count // 2 :: repeat_count]
            for each in (
                np.concatenate(self._user_scores),
                self._detector.score_slots(self._slots[slot_indices])[inverse],
            )
        )
        finite = np.isfinite(with_decoys) & np.isfinite(without_decoys)
        if not finite.any():
            return scores
        shift = without_decoys[finite].astype(float) - with_decoys[finite]
        corrected = scores + np.interp(scores, with_decoys[finite], shift)
        # In the scores' own precision, every way of comparing them with the threshold agrees.
        return corrected.astype(np.result_type(without_decoys, np.float32))


def validate_decoys(sequences: ArrayLike, pilots: np.ndarray) -> np.ndarray:
    """Returns the caller's decoys `[symbol, sequence]` at unit norm.

    Raises:
        InputError: If their length differs from that of `pilots`, or one is an assigned pilot.
    """
    decoys = validate_pilots(sequences, "decoys")
    if len(decoys) != len(pilots):
        raise InputError(
            f"decoys must have axes [symbol, sequence] with {len(pilots)} symbols, "
            f"but have shape {decoys.shape}"
        )
    decoys = normalize_pilots(decoys)[0]
    nearest = find_nearest_pilots(normalize_pilots(pilots)[0], decoys)
    if nearest.is_duplicate.any():
        index = nearest.is_duplicate.argmax()
        raise InputError(
            f"decoy {index} is a user's pilot (user {nearest.user_indices[index]}): "
            "pass only unassigned sequences"
        )
    return decoys


def compare_with_decoys(
    pilots: np.ndarray, dictionary: PilotDictionary | None = None
) -> np.ndarray:
    """Returns each pilot's separation from its nearest neighbour, relative to a typical decoy's.

    Args:
        pilots: `[symbol, user]`.
        dictionary: Their dictionary, if offsets are searched. A neighbour is then a subspace.

    Returns:
        `[user]`. Near 1 where a permuted pilot is as easy to rule out as that user, and infinite
        if permuting pilots yields only other pilots.
    """
    normalized = normalize_pilots(pilots)[0]
    rng = np.random.default_rng(0)
    source_users = rng.integers(pilots.shape[1], size=_REFERENCE_DECOY_COUNT)
    decoys = _compute_subspace_projector(normalized) @ rng.permuted(
        normalized[:, source_users], axis=0
    )
    decoys = normalize_pilots(decoys[:, decoys.any(axis=0)])[0]
    nearest = find_nearest_pilots(normalized, decoys)
    if nearest.is_duplicate.mean() >= 0.5:
        return np.full(pilots.shape[1], math.inf)
    if dictionary is not None:
        typical_separation = np.median(compute_subspace_separation(dictionary, decoys))
        return compute_subspace_separation(dictionary) / typical_separation
    return find_nearest_pilots(normalized).separation / np.median(nearest.separation)


def _permute_pilots(
    pilots: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Returns random users `[count]`, and their pilots with the symbols permuted."""
    source_users, decoys = np.zeros(count, int), pilots[:, :count].copy()
    is_assigned = np.ones(count, bool)
    for _ in range(_MAX_ATTEMPTS):
        source_users[is_assigned] = rng.integers(pilots.shape[1], size=is_assigned.sum())
        decoys[:, is_assigned] = rng.permuted(pilots[:, source_users[is_assigned]], axis=0)
        is_assigned = find_nearest_pilots(pilots, decoys).is_duplicate
        if not is_assigned.any():
            return source_users, decoys
    raise InputError(
        f"cannot generate decoys from pilots of shape {pilots.shape}: after {_MAX_ATTEMPTS} "
        f"attempts, {is_assigned.sum()} of {count} permuted sequences are still assigned pilots. "
        "Pass unassigned sequences as decoys, or calibrate on labelled slots"
    )


def _compute_subspace_projector(pilots: np.ndarray) -> np.ndarray:
    """Returns the projector onto the span of an overcomplete pilot matrix, `[symbol, symbol]`.

    That span is incomplete if, for example, the last symbols repeat the first. A decoy with energy
    outside it would be far easier to rule out than any assigned pilot.
    """
    if pilots.shape[1] <= len(pilots):
        return np.eye(len(pilots))
    eigenvalues, eigenvectors = np.linalg.eigh(pilots @ pilots.conj().T)
    basis = eigenvectors[:, eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]]
    return basis @ basis.conj().T
