"""Inputs and assertions that the layer tests share."""

import math

import numpy as np
import tensorflow as tf

from cfdetect import Scenario
from cfdetect.scenario import TYPICAL_FAULTS

SEED = tf.constant([3, 4], tf.int64)


def draw_complex_normal(*shape):
    rng = np.random.default_rng(shape)
    return tf.constant(rng.standard_normal((*shape, 2)) @ [1, 1j] / math.sqrt(2), tf.complex64)


def draw_uniform(shape):
    return np.random.default_rng(shape).random(shape)


def compute_power(values):
    return np.mean(np.abs(values) ** 2)


def build_indices(slots, count):
    return tf.tile(tf.range(count)[None], (slots, 1))


def convert_to_db(values):
    return 10 * np.log10(values)


def assert_uniform(values, low, high):
    quantiles = np.quantile(values, np.linspace(0, 1, 5))
    np.testing.assert_allclose(quantiles, np.linspace(low, high, 5), atol=0.02 * (high - low))


PILOTS, LINKS, Y, H = (
    draw_complex_normal(5, 7),
    tf.ones((2, 3, 7)),
    draw_complex_normal(2, 3, 5, 4),
    draw_complex_normal(2, 3, 7, 4),
)
WAVEFORMS, POSITIONS = (
    draw_complex_normal(2, 7, 5),
    tf.constant(draw_uniform((2, 10, 2)) * 90, tf.float32),
)
IMPAIRED = Scenario(num_aps=3, num_antennas=2, num_users=7, pilot_length=5, **TYPICAL_FAULTS)
