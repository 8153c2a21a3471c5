"""The range of offsets that each detector of an evaluation searches."""

import numpy as np

from cfdetect.detection.offset_selection import NO_SEARCH_ARGUMENT
from cfdetect.detectors import Detector
from cfdetect.detectors.offset_modes import truncate_window
from cfdetect.errors import InputError
from cfdetect.offsets import OffsetRange, PilotDictionary
from cfdetect.slots import Slots


def validate_search(pilots: np.ndarray, offset_range: OffsetRange, window_length: int) -> None:
    """Raises InputError if no dictionary covers `offset_range` for `pilots` `[symbol, user]`."""
    try:
        PilotDictionary(pilots, offset_range, window_length)
    except InputError as error:
        raise InputError(t"{error}. To ignore the offsets, use {NO_SEARCH_ARGUMENT}") from None


def configure_search(detector: Detector, offset_range: OffsetRange | None) -> Detector:
    """Returns `detector` searching `offset_range`, unless it cannot or has a range of its own."""
    if detector.can_search_offsets and detector.offset_range is None:
        return detector.with_offset_range(offset_range)
    return detector


def select_window(detector: Detector, slots: Slots) -> Slots:
    """Returns `slots`, cut to the pilot length for a detector that does not search."""
    return slots if detector.offset_range else truncate_window(slots)


def score_window(detector: Detector, slots: Slots) -> np.ndarray:
    """Returns the scores `[slot, user]` of a configured detector on its window."""
    return detector.score_slots(select_window(detector, slots))
