"""The detector that estimates a fixed site's parameters from unlabelled slots."""

from cfdetect.detectors.adaptive.detector import AdaptiveDetector

__all__ = ["AdaptiveDetector"]
