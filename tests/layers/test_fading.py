import numpy as np
import pytest
import tensorflow as tf

from cfdetect import layers
from tests.layers.inputs import SEED, compute_power, draw_complex_normal


@pytest.mark.parametrize("k_db", [-60.0, 5.0, 60.0])
def test_rician_fading_moments(k_db):
    scattered = layers.RayleighFading(2)(SEED, tf.ones((100, 20, 30)))
    h, kappa = layers.RicianFading(k_db)(SEED, scattered).numpy(), 10 ** (k_db / 10)
    assert (compute_power(h), abs(h.mean()), abs(np.mean(h**2))) == pytest.approx(
        (1, 0, 0), abs=0.015
    )
    assert compute_power(h**2) == pytest.approx(
        (kappa**2 + 4 * kappa + 2) / (kappa + 1) ** 2, rel=0.03
    )
    # A half-wavelength array under a uniform direction has the correlation J₀(π).
    adjacent_correlation = np.mean(h[..., 1] * h[..., 0].conj())
    assert adjacent_correlation == pytest.approx(-0.304242 * kappa / (kappa + 1), abs=0.015)


def test_antenna_correlation_covariance():
    h = layers.AntennaCorrelation(0.7)(
        draw_complex_normal(1, 1, 50_000, 3), tf.fill((1, 1, 50_000), 0.9)
    )
    h, lag = h.numpy()[0, 0], np.subtract.outer(range(3), range(3))
    expected = 0.7 ** np.abs(lag) * np.exp(0.9j * lag)
    np.testing.assert_allclose(h.T @ h.conj() / len(h), expected, atol=0.02)


@pytest.mark.parametrize("kappa", [0, 3])
def test_multipath_covariance_follows_power_delay_profile(kappa):
    paths = layers.Multipath([4, 2, 2])(SEED, layers.RayleighFading(2)(SEED, tf.ones((50, 20, 30))))
    if kappa:
        paths = layers.RicianFading(10 * np.log10(kappa))(SEED, paths)
    paths = paths.numpy().reshape(3, -1)
    expected = np.diag([kappa + 0.5, 0.25, 0.25]) / (kappa + 1)
    np.testing.assert_allclose(paths @ paths.conj().T / paths.shape[1], expected, atol=0.01)
