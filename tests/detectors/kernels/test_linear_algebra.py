"""The matrix kernels against NumPy, with the argument types that the detectors compile."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cfdetect.detectors.kernels import descent
from cfdetect.detectors.kernels.gaussian import add_covariance, compute_quadratic_forms, whiten
from cfdetect.detectors.kernels.matrices import add_adjoint_product, add_product, pad_matrix
from cfdetect.detectors.kernels.simd import LANE_COUNT

# Below, at and above one SIMD vector, and above one block of a product.
DIMENSIONS = [(1, 1, 1), (8, 8, 8), (7, 9, 3), (21, 131, 10)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_matrix(rng, *shape):
    return rng.standard_normal((*shape, 2)) @ [1, 1j]


def pad(matrix, dtype=np.complex128):
    return pad_matrix(np.ascontiguousarray(matrix), 1.0, np.dtype(dtype))


def compute_expected_statistics(pilots, power, noise_power, y):
    covariance = (pilots * power) @ pilots.conj().T + noise_power * np.eye(len(pilots))
    filters = np.linalg.solve(covariance, pilots).conj().T
    return np.diag(filters @ pilots).real, np.mean(np.abs(filters @ y) ** 2, axis=1)


@pytest.mark.parametrize("shape", [(1, 1), (8, 16), (9, 7)])
def test_pad_matrix_appends_zeros_and_aligns(rng, shape):
    matrix = draw_matrix(rng, *shape)
    actual = pad(matrix)
    expected = np.pad(matrix, [(0, -size % LANE_COUNT) for size in shape])
    np.testing.assert_array_equal(actual, expected)
    assert actual.ctypes.data % 64 == 0


@pytest.mark.parametrize(("row_count", "depth", "column_count"), DIMENSIONS)
@pytest.mark.parametrize("adjoint", [False, True])
def test_product_accumulates_matmul(rng, row_count, depth, column_count, adjoint):
    left, right = draw_matrix(rng, row_count, depth), draw_matrix(rng, depth, column_count)
    initial = draw_matrix(rng, row_count, column_count)
    actual, padded_right = pad(initial, np.complex64), pad(right, np.complex64)
    if adjoint:
        add_adjoint_product(actual, pad(left.conj().T, np.complex64), padded_right, False)
    else:
        add_product(actual, pad(left, np.complex64), padded_right)
    assert_allclose(actual, pad(initial + left @ right), atol=1e-4)


@pytest.mark.parametrize("size", [1, 8, 21])
def test_whiten_matches_cholesky(rng, size):
    factor, y = draw_matrix(rng, size, size), draw_matrix(rng, size, 3)
    covariance = factor @ factor.conj().T
    inverse = np.linalg.inv(np.linalg.cholesky(covariance + 0.5 * np.eye(size)))
    whitener, whitened_y = whiten(pad(np.triu(covariance)), 0.5, pad(y))
    assert_allclose(whitener[:size, :size], inverse.conj().T, atol=1e-12)
    assert_allclose(whitened_y, pad(inverse @ y), atol=1e-12)


@pytest.mark.parametrize(("pilot_length", "user_count", "antenna_count"), DIMENSIONS)
def test_quadratic_forms_match_linear_solve(rng, pilot_length, user_count, antenna_count):
    pilots = draw_matrix(rng, pilot_length, user_count)
    y, power = draw_matrix(rng, pilot_length, antenna_count), rng.random(user_count)
    filters, covariance = pad(pilots.conj().T), pad(np.zeros((pilot_length, pilot_length), complex))
    add_covariance(covariance, filters, power, 0.2)
    actual = np.array(compute_quadratic_forms(covariance, 0.5, pad(y), antenna_count, filters))
    expected = compute_expected_statistics(pilots, power * (power > 0.2), 0.5, y)
    assert_allclose(actual[:, :user_count], expected, rtol=1e-10)


def test_rank_one_update_matches_linear_solve(rng):
    pilots, power = draw_matrix(rng, 11, 13), rng.random(13)
    y = draw_matrix(rng, 11, 3).astype(np.complex64)
    filters = pad(pilots.conj().T)
    state = descent.initialize_state(y, 1.0, filters, power)
    for user, new_power in [(2, 5.0), (12, 0.0)]:
        q, _ = descent.compute_user_statistics(state, filters, user)
        descent.update_user_power(state, q, 1 / q - power[user], power[user], new_power)
        power[user] = new_power
    actual = [descent.compute_user_statistics(state, filters, user) for user in range(13)]
    assert_allclose(np.transpose(actual), compute_expected_statistics(pilots, power, 1, y), 1e-10)
