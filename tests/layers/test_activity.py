import numpy as np

from cfdetect import layers
from tests.layers.inputs import SEED


def test_activity_rates():
    rates = np.mean(layers.Activity(20_000, 3, [0.0, 0.3, 1.0])(SEED), axis=0)
    np.testing.assert_allclose(rates, [0, 0.3, 1], atol=0.01)
    fixed = layers.Activity(5000, 10, 0.3, fixed_count=True)(SEED).numpy()
    assert set(fixed.sum(axis=1)) == {3}
    np.testing.assert_allclose(fixed.mean(axis=0), 0.3, atol=0.03)
