"""Thresholds that deliver a requested false-alarm rate, with or without labels."""

from cfdetect.detection.thresholds.calibration import calibrate, calibrate_without_labels
from cfdetect.detection.thresholds.threshold import Threshold, ThresholdMetadata
from cfdetect.detection.thresholds.verification import (
    validate_threshold,
    validate_threshold_detector,
    verify_threshold,
)

__all__ = [
    "Threshold",
    "ThresholdMetadata",
    "calibrate",
    "calibrate_without_labels",
    "validate_threshold",
    "validate_threshold_detector",
    "verify_threshold",
]
