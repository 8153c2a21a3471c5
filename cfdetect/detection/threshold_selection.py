"""Selection among an explicit threshold, labelled slots and calibration without labels."""

import os

import numpy as np
from numpy.typing import ArrayLike

from cfdetect.atomic import PathLike
from cfdetect.detection.offset_estimation import estimate_offset_range
from cfdetect.detection.offset_selection import OffsetRangeSpec, OffsetSelection, exceeds_range
from cfdetect.detection.thresholds import (
    Threshold,
    calibrate,
    calibrate_without_labels,
    validate_threshold,
    verify_threshold,
)
from cfdetect.detectors.base import Detector
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange
from cfdetect.slots import Slots
from cfdetect.slots.source import SlotSource
from cfdetect.validation import validate_float


def load_threshold(
    threshold: float | PathLike, detector: Detector, network: Slots, false_alarm: float | None
) -> float:
    """Loads `threshold` if it is a path, and validates it.

    Args:
        threshold: A number, a `Threshold`, or the file that one was saved to.
        detector: The detector whose scores it applies to.
        network: Any range of the slots, for their sizes and pilots.
        false_alarm: The false-alarm rate that the caller requested, if any.

    Returns:
        A `Threshold`, or a float if `threshold` is a plain number.

    Raises:
        InputError: It was calibrated for another detector, network or false-alarm rate.
    """
    if isinstance(threshold, str | os.PathLike):
        threshold = Threshold.load(threshold)
    if not isinstance(threshold, Threshold):
        if false_alarm is not None:
            raise InputError(
                "give either a number as the threshold or a false-alarm rate, not both"
            )
        return validate_float("threshold", threshold, -np.inf, np.inf)
    validate_threshold(threshold, detector, network)
    if false_alarm not in (None, threshold.basis.false_alarm):
        raise InputError(
            f"the threshold was set for a false-alarm rate of {threshold.basis.false_alarm:g}, "
            f"not {false_alarm:g}"
        )
    return threshold


def get_stored_range(threshold: Threshold, offset_range: OffsetRangeSpec) -> OffsetRange | None:
    """Returns the range that `threshold` was set for.

    Raises:
        InputError: `offset_range`, a result of `validate_offset_range`, states another one.
    """
    stored_range = threshold.basis.offset_range
    if offset_range != "auto" and offset_range != stored_range:
        raise InputError(
            f"the threshold was set for another offset range ({_describe_range(stored_range)}) "
            f"than the stated one ({_describe_range(offset_range)})",
            remedy="state no range, or recalibrate it",
        )
    return stored_range


def check_stored_range(threshold: Threshold, selection: OffsetSelection, can_replace: bool) -> bool:
    """Tests whether the range of a stored threshold still covers the users.

    Args:
        threshold: A result of `load_threshold`.
        selection: The slots, as corrected for the threshold's range.
        can_replace: Whether another range may be searched.

    Returns:
        False if the range and the threshold must both be computed again.

    Raises:
        InputError: The users are clearly outside the range, and it cannot be replaced.
    """
    basis, stored_range = threshold.basis, threshold.basis.offset_range
    pilot_domain = stored_range.pilot_domain if stored_range else None
    estimate = estimate_offset_range(selection.sample, pilot_domain)
    if estimate.offset_range is None or not estimate.is_conclusive:
        return True
    can_replace &= basis.method != "labels" and basis.detector_identifier is not None
    if not exceeds_range(estimate.offset_range, stored_range, len(selection.sample)):
        # With structured pilots, even a small offset leaks into other users' scores.
        return not (can_replace and stored_range is None and basis.method == "rotations")
    if can_replace:
        return False
    raise InputError(
        f"the users' offsets ({estimate.offset_range.describe()}) are outside the range that the "
        f"threshold was set for ({_describe_range(stored_range)})",
        remedy="recalibrate it",
    )


def resolve_threshold(
    detector: Detector,
    sample: Slots,
    slot_count: int,
    false_alarm: float,
    *,
    decoys: ArrayLike | None = None,
    threshold: float | None = None,
    labelled: SlotSource | None = None,
    progress: bool = False,
) -> float:
    """Calibrates on `labelled`, or else verifies `threshold`, or else calibrates on `sample`.

    Args:
        detector: The detector, after any adaptation.
        sample: Slots from `sample_slots`.
        slot_count: The number of slots that `sample` was drawn from.
        false_alarm: The false-alarm rate to calibrate for.
        decoys: Unassigned pilots `[symbol, sequence]`.
        threshold: A result of `load_threshold`.
        labelled: Slots with labels.
        progress: Whether to show progress bars.

    Returns:
        A `Threshold`, or `threshold` itself if it is a plain number.

    Raises:
        InputError: No threshold with the requested false-alarm rate can be computed.
    """
    if labelled is not None:
        threshold = calibrate(
            labelled, false_alarm, detector, progress, offset_range=detector.offset_range
        )
        validate_threshold(threshold, detector, sample[:0])
        return threshold
    if threshold is None:
        return calibrate_without_labels(sample, false_alarm, detector, slot_count, decoys, progress)
    if isinstance(threshold, Threshold):
        return verify_threshold(threshold, detector, sample, slot_count, progress)
    return threshold


def _describe_range(offset_range: OffsetRange | None) -> str:
    return (offset_range or OffsetRange()).describe()
