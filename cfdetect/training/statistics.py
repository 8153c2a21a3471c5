"""Recomputation of batch normalisation statistics for the current weights."""

import keras
import tensorflow as tf

from cfdetect.errors import InputError
from cfdetect.models.keras_internals import list_layers

_MAX_BATCH_COUNT = 50


def settle_statistics(model: keras.Model, batches: tf.data.Dataset) -> None:
    """Recomputes the mean and variance of each batch normalisation. Other weights are unchanged.

    Keras's moving averages span about a hundred steps, so they lag behind the weights. The CNN's
    inputs have a large mean, and the lag increases its miss rate.

    Args:
        model: any model. Frozen layers keep their statistics.
        batches: training batches, as `fit` accepts them. At most the first 50 are read.

    Raises:
        InputError: if `batches` is empty and the model has statistics.
    """
    StatisticsEstimator(model).update_statistics(batches)


class StatisticsEstimator:
    """Runs `settle_statistics` repeatedly on `model`, tracing its forward pass only once.

    No layer's `trainable` flag may change between calls.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._forward = tf.function(lambda x: model(x, training=True), autograph=False)

    def update_statistics(self, batches: tf.data.Dataset) -> None:
        """Recomputes the statistics on `batches`, as described for `settle_statistics`."""
        if not (statistics := get_moving_statistics(self._model)):
            return
        batch_count = 0
        for batch_count, batch in enumerate(batches.take(_MAX_BATCH_COUNT), 1):
            if batch_count == 1:
                for statistic, _ in statistics:
                    statistic.assign(tf.zeros(statistic.shape, statistic.dtype))
            self._forward(keras.utils.unpack_x_y_sample_weight(batch)[0])
        if not batch_count:
            raise InputError("there are no batches to measure the statistics on")
        # Bias correction for an exponential moving average that starts from zero.
        for statistic, momentum in statistics:
            statistic.assign(statistic / (1 - momentum**batch_count))


def get_moving_statistics(model: keras.Model) -> list[tuple[keras.Variable, float]]:
    """Returns each moving mean and variance that training updates, with its momentum."""
    return [
        (statistic, layer.momentum)
        for layer in list_layers(model)
        if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        for statistic in (layer.moving_mean, layer.moving_variance)
    ]
