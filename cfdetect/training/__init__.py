"""Resumable training of the models on the simulator's streams."""

from cfdetect.training.cnn import compile_cnn, train_cnn
from cfdetect.training.devices import create_default_strategy
from cfdetect.training.resumable import (
    History,
    check_settings,
    count_batches,
    fit_resumably,
    read_record,
)
from cfdetect.training.statistics import settle_statistics
from cfdetect.training.unfolded import compile_unfolded, pretrain_unfolded, train_unfolded

__all__ = [
    "History",
    "check_settings",
    "compile_cnn",
    "compile_unfolded",
    "count_batches",
    "create_default_strategy",
    "fit_resumably",
    "pretrain_unfolded",
    "read_record",
    "settle_statistics",
    "train_cnn",
    "train_unfolded",
]
