"""Trainable Keras models. Importing this package registers their classes with Keras."""

from cfdetect.models.adam import FusedAdam
from cfdetect.models.cnn import Cnn, CnnOptions, build_cnn
from cfdetect.models.miss_rate import MissRate
from cfdetect.models.soap import Soap
from cfdetect.models.storage import load_model, pack_cnn, unpack_cnn
from cfdetect.models.unfolded import (
    OffsetUnfolded,
    Unfolded,
    UnfoldedOptions,
    build_unfolded,
    load_unfolded,
)

__all__ = [
    "Cnn",
    "CnnOptions",
    "FusedAdam",
    "MissRate",
    "OffsetUnfolded",
    "Soap",
    "Unfolded",
    "UnfoldedOptions",
    "build_cnn",
    "build_unfolded",
    "load_model",
    "load_unfolded",
    "pack_cnn",
    "unpack_cnn",
]
