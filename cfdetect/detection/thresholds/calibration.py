"""Sets a threshold for a false-alarm rate, from labelled or from unlabelled slots."""

import math

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.detection.offset_selection import (
    OffsetRangeSpec,
    select_offset_range,
    validate_offset_range,
)
from cfdetect.detection.scoring import iterate_scored_batches
from cfdetect.detection.signal_checks import check_side_information
from cfdetect.detection.thresholds import fingerprints
from cfdetect.detection.thresholds.decoys import DecoySampler, validate_decoys
from cfdetect.detection.thresholds.null_scores import (
    NullSampler,
    NullScores,
    compute_threshold,
    compute_user_thresholds,
    has_unequal_rates,
)
from cfdetect.detection.thresholds.samplers import create_null_sampler
from cfdetect.detection.thresholds.threshold import Threshold, ThresholdMetadata
from cfdetect.detectors.base import Detector
from cfdetect.detectors.registry import DetectorSpec, load_detector
from cfdetect.errors import InputError
from cfdetect.progress import create_progress_bar
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource, sample_slots
from cfdetect.validation import validate_false_alarm_rate

# The number of null scores above the threshold. With n of them its rate has a relative error of
# about 1/√n. Within these limits, n matches the expected number of false alarms in the input.
MIN_EXCEEDANCE_COUNT, MAX_EXCEEDANCE_COUNT = 10, 150
# The same for each user, where users need thresholds of their own.
_USER_EXCEEDANCE_COUNT = 40
_LABELLED_EXCEEDANCE_COUNT = 1000
# The most slots that are scored for null scores, repeats included.
MAX_SCORED_SLOTS = 100_000
# However few scores a high rate needs, they should come from this many slots.
_MIN_SCORED_SLOTS = 256
# To test for unequal rates, each slot is scored up to this often, and this many in all.
_DISPERSION_REPEAT_COUNT, _DISPERSION_SLOT_COUNT = 4, 1500
# Links (APs × users × slots) that may be scored to resolve the thresholds of individual users.
_USER_THRESHOLD_BUDGET = 2e7
# Further repeats of the same slots add little information about individual users.
_MAX_REPEAT_COUNT = 10


def calibrate(
    slots: SlotSource,
    false_alarm: float = 1e-3,
    detector: DetectorSpec = "unfolded",
    progress: bool = False,
    *,
    offset_range: OffsetRangeSpec = "auto",
) -> Threshold:
    """Sets a threshold on labelled slots, which should not be the test slots.

    Scoring stops once there are enough inactive users to fix the rate to about 3%.

    Args:
        slots: `Slots` or an open file, with `active`.
        false_alarm: The fraction of inactive users to declare active.
        detector: Anything that `load_detector` takes.
        progress: Whether to show a progress bar.
        offset_range: The offsets to search, as for `detect`. The threshold stores the range.

    Returns:
        The threshold, which can be saved and passed to `detect`.

    Raises:
        InputError: If the slots have no labels, or fewer than 10 / `false_alarm` inactive users.
    """
    rate, detector = validate_false_alarm_rate(false_alarm), load_detector(detector)
    if slots[:1].active is None:
        raise InputError("calibration needs labels, and these slots have no array `active`")
    offset_range = validate_offset_range(offset_range, detector, slots[:0])
    selection = select_offset_range(slots, detector, offset_range)
    slots, detector = selection.source, detector.with_offset_range(selection.offset_range)
    sample = sample_slots(slots, _MIN_SCORED_SLOTS)
    check_side_information(sample, detector.needs, detector.offset_range)
    parts, slot_count, score_count = [], 0, 0
    for batch, scores in iterate_scored_batches(detector, slots, "calibrating", progress):
        assert batch.active is not None
        is_null = ~batch.active & batch.in_service_mask[:, None]
        parts.append(NullScores.select(scores, is_null, slot_count + np.arange(len(batch))))
        slot_count, score_count = slot_count + len(batch), score_count + int(is_null.sum())
        if score_count * rate >= _LABELLED_EXCEEDANCE_COUNT:
            break
    if score_count * rate < MIN_EXCEEDANCE_COUNT:
        raise InputError(
            f"calibrating to {rate:g} needs {math.ceil(MIN_EXCEEDANCE_COUNT / rate):,} inactive "
            f"users, and these slots have {score_count:,}: use more slots"
        )
    null = NullScores.concatenate(parts)
    per_user = has_unequal_rates(null, rate, sample.num_users)
    return _build_threshold(null, rate, "labels", detector, sample, per_user)


