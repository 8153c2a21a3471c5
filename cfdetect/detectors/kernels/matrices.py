"""Products of small complex matrices.

Every operand must come from `allocate_aligned` or `pad_matrix`, so that both of its dimensions are
multiples of `LANE_COUNT`.
"""

import numpy as np
from numpy.typing import DTypeLike

from cfdetect.detectors.kernels.jit import compile_inline, compile_kernel
from cfdetect.detectors.kernels.simd import (
    LANE_COUNT,
    Vector,
    load_vector,
    make_zero_vector,
    multiply_by_j,
    store_vector,
)

TILE_ROWS = 4
_CACHE_LINE_BYTES = 64
# Terms summed per pass of a product, so that the operands fit in the CPU cache.
_BLOCK_DEPTH = 128


@compile_kernel
def allocate_aligned(row_count: int, column_count: int, dtype: DTypeLike) -> np.ndarray:
    """Returns a cache-line-aligned zero matrix, with dimensions rounded up to `LANE_COUNT`."""
    row_count = row_count + -row_count % LANE_COUNT
    column_count = column_count + -column_count % LANE_COUNT
    flat = np.zeros(row_count * column_count + LANE_COUNT, dtype)
    start = (-np.intp(flat.ctypes.data) % _CACHE_LINE_BYTES) // flat.itemsize
    return flat[start : start + row_count * column_count].reshape(row_count, column_count)


@compile_kernel
def pad_matrix(matrix: np.ndarray, scale: float, dtype: DTypeLike) -> np.ndarray:
    """Returns `scale * matrix` as `dtype`, zero-padded at the bottom and right."""
    row_count, column_count = matrix.shape
    out = allocate_aligned(row_count, column_count, dtype)
    for row in range(row_count):
        for column in range(column_count):
            out[row, column] = scale * matrix[row, column]
    return out


@compile_kernel
def gather_rows(matrix: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Returns `matrix[row_indices]`, zero-padded."""
    out = allocate_aligned(len(row_indices), matrix.shape[1], matrix.dtype)
    for index in range(len(row_indices)):
        for column in range(0, matrix.shape[1], LANE_COUNT):
            store_vector(out, index, column, load_vector(matrix, row_indices[index], column))
    return out


@compile_inline
def scale_row(matrix: np.ndarray, row: int, factor: float) -> None:
    """Multiplies `matrix[row]` by `factor` in place."""
    for column in range(0, matrix.shape[1], LANE_COUNT):
        store_vector(matrix, row, column, factor * load_vector(matrix, row, column))


@compile_inline
def multiply_row(
    a: np.ndarray, row: int, b: np.ndarray, column: int, start: int, stop: int
) -> Vector:
    """Returns the vector at `[row, column]` of `a[:, start:stop] @ b[start:stop]`."""
    real = imag = make_zero_vector(b)
    for k in range(np.uintp(start), np.uintp(stop)):
        vector = load_vector(b, k, column)
        real, imag = real + a[row, k].real * vector, imag + a[row, k].imag * vector
    return real + multiply_by_j(imag)


@compile_inline
def multiply_tile(
    a: np.ndarray, row: int, b: np.ndarray, column: int, start: int, stop: int, sign: int
) -> tuple[Vector, Vector, Vector, Vector]:
    """Returns `multiply_row` for `TILE_ROWS` consecutive rows. `sign=-1` conjugates `a`."""
    sum0 = sum1 = sum2 = sum3 = make_zero_vector(b)
    for k in range(np.uintp(start), np.uintp(stop)):
        vector = load_vector(b, k, column)
        rotated = sign * multiply_by_j(vector)
        sum0 = sum0 + (a[row, k].real * vector + a[row, k].imag * rotated)
        sum1 = sum1 + (a[row + 1, k].real * vector + a[row + 1, k].imag * rotated)
        sum2 = sum2 + (a[row + 2, k].real * vector + a[row + 2, k].imag * rotated)
        sum3 = sum3 + (a[row + 3, k].real * vector + a[row + 3, k].imag * rotated)
    return sum0, sum1, sum2, sum3


@compile_inline
def _add_tiles(out: np.ndarray, a: np.ndarray, b: np.ndarray, sign: int, upper_only: bool) -> None:
    for start in range(0, len(b), _BLOCK_DEPTH):
        stop = min(start + _BLOCK_DEPTH, len(b))
        for column in range(0, out.shape[1], LANE_COUNT):
            for row in range(0, column + LANE_COUNT if upper_only else len(out), TILE_ROWS):
                vectors = multiply_tile(a, row, b, column, start, stop, sign)
                for i in range(TILE_ROWS):
                    store_vector(
                        out, row + i, column, load_vector(out, row + i, column) + vectors[i]
                    )


@compile_kernel
def add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    """Computes `out += a @ b` in place."""
    _add_tiles(out, a, b, 1, False)


@compile_kernel
def add_adjoint_product(out: np.ndarray, a: np.ndarray, b: np.ndarray, upper_only: bool) -> None:
    """Computes `out += aᴴ @ b` in place. `upper_only` skips blocks below the diagonal."""
    _add_tiles(out, a.T, b, -1, upper_only)
