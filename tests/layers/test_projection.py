import numpy as np
import pytest
import tensorflow as tf

from cfdetect import layers
from cfdetect.slots import convert_to_real
from tests.layers.inputs import PILOTS, Y


def test_projection_matches_equation():
    pilots, y = PILOTS.numpy(), Y.numpy()
    expected = np.abs(pilots.conj().T @ y) / (np.abs(pilots) ** 2).sum(axis=0)[:, None]
    projected = layers.PilotProjection(pilots)(convert_to_real(y))
    np.testing.assert_allclose(projected, expected.transpose(0, 3, 2, 1), atol=1e-5)


def test_projection_gradient_is_zero_at_zeroed_ap():
    symbols = tf.Variable(convert_to_real(Y.numpy() * np.array([1, 0, 1])[:, None, None]))
    with tf.GradientTape() as tape:
        projection = layers.PilotProjection(PILOTS)(symbols)
    gradient = tape.gradient(projection, symbols).numpy()
    assert not projection[..., 1].numpy().any()
    assert not gradient[:, 1].any()
    # The projection is homogeneous of degree 1, so Euler's theorem applies.
    assert np.sum(gradient * symbols) == pytest.approx(np.sum(projection), rel=1e-4)
