"""NumPy's `.npy` format, which holds one array."""

import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from cfdetect.errors import InputError
from cfdetect.files.formats.base import FileContents, Index, Variable

_PICKLE_CONTENT = "Python objects, and pickles are never loaded"


def matches_file(path: Path, header: bytes) -> bool:
    """Tests for NumPy's signature."""
    return header.startswith(np.lib.format.MAGIC_PREFIX)


def iterate_variables(path: Path, stack: ExitStack) -> Iterator[Variable]:
    """Yields the array, under the stem of the file name."""

    def fetch(index: Index) -> np.ndarray:
        # A memory map per read releases the pages of earlier batches.
        return np.array(np.load(path, mmap_mode="r")[index])

    with path.open("rb") as file:
        shape, _, dtype = read_header(file)
    if not dtype.hasobject and path.stat().st_size < math.prod(shape) * dtype.itemsize:
        raise InputError(f"{path} is truncated: it is too short for its shape {shape}")
    yield Variable(path, path.stem, shape, dtype, fetch, content=describe_dtype(dtype))


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Returns the shape, whether the order is Fortran's, and the dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def describe_dtype(dtype: np.dtype) -> str:
    """Returns the `Variable.content` of a NumPy array."""
    return _PICKLE_CONTENT if dtype.hasobject else f"values of type {dtype}"


def write_per_slot_arrays(directory: Path, contents: FileContents) -> dict[str, Path]:
    """Writes each per-slot array to its own file in `directory`, and returns the paths by name."""
    paths = {name: directory / f"{name}.part" for name in contents.first_batch}
    with ExitStack() as stack:
        files = {name: stack.enter_context(path.open("wb")) for name, path in paths.items()}
        for name, array in contents.first_batch.items():
            shape = (contents.num_slots, *array.shape[1:])
            header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(files[name], header)
        for batch in contents.iterate_batches():
            for name, array in batch.items():
                files[name].write(np.ascontiguousarray(array).data)
    return paths
