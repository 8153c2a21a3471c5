"""MAT-files of version 7.3: HDF5 with a header, reversed axes and a class name on each array."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import h5py
import numpy as np

from cfdetect.files.formats import hdf5, matlab
from cfdetect.files.formats.base import FileContents, Variable

_SIGNATURE = b"MATLAB"
_DESCRIPTION = b"MATLAB 7.3 MAT-file, Created by: cfdetect, HDF5 schema 1.00 ."
# The description, an unused subsystem offset, the version and the byte order mark.
_HEADER = _DESCRIPTION.ljust(116) + bytes(8) + b"\x00\x02IM"
_USER_BLOCK_BYTES = 512

_CLASS_ATTRIBUTE = "MATLAB_class"
_INTEGER_CLASSES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_NUMERIC_CLASSES = ("double", "single", "logical", *_INTEGER_CLASSES)
_CLASS_BY_DTYPE = {
    "bool": "logical",
    "float32": "single",
    "complex64": "single",
    "float64": "double",
    "complex128": "double",
} | {name: name for name in _INTEGER_CLASSES}


def matches_file(path: Path, header: bytes) -> bool:
    """Tests for an HDF5 file with MATLAB's header, or with MATLAB variables in its root group."""
    if not hdf5.matches_file(path, header):
        return False
    if header.startswith(_SIGNATURE):
        return True
    with hdf5.open_file(path) as file:
        return any(_CLASS_ATTRIBUTE in node.attrs for _, node in hdf5.iterate_members(file))


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the variables of the workspace, flattened as `matlab.flatten_value` describes."""
    with path.open("rb") as binary_file:
        has_header = binary_file.read(len(_SIGNATURE)) == _SIGNATURE
    file = stack.enter_context(hdf5.open_file(path))
    ancestors = (file["/"],)
    for name, node in hdf5.iterate_members(file):
        if has_header or _CLASS_ATTRIBUTE in node.attrs:
            yield from matlab.flatten_value(path, name, _open_value(path, node, ancestors))
        else:
            yield from hdf5.iterate_datasets(path, name, node, ancestors)


def write_file(path: Path, contents: FileContents) -> None:
    """Writes one MATLAB variable per array."""
    with h5py.File(path, "w", userblock_size=_USER_BLOCK_BYTES) as file:
        hdf5.write_datasets(file, contents, _encode_array, is_column_major=True)
        for name, array in {**contents.first_batch, **contents.fixed_arrays}.items():
            dataset = file[name]
            class_name = "char" if array.dtype.kind == "U" else _CLASS_BY_DTYPE[array.dtype.name]
            dataset.attrs[_CLASS_ATTRIBUTE] = np.bytes_(class_name)
            if class_name in ("char", "logical"):
                dataset.attrs["MATLAB_int_decode"] = np.int32(dataset.dtype.itemsize)
    with path.open("r+b") as binary_file:
        binary_file.write(_HEADER)


def _open_value(path: Path, node: hdf5.Node, ancestors: tuple[hdf5.Node, ...]) -> matlab.Value:
    if node in ancestors:
        return Variable.from_description(path, "", "a circular reference")
    if node.attrs.get("MATLAB_empty") or (isinstance(node, h5py.Dataset) and node.shape is None):
        return Variable.from_array(path, "", np.empty((0, 0)))
    class_name = node.attrs.get(_CLASS_ATTRIBUTE, "")
    class_name = class_name.decode() if isinstance(class_name, bytes) else str(class_name)
    if class_name not in ("", "struct", "cell", "char", *_NUMERIC_CLASSES):
        return matlab.build_object_variable(path, class_name)
    if isinstance(node, h5py.Group):
        if "MATLAB_sparse" in node.attrs:
            return _open_sparse_matrix(path, node)
        return _open_struct(path, node, (*ancestors, node))
    if _holds_references(node):
        open_cell = _open_references(path, node, (*ancestors, node))
        return matlab.Container(
            node.shape[::-1], (matlab.CELL_FIELD,), lambda index, _: open_cell(index)
        )
    variable = hdf5.open_dataset(path, "", node, is_column_major=True)
    if class_name != "char":
        return variable
    return dataclasses.replace(
        variable,
        dtype=matlab.CHARACTER_DTYPE,
        fetch=lambda index: matlab.decode_characters(variable.fetch(index)),
        content="text",
    )


def _open_struct(
    path: Path, group: h5py.Group, ancestors: tuple[hdf5.Node, ...]
) -> matlab.Container:
    """Opens a struct. In a struct array, each field is a dataset of references with no class."""
    fields = dict(hdf5.iterate_members(group))
    is_array = bool(fields) and all(
        _holds_references(node) and _CLASS_ATTRIBUTE not in node.attrs for node in fields.values()
    )
    if not is_array:
        return matlab.Container(
            (1, 1), fields, lambda _, field: _open_value(path, fields[field], ancestors)
        )
    openers = {name: _open_references(path, node, ancestors) for name, node in fields.items()}
    shape = next(iter(fields.values())).shape[::-1]
    return matlab.Container(shape, fields, lambda index, field: openers[field](index))


def _holds_references(node: hdf5.Node) -> bool:
    return isinstance(node, h5py.Dataset) and h5py.check_ref_dtype(node.dtype) is h5py.Reference


def _open_references(
    path: Path, dataset: h5py.Dataset, ancestors: tuple[hdf5.Node, ...]
) -> Callable[[int], matlab.Value]:
    """Returns a function from a column-major index to the value that it references."""
    read_references = functools.cache(lambda: hdf5.read_dataset(dataset).ravel())

    def open_element(index: int) -> matlab.Value:
        reference = read_references()[index]
        if not reference:
            return Variable.from_array(path, "", np.empty((0, 0)))
        return _open_value(path, dataset.file[reference], ancestors)

    return open_element


def _open_sparse_matrix(path: Path, group: h5py.Group) -> Variable:
    """Opens a matrix in compressed sparse column form. An all-zero one has only `jc`."""
    members = dict(hdf5.iterate_members(group))
    shape = (int(group.attrs["MATLAB_sparse"]), members["jc"].size - 1)
    dtype = members["data"].dtype if "data" in members else np.dtype(float)

    def read_member(name: str) -> np.ndarray:
        return hdf5.read_dataset(members[name]).ravel() if name in members else np.empty(0)

    return matlab.build_sparse_variable(
        path, shape, dtype, lambda: (read_member("data"), read_member("ir"), read_member("jc"))
    )


def _encode_array(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "U":
        array = np.frombuffer(array.item().encode("utf-16-le"), "<u2")
    elif array.dtype.kind == "c":
        part_dtype = array.real.dtype
        array = np.ascontiguousarray(array).view([("real", part_dtype), ("imag", part_dtype)])
    elif array.dtype.kind == "b":
        array = array.astype(np.uint8)
    return np.atleast_2d(array).T
