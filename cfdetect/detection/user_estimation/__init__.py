"""The delay, frequency offset and channel of each detected user, after any detector."""

from cfdetect.detection.user_estimation.estimates import UserEstimates, estimate_user_parameters

__all__ = ["UserEstimates", "estimate_user_parameters"]
