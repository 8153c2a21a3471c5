"""Hermitian matrices in real arithmetic.

Q = A + jB, with A symmetric and B antisymmetric, is *packed* as the real matrix H = A + B, which
is invertible: A = (H + Hᵀ)/2 and B = (H − Hᵀ)/2. The trace of a product of two Hermitian matrices
is the sum of the elementwise product of their packed forms.
"""

from keras import ops

from cfdetect.models.tensor import Tensor


def transpose_matrices(matrices: Tensor) -> Tensor:
    """Swaps the last two axes."""
    return ops.swapaxes(matrices, -1, -2)


@ops.custom_gradient
def invert_packed(packed: Tensor) -> Tensor:
    """Inverts packed matrices `[matrix, row, column]` with the backend's complex inverse."""
    # Hᵀ + jH is (1 + j)·Q.
    complex_matrices = ops.cast(transpose_matrices(packed), "complex64") + 1j * ops.cast(
        packed, "complex64"
    )
    result = 2 * ops.real(ops.inv(complex_matrices))

    def compute_gradient(upstream: Tensor) -> Tensor:
        """−Q⁻¹·D·Q⁻¹ in real products, which are several times faster than complex ones."""
        result_transposed = transpose_matrices(result)
        a, b = (result + result_transposed) / 2, (result - result_transposed) / 2
        d, e = upstream, transpose_matrices(upstream)
        return b @ (d @ b - e @ a) - a @ (d @ a + e @ b)

    return result, compute_gradient


def invert_gauss_jordan(packed: Tensor) -> Tensor:
    """Computes `invert_packed` by Gauss-Jordan elimination, for formats without a matrix inverse.

    The matrices must be positive definite, with diagonal entries of order 1 or less.
    """
    size = ops.shape(packed)[1]
    identity = build_identity(size)

    def eliminate_pivot(pivot: Tensor, matrices: Tensor) -> tuple[Tensor, Tensor]:
        column, row = ops.take(matrices, pivot, axis=2), ops.take(matrices, pivot, axis=1)
        weight = 0.5 / ops.reshape(ops.take(row, pivot, axis=1), (-1, 1, 1))
        unit_vector = ops.take(identity, pivot, axis=0)
        column, row = column - unit_vector, row - unit_vector
        left = ops.stack([column + row, column - row], axis=2) * weight
        return pivot + 1, matrices - left @ ops.stack([row, column], axis=1)

    return (
        2 * identity
        - ops.while_loop(lambda pivot, _: pivot < size, eliminate_pivot, (0, packed))[1]
    )


def build_identity(size: int | Tensor) -> Tensor:
    """Returns the float32 identity matrix. `size` may be a scalar tensor."""
    index = ops.arange(size)
    return ops.cast(ops.equal(ops.expand_dims(index, 1), index), "float32")
