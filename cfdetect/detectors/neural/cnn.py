"""The paper's CNN with its pretrained weights."""

from cfdetect.detectors.base import Detector
from cfdetect.detectors.neural.keras_model import create_model_detector
from cfdetect.models import unpack_cnn


def load_pretrained_detector() -> Detector:
    """Returns the CNN for the `paper` scenario with one antenna. It expects a noise power of 1."""
    return create_model_detector(unpack_cnn(), "cnn")
