import numpy as np
import pytest
import tensorflow as tf

from cfdetect import InputError, layers
from tests.layers.inputs import SEED, assert_uniform, draw_complex_normal

DELAYS = np.array([0, 1, 3, 0.5, 1.5, 2.25, 2.9999], np.float32)


def test_integer_user_delays_include_both_bounds():
    delays = layers.UserDelay(-1, 3)(SEED, tf.ones((100, 100)))
    values, counts = np.unique(delays, return_counts=True)
    np.testing.assert_array_equal(values, [-1, 0, 1, 2, 3])
    np.testing.assert_allclose(counts, 2000, rtol=0.07)


def test_fractional_user_delays_are_uniform():
    assert_uniform(layers.UserDelay(0.5, 3, fractional=True)(SEED, tf.ones((100, 100))), 0.5, 3)


def test_link_delays_are_uniform():
    assert_uniform(layers.LinkDelay(2.0)(SEED, tf.ones((100, 3, 40))), 0, 2)


@pytest.mark.parametrize(("wrap_side_m", "distance_m"), [(None, 1300), (1000, np.hypot(500, 200))])
def test_propagation_delay_is_time_of_flight(wrap_side_m, distance_m):
    delay = layers.PropagationDelay(2.0, 1200.0 if wrap_side_m is None else 200.0, wrap_side_m)
    user = [300, 400] if wrap_side_m is None else [700, 600]
    expected = distance_m / 299_792_458 * 2e6
    assert delay([[[0, 0]]], [[user]]).numpy().item() == pytest.approx(expected)


@pytest.mark.parametrize("length", [1, 5, 40])
def test_time_domain_delay_is_sinc_interpolation(length):
    pilots = draw_complex_normal(len(DELAYS), length).numpy()
    lags = np.subtract.outer(np.arange(length + 3), np.arange(length))
    expected = np.einsum("ktn,kn->kt", np.sinc(lags - DELAYS[:, None, None]), pilots)
    actual = layers.ApplyDelay("time", length + 3)(pilots, DELAYS)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("length", [5, 8])
def test_cyclic_delay_shifts_each_tone(length):
    frequencies, times = np.fft.fftfreq(length)[:, None, None], np.arange(length)
    actual = layers.ApplyDelay("time")(np.exp(2j * np.pi * frequencies * times), DELAYS)
    expected = np.exp(2j * np.pi * frequencies * (times - DELAYS[:, None]))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_frequency_domain_delay_is_phase_ramp():
    pilots = draw_complex_normal(len(DELAYS), 8).numpy()
    expected = pilots * np.exp(-2j * np.pi * np.outer(DELAYS, np.arange(8)) / 8)
    np.testing.assert_allclose(layers.ApplyDelay("frequency")(pilots, DELAYS), expected, atol=1e-5)


@pytest.mark.parametrize(("pilot_domain", "window_length"), [("time", 4), ("frequency", 6)])
def test_impossible_window_raises_input_error(pilot_domain, window_length):
    with pytest.raises(InputError, match="impossible"):
        layers.ApplyDelay(pilot_domain, window_length)(np.ones(5), 1.0)
