import numpy as np
import pytest
import tensorflow as tf

from cfdetect.models.unfolded import hermitian
from cfdetect.models.unfolded.physics import GaussianInference, LinkStatistics, Observation
from cfdetect.slots import convert_to_real


@pytest.mark.parametrize("inverse", [hermitian.invert_packed, hermitian.invert_gauss_jordan])
def test_gaussian_inference_matches_numpy(inverse):
    rng = np.random.default_rng(0)
    y, pilot_matrix = (rng.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((5, 3), (5, 8)))
    y, pilot_matrix = (
        y / np.sqrt(np.mean(np.abs(y) ** 2)),
        pilot_matrix / np.linalg.norm(pilot_matrix, axis=0),
    )
    power = rng.random(8).astype(np.float32)
    observation = Observation.from_inputs(
        tf.constant(convert_to_real(y[None, None])), tf.constant(convert_to_real(pilot_matrix))
    )
    previous = LinkStatistics(tf.zeros((1, 1, 6, 8)), None, tf.fill((1, 1, 1), 0.1), None)
    actual = GaussianInference(observation, inverse).compute_statistics(
        previous, power[None, None], 0.3 * tf.ones((1, 1, 1))
    )

    filters = np.linalg.solve(
        (pilot_matrix * power) @ pilot_matrix.conj().T + 0.304 * np.eye(5), pilot_matrix
    )
    q = np.sum(pilot_matrix.conj() * filters, axis=0).real
    energy = np.mean(np.abs(filters.conj().T @ y) ** 2, axis=1) / q**2
    np.testing.assert_allclose(actual.energy[0, 0], energy, rtol=1e-3)
    np.testing.assert_allclose(actual.interference_plus_noise[0, 0], 1 / q - power, rtol=1e-3)


def test_inverse_gradient_matches_gauss_jordan():
    rng = np.random.default_rng(0)
    root = rng.standard_normal((2, 4, 9, 2)) @ [1, 1j] / 5
    matrices = root @ root.conj().swapaxes(1, 2)
    packed = tf.constant(matrices.real + matrices.imag, tf.float32)
    weights = rng.standard_normal(packed.shape)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(packed)
        outputs = [
            weights * f(packed) for f in (hermitian.invert_packed, hermitian.invert_gauss_jordan)
        ]
    np.testing.assert_allclose(
        *(tape.gradient(output, packed) for output in outputs), rtol=0.01, atol=0.01
    )
