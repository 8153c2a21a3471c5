"""A SIMD vector type for Numba: `LANE_COUNT` consecutive complex numbers held in registers.

The detectors' matrices have a few dozen rows. At that size, call overhead dominates BLAS and Numba
does not auto-vectorise the loops. LLVM lowers the vectors to the processor's instruction set.

`vector + vector`, `vector * vector` and `real * vector` act elementwise on the real and imaginary
components. The functions here can be called only from compiled code.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import models, overload, register_model

LANE_COUNT = 8
_COMPONENT_COUNT = 2 * LANE_COUNT

# Numba supplies an intrinsic's first argument, which its type hints do not express.
intrinsic: Any = extending.intrinsic

# A SIMD vector value. It exists only in compiled code, so it has no Python class.
type Vector = Any
type _IntrinsicDefinition = tuple[Signature, Callable[..., ir.Value | None]]


class _SimdVector(types.Type):
    def __init__(self, component_type: types.Float) -> None:
        self.component_type = component_type
        super().__init__(f"SimdVector({component_type})")


@register_model(_SimdVector)
class _SimdVectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: _SimdVector) -> None:
        component_type = manager.lookup(vector.component_type).get_value_type()
        super().__init__(manager, vector, ir.VectorType(component_type, _COMPONENT_COUNT))


def _get_vector_type(matrix: types.Array) -> _SimdVector:
    assert matrix.layout == "C"
    assert isinstance(matrix.dtype, types.Complex)
    return _SimdVector(matrix.dtype.underlying_float)


def _build_pointer(
    context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
) -> ir.Value:
    matrix_type = signature.args[0]
    matrix = context.make_array(matrix_type)(context, builder, args[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, args[1:3])
    return builder.bitcast(
        pointer, context.get_value_type(_get_vector_type(matrix_type)).as_pointer()
    )


def _build_shuffle(
    builder: ir.IRBuilder, first: ir.Value, second: ir.Value, order: list[int]
) -> ir.Value:
    indices = ir.Constant(ir.VectorType(ir.IntType(32), len(order)), order)
    return builder.shuffle_vector(first, second, indices)


@intrinsic
def make_zero_vector(_: TypingContext, matrix: types.Array) -> _IntrinsicDefinition:
    """Returns a zero vector with the precision of `matrix`."""
    vector = _get_vector_type(matrix)
    return vector(matrix), lambda context, *_: context.get_constant_null(vector)


@intrinsic
def load_vector(
    _: TypingContext, matrix: types.Array, row: types.Integer, column: types.Integer
) -> _IntrinsicDefinition:
    """Returns `matrix[row, column : column + LANE_COUNT]`, without a bounds check."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_build_pointer(context, builder, signature, args), align=4)

    return _get_vector_type(matrix)(matrix, types.intp, types.intp), generate_code


@intrinsic
def store_vector(
    _: TypingContext,
    matrix: types.Array,
    row: types.Integer,
    column: types.Integer,
    vector: _SimdVector,
) -> _IntrinsicDefinition:
    """Sets `matrix[row, column : column + LANE_COUNT]`, without a bounds check."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        builder.store(args[3], _build_pointer(context, builder, signature, args), align=4)

    return types.void(matrix, types.intp, types.intp, _get_vector_type(matrix)), generate_code


@intrinsic
def multiply_by_j(_: TypingContext, vector: _SimdVector) -> _IntrinsicDefinition:
    """Returns `vector` with each lane multiplied by the imaginary unit."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        order = [
            index - 1 if index % 2 else _COMPONENT_COUNT + index + 1
            for index in range(_COMPONENT_COUNT)
        ]
        return _build_shuffle(builder, args[0], builder.fneg(args[0]), order)

    return vector(vector), generate_code


@intrinsic
def sum_lanes(_: TypingContext, vector: _SimdVector) -> _IntrinsicDefinition:
    """Returns the sum of the real and imaginary components of all lanes."""

    def generate_code(
        context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> ir.Value:
        components = args[0]
        while half := components.type.count // 2:
            halves = (list(range(start, start + half)) for start in (0, half))
            components = builder.fadd(
                *(_build_shuffle(builder, components, components, order) for order in halves)
            )
        return builder.extract_element(components, ir.IntType(32)(0))

    return vector.component_type(vector), generate_code


def _overload_operator(python_operator: Callable[..., object], instruction: str) -> None:
    """Implements `python_operator` for vectors, broadcasting a real left operand."""

    @intrinsic
    def apply_operator(
        _: TypingContext, left: types.Type, right: _SimdVector
    ) -> _IntrinsicDefinition:
        def generate_code(
            context: BaseContext,
            builder: ir.IRBuilder,
            signature: Signature,
            args: Sequence[ir.Value],
        ) -> ir.Value:
            first, second = args
            if left != right:
                first = builder.insert_element(second, first, ir.IntType(32)(0))
                first = _build_shuffle(builder, first, first, [0] * _COMPONENT_COUNT)
            return getattr(builder, instruction)(first, second, flags=["contract"])

        return right(right if left == right else right.component_type, right), generate_code

    @overload(python_operator, jit_options={"forceinline": True})
    def _(left, right):  # type: ignore[no-untyped-def]
        return (
            (lambda left, right: apply_operator(left, right))
            if isinstance(right, _SimdVector)
            else None
        )


_overload_operator(operator.add, "fadd")
_overload_operator(operator.mul, "fmul")
