import numpy as np
import pytest
import tensorflow as tf

from cfdetect import layers
from cfdetect.slots import convert_to_real
from tests.layers.inputs import (
    SEED,
    assert_uniform,
    build_indices,
    compute_power,
    convert_to_db,
    draw_complex_normal,
)


def test_side_information_error_is_log_normal():
    values_db = convert_to_db(layers.KnowledgeError(4.0)(SEED, tf.ones((50, 20, 30))))
    assert (np.mean(values_db), np.std(values_db)) == pytest.approx((0, 4), abs=0.08)


def test_noise_power_with_impulses():
    zeros, level = tf.zeros((500, 2, 100, 4), tf.complex64), tf.constant([[1.0, 4.0]])
    noise = layers.Noise()(SEED, zeros, level)
    assert [compute_power(noise[:, ap]) for ap in (0, 1)] == pytest.approx([1, 4], rel=0.01)
    impulses = layers.ImpulsiveNoise(0.05, 20.0)(SEED, zeros, level).numpy()
    assert np.mean(impulses != 0) == pytest.approx(0.05, rel=0.03)
    assert compute_power((noise.numpy() + impulses)[:, 1][impulses[:, 1] != 0]) == pytest.approx(
        400, rel=0.04
    )


def test_noise_figure_is_uniform_in_db():
    assert_uniform(convert_to_db(layers.NoiseFigure(5.0)(SEED, build_indices(500, 20))), 0, 5)


def test_receiver_gain_is_uniform_in_db():
    y, gain = layers.ReceiverGain(10.0)(SEED, tf.ones((500, 20, 2, 1), tf.complex64))
    assert_uniform(convert_to_db(gain), -10, 10)
    np.testing.assert_allclose(np.abs(y[:, :, 1, 0]) ** 2, gain, rtol=1e-5)


def test_ap_outage_zeroes_entire_slot():
    is_nonzero = layers.DeadAps(0.2)(SEED, tf.ones((500, 20, 3, 2), tf.complex64)).numpy() != 0
    np.testing.assert_array_equal(is_nonzero.any(axis=(2, 3)), is_nonzero.all(axis=(2, 3)))
    assert is_nonzero.mean() == pytest.approx(0.8, abs=0.015)


def test_quantisation_noise_power():
    y = draw_complex_normal(1, 2, 20_000, 1) * np.array([1, 1000], np.complex64)[:, None, None]
    rounded = layers.Quantiser(4)(y).numpy()
    for parts, actual in zip(convert_to_real(y)[0], convert_to_real(rounded)[0], strict=True):
        step, inside = 6 * parts.std() / 16, np.abs(parts) < 3 * parts.std()
        assert len(np.unique(actual)) == 16
        assert compute_power((actual - parts)[inside]) == pytest.approx(step**2 / 12, rel=0.03)
