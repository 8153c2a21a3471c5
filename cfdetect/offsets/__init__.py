"""Delay, frequency offset and multipath: their ranges, and the dictionaries that cover them."""

from cfdetect.offsets.dictionary import PilotDictionary, build_dictionary
from cfdetect.offsets.offset_range import PILOT_DOMAINS, OffsetRange
from cfdetect.offsets.paths import PathModel

__all__ = ["PILOT_DOMAINS", "OffsetRange", "PathModel", "PilotDictionary", "build_dictionary"]
