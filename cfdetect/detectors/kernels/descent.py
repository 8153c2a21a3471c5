"""One AP's state in coordinate descent on the Gaussian likelihood, for unit noise power.

The state matrix holds B, where B·Bᴴ = Q⁻¹, then the rows yᴴB, then one workspace row. Updating the
square root B (Potter's method) keeps Q⁻¹ positive definite, which updating Q⁻¹ directly does not.
Very strong users still cause rounding errors as large as the noise, and reinitialising the state
for each sweep removes them.
"""

import numpy as np

from cfdetect.detectors.kernels.gaussian import add_covariance, whiten
from cfdetect.detectors.kernels.jit import compile_inline, compile_kernel
from cfdetect.detectors.kernels.matrices import allocate_aligned, multiply_row, pad_matrix
from cfdetect.detectors.kernels.simd import (
    LANE_COUNT,
    load_vector,
    make_zero_vector,
    multiply_by_j,
    store_vector,
    sum_lanes,
)
from cfdetect.detectors.kernels.units import MIN_RELATIVE_NOISE

# Above this ratio of an AP's energy to its noise power, each sweep reinitialises the state.
REINITIALIZATION_SNR = 1e8


def generate_coordinate_order(sweep_count: int, num_users: int) -> np.ndarray:
    """Returns user indices `[sweep, step]`: one permutation per sweep, from a fixed seed."""
    rng = np.random.RandomState(0)
    return np.array([rng.permutation(num_users) for _ in range(sweep_count)])


@compile_kernel
def initialize_state(
    y: np.ndarray, scale: float, matched_filters: np.ndarray, power: np.ndarray
) -> np.ndarray:
    """Returns the state for `scale * y` `[symbol, antenna]` and `power` `[user]`."""
    size, antenna_count = matched_filters.shape[1], y.shape[1]
    covariance = allocate_aligned(size, size, matched_filters.dtype)
    add_covariance(covariance, matched_filters, power, 0.0)
    noise = max(1.0, MIN_RELATIVE_NOISE * power.sum())
    whitener, whitened_y = whiten(covariance, noise, pad_matrix(y, scale, matched_filters.dtype))
    state = allocate_aligned(size + antenna_count + 1, size, matched_filters.dtype)
    for symbol in range(size):
        for column in range(size):
            state[symbol, column] = whitener[symbol, column]
        for antenna in range(antenna_count):
            state[size + antenna, symbol] = whitened_y[symbol, antenna].conjugate()
    return state[: size + antenna_count + 1]


@compile_inline
def _dot_scratch_row(state: np.ndarray, row: int) -> complex:
    real = imag = make_zero_vector(state)
    for column in range(0, state.shape[1], LANE_COUNT):
        vector = load_vector(state, row, column)
        workspace = load_vector(state, len(state) - 1, column)
        real, imag = real + vector * workspace, imag + vector * multiply_by_j(workspace)
    return complex(sum_lanes(real), sum_lanes(imag))


@compile_kernel
def compute_user_statistics(
    state: np.ndarray, matched_filters: np.ndarray, user: int
) -> tuple[float, float]:
    """Returns the user's q and s, as defined in `gaussian`, and writes φᴴB to the workspace row."""
    size, scratch_row = state.shape[1], len(state) - 1
    for column in range(0, size, LANE_COUNT):
        store_vector(
            state, scratch_row, column, multiply_row(matched_filters, user, state, column, 0, size)
        )
    s = 0.0
    for row in range(size, scratch_row):
        projection = _dot_scratch_row(state, row)
        s += projection.real**2 + projection.imag**2
    return _dot_scratch_row(state, scratch_row).real, s / (scratch_row - size)


@compile_kernel
def update_user_power(
    state: np.ndarray, q: float, v: float, old_power: float, new_power: float
) -> None:
    """Applies a rank-one update for the user last passed to `compute_user_statistics`.

    `q` is that call's result, and `v` is the user's interference-plus-noise power.
    """
    scratch_row = len(state) - 1
    step = (np.sqrt((v + old_power) / (v + new_power)) - 1) / q
    weights = np.empty(scratch_row, state.dtype)
    for row in range(scratch_row):
        weights[row] = step * _dot_scratch_row(state, row)
    for column in range(0, state.shape[1], LANE_COUNT):
        vector = load_vector(state, scratch_row, column)
        for row in range(scratch_row):
            partial_sum = load_vector(state, row, column) + weights[row].real * vector
            store_vector(
                state, row, column, partial_sum + weights[row].imag * multiply_by_j(vector)
            )
