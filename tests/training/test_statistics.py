import keras
import numpy as np
import pytest
import tensorflow as tf

from cfdetect import InputError
from cfdetect.training import settle_statistics
from cfdetect.training.statistics import StatisticsEstimator


def test_settle_statistics_updates_only_trainable_layers():
    frozen, norm = (keras.layers.BatchNormalization(epsilon=0) for _ in range(2))
    model = keras.Sequential([keras.Input((2,)), frozen, norm])
    frozen.trainable = False
    norm.moving_mean.assign([100, -100])
    x = np.random.default_rng(0).normal([5, -1], [2, 0.5], (20, 1000, 2)).astype("float32")
    batches = tf.data.Dataset.from_tensor_slices((x, x))
    settle_statistics(model, batches.repeat())
    with pytest.raises(InputError, match="no batches"):
        settle_statistics(model, batches.take(0))
    np.testing.assert_allclose(norm.moving_mean, [5, -1], rtol=0.01)
    np.testing.assert_allclose(norm.moving_variance, [4, 0.25], rtol=0.03)
    np.testing.assert_array_equal(frozen.get_weights(), [[1, 1], [0, 0], [0, 0], [1, 1]])


def test_settle_statistics_reads_no_batch_without_batch_norm():
    read_calls = []

    def batches():
        read_calls.append(True)
        yield np.zeros((4, 2), "float32")

    data = tf.data.Dataset.from_generator(batches, output_signature=tf.TensorSpec((4, 2)))
    settle_statistics(keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]), data)
    assert not read_calls


def test_estimator_does_not_retrace(monkeypatch):
    norm = keras.layers.BatchNormalization()
    estimator = StatisticsEstimator(keras.Sequential([keras.Input((1,)), norm]))
    estimator.update_statistics(tf.data.Dataset.from_tensors([[1.0], [3.0]]))
    monkeypatch.setattr(keras.layers.BatchNormalization, "call", None)
    estimator.update_statistics(tf.data.Dataset.from_tensors([[4.0], [6.0]]))
    np.testing.assert_allclose(norm.moving_mean, [5], rtol=1e-4)
