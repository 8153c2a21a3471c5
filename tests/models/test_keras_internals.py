import keras
import numpy as np
import tensorflow as tf

from cfdetect.models import MissRate
from cfdetect.models.keras_internals import get_adam_moments, list_layers


def test_list_layers_includes_nested_layers():
    inner = keras.layers.Dense(1)
    assert inner in list_layers(keras.Sequential([keras.layers.TimeDistributed(inner)]))


def test_adam_moments_match_closed_form():
    variables = [keras.Variable(0.0), keras.Variable(0.0)]
    optimizer = keras.optimizers.Adam(beta_1=0.5, beta_2=0.75)
    optimizer.apply([tf.constant(1.0), tf.constant(4.0)], variables)
    moments = get_adam_moments(optimizer, variables[1])
    np.testing.assert_allclose([moment.numpy() for moment in moments], [0.5 * 4, 0.25 * 4**2])


def test_early_stopping_minimises_miss_rate():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile("sgd", "mse", metrics=[MissRate()], run_eagerly=True)
    callback = keras.callbacks.EarlyStopping("miss_rate")
    model.fit(np.eye(2), np.eye(2), callbacks=[callback], verbose=0)
    assert callback.monitor_op(0.1, 0.2)
