"""MATLAB's data model, which MAT-files of version 5 and version 7.3 share.

Struct fields become variables with dotted names. A cell or struct array becomes one stacked
variable, with the axes of its elements followed by its own axes of length greater than 1.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import scipy.sparse

from cfdetect.errors import InputError
from cfdetect.files.formats.base import (
    Index,
    Variable,
    combine_complex_fields,
    get_block_shape,
    translate_read_errors,
)

# A cell array is treated as a struct array with this single field.
CELL_FIELD = ""
CHARACTER_DTYPE = np.dtype("U1")

_MAX_NESTING_DEPTH = 64


@dataclasses.dataclass(frozen=True)
class Container:
    """A cell or struct array whose elements are parsed on demand.

    Attributes:
        shape: Its size in MATLAB.
        field_names: The fields of a struct, or `CELL_FIELD` alone.
        open_element: Returns the value for a column-major index and a field name.
    """

    shape: tuple[int, ...]
    field_names: Collection[str]
    open_element: Callable[[int, str], Value]


type Value = Variable | Container
# The containers between a top-level variable and an array, each with the field that is followed.
type _FieldPath = tuple[tuple[Container, str], ...]


def flatten_value(path: Path, name: str, root: Value) -> Iterator[Variable]:
    """Yields the variables in the top-level variable `name`.

    Only the first element of each container is inspected, so that an unused container costs no
    time. `stack_elements` validates the others once a variable is selected.
    """

    def visit_value(value: Value, field_path: _FieldPath) -> Iterator[Variable]:
        if isinstance(value, Variable):
            yield _build_variable(path, name, root, field_path, value)
        elif 0 not in value.shape and len(field_path) < _MAX_NESTING_DEPTH:
            for field in value.field_names:
                yield from visit_value(value.open_element(0, field), (*field_path, (value, field)))

    return visit_value(root, ())


def stack_elements(variable: Variable) -> Variable:
    """Validates all elements of a stacked variable, and returns it with their common dtype.

    Any other variable is returned unchanged.

    Raises:
        InputError: An element is empty, is not numeric or differs in shape from the first.
    """
    if variable.list_elements is None:
        return variable
    elements = variable.list_elements()
    first = elements[0]
    for element in elements:
        if 0 in element.shape:
            problem = f"{element.name} is empty"
        elif not element.is_numeric:
            problem = f"{element.name} holds {element.content}"
        elif element.shape != first.shape:
            problem = f"{element} differs in size from {first}"
        else:
            continue
        raise _build_stacking_error(variable.path, variable.name, problem)
    # MATLAB stores an element as real if its imaginary part is zero.
    stored_dtypes = {element.dtype for element in elements}
    dtype = np.result_type(*(combine_complex_fields(np.empty(0, each)) for each in stored_dtypes))
    element_axis_count = len(first.shape)
    container_shape = variable.shape[element_axis_count:]
    element_indices = np.arange(len(elements)).reshape(container_shape, order="F")

    def fetch(index: Index) -> np.ndarray:
        element_index = index[:element_axis_count]
        selected = element_indices[index[element_axis_count:]]
        block_shape = get_block_shape(first.shape, element_index)
        values = np.empty((*block_shape, selected.size), dtype, order="F")
        for position, number in enumerate(selected.ravel(order="F").tolist()):
            values[..., position] = combine_complex_fields(elements[number].fetch(element_index))
        return values.reshape(block_shape + selected.shape, order="F")

    is_streamable = all(element.is_streamable for element in elements)
    return dataclasses.replace(variable, dtype=dtype, fetch=fetch, is_streamable=is_streamable)


def build_sparse_variable(
    path: Path,
    shape: tuple[int, ...],
    dtype: np.dtype,
    read_components: Callable[[], tuple[np.ndarray, np.ndarray, np.ndarray]],
) -> Variable:
    """Wraps a sparse matrix. `read_components` returns values, row indices and column offsets."""

    @functools.cache
    def read_matrix() -> scipy.sparse.csc_array:
        values, row_indices, column_offsets = read_components()
        nonzero_count = int(column_offsets[-1])
        values = combine_complex_fields(values[:nonzero_count])
        indices = row_indices[:nonzero_count].astype(np.int64), column_offsets.astype(np.int64)
        matrix = scipy.sparse.csc_array((values, *indices), shape=shape)
        # SciPy's compiled routines do not check the bounds of the indices.
        matrix.check_format(full_check=True)
        return matrix

    return Variable(path, "", shape, dtype, lambda index: read_matrix()[index].toarray(), True)


def build_object_variable(path: Path, class_name: str) -> Variable:
    """Returns the placeholder for an object, such as a `table`, a `string` or a function handle."""
    return Variable.from_description(path, "", f"a MATLAB {class_name} object")


def decode_characters(codes: np.ndarray) -> np.ndarray:
    """Converts an array of character codes to `CHARACTER_DTYPE`."""
    return codes.astype(np.uint32).view(CHARACTER_DTYPE)


def _build_variable(
    path: Path, root_name: str, root: Value, field_path: _FieldPath, first: Variable
) -> Variable:
    """Names the array `first`, and stacks it with its siblings if `field_path` has any."""
    name = ".".join([root_name, *(field for _, field in field_path if field != CELL_FIELD)])
    container_shape = tuple(
        length for container, _ in reversed(field_path) for length in container.shape if length > 1
    )
    if not container_shape:
        return dataclasses.replace(first, name=name)

    @functools.cache
    def list_elements() -> Sequence[Variable]:
        with translate_read_errors(path):
            return list(iterate_elements(root_name, root, field_path))

    def iterate_elements(label: str, value: Value, remaining: _FieldPath) -> Iterator[Variable]:
        if not remaining:
            if isinstance(value, Container):
                value = Variable.from_description(path, label, "a cell or struct array")
            yield dataclasses.replace(value, name=label)
            return
        expected, field = remaining[0]
        if not (
            isinstance(value, Container)
            and value.shape == expected.shape
            and field in value.field_names
        ):
            problem = f"{label} differs in class, size or fields from the first element"
            raise _build_stacking_error(path, name, problem)
        for index in range(math.prod(value.shape)):
            element_label = label + _format_subscript(value.shape, index, field)
            element = value.open_element(index, field)
            yield from iterate_elements(element_label, element, remaining[1:])

    variable = Variable(
        path,
        name,
        shape=(() if 0 in first.shape else first.shape) + container_shape,
        dtype=first.dtype,
        fetch=lambda index: stack_elements(variable).fetch(index),
        matlab=True,
        is_streamable=first.is_streamable,
        content=first.content,
        list_elements=list_elements,
    )
    return variable


def _format_subscript(shape: tuple[int, ...], index: int, field: str) -> str:
    """Returns MATLAB's notation for a column-major `index`, such as `{2,3}` or `(4).rx`."""
    is_vector = max(shape) == math.prod(shape)
    indices = (index,) if is_vector else np.unravel_index(index, shape, order="F")
    subscript = ",".join(str(each + 1) for each in indices)
    if field == CELL_FIELD:
        return f"{{{subscript}}}"
    return f".{field}" if math.prod(shape) == 1 else f"({subscript}).{field}"


def _build_stacking_error(path: Path, name: str, problem: str) -> InputError:
    return InputError(
        f"{name} in {path} cannot be stacked, because {problem}: all cells or struct elements "
        "must be numeric arrays of the same size"
    )
