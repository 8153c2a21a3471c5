"""The SIMD intrinsics against NumPy."""

import numba
import numpy as np
import pytest

from cfdetect.detectors.kernels.simd import (
    LANE_COUNT,
    load_vector,
    make_zero_vector,
    multiply_by_j,
    store_vector,
    sum_lanes,
)


@numba.njit
def apply_intrinsics(matrix, column, output):
    first, second = load_vector(matrix, 0, column), load_vector(matrix, 1, column)
    store_vector(output, 0, column, make_zero_vector(matrix))
    store_vector(output, 1, column, first + second)
    store_vector(output, 2, column, first * second)
    store_vector(output, 3, column, 2.5 * first)
    store_vector(output, 4, column, multiply_by_j(first))
    return sum_lanes(first)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("column", [0, 3, LANE_COUNT])
def test_intrinsics_match_numpy(dtype, column):
    # Small integers make every operation exact, in any order of summation.
    components = np.random.default_rng(0).integers(-99, 100, (2, 2 * LANE_COUNT, 2))
    matrix = (components @ [1, 1j]).astype(dtype)
    lanes = slice(column, column + LANE_COUNT)
    first, second = matrix[:, lanes]
    actual = np.full((5, 2 * LANE_COUNT), 7 + 7j, dtype)
    expected = actual.copy()
    product = first.real * second.real + 1j * first.imag * second.imag
    expected[:, lanes] = [0 * first, first + second, product, 2.5 * first, 1j * first]

    lane_sum = apply_intrinsics(matrix, column, actual)

    np.testing.assert_array_equal(actual, expected)
    assert lane_sum == first.real.sum() + first.imag.sum()
