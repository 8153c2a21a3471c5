"""Architecture search with keras-tuner."""

from cfdetect.tuning.hypermodel import CnnHyperModel, UnfoldedHyperModel
from cfdetect.tuning.search import SearchResult, tune

__all__ = ["CnnHyperModel", "SearchResult", "UnfoldedHyperModel", "tune"]
