"""Checks a stored threshold against the detector, the network and the received signal."""

import math

import numpy as np

from cfdetect.detection.thresholds import fingerprints
from cfdetect.detection.thresholds.calibration import MAX_SCORED_SLOTS, calibrate_without_labels
from cfdetect.detection.thresholds.null_scores import NullScores
from cfdetect.detection.thresholds.samplers import create_null_sampler
from cfdetect.detection.thresholds.threshold import Threshold
from cfdetect.detectors.base import Detector
from cfdetect.detectors.protocols import SupportsAdaptation
from cfdetect.errors import InputError
from cfdetect.slots import Slots

_PILOT_TOLERANCE = 0.05
_PROBE_TOLERANCE = 0.02
# Fewer slots than this do not show whether the conditions have changed.
_MIN_SLOT_COUNT = 16
# Standard errors by which a statistic must differ to count as changed.
_SIGNIFICANT_DEVIATION = 3.0
# The factor by which the rate must significantly differ from the requested one.
_RATE_TOLERANCE = 1.3
# The exceedance counts at the requested rate, after which the measured rate is examined.
_EXPECTED_EXCEEDANCE_COUNTS = (10, 40, 120)


def verify_threshold(
    threshold: Threshold, detector: Detector, sample: Slots, slot_count: int, progress: bool = False
) -> Threshold:
    """Returns `threshold` if it still gives its rate on `sample`, and otherwise a new one.

    The rate is measured on null scores only if the detector's scores are distributed differently
    from when the threshold was set, or the threshold does not record that distribution.

    Args:
        threshold: A threshold that passed `validate_threshold`.
        detector: The detector, after any adaptation.
        sample: Slots from all along the input, each with an AP in service.
        slot_count: The length of the whole input.
        progress: Whether to show a progress bar.

    Raises:
        InputError: If the rate is too high, and the threshold cannot be replaced: it was set on
            labels, or its file does not establish that it is for this detector.
    """
    basis = threshold.basis
    if len(sample) < _MIN_SLOT_COUNT or _matches_score_statistics(threshold, detector, sample):
        return threshold
    rate = _measure_deviating_rate(threshold, detector, sample)
    if rate is None:
        return threshold
    if rate > basis.false_alarm and (basis.method == "labels" or not basis.detector_identifier):
        raise InputError(
            f"the threshold was set for a false-alarm rate of {basis.false_alarm:g}, but gives "
            f"about {rate:.2g} on these slots: the traffic, signal levels, site or model have "
            "changed, so recalibrate it"
        )
    if basis.method == "labels":
        # Generated null scores omit effects that labels capture, so they can only be too low.
        return threshold
    return calibrate_without_labels(sample, basis.false_alarm, detector, slot_count, None, progress)


def validate_threshold(threshold: Threshold, detector: Detector, slots: Slots) -> None:
    """Raises `InputError` for a detector, pilot matrix or network that it was not set for."""
    basis = threshold.basis
    validate_threshold_detector(threshold, detector)
    fingerprint = fingerprints.compute_pilot_fingerprint(slots.pilots)
    if not _are_close(basis.pilot_fingerprint, fingerprint, _PILOT_TOLERANCE) or (
        basis.user_offsets and len(basis.user_offsets) != slots.num_users
    ):
        raise _build_mismatch_error("another pilot matrix")
    if (basis.num_aps, basis.num_antennas) != (slots.num_aps, slots.num_antennas):
        raise _build_mismatch_error(
            f"{basis.num_aps} APs × {basis.num_antennas} antennas, "
            f"not {slots.num_aps} × {slots.num_antennas}"
        )
    if basis.probe_scores and (scores := fingerprints.compute_probe_scores(detector, slots)):
        tolerance = _PROBE_TOLERANCE * np.median(np.abs(scores))
        # A few scores may differ between machines, where rounding changes a discrete choice.
        if not _are_close(basis.probe_scores, scores, tolerance, min_fraction=0.75):
            raise _build_mismatch_error(f"another detector with the name {basis.detector!r}")


def validate_threshold_detector(threshold: Threshold, detector: Detector) -> None:
    """Raises `InputError` if the threshold names another detector, or other model weights."""
    basis = threshold.basis
    if basis.detector_identifier is None:
        # Version 1 files name every detector that adapts "adaptive".
        is_same = basis.detector == (
            "adaptive" if isinstance(detector, SupportsAdaptation) else detector.name
        )
    else:
        is_same = basis.detector_identifier == fingerprints.compute_detector_identifier(detector)
    if not is_same:
        raise _build_mismatch_error(
            f"detector {basis.detector!r}, not {detector.name!r}"
            if basis.detector != detector.name
            else f"a detector {basis.detector!r} with other weights or of another class"
        )


def _build_mismatch_error(description: str) -> InputError:
    return InputError(f"the threshold was set for {description}: recalibrate it")


def _are_close(
    expected: list[float], actual: list[float], tolerance: float, min_fraction: float = 1.0
) -> bool:
    if len(expected) != len(actual):
        return False
    return bool(np.isclose(expected, actual, 0, tolerance).mean() >= min_fraction)


def _matches_score_statistics(threshold: Threshold, detector: Detector, sample: Slots) -> bool:
    """Tests whether the same fractions of users score above the stored levels as before."""
    if not threshold.basis.score_statistics:
        return False
    scores = fingerprints.score_statistics_slots(detector, sample)
    for level, expected, deviation, slot_count in threshold.basis.score_statistics:
        fractions = (scores > level).mean(axis=1)
        variance = deviation**2 / max(slot_count, 1) + fractions.var() / len(fractions)
        if abs(fractions.mean() - expected) > _SIGNIFICANT_DEVIATION * math.sqrt(variance):
            return False
    return True


def _measure_deviating_rate(
    threshold: Threshold, detector: Detector, sample: Slots
) -> float | None:
    """Returns the rate on null scores if it differs significantly from the requested one."""
    requested = threshold.basis.false_alarm
    offsets = np.array(threshold.basis.user_offsets or np.zeros(sample.num_users))
    try:
        sampler = create_null_sampler(detector, sample)
        max_score_count = MAX_SCORED_SLOTS * sampler.scores_per_slot
        min_score_count = _MIN_SLOT_COUNT * sampler.scores_per_slot
        for exceedance_count in _EXPECTED_EXCEEDANCE_COUNTS:
            count = np.clip(exceedance_count / requested, min_score_count, max_score_count)
            null = sampler.collect_scores(math.ceil(count), lambda _: None)
            exceeds = null.scores - offsets[null.user_indices] > threshold
            low, high = _compute_rate_interval(null, exceeds)
            if low > requested * _RATE_TOLERANCE or high < requested / _RATE_TOLERANCE:
                return float(exceeds.mean())
            if requested / 2 < low and high < 2 * requested:
                break
    except InputError:
        return None  # These slots, or this detector, yield no null scores to check with.
    return None


def _compute_rate_interval(null: NullScores, exceeds: np.ndarray) -> tuple[float, float]:
    """Returns an interval for the mean of `exceeds`, with each received slot as one cluster.

    The square root of a count has a variance of 1/4, times the overdispersion between clusters.
    """
    counts, sizes = np.bincount(null.slot_indices, exceeds), np.bincount(null.slot_indices)
    overdispersion = np.square(counts - sizes * exceeds.mean()).sum() / max(counts.sum(), 1)
    margin = _SIGNIFICANT_DEVIATION / 2 * math.sqrt(max(overdispersion, 1))
    root = math.sqrt(counts.sum())
    return max(root - margin, 0) ** 2 / len(exceeds), (root + margin) ** 2 / len(exceeds)
