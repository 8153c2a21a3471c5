"""Blind estimation of the range of delays and frequency offsets from unlabelled slots."""

from cfdetect.detection.offset_estimation.aliases import validate_distinguishable
from cfdetect.detection.offset_estimation.estimate import RangeEstimate, estimate_offset_range

__all__ = ["RangeEstimate", "estimate_offset_range", "validate_distinguishable"]
