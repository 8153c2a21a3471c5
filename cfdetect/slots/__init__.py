"""Received slots, in memory or read on demand."""

from cfdetect.slots.arrays import convert_to_complex, convert_to_real, validate_pilots
from cfdetect.slots.side_information import SIDE_ARRAYS, SIDE_AXES
from cfdetect.slots.slots import Slots

__all__ = [
    "SIDE_ARRAYS",
    "SIDE_AXES",
    "Slots",
    "convert_to_complex",
    "convert_to_real",
    "validate_pilots",
]
