"""Null scores for reused pilots, from slots simulated with the side information.

An informed detector separates users with the same pilot by their gains, and its false alarms are
mostly confusions among them. Those depend on the fading, so the fading has to be drawn again.
"""

from collections.abc import Callable

import numpy as np

from cfdetect.detection.thresholds.null_scores import NullScores
from cfdetect.detection.thresholds.support import SupportEstimate
from cfdetect.detectors.base import Detector
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.offsets import PilotDictionary, build_dictionary
from cfdetect.slots import Slots
from cfdetect.slots.source import compute_batch_size

# Candidates for the standard deviation of the errors in the gains.
_GAIN_ERRORS_DB = (0.0, 1.0, 2.0, 3.0, 4.5, 6.0, 9.0)
_FITTING_SLOT_COUNT = 512
_SLOTS_PER_BATCH = 256


class ReuseSampler:
    """Simulates Rayleigh fading and white noise, and collects the scores of the inactive users.

    The activity probability follows from the fraction of pilots in use. The gains get log-normal
    errors, of the size at which the simulated scores are distributed most like the received ones.
    Offsets are uniform over the detector's `offset_range`.

    Args:
        detector: A detector that needs `gain`.
        slots: Unlabelled slots with `gain`.
        support: The estimate for the distinct pilots.
        pilot_indices: Each user's index among the distinct pilots, `[user]`.
    """

    method = "simulation"

    def __init__(
        self, detector: Detector, slots: Slots, support: SupportEstimate, pilot_indices: np.ndarray
    ) -> None:
        self._detector, self._slots = detector, slots
        self._noise_power = support.noise_power if slots.noise_power is None else slots.noise_power
        self._activity_prob = _estimate_activity(slots, support, pilot_indices)
        self.scores_per_slot = float((1 - self._activity_prob).sum())
        self._parts: list[NullScores] = []
        self._score_count = 0
        self._rng = np.random.default_rng(0)
        self._gain_error_db = self._fit_gain_error()

    def collect_scores(self, count: int, update_progress: Callable[[int], object]) -> NullScores:
        """Scores slots until there are `count` null scores in all, and returns all of them."""
        size = min(compute_batch_size(self._slots), _SLOTS_PER_BATCH)
        while self._score_count < count:
            slot_indices = (len(self._parts) * size + np.arange(size)) % len(self._slots)
            scores, active = self._simulate_scores(slot_indices, self._gain_error_db, self._rng)
            self._parts.append(NullScores.select(scores, ~active, slot_indices))
            self._score_count += len(self._parts[-1].scores)
            update_progress(len(self._parts[-1].scores))
        return NullScores.concatenate(self._parts)

    def _fit_gain_error(self) -> float:
        """Returns the candidate with the least Wasserstein distance between the score ranks."""
        slot_count = min(_FITTING_SLOT_COUNT, 2 * compute_batch_size(self._slots))
        slot_indices = np.arange(slot_count) % len(self._slots)
        received = np.sort(self._detector.score_slots(self._slots[:slot_count]), axis=None)

        def measure_distance(error_db: float) -> float:
            scores = self._simulate_scores(slot_indices, error_db, np.random.default_rng(1))[0]
            ranks = np.searchsorted(received, np.sort(scores, axis=None)) / len(received)
            return float(np.abs(ranks - np.linspace(0, 1, len(ranks))).mean())

        return min(_GAIN_ERRORS_DB, key=measure_distance)

    def _simulate_scores(
        self, slot_indices: np.ndarray, gain_error_db: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scores and the activity `[slot, user]` of slots like the given ones."""
        slots = self._slots[slot_indices]
        assert slots.gain is not None

        def draw_complex_normal(power: np.ndarray) -> np.ndarray:
            parts = rng.standard_normal((*power.shape, 2 * slots.num_antennas), np.float32)
            return np.sqrt(power / 2)[..., None] * parts.view(np.complex64)

        active = rng.random((len(slots), slots.num_users)) < self._activity_prob
        gain = slots.gain * 10 ** (gain_error_db / 10 * rng.standard_normal(slots.gain.shape))
        pilots = normalize_pilots(slots.pilots)[0] * np.sqrt(slots.pilot_length)
        noise_power = np.repeat(self._noise_power[slot_indices, :, None], slots.window_length, 2)
        power = gain * active[:, None]
        if offset_range := self._detector.offset_range:
            dictionary = build_dictionary(pilots, offset_range, slots.window_length)
            components = _draw_link_components(dictionary, len(slots), rng)
            y = sum(each[:, None] @ draw_complex_normal(power) for each in components)
        else:
            y = pilots @ draw_complex_normal(power)
        y = y + draw_complex_normal(noise_power)
        y[slots.ap_outage_mask] = 0
        return self._detector.score_slots(slots.replace(y=y)), active


def _draw_link_components(
    dictionary: PilotDictionary, slot_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns the pilots `[component, slot, symbol, user]` as received with random offsets."""
    hypotheses = dictionary.hypotheses
    shape = (slot_count, dictionary.pilots.shape[1])
    coefficients = hypotheses.coefficients[rng.integers(len(hypotheses.coefficients), size=shape)]
    coefficients *= np.sqrt(hypotheses.component_power)
    return np.einsum("tbk,skbc->cstk", dictionary.columns, coefficients, optimize=True)


def _estimate_activity(
    slots: Slots, support: SupportEstimate, pilot_indices: np.ndarray
) -> np.ndarray:
    """Returns activity probabilities `[user]` that give the observed fraction of pilots in use."""
    prior = np.ones(slots.num_users) if slots.activity_prob is None else slots.activity_prob
    if not support.is_resolved.any() and slots.activity_prob is not None:
        return prior
    idle_fraction = ((~support.active).sum() + 0.5) / (support.active.size + 1)
    candidates = np.geomspace(1e-4, 0.99, 200)[:, None] * prior / max(prior.max(), 1e-9)
    idle_fractions = [np.exp(np.bincount(pilot_indices, np.log1p(-p))).mean() for p in candidates]
    return candidates[np.abs(np.subtract(idle_fractions, idle_fraction)).argmin()]
