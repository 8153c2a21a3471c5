"""Detectors: each declares its side information and maps received symbols to scores."""

from cfdetect.detectors.base import Detector
from cfdetect.detectors.output import DetectorOutput
from cfdetect.detectors.registry import DETECTOR_NAMES, load_detector
from cfdetect.detectors.search import ScoreKind

__all__ = ["DETECTOR_NAMES", "Detector", "DetectorOutput", "ScoreKind", "load_detector"]
