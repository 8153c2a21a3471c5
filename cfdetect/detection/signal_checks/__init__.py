"""Checks and corrections that compare the received signal with what is stated about it."""

from cfdetect.detection.signal_checks.correction import CorrectedSource, correct_source
from cfdetect.detection.signal_checks.pilot_match import check_pilot_fit
from cfdetect.detection.signal_checks.side_information import check_side_information

__all__ = ["CorrectedSource", "check_pilot_fit", "check_side_information", "correct_source"]
