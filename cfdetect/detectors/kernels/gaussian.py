"""Gaussian inference at one receiver, whose signal has covariance Q = Φ·diag(power)·Φᴴ + noise·I.

The sufficient statistics for user k are q = φ_kᴴQ⁻¹φ_k and s = |φ_kᴴQ⁻¹y|², averaged over antennas.
`matched_filters` is Φᴴ from `build_matched_filters`, or a subset of its rows, and its dtype sets
the precision of the computation.

Reference: M. E. Tipping and A. C. Faul, "Fast marginal likelihood maximisation for sparse Bayesian
models", Proc. AISTATS, 2003.
"""

import numpy as np

from cfdetect.detectors.kernels.jit import compile_inline, compile_kernel
from cfdetect.detectors.kernels.matrices import (
    TILE_ROWS,
    add_adjoint_product,
    allocate_aligned,
    gather_rows,
    multiply_row,
    multiply_tile,
    pad_matrix,
    scale_row,
)
from cfdetect.detectors.kernels.simd import LANE_COUNT, load_vector, store_vector, sum_lanes


@compile_kernel
def add_covariance(
    covariance: np.ndarray, matched_filters: np.ndarray, power: np.ndarray, min_power: float
) -> None:
    """Adds Φ·diag(power)·Φᴴ to the upper triangle of `covariance`.

    Users whose `power` `[user]` is at most `min_power` are omitted.
    """
    user_indices = np.nonzero(power > min_power)[0]
    rows = gather_rows(matched_filters, user_indices)
    for row in range(len(user_indices)):
        scale_row(rows, row, np.sqrt(power[user_indices[row]]))
    add_adjoint_product(covariance, rows, rows, True)


@compile_kernel
def compute_quadratic_forms(
    covariance: np.ndarray,
    noise: float,
    y: np.ndarray,
    antenna_count: int,
    matched_filters: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Computes q and s for Q = `covariance` + `noise`·I.

    Args:
        covariance: Padded `[symbol, symbol]`. Only the upper triangle is used.
        noise: Noise power, in the units of `y` squared.
        y: Received signal, padded `[symbol, antenna]`.
        antenna_count: Number of antennas before padding.
        matched_filters: Padded `[user, symbol]`.

    Returns:
        q and s, each with one entry per row of `matched_filters`.
    """
    whitener, whitened_y = whiten(covariance, noise, y)
    size = len(whitener)
    q, s = np.zeros(len(matched_filters)), np.zeros(len(matched_filters))
    filters = allocate_aligned(TILE_ROWS, size, matched_filters.dtype)
    for user in range(0, len(matched_filters), TILE_ROWS):
        for column in range(0, size, LANE_COUNT):
            vectors = multiply_tile(
                matched_filters, user, whitener, column, 0, column + LANE_COUNT, 1
            )
            for i in range(TILE_ROWS):
                store_vector(filters, i, column, vectors[i])
                q[user + i] += sum_lanes(vectors[i] * vectors[i])
        for column in range(0, whitened_y.shape[1], LANE_COUNT):
            vectors = multiply_tile(filters, 0, whitened_y, column, 0, size, 1)
            for i in range(TILE_ROWS):
                s[user + i] += sum_lanes(vectors[i] * vectors[i]) * (1 / antenna_count)
    return q, s


@compile_kernel
def whiten(covariance: np.ndarray, noise: float, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns L⁻ᴴ and L⁻¹y, where L·Lᴴ = Q = `covariance` + `noise`·I.

    The Cholesky factorisation reduces [Q, I, y] to [Lᴴ, L⁻¹, L⁻¹y] row by row.
    """
    size = len(covariance)
    upper, inverse = allocate_aligned(size, size, y.dtype), allocate_aligned(size, size, y.dtype)
    whitener = allocate_aligned(size, size, y.dtype)
    whitened_y = allocate_aligned(size, y.shape[1], y.dtype)
    weights = allocate_aligned(1, size, y.dtype)
    for row in range(size):
        pivot = covariance[row, row].real + noise
        for k in range(row):
            weights[0, k] = -upper[k, row].conjugate()
            pivot -= upper[k, row].real ** 2 + upper[k, row].imag ** 2
        # An exact pivot is at least `noise`, so the clipping corrects only rounding error.
        scale = 1 / np.sqrt(max(pivot, noise))
        for column in range(row - row % LANE_COUNT, size, LANE_COUNT):
            reduced = load_vector(covariance, row, column) + multiply_row(
                weights, 0, upper, column, 0, row
            )
            store_vector(upper, row, column, scale * reduced)
        for column in range(0, row, LANE_COUNT):
            store_vector(
                inverse, row, column, scale * multiply_row(weights, 0, inverse, column, column, row)
            )
        inverse[row, row] = scale
        for column in range(0, y.shape[1], LANE_COUNT):
            reduced = load_vector(y, row, column) + multiply_row(
                weights, 0, whitened_y, column, 0, row
            )
            store_vector(whitened_y, row, column, scale * reduced)
    for row in range(size):
        for k in range(row + 1):
            whitener[k, row] = inverse[row, k].conjugate()
    return whitener, whitened_y


@compile_inline
def compute_extrinsic_statistics(q: float, s: float, power: float) -> tuple[float, float]:
    """Removes a user's own contribution from its statistics, for unit noise power.

    Args:
        q: The user's φᴴQ⁻¹φ.
        s: The user's mean |φᴴQ⁻¹y|².
        power: The power with which Q includes the user.

    Returns:
        The interference-plus-noise power v = 1/q − power, clipped at its exact lower bound of 1,
        and the mean power r = s/q² of the user's unbiased channel estimate.
    """
    return max(1 / q - power, 1.0), s / q**2


@compile_inline
def compute_llr(v: float, r: float, snr: float) -> float:
    """Returns the per-antenna log-likelihood ratio (LLR) of power `snr` against inactivity.

    `v` and `r` are as in `compute_extrinsic_statistics`. The result is in nats.
    """
    return r * snr / (v * (v + snr)) - np.log1p(snr / v)


@compile_kernel
def accumulate_llr(
    llr: np.ndarray,
    covariance: np.ndarray,
    y: np.ndarray,
    scale: float,
    matched_filters: np.ndarray,
    snr: np.ndarray,
    posterior_prob: np.ndarray,
) -> None:
    """Adds one AP's log-likelihood ratios to `llr` in place.

    Args:
        llr: Accumulator in nats, `[user]`.
        covariance: Φ·diag(posterior_prob·snr)·Φᴴ, padded `[symbol, symbol]`.
        y: Received signal, `[symbol, antenna]`.
        scale: Factor that normalises `y` to unit noise power.
        matched_filters: Padded `[user, symbol]`.
        snr: Pilot energy divided by noise power, `[user]`.
        posterior_prob: Activity probabilities, `[user]`.
    """
    antenna_count = y.shape[1]
    q, s = compute_quadratic_forms(
        covariance, 1.0, pad_matrix(y, scale, matched_filters.dtype), antenna_count, matched_filters
    )
    for user in range(len(llr)):
        v, r = compute_extrinsic_statistics(q[user], s[user], posterior_prob[user] * snr[user])
        llr[user] += antenna_count * compute_llr(v, r, snr[user])