def calibrate_without_labels(
    sample: Slots,
    false_alarm: float,
    detector: Detector,
    slot_count: int,
    decoys: ArrayLike | None = None,
    progress: bool = False,
) -> Threshold:
    """Sets a threshold on null scores that are generated from the slots themselves.

    Args:
        sample: Slots from all along the input, each with an AP in service.
        false_alarm: The fraction of inactive users to declare active.
        detector: The detector whose scores the threshold is for.
        slot_count: The length of the whole input, which decides the precision.
        decoys: Unassigned sequences `[symbol, sequence]`. By default the pilot matrix decides how
            the null scores are generated.
        progress: Whether to show a progress bar.

    Raises:
        InputError: If the rate is too low to resolve, or no method suits the slots.
    """
    rate = validate_false_alarm_rate(false_alarm)
    unassigned = None if decoys is None else validate_decoys(decoys, sample.pilots)
    if not len(sample):
        raise InputError("y is empty or all zero, so no threshold can be set from it")
    sampler: NullSampler = (
        create_null_sampler(detector, sample)
        if unassigned is None
        else DecoySampler(detector, sample, unassigned)
    )
    max_score_count = MAX_SCORED_SLOTS * sampler.scores_per_slot
    if max_score_count * rate < MIN_EXCEEDANCE_COUNT:
        raise InputError(
            f"{sampler.method} cannot resolve a false-alarm rate below "
            f"{MIN_EXCEEDANCE_COUNT / max_score_count:.2g} with these pilots: request a higher "
            "rate, or calibrate on labelled slots"
        )
    expected_false_alarms = rate * slot_count * sample.num_users
    score_count = max(
        np.clip(expected_false_alarms, MIN_EXCEEDANCE_COUNT, MAX_EXCEEDANCE_COUNT) / rate,
        min(len(sample), _MIN_SCORED_SLOTS) * sampler.scores_per_slot,
    )
    # A decoy represents the users as a whole, and says nothing about an individual one.
    has_user_scores = not isinstance(sampler, DecoySampler)
    if has_user_scores:
        # Every inactive user yields a score, so the full precision is cheap.
        dispersion_slots = min(_DISPERSION_REPEAT_COUNT * len(sample), _DISPERSION_SLOT_COUNT)
        score_count = max(
            score_count, MAX_EXCEEDANCE_COUNT / rate, dispersion_slots * sampler.scores_per_slot
        )
    null = _collect_scores(sampler, min(score_count, max_score_count), progress)
    if per_user := has_user_scores and has_unequal_rates(null, rate, sample.num_users):
        affordable_slots = _USER_THRESHOLD_BUDGET / (sample.num_aps * sample.num_users)
        score_count = min(
            _USER_EXCEEDANCE_COUNT * sample.num_users / rate,
            min(affordable_slots, _MAX_REPEAT_COUNT * len(sample)) * sampler.scores_per_slot,
        )
        null = _collect_scores(sampler, max(score_count, len(null.scores)), progress)
    return _build_threshold(null, rate, sampler.method, detector, sample, per_user)


def _collect_scores(sampler: NullSampler, score_count: float, progress: bool) -> NullScores:
    count = math.ceil(score_count)
    with create_progress_bar(sampler.method, count, "score", progress) as bar:
        return sampler.collect_scores(count, lambda step: bar.update(min(step, count - bar.n)))


def _build_threshold(
    null: NullScores, rate: float, method: str, detector: Detector, sample: Slots, per_user: bool
) -> Threshold:
    value, user_offsets = compute_threshold(null.scores, rate), None
    if per_user:
        value, user_thresholds = compute_user_thresholds(null, rate, sample.num_users)
        offsets = np.nan_to_num(user_thresholds - value)
        user_offsets = offsets.tolist() if offsets.any() else None
    scores = fingerprints.score_statistics_slots(detector, sample)
    metadata = ThresholdMetadata(
        false_alarm=rate,
        method=method,
        num_scores=len(null.scores),
        detector=detector.name,
        num_aps=sample.num_aps,
        num_antennas=sample.num_antennas,
        pilot_fingerprint=fingerprints.compute_pilot_fingerprint(sample.pilots),
        detector_identifier=fingerprints.compute_detector_identifier(detector),
        probe_scores=fingerprints.compute_probe_scores(detector, sample),
        score_statistics=fingerprints.compute_score_statistics(scores, value),
        user_offsets=user_offsets,
        offset_range=detector.offset_range,
    )
    return Threshold.create(value, metadata)
