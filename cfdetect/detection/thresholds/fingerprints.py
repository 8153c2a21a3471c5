"""Compact descriptions of a pilot matrix, a detector and a signal, to recognise them later.

`RandomState` is used because its numbers are the same in every NumPy release.
"""

import hashlib

import numpy as np

from cfdetect.detectors.base import Detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.detectors.scaling import normalize_pilots
from cfdetect.errors import InputError
from cfdetect.slots import Slots
from cfdetect.slots.source import select_evenly_spaced_indices

_DIGEST_LENGTH = 16
_PROJECTION_COUNT = 8
_PROBE_SCORE_COUNT = 32
_PROBE_SNR = 2.0
_STATISTICS_SLOT_COUNT = 64
_STATISTICS_QUANTILES = (0.25, 0.5, 0.75)


def compute_pilot_fingerprint(pilots: np.ndarray) -> list[float]:
    """Returns projections that change with any pilot, but not with scaling or text rounding."""
    rng = np.random.RandomState(0)
    probes = np.exp(2j * np.pi * rng.random_sample((_PROJECTION_COUNT, len(pilots))))
    weights = rng.standard_normal((_PROJECTION_COUNT, pilots.shape[1]))
    return (weights * np.abs(probes @ normalize_pilots(pilots)[0])).sum(axis=1).round(4).tolist()


def compute_detector_identifier(detector: Detector) -> str:
    """Returns a hash of a neural detector's weights, or else the detector's name.

    A model or a site profile is thus the same detector whatever its file is called. The name of a
    caller's own subclass is qualified by the class.
    """
    if weights := detector.get_weights():
        digest = hashlib.sha256(b"".join(np.ascontiguousarray(each).data for each in weights))
        kind = "adaptive" if isinstance(detector, SupportsAdaptation) else "weights"
        return f"{kind} {digest.hexdigest()[:_DIGEST_LENGTH]}"
    if type(detector).__module__.startswith("cfdetect."):
        return detector.name
    return f"{type(detector).__qualname__} {detector.name}"


def compute_probe_scores(detector: Detector, slots: Slots) -> list[float] | None:
    """Scores a fixed synchronous slot with the sizes and pilots of `slots`.

    This identifies a function, whose name does not. It returns None for a detector that adapts,
    has weights, rejects the slot, or scores it differently each time.
    """
    if isinstance(detector, SupportsAdaptation) or detector.get_weights():
        return None
    rng = np.random.RandomState(0)

    def draw_complex_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal((*shape, 2)) @ [1, 1j] / np.sqrt(2)

    pilots = normalize_pilots(slots.pilots)[0] * np.sqrt(slots.pilot_length)
    pilots /= np.sign(draw_complex_normal(slots.pilot_length) @ pilots)
    channel = np.sqrt(_PROBE_SNR) * draw_complex_normal(1, slots.num_aps, 1, slots.num_antennas)
    noise = draw_complex_normal(1, slots.num_aps, slots.pilot_length, slots.num_antennas)
    y, detector = pilots[:, :1] @ channel + noise, detector.with_offset_range(None)
    probe = Slots(y, pilots, gain=_PROBE_SNR, noise_power=1.0, activity_prob=0.1)
    try:
        first, second = (detector.score_slots(probe)[0] for _ in range(2))
    except InputError:
        return None
    return first[:_PROBE_SCORE_COUNT].tolist() if np.array_equal(first, second) else None


def score_statistics_slots(detector: Detector, slots: Slots) -> np.ndarray:
    """Returns the scores `[slot, user]` of a few slots spread evenly over `slots`."""
    indices = select_evenly_spaced_indices(len(slots), _STATISTICS_SLOT_COUNT)
    return detector.score_slots(slots[indices])


def compute_score_statistics(scores: np.ndarray, threshold: float) -> list[list[float]]:
    """Returns `ThresholdMetadata.score_statistics` for `scores` `[slot, user]`."""
    levels = [*np.quantile(scores, _STATISTICS_QUANTILES, method="lower"), threshold]
    fractions = [(scores > level).mean(axis=1) for level in levels]
    return [
        [float(level), float(fraction.mean()), float(fraction.std()), len(scores)]
        for level, fraction in zip(levels, fractions, strict=True)
    ]
